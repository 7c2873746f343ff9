"""The SQL engines, each as a function from a statement to its rows."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import duckdb

type Engine = Callable[[str], list[tuple]]
# Sessions begin far from UTC, so that SQL which relies on the zone must set it.
ZONE = "Pacific/Auckland"


def new_duckdb() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    return db.execute(f"SET TimeZone = '{ZONE}'; SET enable_progress_bar = false")


@contextmanager
def duckdb_engine() -> Iterator[tuple[Engine, str]]:
    with new_duckdb() as db:
        yield lambda sql: db.execute(sql).fetchall(), duckdb.__version__


@contextmanager
def spark_engine() -> Iterator[tuple[Engine, str]]:
    # It is large, and so is not among the requirements.
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.session.timeZone": ZONE,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": 2,
    }
    builder = SparkSession.builder.master("local[2]").config(map=settings)
    with builder.getOrCreate() as spark:
        yield lambda sql: list(map(tuple, spark.sql(sql).collect())), spark.version
