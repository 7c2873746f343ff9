//! Sparkplug B. A birth gives each metric's name, alias and type, and data may then carry only the alias.
//!
//! ```text
//! spBv1.0/GROUP/KIND/NODE[/DEVICE]
//! ```

mod schema;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use longhaul_core::{MAX_NAME_BYTES, Value};
use prost::Message;

use crate::reader::Reader;
use crate::{MAX_DEPTH, Notice, PayloadError, time};
use schema::{Content, Metric, Payload};

/// Births are retained under this and their own topic, as Sparkplug asks of a broker that knows it.
pub const BIRTHS_TOPIC: &str = "$sparkplug/certificates/";
/// Of all births together, each of which counts as one too.
const MAX_KNOWN_METRICS: usize = 250_000;
const MAX_UNANSWERED: usize = 10_000;
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);
const NO_BIRTH: &str = "no birth has told of it. A rebirth was asked for";

/// What is known of edge nodes and their devices, by `GROUP/NODE[/DEVICE]`.
#[derive(Default)]
pub(crate) struct Births {
    known: BTreeMap<String, Birth>,
    metrics: usize,
    /// When a node was last asked for a rebirth.
    asked: HashMap<String, Instant>,
}

#[derive(Default)]
pub(crate) struct Birth {
    aliases: HashMap<u64, (Box<str>, Option<u32>)>,
    types: HashMap<Box<str>, u32>,
    /// `bdSeq`, which a death repeats.
    number: Option<i64>,
    has_died: bool,
}

/// What a message changes, once its sender has proved to be allowed to.
pub(crate) enum Lesson {
    Birth(Birth),
    Death(Option<i64>),
    BirthMissed,
}

struct Address<'a> {
    group: &'a str,
    kind: &'a str,
    node: &'a str,
    key: String,
}

impl<'a> Address<'a> {
    fn of(topic: &'a str) -> Option<Self> {
        let (group, rest) = topic.strip_prefix("spBv1.0/")?.split_once('/')?;
        let (kind, rest) = rest.split_once('/')?;
        Some(Self { group, kind, node: rest.split('/').next()?, key: [group, "/", rest].concat() })
    }
}

pub(crate) fn read(
    reader: &mut Reader<'_>,
    topic: &str,
    payload: &[u8],
    name: &mut String,
    births: &Births,
) -> Result<(), PayloadError> {
    let address = Address::of(topic).ok_or_else(|| reader.misfit("expected spBv1.0/GROUP/KIND/NODE"))?;
    let [is_birth, is_data] = ["BIRTH", "DATA"].map(|kind| address.kind.get(1..) == Some(kind));
    reader.message.remark = (!is_birth && !is_data).then_some("only births and data hold readings");
    if crate::scalar::is_absent(payload) || !(is_birth || is_data || address.kind.ends_with("DEATH")) {
        return Ok(());
    }
    reader.name_device(|_| None)?;
    let payload = Payload::decode(Bytes::copy_from_slice(payload)).map_err(broken)?;
    let known = births.known.get(&address.key);
    let mut metrics = Metrics {
        reader,
        // Its next birth may have given the aliases to other metrics.
        known: known.filter(|birth| is_data && !birth.has_died),
        told: (!is_data).then(Birth::default),
        are_stored: is_birth || is_data,
        misses_birth: is_data && known.is_none_or(|birth| birth.has_died),
    };
    name.clear();
    metrics.read(payload.metrics, payload.timestamp, name, 0)?;
    let lesson = match metrics.told {
        Some(birth) if !is_birth => Some(Lesson::Death(birth.number)),
        Some(birth) if births.metrics + birth.size() > MAX_KNOWN_METRICS + known.map_or(0, Birth::size) => {
            let problem = format_args!(
                "births have told of over {MAX_KNOWN_METRICS} metrics, so this one is forgotten"
            );
            metrics.reader.message.note_problem(problem);
            known.is_some().then(|| Lesson::Birth(Birth::default()))
        }
        Some(birth) => Some(Lesson::Birth(birth)),
        None => metrics.misses_birth.then_some(Lesson::BirthMissed),
    };
    reader.message.lesson = lesson.map(Box::new);
    Ok(())
}

struct Metrics<'a, 'r> {
    reader: &'a mut Reader<'r>,
    known: Option<&'a Birth>,
    told: Option<Birth>,
    are_stored: bool,
    misses_birth: bool,
}

