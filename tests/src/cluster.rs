//! What `longhaul init` writes, in a temporary directory and on ports of its own.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use longhaul::ClusterFile;
use longhaul_tls::{Own, Versions};
use rustls::ClientConfig;
use tempfile::TempDir;

use crate::{Api, Device, Process, Version};

#[derive(Clone)]
pub struct Programs {
    pub longhaul: PathBuf,
    pub gateway: PathBuf,
}

pub struct Cluster {
    pub programs: Programs,
    pub file: ClusterFile,
    /// The first node.
    pub node: Api,
    /// The first of two gateways.
    pub gateway: Api,
    pub base_port: u16,
    dir: TempDir,
    _claim: TcpListener,
}

impl Cluster {
    pub fn new(programs: &Programs) -> Self {
        Self::in_dir(programs, &std::env::temp_dir())
    }

    pub fn in_dir(programs: &Programs, parent: &Path) -> Self {
        Self::init(programs, parent, &["eu:1"])
    }

    /// Each is `NAME:COUNT`.
    pub fn with_datacenters(programs: &Programs, datacenters: &[&str]) -> Self {
        Self::init(programs, &std::env::temp_dir(), datacenters)
    }

    pub fn init(programs: &Programs, parent: &Path, datacenters: &[&str]) -> Self {
        let (base_port, claim) = claim_ports();
        let dir = tempfile::tempdir_in(parent).unwrap();
        let mut init = Command::new(&programs.longhaul);
        run(init.arg("init").arg(dir.path()).args(datacenters.iter().flat_map(|dc| ["--dc", dc])).args([
            "--gateways",
            "2",
            "--base-port",
            &base_port.to_string(),
        ]))
        .unwrap();
        let file = ClusterFile::read(dir.path()).unwrap();
        let (node, gateway) = (
            Api::new(&file.nodes[0].http, &file.admin_token),
            Api::new(&file.gateways[0].http, &file.admin_token),
        );
        Self { programs: programs.clone(), file, node, gateway, base_port, dir, _claim: claim }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn node_at(&self, index: usize) -> Api {
        Api::new(&self.file.nodes[index].http, &self.file.admin_token)
    }

    pub fn node_command(&self, set: &[&str]) -> Command {
        self.node_command_at(0, set)
    }

    fn node_command_at(&self, index: usize, set: &[&str]) -> Command {
        let mut command = Command::new(&self.programs.longhaul);
        command
            .args(["node", "--config"])
            .arg(&self.file.nodes[index].config)
            .args(set.iter().flat_map(|setting| ["--set", setting]));
        command
    }

    pub fn gateway_command(&self, index: usize, set: &[&str]) -> Command {
        let mut command = Command::new(&self.programs.gateway);
        command
            .arg("--config")
            .arg(&self.file.gateways[index].config)
            .args(set.iter().flat_map(|setting| ["--set", setting]));
        command
    }

    pub fn start_node(&self, set: &[&str]) -> Process {
        self.start_node_at(0, set)
    }

    pub fn start_node_at(&self, index: usize, set: &[&str]) -> Process {
        let (api, log) = (self.node_at(index), self.path(&format!("{}.log", self.file.nodes[index].name)));
        Process::spawn(&mut self.node_command_at(index, set), &log).ready_when(|| api.is_healthy())
    }

    /// `None` then stands for a node that is killed.
    pub fn start_nodes(&self, set: &[&str]) -> Vec<Option<Process>> {
        (0..self.file.nodes.len()).map(|index| Some(self.start_node_at(index, set))).collect()
    }

    /// Starts all nodes, and waits until each sees the others and serves.
    pub fn form(&self, set: &[&str]) -> Vec<Option<Process>> {
        let nodes = self.start_nodes(set);
        for node in (0..nodes.len()).map(|index| self.node_at(index)) {
            let up = || {
                node.get("/v1/status")["nodes"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|node| node["up"] == true)
                    .count()
            };
            crate::eventually("the cluster has formed", || {
                up() == nodes.len() && node.call("GET", "/v1/latest?consistency=all", "").0 == 200
            });
        }
        nodes
    }

    pub fn start_gateway(&self, set: &[&str]) -> Process {
        Process::spawn(&mut self.gateway_command(0, set), &self.path("gateway.log"))
            .ready_when(|| self.gateway.is_healthy())
    }

    /// A client of the first gateway's plain port, with a clean session.
    pub fn device(&self, version: Version) -> Device {
        Device::connect(&self.file.gateways[0].mqtt, version, "", true)
    }

    /// Enrols a gateway in the directory `name`, on the second gateway's ports. Returns its API.
    pub fn enroll(&self, name: &str, token: &str) -> Result<Api, String> {
        let (http, mqtts) = (&self.file.gateways[1].http, &self.file.gateways[1].mqtts);
        let [http_port, mqtts_port] = [http, mqtts].map(|address| address.rsplit(':').next().unwrap());
        let mut enroll = Command::new(&self.programs.gateway);
        enroll.args(["enroll", token, "--http-port", http_port, "--mqtts-port", mqtts_port, "--dir"]);
        run(enroll.arg(self.path(name))).map(|admin_token| Api::new(http, &admin_token))
    }

    /// `longhaul-gateway` for one that [`Self::enroll`] made.
    pub fn enrolled_command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = Command::new(&self.programs.gateway);
        command.args(args).arg("--config").arg(self.path(name).join("gateway.toml"));
        command
    }

    /// Runs `longhaul-gateway --config … ARGS` for the first gateway.
    pub fn gateway_cli(&self, args: &[&str]) -> Result<String, String> {
        run(self.gateway_command(0, &[]).args(args))
    }

    /// Trusts `ca`, and shows the certificate and key that `own` is the stem of.
    pub fn tls(&self, ca: &str, own: Option<&Path>) -> Option<Arc<ClientConfig>> {
        let own = own.map(|stem| self.dir.path().join(stem));
        let own =
            own.map(|stem| Own::new(stem.with_added_extension("pem"), stem.with_added_extension("key")));
        Some(longhaul_tls::client_config(&self.path(ca), own.as_ref(), Versions::Tls13).unwrap())
    }

    /// Runs `longhaul ARGS --cluster …`.
    pub fn cli(&self, args: &[&str]) -> Result<String, String> {
        run(&mut self.cli_command(args))
    }

    pub fn cli_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.programs.longhaul);
        command.args(args).arg("--cluster").arg(self.path(ClusterFile::NAME)).current_dir(self.dir.path());
        command
    }
}

/// The first of a hundred ports. Holding the last of them keeps other tests out.
pub fn claim_ports() -> (u16, TcpListener) {
    let claim = |base| Some((base, TcpListener::bind(("127.0.0.1", base + 99)).ok()?));
    // Below the ports that Linux gives to outgoing connections.
    std::iter::repeat_with(|| fastrand::u16(120..320) * 100).take(1000).find_map(claim).unwrap()
}

/// Standard output if the command succeeds, and standard error if it does not.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
