"""The cluster under test, through HTTP and the command line."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import requests
from readings import Reading, from_json

# Only so that a hang ends. Nothing is timed.
PATIENCE_S = 120


class Cluster:
    def __init__(self, program: Path, file: Path) -> None:
        described = json.loads(file.read_text())
        self.program, self.token = program, described["admin_token"]
        self.urls = [node["http"] for node in described["nodes"]]
        self.addresses = [url.removeprefix("http://") for url in self.urls]
        self.metadata = [("authorization", f"Bearer {self.token}")]
        self.session = requests.Session()
        self.session.trust_env = False
        # So that `longhaul` and `python` in a page's commands are the ones under test.
        path = [program.parent, Path(sys.executable).parent, os.environ["PATH"]]
        self.env = os.environ | {
            "PATH": os.pathsep.join(map(str, path)),
            "LONGHAUL_CLUSTER": str(file),
            "LONGHAUL_TOKEN": self.token,
        }

    def send(
        self, method: str, path: str, node: int = 0, **options: Any
    ) -> requests.Response:
        """As the admin, unless `headers` has another `authorization`, or None."""

        options["headers"] = dict(self.metadata) | options.get("headers", {})
        url = self.urls[node] + path
        return self.session.request(method, url, timeout=PATIENCE_S, **options)

    def call(self, method: str, path: str, **options: Any) -> Any:
        answer = self.send(method, path, **options)
        assert answer.ok, f"{method} {answer.url}: {answer.text}"
        return json.loads(answer.content or "null")

    def write(self, readings: Iterable[Reading], node: int = 0) -> None:
        body = {"readings": [reading.to_json() for reading in readings]}
        self.call("POST", "/v1/readings", node=node, json=body)

    def read(self, **params: Any) -> list[Reading]:
        """All pages of a query."""
        params, readings = {"limit": 100_000} | params, []
        while True:
            page = self.call("GET", "/v1/readings", params=params)
            readings += from_json(page)
            if page["next"] is None:
                return readings
            params["cursor"] = page["next"]

    def execute(
        self, *command: str | Path, cwd: Path | None = None, status: int = 0
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program whose environment names the cluster and its token."""
        done = subprocess.run(
            command,
            cwd=cwd,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        said = f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
        assert done.returncode == status, said
        return done

    def longhaul(self, *words: str | Path, status: int = 0) -> Any:
        done = self.execute(self.program, *words, "--json", status=status)
        return json.loads(done.stdout)

    @cached_property
    def is_ring(self) -> bool:
        return "rack" in self.call("GET", "/v1/status")["nodes"][0]

    @cached_property
    def spare_keyspace(self) -> str:
        """Shared, since Cassandra takes seconds to make one."""
        return self.call("POST", "/v1/keyspaces", json={"name": fresh("copy")})["name"]


def fresh(stem: str) -> str:
    """A name that no earlier run on this cluster has used."""
    return f"{stem}_{secrets.token_hex(4)}"
