//! `explain`: what the routes make of one message. It needs no running gateway, and stores nothing.

use anyhow::{Context, Result};
use longhaul_console::{cell, say, table};
use longhaul_core::Value;
use longhaul_core::frame::TIME_TOPIC;
use longhaul_daemon::ConfigArgs;
use longhaul_formats::{Ack, Found, Message, Rfc3339, Routes, RoutesConfig, Row, preset_names};
use longhaul_mqtt::topic;
use serde_json::json;

use crate::Config;

#[derive(clap::Args)]
pub(super) struct Args {
    topic: String,
    #[arg(allow_hyphen_values = true)]
    payload: String,
    /// The payloads are written in hexadecimal
    #[arg(long)]
    hex: bool,
    /// The sender's name, for a route that takes the device from the connection
    #[arg(long, value_name = "NAME", default_value = "CLIENT")]
    client: String,
    /// A message that came before, such as a Sparkplug birth; may be repeated
    #[arg(long, num_args = 2, value_names = ["TOPIC", "PAYLOAD"])]
    after: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, serde::Serialize)]
struct Explanation {
    route: Option<String>,
    readings: Vec<serde_json::Value>,
    problem: Option<String>,
    note: Option<String>,
}

pub(super) fn run(args: &Args, config_args: Option<&ConfigArgs>) -> Result<()> {
    anyhow::ensure!(topic::is_name(&args.topic), "a topic is not empty, and holds neither + nor #");
    let all_presets = Routes::new(&RoutesConfig { presets: preset_names(), ..RoutesConfig::default() })?;
    let own =
        config_args.map(|args| Config::load(args)?.routes().map_err(|error| args.explain(error.into())));
    let own = own.transpose()?;
    let (routes, message) = (own.as_ref().unwrap_or(&all_presets), &mut Message::default());
    for earlier in args.after.as_chunks::<2>().0 {
        if let Some(found) = routes.find(&earlier[0]) {
            args.explain(&found, &earlier[1], message)?;
        }
    }
    let mut explanation = match routes.find(&args.topic) {
        _ if args.topic == TIME_TOPIC => Explanation::nothing(None, "the gateway answers it with the time"),
        Some(found) => args.explain(&found, &args.payload, message)?,
        None => {
            let other = all_presets
                .find(&args.topic)
                .map(|found| format!(". It would match {}: see `presets`", found.route));
            Explanation::nothing(
                None,
                &format!("no route matches, so it is plain broker traffic{}", other.unwrap_or_default()),
            )
        }
    };
    if args.json {
        return say(json!(explanation));
    }
    let line = |name: &str, text: Option<String>| {
        text.map_or(Ok(()), |text| say(format!("{name:8} {}", cell(&text.into()))))
    };
    line("config", own.is_none().then(|| "none was named, so all presets are on".into()))?;
    line("route", explanation.route.or(Some("none".into())))?;
    line("problem", explanation.problem)?;
    line(if explanation.readings.is_empty() { "nothing" } else { "note" }, explanation.note)?;
    // In a table, the text "20" would look like the number.
    explanation
        .readings
        .iter_mut()
        .for_each(|reading| reading["value"] = reading["value"].to_string().into());
    let columns = ["/device", "/metric", "/time", "/value", "/keyspace", "/consistency", "/ttl", "/ack"];
    if explanation.readings.is_empty() {
        Ok(())
    } else {
        say("").and_then(|()| table(&explanation.readings, &columns))
    }
}

impl Args {
    fn explain(&self, found: &Found<'_>, payload: &str, message: &mut Message) -> Result<Explanation> {
        let route = Some(found.route.to_string());
        if found.route.ignores() {
            return Ok(Explanation::nothing(route, "the route ignores it, so it is plain broker traffic"));
        }
        let payload = match self.hex {
            true => hex::decode(payload.split_whitespace().collect::<String>())
                .context("the payload is not hexadecimal")?,
            false => payload.into(),
        };
        let read = found.read(&payload, Some(&self.client), found.route.options, message);
        let problem = read.err().map(|error| error.to_string()).or(message.problem());
        let readings = Vec::from_iter(message.rows().iter().flat_map(|row| describe(found, message, row)));
        let cause = if problem.is_some() {
            "no part of it can be stored"
        } else {
            "it holds no value that the route keeps"
        };
        let note = message.remark().or(readings.is_empty().then_some(cause)).map(Into::into);
        found.learn(&payload, message);
        Ok(Explanation { route, readings, problem, note })
    }
}

impl Explanation {
    fn nothing(route: Option<String>, why: &str) -> Self {
        Self { route, note: Some(why.into()), ..Self::default() }
    }
}

fn describe(found: &Found<'_>, message: &Message, row: &Row) -> Vec<serde_json::Value> {
    let time = match (row.time, row.offset_micros) {
        (Some(time), _) => Rfc3339(time).to_string(),
        (None, 0) => "arrival".into(),
        (None, micros) => format!("arrival{:+} s", micros as f64 / 1e6),
    };
    let (ttl, ack) = (
        row.options.ttl.map(|ttl| ttl.to_string()),
        if row.options.ack == Ack::Cluster { "cluster" } else { "gateway" },
    );
    let describe = |(metric, value): (&str, Value<&str>)| {
        let value = match value {
            Value::Float(float) => json!(float),
            Value::Int(int) => json!(int),
            Value::Bool(boolean) => json!(boolean),
            Value::Text(text) => json!(text),
        };
        json!({
            "device": message.device(row), "metric": metric, "time": time, "value": value,
            "keyspace": found.route.keyspace, "consistency": row.options.consistency, "ttl": ttl, "ack": ack,
        })
    };
    message.readings(row).map(describe).collect()
}
