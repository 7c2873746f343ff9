//! SenML in JSON, by RFC 8428. A base name that the route uses is the device, and the name is the metric.

use jiter::{Jiter, Peek};
use longhaul_core::{MAX_NAME_BYTES, MICROS_PER_SECOND, Value};

use crate::reader::Reader;
use crate::scalar::{self, Scalar, Unstorable};
use crate::{PayloadError, excerpt, time};

const NOT_A_PACK: &str = "expected a SenML pack, which is a JSON array of objects";
/// A smaller time counts from now.
const ABSOLUTE_FROM_MICROS: i64 = (1 << 28) * MICROS_PER_SECOND;
const VERSION: i64 = 10;

type Number = Result<Value<()>, Unstorable>;

/// Each holds until a later record replaces it. So does a bad one, or later records would rest on the wrong base.
struct Bases {
    name: Result<String, Unstorable>,
    unit: String,
    time: Number,
    value: Option<Number>,
    sum: Option<Number>,
}

#[derive(Default)]
struct Record {
    name: String,
    unit: String,
    time: Option<Number>,
    value: Option<Number>,
    /// Text, a boolean or data.
    other: Option<Result<Value<String>, Unstorable>>,
    sum: Option<Number>,
    problem: Option<String>,
}

pub(crate) fn read(reader: &mut Reader<'_>, payload: &[u8], name: &mut String) -> Result<(), PayloadError> {
    crate::json::mending_floats(reader, payload, |reader, payload| read_pack(reader, payload, name))
}

fn read_pack(reader: &mut Reader<'_>, payload: &[u8], name: &mut String) -> Result<(), PayloadError> {
    let json = &mut Jiter::new(payload).with_allow_inf_nan();
    match payload.first() {
        Some(b'[') => {}
        _ if scalar::is_absent(payload) => return Ok(()),
        _ => return Err(reader.misfit(NOT_A_PACK)),
    }
    let (mut element, mut record) = (json.next_array()?, Record::default());
    let mut bases = Bases {
        name: Ok(String::new()),
        unit: String::new(),
        time: Ok(Value::Int(0)),
        value: None,
        sum: None,
    };
    while let Some(peek) = element {
        if peek == Peek::Object {
            record.read(json, &mut bases)?;
            record.store(reader, &bases, name)?;
        } else {
            json.known_skip(peek)?;
            reader.message.note_problem(NOT_A_PACK);
        }
        element = json.array_step()?;
    }
    Ok(json.finish()?)
}

impl Record {
    fn read(&mut self, json: &mut Jiter<'_>, bases: &mut Bases) -> Result<(), PayloadError> {
        self.name.clear();
        self.unit.clear();
        (self.time, self.value, self.other, self.sum, self.problem) = Default::default();
        let mut key = json.known_object()?;
        while let Some(label) = key {
            if label.ends_with('_') {
                self.problem = Some(format!("the label {} must be understood, and is not", excerpt(label)));
            }
            let known = ["n", "v", "t", "u", "bn", "bt", "bu", "bv", "bs", "s", "vb", "vs", "vd", "bver"];
            let (label, peek) = (known.into_iter().find(|known| *known == label), json.peek()?);
            let value = scalar::from_json(json, peek)?;
            let text = value.and_then(|value| match value {
                Value::Text(text) => Ok(&text[..text.ceil_char_boundary(MAX_NAME_BYTES + 2)]),
                _ => Err(Unstorable::Nested),
            });
            match label.unwrap_or_default() {
                "v" => self.value = Some(number(value)),
                "s" => self.sum = Some(number(value)),
                _ if value == Err(Unstorable::Absent) => {}
                "n" if text.is_err() => self.problem = Some("a name is not text".into()),
                "n" => text.unwrap_or_default().clone_into(&mut self.name),
                "u" => text.unwrap_or_default().clone_into(&mut self.unit),
                "t" => self.time = Some(number(value)),
                "vb" | "vs" | "vd" => {
                    self.other = Some(value.map(|value| value.map_text(|&text| text.into())))
                }
                "bn" => bases.name = text.map(Into::into),
                "bu" => text.unwrap_or_default().clone_into(&mut bases.unit),
                "bt" => bases.time = number(value),
                "bv" => bases.value = Some(number(value)),
                "bs" => bases.sum = Some(number(value)),
                "bver" if !matches!(number(value), Ok(Value::Int(..=VERSION))) => {
                    return Err(PayloadError::Shape(format!(
                        "the pack's SenML version is not {VERSION} or older"
                    )));
                }
                _ => {}
            }
            key = json.next_key()?;
        }
        Ok(())
    }

