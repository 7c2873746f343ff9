"""InfluxDB's own Python clients, pointed at a node."""

from collections.abc import Callable

import influxdb
import influxdb_client
from check import Run, check, same, same_rows
from cluster import PATIENCE_S, fresh
from influxdb.exceptions import InfluxDBClientError
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException
from readings import Reading, exact

SECONDS = 1_700_000_000
# Each client escapes these in its own way.
FIELDS = {"rpm": 1480, "load": 20.0, "on": True, "a b,c": 'say "hi", \\ é'}
UNITS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@check
def both_clients_ping(run: Run) -> None:
    with v1(run, "none needed") as first, v2(run, "none needed") as second:
        assert second.ping()
        assert first.ping(), "it gives no version"


@check
def v1_client_writes_with_a_password_and_gzip(run: Run) -> None:
    device = fresh("influx")
    with v1(run, run.cluster.token) as client:
        client.write_points([point(device, SECONDS * 1000 + 1)], time_precision="ms")
    require_points(run, device, [SECONDS * 10**6 + 1000])


@check
def v1_client_shows_why_it_is_refused(run: Run) -> None:
    def write(token: str, lines: list[str]) -> tuple[int, str]:
        with v1(run, token) as client:
            try:
                client.write_points(lines, time_precision="s", protocol="line")
            except InfluxDBClientError as error:
                return error.code, str(error)
        return 204, ""

    require_refusals(run, write)


@check
def v2_client_writes_with_a_token_each_precision_and_gzip(run: Run) -> None:
    device, times = fresh("influx"), []
    with v2(run, run.cluster.token) as client:
        for second, (unit, count) in enumerate(UNITS_IN_A_SECOND.items(), SECONDS):
            record = point(device, second * count + 1)
            writer = client.write_api(SYNCHRONOUS)
            writer.write("default", record=record, write_precision=unit)
            times.append((second * count + 1) * 10**6 // count)
    require_points(run, device, times)


@check
def v2_client_shows_why_it_is_refused(run: Run) -> None:
    def write(token: str, lines: list[str]) -> tuple[int, str]:
        with v2(run, token) as client:
            try:
                writer = client.write_api(SYNCHRONOUS)
                writer.write("default", record=lines, write_precision="s")
            except ApiException as error:
                return error.status, error.message
        return 204, ""

    require_refusals(run, write)


def v1(run: Run, token: str) -> influxdb.InfluxDBClient:
    host, port = run.cluster.addresses[0].rsplit(":", 1)
    return influxdb.InfluxDBClient(
        host, port, "anyone", token, "default", gzip=True, timeout=PATIENCE_S
    )


def v2(run: Run, token: str) -> influxdb_client.InfluxDBClient:
    url, timeout_ms = run.cluster.urls[0], PATIENCE_S * 1000
    return influxdb_client.InfluxDBClient(
        url, token, org="any", enable_gzip=True, timeout=timeout_ms
    )


def point(device: str, time: int) -> dict[str, object]:
    tags = {"host": device, "side": "far left"}
    return {"measurement": "engine", "tags": tags, "fields": FIELDS, "time": time}


def require_points(run: Run, device: str, times: list[int]) -> None:
    expected = [
        Reading(device, time, f"engine.{field},side=far left", value)
        for time in times
        for field, value in FIELDS.items()
    ]
    same_rows(exact(run.cluster.read(device=device)), exact(sorted(expected)))


def require_refusals(
    run: Run, write: Callable[[str, list[str]], tuple[int, str]]
) -> None:
    """`write` takes a token and lines, and gives the client's status and message."""
    device = fresh("influx")
    lines = [f"m,device={device} v={n}i {SECONDS + n}" for n in range(3)]
    lines[1] = f"m,device={device} v=1i soon"

    status, message = write("wrong", lines)
    assert status == 401 and "the token is not known" in message, (status, message)
    same(run.cluster.read(device=device), [])

    status, message = write(run.cluster.token, lines)
    same(status, 400)
    assert "line 2" in message and "is no whole number" in message, message
    same([reading.value for reading in run.cluster.read(device=device)], [0, 2])
