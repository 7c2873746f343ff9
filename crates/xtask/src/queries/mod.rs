//! Queries, streams, gRPC and files, through outside clients and against DuckDB. The checks are in Python.

use std::path::Path;

use anyhow::{Result, ensure};
use longhaul::ClusterFile;
use longhaul_tests::{Cluster, Programs};

const SPARK: &str = "pyspark==4.3.0";

#[derive(clap::Args, Default)]
pub(crate) struct Args {
    /// Only the checks whose names hold this
    filter: Option<String>,
    /// Run the SQL of docs/analytics.md on Spark too
    #[arg(long)]
    spark: bool,
}

/// `backend` has the settings that choose one, and is empty for the ring.
pub(crate) fn run(programs: &Programs, backend: &[&str], args: &Args) -> Result<()> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/queries");
    let requirements = std::fs::read_to_string(here.join("requirements.txt"))?;
    let packages = requirements.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut python = crate::python_with(&Vec::from_iter(packages.chain(args.spark.then_some(SPARK))))?;

    // With four nodes, none of the ring has all partitions.
    let cluster = Cluster::with_datacenters(programs, &[if backend.is_empty() { "eu:4" } else { "eu:2" }]);
    let _nodes = cluster.form(backend);
    let example = programs.longhaul.with_file_name("examples/client");
    if !example.exists() {
        crate::output_of(crate::cargo().args([
            "build",
            "--release",
            "--package",
            "longhaul-proto",
            "--example",
            "client",
        ]))?;
    }
    python
        .arg(here.join("suite.py"))
        .arg("--longhaul")
        .arg(&programs.longhaul)
        .arg("--rust-client")
        .arg(example);
    python
        .arg("--cluster")
        .arg(cluster.path(ClusterFile::NAME))
        .args(args.spark.then_some("--spark"))
        .args(&args.filter);
    // Cassandra is far slower to scan.
    python.args((!backend.is_empty()).then_some("--light"));
    ensure!(python.env("PYTHONDONTWRITEBYTECODE", "1").status()?.success(), "a check has failed");
    Ok(())
}
