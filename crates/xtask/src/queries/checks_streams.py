"""A watcher on one node sees a write that came in by another."""

import json
from collections.abc import Iterator
from typing import Any

import example
import grpc
from check import Run, check, same, same_rows
from cluster import PATIENCE_S, fresh
from readings import Reading, exact, from_json, micros

NOON = micros("2024-02-29T12:00:00.25Z")
# Keep-alive comments would hold off the socket's timeout for ever.
MOST_KEEP_ALIVES = 4


@check
def grpc_watch_sees_another_nodes_write(run: Run) -> None:
    (messages, service), prefix = example.generated(run), fresh("watched")
    selection = {"prefix": prefix, "metrics": ["level"], "filter": {"ne": "0"}}
    with grpc.insecure_channel(run.cluster.addresses[0]) as channel:
        events = service.ReadingsStub(channel).Watch(
            messages.WatchRequest(selection=selection),
            metadata=run.cluster.metadata,
            timeout=PATIENCE_S,
        )
        same(next(events), messages.Event())
        require_delivery(run, prefix, map(from_event, events))


@check
def server_sent_stream_sees_another_nodes_write(run: Run) -> None:
    prefix = fresh("watched")
    params = {"prefix": prefix, "metric": "level", "ne": 0}
    with run.cluster.send("GET", "/v1/stream", params=params, stream=True) as answer:
        lines = answer.iter_lines(chunk_size=None)
        same(next(lines), b": watching")
        require_delivery(run, prefix, from_lines(lines))


def require_delivery(run: Run, prefix: str, events: Iterator[list[Reading]]) -> None:
    values = enumerate([20, 20.0, True, "two\n\nlines"])
    wanted = [Reading(f"{prefix}-b", NOON + n, "level", value) for n, value in values]
    # These sort first, so that they would arrive before the last that is wanted.
    unwanted = [
        Reading("unwatched", NOON, "level", 1),
        Reading(f"{prefix}-a", NOON, "other", 1),
        Reading(f"{prefix}-a", NOON, "level", 0),
    ]
    run.cluster.write(unwanted + wanted, node=1)
    # A set, since readings may repeat.
    seen = set()
    while len(seen) < len(wanted):
        seen.update(exact(next(events)))
    same_rows(sorted(seen), exact(wanted))


def from_event(event: Any) -> list[Reading]:
    same(event.gap, "")
    return [
        Reading(
            each.device,
            each.time.ToMicroseconds(),
            each.metric,
            getattr(each, each.WhichOneof("value")),
        )
        for each in event.readings
    ]


def from_lines(lines: Iterator[bytes]) -> Iterator[list[Reading]]:
    keep_alives = 0
    for line in filter(None, lines):
        if line == b":":
            keep_alives += 1
            assert keep_alives <= MOST_KEEP_ALIVES, "nothing arrives"
        else:
            assert line.startswith(b"data: "), line
            yield from_json(json.loads(line.removeprefix(b"data: ")))
