"""Runs the same MQTT scenarios against Mosquitto and against the gateway.

Each broker is held to what the scenario expects, not merely to the other broker, so
two brokers that both deliver nothing do not pass.
"""

import sys

# The suite runs from the source tree.
sys.dont_write_bytecode = True

import argparse
import difflib
import pprint
import signal
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

from brokers import Broker, Gateway, Mosquitto
from guard import write_guard
from scenario import SCENARIOS, Run, Scenario

# Timers come first, so that the other scenarios run while they wait.
SUBJECTS = "timers routing retained wills sessions mqtt5 access programs"
# Keeps the sockets within a listener's backlog and within what select() can watch.
SCENARIOS_AT_ONCE = 24

type Batch = tuple[Broker, list[Scenario]]


def main() -> int:
    args = parse_arguments()
    for subject in SUBJECTS.split():
        import_module(f"scenarios_{subject}")
    chosen = [scenario for scenario in SCENARIOS if args.k in scenario.name]
    if not chosen:
        sys.exit(f"no scenario has {args.k!r} in its name")
    # Unwinding lets the threads stop their brokers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    started = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(run_lane, plan(args, chosen))
        failures = [failure for lane in results for failure in lane]
    took = f"{time.monotonic() - started:.1f} s"
    if failures:
        print(*failures, f"{len(failures)} failed in {took}", sep="\n\n")
        return 1
    brokers = "Mosquitto and the gateway" if args.gateway else "Mosquitto alone"
    print(f"{len(chosen)} scenarios passed on {brokers} in {took}")
    return 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mosquitto", required=True, metavar="PROGRAM")
    parser.add_argument("--port", required=True, type=int, help="first of ten ports")
    parser.add_argument("--dir", required=True, type=Path, help="for state and logs")
    parser.add_argument("-k", default="", metavar="NAME", help="part of a name")
    parser.add_argument("gateway", nargs="*", help="the gateway's command, after --")
    return parser.parse_args()


def plan(args: argparse.Namespace, chosen: list[Scenario]) -> list[list[Batch]]:
    """Two lanes for each broker. A lane's processes take turns on its ports."""
    scratch = args.dir.resolve()
    guard = write_guard(scratch, args.mosquitto)
    shared = [("open", [s for s in chosen if s.needs == "open"])]
    others = [("guarded", [s for s in chosen if s.needs == "guarded"])]
    others += [(s.name, [s]) for s in chosen if s.needs == "own"]
    kinds = [(Mosquitto, [args.mosquitto], (0, 1)), (Gateway, args.gateway, (2, 5))]
    lanes = []
    for kind, program, offsets in kinds:
        for offset, batches in zip(offsets, (shared, others), strict=True):
            lane = []
            for name, scenarios in batches:
                directory = scratch / f"{kind.__name__.lower()}-{name}"
                files = guard if name == "guarded" else None
                if program and scenarios:
                    broker = kind(program, args.port + offset, directory, files)
                    lane.append((broker, scenarios))
            lanes.append(lane)
    return lanes


def run_lane(lane: list[Batch]) -> list[str]:
    failures = []
    for broker, scenarios in lane:
        try:
            with broker, ThreadPoolExecutor(SCENARIOS_AT_ONCE) as pool:
                checks = [pool.submit(check, broker, s) for s in scenarios]
                failures += filter(None, (done.result() for done in checks))
        except OSError as error:
            failures.append(f"FAILED {broker.directory.name}: {error}")
    return failures


def check(broker: Broker, scenario: Scenario) -> str | None:
    """Returns a report if the broker does not do what the scenario expects."""
    who = type(broker).__name__
    heading = f"FAILED {scenario.name} on {who} (log: {broker.log})\n"
    try:
        with Run(broker, scenario.name, scenario.version) as run:
            observed = scenario.body(run)
    except Exception:  # noqa: BLE001 (one scenario's error must not hide the others)
        return heading + traceback.format_exc().rstrip()
    if observed == scenario.expected:
        return None
    want, got = (
        pprint.pformat(value, width=60, sort_dicts=False).splitlines()
        for value in (scenario.expected, observed)
    )
    diff = difflib.unified_diff(want, got, "expected", who, lineterm="", n=8)
    return heading + "\n".join(line[:300] for line in diff)


if __name__ == "__main__":
    sys.exit(main())
