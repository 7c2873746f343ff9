"""The gRPC examples, and the standard services as grpcio's own clients use them."""

import re
from pathlib import Path

import example
import grpc
from check import Run, Skip, check, same
from cluster import PATIENCE_S
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

SERVICE = "longhaul.v1.Readings"
# The two readings may come in one event or in two, and an hour may begin between them.
PRINTED = r"""stored 1
stored 2
(arrived (61\.5|63\.0)
)+latest 63\.0
(hourly maximum 61\.5
)?hourly maximum 63\.0
"""


@check
def python_example_prints_what_it_recorded(run: Run) -> None:
    script = example.build(run) / "client.py"
    require_output(run, "python", script, run.cluster.addresses[0])


@check
def python_example_passes_mypy_strict(run: Run) -> None:
    command = ["python", "-m", "mypy", "--strict", "--cache-dir=/dev/null", "client.py"]
    run.cluster.execute(*command, cwd=example.build(run))


@check
def rust_example_prints_what_it_recorded(run: Run) -> None:
    if not run.rust_client:
        raise Skip("--rust-client is not given")
    require_output(run, run.rust_client, run.cluster.urls[0])


@check
def health_needs_no_token(run: Run) -> None:
    with grpc.insecure_channel(run.cluster.addresses[0]) as channel:
        for service in ("", SERVICE):
            request = HealthCheckRequest(service=service)
            answer = HealthStub(channel).Check(request, timeout=PATIENCE_S)
            same(answer.status, HealthCheckResponse.SERVING, service)


@check
def reflection_is_enough_to_make_a_call(run: Run) -> None:
    reading = {"device": "reflected", "metric": "rpm", "value": 1480}
    run.cluster.call("POST", "/v1/readings", json={"readings": [reading]})
    with grpc.insecure_channel(run.cluster.addresses[0]) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
        methods = DescriptorPool(database).FindServiceByName(SERVICE).methods_by_name
        same(list(methods), ["Record", "Latest", "Range", "Watch"])
        request = GetMessageClass(methods["Latest"].input_type)
        page = GetMessageClass(methods["Latest"].output_type)
        latest = channel.unary_unary(
            f"/{SERVICE}/Latest", request.SerializeToString, page.FromString
        )
        asked = request(selection={"devices": ["reflected"]})
        answer = latest(asked, metadata=run.cluster.metadata, timeout=PATIENCE_S)
    same([(each.metric, each.integer) for each in answer.readings], [("rpm", 1480)])


def require_output(run: Run, *command: str | Path) -> None:
    # Otherwise one example could pass on the other's readings.
    run.cluster.call("DELETE", "/v1/readings", params={"device": "kiln"})
    printed = run.cluster.execute(*command).stdout
    plain = re.sub(r"Some\(Number\((.*)\)\)", r"\1", printed)
    assert re.fullmatch(PRINTED, plain), printed
