//! Pages of readings as JSON, and the cursors between them.
//!
//! ```text
//! cursor = base64url( 'l' | postcard: device, metric )   or   base64url( 'r' | postcard: time, metric )
//! ```

use std::io::Write;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use longhaul_codec::wire;
use longhaul_core::{Page, Reading, Untimed, Value};
use longhaul_formats::Rfc3339;
use serde::{Serialize, de::DeserializeOwned};

pub fn latest_response(page: &Page) -> Response {
    respond(page, |last| cursor(b'l', &(&last.device, &last.metric)))
}

pub fn range_response(page: &Page) -> Response {
    respond(page, |last| cursor(b'r', &(last.time, &last.metric)))
}

pub(crate) fn read_cursor<T: DeserializeOwned>(kind: u8, text: &str) -> Result<T, &'static str> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
    let place = bytes.strip_prefix(&[kind]).and_then(|mut rest| wire::take(&mut rest).ok());
    place.ok_or("pass the `next` of this call's last page, unchanged")
}

fn cursor(kind: u8, place: &impl Serialize) -> String {
    let mut bytes = vec![kind];
    wire::put(&mut bytes, place);
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn respond(page: &Page, cursor_after: impl FnOnce(&Reading) -> String) -> Response {
    let mut body = Vec::with_capacity(32 + 96 * page.readings.len());
    body.extend_from_slice(b"{\"readings\":[");
    // The metrics of one message share a time, which is then formatted once.
    let (mut time, mut formatted) = (None, Vec::new());
    for (index, reading) in page.readings.iter().enumerate() {
        if time.replace(reading.time) != Some(reading.time) {
            formatted.clear();
            let _ = match Untimed::at(reading.time) {
                None => write!(formatted, r#","time":"{}","value":"#, Rfc3339(reading.time)),
                Some(Untimed { boot, uptime_ms }) => {
                    write!(formatted, r#","time":null,"boot":{boot},"uptime_ms":{uptime_ms},"value":"#)
                }
            };
        }
        body.extend_from_slice(&b",{\"device\":"[usize::from(index == 0)..]);
        put(&mut body, &reading.device);
        body.extend_from_slice(b",\"metric\":");
        put(&mut body, &reading.metric);
        body.extend_from_slice(&formatted);
        match &reading.value {
            Value::Float(float) => put(&mut body, float),
            Value::Int(int) => put(&mut body, int),
            Value::Bool(flag) => put(&mut body, flag),
            Value::Text(text) => put(&mut body, text),
        }
        body.push(b'}');
    }
    body.extend_from_slice(b"],\"next\":");
    put(&mut body, &page.readings.last().filter(|_| page.more).map(cursor_after));
    body.extend_from_slice(b"}\n");
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn put(body: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(body, value).expect("a vector takes any scalar");
}
