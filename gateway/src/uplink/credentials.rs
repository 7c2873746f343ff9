//! The uplink's certificate. Its files are read for each connection, so new ones need no restart.
//!
//! A renewed certificate is for the same key, and lies in the data directory. Losing it costs nothing: the one
//! that the config names gets another, however long ago it ended.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use longhaul_core::Timestamp;
use longhaul_daemon::ConfigError;
use longhaul_tls::{Certificate, KeyAndCertificate, Own, Versions};
use parking_lot::Mutex;
use rumqttc::TlsConfiguration;

use crate::config::UplinkConfig;

pub(crate) struct Credentials {
    ca: PathBuf,
    own: Own,
    renewed_path: PathBuf,
    renewed: Mutex<Option<String>>,
}

pub(crate) fn tls(ca: &str, own: &KeyAndCertificate, now: Timestamp) -> Result<TlsConfiguration> {
    longhaul_tls::client_config_of_pem(ca, own, now)
        .map(TlsConfiguration::Rustls)
        .map_err(|error| anyhow!(error))
}

impl Credentials {
    pub(super) fn open(config: &UplinkConfig, data_dir: &Path) -> Result<Self, ConfigError> {
        let (own, renewed_path) = (Own::new(&config.cert, &config.key), data_dir.join("uplink.pem"));
        longhaul_tls::client_config(&config.ca, Some(&own), Versions::Tls13)
            .map_err(|error| ConfigError::in_tls("uplink", error))?;
        let renewed = Mutex::new(std::fs::read_to_string(&renewed_path).ok());
        Ok(Self { ca: config.ca.clone(), own, renewed_path, renewed })
    }

    pub(super) fn tls(&self, now: Timestamp, may_be_renewed: bool) -> Result<TlsConfiguration> {
        let ca = std::fs::read_to_string(&self.ca)
            .with_context(|| format!("cannot read {}", self.ca.display()))?;
        tls(&ca, &if may_be_renewed { self.newest()? } else { self.own.read()? }, now)
    }

    pub(crate) fn certificate(&self) -> Option<Certificate> {
        Certificate::from_pem(&self.newest().ok()?.certificate)
    }

    pub(super) fn keep(&self, renewed: String) {
        if let Err(error) = std::fs::write(&self.renewed_path, &renewed) {
            tracing::warn!("cannot write {}: {error}", self.renewed_path.display());
        }
        *self.renewed.lock() = Some(renewed);
    }

    fn newest(&self) -> Result<KeyAndCertificate> {
        let own = self.own.read()?;
        let follows = |renewed: &String| {
            Certificate::from_pem(&own.certificate).zip(Certificate::from_pem(renewed)).is_some_and(
                |(old, new)| {
                    (old.public_key, old.identity) == (new.public_key, new.identity)
                        && old.valid.last < new.valid.last
                },
            )
        };
        Ok(match self.renewed.lock().clone().filter(follows) {
            Some(certificate) => KeyAndCertificate { certificate, ..own },
            None => own,
        })
    }
}
