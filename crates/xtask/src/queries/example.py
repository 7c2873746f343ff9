"""The Python example, built by the command in its own docstring."""

import ast
import re
import shutil
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from check import ROOT, Run


@cache
def build(run: Run) -> Path:
    """Returns a directory with `client.py` and the code that is generated for it."""
    folder = run.new_dir()
    for name in ("longhaul.proto", "examples/client.py"):
        shutil.copy(ROOT / "crates/proto" / name, folder)
    usage = ast.get_docstring(ast.parse((folder / "client.py").read_bytes()))
    [command] = re.findall(r"python -m grpc_tools\.protoc .*", usage)
    run.cluster.execute("sh", "-c", command, cwd=folder)
    sys.path.append(str(folder))
    return folder


def generated(run: Run) -> tuple[ModuleType, ModuleType]:
    """The messages and the service."""
    build(run)
    return import_module("longhaul_pb2"), import_module("longhaul_pb2_grpc")
