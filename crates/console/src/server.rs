//! Calling a node's or a gateway's HTTP API.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use ureq::http::{Method, Request, Response};
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsConfigBuilder};
use ureq::{Body, RequestBuilder};

use crate::cell;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Changes and compaction take as long as they take.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Server {
    agent: ureq::Agent,
    pub url: String,
    token: String,
    remedy: &'static str,
}

impl Server {
    /// A server of this very machine. TLS adds nothing to that, and its certificate may be for any name.
    pub fn local(url: &str, token: &str) -> Self {
        Self::with_tls(url, token, TlsConfig::builder().disable_verification(true))
    }

    pub fn new(url: &str, token: &str, ca: Option<&Path>) -> Result<Self> {
        anyhow::ensure!(
            url.starts_with("http://") || url.starts_with("https://"),
            "{url}: begin the URL with http:// or https://"
        );
        let mut tls = TlsConfig::builder();
        if let Some(path) = ca {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let roots = ureq::tls::parse_pem(&pem)
                .filter_map(|item| if let Ok(PemItem::Certificate(root)) = item { Some(root) } else { None });
            tls = tls.root_certs(RootCerts::from(roots));
        }
        Ok(Self::with_tls(url, token, tls))
    }

    /// Sets what an error adds when the server cannot be reached.
    #[must_use]
    pub fn with_remedy(self, remedy: &'static str) -> Self {
        Self { remedy, ..self }
    }

    fn with_tls(url: &str, token: &str, tls: TlsConfigBuilder) -> Self {
        let tls = tls.unversioned_rustls_crypto_provider(longhaul_tls::provider());
        // No proxy from the environment: over plain HTTP it would see the token.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_connect(Some(CONNECT_TIMEOUT)).tls_config(tls.build()).build().into();
        Self { agent, url: url.trim_end_matches('/').into(), token: token.trim().into(), remedy: "" }
    }

    pub fn get(&self, path: &str, params: &[(&str, String)]) -> Result<Value> {
        let request = self.with_params(self.agent.get(format!("{}{path}", self.url)), params);
        self.answer(request.config().timeout_global(Some(READ_TIMEOUT)).build().call())
    }

    /// An answer that is no JSON, or has no end.
    pub fn open(&self, path: &str, params: &[(&str, String)]) -> Result<Response<Body>> {
        let request = self.with_params(self.agent.get(format!("{}{path}", self.url)), params);
        self.accepted(request.config().timeout_per_read(Some(READ_TIMEOUT)).build().call())
    }

    pub fn post(
        &self,
        path: &str,
        params: &[(&str, String)],
        media_type: &str,
        body: &[u8],
    ) -> Result<Value> {
        let request = self.with_params(self.agent.post(format!("{}{path}", self.url)), params);
        let patient = request
            .content_type(media_type)
            .config()
            .timeout_per_read(Some(READ_TIMEOUT))
            .timeout_per_write(Some(READ_TIMEOUT));
        self.answer(patient.build().send(body))
    }

    pub fn delete(&self, path: &str, params: &[(&str, String)]) -> Result<()> {
        self.answer(self.with_params(self.agent.delete(format!("{}{path}", self.url)), params).call())
            .map(drop)
    }

    /// Deletes `/v1/{kind}s/NAME`. A name that would change the path is none that the server has.
    pub fn delete_named(&self, kind: &str, name: &str, params: &[(&str, String)]) -> Result<()> {
        anyhow::ensure!(!name.contains(['/', '?', '#', '%', ' ']), "there is no {kind} {name:?}");
        self.delete(&format!("/v1/{kind}s/{name}"), params)
    }

    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.answer(self.agent.run(request.body(body)?))
    }

    fn with_params<B>(&self, request: RequestBuilder<B>, params: &[(&str, String)]) -> RequestBuilder<B> {
        let request = request.query_pairs(params.iter().map(|(name, value)| (*name, value.as_str())));
        request.header("Authorization", format!("Bearer {}", self.token))
    }

    fn answer(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Value> {
        match self.accepted(response)? {
            response if response.status() == 204 => Ok(Value::Null),
            response => self.json_of(response),
        }
    }

    fn accepted(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let response =
            response.with_context(|| Passing(format!("cannot reach {}{}", self.url, self.remedy)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = format!("{} ({status})", cell(&self.json_of(response)?["detail"]));
        // A 500 is damage, which a node with replicas mends within seconds.
        Err(if status == 503 || status == 500 { anyhow!(Passing(message)) } else { anyhow!(message) })
    }

    fn json_of(&self, response: Response<Body>) -> Result<Value> {
        let status = response.status();
        serde_json::from_slice(&bytes_of(response)?)
            .map_err(|_| anyhow!("{} answered {status}, and not as Longhaul does", self.url))
    }
}

pub fn bytes_of(response: Response<Body>) -> Result<Vec<u8>> {
    response
        .into_body()
        .into_with_config()
        .limit(u64::MAX)
        .read_to_vec()
        .context(Passing("the answer broke off".into()))
}

/// A failure that may be over when the call is made again.
#[derive(Debug)]
pub struct Passing(String);

impl std::fmt::Display for Passing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
