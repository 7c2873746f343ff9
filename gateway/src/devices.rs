//! Which devices may log in, and what they may publish as.
//!
//! ```toml
//! [truck-7]
//! password = "pbkdf2-sha256$…"
//! certificate = "any"            # or the SHA-256 of its key
//! publishes_as = ["trailer-*"]   # beside its own name
//! ```
//!
//! A name that is not listed may log in with a certificate, as itself alone. So a device that is removed
//! stays listed, with no credentials.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use longhaul_core::DeviceId;
use longhaul_daemon::{Clients, ConfigError, Reloading};
use longhaul_mqtt::Hello;
use longhaul_tls::{Certificate, PasswordHash, SecretHash};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub(crate) const ANY_CERTIFICATE: &str = "any";

pub(crate) type List = BTreeMap<DeviceId, Arc<Entry>>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Entry {
    pub(crate) password: Option<PasswordHash>,
    pub(crate) certificate: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) publishes_as: Vec<String>,
    /// A quick hash of the password, once a device has shown it. It spares later logins the slow one.
    #[serde(skip)]
    pub(crate) proven: OnceLock<SecretHash>,
}

pub(crate) struct Devices {
    path: PathBuf,
    list: Reloading<List>,
    /// Slow hashes take turns, so that guessing cannot take the whole board.
    hashing: Arc<Semaphore>,
}

pub(crate) struct Login {
    pub(crate) name: String,
    /// As it was at the time.
    entry: Option<Arc<Entry>>,
}

pub(crate) fn read(path: &Path) -> Result<List, ConfigError> {
    let unusable = |error: &dyn std::fmt::Display| {
        ConfigError::new("devices_file", format!("cannot use {}: {error}", path.display()))
    };
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(List::new()),
        Err(error) => Err(unusable(&error)),
        Ok(text) => toml::from_str(&text).map_err(|error| {
            // The line and its value are left out, since someone may have typed a password there.
            let line = error.span().map_or(0, |span| text[..span.start].matches('\n').count()) + 1;
            let problem = Some(error.message())
                .filter(|message| !message.starts_with("invalid type"))
                .unwrap_or("the value is of the wrong kind");
            unusable(&format_args!(
                "line {line}: {problem}. Mend or delete that line, and use `longhaul-gateway device add`"
            ))
        }),
    }
}

impl Devices {
    pub(crate) fn open(path: &Path) -> Result<Self, ConfigError> {
        let (owned, was_there) = (path.to_owned(), AtomicBool::new(false));
        let load = move || {
            // An empty list would let removed certificates back in.
            if was_there.fetch_or(owned.exists(), Ordering::Relaxed) && !owned.exists() {
                return Err(ConfigError::new("devices_file", format!("{} is gone", owned.display())));
            }
            read(&owned).map(Arc::new)
        };
        let list = Reloading::new(vec![path.into()], load)?;
        Ok(Self { path: path.into(), list, hashing: Arc::new(Semaphore::new(1)) })
    }

    /// The same for as long as the file is.
    pub(crate) fn list(&self) -> Arc<List> {
        self.list.get()
    }

    pub(crate) fn problem(&self) -> Option<String> {
        self.list.failure().map(|cause| {
            format!("devices log in by the list as it last was, and the next start may fail: {cause}")
        })
    }

    /// A removed device counts, or removing the last would keep the gateway from starting again.
    pub(crate) fn as_clients(&self) -> Clients {
        Clients::Devices {
            have_passwords: self
                .list()
                .values()
                .any(|entry| entry.password.is_some() || entry.certificate.is_none()),
        }
    }

    /// `None` for a client that is anonymous, and may be.
    pub(crate) async fn log_in(&self, hello: &Hello<'_>) -> Result<Option<Login>, String> {
        let list = self.list();
        if let Some(der) = &hello.peer.certificate {
            let certificate = Certificate::from_der(der).ok_or("the certificate cannot be read")?;
            let (key, name) = (certificate.key_hash().to_string(), certificate.common_name);
            let name = name
                .filter(|name| DeviceId::check(name).is_ok())
                .ok_or("the certificate's common name is no device's name")?;
            if list.is_empty() && !self.path.exists() {
                return Err(
                    "the list of devices is missing, so it is not known which certificates were removed"
                        .into(),
                );
            }
            let entry = list.get(&*name).cloned();
            let is_taken = |entry: &Arc<Entry>| {
                entry.certificate.as_ref().is_some_and(|held| held == ANY_CERTIFICATE || *held == key)
            };
            return match entry.as_ref().is_none_or(is_taken) {
                true => Ok(Some(Login { name, entry })),
                false => Err(format!("the certificate of {name:?} has been removed or replaced")),
            };
        }
        match hello.username.and_then(|name| list.get_key_value(name)) {
            Some((name, entry)) if self.is_password_of(entry, hello.password.unwrap_or_default()).await => {
                Ok(Some(Login { name: name.to_string(), entry: Some(entry.clone()) }))
            }
            None if hello.peer.may_be_anonymous => Ok(None),
            _ if hello.username.is_none() => Err("log in with a password or a certificate".into()),
            _ => Err("the name or the password is wrong".into()),
        }
    }

    async fn is_password_of(&self, entry: &Arc<Entry>, password: &[u8]) -> bool {
        let (Some(hash), quick) = (entry.password.clone(), SecretHash::of(password)) else { return false };
        if !hash.is_slow() {
            return hash.matches(password);
        }
        if entry.proven.get().is_none() {
            let (turn, entry, password) =
                (self.hashing.clone().acquire_owned().await, entry.clone(), password.to_vec());
            // The work counts even if the client has given up meanwhile.
            let check = move || {
                if turn.is_ok() && entry.proven.get().is_none() && hash.matches(&password) {
                    entry.proven.get_or_init(|| quick);
                }
            };
            let _ = tokio::task::spawn_blocking(check).await;
        }
        entry.proven.get() == Some(&quick)
    }
}

impl Login {
    pub(crate) fn may_publish_as(&self, device: &str) -> bool {
        let covers = |pattern: &String| {
            pattern.strip_suffix('*').map_or(pattern == device, |prefix| device.starts_with(prefix))
        };
        device == self.name || self.entry.iter().flat_map(|entry| &entry.publishes_as).any(covers)
    }

    /// Whether the list still says of the device what it said at the login.
    pub(crate) fn stands_in(&self, list: &List) -> bool {
        let [then, now] = [self.entry.as_ref(), list.get(&*self.name)]
            .map(|entry| entry.map(|entry| (&entry.password, &entry.certificate, &entry.publishes_as)));
        then == now
    }
}
