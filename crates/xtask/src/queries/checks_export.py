"""Export, then import, gives identical readings, types and text included."""

import csv
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import real_sets
from check import Run, check, same, same_rows
from cluster import Cluster, fresh
from engines import new_duckdb
from readings import Reading, exact, micros

NUMBERS = [20, 20.0, 0, 0.0, -0.0, -5, 0.1 + 0.2, 1e21, 2**53 + 1, 2**63 - 1, -(2**63)]
NUMBERS += [5e-324, -1.7976931348623157e308]
LOOKALIKES = ["20", "20.0", "-5", "1,5", "007", "true", "", " ", "null", "NaN", "n/a"]
FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "＝1", '"=1"', "a,=1", "a;=1"]
FORMULAS += ['a;"=1"', "a; @b"]
PUNCTUATION = ["'x", "''", "'=1", "a;'b", '"', 'say "hi"', "a,b", "a;", "\\", "é🌡"]
CONTROLS = ["\t=1", "\r=1", "a\n=1", "a\r\n-b", "a\rb", "\n", "\0", "a\0b", "\ufeffa"]
LONGEST = ['"=;\n' * (16 << 10), "x" * (64 << 10)]
VALUES = [
    *NUMBERS,
    True,
    False,
    *LOOKALIKES,
    *FORMULAS,
    *PUNCTUATION,
    *CONTROLS,
    *LONGEST,
]
NAMES = [" lead", "trail ", "20", "null", "time", *FORMULAS, *PUNCTUATION]
# Around midnights, where a reading could land in the wrong day's folder.
TIMES = [
    "1969-12-31T23:59:59.999999Z",
    "1970-01-01T00:00:00Z",
    "1970-01-01T00:00:00.001Z",
]
TIMES += ["2024-02-29T23:59:59.999999Z", "2024-03-01T00:00:00Z"]

FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
NUMBER = re.compile(r"-\d+(\.\d+)?(e[-+]?\d+)?")

# Gives the devices, and their readings as the JSON API shows them.
type Source = Callable[[Cluster], tuple[list[str], list[Reading]]]


@check
def awkward_values_survive_csv(run: Run) -> str:
    return round_trip(run, awkward)


@check
def real_sets_survive_csv(run: Run) -> str:
    return round_trip(run, real)


@check
def awkward_values_survive_parquet(run: Run) -> str:
    return through_parquet(run, awkward)


@check
def real_sets_survive_parquet(run: Run) -> str:
    return through_parquet(run, real)


@check
def no_cell_begins_like_a_formula(run: Run) -> None:
    path = export(run, awkward, "readings.csv")
    csv.field_size_limit(path.stat().st_size)
    for separator in ",;":
        with path.open(newline="", encoding="utf-8") as file:
            cells = [
                cell for row in csv.reader(file, delimiter=separator) for cell in row
            ]
        assert any("SUM(A1)" in cell for cell in cells), "the formulas are missing"
        formulas = [c for c in cells if FORMULA.match(c) and not NUMBER.fullmatch(c)]
        same(formulas, [], f"split at {separator!r}")


@cache
def awkward(cluster: Cluster) -> tuple[list[str], list[Reading]]:
    device, noon = fresh("awkward"), micros("2024-02-29T12:00:00Z")
    # One series of every type, and each value alone in a series.
    written = [Reading(device, noon + n, "mixed", v) for n, v in enumerate(VALUES)]
    written += [Reading(device, noon, f"m{n}", v) for n, v in enumerate(VALUES)]
    written += [Reading(device, micros(time), "times", time) for time in TIMES]
    written += [Reading(name, noon, name, -1.5) for name in NAMES]
    cluster.write(written)
    devices = [device, *NAMES]
    stored = cluster.read(device=devices)
    same_rows(exact(stored), exact(sorted(written)), "before any export")
    return devices, stored


@cache
def real(cluster: Cluster) -> tuple[list[str], list[Reading]]:
    db, devices = real_sets.load(cluster)
    stored = cluster.read(device=devices)
    in_files = "SELECT device, epoch_us(time), metric, value FROM readings ORDER BY ALL"
    same_rows(stored, db.execute(in_files).fetchall(), "before any export")
    return devices, stored


def export(run: Run, source: Source, name: str) -> Path:
    (devices, stored), path = source(run.cluster), run.new_dir() / name
    flags = [f"--device={device}" for device in devices]
    same(run.cluster.longhaul("export", path, *flags)["readings"], len(stored))
    return path


def round_trip(run: Run, source: Source) -> str:
    devices, stored = source(run.cluster)
    path, keyspace = export(run, source, "readings.csv"), run.cluster.spare_keyspace
    summary = run.cluster.longhaul("import", path, "--keyspace", keyspace)
    same(summary["readings"], len(stored))
    same_rows(exact(run.cluster.read(device=devices, keyspace=keyspace)), exact(stored))
    return f"{len(stored):,} readings"


def through_parquet(run: Run, source: Source) -> str:
    (_, stored), folder = source(run.cluster), export(run, source, "readings.parquet")
    ask = partial(new_duckdb().execute, parameters=[f"{folder}/*/*"])
    files = "read_parquet(?, hive_partitioning = true)"
    rows = ask(f"""
        SELECT device, epoch_us(time), metric, value, int_value, bool_value, text_value
        FROM {files} ORDER BY 1, 2, 3
    """).fetchall()
    same_rows(exact(map(from_columns, rows)), exact(stored))
    astray = f"SELECT device, day FROM {files} WHERE day != timezone('UTC', time)::DATE"
    same(ask(astray).fetchall(), [], "in another day's folder")
    return f"{len(stored):,} readings of {len(list(folder.iterdir()))} days"


def from_columns(row: tuple) -> Reading:
    device, at, metric, number, integer, flag, text = row
    if integer is not None:
        same(number, float(integer), "an integer is in `value` too")
        number = integer
    [value] = [held for held in (number, flag, text) if held is not None]
    return Reading(device, at, metric, value)
