"""Readings in a form that compares by type and by bits."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
type Value = float | int | bool | str


class Reading(NamedTuple):
    """Sorts as queries answer."""

    device: str
    micros: int
    metric: str
    value: Value

    def to_json(self) -> dict[str, Any]:
        time = (EPOCH + timedelta(microseconds=self.micros)).isoformat()
        names = {"device": self.device, "metric": self.metric}
        return names | {"time": time, "value": self.value}


def from_json(page: dict[str, Any]) -> list[Reading]:
    return [
        Reading(each["device"], micros(each["time"]), each["metric"], each["value"])
        for each in page["readings"]
    ]


def exact(readings: Iterable[Reading]) -> list[tuple[str, int, str, str]]:
    """To Python 1, 1.0 and True are equal, as are the two zeros. Their text is not."""
    return [(device, at, metric, repr(value)) for device, at, metric, value in readings]


@cache
def micros(rfc3339: str) -> int:
    return micros_of(datetime.fromisoformat(rfc3339))


def micros_of(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)
