//! Finding servers, and calling their HTTP API.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use ureq::RequestBuilder;
use ureq::http::{Method, Request};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;

use crate::ClusterFile;
use crate::output::{cell, items};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Changes and compaction take as long as they take.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Args {
    /// The cluster.json that `init` or `dev` wrote [default: longhaul-dev/cluster.json]
    #[arg(long, value_name = "FILE", env = "LONGHAUL_CLUSTER", global = true)]
    cluster: Option<PathBuf>,
    /// A node's or a gateway's URL, in place of a cluster file
    #[arg(long, global = true)]
    url: Option<String>,
    /// The token to use, in place of the cluster file's admin token
    #[arg(long, env = "LONGHAUL_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// The CA to trust for an https URL, in place of the public ones
    #[arg(long, value_name = "FILE", global = true)]
    ca: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long, global = true, help_heading = "Output")]
    pub(crate) json: bool,
}

#[derive(Clone)]
pub(crate) struct Server {
    agent: ureq::Agent,
    pub(crate) url: String,
    token: String,
    /// What to add when it cannot be reached.
    remedy: &'static str,
}

pub(crate) struct Servers {
    /// Never empty. With `--url`, this is whatever answers there.
    pub(crate) nodes: Vec<Server>,
    pub(crate) gateways: Vec<(String, Server)>,
}

impl Args {
    pub(crate) fn servers(&self) -> Result<Servers> {
        let Some(cluster) = self.cluster_file()? else {
            let (url, token) = self
                .url
                .as_ref()
                .zip(self.token.as_ref())
                .context("--url needs --token, or LONGHAUL_TOKEN")?;
            return Ok(Servers {
                nodes: vec![Server::new(url, token, self.ca.as_deref())?],
                gateways: Vec::new(),
            });
        };
        let ca = |url: &str| self.ca.as_deref().or(url.starts_with("https:").then_some(&cluster.ca));
        let server =
            |url: &str| Server::new(url, self.token.as_ref().unwrap_or(&cluster.admin_token), ca(url));
        Ok(Servers {
            nodes: cluster.nodes.iter().map(|node| server(&node.http)).collect::<Result<_>>()?,
            gateways: cluster
                .gateways
                .iter()
                .map(|gateway| Ok((gateway.name.clone(), server(&gateway.http)?)))
                .collect::<Result<_>>()?,
        })
    }

    /// `None` with `--url`.
    pub(crate) fn cluster_file(&self) -> Result<Option<ClusterFile>> {
        if self.url.is_some() {
            return Ok(None);
        }
        let dev = || Some(Path::new(crate::dev::DEFAULT_DIR)).filter(|dir| dir.exists());
        let path = self
            .cluster
            .as_deref()
            .or_else(dev)
            .context("say which cluster: --cluster DIR/cluster.json, or --url and --token")?;
        let cluster = ClusterFile::read(path)?;
        anyhow::ensure!(!cluster.nodes.is_empty(), "{} lists no node", path.display());
        Ok(Some(cluster))
    }

    /// The first node that can serve, or else the first.
    pub(crate) fn node(&self) -> Result<Server> {
        let mut nodes = self.servers()?.nodes;
        let shows_one_up = |status: Value| items(&status["nodes"]).iter().any(|node| node["up"] == true);
        let is_up = |node: &Server| nodes.len() == 1 || node.get("/v1/status", &[]).is_ok_and(shows_one_up);
        let first_up = nodes.iter().position(is_up);
        let remedy = if self.url.is_some() {
            ""
        } else {
            ", nor any other node in the cluster file. For a node that has joined since, give --url and --token"
        };
        Ok(Server { remedy, ..nodes.swap_remove(first_up.unwrap_or(0)) })
    }
}

impl Server {
    pub(crate) fn new(url: &str, token: &str, ca: Option<&Path>) -> Result<Self> {
        anyhow::ensure!(
            url.starts_with("http://") || url.starts_with("https://"),
            "{url}: begin the URL with http:// or https://"
        );
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(longhaul_tls::provider());
        if let Some(path) = ca {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let roots = ureq::tls::parse_pem(&pem)
                .filter_map(|item| if let Ok(PemItem::Certificate(root)) = item { Some(root) } else { None });
            tls = tls.root_certs(RootCerts::from(roots));
        }
        // No proxy from the environment: over plain HTTP it would see the token.
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let agent = config.timeout_connect(Some(CONNECT_TIMEOUT)).tls_config(tls.build()).build().into();
        Ok(Self { agent, url: url.trim_end_matches('/').into(), token: token.trim().into(), remedy: "" })
    }

    pub(crate) fn get(&self, path: &str, params: &[(&str, String)]) -> Result<Value> {
        let request = self.with_params(self.agent.get(format!("{}{path}", self.url)), params);
        self.answer(request.config().timeout_global(Some(READ_TIMEOUT)).build().call())
    }

    pub(crate) fn delete(&self, path: &str, params: &[(&str, String)]) -> Result<()> {
        self.answer(self.with_params(self.agent.delete(format!("{}{path}", self.url)), params).call())
            .map(drop)
    }

    pub(crate) fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.answer(self.agent.run(request.body(body)?))
    }

    fn with_params(
        &self,
        request: RequestBuilder<WithoutBody>,
        params: &[(&str, String)],
    ) -> RequestBuilder<WithoutBody> {
        let request = request.query_pairs(params.iter().map(|(name, value)| (*name, value.as_str())));
        request.header("Authorization", format!("Bearer {}", self.token))
    }

    fn answer(&self, response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<Value> {
        let response = response.with_context(|| format!("cannot reach {}{}", self.url, self.remedy))?;
        let (status, mut bytes) = (response.status(), Vec::new());
        std::io::copy(&mut response.into_body().into_reader(), &mut bytes)?;
        match serde_json::from_slice::<Value>(&bytes) {
            Ok(answer) if status.is_success() => Ok(answer),
            Ok(problem) => bail!("{} ({status})", cell(&problem["detail"])),
            Err(_) if status == 204 => Ok(Value::Null),
            Err(_) => bail!("{} answered {status}, and not as Longhaul does", self.url),
        }
    }
}
