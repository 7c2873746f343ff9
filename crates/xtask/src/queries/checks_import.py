"""Real files, byte for byte as their authors published them."""

import csv
import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from check import Run, check, same, same_rows
from cluster import fresh
from readings import Reading, Value, exact, micros, micros_of
from real_sets import data_file

type Row = dict[str, str]


@check
def a_file_with_no_header_needs_its_columns_named(run: Run) -> str:
    path, device = published("Kitchen_Temperature.csv"), fresh("unnamed")
    command = [run.cluster.program, "import", path, "--device", device]
    said = run.cluster.execute(*command, status=1).stderr
    assert "no header" in said and "--columns" in said, said
    same(run.cluster.read(device=device), [])

    def time(row: Row) -> int:
        return int(row.pop("time")) * 1_000_000

    rows = rows_of(path, delimiter="\t", fieldnames=["time", "celsius"])
    return compare(run, path, rows, time, "--columns=time,celsius")


@check
def of_two_rows_with_one_time_the_later_wins(run: Run) -> str:
    path = published("machine_temperature_system_failure.csv")
    return compare(run, path, rows_of(path), timestamp, repeated=12)


@check
def rows_with_no_time_are_named_and_the_rest_keep_their_types(run: Run) -> str:
    path = published("obd_data_polo.csv")
    return compare(run, path, rows_of(path), timestamp, bad=2)


@check
def impossible_dates_are_named_and_the_rest_read_month_first(run: Run) -> str:
    def time(row: Row) -> int:
        text = f"{row.pop('Date')} {row.pop('Time')}"
        return micros_of(
            datetime.strptime(text, "%m/%d/%Y %H:%M:%S").replace(tzinfo=UTC)
        )

    path = published("T1_03_29_2021.csv")
    return compare(run, path, rows_of(path), time, bad=10)


def published(name: str) -> Path:
    return data_file(f"as-published/{name}")


def rows_of(path: Path, **dialect: Any) -> dict[int, Row]:
    """By line."""
    with path.open(newline="", encoding="utf-8") as file:
        reader, rows = csv.DictReader(file, **dialect), {}
        for row in reader:
            rows[reader.line_num] = row
        return rows


def timestamp(row: Row) -> int:
    return micros(row.pop("timestamp") + "Z")


def compare(
    run: Run,
    path: Path,
    rows: dict[int, Row],
    take_time: Callable[[Row], int],
    *flags: str,
    bad: int = 0,
    repeated: int = 0,
) -> str:
    """Imports the file, and holds summary and store to Python's reading of it."""
    device, values, bad_lines = fresh("published"), {}, []
    for line, row in rows.items():
        try:
            time = take_time(row)
        except ValueError:
            bad_lines.append(line)
            continue
        values |= {(time, name): value_of(cell) for name, cell in row.items() if cell}
    same(len(bad_lines), bad, "bad rows in the file")

    command = ["import", path, "--device", device, *flags]
    summary = run.cluster.longhaul(*command, status=1 if bad else 0)
    same([row["line"] for row in summary["bad"]], bad_lines)
    counts = [summary[name] for name in ("rows", "bad_rows", "repeated")]
    same(counts, [len(rows) - bad, bad, repeated])
    expected = sorted(Reading(device, *key, value) for key, value in values.items())
    same_rows(exact(run.cluster.read(device=device)), exact(expected))
    return f"{len(expected):,} readings"


def value_of(cell: str) -> Value:
    if number := re.fullmatch(r"-?\d+(\.\d+)?", cell):
        return float(cell) if number[1] else int(cell)
    return {"TRUE": True, "FALSE": False}.get(cell, cell)
