//! Finding the programs that Longhaul is measured beside.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::report::Report;
use super::rows::Row;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Peer {
    Mosquitto,
    Nats,
    VictoriaMetrics,
}

#[derive(clap::Args)]
#[group(id = "peers")]
#[command(next_help_heading = "Peers")]
pub(super) struct Args {
    #[arg(long, value_name = "PATH", env = "MOSQUITTO", default_value = "mosquitto")]
    mosquitto: PathBuf,
    #[arg(long, value_name = "PATH", env = "NATS_SERVER", default_value = "nats-server")]
    nats_server: PathBuf,
    #[arg(long, value_name = "PATH", env = "VICTORIA_METRICS", default_value = "victoria-metrics")]
    victoria_metrics: PathBuf,
    /// Measure Longhaul alone
    #[arg(long)]
    pub(super) no_peer: bool,
}

impl Args {
    pub(super) fn program(&self, peer: Peer) -> &Path {
        match peer {
            Peer::Mosquitto => &self.mosquitto,
            Peer::Nats => &self.nats_server,
            Peer::VictoriaMetrics => &self.victoria_metrics,
        }
    }

    /// Notes each peer's version, or how to get it. A row needs all its peers, since the best may be the missing one.
    pub(super) fn are_ready_for(&self, row: Row, report: &mut Report) -> bool {
        let mut remedies = Vec::new();
        for &peer in row.peers().iter().filter(|_| !self.no_peer) {
            let (version_flag, remedy) = match peer {
                Peer::Mosquitto => ("-h", "install Mosquitto (`apt install mosquitto`), or pass --mosquitto"),
                Peer::Nats => (
                    "--version",
                    "install NATS 2.10 or later (`go install github.com/nats-io/nats-server/v2@latest`), or pass --nats-server",
                ),
                Peer::VictoriaMetrics => (
                    "-version",
                    "install a single-node release of VictoriaMetrics, 1.112 or later, or pass --victoria-metrics",
                ),
            };
            match first_line(self.program(peer), version_flag) {
                Some(version) if version.is_empty() => {
                    report.note(format!("Peer: {peer:?}, built with no version in it"));
                }
                Some(version) => report.note(format!("Peer: {version}")),
                None => remedies.push(remedy.to_owned()),
            }
        }
        let missing_tool = row.tool().filter(|tool| first_line(tool.as_ref(), "--version").is_none());
        remedies.extend(missing_tool.map(|tool| format!("install {tool} (`apt install {tool}`)")));
        remedies.iter().for_each(|remedy| report.skip(row, remedy));
        remedies.is_empty()
    }
}

/// `None` if it cannot be run. Some of these programs fail after they have told their version.
fn first_line(program: &Path, flag: &str) -> Option<String> {
    let output = Command::new(program).arg(flag).output().ok()?;
    Some(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).lines().next()?.into())
}
