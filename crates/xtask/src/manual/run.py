"""Follows the manual on throw-away hosts, and checks its links. It needs root."""

import sys

# The suite runs from the source tree.
sys.dont_write_bytecode = True

import argparse
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import elsewhere
import on_a_site
import on_one_machine
import sandbox
from hosts import PATH, Site
from pages import Failure, Manual
from reader import Reader

# Each program, and its Debian package.
NEEDS = {
    "systemd-nspawn": "systemd-container",
    "sudo": "sudo",
    "ip": "iproute2",
    "mosquitto_pub": "mosquitto-clients",
    "deb-systemd-helper": "init-system-helpers",
    "adduser": "adduser",
    "curl": "curl",
    "jq": "jq",
    "xxd": "xxd",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("repository", "programs", "packages"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    args = parser.parse_args()
    if not sandbox.is_inside():
        if os.geteuid() != 0:
            sys.exit("manual: the test hosts need root")
        if missing := [NEEDS[n] for n in NEEDS if not shutil.which(n, path=PATH)]:
            sys.exit(f"manual: first `apt install {' '.join(missing)}`")
        return sandbox.run_inside(args.repository / "target")

    started, manual = time.monotonic(), Manual(args.repository)
    faults = list(manual.broken_links())
    try:
        listed = elsewhere.listed(manual)
        followed = follow(manual, args.programs, args.packages).followed
    except Failure as failure:
        faults.append(str(failure))
    else:
        faults += [
            f"{block} is not run: follow it in this suite, or list it in elsewhere.py"
            for block in manual.blocks
            if block not in followed | listed
        ]
        print(
            f"manual: ran {len(followed)} blocks in {time.monotonic() - started:.0f} s. "
            f"Other suites run {len(elsewhere.RUN_BY_ANOTHER)}, "
            f"and {len(elsewhere.NOT_RUN)} cannot run here"
        )
    for fault in faults:
        print(f"FAILED  {fault}")
    return 1 if faults else 0


def follow(manual: Manual, programs: Path, packages: Path) -> Reader:
    site = Site(sandbox.furnish(), [*on_a_site.SERVERS, on_one_machine.SERVER])
    reader, laptop = Reader(manual), site.servers[on_one_machine.SERVER]
    with ThreadPoolExecutor() as pool:
        meanwhile = pool.submit(on_one_machine.follow_all, reader, laptop, programs)
        try:
            on_a_site.Operator(reader, site, packages).follow_all()
        except Failure:
            print(site.journals())
            raise
        meanwhile.result()
    return reader


if __name__ == "__main__":
    sys.exit(main())
