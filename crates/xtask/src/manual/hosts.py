"""Throw-away machines on a network with no way out.

Each sees this machine's /usr, /etc and package database through overlays, whose changes
stay in memory. A server boots systemd. The desk, where the operator sits, runs nothing.
"""

import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from pages import Failure
from sandbox import CGROUPS, call, in_cgroup

USER = "installer"
DOMAINS = ("example.com", "local")
MEMORY = Path("/run/hosts")
BRIDGE = "site"
# For documentation, by RFC 5737.
NETWORK = "192.0.2"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
PATIENCE_SECONDS = 90
SHARED = ("usr", "etc", "var/lib/dpkg")
EMPTY = (
    "dev proc sys run tmp root home var/tmp var/log/apt var/lib/systemd "
    "var/lib/apt/lists/partial var/cache/apt/archives/partial"
)
# This machine's services, its ban on starting any, and what apt would fetch or trigger.
LEFT_OUT = (
    "etc/systemd/system usr/lib/systemd/system/*.target.wants usr/sbin/policy-rc.d "
    "usr/lib/systemd/system-generators etc/fstab etc/machine-id etc/resolv.conf "
    "etc/apt/apt.conf.d/* etc/apt/sources.list etc/apt/sources.list.d/* "
    "etc/longhaul* usr/local/bin/longhaul* "
    "var/lib/dpkg/triggers/File"
)


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    root: Path
    # What to put before a command so that it runs there, as root.
    entrance: tuple[str, ...]

    @property
    def home(self) -> Path:
        return self.root / "home" / USER

    def run(self, script: str) -> str:
        """Types it into the terminal of a user who may `sudo`, and gives its output.

        Variables, functions and background jobs last until `close_terminal`.
        """
        typed = (
            f"set -a; touch ~/.terminal; . ~/.terminal\n{script}\n"
            "(export -p; declare -f) >~/.terminal; jobs -p >>~/.jobs"
        )
        login = ("/usr/local/bin/as-user", "bash", "-euo", "pipefail", "-c", typed)
        # A background job would hold a pipe open.
        with TemporaryFile("a+") as out, TemporaryFile("a+") as err:
            try:
                code = subprocess.call(
                    self.entrance + login,
                    env={"PATH": PATH},
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    timeout=PATIENCE_SECONDS,
                )
                fault = f"exits with {code}" if code else None
            except subprocess.TimeoutExpired:
                fault = "does not end"
            out.seek(0)
            err.seek(0)
            output, errors = out.read(), err.read()
        if fault:
            raise Failure(
                f"on {self.name}, this {fault}:\n{script.strip()}\n"
                f"--- It prints:\n{output[-4000:]}{errors[-4000:]}"
            )
        return output

    def close_terminal(self) -> None:
        self.run(
            "for job in $(cat ~/.jobs); do\n"
            "  while kill -KILL $job; do sleep 0.1; done\n"
            "done"
        )
        for state in (".terminal", ".jobs"):
            (self.home / state).write_text("")


