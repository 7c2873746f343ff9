"""The blocks that this suite does not run, each by its page and some words of its own."""

from pages import Block, Manual

# By which suite.
RUN_BY_ANOTHER = {
    ("README.md", "mosquitto_pub"): "cargo xtask clients",
    ("README.md", "-- dev"): "cargo xtask clients, with the program that is built",
    ("README.md", "cargo test"): ".ci/run",
    ("docs/analytics.md", "longhaul export"): "cargo xtask queries",
    ("docs/analytics.md", "devices.csv"): "cargo xtask queries",
    ("docs/firmware.md", "cargo new"): "cargo xtask firmware",
}

# Why not.
NOT_RUN = {
    ("docs/benchmarks.md", "xtask bench"): "a synopsis of options",
    ("docs/benchmarks.md", "xtask cassandra bench"): "a synopsis of options",
    ("docs/cassandra.md", "cassandra up"): (
        "it fetches Cassandra; `cargo xtask cassandra test` starts the same servers"
    ),
    ("docs/dashboard.md", "npm ci"): (
        "its last line rewrites a picture in the repository; .ci/run has the others"
    ),
    ("docs/deploy.md", "docker compose"): (
        "it needs a container engine; deploy/check runs its `init`"
    ),
    ("docs/firmware.md", "longhaul-nucleo"): (
        "it takes the reader's own keys; `cargo xtask firmware` builds the same image"
    ),
    ("docs/grpc.md", "grpcurl"): (
        "Debian has no grpcurl; `cargo xtask queries` makes the call with other clients"
    ),
    ("docs/install.md", "xtask dist"): (
        "it fetches toolchains, and makes the packages that this suite starts from"
    ),
}


def listed(manual: Manual) -> set[Block]:
    """An entry whose block has gone is a failure."""
    return {manual.block(*entry) for entry in RUN_BY_ANOTHER | NOT_RUN}