impl Metrics<'_, '_> {
    /// `name` holds what the names begin with: a template's members are `INSTANCE/MEMBER`.
    fn read(
        &mut self,
        metrics: Vec<Bytes>,
        millis: Option<u64>,
        name: &mut String,
        depth: usize,
    ) -> Result<(), PayloadError> {
        if depth == MAX_DEPTH {
            return Err(PayloadError::OverLimit(MAX_DEPTH, "levels of nesting"));
        }
        let stem = name.clone();
        for metric in metrics {
            name.clone_from(&stem);
            let metric = match Metric::decode(metric) {
                Ok(metric) => metric,
                Err(error) => {
                    self.reader.message.note_problem(broken(error));
                    continue;
                }
            };
            let Some(datatype) = self.identify(&metric, name) else { continue };
            let millis = metric.timestamp.or(millis);
            match metric.content {
                Some(Content::Template(template)) if template.is_definition => {}
                Some(Content::Template(template)) => {
                    name.push('/');
                    self.read(template.metrics, millis, name, depth + 1)?;
                }
                Some(content) if !metric.is_null && !metric.is_transient => {
                    self.store(name, &content, datatype, millis)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Completes the metric's name, and returns its type if that is known. `None` if the name is not.
    fn identify(&mut self, metric: &Metric, name: &mut String) -> Option<Option<u32>> {
        let Some(own) = metric.name.as_ref().filter(|own| !own.is_empty()) else {
            let Some((whole, datatype)) =
                self.known.zip(metric.alias).and_then(|(birth, alias)| birth.aliases.get(&alias))
            else {
                self.misses_birth = true;
                let alias =
                    metric.alias.map_or("a metric with no name".into(), |alias| format!("the alias {alias}"));
                self.reader.message.note_problem(format_args!("{alias}: {NO_BIRTH}"));
                return None;
            };
            name.replace_range(.., whole);
            return Some(metric.datatype.or(*datatype));
        };
        name.push_str(own);
        name.truncate(name.ceil_char_boundary(MAX_NAME_BYTES + 1));
        if let Some(birth) = &mut self.told {
            birth.aliases.extend(metric.alias.map(|alias| (alias, (name.as_str().into(), metric.datatype))));
            birth.types.extend(metric.datatype.map(|datatype| (name.as_str().into(), datatype)));
        }
        Some(metric.datatype.or_else(|| self.known?.types.get(name.as_str()).copied()))
    }

    fn store(
        &mut self,
        name: &str,
        content: &Content,
        datatype: Option<u32>,
        millis: Option<u64>,
    ) -> Result<(), PayloadError> {
        let (reader, value) = (&mut *self.reader, content.value(datatype));
        if let (Some(birth), "bdSeq", Ok(Ok(Value::Int(number)))) = (&mut self.told, name, value) {
            birth.number = Some(number);
        }
        if !self.are_stored || !reader.route.fields.wants(name) {
            return Ok(());
        }
        let time =
            millis.map(|millis| time::in_range(millis.saturating_mul(1000).try_into().unwrap_or(i64::MAX)));
        match (value, time.transpose()) {
            (Err(problem), _) => {
                self.misses_birth |= problem == NO_BIRTH;
                reader.message.note_bad_field(name, problem);
            }
            (_, Err(error)) => reader.message.note_bad_field(name, error),
            (Ok(value), Ok(time)) => {
                reader.message.push_field(name, value)?;
                reader.message.end_value(reader.if_set(time), 0, reader.options);
            }
        }
        Ok(())
    }
}

impl Birth {
    fn size(&self) -> usize {
        1 + self.types.len().max(self.aliases.len())
    }
}

impl Births {
    pub(crate) fn learn(
        &mut self,
        topic: &str,
        payload: &[u8],
        lesson: Lesson,
        now: Instant,
    ) -> Option<Notice> {
        let Address { group, node, key, .. } = Address::of(topic)?;
        match lesson {
            Lesson::Birth(birth) => {
                self.bury_devices_of(&key);
                self.metrics += birth.size();
                self.metrics -= self.known.insert(key, birth).as_ref().map_or(0, Birth::size);
                Some(Notice {
                    topic: [BIRTHS_TOPIC, topic].concat(),
                    payload: payload.into(),
                    is_retained: true,
                })
            }
            Lesson::Death(number) => {
                // The will of an older connection may come after the birth of a newer one.
                self.known.get_mut(&key).filter(|birth| birth.number == number)?.has_died = true;
                self.bury_devices_of(&key);
                None
            }
            Lesson::BirthMissed => {
                let topic = format!("spBv1.0/{group}/NCMD/{node}");
                if self.asked.get(&topic).is_some_and(|&asked| now - asked < ASK_AGAIN_AFTER) {
                    return None;
                }
                if self.asked.len() >= MAX_UNANSWERED {
                    self.asked.clear();
                }
                self.asked.insert(topic.clone(), now);
                Some(Notice { topic, payload: rebirth_request(), is_retained: false })
            }
        }
    }

    /// A node's devices die with it, and are born again after it.
    fn bury_devices_of(&mut self, key: &str) {
        // `0` follows `/`.
        self.known
            .range_mut(format!("{key}/")..format!("{key}0"))
            .for_each(|(_, birth)| birth.has_died = true);
    }
}

fn rebirth_request() -> Vec<u8> {
    let timestamp = jiff::Timestamp::now().as_millisecond().try_into().ok();
    let (name, datatype, content) =
        (Some("Node Control/Rebirth".into()), Some(schema::BOOLEAN), Some(Content::Boolean(true)));
    let metric = Metric { name, timestamp, datatype, content, ..Metric::default() };
    Payload { timestamp, metrics: vec![metric.encode_to_vec().into()] }.encode_to_vec()
}

fn broken(error: prost::DecodeError) -> PayloadError {
    PayloadError::Shape(format!("the payload is not Sparkplug B: {error}"))
}
