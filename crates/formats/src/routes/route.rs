//! One route, ready for use.

use std::collections::BTreeMap;
use std::fmt;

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
    pub(crate) zone: Option<crate::Zone>,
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

/// A name in which `*` stands for any characters, as the pieces between those.
#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) struct Glob(Vec<String>);

/// What becomes of fields, by their names.
pub(crate) struct Fields {
    pub(super) keep: Option<Vec<Glob>>,
    pub(super) drop: Vec<Glob>,
    pub(super) text: Vec<Glob>,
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
        self.is_keyed || !self.picks.is_empty() || self.has_stem()
    }

    /// Whether `metric` leads the names of JSON fields.
    #[inline]
    pub(crate) fn has_stem(&self) -> bool {
        self.metric.as_ref().is_some_and(|metric| self.format == Format::Json || !metric.is_constant())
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

impl From<String> for Glob {
    fn from(text: String) -> Self {
        Self(field_name(text).split('*').map(Into::into).collect())
    }
}

/// A field may be written as in a template.
pub(super) fn field_name(written: String) -> String {
    written.trim_matches(['{', '}']).strip_prefix("$.").map(Into::into).unwrap_or(written)
}

#[inline]
fn is_listed(globs: &[Glob], name: &str) -> bool {
    // Names are so short that calling `memcmp` costs more than comparing.
    let begins = |head: &str| head.bytes().eq(name.bytes().take(head.len()));
    let ends = |tail: &str| tail.bytes().rev().eq(name.bytes().rev().take(tail.len()));
    globs.iter().any(|glob| match &glob.0[..] {
        [head, middle @ .., tail] if begins(head) && ends(tail) => {
            let between = name.get(head.len()..name.len() - tail.len());
            between
                .and_then(|between| {
                    middle.iter().try_fold(between, |left, piece| Some(left.split_once(piece)?.1))
                })
                .is_some()
        }
        [whole] => begins(whole) && matches!(name.as_bytes().get(whole.len()), None | Some(b'.')),
        _ => false,
    })
}
