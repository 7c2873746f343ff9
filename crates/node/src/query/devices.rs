//! A query's devices, in order of name.

use std::collections::VecDeque;

use longhaul_backend::Error;
use longhaul_core::{DeviceId, DeviceQuery, Devices};

use crate::caller::Target;

const FIRST_LIST_NAMES: usize = 64;
const MOST_LIST_NAMES: usize = 8192;

pub(super) struct DeviceList<'a> {
    target: &'a Target,
    fetched: VecDeque<DeviceId>,
    /// For the names after those, if there may be any.
    query: Option<DeviceQuery>,
}

impl<'a> DeviceList<'a> {
    pub(super) fn new(target: &'a Target, devices: &Devices, first: &str) -> Self {
        match devices {
            Devices::Named(named) => Self {
                target,
                fetched: named.iter().filter(|device| &***device >= first).cloned().collect(),
                query: None,
            },
            Devices::Prefix(prefix) => Self {
                target,
                fetched: VecDeque::new(),
                query: Some(DeviceQuery {
                    prefix: prefix.clone(),
                    first: first.into(),
                    limit: FIRST_LIST_NAMES,
                }),
            },
        }
    }

    /// Up to `count` that are wanted, perhaps none, and the name after all that were looked at. `None` at the end.
    pub(super) async fn take(
        &mut self,
        count: usize,
        is_wanted: impl Fn(&DeviceId) -> bool,
    ) -> Result<Option<(Vec<DeviceId>, String)>, Error> {
        if let Some(query) = self.query.take_if(|_| self.fetched.is_empty()) {
            let Target { node, keyspace, level } = self.target;
            self.fetched = node.backend.devices(keyspace, *level, query.clone()).await?.into();
            let last = self.fetched.get(query.limit - 1);
            self.query = last.map(|last| DeviceQuery {
                first: name_after(last),
                limit: MOST_LIST_NAMES.min(4 * query.limit),
                ..query
            });
        }
        let (mut taken, mut last) = (Vec::new(), None);
        while taken.len() < count
            && let Some(device) = self.fetched.pop_front()
        {
            taken.extend(is_wanted(&device).then(|| device.clone()));
            last = Some(device);
        }
        Ok(last.map(|last| (taken, name_after(&last))))
    }
}

/// The first text that sorts after a name.
pub(super) fn name_after(name: &str) -> String {
    format!("{name}\0")
}