class Site:
    """The desk and the servers. All of them end with the sandbox."""

    def __init__(self, disk: Path, servers: Iterable[str]) -> None:
        self.disk = disk
        names = ["desk", *servers]
        self.addresses = {name: f"{NETWORK}.{n}" for n, name in enumerate(names, 10)}
        call("ip", "link", "set", "lo", "up")
        call("ip", "link", "add", BRIDGE, "up", "type", "bridge")
        call("ip", "address", "add", f"{self.addresses['desk']}/24", "dev", BRIDGE)
        self.desk = self.make_desk()
        with ThreadPoolExecutor() as pool:
            self.servers = {host.name: host for host in pool.map(self.boot, names[1:])}

    def make_desk(self) -> Host:
        root = self.make_root("desk")
        for shared in ("dev", "proc"):
            call("mount", "--rbind", f"/{shared}", root / shared)
        (root / "run/servers").mkdir()
        for program in ("ssh", "scp"):
            stand_in = Path(__file__).with_name("stand_ins") / program
            shutil.copy(stand_in, root / "usr/local/bin")
        return Host("desk", self.addresses["desk"], root, ("chroot", str(root)))

    def boot(self, name: str) -> Host:
        root, cgroup, log = self.make_root(name), CGROUPS / name, MEMORY / name
        cgroup.mkdir()
        options = (
            "--quiet --boot --register=no --keep-unit --link-journal=no --console=pipe "
            f"--resolv-conf=off --timezone=off --machine={name} --network-bridge={BRIDGE}"
        )
        with (log / "console").open("w") as console:
            nspawn = subprocess.Popen(
                [*in_cgroup(cgroup), "systemd-nspawn", *options.split(), "-D", root],
                env={"PATH": PATH, "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )

        def systemd() -> str:
            for procs in cgroup.glob("**/init.scope/cgroup.procs"):
                for pid in procs.read_text().split():
                    if Path(f"/proc/{pid}/root/run/systemd/private").exists():
                        return pid
            state = "has not booted" if nspawn.poll() is None else "has stopped"
            raise Failure(f"{name} {state}:\n{(log / 'console').read_text()}")

        pid = eventually(systemd)
        for alias in aliases(name):
            (self.desk.root / "run/servers" / alias).write_text(pid)
        host = Host(name, self.addresses[name], root, ("nsenter", "-a", "-t", pid))
        host.run(
            # A unit with ProtectProc sees the kernel's boot id, and not the container's.
            # On a real machine there is only one, and the gateway's commands count on that.
            "sudo umount /proc/sys/kernel/random/boot_id\n"
            f"sudo ip address add {host.address}/24 dev host0\n"
            "sudo ip link set host0 up\n"
            "sudo systemctl start systemd-journald"
        )
        return host

    def make_root(self, name: str) -> Path:
        root = MEMORY / name / "root"
        root.mkdir(parents=True)
        call("mount", "--bind", root, root)
        # `doctor` fails a spool that is in memory.
        for directory in (self.disk / name, root / "var/lib"):
            directory.mkdir(parents=True)
        call("mount", "--bind", self.disk / name, root / "var/lib")
        for shared in SHARED:
            upper, work = (root.parent / part / shared for part in ("upper", "work"))
            for directory in (upper, work, root / shared):
                directory.mkdir(parents=True)
            layers = f"lowerdir=/{shared},upperdir={upper},workdir={work}"
            call("mount", "-t", "overlay", "-o", layers, "overlay", root / shared)
        for link in ("bin", "sbin", "lib", "lib64"):
            (root / link).symlink_to(f"usr/{link}")
        for empty in EMPTY.split():
            (root / empty).mkdir(parents=True)
        for temporary in ("tmp", "var/tmp"):
            (root / temporary).chmod(0o1777)
        call("chroot", root, "sh", "-c", f"cd / && rm -rf {LEFT_OUT}")

        hosts = [" ".join([ip, *aliases(host)]) for host, ip in self.addresses.items()]
        files = {
            "etc/hostname": name,
            "etc/apt/sources.list": "",
            "etc/hosts": "\n".join(["127.0.0.1 localhost", *hosts]),
            "etc/machine-id": uuid.uuid4().hex,
            "etc/sudoers": f"Defaults secure_path={PATH}, !fqdn\n"
            f"{USER} ALL=(ALL) NOPASSWD: ALL",
            "usr/local/bin/as-user": f"#!/bin/sh\ncd /home/{USER}\n"
            f"exec setpriv --reuid {USER} --regid {USER} --clear-groups "
            f'env -i HOME="$PWD" PATH={PATH} "$@"',
        }
        for path, text in files.items():
            (root / path).write_text(f"{text}\n")
        (root / "usr/local/bin/as-user").chmod(0o755)
        (root / "etc/systemd/system").mkdir()
        (root / "etc/systemd/system/default.target").symlink_to(
            "/lib/systemd/system/multi-user.target"
        )
        call("chroot", root, "useradd", "--create-home", "--user-group", USER)
        return root

    def journals(self) -> str:
        """The last that each server's services have said."""
        tail = "sudo journalctl --quiet --lines 5 --unit 'longhaul*' || true"
        return "".join(host.run(tail) for host in self.servers.values())


def aliases(name: str) -> list[str]:
    return [*(f"{name}.{domain}" for domain in DOMAINS), name]


def eventually[T](attempt: Callable[[], T], seconds: float = 45) -> T:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except Failure:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)
