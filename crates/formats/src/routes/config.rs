//! Routes as they are written, in the gateway's config and in presets alike.

use std::collections::BTreeMap;
use std::fmt::Display;

use longhaul_core::{Consistency, KeyspaceName, Ttl};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::pattern::Pattern;
use super::route::{Fields, Format, Glob, Route, field_name};
use super::template::Template;
use crate::{Ack, WriteOptions};

/// Each message tries them in turn.
const MAX_ROUTES: usize = 1000;
/// What `[defaults]` may set for all routes.
const DEFAULT_KEYS: [&str; 5] = ["consistency", "ttl", "ack", "zone", "prefix"];
/// The keys that hold a list, for which one value may stand.
const LIST_KEYS: [&str; 9] = ["device", "time", "root", "keep", "drop", "text", "true", "false", "null"];

macro_rules! presets {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*] };
}

const PRESETS: [(&str, &str); 15] = presets!(
    "esphome" "home_assistant" "owntracks" "rtl_433" "senml" "shelly_gen1" "shelly_gen2" "sparkplug_b" "tasmota"
    "telegraf" "the_things_stack" "thin_edge" "thingsboard" "victron_venus" "zigbee2mqtt"
);

pub fn preset_names() -> Vec<String> {
    PRESETS.map(|(name, _)| name.into()).into()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoutesConfig {
    /// The gateway's.
    pub name: String,
    pub keyspace: KeyspaceName,
    pub defaults: Table,
    pub presets: Vec<String>,
    pub routes: Vec<Table>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{key}`: {problem}")]
pub struct RouteError {
    pub key: String,
    pub problem: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    topic: String,
    format: Format,
    device: Option<Vec<String>>,
    metric: Option<String>,
    join: Option<String>,
    prefix: String,
    time: Option<Vec<String>>,
    zone: Option<String>,
    root: Vec<String>,
    when: BTreeMap<String, Value>,
    keep: Option<Vec<Glob>>,
    drop: Vec<Glob>,
    text: Vec<Glob>,
    r#true: Vec<String>,
    r#false: Vec<String>,
    null: Vec<String>,
    exact: bool,
    repeats: Option<String>,
    hint: Option<String>,
    keyspace: Option<KeyspaceName>,
    consistency: Consistency,
    ttl: Option<Ttl>,
    ack: Ack,
}

/// A route's keys, where they were written, and what to call it.
struct Draft {
    table: Table,
    key: String,
    origin: String,
}

impl RouteError {
    fn new(key: impl Display, problem: impl Display) -> Self {
        Self { key: key.to_string(), problem: problem.to_string() }
    }
}

impl RoutesConfig {
    /// In the order in which they are tried.
    pub(super) fn compile(&self) -> Result<Vec<Route>, RouteError> {
        if let Some(key) = self.defaults.keys().find(|key| !DEFAULT_KEYS.contains(&key.as_str())) {
            let problem = format_args!("unknown field `{key}`, expected one of {}", DEFAULT_KEYS.join(", "));
            return Err(RouteError::new(format_args!("defaults.{key}"), problem));
        } else if self.routes.len() > MAX_ROUTES {
            return Err(RouteError::new("routes", format_args!("there are over {MAX_ROUTES}: use captures")));
        }
        let built_in = |table| Draft { table, key: "defaults".into(), origin: "built in".into() };
        let mut sensors =
            Vec::from_iter(tables_of(include_str!("../../presets/built_in.toml")).map(built_in));
        // Firmware cannot change its topic, so no route may take that away.
        let mut drafts = vec![sensors.remove(0)];
        let mut presets = Vec::new();
        for (place, table) in self.routes.iter().enumerate() {
            let (mut table, key) = (table.clone(), format!("routes[{place}]"));
            match table.remove("preset") {
                Some(name) => presets.push((name.as_str().unwrap_or_default().to_owned(), table, key)),
                None if drafts.iter().any(|earlier| {
                    earlier.table.get("topic").is_some_and(|topic| table.get("topic") == Some(topic))
                }) =>
                {
                    return Err(RouteError::new(
                        key + ".topic",
                        "an earlier route has this topic, and only the first that matches counts",
                    ));
                }
                None => drafts.push(Draft { table, origin: key.clone(), key }),
            }
        }
        drafts.extend(sensors);
        let own_count = drafts.len();
        presets.extend(self.presets.iter().map(|name| (name.clone(), Table::new(), "presets".into())));
        for (name, changes, key) in presets {
            drafts.extend(preset(&name, &changes, &key)?);
        }
        let mut routes = drafts.into_iter().map(|draft| self.route(draft)).collect::<Result<Vec<_>, _>>()?;
        // So the order of `presets` does not matter.
        routes[own_count..].sort_by_key(|(route, _)| route.pattern.begins_with_wildcard());
        for place in 0..routes.len() {
            let Some((topic, key)) = routes[place].1.take() else { continue };
            let first =
                routes.iter().position(|(route, _)| route.topic == topic).filter(|&first| first != place);
            let first = first.ok_or_else(|| RouteError::new(key, "no other route has this `topic`"))?;
            (routes[place].0.repeats, routes[first].0.is_repeated) = (Some(first), true);
        }
        Ok(routes.into_iter().map(|(route, _)| route).collect())
    }

    /// With the topic that it repeats, and the key that says so.
    fn route(
        &self,
        Draft { table, key, origin }: Draft,
    ) -> Result<(Route, Option<(String, String)>), RouteError> {
        let mut merged = self.defaults.clone();
        merged.extend(table);
        let written: Written = parse(listed(merged), &key)?;
        let refuse =
            |field: &str, problem: &dyn Display| RouteError::new(format_args!("{key}.{field}"), problem);
        let pattern = Pattern::parse(&written.topic).map_err(|problem| refuse("topic", &problem))?;
        let has_capture = |name: &str| pattern.names.iter().any(|capture| capture == name);
        let template = |field: &str, text: &str| {
            Template::parse(text, &pattern.names, &self.name).map_err(|problem| refuse(field, &problem))
        };
        let (format, is_json) = (written.format, matches!(written.format, Format::Json | Format::JsonOrBare));
        let usual: &[&str] = match format {
            Format::Influx => &["{$.device}", "{$.host}"],
            Format::Senml => &["{$.bn}"],
            _ => &[],
        };
        let usual = usual.iter().copied().chain(has_capture("device").then_some("{device}")).map(Into::into);
        let device = written.device.unwrap_or_else(|| usual.collect());
        let device = device.iter().map(|text| template("device", text)).collect::<Result<Vec<_>, _>>()?;
        let metric = written.metric.as_deref().or(has_capture("metric").then_some("{metric}"));
        let metric = metric.map(|text| template("metric", text)).transpose()?;
        let is_bare = matches!(format, Format::Bare | Format::JsonOrBare);
        let misplaced = [
            ("time", written.time.is_some() && !is_json),
            ("root", !written.root.is_empty() && !is_json),
            ("when", !written.when.is_empty() && !is_json),
            ("metric", written.metric.is_some() && !is_json && !is_bare),
            ("device", device.iter().any(Template::has_key) && !is_json),
        ];
        if let Some((field, _)) = misplaced.into_iter().find(|&(_, is_misplaced)| is_misplaced) {
            return Err(refuse(field, &"this format has no use for that: remove it, or use `json`"));
        } else if device.is_empty() && format != Format::Ignore {
            return Err(refuse(
                "device",
                &"say where the device comes from, or capture {device} in the topic",
            ));
        } else if metric.is_none() && is_bare {
            return Err(refuse("metric", &"say what the value is called, or capture {metric} in the topic"));
        }
        let prefix = written.prefix.replace("{gateway}", &self.name);
        if prefix.contains(['{', '}']) {
            return Err(refuse("prefix", &"only {gateway} may stand in it. Captures go into `device`"));
        }
        let zone = written
            .zone
            .map(|zone| zone.parse().map_err(|error| refuse("zone", &format!("{zone:?} is {error}"))));
        let mut when = BTreeMap::new();
        written
            .when
            .into_iter()
            .for_each(|(field, values)| add_condition(&mut when, field_name(field), values));
        let picks = device.iter().chain(&metric).flat_map(Template::fields).map(Into::into);
        let words = [(written.r#true, Some(true)), (written.r#false, Some(false)), (written.null, None)];
        let words =
            words.into_iter().flat_map(|(words, meaning)| words.into_iter().map(move |word| (word, meaning)));
        let fields =
            Fields { keep: written.keep, drop: written.drop, text: written.text, words: words.collect() };
        let is_untouched = fields.keep.is_none() && fields.drop.is_empty() && fields.words.is_empty();
        let mut route = Route {
            origin,
            topic: written.topic,
            format,
            keyspace: written.keyspace.unwrap_or_else(|| self.keyspace.clone()),
            options: WriteOptions { consistency: written.consistency, ttl: written.ttl, ack: written.ack },
            prefix,
            join: written.join,
            time: written.time.map_or(["ts", "time", "timestamp"].map(Into::into).into(), field_names),
            zone: zone.transpose()?,
            hint: written.hint,
            is_exact: written.exact,
            picks: picks.chain(when.keys().cloned()).collect(),
            is_keyed: device.iter().any(Template::has_key),
            is_plain: written.exact && is_untouched && written.root.is_empty(),
            repeats: None,
            is_repeated: false,
            roots: field_names(written.root),
            pattern,
            device,
            metric,
            when,
            fields,
        };
        route.is_plain &= !route.looks_ahead();
        Ok((route, written.repeats.map(|topic| (topic, format!("{key}.repeats")))))
    }
}

/// A preset's routes with an operator's changes. `drop` and `text` add to the preset's, and other keys replace.
fn preset(name: &str, changes: &Table, key: &str) -> Result<Vec<Draft>, RouteError> {
    let (name, text) =
        PRESETS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
            RouteError::new(
                key,
                format_args!("there is no preset {name:?}. There are {}", preset_names().join(", ")),
            )
        })?;
    if let Some(own) = ["topic", "format"].into_iter().find(|own| changes.contains_key(*own)) {
        let problem = "a preset's routes each have their own: copy them into the config to change it";
        return Err(RouteError::new(format_args!("{key}.{own}"), problem));
    }
    let change = |mut table: Table| {
        for (field, mut value) in changes.clone() {
            if let Some(own) = table.remove(&field).filter(|_| matches!(&*field, "drop" | "text")) {
                value = [list_of(own), list_of(value)].concat().into();
            }
            table.insert(field, value);
        }
        Draft { table, key: key.into(), origin: format!("preset {name}") }
    };
    Ok(tables_of(text).map(change).collect())
}

fn tables_of(file: &str) -> impl Iterator<Item = Table> {
    toml::from_str::<RoutesConfig>(file).expect("tests read each preset").routes.into_iter()
}

/// TOML reads `a.b = 1` as a table in a table.
fn add_condition(when: &mut BTreeMap<String, Vec<String>>, field: String, values: Value) {
    let as_text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    match values {
        Value::Table(inner) => {
            inner.into_iter().for_each(|(key, values)| add_condition(when, format!("{field}.{key}"), values))
        }
        values => _ = when.insert(field, list_of(values).into_iter().map(as_text).collect()),
    }
}

fn field_names(written: Vec<String>) -> Vec<String> {
    written.into_iter().map(field_name).collect()
}

fn list_of(value: Value) -> Vec<Value> {
    if let Value::Array(list) = value { list } else { vec![value] }
}

fn listed(table: Table) -> Table {
    let list = |(key, value): (String, Value)| {
        let value = if LIST_KEYS.contains(&key.as_str()) { list_of(value).into() } else { value };
        (key, value)
    };
    table.into_iter().map(list).collect()
}

fn parse<T: DeserializeOwned>(table: Table, key: &str) -> Result<T, RouteError> {
    serde_path_to_error::deserialize(table)
        .map_err(|error| RouteError::new(format_args!("{key}.{}", error.path()), error.inner().message()))
}
