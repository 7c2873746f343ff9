//! Who may log in, and with what rights. Each file counts as it is now, with no restart.

pub(crate) mod devices;
mod mosquitto;
mod rights;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use longhaul_core::DeviceId;
use longhaul_daemon::{Clients, ConfigError, Reloading};
use longhaul_formats::Routes;
use longhaul_mqtt::Hello;
use longhaul_tls::{Certificate, PasswordHash, SecretHash};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::Config;
use devices::{ANY_CERTIFICATE, Entry, List};
use mosquitto::{Acl, Users};
pub(crate) use rights::Rights;
use rights::{Device, Standing};

pub(crate) struct Access {
    routes: Arc<Routes>,
    devices_file: PathBuf,
    devices: Reloading<List>,
    users: Option<Reloading<Users>>,
    acl: Option<Reloading<Acl>>,
    /// Slow hashes take turns, so that guessing cannot take the whole board.
    hashing: Arc<Semaphore>,
}

/// What the files say at one moment.
pub(crate) struct Roster {
    routes: Arc<Routes>,
    devices: Arc<List>,
    users: Option<Arc<Users>>,
    acl: Option<Arc<Acl>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Password {
    hash: PasswordHash,
    /// A quick hash of the password, once a client has shown it. It spares later logins the slow one.
    #[serde(skip)]
    proven: OnceLock<SecretHash>,
}

impl From<PasswordHash> for Password {
    fn from(hash: PasswordHash) -> Self {
        Self { hash, proven: OnceLock::new() }
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

/// A session's key is its client id, after the login's name and a NUL. So no one can take over another's session.
pub(crate) fn client_id_of(key: &str) -> &str {
    key.rsplit('\0').next().unwrap_or(key)
}

/// A user name that is not a device's may be a secret token, so only this is ever shown of it.
pub(crate) fn stand_in_for(user: &str) -> String {
    format!("user-{:.12}", SecretHash::of(user).to_string())
}

/// ThingsBoard's libraries log in with a token and no password. As the client id they give that token again, or
/// one text for all devices.
fn own_client_id(hello: &Hello<'_>) -> String {
    let token = hello
        .username
        .filter(|_| hello.password.is_none_or(<[u8]>::is_empty) && hello.peer.certificate.is_none());
    token
        .filter(|&token| [token, "TbDev"].contains(&hello.client_id))
        .map_or(hello.client_id.into(), stand_in_for)
}

impl Access {
    pub(crate) fn open(config: &Config, routes: Arc<Routes>) -> Result<Self, ConfigError> {
        let (users, acl) = (config.broker.password_file.as_ref(), config.broker.acl_file.as_ref());
        Ok(Self {
            routes,
            devices_file: config.devices_file.clone(),
            devices: devices::follow(&config.devices_file)?,
            users: users
                .map(|path| mosquitto::follow("broker.password_file", path, mosquitto::parse_users))
                .transpose()?,
            acl: acl.map(|path| mosquitto::follow("broker.acl_file", path, Acl::parse)).transpose()?,
            hashing: Arc::new(Semaphore::new(1)),
        })
    }

    pub(crate) fn roster(&self) -> Roster {
        Roster {
            routes: self.routes.clone(),
            devices: self.devices.get(),
            users: self.users.as_ref().map(Reloading::get),
            acl: self.acl.as_ref().map(Reloading::get),
        }
    }

    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        let failures = [
            self.devices.failure(),
            self.users.as_ref().and_then(Reloading::failure),
            self.acl.as_ref().and_then(Reloading::failure),
        ];
        failures.into_iter().flatten().map(|cause| {
            format!("devices log in by the list as it last was, and the next start may fail: {cause}")
        })
    }

    /// A removed device counts, or removing the last would keep the gateway from starting again.
    pub(crate) fn as_clients(&self) -> Clients {
        let devices = self.devices.get();
        Clients::Devices {
            have_passwords: devices
                .values()
                .any(|entry| entry.password.is_some() || entry.certificate.is_none()),
        }
    }

    /// Returns the key of the client's session, and its rights.
    pub(crate) async fn log_in(&self, hello: &Hello<'_>) -> Result<(String, Rights), String> {
        let roster = self.roster();
        let name = match (&hello.peer.certificate, hello.username) {
            (Some(der), _) => Some(self.name_in(Certificate::from_der(der), &roster.devices)?),
            (None, Some(name)) => match roster.password_of(name) {
                Some(Some(held)) if self.is_password(held, hello.password.unwrap_or_default()).await => {
                    Some(name.into())
                }
                None if hello.peer.may_be_anonymous && roster.users.is_none() => None,
                _ => return Err("the name or the password is wrong".into()),
            },
            (None, None) if hello.peer.may_be_anonymous => None,
            (None, None) => return Err("log in with a password or a certificate".into()),
        };
        let key = name.map(|name| name + "\0").unwrap_or_default() + &own_client_id(hello);
        let rights = roster.rights_of(&key);
        Ok((key, rights))
    }

    fn name_in(&self, certificate: Option<Certificate>, list: &List) -> Result<String, String> {
        let certificate = certificate.ok_or("the certificate cannot be read")?;
        let (key, name) = (certificate.key_hash().to_string(), certificate.common_name);
        let name = name
            .filter(|name| DeviceId::check(name).is_ok())
            .ok_or("the certificate's common name is no device's name")?;
        if list.is_empty() && !self.devices_file.exists() {
            return Err(
                "the list of devices is missing, so it is not known which certificates were removed".into()
            );
        }
        let is_taken = |entry: &Arc<Entry>| {
            entry.certificate.as_ref().is_some_and(|held| held == ANY_CERTIFICATE || *held == key)
        };
        match list.get(&*name).is_none_or(is_taken) {
            true => Ok(name),
            false => Err(format!("the certificate of {name:?} has been removed or replaced")),
        }
    }

    async fn is_password(&self, held: &Arc<Password>, password: &[u8]) -> bool {
        if !held.hash.is_slow() {
            return held.hash.matches(password);
        }
        let quick = SecretHash::of(password);
        if held.proven.get().is_none() {
            let (turn, held, password) =
                (self.hashing.clone().acquire_owned().await, held.clone(), password.to_vec());
            // The work counts even if the client has given up meanwhile.
            let check = move || {
                if turn.is_ok() && held.proven.get().is_none() && held.hash.matches(&password) {
                    held.proven.get_or_init(|| quick);
                }
            };
            let _ = tokio::task::spawn_blocking(check).await;
        }
        held.proven.get() == Some(&quick)
    }
}

impl Roster {
    pub(crate) fn rights_of(&self, key: &str) -> Rights {
        let name = key.split_once('\0').map(|(name, _)| name);
        let standing =
            name.map_or(Standing::Anonymous, |name| match (self.devices.get(name), self.user(name)) {
                (None, Some(password)) => Standing::User(password.clone()),
                (entry, _) => Standing::Device(Device {
                    name: name.into(),
                    entry: entry.cloned(),
                    routes: self.routes.clone(),
                }),
            });
        Rights { standing, rules: self.acl.as_ref().map(|acl| acl.rules_for(name, client_id_of(key))) }
    }

    /// Whether no file has been read again since `other`.
    pub(crate) fn is(&self, other: &Self) -> bool {
        let marks = |roster: &Self| {
            (
                Arc::as_ptr(&roster.devices),
                roster.users.as_ref().map(Arc::as_ptr),
                roster.acl.as_ref().map(Arc::as_ptr),
            )
        };
        marks(self) == marks(other)
    }

    /// `None` if no one has the name. The list of devices comes first, so removing a device there shuts it out.
    fn password_of(&self, name: &str) -> Option<Option<&Arc<Password>>> {
        self.devices.get(name).map(|entry| entry.password.as_ref()).or_else(|| self.user(name).map(Some))
    }

    fn user(&self, name: &str) -> Option<&Arc<Password>> {
        self.users.as_ref()?.get(name).filter(|_| !name.contains('\0'))
    }
}
