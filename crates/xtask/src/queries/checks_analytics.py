"""The blocks of docs/analytics.md, run as written, against plain Python."""

import csv
import random
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, chdir
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path
from statistics import fmean

from check import ROOT, Run, Skip, check, same_rows
from engines import Engine, duckdb_engine, spark_engine
from readings import Reading, micros_of

PAGE = ROOT / "docs/analytics.md"
FIRST, LAST = date(2023, 5, 1), date(2024, 6, 20)
# Degrees a year. The fourth is not in the page's file, and the fifth is new.
TRENDS = {"sensor-1": 3, "sensor-2": -4, "sensor-3": 0, "sensor-4": 8, "sensor-5": 9}
THRESHOLD = 30

type Row = tuple[str, datetime, str, float]


@check
def page_is_right_in_duckdb(run: Run) -> str:
    return answer(run, duckdb_engine, views=0)


@check
def page_is_right_in_spark(run: Run) -> str:
    if not run.has_spark:
        raise Skip("--spark is not given")
    return answer(run, spark_engine, views=1)


def answer(
    run: Run,
    start: Callable[[], AbstractContextManager[tuple[Engine, str]]],
    views: int,
) -> str:
    """`views` says which of the page's first two SQL blocks is this engine's."""
    (rows, folder), sql = exported(run), blocks("sql")
    with (folder / "devices.csv").open(newline="") as file:
        places = {device: place for device, *place in csv.reader(file)}
    warmth = [
        (d, time, value) for d, time, metric, value in rows if metric == "temperature"
    ]
    expected = [
        [(t, d, *places.get(d, [None, None]), metric, v) for d, t, metric, v in rows],
        monthly_maxima(warmth),
        hotter(warmth),
        sorted((time, d, value) for d, time, value in warmth if value > THRESHOLD),
    ]
    with chdir(folder), start() as (ask, version):
        for statement in sql[views].strip().splitlines():
            ask(statement)
        for query, wanted in zip(sql[2:], expected, strict=True):
            same_rows([tuple(map(in_utc, row)) for row in ask(query)], wanted, query)
    return f"version {version}, answers of {[len(each) for each in expected]} rows"


def blocks(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


@cache
def exported(run: Run) -> tuple[list[Row], Path]:
    rows, folder = generate(), run.new_dir()
    run.cluster.write(Reading(d, micros_of(time), m, v) for d, time, m, v in rows)
    run.cluster.execute("sh", "-ec", "".join(blocks("sh")), cwd=folder)
    return rows, folder


def generate() -> list[Row]:
    """Values are quarters, whose sums are exact in any order."""
    rng, rows = random.Random(1), []
    for age in range((LAST - FIRST).days + 1):
        day = FIRST + timedelta(age)
        # Late enough to lie in the next day, and month, in the engine's first zone.
        time = datetime(day.year, day.month, day.day, 23, 30, tzinfo=UTC)
        ends_month = (day + timedelta(1)).day == 1
        # Each day costs a file, so they are dense only around the compared spans.
        if not (ends_month or day.month in (5, 6)):
            continue
        for device, trend in TRENDS.items():
            if device != "sensor-5" or day.year == LAST.year:
                celsius = rng.uniform(18, 26) + trend * age / 365 + 8 * ends_month
                rows.append((device, time, "humidity", rng.randrange(40, 90)))
                rows.append((device, time, "temperature", round(celsius * 4) / 4))
    assert any(value == THRESHOLD for *_, value in rows), "none tells > from >="
    return sorted(rows)


def monthly_maxima(warmth: list[tuple[str, datetime, float]]) -> list[tuple]:
    months = {}
    for device, time, value in warmth:
        months.setdefault((device, time.date().replace(day=1)), []).append(value)
    return [(*key, max(values)) for key, values in months.items()]


def hotter(warmth: list[tuple[str, datetime, float]]) -> list[tuple]:
    def month_until(device: str, last: date) -> list[float]:
        days = {last - timedelta(back) for back in range(30)}
        return [v for d, time, v in warmth if d == device and time.date() in days]

    found = []
    for device in TRENDS:
        before = month_until(device, LAST.replace(year=LAST.year - 1))
        recent = month_until(device, LAST)
        if before and fmean(recent) > fmean(before):
            found.append((device, fmean(before), fmean(recent)))
    return sorted(found, key=lambda row: row[1] - row[2])


def in_utc(cell: object) -> object:
    """Spark gives times in the machine's zone, and does not say so."""
    return cell.astimezone(UTC) if isinstance(cell, datetime) else cell
