//! Turning what devices and clients send, and users' files, into readings.

mod bare;
mod body;
pub mod csv;
pub mod file;
mod frame;
mod influx;
mod json;
mod message;
mod options;
mod reader;
mod routes;
mod scalar;
mod senml;
mod sparkplug;
mod time;
mod zone;

pub use body::{BodyError, read_block, read_body};
pub use influx::body::{LineReadings, Precision, TooManyReadings, read_lines};
pub use message::{MAX_DEPTH, MAX_METRICS, MAX_READINGS, Message, PayloadError, Row};
pub use options::{Ack, WriteOptions};
pub use routes::{Found, Notice, Route, RouteError, Routes, RoutesConfig, preset_names};
pub use scalar::{Unstorable, check_value, parse_value};
pub use sparkplug::BIRTHS_TOPIC;
pub use time::{Rfc3339, TimeError, TimePrinter, in_range as time_from_micros, parse_bound, parse_relative};
pub use zone::Zone;

/// The start of a user's text, quoted and escaped, for an error message.
pub fn excerpt(text: &str) -> String {
    let head = &text[..text.floor_char_boundary(48)];
    format!("{head:?}{}", if head.len() < text.len() { "…" } else { "" })
}

/// Without the byte-order mark and the white space that editors and shells add.
fn trim(payload: &[u8]) -> &[u8] {
    payload.strip_prefix(b"\xef\xbb\xbf").unwrap_or(payload).trim_ascii()
}
