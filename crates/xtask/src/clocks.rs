//! Real processes under libfaketime, with the default lifetimes, and Mosquitto's client as the device.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Api, Cluster, Process, Programs, eventually};
use serde_json::{Value, json};

use crate::{output_of, under};

const IN_1970: &str = "@1970-01-01 00:00:30";
const IN_100_DAYS: &str = "+100d";

struct Site {
    cluster: Cluster,
    barn: Api,
}

pub(crate) fn run(programs: &Programs) -> Result<()> {
    let cluster = Cluster::new(programs);
    let node = cluster.start_node(&[]);
    let token = cluster.cli(&["gateway", "add", "barn"]).map_err(anyhow::Error::msg)?;
    let site = Site { barn: cluster.enroll("barn", &token).map_err(anyhow::Error::msg)?, cluster };
    let (cluster, barn) = (&site.cluster, &site.barn);
    let mut add = cluster.enrolled_command("barn", &["device", "add", "d", "--certificate", "."]);
    output_of(at(IN_1970, &mut add)?.current_dir(cluster.path("")))?;
    node.kill();

    let gateway = site.boot("first", IN_1970)?;
    site.publish(1)?;
    gateway.kill();
    let (gateway, before) = (site.boot("second", IN_1970)?, jiff::Timestamp::now());
    site.publish(2)?;
    let (status, after) = (barn.get("/v1/status"), jiff::Timestamp::now());
    ensure!(status["problems"].to_string().contains("clock says 1970"), "the status is {status}");
    let node = cluster.start_node(&[]);
    barn.drained();
    let dated = cluster.node.readings("/v1/readings?device=d");
    let time: jiff::Timestamp =
        dated.first().and_then(|first| first["time"].as_str()).context("none is dated")?.parse()?;
    let second = jiff::SignedDuration::from_secs(1);
    ensure!(
        dated.len() == 1 && (before - second..after + second).contains(&time),
        "between {before} and {after}: {dated:?}"
    );
    ensure!(
        cluster.node.values("/v1/readings?device=d&untimed=true") == json!([1]),
        "the first boot is not flagged"
    );
    println!(
        "clocks: C1 and C2: in 1970, TLS works both ways, a boot is dated, and the one before is flagged"
    );
    drop((gateway, node));

    let _gateway = site.boot("third", IN_100_DAYS)?;
    let ended = barn.get("/v1/status")["certificate_ends"].take();
    site.publish(3)?;
    let _node = Process::spawn(at(IN_100_DAYS, &mut cluster.node_command(&[]))?, &cluster.path("later.log"));
    ensure!(barn.drained()["forwarded"] == 3, "the ledger is {}", barn.ledger());
    let renewed: Value = barn.get("/v1/status")["certificate_ends"].take();
    ensure!(renewed.as_str() > ended.as_str(), "the certificate still ends at {renewed}");
    cluster.cli(&["gateway", "revoke", "barn"]).map_err(anyhow::Error::msg)?;
    eventually("it is refused", || barn.get("/v1/status")["uplink_error"].to_string().contains("revoked"));
    println!("clocks: C3: 100 days on, a certificate that ended at {ended} is renewed, and then revoked");
    Ok(())
}

impl Site {
    /// The gateway takes the kernel's word for which boot it is in, so a file is mounted over that.
    fn boot(&self, boot_id: &str, time: &str) -> Result<Process> {
        let (file, log) = (self.cluster.path("boot_id"), self.cluster.path("barn.log"));
        std::fs::write(&file, boot_id)?;
        let script = r#"mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@""#;
        let wrapper = ["unshare", "--mount", "sh", "-c", script, &file.to_string_lossy()];
        let mut command = under(&wrapper, &self.cluster.enrolled_command("barn", &[]));
        Ok(Process::spawn(at(time, &mut command)?, &log).ready_when(|| self.barn.is_healthy()))
    }

    fn publish(&self, value: u8) -> Result<()> {
        let (host, port) = self.cluster.file.gateways[1].mqtts.split_once(':').context("no port")?;
        let args = format!(
            "-h {host} -p {port} --cafile barn/gateway-ca.pem --cert d.pem --key d.key -q 1 -t sensors/d/n -m {value}"
        );
        output_of(Command::new("mosquitto_pub").args(args.split(' ')).current_dir(self.cluster.path("")))
            .map(drop)
    }
}

/// The `faketime` program would stay between us and the process, so only its library is used.
fn at<'a>(time: &str, command: &'a mut Command) -> Result<&'a mut Command> {
    let library = output_of(Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]))?;
    Ok(command.envs([
        ("LD_PRELOAD", library.trim()),
        ("FAKETIME", time),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ("TZ", "UTC"),
    ]))
}
