//! One route, ready for use.

use std::collections::BTreeMap;
use std::fmt;

use jiff::tz::TimeZone;
use longhaul_core::{KeyspaceName, Value};
use serde::Deserialize;

use super::pattern::Pattern;
use super::template::Template;
use crate::WriteOptions;
use crate::scalar::{self, Scalar, Unstorable};

pub struct Route {
    /// Where it was written, such as `routes[2]`.
    pub(super) origin: String,
    pub(super) topic: String,
    pub(super) pattern: Pattern,
    pub(super) format: Format,
    pub keyspace: KeyspaceName,
    pub options: WriteOptions,
    pub(crate) prefix: String,
    /// The first that can be filled in counts.
    pub(crate) device: Vec<Template>,
    pub(crate) metric: Option<Template>,
    pub(crate) join: Option<String>,
    pub(crate) time: Vec<String>,
    pub(crate) zone: Option<TimeZone>,
    pub(crate) roots: Vec<String>,
    pub(crate) when: BTreeMap<String, Vec<String>>,
    pub(crate) fields: Fields,
    pub(crate) hint: Option<String>,
    pub(crate) is_exact: bool,
    /// The JSON fields that it goes by. They are no metrics.
    pub(crate) picks: Vec<String>,
    /// Whether a payload's top-level keys are devices.
    pub(crate) is_keyed: bool,
    /// Whether each JSON field is stored as it comes.
    pub(crate) is_plain: bool,
    /// The place of the route whose readings these repeat.
    pub(super) repeats: Option<usize>,
    pub(super) is_repeated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    #[default]
    Json,
    Bare,
    JsonOrBare,
    Postcard,
    Senml,
    Influx,
    SparkplugB,
    Ignore,
}

/// What becomes of fields, by their names. In each list, `*` stands for any characters.
pub(crate) struct Fields {
    pub(super) keep: Option<Vec<String>>,
    pub(super) drop: Vec<String>,
    pub(super) text: Vec<String>,
    /// `None` is a word for having no value.
    pub(super) words: Vec<(String, Option<bool>)>,
}

impl Route {
    /// Whether its messages are plain broker traffic.
    pub fn ignores(&self) -> bool {
        self.format == Format::Ignore
    }

    /// Whether each JSON object names its own device or metrics.
    #[inline]
    pub(crate) fn looks_ahead(&self) -> bool {
        self.is_keyed || !self.picks.is_empty() || (self.metric.is_some() && self.format == Format::Json)
    }

    /// The name of a JSON field, counted from the root that it lies under.
    pub(crate) fn under_root<'a>(&self, path: &'a str) -> Option<&'a str> {
        let under = |root: &String| match path.strip_prefix(root.as_str())? {
            rest if root.is_empty() || rest.is_empty() => Some(rest),
            rest => rest.strip_prefix('.'),
        };
        if self.roots.is_empty() { Some(path) } else { self.roots.iter().find_map(under) }
    }

    /// Whether a JSON object or array may hold a metric or the time.
    pub(crate) fn leads_on(&self, path: &str) -> bool {
        self.under_root(path).is_some()
            || self.roots.iter().chain(&self.time).any(|deeper| deeper.starts_with(path))
    }

    /// Reads text as what it stands for, in a format that has no types to trust.
    #[inline]
    pub(crate) fn refine<'a>(&self, name: &str, value: Scalar<'a>) -> Scalar<'a> {
        let Ok(Value::Text(text)) = value else { return value };
        match self.fields.words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())) {
            _ if self.fields.is_text(name) => value,
            Some((_, meaning)) => meaning.map(Value::Bool).ok_or(Unstorable::Absent),
            None if self.is_exact => value,
            None => scalar::from_quoted(text),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.topic, self.origin)
    }
}

impl Fields {
    #[inline]
    pub(crate) fn wants(&self, name: &str) -> bool {
        self.keep.as_ref().is_none_or(|keep| is_listed(keep, name)) && !is_listed(&self.drop, name)
    }

    pub(crate) fn is_text(&self, name: &str) -> bool {
        is_listed(&self.text, name)
    }
}

fn is_listed(globs: &[String], name: &str) -> bool {
    globs.iter().any(|glob| {
        let Some((head, rest)) = glob.split_once('*') else { return glob == name };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let between = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail));
        between.is_some_and(|between| {
            middle.split('*').try_fold(between, |left, piece| Some(left.split_once(piece)?.1)).is_some()
        })
    })
}
