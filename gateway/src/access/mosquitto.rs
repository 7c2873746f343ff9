//! Mosquitto's password and ACL files, as they are.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use longhaul_daemon::{ConfigError, Reloading};
use longhaul_mqtt::topic;
use longhaul_tls::PasswordHash;

use super::Password;

pub(super) type Users = BTreeMap<String, Arc<Password>>;

#[derive(Default)]
pub(super) struct Acl {
    /// Lines before the first `user` are for anonymous clients.
    by_user: BTreeMap<Option<String>, Arc<Vec<Rule>>>,
    patterns: Vec<Rule>,
}

/// What the ACL file says to one client. The first rule that has a say counts.
#[derive(PartialEq)]
pub(super) struct Rules {
    own: Option<Arc<Vec<Rule>>>,
    patterns: Box<[Rule]>,
}

#[derive(Clone, PartialEq)]
struct Rule {
    filter: String,
    /// `None` denies.
    grant: Option<Access>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    ReadWrite,
}

/// Keeps up with a file that `parse` reads. An error is a line's number, and what is wrong there.
pub(super) fn follow<T: 'static>(
    key: &'static str,
    path: &Path,
    parse: fn(&str) -> Result<T, (usize, &'static str)>,
) -> Result<Reloading<T>, ConfigError> {
    let owned = path.to_owned();
    let load = move || {
        let unusable =
            |problem: String| ConfigError::new(key, format!("cannot use {}: {problem}", owned.display()));
        let bytes = std::fs::read(&owned).map_err(|error| unusable(error.to_string()))?;
        parse(&String::from_utf8_lossy(&bytes))
            .map(Arc::new)
            .map_err(|(line, problem)| unusable(format!("line {line}: {problem}")))
    };
    Reloading::new(vec![path.into()], load)
}

/// Mosquitto too passes over a line that it cannot use. The line is never shown, since it may hold a password.
pub(super) fn parse_users(text: &str) -> Result<Users, (usize, &'static str)> {
    const NO_HASH: &str = "expected NAME:HASH, as `mosquitto_passwd` writes it with sha512 or sha512-pbkdf2. \
        `mosquitto_passwd -U` hashes a file of plain passwords";
    let (mut users, mut bad_lines) = (Users::new(), Vec::new());
    for (number, line) in lines_of(text) {
        let user = line
            .split_once(':')
            .and_then(|(name, hash)| Some((name, PasswordHash::of_mosquitto(hash.trim())?)));
        match user {
            Some((name, hash)) => _ = users.insert(name.trim().into(), Arc::new(hash.into())),
            None => bad_lines.push(number),
        }
    }
    match bad_lines.first() {
        Some(&first) if users.is_empty() => return Err((first, NO_HASH)),
        Some(_) => {
            tracing::warn!("the lines {bad_lines:?} of `broker.password_file` let no one in: {NO_HASH}")
        }
        None => {}
    }
    Ok(users)
}

impl Acl {
    pub(super) fn parse(text: &str) -> Result<Self, (usize, &'static str)> {
        let (mut acl, mut user) = (Self::default(), None);
        for (number, line) in lines_of(text) {
            let rules = match first_word(line) {
                (keyword, Some(name)) if keyword == "user" => {
                    user = Some(name.to_owned());
                    continue;
                }
                (keyword, Some(_)) if keyword == "pattern" => &mut acl.patterns,
                (keyword, Some(_)) if keyword == "topic" => {
                    Arc::make_mut(acl.by_user.entry(user.clone()).or_default())
                }
                _ => {
                    return Err((
                        number,
                        "expected `user NAME`, `topic ACCESS TOPIC` or `pattern ACCESS TOPIC`",
                    ));
                }
            };
            let rest = first_word(line).1.unwrap_or_default();
            let (grant, filter) = match first_word(rest) {
                (_, None) => (Some(Access::ReadWrite), rest),
                (access, Some(filter)) => match &*access {
                    "read" => (Some(Access::Read), filter),
                    "write" => (Some(Access::Write), filter),
                    "readwrite" => (Some(Access::ReadWrite), filter),
                    "deny" => (None, filter),
                    _ => return Err((number, "the access is none of read, write, readwrite and deny")),
                },
            };
            if !topic::is_filter(filter) {
                return Err((number, "a wildcard must be a whole level, and `#` the last"));
            }
            rules
                .insert(if grant.is_none() { 0 } else { rules.len() }, Rule { filter: filter.into(), grant });
        }
        Ok(acl)
    }

    pub(super) fn rules_for(&self, user: Option<&str>, client_id: &str) -> Rules {
        let fill = |Rule { filter, grant }: &Rule| {
            // A name must not widen a pattern.
            if user.into_iter().chain([client_id]).any(|name| name.contains(['+', '#'])) {
                return Some(Rule { filter: "#".into(), grant: None });
            }
            let pieces = Vec::from_iter(filter.split("%u").map(|piece| piece.replace("%c", client_id)));
            (user.is_some() || pieces.len() == 1)
                .then(|| Rule { filter: pieces.join(user.unwrap_or_default()), grant: *grant })
        };
        let own = self.by_user.get(&user.map(Into::into)).cloned();
        Rules { own, patterns: self.patterns.iter().filter_map(fill).collect() }
    }
}

impl Rules {
    /// `None` if no rule has a say.
    pub(super) fn allow(&self, access: Access, topic: &str) -> Option<bool> {
        let has_say =
            |rule: &&Rule| rule.grant.is_none_or(|grant| grant == access || grant == Access::ReadWrite);
        let mut rules = self.own.iter().flat_map(|own| own.iter()).chain(&self.patterns).filter(has_say);
        rules.find(|rule| topic::matches(&rule.filter, topic)).map(|rule| rule.grant.is_some())
    }
}

/// Those that are neither empty nor comments, with their numbers.
fn lines_of(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// In lower case, and what follows it.
fn first_word(text: &str) -> (String, Option<&str>) {
    let (word, rest) = text.split_once([' ', '\t']).unzip();
    (word.unwrap_or(text).to_lowercase(), rest.map(str::trim_start))
}
