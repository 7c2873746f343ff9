//! A payload that is one value.

use jiter::{Jiter, Peek};

use crate::reader::Reader;
use crate::{PayloadError, scalar};

pub(crate) fn read(reader: &mut Reader<'_>, payload: &[u8], name: &mut String) -> Result<(), PayloadError> {
    reader.name_device(|_| None)?;
    reader.name_metric(|_| None, name)?;
    let fields = &reader.route.fields;
    if !fields.wants(name) {
        reader.message.remark = Some("the route leaves this metric out");
        return Ok(());
    }
    let bare = str::from_utf8(payload).map_err(|_| PayloadError::NotUtf8)?;
    let is_whole_json = || {
        let mut json = Jiter::new(payload);
        json.next_skip().and_then(|()| json.finish()).is_ok()
    };
    let mut json;
    let value = match payload.first() {
        Some(first @ (b'{' | b'[')) if *first == b'{' || is_whole_json() => {
            return Err(reader.misfit("expected one bare value"));
        }
        Some(b'"') if is_whole_json() => {
            json = Jiter::new(payload);
            scalar::from_json(&mut json, Peek::String).map_err(|_| PayloadError::NotUtf8)?
        }
        _ if fields.is_text(name) && !scalar::is_absent(payload) => scalar::text(bare),
        _ => scalar::from_bare(bare),
    };
    reader.message.push_field(name, reader.route.refine(name, value))?;
    reader.message.end_row(None, reader.options);
    Ok(())
}
