//! Pages of readings as JSON, and the cursors between them.
//!
//! ```text
//! cursor = base64url( a letter for the call | postcard: the place after which the next page begins )
//! ```

use std::io::Write;

use axum::http::{HeaderName, HeaderValue, header};
use axum::response::Response;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use longhaul_codec::wire;
use longhaul_core::{DeviceId, MetricName, Page, Reading, Untimed, Value};
use longhaul_formats::TimePrinter;
use serde::{Serialize, de::DeserializeOwned};

/// It carries the cursor where the body cannot.
pub const NEXT_HEADER: HeaderName = HeaderName::from_static("longhaul-next");

pub fn latest_response(page: &Page) -> Response {
    let next =
        page.readings.last().filter(|_| page.more).map(|last| latest_cursor(&last.device, &last.metric));
    json_response(readings_json(&page.readings, next.as_deref()))
}

pub fn json_response(body: Vec<u8>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn latest_cursor(device: &DeviceId, metric: &MetricName) -> String {
    cursor(b'l', &(device, metric))
}

pub(crate) fn read_cursor<T: DeserializeOwned>(kind: u8, text: &str) -> Result<T, &'static str> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
    let place = bytes.strip_prefix(&[kind]).and_then(|mut rest| wire::take(&mut rest).ok());
    place.ok_or("pass the `next` of this call's last page, unchanged")
}

pub fn cursor(kind: u8, place: &impl Serialize) -> String {
    let mut bytes = vec![kind];
    wire::put(&mut bytes, place);
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// One line.
pub fn readings_json(readings: &[Reading], next: Option<&str>) -> Vec<u8> {
    let mut body = Vec::with_capacity(32 + 96 * readings.len());
    body.extend_from_slice(b"{\"readings\":[");
    let mut times = TimePrinter::default();
    for (index, reading) in readings.iter().enumerate() {
        body.extend_from_slice(&b",{\"device\":"[usize::from(index == 0)..]);
        put(&mut body, &reading.device);
        body.extend_from_slice(b",\"metric\":");
        put(&mut body, &reading.metric);
        if let Some(Untimed { boot, uptime_ms }) = Untimed::at(reading.time) {
            let _ = write!(body, r#","time":null,"boot":{boot},"uptime_ms":{uptime_ms},"value":"#);
        } else {
            body.extend_from_slice(b",\"time\":\"");
            body.extend_from_slice(times.print(reading.time));
            body.extend_from_slice(b"\",\"value\":");
        }
        match &reading.value {
            Value::Float(float) => put(&mut body, float),
            Value::Int(int) => put(&mut body, int),
            Value::Bool(flag) => put(&mut body, flag),
            Value::Text(text) => put(&mut body, text),
        }
        body.push(b'}');
    }
    body.extend_from_slice(b"],\"next\":");
    put(&mut body, &next);
    body.extend_from_slice(b"}\n");
    body
}

fn put(body: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(body, value).expect("a vector takes any scalar");
}
