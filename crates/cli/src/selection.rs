//! The flags that choose readings, as the parameters of a call.

use anyhow::{Result, anyhow};
use longhaul_core::{Comparison, Consistency, KeyspaceName};
use longhaul_formats::{Rfc3339, TimeError, Zone, parse_bound, parse_relative};

pub(crate) type Params = Vec<(&'static str, String)>;

#[derive(clap::Args)]
pub(crate) struct Series {
    /// Only this device; may be repeated
    #[arg(long)]
    device: Vec<String>,
    /// The devices whose names begin with this
    #[arg(long, conflicts_with = "device")]
    prefix: Option<String>,
    /// Only this metric; may be repeated
    #[arg(long)]
    metric: Vec<String>,
    /// Only values such as '>100', '<=0', '=on' or '!=0'; may be repeated
    #[arg(long = "where", value_name = "CONDITION", value_parser = condition)]
    conditions: Vec<(&'static str, String)>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(crate) struct Times {
    /// The first time to include: -2h, now, 2027-01-02, RFC 3339 or a Unix time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// The first time to leave out
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// The zone of times that name none, and of calendar steps [default: UTC]
    #[arg(long, allow_hyphen_values = true)]
    pub(crate) zone: Option<Zone>,
}

#[derive(clap::Args)]
pub(crate) struct Untimed {
    /// Take the readings of boots that never learned the time, and no others
    #[arg(long, conflicts_with_all = ["from", "to"])]
    untimed: bool,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The keyspace [default: default]
    #[arg(long)]
    keyspace: Option<KeyspaceName>,
    /// The consistency level [default: the keyspace's]
    #[arg(long, value_name = "LEVEL")]
    consistency: Option<Consistency>,
}

impl Series {
    /// `names` are more devices. With none at all, it is all of them.
    pub(crate) fn params(&self, names: &[String]) -> Params {
        let mut params =
            Vec::from_iter(names.iter().chain(&self.device).map(|name| ("device", name.clone())));
        params.extend(
            self.prefix.clone().or(params.is_empty().then(String::new)).map(|prefix| ("prefix", prefix)),
        );
        params.extend(
            self.metric.iter().map(|name| ("metric", name.clone())).chain(self.conditions.iter().cloned()),
        );
        [params, self.target.params()].concat()
    }
}

impl Times {
    /// Each is fixed here, so that `-2h` is the same for every page.
    pub(crate) fn params(&self) -> Result<Params> {
        let (now, zone) = (longhaul_daemon::now(), self.zone.clone().unwrap_or_default());
        let in_zone =
            |text: &str| zone.to_timestamp(text.trim().parse().ok()?).ok().map(|time| time.to_string());
        let bound = |flag: &'static str, text: &String| match parse_relative(text, now)
            .map_or_else(|| parse_bound(text), Ok)
        {
            Ok(time) => Ok((flag, Rfc3339(time).to_string())),
            Err(TimeError::NoZone) if let Some(time) = in_zone(text) => Ok((flag, time)),
            Err(_) => Err(anyhow!(
                "--{flag} {text:?} is no time: write it as -2h, now, 2027-01-02, 2027-01-02T09:00:00Z or a Unix time"
            )),
        };
        [("from", &self.from), ("to", &self.to)]
            .into_iter()
            .filter_map(|(flag, text)| Some(bound(flag, text.as_ref()?)))
            .collect()
    }
}

impl Untimed {
    pub(crate) fn params(&self) -> Params {
        given([("untimed", self.untimed.then(|| "true".into()))])
    }
}

impl Target {
    pub(crate) fn params(&self) -> Params {
        let (keyspace, level) = (self.keyspace.as_ref(), self.consistency.as_ref());
        given([
            ("keyspace", keyspace.map(ToString::to_string)),
            ("consistency", level.map(ToString::to_string)),
        ])
    }
}

pub(crate) fn given<const N: usize>(params: [(&'static str, Option<String>); N]) -> Params {
    params.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn condition(text: &str) -> Result<(&'static str, String), &'static str> {
    use Comparison::*;
    let signs = [
        (">=", AtLeast),
        ("<=", AtMost),
        ("!=", Unequal),
        ("==", Equal),
        (">", Above),
        ("<", Below),
        ("=", Equal),
    ];
    let found = signs.into_iter().find_map(|(sign, comparison)| {
        let (name, _) = Comparison::NAMED.into_iter().find(|(_, named)| *named == comparison)?;
        Some((name, text.trim().strip_prefix(sign)?.trim().into()))
    });
    found.ok_or("begin with >, >=, <, <=, = or !=, in quotes: '>100'. Name the metric with --metric")
}
