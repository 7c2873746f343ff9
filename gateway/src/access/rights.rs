//! What one client may publish and receive.

use std::sync::Arc;

use longhaul_formats::Routes;

use super::Password;
use super::devices::Entry;
use super::mosquitto::{Access, Rules};

const GATEWAYS_TOPICS: [&str; 3] = ["$SYS/", "$share/", "$sparkplug/"];

/// It holds the client's credentials too, so it differs once they do.
#[derive(PartialEq)]
pub(crate) struct Rights {
    pub(super) standing: Standing,
    /// If there is an ACL file.
    pub(super) rules: Option<Rules>,
}

#[derive(PartialEq)]
pub(super) enum Standing {
    Gateway,
    Anonymous,
    /// Of the password file.
    User(Arc<Password>),
    Device(Device),
}

pub(super) struct Device {
    pub(super) name: Box<str>,
    /// With none, it is known by its certificate alone.
    pub(super) entry: Option<Arc<Entry>>,
    /// They say whose a topic is.
    pub(super) routes: Arc<Routes>,
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.entry) == (&other.name, &other.entry)
    }
}

impl Rights {
    pub(crate) const ALL: Self = Self { standing: Standing::Gateway, rules: None };

    pub(crate) fn device_name(&self) -> Option<&str> {
        if let Standing::Device(device) = &self.standing { Some(&device.name) } else { None }
    }

    #[inline]
    pub(crate) fn may_read(&self, topic: &str) -> bool {
        self.verdict(Access::Read, topic)
            .unwrap_or_else(|| self.device().is_some_and(|own| own.owns(topic) == Some(true)))
    }

    /// `speakers` are the devices that the message has readings of, or would have. The error says why not.
    #[inline]
    pub(crate) fn check_write<'a>(
        &self,
        topic: &str,
        mut speakers: impl ExactSizeIterator<Item = &'a str>,
    ) -> Result<(), String> {
        if topic.starts_with('$')
            && self.standing != Standing::Gateway
            && GATEWAYS_TOPICS.iter().any(|own| topic.starts_with(own))
        {
            return Err("only the gateway publishes on this topic".into());
        }
        let (verdict, has_speakers) = (self.verdict(Access::Write, topic), speakers.len() > 0);
        if verdict == Some(false) {
            return Err("the ACL file does not let this client publish on this topic".into());
        }
        let Some(own @ Device { name, .. }) = self.device() else { return Ok(()) };
        if let Some(other) = speakers.find(|speaker| !own.may_be(speaker)) {
            return Err(format!("{name:?} may not publish as {other:?}: see `device add --publish-as`"));
        }
        match verdict.or_else(|| own.owns(topic)).unwrap_or(has_speakers) {
            true => Ok(()),
            false => {
                Err(format!("the topic is not one of {name:?}: a route or `broker.acl_file` can make it so"))
            }
        }
    }

    /// If it is held to its names. An ACL file alone governs a certificate that is not listed, as in Mosquitto.
    #[inline]
    fn device(&self) -> Option<&Device> {
        let Standing::Device(device) = &self.standing else { return None };
        Some(device).filter(|device| device.entry.is_some() || self.rules.is_none())
    }

    /// `None` if it is up to a device's names.
    #[inline]
    fn verdict(&self, access: Access, topic: &str) -> Option<bool> {
        let by_rules = self.rules.as_ref().and_then(|rules| rules.allow(access, topic));
        by_rules.or(self.device().is_none().then_some(self.rules.is_none()))
    }
}

impl Device {
    /// `None` if the topic is no one's.
    fn owns(&self, topic: &str) -> Option<bool> {
        if let Some(owner) = self.routes.find(topic).as_ref().and_then(|found| found.owner()) {
            return Some(self.may_be(&owner));
        }
        let first_level = topic.split('/').next().unwrap_or(topic);
        let is_under = |name: &str| topic.strip_prefix(name).is_some_and(|rest| rest.starts_with('/'));
        ((self.may_be(first_level) || is_under(&self.name)) && !self.routes.claims(first_level))
            .then_some(true)
    }

    fn may_be(&self, device: &str) -> bool {
        let covers = |pattern: &String| {
            pattern.strip_suffix('*').map_or(pattern == device, |prefix| device.starts_with(prefix))
        };
        device == &*self.name || self.entry.iter().flat_map(|entry| &entry.publishes_as).any(covers)
    }
}