    fn store(&self, reader: &mut Reader<'_>, bases: &Bases, name: &mut String) -> Result<(), PayloadError> {
        if self.value.is_none() && self.other.is_none() && self.sum.is_none() {
            return Ok(());
        }
        let micros = micros_of(bases.time).zip(self.time.map_or(Some(0), micros_of));
        let micros = micros.map(|(base, own)| base.saturating_add(own));
        let micros =
            micros.filter(|&micros| micros > -ABSOLUTE_FROM_MICROS && time::in_range(micros).is_ok());
        let (Ok(base_name), Some(micros), None) = (&bases.name, micros, &self.problem) else {
            let otherwise =
                if micros.is_none() { "the time is no number of seconds" } else { "bn is not text" };
            reader.message.note_bad_field(&self.name, self.problem.as_deref().unwrap_or(otherwise));
            return Ok(());
        };
        let device =
            Some(base_name.trim_end_matches([':', '/', '.', '_', '-'])).filter(|name| !name.is_empty());
        let Some(template) = reader.name_part(|field| device.filter(|_| field == "bn"))? else {
            return Ok(());
        };
        name.clear();
        if !template.fields().any(|field| field == "bn") {
            name.push_str(base_name);
        }
        name.push_str(&self.name);
        if name.is_empty() {
            // One name may stand for several series, which only their units tell apart.
            name.push_str(
                [&self.unit, &bases.unit]
                    .into_iter()
                    .find(|unit| !unit.is_empty())
                    .map_or("value", |unit| unit),
            );
        }
        let other =
            self.other.as_ref().map(|other| other.as_ref().map(|value| value.map_text(String::as_str)));
        let value =
            self.value.map(|value| add(bases.value, value)).or(other.map(|other| other.map_err(|&e| e)));
        for (ending, value) in [("", value), (".sum", self.sum.map(|sum| add(bases.sum, sum)))] {
            name.push_str(ending);
            if let Some(value) = value.filter(|_| reader.route.fields.wants(name)) {
                reader.message.push_field(name, value)?;
            }
        }
        let time = time::in_range(micros).ok().filter(|_| micros >= ABSOLUTE_FROM_MICROS);
        reader.message.end_value(time, if time.is_none() { micros } else { 0 }, reader.options);
        Ok(())
    }
}

fn number(value: Scalar<'_>) -> Number {
    match value? {
        Value::Text(text) => scalar::number(text.trim()).unwrap_or(Err(Unstorable::NoNumber)),
        Value::Bool(_) => Err(Unstorable::NoNumber),
        number => Ok(number.map_text(|_| ())),
    }
}

fn micros_of(seconds: Number) -> Option<i64> {
    match seconds.ok()? {
        Value::Int(int) => int.checked_mul(MICROS_PER_SECOND),
        Value::Float(float) => Some((float * MICROS_PER_SECOND as f64).round() as i64),
        _ => None,
    }
}

fn add(base: Option<Number>, own: Number) -> Scalar<'static> {
    let float = |value: Value<()>| value.as_float().unwrap_or(f64::NAN);
    match (own?, base.transpose()?) {
        (own, None) => Ok(own.map_text(|()| "")),
        (Value::Int(own), Some(Value::Int(base))) => {
            own.checked_add(base).map(Value::Int).ok_or(Unstorable::Number)
        }
        (own, Some(base)) => scalar::float(float(own) + float(base)),
    }
}
