"""Records two readings, sees them arrive, and reads them back.

With `longhaul.proto` beside this file:

    pip install grpcio-tools mypy-protobuf
    python -m grpc_tools.protoc -I. longhaul.proto \
        --python_out=. --grpc_python_out=. --mypy_out=. --mypy_grpc_out=.
    LONGHAUL_TOKEN=… python client.py 127.0.0.1:7400
"""

import os
import sys
from collections.abc import Iterator

import grpc
import longhaul_pb2 as pb
from longhaul_pb2_grpc import ReadingsStub


def requests() -> Iterator[pb.RecordRequest]:
    for number, celsius in enumerate([61.5, 63.0], start=1):
        reading = pb.Reading(device="kiln", metric="temperature", number=celsius)
        yield pb.RecordRequest(id=number, readings=[reading], consistency="QUORUM")


def main(channel: grpc.Channel, token: str) -> None:
    client, auth = ReadingsStub(channel), (("authorization", f"Bearer {token}"),)
    selection = pb.Selection(devices=["kiln"])

    events = client.Watch(pb.WatchRequest(selection=selection), metadata=auth)
    next(events)  # The first is empty, and says that the watch has begun.

    for ack in client.Record(requests(), metadata=auth):
        if ack.outcome != pb.Acknowledgement.STORED:
            sys.exit(ack.detail)
        print("stored", ack.id)

    for reading in next(events).readings:
        print("arrived", reading.number)

    latest = client.Latest(pb.LatestRequest(selection=selection), metadata=auth)
    for reading in latest.readings:
        print("latest", reading.number)

    hourly = pb.RangeRequest(selection=selection, step="1h", agg="max")
    for page in client.Range(hourly, metadata=auth):
        for reading in page.readings:
            print("hourly maximum", reading.number)


if __name__ == "__main__":
    if len(sys.argv) != 2 or "LONGHAUL_TOKEN" not in os.environ:
        sys.exit("usage: LONGHAUL_TOKEN=… python client.py HOST:PORT")
    with grpc.insecure_channel(sys.argv[1]) as channel:
        main(channel, os.environ["LONGHAUL_TOKEN"])
