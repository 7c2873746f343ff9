"""Checks a running cluster's queries, streams, import and export with outside clients.

Checks on real data need LONGHAUL_DATA, and are skipped without it.
"""

import os
import sys

# The suite, and the programs that it starts, run from the source tree.
sys.dont_write_bytecode = True
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

import argparse
import gc
import signal
import tempfile
import time
import traceback
from collections import Counter
from importlib import import_module
from pathlib import Path

from check import CHECKS, Check, Run, Skip
from cluster import Cluster

# The API's tour comes first, while compaction and repair have little to do.
SUBJECTS = "openapi influx grpc streams import aggregates export analytics"


def main() -> int:
    args = parse_arguments()
    for subject in SUBJECTS.split():
        import_module(f"checks_{subject}")
    chosen = {name: check for name, check in CHECKS.items() if args.filter in name}
    if not chosen:
        sys.exit(f"no check has {args.filter!r} in its name")
    # Unwinding removes the temporary files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Every client here would otherwise send loopback calls to a configured proxy.
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    # Millions of rows with no cycles among them would be searched again and again.
    gc.disable()

    started, cluster = time.monotonic(), Cluster(args.longhaul, args.cluster)
    with tempfile.TemporaryDirectory(prefix="longhaul-queries-") as scratch:
        run = Run(cluster, Path(scratch), args.rust_client, args.spark, args.light)
        outcomes = Counter(report(name, check, run) for name, check in chosen.items())
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    print(f"queries: {counts} in {time.monotonic() - started:.1f} s")
    return 1 if outcomes["FAILED"] else 0


def parse_arguments() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--longhaul", required=True, type=path, metavar="PROGRAM")
    parser.add_argument("--cluster", required=True, type=path, metavar="FILE")
    parser.add_argument("--rust-client", type=path, metavar="PROGRAM")
    parser.add_argument("--spark", action="store_true", help="needs pyspark and Java")
    parser.add_argument("--light", action="store_true", help="one aggregate a check")
    parser.add_argument("filter", nargs="?", default="", help="part of a name")
    return parser.parse_args()


def report(name: str, check: Check, run: Run) -> str:
    started = time.monotonic()
    try:
        outcome, remark = "passed", check(run)
    except Skip as skip:
        outcome, remark = "skipped", str(skip)
    except Exception:  # noqa: BLE001 (one check's error must not hide the others)
        outcome, remark = "FAILED", "\n" + traceback.format_exc()
    line = f"{outcome:7} {time.monotonic() - started:4.1f} s  {name}"
    print(f"{line}: {remark}" if remark else line, flush=True)
    return outcome


if __name__ == "__main__":
    sys.exit(main())
