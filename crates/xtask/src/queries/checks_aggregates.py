"""Aggregates on the four real sets equal DuckDB's on the same files.

Each check names the one aggregate that it keeps with `--light`, so all seven still run.
"""

from typing import Any

import real_sets
from check import Run, check, same_rows

# Plain summing would leave DuckDB's own rounding in the comparison.
AGGREGATES = {
    "min": "min(value)",
    "max": "max(value)",
    "count": "count(value)",
    "first": "arg_min(value, time)",
    "last": "arg_max(value, time)",
    "sum": "fsum(value)",
    "avg": "favg(value)",
}
TOLERANCES = {"sum": 1e-12, "avg": 1e-12}
# The sets span changes of daylight saving in both directions.
BERLIN, KOLKATA = "Europe/Berlin", "Asia/Kolkata"


@check
def by_hour(run: Run) -> str:
    return compare(run, "min", every(3600), step="1h")


@check
def by_47_minutes(run: Run) -> str:
    """These windows straddle the days by which readings are partitioned."""
    return compare(run, "sum", every(47 * 60), step="47m")


@check
def by_day_with_daylight_saving(run: Run) -> str:
    return by_calendar(run, "count", "day", BERLIN)


@check
def by_month_with_daylight_saving_newest_first_in_small_pages(run: Run) -> str:
    return by_calendar(run, "first", "month", BERLIN, order="desc", limit=19)


@check
def by_day_with_a_half_hour_offset_in_small_pages(run: Run) -> str:
    return by_calendar(run, "last", "day", KOLKATA, limit=311)


@check
def by_month_with_a_half_hour_offset(run: Run) -> str:
    return by_calendar(run, "avg", "month", KOLKATA)


@check
def by_hour_of_filtered_values_newest_first(run: Run) -> str:
    """Both bounds are values that occur."""
    where = "value > 20 AND value <= 60"
    return compare(
        run, "max", every(3600), where, step="1h", gt=20, le=60, order="desc"
    )


def every(seconds: int) -> str:
    return f"time_bucket(INTERVAL {seconds} SECONDS, time, to_timestamp(0))"


def by_calendar(run: Run, kept: str, step: str, zone: str, **params: Any) -> str:
    start = f"timezone('{zone}', date_trunc('{step}', timezone('{zone}', time)))"
    return compare(run, kept, start, step=step, zone=zone, **params)


def compare(run: Run, kept: str, start: str, where: str = "true", **params: Any) -> str:
    """`start` is SQL for the start of a reading's window."""
    db, devices = real_sets.load(run.cluster)
    order = params.get("order", "asc")
    rows = db.execute(f"""
        SELECT device, epoch_us({start}), metric, {", ".join(AGGREGATES.values())}
        FROM readings WHERE {where} GROUP BY ALL ORDER BY 1, 2 {order}, 3 {order}
    """).fetchall()
    windows, largest = [row[:3] for row in rows], 0.0
    for column, name in enumerate(AGGREGATES, start=3):
        if run.is_light and name != kept:
            continue
        answer = run.cluster.read(device=devices, agg=name, **params)
        same_rows([reading[:3] for reading in answer], windows, f"windows of {name}")
        for reading, row in zip(answer, rows, strict=True):
            got, expected = reading.value, row[column]
            if got != expected:
                difference = abs(got - expected) / max(abs(got), abs(expected))
                said = f"{name} is {reading}, and to DuckDB {expected}"
                assert difference <= TOLERANCES.get(name, 0), said
                largest = max(largest, difference)
    return f"{len(rows):,} windows, largest relative difference {largest:.1e}"
