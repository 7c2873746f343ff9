"""Namespaces for a whole run, so that no mount, link or process outlives it."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Set only inside.
SCRATCH = "LONGHAUL_MANUAL_SCRATCH"
CGROUPS = Path("/sys/fs/cgroup")


def call(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def is_inside() -> bool:
    return SCRATCH in os.environ and os.getpid() == 1


def run_inside(on_disk: Path) -> int:
    """Runs this program again, as the first process of new namespaces."""
    # Unwinding ends the sandbox.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    cgroup = own_cgroup() / f"longhaul-manual-{os.getpid()}"
    on_disk.mkdir(exist_ok=True)
    cgroup.mkdir()
    try:
        with tempfile.TemporaryDirectory(prefix="manual-", dir=on_disk) as scratch:
            unshare = "unshare --cgroup --mount --net --pid --mount-proc --kill-child"
            command = [*in_cgroup(cgroup), *unshare.split(), sys.executable, *sys.argv]
            environment = os.environ | {SCRATCH: scratch}
            return subprocess.run(command, env=environment, check=False).returncode
    finally:
        remove(cgroup)


def furnish() -> Path:
    """Covers what systemd-nspawn would write to, and gives a directory on disk."""
    call("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
    # The machine's own may be the very same mount, which cannot cover itself.
    call("mount", "-t", "tmpfs", "tmpfs", CGROUPS)
    call("mount", "-t", "cgroup2", "cgroup2", CGROUPS)
    return Path(os.environ[SCRATCH])


def in_cgroup(cgroup: Path) -> list[str]:
    """What to put before a command so that it runs there."""
    return ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(cgroup)]


def own_cgroup() -> Path:
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    top = next((mount[1] for mount in mounts if mount[2] == "cgroup2"), None)
    if top is None:
        sys.exit("the test hosts need cgroup2, and it is not mounted")
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return Path(top + next(line[3:] for line in lines if line.startswith("0::")))


def remove(cgroup: Path) -> None:
    """Its processes die with the sandbox's first, which takes a moment."""
    deadline = time.monotonic() + 30
    while "populated 1" in (cgroup / "cgroup.events").read_text():
        if time.monotonic() > deadline:
            sys.exit(f"processes are left in {cgroup}")
        time.sleep(0.05)
    for path, _, _ in cgroup.walk(top_down=False):
        path.rmdir()
