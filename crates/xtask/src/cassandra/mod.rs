//! `cargo xtask cassandra`: real Apache Cassandra, to try, to test against and to measure.

mod bench;
mod server;
mod standing;
mod suite;
pub(crate) mod versus_ring;

use std::path::Path;

use anyhow::Result;
use longhaul::DcCount;
use longhaul_cassandra::Config;
use longhaul_tests::{Process, claim_ports};
use tempfile::TempDir;

use server::{SYNCED, Servers};

#[derive(clap::Subcommand)]
pub(crate) enum Task {
    /// Fetch and start Cassandra on 127.0.0.1:9042, 127.0.0.2:9042 and so on, and return when it serves
    Up {
        /// A datacenter and its number of nodes; may be repeated
        #[arg(long, value_name = "NAME:COUNT", default_value = "eu:1")]
        dc: Vec<DcCount>,
    },
    /// Stop what `up` started. Its data stays
    Down {
        /// Remove the data too
        #[arg(long)]
        wipe: bool,
    },
    /// Run the suite, on clusters of its own
    Test {
        /// Only the tests whose names hold this
        #[arg(default_value = "")]
        filter: String,
    },
    /// Measure a backlog's drain beside one insert for each reading
    Bench(bench::Args),
}

pub(crate) fn run(task: Task) -> Result<()> {
    match task {
        Task::Up { dc } => standing::up(&dc),
        Task::Down { wipe } => standing::down(wipe),
        Task::Test { filter } => suite::run(&crate::build()?, &filter),
        Task::Bench(_) if cfg!(debug_assertions) => run_optimized(),
        Task::Bench(args) => bench::run(&args),
    }
}

/// The peer's client runs in this program, so it must be as optimized as Longhaul.
pub(crate) fn run_optimized() -> Result<()> {
    let mut again = crate::cargo();
    again.args(["run", "--release", "--quiet", "--package", "xtask", "--"]).args(std::env::args_os().skip(1));
    anyhow::ensure!(again.status()?.success(), "the benchmark failed");
    Ok(())
}

/// A cluster on ports of its own, which is gone once this is dropped.
struct Scratch {
    /// `None` for a node that is down.
    processes: Vec<Option<Process>>,
    servers: Servers,
    _dir: TempDir,
    _claim: std::net::TcpListener,
}

impl Scratch {
    /// No node runs yet.
    fn new(datacenters: &[&str]) -> Result<Self> {
        let datacenters = datacenters
            .iter()
            .map(|dc| dc.parse().map_err(anyhow::Error::msg))
            .collect::<Result<Vec<_>>>()?;
        // The temporary directory may be in memory, where a sync costs nothing.
        let (dir, (port, claim)) = (tempfile::tempdir_in(crate::target_dir()?)?, claim_ports());
        let servers = Servers::new(dir.path(), &datacenters, port, port + 1)?;
        Ok(Self {
            processes: servers.nodes.iter().map(|_| None).collect(),
            servers,
            _dir: dir,
            _claim: claim,
        })
    }

    fn running(datacenters: &[&str]) -> Result<Self> {
        let mut scratch = Self::new(datacenters)?;
        scratch.start(SYNCED).map(|()| scratch)
    }

    /// Starts the nodes that are down.
    fn start(&mut self, settings: &str) -> Result<()> {
        let down: Vec<_> = (0..self.processes.len()).filter(|&node| self.processes[node].is_none()).collect();
        for (process, node) in self.servers.start(&down, settings)?.into_iter().zip(down) {
            self.processes[node] = Some(process);
        }
        Ok(())
    }

    fn kill(&mut self, node: usize) {
        self.processes[node] = None;
    }

    fn process(&self, node: usize) -> &Process {
        self.processes[node].as_ref().expect("the node runs")
    }

    fn dir(&self) -> &Path {
        &self.servers.dir
    }

    /// What `--set` needs to point a Longhaul node at one of Cassandra's.
    fn setting(&self, node: usize) -> String {
        format!("backend.cassandra.contact_points=[\"{}\"]", self.servers.address(node))
    }

    fn config(&self, prefix: &str) -> Config {
        Config {
            contact_points: vec![self.servers.address(0)],
            prefix: Some(prefix.into()),
            ..Config::default()
        }
    }
}
