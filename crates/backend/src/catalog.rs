//! Keyspaces and credentials, and the rules for changing them.

use std::collections::{BTreeMap, BTreeSet};

use longhaul_core::{BucketWidth, Consistency, KeyspaceName, Timestamp, Ttl};
use serde::{Deserialize, Serialize};

use crate::{Error, Gateway, GatewayChange, Gateways};

const MAX_KEYSPACES: usize = 1000;
const MAX_TOKENS: usize = 10_000;
const MAX_REPLICAS: u32 = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    pub keyspaces: BTreeMap<KeyspaceName, Keyspace>,
    /// By the SHA-256 of the token, which is never stored itself.
    pub tokens: BTreeMap<[u8; 32], Grant>,
    pub gateways: Gateways,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyspace {
    pub name: KeyspaceName,
    /// By datacenter.
    pub replicas: BTreeMap<String, u32>,
    pub bucket: BucketWidth,
    pub ttl: Ttl,
    pub consistency: Consistency,
}

/// What the bearer of a token may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub name: String,
    pub role: Role,
    /// Empty for all keyspaces, future ones included.
    pub keyspaces: BTreeSet<KeyspaceName>,
    pub created: Timestamp,
}

/// A writer may not read: a token taken from a device gives nothing away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Read,
    Write,
    Admin,
}

#[derive(Clone, Debug)]
pub enum Change {
    CreateKeyspace(Keyspace),
    AlterKeyspace {
        name: KeyspaceName,
        ttl: Option<Ttl>,
        consistency: Option<Consistency>,
        replicas: Option<BTreeMap<String, u32>>,
    },
    CreateToken {
        hash: [u8; 32],
        grant: Grant,
    },
    RevokeToken {
        name: String,
    },
    Gateway(String, GatewayChange),
    /// Tokens from a backup. Those whose names are taken are left out.
    RestoreTokens(Vec<([u8; 32], Grant)>),
    RestoreGateways(Vec<(String, Gateway)>),
}

impl Keyspace {
    pub fn new(name: KeyspaceName, replicas: BTreeMap<String, u32>) -> Self {
        Self {
            name,
            replicas,
            bucket: BucketWidth::default(),
            ttl: Ttl::FOREVER,
            consistency: Consistency::default(),
        }
    }

    /// Refuses a `LOCAL_` level in a datacenter that holds nothing of this keyspace.
    pub fn require_replicas_for(&self, level: Consistency, dc: &str) -> Result<(), Error> {
        if matches!(level, Consistency::LocalOne | Consistency::LocalQuorum)
            && !self.replicas.contains_key(dc)
        {
            let name = &self.name;
            return Err(Error::Unavailable(format!(
                "{level} cannot be met: the keyspace {name:?} has no replicas in {dc}. Give it some, or use another level"
            )));
        }
        Ok(())
    }
}

impl Grant {
    /// `None` stands for the cluster as a whole, which a token scoped to keyspaces may not act on.
    pub fn allows(&self, role: Role, keyspace: Option<&KeyspaceName>) -> bool {
        (self.role == role || self.role == Role::Admin) && self.covers(keyspace)
    }

    pub fn covers(&self, keyspace: Option<&KeyspaceName>) -> bool {
        self.keyspaces.is_empty() || keyspace.is_some_and(|name| self.keyspaces.contains(name))
    }
}

impl Catalog {
    pub fn keyspace(&self, name: &KeyspaceName) -> Result<&Keyspace, Error> {
        let missing = || {
            Error::Invalid(format!(
                "there is no keyspace {name:?}: make it with `longhaul keyspace create {name}`"
            ))
        };
        self.keyspaces.get(name).ok_or_else(missing)
    }

    /// After an error the catalog is as it was.
    pub fn apply(&mut self, change: Change) -> Result<(), Error> {
        match change {
            Change::CreateKeyspace(keyspace) => {
                if self.keyspaces.contains_key(&keyspace.name) {
                    return Err(Error::Exists(format!("the keyspace {:?}", keyspace.name)));
                }
                require(self.keyspaces.len() < MAX_KEYSPACES, || {
                    format!("the limit is {MAX_KEYSPACES} keyspaces")
                })?;
                require_replicas(&keyspace.replicas)?;
                require_readable(keyspace.consistency)?;
                self.keyspaces.insert(keyspace.name.clone(), keyspace);
            }
            Change::AlterKeyspace { name, ttl, consistency, replicas } => {
                replicas.as_ref().map_or(Ok(()), require_replicas)?;
                consistency.map_or(Ok(()), require_readable)?;
                let keyspace =
                    self.keyspaces.get_mut(&name).ok_or(Error::Missing(format!("keyspace {name:?}")))?;
                keyspace.ttl = ttl.unwrap_or(keyspace.ttl);
                keyspace.consistency = consistency.unwrap_or(keyspace.consistency);
                if let Some(replicas) = replicas {
                    keyspace.replicas = replicas;
                }
            }
            Change::CreateToken { hash, grant } => {
                require_plain_name("token", &grant.name)?;
                if self.tokens.values().any(|held| held.name == grant.name) {
                    return Err(Error::Exists(format!("the token {:?}", grant.name)));
                }
                require(self.tokens.len() < MAX_TOKENS, || format!("the limit is {MAX_TOKENS} tokens"))?;
                grant.keyspaces.iter().try_for_each(|name| self.keyspace(name).map(drop))?;
                self.tokens.insert(hash, grant);
            }
            Change::Gateway(name, change) => {
                if let GatewayChange::Invite { keyspace: Some(granted), .. } = &change {
                    granted.iter().try_for_each(|name| self.keyspace(name).map(drop))?;
                }
                self.gateways.apply(name, change)?;
            }
            Change::RestoreTokens(mut saved) => {
                saved.retain(|(_, grant)| self.tokens.values().all(|held| held.name != grant.name));
                require(self.tokens.len() + saved.len() <= MAX_TOKENS, || {
                    format!("the limit is {MAX_TOKENS} tokens")
                })?;
                self.tokens.extend(saved);
            }
            Change::RestoreGateways(saved) => self.gateways.restore(saved)?,
            Change::RevokeToken { name } => {
                let revoked = self.tokens.extract_if(.., |_, grant| grant.name == name).count();
                if revoked == 0 {
                    return Err(Error::Missing(format!("token {name:?}")));
                }
            }
        }
        Ok(())
    }
}

/// [`Error::Invalid`] unless it holds.
pub fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(problem())) }
}

pub fn require_plain_name(kind: &str, name: &str) -> Result<(), Error> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    require(plain && name.len() <= 64 && name.starts_with(char::is_alphanumeric), || {
        format!(
            "a {kind}'s name is 1 to 64 letters, digits, `-`, `_` or `.`, and starts with a letter or digit"
        )
    })
}

fn require_replicas(replicas: &BTreeMap<String, u32>) -> Result<(), Error> {
    let in_range = replicas.values().all(|count| (1..=MAX_REPLICAS).contains(count));
    require(in_range && !replicas.is_empty(), || {
        format!("a keyspace needs 1 to {MAX_REPLICAS} replicas in each of its datacenters")
    })
}

fn require_readable(level: Consistency) -> Result<(), Error> {
    require(level != Consistency::Any, || {
        "ANY cannot be a keyspace's default level, since reads use it too".into()
    })
}
