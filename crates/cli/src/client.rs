//! Finding the servers that a command is for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use longhaul_console::{Server, items};
use serde_json::Value;

use crate::ClusterFile;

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
        Ok(nodes.swap_remove(first_up.unwrap_or(0)).with_remedy(remedy))
    }
}
