//! The commands that ask the running gateway.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use bytesize::ByteSize;
use longhaul_console::{Method, Server, cell, items, say, table};
use longhaul_daemon::ConfigArgs;
use serde_json::Value;

use crate::Config;

#[derive(clap::Args)]
pub(super) struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub(super) enum Rejected {
    /// List the oldest 100 parts, with the reasons
    List(Output),
    /// Send all of it again
    Retry,
    /// Give all of it up, for good
    Discard,
}

pub(super) fn api(config: &Config) -> Result<Server> {
    let (mut address, scheme) =
        (config.http.listen, if config.http.cert.is_some() { "https" } else { "http" });
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    Ok(Server::local(&format!("{scheme}://{address}"), &config.local_tokens()?[0])
        .with_remedy(", so the gateway may not be running"))
}

pub(super) fn status(output: &Output, args: &ConfigArgs) -> Result<()> {
    let status = api(&Config::load(args)?)?.get("/v1/status", &[])?;
    if output.json {
        return say(status);
    }
    let (spool, size) = (&status["spool"], |bytes: &Value| ByteSize(bytes.as_u64().unwrap_or(0)));
    let known =
        |value: &Value, text: &dyn Fn(String) -> String| (!value.is_null()).then(|| text(cell(value)));
    let lines = [
        ("gateway", format!("{} {}", cell(&status["name"]), cell(&status["version"]))),
        (
            "uplink",
            known(&status["uplink_node"], &|node| format!("connected to {node}"))
                .unwrap_or("disconnected".into()),
        ),
        ("certificate", format!("until {}", cell(&status["certificate_ends"]))),
        ("time", known(&status["time"], &|time| time).unwrap_or("not confirmed yet".into())),
        ("devices", format!("{} connected", status["devices"])),
        ("broker", cell(&status["broker"]).replace(':', " ")),
        ("readings", cell(&status["readings"]).replace(':', " ")),
        ("messages", cell(&status["messages"]).replace(':', " ")),
        (
            "spool",
            format!("{} of {}", size(&spool["bytes"]), size(&spool["max_bytes"]))
                + &known(&spool["oldest_seconds"], &|seconds| format!(", the oldest has waited {seconds} s"))
                    .unwrap_or_default()
                + &known(&spool["hours_left"], &|hours| format!(", room for {hours} hours with no uplink"))
                    .unwrap_or_default(),
        ),
    ];
    let problems = items(&status["problems"]).iter().map(|problem| ("PROBLEM", cell(problem)));
    lines.into_iter().chain(problems).try_for_each(|(name, text)| say(format!("{name:12} {text}")))
}

pub(super) fn rejected(command: &Rejected, args: &ConfigArgs) -> Result<()> {
    let api = api(&Config::load(args)?)?;
    let (method, path, outcome) = match command {
        Rejected::List(output) => {
            let columns = ["/time", "/keyspace", "/consistency", "/readings", "/devices", "/reason"];
            return output.list(&api.get("/v1/rejected", &[])?, "parts", &columns);
        }
        Rejected::Retry => (Method::POST, "/v1/rejected/retry", "Readings to be sent again"),
        Rejected::Discard => (Method::DELETE, "/v1/rejected", "Readings given up"),
    };
    say(format!("{outcome}: {}", api.send(method, path, &Value::Null)?["readings"]))
}

pub(super) fn unreadable(output: &Output, args: &ConfigArgs) -> Result<()> {
    output.list(
        &api(&Config::load(args)?)?.get("/v1/unreadable", &[])?,
        "messages",
        &["/time", "/topic", "/reason", "/payload"],
    )
}

impl Output {
    fn list(&self, answer: &Value, field: &str, columns: &[&str]) -> Result<()> {
        if self.json { say(answer) } else { table(items(&answer[field]), columns) }
    }
}
