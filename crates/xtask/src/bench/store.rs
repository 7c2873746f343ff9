//! One node of Longhaul or of VictoriaMetrics, as far as both can be driven alike.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use longhaul_tests::{Api, Cluster, PATIENCE, Process, eventually};
use serde_json::Value;

use super::meter::{Measurement, Meter};
use super::paced::joined;
use super::peers::Peer;
use super::report::LONGHAUL;
use super::{Bench, backlog};

const LINES_IN_A_BODY: usize = 5000;
const WRITERS: usize = 4;
const VICTORIA_FLAGS: [&str; 7] = [
    "-retentionPeriod=100y",
    // Its advice for a set of series that does not change. It saves disk, and time for each new series.
    "-disablePerDayIndex",
    "-search.latencyOffset=1ms",
    "-search.maxConcurrentRequests=64",
    "-search.maxSamplesPerSeries=1000000000",
    // For counting a million series back.
    "-search.maxUniqueTimeseries=100000000",
    "-search.maxQueryDuration=90s",
];

pub(super) struct Store {
    pub(super) process: Process,
    pub(super) api: Api,
    pub(super) data: PathBuf,
    /// For VictoriaMetrics it only lends its directory and its ports.
    pub(super) cluster: Cluster,
    /// `None` for Longhaul.
    victoria: Option<PathBuf>,
}

/// Line protocol with times in milliseconds, made beforehand so that the clock runs on the server alone.
pub(super) struct Bodies {
    bodies: Vec<String>,
    pub(super) readings: usize,
}

impl Store {
    /// Longhaul, and then the peer. Each starts, empty, when it is reached.
    pub(super) fn each<'a>(bench: &'a Bench) -> impl Iterator<Item = Self> + 'a {
        let programs = std::iter::once(None).chain(bench.peer(Peer::VictoriaMetrics).map(Some));
        programs.map(|victoria| Self::start(bench.cluster(&["eu:1"]), victoria.map(Path::to_owned)))
    }

    fn start(cluster: Cluster, victoria: Option<PathBuf>) -> Self {
        let Some(program) = &victoria else {
            let (api, data) = (cluster.node.clone(), cluster.file.nodes[0].data.clone());
            return Self { process: cluster.start_node(&[]), api, data, cluster, victoria };
        };
        let (address, data) = (format!("127.0.0.1:{}", cluster.base_port + 94), cluster.path("victoria"));
        let mut command = Command::new(program);
        command.args([format!("-storageDataPath={}", data.display()), format!("-httpListenAddr={address}")]);
        let process = Process::spawn(command.args(VICTORIA_FLAGS), &cluster.path("victoria.log"))
            .ready_when(|| TcpStream::connect(&address).is_ok());
        Self { process, api: Api::new(&format!("http://{address}"), ""), data, cluster, victoria }
    }

    /// After a clean stop.
    pub(super) fn restart(self) -> Self {
        self.process.terminate();
        Self::start(self.cluster, self.victoria)
    }

    pub(super) fn is_longhaul(&self) -> bool {
        self.victoria.is_none()
    }

    pub(super) fn pick<T>(&self, [ours, theirs]: [T; 2]) -> T {
        if self.is_longhaul() { ours } else { theirs }
    }

    pub(super) fn name(&self) -> &'static str {
        self.pick([LONGHAUL, "VictoriaMetrics"])
    }

    pub(super) fn meter(&self) -> Meter<'_> {
        Meter::start([&self.process])
    }

    /// Readings a second until the last answer, by when VictoriaMetrics has not synced them. Then counts them back.
    pub(super) fn fill(&self, bodies: &Bodies) -> Result<Measurement> {
        let rate = self.meter().time(|| bodies.post(&self.api, "").map(|()| bodies.readings))?;
        // VictoriaMetrics shows new series a moment after its answers.
        let start = Instant::now();
        while let counted = self.count()?
            && counted != bodies.readings
        {
            let may_wait = !self.is_longhaul() && start.elapsed() < PATIENCE;
            ensure!(may_wait, "{} counts {counted} of {} readings", self.name(), bodies.readings);
            std::thread::sleep(Duration::from_millis(500));
        }
        Ok(rate)
    }

    fn count(&self) -> Result<usize> {
        if self.is_longhaul() {
            return Ok(backlog::count(&self.api, ""));
        }
        self.call("POST", "/internal/force_flush")?;
        let query = encoded(r#"sum(count_over_time({device!=""}[30y]) keep_metric_names)"#);
        let answer = self.fetch_json(&format!("/api/v1/query?query={query}&nocache=1"))?;
        Ok(answer["data"]["result"][0]["value"][1].as_str().unwrap_or("0").parse()?)
    }

    /// Returns once it has merged its files as far as it can.
    pub(super) fn compact(&self) -> Result<()> {
        if self.is_longhaul() {
            return self.cluster.cli(&["compact"]).map(drop).map_err(anyhow::Error::msg);
        }
        self.call("POST", "/internal/force_merge")?;
        // It merges behind its answer, and may not have begun yet, so only its log tells.
        eventually("VictoriaMetrics has merged", || {
            self.process.log().contains("has been successfully finished")
        });
        Ok(())
    }

    pub(super) fn fetch_json(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.fetch(path)?)?)
    }

    pub(super) fn fetch(&self, path: &str) -> Result<Vec<u8>> {
        self.call("GET", path)
    }

    /// The body of an answer that tells of success.
    fn call(&self, method: &str, path: &str) -> Result<Vec<u8>> {
        let token = format!("Bearer {}", self.cluster.file.admin_token);
        let answer = self.api.raw(method, path, &[("Authorization", &token)], &[]);
        let (status, body) =
            (answer.status(), answer.into_body().into_with_config().limit(u64::MAX).read_to_vec()?);
        ensure!(
            status == 200,
            "{} answers {path} with {status}: {}",
            self.name(),
            String::from_utf8_lossy(&body)
        );
        Ok(body)
    }
}

impl Bodies {
    pub(super) fn new(lines: impl Iterator<Item = String>, readings: usize) -> Self {
        let mut lines = lines.peekable();
        let body = || lines.peek().is_some().then(|| String::from_iter(lines.by_ref().take(LINES_IN_A_BODY)));
        Self { bodies: std::iter::from_fn(body).collect(), readings }
    }

    /// In order, from several connections. `parameters` each begin with `&`.
    pub(super) fn post(&self, server: &Api, parameters: &str) -> Result<()> {
        let (next, path) = (AtomicUsize::new(0), format!("/write?precision=ms{parameters}"));
        let send = || {
            while let Some(body) = self.bodies.get(next.fetch_add(1, Ordering::Relaxed)) {
                let (status, answer) = server.call("POST", &path, body);
                ensure!(status == 204, "a write failed: {answer}");
            }
            Ok(())
        };
        std::thread::scope(|scope| [(); WRITERS].map(|()| scope.spawn(send)).into_iter().try_for_each(joined))
    }
}

/// For a query string.
pub(super) fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
