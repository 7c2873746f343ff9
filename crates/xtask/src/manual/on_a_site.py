"""The pages for real machines, from empty hosts to the loss of a datacenter."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import elsewhere
from hosts import Host, Site, eventually
from pages import Failure
from reader import Reader, expect

FOUNDERS = ("eu-1", "eu-2", "eu-3", "us-1", "us-2", "us-3")
# In the order of their addresses, of which the runbook names eu-4's.
SERVERS = (*FOUNDERS[:3], "eu-4", *FOUNDERS[3:], "barn")
NODE, GATEWAY = "longhaul", "longhaul-gateway"
SECOND_MICROS = 1_000_000


class Operator:
    def __init__(self, reader: Reader, site: Site, packages: Path) -> None:
        self.reader, self.follow, self.servers = reader, reader.follow, site.servers
        self.desk, self.board = site.desk, site.servers["barn"]
        for name in (NODE, GATEWAY):
            shutil.copy(packages / f"{name}_0.1.0_amd64.deb", self.desk.home)

    def follow_all(self) -> None:
        self.set_up_the_cluster()
        password = self.set_up_the_gateway()
        self.use_them(password)
        self.back_up()
        self.upgrade()
        self.revoke_the_gateway()
        self.mend_damage()
        self.change_the_cluster()
        self.lose_nodes()
        eventually(lambda: check_watchdog(self.servers["us-1"], NODE))
        eventually(lambda: check_watchdog(self.board, GATEWAY))
        self.remove_the_packages(password)

    def set_up_the_cluster(self) -> None:
        self.follow(self.desk, "cluster", "longhaul init")
        # The page says that no machine needs these.
        self.desk.run("rm -r ~/site/offline")
        self.follow(self.desk, "cluster", "systemctl start")
        for name in FOUNDERS:
            check_service(self.servers[name], NODE)
        self.await_members(FOUNDERS)
        self.follow(self.desk, "cluster", "longhaul status", r"probe .* 21\.5")

    def set_up_the_gateway(self) -> str:
        desk, board = self.desk, self.board
        token = self.follow(desk, "gateway", "gateway add").strip()
        self.follow(board, "gateway", "enroll", r"^ok +uplink", TOKEN=token)
        check_service(board, GATEWAY)
        password = self.follow(board, "gateway", "device add").strip()
        self.follow(
            desk, "gateway", "mosquitto_pub", r"boiler .* 61\.5", PASSWORD=password
        )
        self.follow(board, "gateway", "journalctl", r"\bconnected")
        return password

    def use_them(self, password: str) -> None:
        self.follow(self.desk, "devices", "mosquitto_pub", PASSWORD=password)
        eventually(self.check_readings)
        self.follow(self.desk, "backend", "token create")
        self.follow(self.desk, "backend", "curl", r'61\.5.*\n.*:00:00Z","value":61\.5')
        self.follow(self.desk, "runbook", "gateway list", r"^barn ")

    def back_up(self) -> None:
        manual = self.reader.manual
        listed = elsewhere.listed(manual)
        for block in manual.blocks:
            if block.page == "docs/backup.md" and block not in listed:
                self.reader.type_in(self.desk, block)
        self.check_readings()

    def upgrade(self) -> None:
        before = [state(self.servers[name], NODE)["MainPID"] for name in FOUNDERS]
        self.follow(self.desk, "runbook", "--reinstall")
        for name, old in zip(FOUNDERS, before, strict=True):
            if check_service(self.servers[name], NODE)["MainPID"] == old:
                raise Failure(f"the new package has not restarted {name}")
        self.await_members(FOUNDERS)
        self.check_readings()

    def revoke_the_gateway(self) -> None:
        self.follow(self.desk, "credentials", "gateway revoke")
        expect(self.desk.run("longhaul gateway list"), r"^barn .* revoked")
        self.follow(self.desk, "credentials", "enroll")

    def mend_damage(self) -> None:
        self.desk.run("longhaul compact")
        store = self.servers["us-1"].root / "var/lib/longhaul/store"
        with min(store.glob("segments/*.seg")).open("r+b") as segment:
            segment.write(b"damage")
        self.follow(self.desk, "runbook", "longhaul verify\n", r"^us-1: mended")
        self.follow(self.desk, "runbook", "--give-up")
        self.follow(self.desk, "runbook", "longhaul repair")

    def change_the_cluster(self) -> None:
        desk = self.desk
        self.follow(desk, "runbook", "ring invite", r"^eu-4 .* active")
        check_service(self.servers["eu-4"], NODE)
        self.follow(desk, "runbook", "keyspace alter")
        self.follow(desk, "runbook", "ring decommission")
        self.await_members({*FOUNDERS, "eu-4"} - {"us-3"})
        self.follow(desk, "cassandra", "keyspace create")
        self.check_readings()

    def lose_nodes(self) -> None:
        self.kill("eu-2")
        self.servers["eu-2"].run("sudo find /var/lib/longhaul -mindepth 1 -delete")
        self.follow(self.desk, "runbook", "ring replace")
        self.kill("eu-4")
        self.follow(self.desk, "runbook", "ring remove")
        self.await_members(FOUNDERS[:5])
        self.check_readings()
        self.kill("eu-1", "eu-2", "eu-3")
        self.follow(self.desk, "runbook", "recover --lost")
        self.await_members(["us-1", "us-2"])
        self.check_readings()

    def remove_the_packages(self, password: str) -> None:
        """A reading that is in the spool alone outlives a purge of all machines."""
        board, nodes = self.board, [self.servers["us-1"], self.servers["us-2"]]
        for node in nodes:
            node.run(f"sudo apt purge -y {NODE}")
            check_gone(node, NODE)
        self.desk.run(
            "mosquitto_pub -h barn.local -p 8883 --cafile gateway-ca.pem -u boiler "
            f"-P {password} -q 1 -t sensors/boiler/pressure -m 1.75"
        )
        self.follow(board, "install", "apt purge")
        check_gone(board, GATEWAY)
        for host, name in [*((node, NODE) for node in nodes), (board, GATEWAY)]:
            host.run(f"sudo apt install -y ./{name}_0.1.0_amd64.deb")
            check_service(host, name)
        eventually(lambda: expect(self.desk.run("longhaul latest boiler"), r" 1\.75"))
        self.check_readings()

    def kill(self, *names: str) -> None:
        for name in names:
            self.servers[name].run(
                f"sudo systemctl kill --signal KILL {NODE}; sudo systemctl stop {NODE}"
            )

    def await_members(self, names: Iterable[str]) -> None:
        wanted = dict.fromkeys(names, True)

        def attempt() -> None:
            nodes = json.loads(self.desk.run("longhaul status --json"))["nodes"]
            if (up := {node["name"]: node["up"] for node in nodes}) != wanted:
                raise Failure(f"the nodes that are up are {up}, not {wanted}")

        eventually(attempt)

    def check_readings(self) -> None:
        """All that the pages have sent."""
        stored = self.desk.run("longhaul query --metric temperature")
        expect(stored, r" 21\.5", r" 58\.5", r" 59\.25", r" 61\.5")


def state(host: Host, unit: str) -> dict[str, str]:
    lines = host.run(f"sudo systemctl show {unit}").splitlines()
    return dict(line.split("=", 1) for line in lines)


def check_service(host: Host, name: str) -> dict[str, str]:
    """It has said that it is ready, at its first try, and runs as its own user."""
    found = state(host, name)
    found["user"] = host.run(f"stat -c %U /proc/{found['MainPID']} || true").strip()
    wanted = {
        "Type": "notify",
        "SubState": "running",
        "UnitFileState": "enabled",
        "NRestarts": "0",
        "user": name,
    }
    if wrong := {key: found[key] for key in wanted if found[key] != wanted[key]}:
        raise Failure(f"{name} on {host.name} has {wrong}")
    return found


def check_watchdog(host: Host, name: str) -> None:
    """Being ready counts as a first sign of life, so this looks for a later one."""
    found = check_service(host, name)
    ready, fed = (
        int(found[f"{at}TimestampMonotonic"]) for at in ("ActiveEnter", "Watchdog")
    )
    if fed - ready < SECOND_MICROS:
        raise Failure(f"{name} on {host.name} does not feed its watchdog")


def check_gone(host: Host, name: str) -> None:
    host.run(f"test ! -e /usr/bin/{name}")
    if state(host, name)["MainPID"] != "0":
        raise Failure(f"{name} still runs on {host.name}")
