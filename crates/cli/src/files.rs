//! The configs and certificates that `init` and `join` write.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use longhaul_tls::{KeyAndCertificate, SecretHash};

pub(crate) struct NodeConfig<'a> {
    pub(crate) name: &'a str,
    pub(crate) dc: &'a str,
    pub(crate) hash: SecretHash,
    /// HTTP, MQTT and the ring.
    pub(crate) listen: [&'a str; 3],
    /// The way from the config to the authorities' files.
    pub(crate) authorities: &'a str,
    pub(crate) http_keys: &'a str,
    pub(crate) ring_keys: &'a str,
}

impl NodeConfig<'_> {
    pub(crate) fn text(&self) -> String {
        let Self { name, dc, hash, listen: [http, mqtt, ring], authorities, http_keys, ring_keys } = self;
        format!(
            include_str!("node.toml.in"),
            name = name,
            dc = dc,
            hash = hash,
            http = http,
            mqtt = mqtt,
            ring = ring,
            authorities = authorities,
            http_keys = http_keys,
            ring_keys = ring_keys
        )
    }
}

/// Files that are written only if none of them exists.
#[derive(Default)]
pub(crate) struct Files(Vec<(PathBuf, String)>);

impl Files {
    pub(crate) fn add(&mut self, path: &Path, text: String) {
        self.0.push((path.to_owned(), text));
    }

    pub(crate) fn add_pair(&mut self, stem: &Path, pair: KeyAndCertificate) {
        self.add(&stem.with_extension("pem"), pair.certificate);
        self.add(&stem.with_extension("key"), pair.key);
    }

    pub(crate) fn write(self) -> Result<()> {
        if let Some((path, _)) = self.0.iter().rfind(|(path, _)| path.symlink_metadata().is_ok()) {
            bail!("{} exists already, and Longhaul never overwrites: name another directory", path.display());
        }
        self.0.iter().try_for_each(|(path, text)| {
            let is_secret =
                path.extension().is_some_and(|extension| extension == "key" || extension == "json");
            let write = || {
                fs::create_dir_all(path.parent().unwrap_or(path))?;
                let mut file = fs::OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(if is_secret { 0o600 } else { 0o644 })
                    .open(path)?;
                file.write_all(text.as_bytes())?;
                file.sync_all()
            };
            write().with_context(|| format!("cannot write {}", path.display()))
        })
    }
}
