"""What a check is, and what it is given to work with."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster import Cluster

ROOT = Path(__file__).resolve().parents[4]


@dataclass(frozen=True)
class Run:
    cluster: Cluster
    scratch: Path
    rust_client: Path | None
    has_spark: bool
    is_light: bool

    def new_dir(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


class Skip(Exception):
    """The check lacks something that is optional."""


# It fails by raising, and may return a remark for its line.
type Check = Callable[[Run], str | None]
CHECKS: dict[str, Check] = {}


def check(body: Check) -> Check:
    CHECKS[f"{body.__module__.removeprefix('checks_')}.{body.__name__}"] = body
    return body


def same(got: object, expected: object, what: object = "") -> None:
    if got != expected:
        raise AssertionError(
            f"{what}\n     got {got!r:.600}\nexpected {expected!r:.600}"
        )


def same_rows(got: Sequence, expected: Sequence, what: object = "") -> None:
    """Names the first row that differs. Two empty lists prove nothing, and so fail."""
    assert expected, f"{what}: no rows are expected"
    if got != expected:
        for index, pair in enumerate(zip(got, expected, strict=False)):
            same(*pair, f"{what}: row {index}")
        same(len(got), len(expected), f"{what}: the number of rows")
