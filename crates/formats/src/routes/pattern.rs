//! Topic patterns: MQTT filters in which `{name}` captures a level, and `{name...}` one or more.

pub(crate) const MAX_CAPTURES: usize = 8;
pub(crate) type Captures<'a> = [&'a str; MAX_CAPTURES];

pub(super) struct Pattern {
    head: Vec<Level>,
    /// What may stand for several levels, and the levels after it.
    spread: Option<(Spread, Vec<Level>)>,
    pub(super) names: Vec<String>,
}

enum Level {
    Literal(String),
    /// With its place among the captures.
    Any(Option<usize>),
}

enum Spread {
    /// `#`, which matches no level too.
    Rest,
    Some(Option<usize>),
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut pattern = Self { head: Vec::new(), spread: None, names: Vec::new() };
        if text.is_empty() || text.contains("#/") {
            return Err(
                "a pattern is not empty, and `#` may only end it. `{name...}` may stand anywhere".into()
            );
        }
        for level in text.split('/') {
            let capture = level.strip_prefix('{').and_then(|level| level.strip_suffix('}'));
            let name = capture.map(|name| name.trim_end_matches("..."));
            let place = pattern.capture(name.unwrap_or_default())?;
            let level = match level {
                "+" => Level::Any(None),
                _ if level == "#" || name != capture => {
                    let spread = if level == "#" { Spread::Rest } else { Spread::Some(place) };
                    if pattern.spread.replace((spread, Vec::new())).is_some() {
                        return Err("only one `#` or `{name...}` fits in a pattern".into());
                    }
                    continue;
                }
                _ if name.is_some() => Level::Any(place),
                _ if level.contains(['+', '#', '{', '}']) => {
                    return Err(format!("in {level:?}, a wildcard or capture must be a whole level"));
                }
                _ => Level::Literal(level.into()),
            };
            pattern.spread.as_mut().map_or(&mut pattern.head, |(_, tail)| tail).push(level);
        }
        Ok(pattern)
    }

    pub(super) fn begins_with_wildcard(&self) -> bool {
        self.first_literal().is_none()
    }

    pub(super) fn first_literal(&self) -> Option<&str> {
        if let Some(Level::Literal(literal)) = self.head.first() { Some(literal) } else { None }
    }

    /// What each topic that it matches begins with, if there is such a byte.
    pub(super) fn first_byte(&self) -> Option<u8> {
        self.first_literal()?.bytes().next()
    }

    #[inline]
    pub(super) fn matches<'a>(&self, topic: &'a str, captures: &mut Captures<'a>) -> bool {
        let mut rest = Some(topic).filter(|topic| !(topic.starts_with('$') && self.begins_with_wildcard()));
        if rest.is_none() {
            return false;
        }
        let mut take = |level: &Level, from_end: bool, captures: &mut Captures<'a>| {
            let Some(text) = rest else { return false };
            // Most routes fail here, before any slash is looked for.
            if matches!(level, Level::Literal(literal) if !from_end && !literal.bytes().eq(text.bytes().take(literal.len())))
            {
                return false;
            }
            let mut slashes = text.bytes();
            let is_slash = |byte| byte == b'/';
            let (found, left) =
                match if from_end { slashes.rposition(is_slash) } else { slashes.position(is_slash) } {
                    None => (text, None),
                    Some(at) if from_end => (&text[at + 1..], Some(&text[..at])),
                    Some(at) => (&text[..at], Some(&text[at + 1..])),
                };
            rest = left;
            match level {
                Level::Literal(literal) => literal.len() == found.len() && (!from_end || literal == found),
                Level::Any(place) => {
                    place.inspect(|&place| captures[place] = found);
                    true
                }
            }
        };
        let tail = self.spread.as_ref().map_or(&[][..], |(_, tail)| tail);
        if !(self.head.iter().all(|level| take(level, false, captures))
            && tail.iter().rev().all(|level| take(level, true, captures)))
        {
            return false;
        }
        match (&self.spread, rest) {
            (Some((Spread::Some(place), _)), Some(levels)) => {
                place.inspect(|&place| captures[place] = levels);
                true
            }
            (None, None) | (Some((Spread::Rest, _)), _) => true,
            _ => false,
        }
    }

    fn capture(&mut self, name: &str) -> Result<Option<usize>, String> {
        if name.is_empty() {
            return Ok(None);
        } else if self.names.len() == MAX_CAPTURES || self.names.iter().any(|other| other == name) {
            return Err(format!("a pattern has up to {MAX_CAPTURES} captures, each with a name of its own"));
        } else if !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return Err(format!(
                "in {{{name}}}, use letters, digits and `_`, and end with `...` for several levels"
            ));
        }
        self.names.push(name.into());
        Ok(Some(self.names.len() - 1))
    }
}
