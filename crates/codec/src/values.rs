//! One metric's values, across all the devices of a block.
//!
//! ```text
//! decimals (u8) | kinds (integers) | scaled (integers) | raw (floats) | each text as length, UTF-8
//! ```
//!
//! Sensors print few decimals, so most numbers are stored as integers, multiplied by 10^decimals. A
//! number goes there only if dividing gives back its exact bits. The others are stored raw.

use longhaul_core::{Cell, MAX_TEXT_BYTES, Text, Value};

use crate::column::{Column, ColumnReader, ColumnWriter};
use crate::wire::{DecodeError, ensure, put, take};

/// Scaled, and an integer if it is whole. JSON encoders print 20.0 as `20`, and with this kind such a
/// series still has a constant column of kinds.
const SCALED_NUMBER: i64 = 0;
const SCALED_FLOAT: i64 = 1;
const RAW_FLOAT: i64 = 2;
const RAW_INT: i64 = 3;
const FALSE: i64 = 4;
const TRUE: i64 = 5;
const TEXT: i64 = 6;

const MAX_DECIMALS: u8 = 15;
const SAMPLE_LEN: usize = 64;

pub(crate) fn encode(series: &[&[Cell]], out: &mut ColumnWriter) {
    let values = || series.iter().flat_map(|cells| cells.iter().map(|cell| &cell.value));
    let count = series.iter().map(|cells| cells.len()).sum::<usize>();
    let decimals = choose_decimals(values().step_by((count / SAMPLE_LEN) | 1));
    let factor = 10i64.pow(decimals.into());
    let has_ints = values().any(|value| matches!(value, Value::Int(_)));

    let (mut kinds, mut scaled) = (Vec::with_capacity(count), Vec::with_capacity(count));
    let (mut raw, mut texts) = (Vec::new(), Vec::new());
    values().for_each(|value| {
        kinds.push(match *value {
            Value::Float(float) => match scale(float, factor) {
                Some(number) => {
                    scaled.push(number);
                    if has_ints && number % factor != 0 { SCALED_NUMBER } else { SCALED_FLOAT }
                }
                None => {
                    raw.push(float);
                    RAW_FLOAT
                }
            },
            Value::Int(int) => match int.checked_mul(factor) {
                Some(number) => {
                    scaled.push(number);
                    SCALED_NUMBER
                }
                None => {
                    raw.push(f64::from_bits(int.cast_unsigned()));
                    RAW_INT
                }
            },
            Value::Bool(flag) => FALSE + i64::from(flag),
            Value::Text(ref text) => {
                texts.push(text);
                TEXT
            }
        });
    });
    put(&mut out.head, &decimals);
    out.integers(&kinds);
    out.integers(&scaled);
    out.floats(&raw);
    texts.into_iter().for_each(|text| put(&mut out.head, text));
}

/// A metric's columns, found and not yet unpacked.
pub(crate) struct Packed<'a> {
    factor: i64,
    kinds: Column<'a, i64>,
    scaled: Column<'a, i64>,
    raw: Column<'a, f64>,
    texts: Vec<Text>,
}

/// Most metrics have one type, and are then a plain list of numbers.
pub(crate) enum Values {
    Floats(Vec<f64>),
    Ints(Vec<i64>),
    Mixed(Vec<Value<Text>>),
}

impl<'a> Packed<'a> {
    pub(crate) fn take(count: usize, input: &mut ColumnReader<'_, 'a>) -> Result<Self, DecodeError> {
        let decimals: u8 = take(&mut input.head)?;
        ensure(decimals <= MAX_DECIMALS, "too many decimals")?;
        let (mut kinds, mut counts) = (input.integers(count)?, [0; TEXT as usize + 1]);
        let mut note = |kind: i64, more| {
            let counted = usize::try_from(kind).ok().and_then(|kind| counts.get_mut(kind));
            counted.map(|counted| *counted += more).ok_or(DecodeError::Malformed("no such kind of value"))
        };
        if let Some(kind) = kinds.constant() {
            note(kind, count)?;
        } else {
            let listed = kinds.unpack()?;
            listed.iter().try_for_each(|&kind| note(kind, 1))?;
            kinds = Column::Listed(listed);
        }
        let count_of = |kind: i64| counts[kind as usize];
        let scaled = input.integers(count_of(SCALED_NUMBER) + count_of(SCALED_FLOAT))?;
        let (raw, mut texts) = (input.floats(count_of(RAW_FLOAT) + count_of(RAW_INT))?, Vec::<Text>::new());
        for _ in 0..count_of(TEXT) {
            let text: &str = take(&mut input.head)?;
            ensure(text.len() <= MAX_TEXT_BYTES, "a text value is too long")?;
            // States repeat, so neighbours share one allocation.
            texts.push(
                texts.last().filter(|last| last.as_ref() == text).cloned().unwrap_or_else(|| text.into()),
            );
        }
        Ok(Self { factor: 10i64.pow(decimals.into()), kinds, scaled, raw, texts })
    }

