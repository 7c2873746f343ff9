//! Messages in the shapes that real devices send, through a gateway with every preset, and back from a node.
//!
//! `$LONGHAUL_DATA/payloads.jsonl` has the messages. `payloads.txt` says what each is to store.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use longhaul_formats::preset_names;
use longhaul_tests::{Cluster, Device, Programs, Version};
use serde_json::{Value, json};

pub(crate) fn run(programs: &Programs) -> Result<()> {
    let Some(dir) = std::env::var_os("LONGHAUL_DATA") else { return Ok(()) };
    let lines = std::fs::read_to_string(Path::new(&dir).join("payloads.jsonl"))?;
    let expectations =
        Vec::from_iter(include_str!("payloads.txt").lines().filter(|line| !line.starts_with('#')));
    ensure!(lines.lines().count() == expectations.len(), "each message needs one line in payloads.txt");
    let cluster = Cluster::new(programs);
    let (_node, _gateway) =
        (cluster.start_node(&[]), cluster.start_gateway(&[&format!("presets={:?}", preset_names())]));
    let mut device = Device::log_in(
        &cluster.file.gateways[0].mqtt,
        None,
        Version::V5,
        ("genset", true),
        Some(("token", "")),
    )?;
    let (mut known, mut listed) = (Vec::new(), 0);
    for (line, expected) in lines.lines().zip(&expectations) {
        let message: Value = serde_json::from_str(line)?;
        let [topic, text, source] =
            ["topic", "payload", "source"].map(|key| message[key].as_str().unwrap_or_default());
        let payload = if message["payload_encoding"] == "hex" { hex::decode(text)? } else { text.into() };
        let sent_at = jiff::Timestamp::now();
        let _code = if message["retain"] == true {
            device.retain(topic, &payload)
        } else {
            device.publish(topic, &payload, &[])
        };
        cluster.gateway.drained();
        let all = stored(&cluster)?;
        let new = all.iter().filter(|reading| !known.contains(*reading));
        let mut found = vec![format!("{source}:")];
        found.extend(new.map(|reading| describe(reading, sent_at)).collect::<Result<Vec<_>>>()?);
        let count = cluster.gateway.get("/v1/unreadable")["count"].as_u64().unwrap_or(0);
        found.extend((std::mem::replace(&mut listed, count) < count).then(|| "listed".into()));
        ensure!(found.join(" ") == *expected, "{topic} gave\n{}\nand not\n{expected}", found.join(" "));
        known = all;
    }
    println!(
        "real-data: {} messages of real devices stored {} readings, each as expected",
        expectations.len(),
        known.len()
    );
    Ok(())
}

fn stored(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut devices = Vec::from_iter(
        cluster.node.readings("/v1/latest?prefix=").into_iter().map(|latest| latest["device"].clone()),
    );
    devices.dedup();
    let history = |device: &Value| {
        let device: String =
            form_urlencoded::byte_serialize(device.as_str().context("no device")?.as_bytes()).collect();
        Ok(cluster.node.readings(&format!("/v1/readings?device={device}")))
    };
    Ok(devices.iter().map(history).collect::<Result<Vec<_>>>()?.concat())
}

/// A time of arrival is given in tens of seconds from the sending, and any other as the time of day.
fn describe(reading: &Value, sent_at: jiff::Timestamp) -> Result<String> {
    let time = reading["time"].as_str().context("no time")?;
    let seconds = time.parse::<jiff::Timestamp>()?.duration_since(sent_at).as_secs_f64();
    let time = match time.strip_prefix("2025-03-14T") {
        Some(time_of_day) => time_of_day.into(),
        None => format!("arrival{:+}", (seconds + 1.0).div_euclid(10.0) as i64 * 10),
    };
    Ok(json!([reading["device"], reading["metric"], reading["value"], time]).to_string())
}
