//! Names that are put together from a topic's captures, a payload's fields and the sender.

use std::borrow::Cow;

use longhaul_core::MAX_NAME_BYTES;

use super::pattern::Captures;

pub(crate) struct Template(Vec<Part>);

enum Part {
    Text(String),
    Capture(usize),
    Client,
    Key,
    Field { name: String, is_optional: bool },
}

#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub(crate) captures: &'a Captures<'a>,
    pub(crate) client: Option<&'a str>,
    /// The top-level key that is being read.
    pub(crate) key: &'a str,
}

impl Template {
    pub(super) fn parse(text: &str, captures: &[String], gateway: &str) -> Result<Self, String> {
        if text.starts_with("$.") {
            return Err(format!("write a field in braces: {{{text}}}"));
        }
        let mut pieces = text.split('{');
        let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().into())];
        for piece in pieces {
            let (name, after) = piece.split_once('}').ok_or(format!("a brace in {text:?} is not closed"))?;
            let name = name.trim_end_matches("...");
            parts.push(match (captures.iter().position(|capture| capture == name), name.strip_prefix("$.")) {
                (Some(place), _) => Part::Capture(place),
                (_, Some(field)) => {
                    Part::Field { name: field.trim_end_matches('?').into(), is_optional: field.ends_with('?') }
                }
                _ if name == "gateway" => Part::Text(gateway.into()),
                _ if name == "client" => Part::Client,
                _ if name == "key" => Part::Key,
                _ => {
                    return Err(format!(
                        "the topic captures no {{{name}}}. Use a capture, {{$.field}}, {{key}}, {{client}} or {{gateway}}"
                    ));
                }
            });
            parts.push(Part::Text(after.into()));
        }
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self(parts))
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter_map(|part| if let Part::Field { name, .. } = part { Some(&**name) } else { None })
    }

    pub(super) fn is_constant(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_)))
    }

    pub(super) fn has_key(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Key))
    }

    /// `None` if it needs more than the topic.
    pub(super) fn fill_by_topic<'a>(&'a self, captures: &Captures<'a>) -> Option<Cow<'a, str>> {
        let text_of = |part: &'a Part| match part {
            Part::Text(text) => Some(&**text),
            Part::Capture(place) => Some(captures[*place]),
            _ => None,
        };
        match &self.0[..] {
            [only] => text_of(only).map(Cow::Borrowed),
            parts => parts.iter().map(text_of).collect(),
        }
    }

    /// Appends the name, or says what it lacks. An optional field that is absent takes a slash beside it along.
    #[inline]
    pub(crate) fn fill<'f>(
        &self,
        sources: Sources<'_>,
        field: &impl Fn(&str) -> Option<&'f str>,
        out: &mut String,
    ) -> Result<(), &str> {
        let (start, mut skips_slash) = (out.len(), false);
        for part in &self.0 {
            let text = match part {
                Part::Text(text) => text.strip_prefix('/').filter(|_| skips_slash).unwrap_or(text),
                Part::Capture(place) => sources.captures[*place],
                Part::Client => sources.client.ok_or("client id")?,
                Part::Key => sources.key,
                Part::Field { name, is_optional } => match field(name).filter(|text| !text.is_empty()) {
                    Some(text) => text,
                    None if *is_optional => {
                        skips_slash = out.len() == start;
                        out.truncate(out.len() - usize::from(out[start..].ends_with('/')));
                        continue;
                    }
                    None => return Err(name),
                },
            };
            skips_slash = false;
            // No more is taken than is needed to find the name too long, since each row of a payload may ask again.
            out.push_str(&text[..text.ceil_char_boundary(MAX_NAME_BYTES + 1)]);
        }
        Ok(())
    }
}
