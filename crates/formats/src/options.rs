//! What a device may ask for with each write.

use longhaul_core::{Consistency, Ttl};
use serde::Deserialize;

use crate::excerpt;

/// What a PUBACK stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ack {
    /// Synced to the gateway's disk.
    #[default]
    Gateway,
    /// Stored in the cluster, at the write's level.
    Cluster,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteOptions {
    pub consistency: Consistency,
    /// `None` takes the keyspace's.
    pub ttl: Option<Ttl>,
    pub ack: Ack,
}

impl WriteOptions {
    /// Sets the option that `name` stands for, if any. The error is a sentence for the sender.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let invalid = |error: &dyn std::fmt::Display| format!("{name} is {}: {error}", excerpt(value));
        match Self::canonical(name) {
            Some("consistency") => self.consistency = value.parse().map_err(|error| invalid(&error))?,
            Some("ttl") => self.ttl = Some(value.parse().map_err(|error| invalid(&error))?),
            Some(_) if value.trim().eq_ignore_ascii_case("gateway") => self.ack = Ack::Gateway,
            Some(_) if value.trim().eq_ignore_ascii_case("cluster") => self.ack = Ack::Cluster,
            Some(_) => return Err(invalid(&"use gateway or cluster")),
            None => {}
        }
        Ok(())
    }

    /// In any letter case, or a capital would silently weaken a write.
    pub(crate) fn canonical(name: &str) -> Option<&'static str> {
        ["consistency", "ttl", "ack"].into_iter().find(|option| option.eq_ignore_ascii_case(name))
    }
}
