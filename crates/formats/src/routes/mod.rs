//! Which topics hold readings, and how each is read.
//!
//! Reading a message changes nothing. What later messages depend on is learned in a second step, once the
//! sender has proved to be allowed to send it.

mod config;
mod pattern;
mod route;
mod template;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use longhaul_core::KeyspaceName;
use parking_lot::Mutex;

use crate::reader::Reader;
use crate::sparkplug::{self, Births};
use crate::{Message, PayloadError, WriteOptions, bare, frame, influx, json, senml, trim};
pub use config::{RouteError, RoutesConfig, preset_names};
use pattern::Captures;
use route::Format;
pub use route::Route;
pub(crate) use template::{Sources, Template};

/// A route that repeats another is believed again once the other has not told of the device for this long.
const REPEATS_FOR: Duration = Duration::from_secs(600);
const MAX_REPEATED_DEVICES: usize = 10_000;

pub struct Routes {
    routes: Vec<Route>,
    /// For each byte that a topic may begin with, the places of the routes that are worth trying.
    candidates: Vec<Box<[u16]>>,
    births: Mutex<Births>,
    /// When a route that is repeated last told of a device.
    heard: Mutex<HashMap<(usize, String), Instant>>,
}

/// A topic, and the first route that matches it.
pub struct Found<'a> {
    pub route: &'a Route,
    routes: &'a Routes,
    place: usize,
    topic: &'a str,
    captures: Captures<'a>,
}

/// A message that the gateway should publish.
#[derive(Debug, PartialEq, Eq)]
pub struct Notice {
    pub topic: String,
    pub payload: Vec<u8>,
    pub is_retained: bool,
}

impl Default for Routes {
    fn default() -> Self {
        Self::new(&RoutesConfig::default()).expect("tests use the built-in routes")
    }
}

impl Routes {
    pub fn new(config: &RoutesConfig) -> Result<Self, RouteError> {
        let routes = config.compile()?;
        let may_match = |byte, route: &Route| route.pattern.first_byte().is_none_or(|first| first == byte);
        let places = |byte| {
            (0..).zip(&routes).filter(|(_, route)| may_match(byte, route)).map(|(place, _)| place).collect()
        };
        Ok(Self {
            candidates: (0..=u8::MAX).map(places).collect(),
            routes,
            births: Mutex::default(),
            heard: Mutex::default(),
        })
    }

    #[inline]
    pub fn find<'a>(&'a self, topic: &'a str) -> Option<Found<'a>> {
        let mut captures = Captures::default();
        let mut places =
            self.candidates[usize::from(*topic.as_bytes().first()?)].iter().map(|&place| usize::from(place));
        let place = places.find(|&place| self.routes[place].pattern.matches(topic, &mut captures))?;
        Some(Found { route: &self.routes[place], routes: self, place, topic, captures })
    }

    /// Whether a route's topics begin with this level, which so is no device's own.
    pub fn claims(&self, first_level: &str) -> bool {
        self.routes.iter().any(|route| route.pattern.first_literal() == Some(first_level))
    }

    pub fn keyspaces(&self) -> BTreeSet<&KeyspaceName> {
        self.routes.iter().map(|route| &route.keyspace).collect()
    }
}

impl Found<'_> {
    /// `client` is the sender's name, and `options` are the route's with the sender's changes. After an error
    /// the message has no readings.
    pub fn read(
        &self,
        payload: &[u8],
        client: Option<&str>,
        options: WriteOptions,
        message: &mut Message,
    ) -> Result<(), PayloadError> {
        message.clear();
        message.prefix_len = self.route.prefix.len();
        let (mut path, sources) =
            (std::mem::take(&mut message.path), Sources { captures: &self.captures, client, key: "" });
        let (reader, text) = (&mut Reader { message, route: self.route, sources, options }, trim(payload));
        let read = match self.route.format {
            Format::Json => json::read(reader, text, &mut path),
            Format::JsonOrBare if text.starts_with(b"{") || text.starts_with(b"[{") => {
                json::read(reader, text, &mut path)
            }
            Format::Bare | Format::JsonOrBare => bare::read(reader, text, &mut path),
            Format::Postcard => frame::read(reader, payload),
            Format::Senml => senml::read(reader, text, &mut path),
            Format::Influx => influx::payload::read(reader, text, &mut path),
            Format::SparkplugB => {
                sparkplug::read(reader, self.topic, payload, &mut path, &self.routes.births.lock())
            }
            Format::Ignore => Ok(()),
        };
        message.path = path;
        if let Some((first, row)) = self.route.repeats.zip(message.rows().first())
            && let Some(heard) = self.routes.heard.lock().get(&(first, message.device(row).into()))
            && heard.elapsed() < REPEATS_FOR
        {
            message.drop_readings();
            message.remark = Some("the route that this one repeats has told of the device already");
        }
        read.inspect_err(|_| message.drop_readings())
    }

    /// The device that the topic alone names, without the route's prefix.
    pub fn owner(&self) -> Option<Cow<'_, str>> {
        self.route.device.iter().find_map(|template| template.fill_by_topic(&self.captures))
    }

    /// Remembers what later messages depend on.
    #[inline]
    pub fn learn(&self, payload: &[u8], message: &mut Message) -> Option<Notice> {
        if self.route.is_repeated {
            let (mut heard, now) = (self.routes.heard.lock(), Instant::now());
            if heard.len() >= MAX_REPEATED_DEVICES {
                heard.clear();
            }
            heard.extend(message.rows().iter().map(|row| ((self.place, message.device(row).into()), now)));
        }
        let lesson = message.lesson.take()?;
        self.routes.births.lock().learn(self.topic, payload, *lesson, Instant::now())
    }
}
