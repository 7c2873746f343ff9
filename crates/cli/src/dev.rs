//! `longhaul dev`: the whole system in one process, over real MQTT and TLS.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use longhaul_console::{Method, Passing, Server, cell, items, replace_file, say};
use longhaul_daemon::ConfigArgs;
use longhaul_gateway::Gateway;
use serde_json::json;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::simulate::Fleet;
use crate::{ClusterFile, DcCount, init};

pub(crate) const DEFAULT_DIR: &str = "longhaul-dev";
const DASHBOARD_TOKEN_FILE: &str = "dashboard.token";
const FORMING_PATIENCE: Duration = Duration::from_secs(15);
const SAMPLE_PERIOD_MS: u32 = 1000;
const SHOW_EVERY: Duration = Duration::from_secs(2);
const SHOWN_READINGS: &str = "60";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where certificates, configs and data are kept between runs
    #[arg(long, default_value = DEFAULT_DIR)]
    dir: PathBuf,
    /// A datacenter and its number of nodes; may be repeated [default: eu:1]
    #[arg(long, value_name = "NAME:COUNT")]
    dc: Vec<DcCount>,
    /// The first of 100 ports. It counts only when the directory is new
    #[arg(long, value_name = "PORT", default_value_t = init::DEFAULT_BASE_PORT, value_parser = clap::value_parser!(u16).range(init::BASE_PORTS))]
    base_port: u16,
}

pub(crate) async fn run(Args { dir, dc, base_port }: Args, stop: CancellationToken) -> Result<()> {
    let cluster_path = dir.join(ClusterFile::NAME);
    let cluster = if cluster_path.exists() {
        let cluster = ClusterFile::read(&cluster_path)?;
        let has = |wanted: &DcCount| {
            cluster.nodes.iter().filter(|node| node.dc == wanted.name).count() == usize::from(wanted.count)
        };
        let is_same = dc.iter().all(has)
            && dc.iter().map(|dc| usize::from(dc.count)).sum::<usize>() == cluster.nodes.len();
        ensure!(
            dc.is_empty() || is_same,
            "{} holds a cluster of other nodes: leave out --dc, or name another --dir",
            dir.display()
        );
        cluster
    } else {
        let dc = if dc.is_empty() { vec![DcCount { name: "eu".into(), count: 1 }] } else { dc };
        init::write_cluster(&init::Args {
            dir: dir.clone(),
            dc,
            gateways: 1,
            node: Vec::new(),
            gateway: Vec::new(),
            base_port,
            keyspace: Default::default(),
        })?
    };
    let (node_entry, gateway_entry) =
        cluster.nodes.first().zip(cluster.gateways.first()).context("dev needs a node and a gateway")?;
    let config_of = |config: &PathBuf| ConfigArgs { config: config.clone(), set: Vec::new() };
    // The nodes stop last, so that the gateway's uplink ends in good order.
    let (stop_nodes, mut nodes) = (CancellationToken::new(), JoinSet::new());
    for entry in &cluster.nodes {
        nodes.spawn(crate::open_node(&config_of(&entry.config)).await?.run(stop_nodes.clone()));
    }
    let gateway = Gateway::from_args(&config_of(&gateway_entry.config))?;
    let fleet = Fleet::new(&cluster, gateway_entry, SAMPLE_PERIOD_MS)?;
    let two = |kind| vec![format!("{kind}-1"), format!("{kind}-2")];
    let devices = async {
        if let Err(error) = fleet.run(two("thermostat"), two("truck")).await {
            tracing::error!("cannot simulate devices: {error}");
        }
    };

    let (file, url) = (cluster_path.display(), &node_entry.http);
    let server = Server::new(url, &cluster.admin_token, None)?;
    let (asked, token_file) = (server.clone(), dir.join(DASHBOARD_TOKEN_FILE));
    let token = tokio::task::spawn_blocking(move || dashboard_token(&asked, &token_file)).await?;
    let sign_in = token
        .inspect_err(|error| tracing::warn!("the dashboard will ask for a token: {error:#}"))
        .map(|token| format!("#token={token}"));
    let sign_in = sign_in.unwrap_or_default();
    let (host, port) = gateway_entry.mqtt.split_once(':').unwrap_or_default();
    say(format!(
        r#"
Longhaul is running, with its data in {}. Open the dashboard:

  {url}/{sign_in}

Or try these in another terminal:

  mosquitto_pub -h {host} -p {port} -q 1 -t sensors/boiler -m '{{"temperature": 61.5}}'
  TOKEN=$(grep -o 'lh_[^"]*' {file})
  curl -H "Authorization: Bearer $TOKEN" '{url}/v1/latest?device=boiler'
  cargo run --release -- status --cluster {file}

The latest readings follow, as the cluster has them. Ctrl-C stops.
"#,
        dir.display()
    ))?;
    let edge = async {
        let _then_the_nodes = stop_nodes.drop_guard_ref();
        tokio::join!(
            gateway.run(stop.clone()),
            stop.run_until_cancelled(async { tokio::join!(devices, show_latest(server)) })
        )
        .0
    };
    tokio::join!(edge, nodes.join_all()).0
}

/// It may only read, since it is printed and goes through a browser. It is kept, so that a link outlives a restart.
fn dashboard_token(admin: &Server, path: &Path) -> Result<String> {
    let deadline = Instant::now() + FORMING_PATIENCE;
    loop {
        let kept = std::fs::read_to_string(path).unwrap_or_default();
        let token =
            Server::new(&admin.url, &kept, None)?.get("/v1/keyspaces", &[]).map(|_| kept).or_else(|_| {
                let name = format!("dashboard-{:08x}", fastrand::u32(..));
                let token = cell(
                    &admin.send(Method::POST, "/v1/tokens", &json!({"name": name, "role": "read"}))?["token"],
                );
                replace_file(path, &token).map(|()| token)
            });
        match token {
            Err(error) if error.is::<Passing>() && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(100))
            }
            token => return token,
        }
    }
}

async fn show_latest(server: Server) {
    loop {
        tokio::time::sleep(SHOW_EVERY).await;
        let server = server.clone();
        let fetch = move || server.get("/v1/latest", &[("limit", SHOWN_READINGS.into())]);
        let Ok(Ok(page)) = tokio::task::spawn_blocking(fetch).await else { continue };
        let readings = items(&page["readings"]);
        let lines = readings.chunk_by(|a, b| a["device"] == b["device"]).map(|device| {
            let values = device
                .iter()
                .map(|reading| format!("  {}={}", cell(&reading["metric"]), cell(&reading["value"])));
            let time = cell(&device[0]["time"]);
            format!(
                "{}Z  {:14}{}\n",
                time.get(11..19).unwrap_or_default(),
                cell(&device[0]["device"]),
                values.collect::<String>()
            )
        });
        if say(lines.collect::<String>()).is_err() {
            return;
        }
    }
}