    pub(crate) fn unpack(self) -> Result<Values, DecodeError> {
        let (factor, scaled, raw) = (self.factor, self.scaled.unpack()?.into_iter(), self.raw.unpack()?);
        Ok(match self.kinds.constant() {
            Some(SCALED_NUMBER) if factor == 1 => Values::Ints(scaled.collect()),
            Some(SCALED_NUMBER) => {
                Values::Mixed(scaled.map(|number| whole_if_possible(number, factor)).collect())
            }
            Some(SCALED_FLOAT) => Values::Floats(scaled.map(|number| unscale(number, factor)).collect()),
            Some(RAW_FLOAT) => Values::Floats(raw),
            _ => {
                let (mut scaled, mut raw, mut texts) = (scaled, raw.into_iter(), self.texts.into_iter());
                // Each column was read with as many values as there are kinds that draw on it.
                let value = |kind| match kind {
                    SCALED_NUMBER => whole_if_possible(scaled.next().unwrap_or_default(), factor),
                    SCALED_FLOAT => Value::Float(unscale(scaled.next().unwrap_or_default(), factor)),
                    RAW_FLOAT => Value::Float(raw.next().unwrap_or_default()),
                    RAW_INT => Value::Int(raw.next().unwrap_or_default().to_bits().cast_signed()),
                    TEXT => Value::Text(texts.next().unwrap_or_else(|| "".into())),
                    _ => Value::Bool(kind == TRUE),
                };
                Values::Mixed(self.kinds.unpack()?.into_iter().map(value).collect())
            }
        })
    }
}

#[inline]
fn whole_if_possible(number: i64, factor: i64) -> Value<Text> {
    let float = unscale(number, factor);
    // Dividing integers is slow, and needed only where a float cannot hold them.
    let whole =
        if number.unsigned_abs() < 1 << f64::MANTISSA_DIGITS { float as i64 } else { number / factor };
    if whole * factor == number { Value::Int(whole) } else { Value::Float(float) }
}

/// The number of decimals that makes a sample cheapest: each costs every scaled number 3.3 bits, and a
/// float that needs more costs about 48.
fn choose_decimals<'a>(sample: impl Iterator<Item = &'a Value<Text>>) -> u8 {
    let mut needing = [0usize; MAX_DECIMALS as usize + 1];
    let mut numbers = 0;
    for value in sample {
        let needs = match *value {
            Value::Float(float) => (0..=MAX_DECIMALS).find(|&n| scale(float, 10i64.pow(n.into())).is_some()),
            Value::Int(_) => Some(0),
            _ => continue,
        };
        numbers += 1;
        if let Some(decimals) = needs {
            needing[usize::from(decimals)] += 1;
        }
    }
    let mut covered = 0;
    let cost = |&decimals: &u8| {
        covered += needing[usize::from(decimals)];
        covered * usize::from(decimals) * 33 + (numbers - covered) * 480
    };
    (0..=MAX_DECIMALS).min_by_key(cost).unwrap_or(0)
}

#[inline]
fn scale(float: f64, factor: i64) -> Option<i64> {
    let number = (float * factor as f64 + 0.5f64.copysign(float)) as i64;
    (unscale(number, factor).to_bits() == float.to_bits()).then_some(number)
}

#[inline]
fn unscale(number: i64, factor: i64) -> f64 {
    number as f64 / factor as f64
}
