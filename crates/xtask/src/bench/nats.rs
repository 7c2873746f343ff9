//! NATS, with its MQTT listener in front of a JetStream stream in files.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use longhaul_tests::{Cluster, PATIENCE, Process};
use serde_json::{Value, json};

/// A PUBACK waits for this stream alone. Another one beside it would cost a second write, and not hold the acks back.
const STREAM: &str = "$MQTT_msgs";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setup {
    Plain,
    Compressed,
    Synced,
}

pub(super) struct Nats {
    pub(super) process: Process,
    pub(super) mqtt: String,
    pub(super) data: PathBuf,
    address: String,
}

impl Setup {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Plain => "NATS",
            Self::Compressed => "NATS, S2",
            Self::Synced => "NATS, fsync",
        }
    }
}

impl Nats {
    /// `scratch` lends its directory and its ports.
    pub(super) fn start(scratch: &Cluster, program: &Path, setup: Setup) -> Result<Self> {
        let [address, mqtt] = [92, 93].map(|offset| format!("127.0.0.1:{}", scratch.base_port + offset));
        let (config, data) = (scratch.path("nats.conf"), scratch.path("nats"));
        let mut settings = json!({"server_name": "peer", "listen": address, "mqtt": {"listen": mqtt}, "jetstream": {"store_dir": data}});
        if setup == Setup::Synced {
            settings["jetstream"]["sync_interval"] = "always".into();
        }
        std::fs::write(&config, format!("{settings:#}"))?;
        let process = Process::spawn(Command::new(program).arg("-c").arg(config), &scratch.path("nats.log"))
            .ready_when(|| [&address, &mqtt].iter().all(|address| TcpStream::connect(address).is_ok()));
        let nats = Self { process, mqtt, data, address };
        // Made before the listener makes its own, which would drop what nobody has subscribed to.
        let compression = if setup == Setup::Compressed { "s2" } else { "none" };
        let stream = json!({"name": STREAM, "subjects": ["$MQTT.msgs.>"], "storage": "file", "compression": compression});
        nats.ask("CREATE", &stream.to_string()).map(|_| nats)
    }

    pub(super) fn stored_messages(&self) -> Result<usize> {
        Ok(self.ask("INFO", "")?["state"]["messages"].as_u64().context("NATS gives no count")? as usize)
    }

    /// One call of JetStream's API, about the stream.
    fn ask(&self, verb: &str, body: &str) -> Result<Value> {
        let mut socket = TcpStream::connect(&self.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let publish = format!("PUB $JS.API.STREAM.{verb}.{STREAM} answer {}\r\n{body}", body.len());
        write!(socket, "CONNECT {{\"verbose\":false}}\r\nSUB answer 1\r\n{publish}\r\n")?;
        let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
        let answer = lines.find(|line| line.starts_with("MSG ")).and_then(|_| lines.next());
        let answer: Value = serde_json::from_str(&answer.context("NATS does not answer")?)?;
        ensure!(answer["error"].is_null(), "NATS refuses {verb}: {}", answer["error"]);
        Ok(answer)
    }
}
