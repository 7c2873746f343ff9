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
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use longhaul_core::DeviceId;
use longhaul_daemon::{ConfigError, Reloading};
use serde::{Deserialize, Serialize};

use super::Password;

pub(crate) const ANY_CERTIFICATE: &str = "any";

pub(crate) type List = BTreeMap<DeviceId, Arc<Entry>>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Entry {
    pub(crate) password: Option<Arc<Password>>,
    pub(crate) certificate: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) publishes_as: Vec<String>,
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

pub(super) fn follow(path: &Path) -> Result<Reloading<List>, ConfigError> {
    let (owned, was_there) = (path.to_owned(), AtomicBool::new(false));
    let load = move || {
        // An empty list would let removed certificates back in.
        if was_there.fetch_or(owned.exists(), Ordering::Relaxed) && !owned.exists() {
            return Err(ConfigError::new("devices_file", format!("{} is gone", owned.display())));
        }
        read(&owned).map(Arc::new)
    };
    Reloading::new(vec![path.into()], load)
}
