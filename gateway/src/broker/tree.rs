//! All subscriptions, by the levels of their filters.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::NonZeroU32;

use foldhash::HashMap;
use longhaul_mqtt::{QoS, topic};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Subscription {
    pub(super) qos: QoS,
    pub(super) no_local: bool,
    pub(super) retain_as_published: bool,
    pub(super) id: Option<NonZeroU32>,
}

/// A filter as a client writes it, which may be `$share/GROUP/FILTER`.
#[derive(Clone, Copy)]
pub(super) struct Filter<'a> {
    pub(super) group: Option<&'a str>,
    pub(super) levels: &'a str,
}

#[derive(Default)]
pub(super) struct Node {
    children: HashMap<Box<str>, Node>,
    /// By the session's slot.
    pub(super) subscribers: Vec<(usize, Subscription)>,
    pub(super) groups: BTreeMap<Box<str>, Group>,
}

#[derive(Default)]
pub(super) struct Group {
    pub(super) members: Vec<(usize, Subscription)>,
    /// Whose turn it is.
    pub(super) next: Cell<usize>,
}

impl<'a> Filter<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let filter = match text.strip_prefix("$share/") {
            Some(shared) => {
                let (group, levels) = shared.split_once('/').filter(|(group, _)| topic::is_name(group))?;
                Self { group: Some(group), levels }
            }
            None => Self { group: None, levels: text },
        };
        topic::is_filter(filter.levels).then_some(filter)
    }
}

impl Node {
    pub(super) fn is_empty(&self) -> bool {
        self.children.is_empty() && self.subscribers.is_empty() && self.groups.is_empty()
    }

    /// `None` takes the session's subscription away.
    pub(super) fn set(&mut self, filter: Filter<'_>, slot: usize, subscription: Option<Subscription>) {
        self.set_under(filter.levels.split('/'), filter.group, slot, subscription);
    }

    pub(super) fn group(&self, filter: Filter<'_>) -> Option<&Group> {
        filter
            .levels
            .split('/')
            .try_fold(self, |node, level| node.children.get(level))?
            .groups
            .get(filter.group?)
    }

    /// Visits each node whose filter matches.
    #[inline]
    pub(super) fn visit(&self, topic: &str, visit: &mut impl FnMut(&Self)) {
        self.visit_under(Some(topic), !topic.starts_with('$'), visit);
    }

    fn set_under<'a>(
        &mut self,
        mut levels: impl Iterator<Item = &'a str>,
        group: Option<&str>,
        slot: usize,
        subscription: Option<Subscription>,
    ) {
        if let Some(level) = levels.next() {
            let child = self.children.entry(level.into()).or_default();
            child.set_under(levels, group, slot, subscription);
            if child.is_empty() {
                self.children.remove(level);
            }
            return;
        }
        let list = group
            .map_or(&mut self.subscribers, |group| &mut self.groups.entry(group.into()).or_default().members);
        let places = list.partition_point(|&(other, _)| other < slot)
            ..list.partition_point(|&(other, _)| other <= slot);
        list.splice(places, subscription.map(|subscription| (slot, subscription)));
        if let Some(group) = group.filter(|_| list.is_empty()) {
            self.groups.remove(group);
        }
    }

    fn visit_under(&self, rest: Option<&str>, takes_wildcards: bool, visit: &mut impl FnMut(&Self)) {
        let wildcard = |name| self.children.get(name).filter(|_| takes_wildcards);
        wildcard("#").map(&mut *visit);
        let Some(rest) = rest else { return visit(self) };
        let (level, rest) = rest.split_once('/').map_or((rest, None), |(level, rest)| (level, Some(rest)));
        for child in [wildcard("+"), self.children.get(level)].into_iter().flatten() {
            child.visit_under(rest, true, visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_finds_what_matching_each_filter_would_and_shrinks_to_nothing() {
        let random = &mut fastrand::Rng::with_seed(1);
        let mut path = |levels: &[&str]| {
            Vec::from_iter((0..random.usize(1..5)).map(|_| *random.choice(levels).unwrap())).join("/")
        };
        let mut filters = Vec::from_iter((0..400).map(|_| path(&["a", "b", "", "$c", "+", "#"])));
        filters.retain(|filter| topic::is_filter(filter));
        let (mut tree, subscription) = (
            Node::default(),
            Subscription { qos: QoS::AtMostOnce, no_local: false, retain_as_published: false, id: None },
        );
        for (slot, filter) in filters.iter().enumerate() {
            tree.set(Filter::parse(filter).unwrap(), slot, Some(subscription));
        }
        for topic in (0..2000).map(|_| path(&["a", "b", "", "$c"])) {
            let mut found = Vec::new();
            tree.visit(&topic, &mut |node| found.extend(node.subscribers.iter().map(|&(slot, _)| slot)));
            found.sort_unstable();
            let expected = (0..filters.len()).filter(|&slot| topic::matches(&filters[slot], &topic));
            assert_eq!(found, Vec::from_iter(expected), "{topic}");
        }
        filters
            .iter()
            .enumerate()
            .for_each(|(slot, filter)| tree.set(Filter::parse(filter).unwrap(), slot, None));
        assert!(tree.is_empty());
    }
}
