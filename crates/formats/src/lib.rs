//! Turning what devices and clients send into readings.

mod body;
mod frame;
mod json;
mod message;
mod options;
mod scalar;
mod time;

pub use body::{BodyError, read_body};
pub use message::{MAX_DEPTH, MAX_METRICS, MAX_READINGS, Message, PayloadError, Row};
pub use options::{Ack, WriteOptions};
pub use time::{Rfc3339, TimeError, parse_bound};

/// The start of a user's text, quoted and escaped, for an error message.
pub fn excerpt(text: &str) -> String {
    let head = &text[..text.floor_char_boundary(48)];
    format!("{head:?}{}", if head.len() < text.len() { "…" } else { "" })
}

/// Without the byte-order mark and the white space that editors and shells add.
fn trim(payload: &[u8]) -> &[u8] {
    payload.strip_prefix(b"\xef\xbb\xbf").unwrap_or(payload).trim_ascii()
}
