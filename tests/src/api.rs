//! An HTTP client for a node or a gateway.

use std::io::{BufRead, BufReader};

use serde_json::Value;
use ureq::http::{Request, Response};

use crate::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Api {
    agent: ureq::Agent,
    pub url: String,
    token: String,
}

impl Api {
    /// An empty token sends no header.
    pub fn new(url: &str, token: &str) -> Self {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(PATIENCE));
        Self { agent: config.build().into(), url: url.into(), token: token.trim().into() }
    }

    pub fn is_healthy(&self) -> bool {
        self.agent.get(format!("{}/healthz", self.url)).call().is_ok_and(|response| response.status() == 200)
    }

    /// The status and the body, or `None` if the server is gone.
    pub fn try_call(&self, method: &str, path: &str, body: &str) -> Option<(u16, Vec<u8>)> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if !self.token.is_empty() {
            request = request.header("Authorization", format!("Bearer {}", self.token));
        }
        let response = if body.is_empty() {
            self.agent.run(request.body(()).unwrap())
        } else {
            self.agent.run(request.body(body).unwrap())
        };
        let (head, body) = response.ok()?.into_parts();
        if head.status.as_u16() >= 400 {
            assert_eq!(head.headers["content-type"], "application/problem+json");
        }
        Some((head.status.as_u16(), body.into_with_config().limit(u64::MAX).read_to_vec().ok()?))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let (status, body) = self.try_call(method, path, body).expect("the server answers");
        (status, if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call("GET", path, "");
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// The readings of every page. `path` has a query string.
    #[track_caller]
    pub fn readings(&self, path: &str) -> Vec<Value> {
        let (mut readings, mut page) = (Vec::new(), self.get(path));
        loop {
            readings.append(page["readings"].as_array_mut().unwrap());
            let Some(cursor) = page["next"].as_str() else { return readings };
            page = self.get(&format!("{path}&cursor={cursor}"));
        }
    }

    #[track_caller]
    pub fn values(&self, path: &str) -> Value {
        self.readings(path).into_iter().map(|mut reading| reading["value"].take()).collect()
    }

    /// The head and the body of any call, with no token but what `headers` have.
    pub fn raw(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Response<ureq::Body> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        if body.is_empty() {
            self.agent.run(request.body(()).unwrap())
        } else {
            self.agent.run(request.body(body).unwrap())
        }
        .unwrap()
    }

    /// Server-sent events, each with its name. The watch has begun when this returns.
    pub fn events(&self, params: &str) -> impl Iterator<Item = (String, Value)> + use<> {
        let response = self.raw(
            "GET",
            &format!("/v1/stream?{params}"),
            &[("Authorization", &format!("Bearer {}", self.token))],
            &[],
        );
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut name = String::new();
        BufReader::new(response.into_body().into_reader()).lines().filter_map(move |line| {
            match line.unwrap().split_once(": ")? {
                ("data", data) => Some((std::mem::take(&mut name), serde_json::from_str(data).unwrap())),
                (field, given) => {
                    name.extend((field == "event").then_some(given));
                    None
                }
            }
        })
    }

    /// The lines of `/metrics`, by name and labels.
    #[track_caller]
    pub fn metrics(&self) -> std::collections::BTreeMap<String, f64> {
        let (status, text) = self.try_call("GET", "/metrics", "").expect("the server answers");
        assert_eq!(status, 200);
        let sample =
            |line: &str| line.rsplit_once(' ').map(|(name, value)| (name.into(), value.parse().unwrap()));
        String::from_utf8(text)
            .unwrap()
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(sample)
            .collect()
    }

    /// A gateway's ledger, checked to balance.
    #[track_caller]
    pub fn ledger(&self) -> Value {
        let ledger = self.get("/v1/status")["readings"].take();
        let parts = ["forwarded", "pending", "expired", "evicted", "rejected", "damaged"];
        assert_eq!(
            ledger["accepted"],
            parts.iter().map(|part| ledger[part].as_u64().unwrap()).sum::<u64>(),
            "{ledger}"
        );
        ledger
    }

    /// Waits until a gateway has nothing pending, and returns its ledger.
    #[track_caller]
    pub fn drained(&self) -> Value {
        eventually("the gateway has drained", || self.ledger()["pending"] == 0);
        self.ledger()
    }
}
