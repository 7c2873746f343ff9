"""The pages that need no packages: `dev`, `init` for loopback, and the clients."""

import shutil
from pathlib import Path

from hosts import Host, eventually
from reader import Reader, expect

SERVER = "laptop"


def follow_all(reader: Reader, laptop: Host, programs: Path) -> None:
    for name in ("longhaul", "longhaul-gateway"):
        shutil.copy(programs / name, laptop.root / "usr/local/bin")
    reader.follow(laptop, "devices", "explain", r"flue\.temperature .* 140")
    reader.follow(laptop, "commands", "longhaul init", r"^eu-1 ")
    laptop.run("export LONGHAUL_CLUSTER=site")
    eventually(lambda: expect(laptop.run("longhaul status"), r"\bconnected"))
    reader.follow(laptop, "credentials", "device.pem")
    eventually(lambda: expect(laptop.run("longhaul latest boiler"), r" 61\.5"))
    import_and_export(reader, laptop)
    laptop.close_terminal()

    reader.follow(laptop, "replication", "longhaul dev")
    laptop.run("export LONGHAUL_CLUSTER=two-dcs")
    query(reader, laptop)
    laptop.close_terminal()

    copy_retained_messages(reader, laptop)
    laptop.close_terminal()


def import_and_export(reader: Reader, laptop: Host) -> None:
    (laptop.home / "readings.csv").write_text(
        "time,device,rpm\n2027-01-02T09:00:00Z,truck-7,1480\n"
    )
    (laptop.home / "boiler.txt").write_text("2027-01-02 10:00,60.25\n")
    reader.follow(laptop, "files", "longhaul import")
    expect(
        laptop.run("cat readings-2027.csv; ls warehouse/*/*"),
        r"^2027-01-02T09:00:00Z,truck-7,rpm,1480,",
        r"^2027-01-02T09:00:00Z,boiler,temperature,60\.25,",
        r"day=2027-01-02/part-0001\.parquet",
    )


def query(reader: Reader, laptop: Host) -> None:
    for device in ("truck-1", "thermostat-1"):
        await_device(laptop, device)
    # `watch` goes on until its reader leaves.
    laptop.run(
        'longhaul() { if [ "$1" = watch ]; '
        'then grep -m 1 -o rpm <(command longhaul "$@") | sed "s/^/watched /"; '
        'else command longhaul "$@"; fi; }'
    )
    shown = (r"^truck-1 +rpm", r"^truck-1 +coolant", r"^thermostat-1 ", "^watched")
    reader.follow(laptop, "queries", "longhaul latest", *shown)


def await_device(laptop: Host, name: str) -> None:
    eventually(lambda: expect(laptop.run(f"longhaul latest {name}"), f"^{name} "))


def copy_retained_messages(reader: Reader, laptop: Host) -> None:
    """A gateway stands in for the old broker too."""
    laptop.run(
        "longhaul-gateway --config site/gateway-1/gateway.toml "
        "--set mqtt.listen=127.0.0.1:1883 &"
    )
    eventually(lambda: laptop.run("mosquitto_pub -q 1 -r -t hall/lamp -m 'on, dim'"))
    # The first live message ends the saving, which would otherwise take its 10 s.
    laptop.run(
        "mosquitto_sub -t hall/lamp >seen & until [ -s seen ]; do sleep 0.1; done\n"
        "while sleep 0.5; do mosquitto_pub -t tick -m 1; done &"
    )
    reader.follow(laptop, "broker", "retained.txt")
    eventually(lambda: expect(laptop.run("cat seen"), "^on, dim\non, dim$"))
