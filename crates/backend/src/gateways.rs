//! Which gateways the cluster knows, by which key, and what they last said of themselves.

use std::collections::BTreeMap;

use longhaul_codec::greeting::Health;
use longhaul_core::{Keyspaces, Timestamp};
use serde::{Deserialize, Serialize};

use crate::catalog::require_plain_name;
use crate::{Error, require};

/// Revoked ones count too.
const MAX_GATEWAYS: usize = 10_000;

/// The SHA-256 of a public key, or of a token's certificate.
type Hash = [u8; 32];

/// By name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gateways(pub BTreeMap<String, Gateway>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gateway {
    pub keyspace: Keyspaces,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Invited {
        token: Hash,
        expires: Timestamp,
    },
    Enrolled {
        token: Hash,
        key: Hash,
    },
    /// It came with a certificate from `init` or from the operator's own hand, which may as well sign another.
    Adopted {
        key: Hash,
    },
    Revoked,
}

#[derive(Clone, Debug)]
pub enum GatewayChange {
    /// With no keyspace, it keeps the one that it had.
    Invite {
        keyspace: Option<Keyspaces>,
        token: Hash,
        expires: Timestamp,
    },
    Enrol {
        token: Hash,
        key: Hash,
        now: Timestamp,
    },
    Adopt {
        keyspace: Keyspaces,
        key: Hash,
    },
    Revoke {
        even_if_unknown: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewayReport {
    pub name: String,
    /// The node that heard it.
    pub node: String,
    pub heard: Timestamp,
    pub is_connected: bool,
    pub certificate_ends: Timestamp,
    pub health: Health,
}

impl Gateways {
    /// Whether a certificate that the CA has signed for this name and key still stands.
    pub fn admits(&self, name: &str, key: Hash) -> bool {
        self.holds_key(name, key)
            || self.0.get(name).is_none_or(|known| matches!(known.standing, Standing::Adopted { .. }))
    }

    pub fn holds_key(&self, name: &str, key: Hash) -> bool {
        self.0.get(name).is_some_and(|known| matches!(known.standing, Standing::Enrolled { key: held, .. } | Standing::Adopted { key: held } if held == key))
    }

    /// What an operator has done to a name since the backup stands. A gateway that was only adopted gives way,
    /// since a new cluster adopts the revoked ones too.
    pub(crate) fn restore(&mut self, mut saved: Vec<(String, Gateway)>) -> Result<(), Error> {
        let is_adopted = |gateway: &Gateway| matches!(gateway.standing, Standing::Adopted { .. });
        saved.retain(|(name, saved)| {
            self.0.get(name).is_none_or(|held| is_adopted(held) && !is_adopted(saved))
        });
        let new = saved.iter().filter(|(name, _)| !self.0.contains_key(name)).count();
        require(self.0.len() + new <= MAX_GATEWAYS, || format!("the limit is {MAX_GATEWAYS} gateways"))?;
        self.0.extend(saved);
        Ok(())
    }

    pub(crate) fn apply(&mut self, name: String, change: GatewayChange) -> Result<(), Error> {
        let known = self.0.get(&name).cloned();
        require(known.is_some() || self.0.len() < MAX_GATEWAYS, || {
            format!("the limit is {MAX_GATEWAYS} gateways")
        })?;
        let (keyspace, standing) = known.map(|known| (known.keyspace, known.standing)).unzip();
        let (keyspace, standing) = match (change, standing) {
            (
                GatewayChange::Invite { keyspace: given, token, expires },
                None | Some(Standing::Invited { .. } | Standing::Revoked),
            ) => {
                require_plain_name("gateway", &name)?;
                (given.or(keyspace), Standing::Invited { token, expires })
            }
            (GatewayChange::Invite { .. }, _) => {
                return Err(Error::Invalid(format!(
                    "the gateway {name:?} has a key already. To give its name to another board, revoke it first"
                )));
            }
            (GatewayChange::Enrol { token, key, now }, Some(Standing::Invited { token: held, expires }))
                if token == held =>
            {
                require(now < expires, || {
                    format!("the token has expired: make another with `longhaul gateway add {name}`")
                })?;
                (keyspace, Standing::Enrolled { token, key })
            }
            // The answer may have been lost.
            (GatewayChange::Enrol { token, key, .. }, Some(held))
                if held == (Standing::Enrolled { token, key }) =>
            {
                (keyspace, held)
            }
            (GatewayChange::Enrol { .. }, _) => {
                return Err(Error::Invalid(
                    "the token has been used, replaced or revoked: make another with `longhaul gateway add`"
                        .into(),
                ));
            }
            (GatewayChange::Adopt { keyspace, key }, None | Some(Standing::Adopted { .. })) => {
                (Some(keyspace), Standing::Adopted { key })
            }
            (GatewayChange::Adopt { .. }, _) => return Err(Error::Exists(format!("the gateway {name:?}"))),
            (GatewayChange::Revoke { even_if_unknown: false }, None) => {
                return Err(Error::Missing(format!("gateway {name:?} that has been added or has connected")));
            }
            (GatewayChange::Revoke { .. }, _) => (keyspace, Standing::Revoked),
        };
        self.0.insert(name, Gateway { keyspace: keyspace.unwrap_or_default(), standing });
        Ok(())
    }
}

impl GatewayReport {
    /// Of two reports of one gateway, the higher is the newer.
    pub fn rank(&self) -> i64 {
        self.heard.micros() + i64::from(!self.is_connected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_for_one_key_and_an_old_key_never_returns() {
        let (mut gateways, at) = (Gateways::default(), Timestamp::from_seconds);
        let invite = |token| GatewayChange::Invite { keyspace: None, token: [token; 32], expires: at(10) };
        let enrol =
            |token, key, now| GatewayChange::Enrol { token: [token; 32], key: [key; 32], now: at(now) };
        let adopt = |key| GatewayChange::Adopt { keyspace: Keyspaces::default(), key: [key; 32] };
        // Each change, whether it is made, and then which of the keys 1 and 2 get in.
        let steps = [
            (adopt(1), true, [true, true]),
            (invite(7), false, [true, true]),
            (GatewayChange::Revoke { even_if_unknown: false }, true, [false, false]),
            (adopt(1), false, [false, false]),
            (invite(7), true, [false, false]),
            (enrol(8, 2, 0), false, [false, false]),
            (enrol(7, 2, 10), false, [false, false]),
            (enrol(7, 2, 9), true, [false, true]),
            (enrol(7, 2, 99), true, [false, true]),
            (enrol(7, 1, 9), false, [false, true]),
            (adopt(1), false, [false, true]),
        ];
        for (step, (change, is_made, admitted)) in steps.into_iter().enumerate() {
            assert_eq!(gateways.apply("g".into(), change).is_ok(), is_made, "step {step}");
            assert_eq!([1, 2].map(|key| gateways.admits("g", [key; 32])), admitted, "step {step}");
        }
    }
}
