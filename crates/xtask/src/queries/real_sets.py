"""The four real data sets, in the cluster and in DuckDB."""

import os
from functools import cache
from pathlib import Path

import duckdb
from check import Skip, same
from cluster import Cluster
from engines import new_duckdb

SETS = ["open_smart_home", "twizy_ev_gps", "polo_obd_gps", "nab_temperature"]


def data_file(name: str) -> Path:
    if not (folder := os.environ.get("LONGHAUL_DATA")):
        raise Skip("LONGHAUL_DATA is not set")
    return Path(folder, name).absolute()


@cache
def load(cluster: Cluster) -> tuple[duckdb.DuckDBPyConnection, list[str]]:
    """Each side reads the files itself. Returns DuckDB and the devices."""
    files, db = [data_file(f"{name}.csv") for name in SETS], new_duckdb()
    columns = "device TEXT, time TIMESTAMPTZ, metric TEXT, value DOUBLE"
    db.execute(f"CREATE TABLE readings ({columns})")
    for file in files:
        insert = """
            INSERT INTO readings BY NAME FROM read_csv(?, all_varchar = true)
            UNPIVOT (value FOR metric IN (COLUMNS(* EXCLUDE (time, device))))"""
        [(count,)] = db.execute(insert, [str(file)]).fetchall()
        same(cluster.longhaul("import", file)["readings"], count, file.name)
    devices = db.execute("SELECT DISTINCT device FROM readings ORDER BY 1").fetchall()
    return db, [device for (device,) in devices]
