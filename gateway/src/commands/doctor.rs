//! `longhaul-gateway doctor`. It works whether or not the gateway runs, and changes nothing.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use futures_util::future::join_all;
use longhaul_console::{cell, items, say};
use longhaul_core::{MICROS_PER_SECOND, Timestamp};
use longhaul_daemon::{Clients, ConfigArgs, now};
use longhaul_formats::Rfc3339;
use longhaul_log::{Disk, RealDisk};
use longhaul_tls::{Certificate, Identity};
use rustix::fs::{Access, access};
use serde_json::Value;

use super::status::api;
use crate::Config;
use crate::access::Access as Logins;
use crate::spool::timeline::agree;
use crate::uplink::Uplink;

/// Certificates that nobody renews are named this long before they end.
const NOTICE_MICROS: i64 = 30 * 86_400 * MICROS_PER_SECOND;
const UPLINK_TIMEOUT: Duration = Duration::from_secs(20);

/// An error is a fault that needs an operator.
enum Finding {
    Fine(String),
    /// The gateway copes.
    Warning(String),
}

use Finding::{Fine, Warning};

pub(super) async fn run(args: &ConfigArgs) -> Result<()> {
    let mut findings = Vec::new();
    match load(args) {
        Err(error) => findings.push(("config", Err(error))),
        Ok((config, uplink)) => {
            let status = api(&config).and_then(|api| api.get("/v1/status", &[]));
            let (nodes, time) = check_nodes(&uplink).await;
            findings.push((
                "config",
                check_devices_file(&config).map(|()| Fine(args.config.display().to_string())),
            ));
            findings.push(("disk", check_disk(&config, status.as_ref().ok())));
            findings.push(("clock", Ok(check_clock(&config, time))));
            let now = time.unwrap_or_else(now);
            findings.push(("certificates", check_own_certificate(&config, &uplink, now)));
            findings.extend(
                check_other_certificates(&config, now)?.into_iter().map(|finding| ("certificates", finding)),
            );
            findings.extend(nodes.into_iter().map(|finding| ("uplink", finding)));
            findings.extend(check_running(status).into_iter().map(|finding| ("gateway", finding)));
        }
    }
    for (subject, finding) in &findings {
        let (mark, text) = match finding {
            Ok(Fine(text)) => ("ok", text.clone()),
            Ok(Warning(text)) => ("warn", text.clone()),
            Err(error) => ("FAIL", format!("{error:#}")),
        };
        let lines = Vec::from_iter(text.lines().map(|line| cell(&line.into())));
        say(format!("{mark:5} {subject:13} {}", lines.join("\n                    ")))?;
    }
    let faults = findings.iter().filter(|(_, finding)| finding.is_err()).count();
    ensure!(faults == 0, "{faults} of the checks failed");
    Ok(())
}

fn load(args: &ConfigArgs) -> Result<(Config, Uplink)> {
    let config = Config::load(args)?;
    let check = || {
        let clients = Logins::open(&config, config.routes()?.into())?.as_clients();
        config.broker_limits().and(config.source())?;
        config
            .mqtt_limits()
            .and(config.spool_bytes())
            .and(config.http.check("http", Clients::WithTokens { may_speak_http2: false }))?;
        config
            .device_listeners()?
            .into_iter()
            .try_for_each(|(name, listener)| listener.check(name, clients))?;
        Uplink::new(&config)
    };
    let uplink = check().map_err(|error| args.explain(error.into()))?;
    Ok((config, uplink))
}

fn check_devices_file(config: &Config) -> Result<()> {
    let takes_certificates =
        config.device_listeners()?.iter().any(|(_, listener)| listener.client_ca.is_some());
    let path = &config.devices_file;
    ensure!(
        path.exists() || !takes_certificates,
        "{} is missing, so no certificate logs in: put it back, or add a device",
        path.display()
    );
    Ok(())
}

fn check_disk(config: &Config, status: Option<&Value>) -> Result<Finding> {
    let dir = std::path::absolute(&config.data_dir)?;
    let (existing, shown) = (dir.ancestors().find(|dir| dir.exists()).unwrap_or(&dir), dir.display());
    ensure!(existing.is_dir(), "{} is no directory: name another `data_dir`", existing.display());
    access(existing, Access::WRITE_OK).map_err(|error| {
        anyhow!("{shown} cannot be written: {error}. Mend its owner or its mount, or name another `data_dir`")
    })?;
    let (space, max_bytes) = (RealDisk.space(existing)?, config.spool_bytes()?);
    let free = ByteSize(space.free_bytes);
    ensure!(
        !crate::spool::lacks_room(space, max_bytes),
        "{shown} has {free} free, so acks are withheld: free some space"
    );
    #[cfg(target_os = "linux")]
    {
        const TMPFS: u32 = 0x0102_1994;
        ensure!(
            rustix::fs::statfs(existing)?.f_type as u32 != TMPFS,
            "{shown} is in memory, and a power cut would empty it: put `data_dir` on a disk"
        );
    }
    let to_come = ByteSize(
        max_bytes.saturating_sub(status.and_then(|status| status["spool"]["bytes"].as_u64()).unwrap_or(0)),
    );
    Ok(if free < to_come {
        Warning(format!(
            "{shown} has {free} free, and the spool may take {to_come} more: free some space, or lower `spool.max_bytes`"
        ))
    } else {
        Fine(format!("{shown} has {free} free"))
    })
}

