//! The `[backend.cassandra]` section of a node's config.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use longhaul_daemon::{ConfigError, split_addresses};
use longhaul_tls::Versions;
use scylla::client::session_builder::SessionBuilder;
use scylla::cluster::metadata::Peer;
use scylla::policies::host_filter::HostFilter;
use serde::Deserialize;

const SECTION: &str = "backend.cassandra";
const MAX_PREFIX_BYTES: usize = 16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub contact_points: Vec<String>,
    pub datacenter: Option<String>,
    /// Begins the names of its keyspaces in Cassandra, so that installations can share a cluster.
    pub prefix: Option<String>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub allow_plaintext: bool,
    pub allow_periodic_commitlog: bool,
}

pub(crate) fn refusal(key: &str, problem: impl std::fmt::Display) -> ConfigError {
    ConfigError::new(format_args!("{SECTION}.{key}"), problem)
}

impl Config {
    pub(crate) fn prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or("longhaul")
    }

    /// Checks the section, and reads the files that it names.
    pub(crate) fn session_builder(&self) -> Result<SessionBuilder, ConfigError> {
        let prefix = self.prefix();
        // With no underscore in it, two prefixes never give one keyspace name.
        let is_plain = prefix.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        if !is_plain
            || prefix.len() > MAX_PREFIX_BYTES
            || !prefix.starts_with(char::is_alphabetic)
            || prefix == "system"
        {
            let rule = format!(
                "use 1 to {MAX_PREFIX_BYTES} lower-case letters and digits, starting with a letter, other than `system`"
            );
            return Err(refusal("prefix", rule));
        }
        let addresses = split_addresses(&format!("{SECTION}.contact_points"), &self.contact_points)?;
        let mut builder = SessionBuilder::new().known_nodes(&self.contact_points);

        let own = both(("cert", self.cert.as_deref()), ("key", self.key.as_deref()))?;
        if let Some(ca) = &self.ca {
            let own = own.map(|(cert, key)| longhaul_tls::Own::new(cert, key));
            let tls = longhaul_tls::client_config(ca, own.as_ref(), Versions::Tls12And13);
            builder = builder.tls_context(Some(tls.map_err(|error| ConfigError::in_tls(SECTION, error))?));
        } else if own.is_some() {
            return Err(refusal("ca", "this key is required with `cert`: add it"));
        }
        if let Some((username, path)) =
            both(("username", self.username.as_ref()), ("password_file", self.password_file.as_ref()))?
        {
            self.require_private(
                addresses
                    .iter()
                    .filter(|(host, _)| host != "localhost")
                    .map(|(host, _)| host.parse().unwrap_or(Ipv4Addr::UNSPECIFIED.into())),
            )?;
            if self.must_stay_on_loopback() {
                // The driver logs in to every node that it hears of.
                builder = builder.host_filter(Arc::new(LoopbackOnly));
            }
            builder = builder
                .user(username, longhaul_daemon::read_password("backend.cassandra.password_file", path)?);
        }
        Ok(builder)
    }

    /// Refuses to take a password to these addresses without TLS.
    pub(crate) fn require_private(
        &self,
        mut addresses: impl Iterator<Item = IpAddr>,
    ) -> Result<(), ConfigError> {
        if self.must_stay_on_loopback() && !addresses.all(|address| address.is_loopback()) {
            return Err(refusal(
                "ca",
                "without TLS the password would cross the network as it is: add this key, or set `allow_plaintext = true`",
            ));
        }
        Ok(())
    }

    fn must_stay_on_loopback(&self) -> bool {
        self.username.is_some() && self.ca.is_none() && !self.allow_plaintext
    }
}

struct LoopbackOnly;

impl HostFilter for LoopbackOnly {
    fn accept(&self, peer: &Peer) -> bool {
        peer.address.ip().is_loopback()
    }
}

/// Two keys that go together.
fn both<A, B>(a: (&str, Option<A>), b: (&str, Option<B>)) -> Result<Option<(A, B)>, ConfigError> {
    let missing = |key, other| Err(refusal(key, format!("this key is required with `{other}`: add it")));
    match (a.1, b.1) {
        (Some(_), None) => missing(b.0, a.0),
        (None, Some(_)) => missing(a.0, b.0),
        (first, second) => Ok(first.zip(second)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(json: &str) -> String {
        let config: Config = serde_json::from_str(json).unwrap();
        config.session_builder().err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_section_that_cannot_work_or_would_leak_its_password_is_refused_by_key() {
        assert_eq!(refused(r#"{"contact_points": ["db.example:9042"]}"#), "");
        for (json, key) in [
            ("{}", "contact_points"),
            (r#"{"contact_points": ["db.example"]}"#, "contact_points"),
            (r#"{"contact_points": ["db.example:9042"], "prefix": "a\" WITH"}"#, "prefix"),
            (r#"{"contact_points": ["db.example:9042"], "username": "u"}"#, "password_file"),
            (r#"{"contact_points": ["db.example:9042"], "username": "u", "password_file": "p"}"#, "ca"),
            (
                r#"{"contact_points": ["[::1]:9042"], "username": "u", "password_file": "/no/p"}"#,
                "password_file",
            ),
            (r#"{"contact_points": ["db.example:9042"], "cert": "c", "key": "k"}"#, "ca"),
        ] {
            assert!(
                refused(json).starts_with(&format!("`backend.cassandra.{key}`")),
                "{json}: {}",
                refused(json)
            );
        }
    }
}
