"""The OpenAPI document that a node serves, and calls that are held to it."""

import re
from typing import Any

import requests
from check import same
from cluster import Cluster
from jsonschema import Draft202012Validator

METHODS = ("get", "post", "put", "patch", "delete")
NO_TOKEN = {"authorization": None}


def fetch(cluster: Cluster) -> dict[str, Any]:
    return cluster.call("GET", "/openapi.json", headers=NO_TOKEN)


class Api:
    """Operations are named as in `GET /v1/tokens/{name}`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.document = cluster, fetch(cluster)
        self.validator = Draft202012Validator(
            self.document, format_checker=Draft202012Validator.FORMAT_CHECKER
        )
        self.operations = {
            f"{method.upper()} {path}": self.complete(item[method], item)
            for path, item in self.document["paths"].items()
            for method in METHODS
            if method in item
        }
        self.called: list[str] = []

    def call(
        self, operation: str, status: int, name: str = "nobody", **options: Any
    ) -> requests.Response:
        """Requires the status, and an answer that fits. `name` fills the path."""
        method, path = operation.format(name=name).split()
        answer = self.cluster.send(method, path, stream=True, **options)
        with answer:
            media_type, body = read(answer)
        same(answer.status_code, status, f"{operation}: {body}")
        described = self.operations[operation]
        responses = described["responses"]
        response = responses.get(str(status)) or responses.get(f"{status // 100}XX")
        assert response, f"{operation} does not list {status}"
        response = self.resolve(response)

        for header, about in response.get("headers", {}).items():
            if header in answer.headers:
                self.validate(answer.headers[header], about)
            else:
                assert not about.get("required"), f"{operation} lacks {header}"
        if "content" in response:
            assert media_type in response["content"], f"{operation} gives {media_type}"
            self.validate(body, response["content"][media_type])
        else:
            same(body, "", operation)
        if answer.ok and "json" in options:
            request = self.resolve(described["requestBody"])
            self.validate(options["json"], request["content"]["application/json"])
        self.called.append(operation)
        return answer

    def query_parameters(self, operation: str) -> set[str]:
        described = self.operations[operation]
        schemes = self.document["components"]["securitySchemes"]
        keys = [schemes[name] for way in described["security"] for name in way]
        everything = described["parameters"] + keys
        return {each["name"] for each in everything if each.get("in") == "query"}

    def complete(self, operation: dict, path_item: dict) -> dict:
        """With what it inherits from its path and from the document."""
        listed = path_item.get("parameters", []) + operation.get("parameters", [])
        parameters = {"parameters": [self.resolve(each) for each in listed]}
        return {"security": self.document["security"]} | operation | parameters

    def resolve(self, item: dict) -> dict:
        if "$ref" not in item:
            return item
        kind, name = item["$ref"].removeprefix("#/components/").split("/")
        return self.document["components"][kind][name]

    def validate(self, value: object, described: dict) -> None:
        self.validator.evolve(schema=described["schema"]).validate(value)


def read(answer: requests.Response) -> tuple[str, Any]:
    media_type = answer.headers.get("content-type", "").split(";")[0]
    if media_type == "text/event-stream":
        return media_type, next(answer.iter_lines(chunk_size=None)).decode()
    return media_type, answer.json() if re.search(
        "[/+]json$", media_type
    ) else answer.text
