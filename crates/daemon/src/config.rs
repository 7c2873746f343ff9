//! A TOML file with overrides from the command line. Every error names the file, the key and the remedy.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// Keys whose relative values count from the config file's directory.
const PATH_KEYS: [&str; 8] =
    ["data_dir", "devices_file", "ca", "cert", "key", "client_ca", "password_file", "acl_file"];

#[derive(Clone, Debug, clap::Args)]
pub struct ConfigArgs {
    /// The TOML config file, such as one that `longhaul init` wrote
    #[arg(long, value_name = "FILE")]
    pub config: PathBuf,
    /// Override a key with a TOML value, as in --set 'spool.max_bytes="2GiB"'
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

/// A key whose value cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("`{key}`: {problem}")]
pub struct ConfigError {
    key: String,
    problem: String,
}

impl ConfigError {
    pub fn new(key: impl Display, problem: impl Display) -> Self {
        Self { key: key.to_string(), problem: problem.to_string() }
    }

    pub fn in_tls(section: &str, error: longhaul_tls::TlsError) -> Self {
        Self::new(format_args!("{section}.{}", error.key), error.problem)
    }
}

impl ConfigArgs {
    pub fn load<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        let path = self.config.display();
        let text = std::fs::read_to_string(&self.config).map_err(|error| {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => "run this as its owner, or with sudo",
                _ => "`longhaul init DIR` writes one, as do `join` and `enroll`",
            };
            anyhow!("cannot read the config {path} ({remedy}): {error}")
        })?;
        let mut table: Table = text.parse().with_context(|| format!("{path} is not valid TOML"))?;
        anchor_paths(&mut table, self.config.parent().unwrap_or(Path::new("")));
        for setting in &self.set {
            set(&mut table, setting)?;
        }
        serde_path_to_error::deserialize(table).map_err(|error| {
            let (mut key, mut problem) = (error.path().to_string(), error.inner().message().to_owned());
            if let Some(field) = problem.strip_prefix("missing field ") {
                key = format!("{key}.{}", field.trim_matches('`')).trim_start_matches('.').to_owned();
                problem = "this key is required: add it".into();
            }
            self.explain(ConfigError::new(key, problem).into())
        })
    }

    /// If `error` is about a key, says where that key was set.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(ConfigError { key, .. }) = error.downcast_ref() else { return error };
        let overridden = self.set.iter().any(|setting| setting.starts_with(key));
        anyhow!("{}{}: {error}", self.config.display(), if overridden { ", as changed by --set" } else { "" })
    }
}

/// The password in the file that `key` names.
pub fn read_password(key: &str, path: &Path) -> Result<String, ConfigError> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| ConfigError::new(key, format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

fn anchor_paths(table: &mut Table, dir: &Path) {
    for (key, value) in table.iter_mut() {
        match value {
            Value::Table(section) => anchor_paths(section, dir),
            Value::String(path) if PATH_KEYS.contains(&key.as_str()) => {
                *path = dir.join(&path).display().to_string()
            }
            _ => {}
        }
    }
}

fn set(mut table: &mut Table, setting: &str) -> anyhow::Result<()> {
    let (key, text) =
        setting.split_once('=').with_context(|| format!("--set {setting}: write it as KEY=VALUE"))?;
    let mut names = key.trim().split('.');
    let last = names.next_back().unwrap_or_default();
    for name in names {
        let section = table.entry(name).or_insert_with(|| Table::new().into());
        table = section
            .as_table_mut()
            .with_context(|| format!("--set {key}: `{name}` is a value, not a section"))?;
    }
    // A shell strips the quotes from a string, and what is left can only have been one.
    table.insert(last.into(), text.trim().parse().unwrap_or_else(|_| Value::from(text)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Config {
        data_dir: PathBuf,
        uplink: Uplink,
    }

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Uplink {
        nodes: Vec<String>,
    }

    fn load(text: &str, set: &[&str]) -> Result<(String, Vec<String>), String> {
        let dir = tempfile::tempdir().unwrap();
        let args =
            ConfigArgs { config: dir.path().join("x.toml"), set: set.iter().map(|&s| s.into()).collect() };
        std::fs::write(&args.config, text).unwrap();
        let short = |text: String| text.replace(dir.path().to_str().unwrap(), "DIR");
        let config = args.load::<Config>().map_err(|error| short(format!("{error:#}")))?;
        Ok((short(config.data_dir.display().to_string()), config.uplink.nodes))
    }

    const GOOD: &str = "data_dir = 'data'\n[uplink]\nnodes = ['a:1']\n";

    #[test]
    fn overrides_take_toml_values_and_bare_strings() {
        assert_eq!(load(GOOD, &[]), Ok(("DIR/data".into(), vec!["a:1".into()])));
        assert_eq!(load(&format!("\u{feff}{}", GOOD.replace('\n', "\r\n")), &[]), load(GOOD, &[]));
        let overridden = load(GOOD, &["data_dir=/var/x", "uplink.nodes=[\"b:2\"]"]);
        assert_eq!(overridden, Ok(("/var/x".into(), vec!["b:2".into()])));
    }

    #[test]
    fn errors_name_the_file_the_key_and_the_remedy() {
        let missing = load("data_dir = 'x'\n[uplink]", &[]);
        assert_eq!(missing.unwrap_err(), "DIR/x.toml: `uplink.nodes`: this key is required: add it");
        let misspelt = load(GOOD, &["uplink.node=1"]).unwrap_err();
        assert_eq!(
            misspelt,
            "DIR/x.toml, as changed by --set: `uplink.node`: unknown field `node`, expected `nodes`"
        );
        assert!(
            load("data_dir = ", &[])
                .unwrap_err()
                .starts_with("DIR/x.toml is not valid TOML: TOML parse error at line 1")
        );
    }
}
