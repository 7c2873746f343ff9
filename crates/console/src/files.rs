//! Writing configs, certificates and keys.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use longhaul_tls::{KeyAndCertificate, OwnKey};

/// What a certificate names to be good on its own machine.
pub const LOOPBACK_HOSTS: [&str; 3] = ["127.0.0.1", "::1", "localhost"];

/// Files that are written only if none of them exists. They belong to their directory's owner.
#[derive(Default)]
pub struct Files(Vec<(PathBuf, String)>);

impl Files {
    pub fn add(&mut self, path: &Path, text: String) {
        self.0.push((path.to_owned(), text));
    }

    pub fn add_pair(&mut self, stem: &Path, pair: KeyAndCertificate) {
        self.add(&stem.with_added_extension("pem"), pair.certificate);
        self.add(&stem.with_added_extension("key"), pair.key);
    }

    pub fn write(self) -> Result<()> {
        if let Some((path, _)) = self.0.iter().rfind(|(path, _)| path.symlink_metadata().is_ok()) {
            bail!("{} exists already, and Longhaul never overwrites: name another directory", path.display());
        }
        self.0.iter().try_for_each(|(path, text)| {
            let is_secret =
                path.extension().is_some_and(|extension| extension == "key" || extension == "json")
                    || ["devices.toml", "token"].iter().any(|name| path.ends_with(name));
            let write = || {
                let dir = Path::new(".").join(path.parent().unwrap_or(path));
                fs::create_dir_all(&dir)?;
                let mut file = fs::OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(if is_secret { 0o600 } else { 0o644 })
                    .open(path)?;
                give_to(&dir.metadata()?, &file);
                file.write_all(text.as_bytes())?;
                file.sync_all()
            };
            write().with_context(|| format!("cannot write {}", path.display()))
        })
    }
}

/// Makes the key if it is not there, so that a run which is cut short can be repeated with the same one.
pub fn own_key(path: &Path) -> Result<OwnKey> {
    if !path.exists() {
        Files(vec![(path.into(), OwnKey::new_pem()?)]).write()?;
    }
    let read = || anyhow::Ok(OwnKey::from_pem(&fs::read_to_string(path)?)?);
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// After a crash the file is the old or the new. It keeps its owner and mode, and a new one is private to its
/// directory's owner.
pub fn replace_file(path: &Path, text: &str) -> Result<()> {
    let replace = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let (dir, draft) = (path.parent().unwrap_or(&path), path.with_added_extension("draft"));
        let _ = fs::remove_file(&draft);
        let mut file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        let old = path.metadata().ok();
        old.as_ref().map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        give_to(&old.map_or_else(|| dir.metadata(), Ok)?, &file);
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, &path)?;
        fs::File::open(dir)?.sync_all()
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// What a new config names as `data_dir`. By default that lies beside it.
pub fn data_dir_setting(chosen: Option<&Path>) -> Result<String> {
    let Some(chosen) = chosen else { return Ok("data".into()) };
    Ok(std::path::absolute(chosen)?.to_str().context("--data-dir must be UTF-8")?.into())
}

/// So that a server which does not run as root can read what root has written for it.
fn give_to(owner: &fs::Metadata, file: &fs::File) {
    // Only root may, and only root needs to.
    let _ = std::os::unix::fs::fchown(file, Some(owner.uid()), Some(owner.gid()));
}