fn check_clock(config: &Config, cluster: Option<Timestamp>) -> Finding {
    let (wall, shown) = (now(), Rfc3339(now()));
    let remedy = if config.trust_clock && !wall.is_unset() {
        "Readings are dated by it: set it, or take out `trust_clock`"
    } else {
        "Readings are dated by the cluster's clock once a node is reached. NTP or a clock chip would date them offline too"
    };
    match cluster {
        Some(cluster) if agree(wall, cluster) => Fine("it agrees with the cluster's".into()),
        Some(cluster) => {
            Warning(format!("it says {shown}, and the cluster's says {}. {remedy}", Rfc3339(cluster)))
        }
        None if wall.is_unset() => Warning(format!("it says {shown}. {remedy}")),
        None => Warning(format!("it says {shown}, and there is no node to compare it with")),
    }
}

fn check_own_certificate(config: &Config, uplink: &Uplink, now: Timestamp) -> Result<Finding> {
    let own = uplink.credentials.certificate().context("`uplink.cert` cannot be read")?;
    let Some(Identity::Gateway { name, keyspace }) = own.identity else {
        anyhow::bail!("`uplink.cert` is no gateway's certificate: get one with `longhaul-gateway enroll`");
    };
    if let Some(other) = config.routes()?.keyspaces().into_iter().find(|used| !keyspace.contains(used)) {
        anyhow::bail!(
            "`uplink.cert` grants the keyspace \"{keyspace}\", and the config writes to {other:?}: change that `keyspace`, or enroll with a token that grants it"
        );
    }
    let end = Rfc3339(own.valid.last);
    Ok(if name != config.name {
        Warning(format!("the cluster knows this gateway as {name}, by its certificate: set `name` to that"))
    } else if now > own.valid.last {
        Warning(format!("the uplink's ended at {end}. The gateway renews it when it reaches a node"))
    } else {
        Fine(format!("the uplink's lasts until {end}, and renews itself"))
    })
}

fn check_other_certificates(config: &Config, now: Timestamp) -> Result<Vec<Result<Finding>>> {
    let mut paths = vec![("uplink.ca".to_owned(), &config.uplink.ca)];
    for (name, listener) in config.device_listeners()?.into_iter().chain([("http", &config.http)]) {
        let keys = [("cert", &listener.cert), ("client_ca", &listener.client_ca)];
        paths.extend(
            keys.into_iter().filter_map(|(key, path)| Some((format!("{name}.{key}"), path.as_ref()?))),
        );
    }
    let check = |(key, path): (String, &std::path::PathBuf)| {
        let last = Certificate::from_pem(&std::fs::read_to_string(path)?)
            .with_context(|| format!("`{key}` cannot be read"))?
            .valid
            .last;
        let (end, remedy) = (Rfc3339(last), format!("replace {}. That needs no restart", path.display()));
        ensure!(now <= last, "`{key}` ended at {end}. Unless the clock is ahead, {remedy}");
        Ok(if now.plus_micros(NOTICE_MICROS) > last {
            Warning(format!("`{key}` ends at {end}: {remedy}"))
        } else {
            Fine(format!("`{key}` lasts until {end}"))
        })
    };
    Ok(paths.into_iter().map(check).collect())
}

/// Also returns the cluster's time. While one node answers, the others are only a warning.
async fn check_nodes(uplink: &Uplink) -> (Vec<Result<Finding>>, Option<Timestamp>) {
    let greet = async |node| {
        let (_, welcome, round_trip) = tokio::time::timeout(UPLINK_TIMEOUT, uplink.greet(node, now(), true))
            .await
            .context("no answer in time")??;
        anyhow::Ok((welcome.time.micros() - now().micros(), round_trip))
    };
    let answers = join_all((0..uplink.nodes.len()).map(greet)).await;
    let time = answers.iter().flatten().next().map(|&(lead, _)| now().plus_micros(lead));
    let finding = |((host, port), answer): (&(String, u16), Result<(i64, Duration)>)| match answer {
        Ok((_, round_trip)) => Ok(Fine(format!("{host}:{port} answers in {} ms", round_trip.as_millis()))),
        Err(error) if time.is_some() => Ok(Warning(format!("{host}:{port}: {error}"))),
        Err(error) => Err(anyhow!("{host}:{port}: {error}")),
    };
    (uplink.nodes.iter().zip(answers).map(finding).collect(), time)
}

fn check_running(status: Result<Value>) -> Vec<Result<Finding>> {
    let Ok(status) = status else {
        return vec![Ok(Warning(
            "it does not answer at `http.listen`: start it with `longhaul-gateway --config FILE`".into(),
        ))];
    };
    let takes_nothing = status["spool"]["full"] == true || status["spool"]["error"].is_string();
    let own = if takes_nothing {
        Err(anyhow!("it runs, and withholds acks"))
    } else {
        Ok(Fine(format!("it runs, with {} readings pending", status["readings"]["pending"])))
    };
    [own]
        .into_iter()
        .chain(items(&status["problems"]).iter().map(|problem| Ok(Warning(cell(problem)))))
        .collect()
}
