"""The OpenAPI document is valid, and says what the server does."""

import re

from check import ROOT, Run, check, same, same_rows
from cluster import fresh
from openapi import METHODS, NO_TOKEN, Api
from openapi_spec_validator import OpenAPIV31SpecValidator
from tour import STAGES


@check
def document_is_valid(run: Run) -> None:
    OpenAPIV31SpecValidator(Api(run.cluster).document).validate()


@check
def operations_equal_the_routes_in_the_source(run: Run) -> str:
    source = (ROOT / "crates/node/src/api/mod.rs").read_text()
    # The server that the node shares with the gateway adds this one.
    routed = ["GET /healthz"]
    for route in source.split(".route(")[1:]:
        path, methods = route.split('"')[1], re.findall(r"(?<!:)\b(\w+)\(", route)
        routed += [f"{name.upper()} {path}" for name in methods if name in METHODS]
    same_rows(sorted(Api(run.cluster).operations), sorted(routed))
    return f"{len(routed)} operations"


@check
def every_operation_answers_as_described(run: Run) -> str:
    api = Api(run.cluster)
    for stage in STAGES:
        stage(api, fresh("tour"))
    same(api.operations.keys() - set(api.called), set(), "never called")
    return f"{len(api.called)} calls"


@check
def exactly_the_secured_operations_need_a_token(run: Run) -> None:
    api = Api(run.cluster)
    for operation, described in api.operations.items():
        status = 401 if described["security"] else int(min(described["responses"]))
        api.call(operation, status, headers=NO_TOKEN)


@check
def query_parameters_equal_those_that_the_server_lists(run: Run) -> None:
    api = Api(run.cluster)
    for operation in api.operations:
        documented = api.query_parameters(operation)
        # With no body and nobody's name, no call changes data or members.
        method, path = operation.format(name="nobody").split()
        params = {"nonsense": 1} | dict.fromkeys(documented & {"device"}, "nobody")
        with run.cluster.send(method, path, params=params, stream=True) as answer:
            detail = answer.json()["detail"] if answer.status_code == 400 else ""
        listed = re.fullmatch(r"unknown parameter .*: this call takes (.*)", detail)
        same(set(listed[1].split(", ")) if listed else set(), documented, operation)
