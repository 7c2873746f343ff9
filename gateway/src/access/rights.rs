//! What one client may publish and receive.

use std::sync::Arc;

use super::Password;
use super::devices::Entry;
use super::mosquitto::{Access, Rules};

/// It holds the client's credentials too, so it differs once they do.
#[derive(PartialEq)]
pub(crate) struct Rights {
    pub(super) standing: Standing,
    /// If there is an ACL file.
    pub(super) rules: Option<Rules>,
}

#[derive(PartialEq)]
pub(super) enum Standing {
    Anonymous,
    /// Of the password file.
    User(Arc<Password>),
    /// With no entry, it is known by its certificate alone.
    Device(Box<str>, Option<Arc<Entry>>),
}

impl Rights {
    /// Those of the gateway itself.
    pub(crate) const ALL: Self = Self { standing: Standing::Anonymous, rules: None };

    pub(crate) fn device(&self) -> Option<&str> {
        if let Standing::Device(name, _) = &self.standing { Some(name) } else { None }
    }

    #[inline]
    pub(crate) fn may_read(&self, topic: &str) -> bool {
        self.verdict(Access::Read, topic).unwrap_or_else(|| self.owns(topic))
    }

    /// `speakers` are the devices that the message has readings of, or would have. The error says why not.
    #[inline]
    pub(crate) fn check_write<'a>(
        &self,
        topic: &str,
        mut speakers: impl ExactSizeIterator<Item = &'a str>,
    ) -> Result<(), String> {
        if topic.starts_with('$')
            && ["$SYS/", "$share/", "$sparkplug/"].iter().any(|own| topic.starts_with(own))
        {
            return Err("only the gateway publishes on this topic".into());
        }
        let name = self.device().unwrap_or_default();
        match self.verdict(Access::Write, topic) {
            Some(true) => Ok(()),
            Some(false) => Err("the ACL file does not let this client publish on this topic".into()),
            None if speakers.len() == 0 && !self.owns(topic) => Err(format!(
                "neither of the topic's first two levels is a name of {name:?}: see `broker.acl_file`"
            )),
            None => match speakers.find(|&device| {
                !self.any_name(|name, is_stem| device.starts_with(name) && (is_stem || device == name))
            }) {
                Some(device) => {
                    Err(format!("{name:?} may not publish as {device:?}: see `device add --publish-as`"))
                }
                None => Ok(()),
            },
        }
    }

    /// `None` if it is up to a device's names.
    #[inline]
    fn verdict(&self, access: Access, topic: &str) -> Option<bool> {
        match (&self.rules, &self.standing) {
            (None, Standing::Device(..)) => None,
            (None, _) => Some(true),
            (Some(rules), Standing::Device(_, Some(_))) => rules.allow(access, topic),
            (Some(rules), _) => Some(rules.allow(access, topic) == Some(true)),
        }
    }

    /// Nearly all devices have their name first or second in their topics. Deeper down, it may be another's metric.
    fn owns(&self, topic: &str) -> bool {
        let mut starts = [topic].into_iter().chain(topic.split_once('/').map(|(_, rest)| rest));
        starts.any(|start| {
            self.any_name(|name, is_stem| {
                start
                    .strip_prefix(name)
                    .is_some_and(|rest| is_stem || rest.is_empty() || rest.starts_with('/'))
            })
        })
    }

    /// `fits` also gets whether the name stands for all that begin with it.
    fn any_name(&self, fits: impl Fn(&str, bool) -> bool) -> bool {
        let Standing::Device(name, entry) = &self.standing else { return false };
        let mut others = entry.iter().flat_map(|entry| &entry.publishes_as);
        fits(name, false)
            || others.any(|other| {
                other.strip_suffix('*').map_or_else(|| fits(other, false), |stem| fits(stem, true))
            })
    }
}
