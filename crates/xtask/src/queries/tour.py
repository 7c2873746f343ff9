"""Calls of every operation, for answers of every shape that is safe to provoke.

Each stage is given a name that is new to the cluster.
"""

from check import same
from openapi import Api

VALUES = [20, 20.5, True, "text"]


def readings(api: Api, name: str) -> None:
    new = [
        {"device": name, "metric": f"m{n}", "value": v} for n, v in enumerate(VALUES)
    ]
    new.append({"device": f"{name}-2", "metric": "m0", "time": 1.7e9, "value": 1})
    write = "POST /v1/readings"
    api.call(write, 200, json={"readings": new}, params={"consistency": "ALL"})
    api.call(write, 400, json={"readings": [{"device": name}]})
    api.call(write, 415, json={"readings": []}, headers={"content-encoding": "br"})
    for kind in ("readings", "latest", "devices", "metrics"):
        query = f"GET /v1/{kind}"
        for limit in (1, 100):
            page = api.call(query, 200, params={"prefix": name, "limit": limit}).json()
            same(page["next"] is None, limit == 100, query)
        api.call(query, 400, params={"prefix": name, "keyspace": name})
    for query in ("GET /v1/readings", "GET /v1/latest"):
        api.call(query, 200, params={"device": name, "format": "csv"})
        paged = api.call(
            query, 200, params={"device": name, "format": "csv", "limit": 1}
        )
        assert paged.headers["longhaul-next"]
    api.call(
        "GET /v1/readings", 200, params={"device": name, "step": "1h", "agg": "avg"}
    )
    api.call("GET /v1/stream", 200, params={"device": name})
    api.call("GET /v1/stream", 400, params={"gt": "high"})
    api.call("DELETE /v1/readings", 204, params={"device": name})
    api.call("DELETE /v1/readings", 400)


def line_protocol(api: Api, name: str) -> None:
    for write in ("POST /write", "POST /api/v2/write"):
        api.call(write, 204, data=f"m,device={name} v=1")
        api.call(write, 400, data="m v=1")
        api.call(write, 415, headers={"content-encoding": "br"})


def node(api: Api, _: str) -> None:
    api.call("GET /ping", 204)
    for path in ("/healthz", "/openapi.json", "/metrics", "/v1/status"):
        api.call(f"GET {path}", 200)
    api.call("POST /v1/compact", 200)


def keyspaces(api: Api, name: str) -> None:
    create, alter = "POST /v1/keyspaces", "PATCH /v1/keyspaces/{name}"
    api.call(alter, 404, name, json={"ttl": "30d"})
    api.call(create, 201, json={"name": name, "bucket": "7d", "ttl": 3600})
    api.call(create, 409, json={"name": name})
    api.call(create, 400, json={"name": "Not a name"})
    api.call(create, 413, json={"name": "x" * (64 << 10)})
    api.call(alter, 200, name, json={"ttl": "forever", "consistency": "ONE"})
    api.call(alter, 400, name, json={"bucket": "1d"})
    api.call("GET /v1/keyspaces", 200)


def tokens(api: Api, name: str) -> None:
    grant = {"name": name, "role": "write", "keyspaces": ["default"]}
    token = api.call("POST /v1/tokens", 201, json=grant).json()["token"]
    api.call("POST /v1/tokens", 409, json=grant)
    api.call("GET /v1/tokens", 200)
    writer = {"authorization": f"Bearer {token}"}
    api.call("POST /write", 403, params={"db": "other"}, headers=writer)
    # Outside its keyspace this token may do nothing that needs a role.
    for operation, described in api.operations.items():
        if "403" in described["responses"]:
            api.call(operation, 403, params={"keyspace": "other"}, headers=writer)
    for status in (204, 404):
        api.call("DELETE /v1/tokens/{name}", status, name)


def gateways(api: Api, name: str) -> None:
    revoke = "DELETE /v1/gateways/{name}"
    api.call(revoke, 404, name)
    api.call("POST /v1/gateways", 400, json={"name": name, "ttl": "forever"})
    api.call("POST /v1/gateways", 201, json={"name": name, "keyspace": "default"})
    api.call("GET /v1/gateways", 200)
    api.call(revoke, 204, name)
    api.call("GET /v1/gateways", 200)


def ring(api: Api, name: str) -> None:
    """Every change names a node that does not exist, so the ring stays as it is."""
    done, missing = (200, 404) if api.cluster.is_ring else (400, 400)
    api.call("GET /v1/ring", done)
    api.call("POST /v1/repair", done)
    api.call("POST /v1/verify", done)
    api.call(
        "POST /v1/ring/invitations", missing, json={"name": name, "replaces": name}
    )
    for change in ("decommission", "remove", "replace"):
        api.call(f"POST /v1/ring/{change}", missing, json={"name": name})
    api.call("POST /v1/ring/recover", 400, json={"lost": [name]})


def backup(api: Api, name: str) -> None:
    for kind in ("catalog", "deletions", "readings"):
        api.call(f"GET /v1/backup/{kind}", 200)
        piece = api.cluster.send("GET", f"/v1/backup/{kind}").content
        api.call("POST /v1/restore", 200, data=piece)
    api.call("POST /v1/restore", 400, data=name)


STAGES = [readings, line_protocol, node, keyspaces, tokens, gateways, ring, backup]
