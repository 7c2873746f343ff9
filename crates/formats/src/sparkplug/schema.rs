//! The part of Sparkplug B's protobuf schema that holds readings, and what each data type makes of a value.

use bytes::Bytes;
use longhaul_core::Value;

use crate::scalar::{self, Scalar, Unstorable};

pub(super) const BOOLEAN: u32 = 11;

/// Its metrics are decoded one by one, or a payload of empty ones would take a hundred times its size.
#[derive(prost::Message)]
pub(super) struct Payload {
    #[prost(uint64, optional, tag = "1")]
    pub(super) timestamp: Option<u64>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(super) metrics: Vec<Bytes>,
}

#[derive(prost::Message)]
pub(super) struct Metric {
    #[prost(string, optional, tag = "1")]
    pub(super) name: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    pub(super) alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub(super) timestamp: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    pub(super) datatype: Option<u32>,
    #[prost(bool, tag = "6")]
    pub(super) is_transient: bool,
    #[prost(bool, tag = "7")]
    pub(super) is_null: bool,
    #[prost(oneof = "Content", tags = "10, 11, 12, 13, 14, 15, 16, 17, 18")]
    pub(super) content: Option<Content>,
}

#[derive(prost::Oneof)]
pub(super) enum Content {
    /// The schema says 32 bits, but some encoders send a negative number as 64.
    #[prost(uint64, tag = "10")]
    Int(u64),
    #[prost(uint64, tag = "11")]
    Long(u64),
    #[prost(float, tag = "12")]
    Float(f32),
    #[prost(double, tag = "13")]
    Double(f64),
    #[prost(bool, tag = "14")]
    Boolean(bool),
    #[prost(string, tag = "15")]
    Text(String),
    #[prost(bytes = "bytes", tag = "16")]
    Bytes(Bytes),
    #[prost(bytes = "bytes", tag = "17")]
    DataSet(Bytes),
    #[prost(message, tag = "18")]
    Template(Template),
}

#[derive(prost::Message)]
pub(super) struct Template {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(super) metrics: Vec<Bytes>,
    #[prost(bool, tag = "5")]
    pub(super) is_definition: bool,
}

impl Content {
    /// The error says why it is no reading.
    pub(super) fn value(&self, datatype: Option<u32>) -> Result<Scalar<'_>, &'static str> {
        Ok(match (self, datatype) {
            (&(Self::Int(bits) | Self::Long(bits)), Some(datatype)) => match datatype {
                1 => Ok(Value::Int((bits as i8).into())),
                2 => Ok(Value::Int((bits as i16).into())),
                3 => Ok(Value::Int((bits as i32).into())),
                4 => Ok(Value::Int(bits as i64)),
                5..=7 => Ok(Value::Int((bits as u32).into())),
                _ => bits.try_into().map(Value::Int).map_err(|_| Unstorable::Number),
            },
            // Below this, every type reads the same.
            (&(Self::Int(small @ ..128) | Self::Long(small @ ..128)), None) => Ok(Value::Int(small as i64)),
            (Self::Int(_) | Self::Long(_), None) => return Err(super::NO_BIRTH),
            (&Self::Float(float), _) => scalar::float(float.into()),
            (&Self::Double(float), _) => scalar::float(float),
            (&Self::Boolean(boolean), _) => Ok(Value::Bool(boolean)),
            (Self::Text(text), _) => scalar::text(text),
            (Self::Bytes(bytes) | Self::DataSet(bytes), _) if bytes.is_empty() => Err(Unstorable::Absent),
            _ => {
                return Err(
                    "arrays, data sets, bytes and files are not stored: name it in the route's `drop`",
                );
            }
        })
    }
}
