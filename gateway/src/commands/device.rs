//! `longhaul-gateway device`: editing the file of devices. A running gateway follows it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use longhaul_console::{Files, replace_file, say, table};
use longhaul_core::DeviceId;
use longhaul_daemon::ConfigArgs;
use longhaul_tls::{Authority, Certificate, Own, PasswordHash, Purpose};
use serde_json::json;

use crate::Config;
use crate::access::devices::{self, ANY_CERTIFICATE, Entry, List};

const PASSWORD_BYTES: std::ops::RangeInclusive<usize> = 8..=1024;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Let a device log in. With no option, this prints a new password, which cannot be shown again
    Add(Add),
    /// Close a device's connections, and refuse its password and certificate from now on
    Remove {
        /// Its user name, or its certificate's common name
        name: DeviceId,
    },
    /// List the devices, and how each logs in
    List,
}

#[derive(clap::Args)]
pub(super) struct Add {
    /// Its name in topics, and its user name
    name: DeviceId,
    /// Read the password from the first line of standard input
    #[arg(long, group = "login")]
    password_stdin: bool,
    /// Write a key and a certificate for it into this directory, as NAME.key and NAME.pem
    #[arg(long, value_name = "DIR", group = "login")]
    certificate: Option<PathBuf>,
    /// Take any certificate with this common name that `client_ca` has signed
    #[arg(long, group = "login")]
    any_certificate: bool,
    /// Another device that it may publish as, or a prefix that ends in `*`; may be repeated
    #[arg(long, value_name = "DEVICE")]
    publish_as: Vec<String>,
    /// Replace the credentials and grants that it has
    #[arg(long)]
    replace: bool,
}

pub(super) fn run(command: Command, args: &ConfigArgs) -> Result<()> {
    let config = Config::load(args)?;
    let path = &config.devices_file;
    match command {
        Command::Add(add) => add.run(&config),
        Command::Remove { name } => edit(path, |list| {
            if list.insert(name.clone(), Arc::default()).is_none() {
                eprintln!("{name} was not listed. A certificate with that name is refused from now on.");
            }
            Ok(())
        }),
        Command::List => {
            let row = |(name, entry): (&DeviceId, &Arc<Entry>)| json!({"name": name, "login": login_of(entry), "publishes_as": entry.publishes_as});
            table(
                &Vec::from_iter(devices::read(path)?.iter().map(row)),
                &["/name", "/login", "/publishes_as"],
            )
        }
    }
}

impl Add {
    fn run(self, config: &Config) -> Result<()> {
        let name = &self.name;
        ensure!(
            !name.contains(['/', '+', '#', '*']) && name.trim() == &**name && !name.starts_with('.'),
            "{name:?} is no name for a device: leave out `/`, `+`, `#` and `*`, a dot at its start, and spaces at its ends"
        );
        for pattern in &self.publish_as {
            ensure!(
                !pattern.is_empty() && !pattern.trim_end_matches('*').contains('*'),
                "--publish-as {pattern}: give a name, or a prefix and then `*`"
            );
        }
        let (mut entry, mut files, mut shown) =
            (Entry { publishes_as: self.publish_as.clone(), ..Entry::default() }, Files::default(), None);
        if self.password_stdin {
            let password = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
            ensure!(
                PASSWORD_BYTES.contains(&password.len()),
                "a password has {} to {} bytes",
                PASSWORD_BYTES.start(),
                PASSWORD_BYTES.end()
            );
            entry.password = Some(Arc::new(PasswordHash::of(password.as_bytes()).into()));
        } else if let Some(dir) = &self.certificate {
            let pair = device_ca(config)?.issue(&Purpose::Device { name })?;
            entry.certificate =
                Certificate::from_pem(&pair.certificate).map(|issued| issued.key_hash().to_string());
            files.add_pair(&dir.join(&**name), pair);
        } else if self.any_certificate {
            entry.certificate = Some(ANY_CERTIFICATE.into());
        } else {
            let (password, hash) = PasswordHash::generate();
            (shown, entry.password) = (Some(password), Some(Arc::new(hash.into())));
        }
        edit(&config.devices_file, |list| {
            let old = list.insert(name.clone(), Arc::new(entry));
            ensure!(
                self.replace || old.is_none_or(|old| login_of(&old) == REMOVED),
                "{name} has credentials already: to change them, add --replace"
            );
            files.write()
        })?;
        shown.map_or(Ok(()), say)
    }
}

const REMOVED: &str = "removed";

fn login_of(entry: &Entry) -> &'static str {
    match (&entry.password, entry.certificate.as_deref()) {
        (None, None) => REMOVED,
        (Some(_), None) => "password",
        (None, Some(ANY_CERTIFICATE)) => "any certificate",
        (None, Some(_)) => "certificate",
        (Some(_), Some(_)) => "password or certificate",
    }
}

fn device_ca(config: &Config) -> Result<Authority> {
    let listeners = config.device_listeners()?;
    let cert = listeners
        .iter()
        .rev()
        .find_map(|(_, listener)| listener.client_ca.as_ref())
        .context("no listener for devices has a `client_ca`: add one, or use a password")?;
    let pair = Own::new(cert, cert.with_extension("key"))
        .read()
        .context("the key of `client_ca` must lie beside it")?;
    Ok(Authority::open(pair)?)
}

fn edit(path: &Path, change: impl FnOnce(&mut List) -> Result<()>) -> Result<()> {
    // A script may add many at once.
    // It may be root's, and reading is enough to lock it.
    let lock = path.with_added_extension("lock");
    let lock = std::fs::File::open(&lock)
        .or_else(|_| std::fs::File::create(&lock))
        .and_then(|file| file.lock().map(|()| file));
    let _lock = lock.with_context(|| format!("cannot write beside {}", path.display()))?;
    let mut list = devices::read(path)?;
    change(&mut list)?;
    replace_file(path, &toml::to_string(&list)?)
}
