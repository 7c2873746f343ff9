//! What each format's parser works with: one message's route, and where its readings go.

use std::fmt::Display;

use longhaul_core::{Timestamp, Value};

use crate::routes::{Route, Sources, Template};
use crate::time::{self, TimeError};
use crate::{Message, PayloadError, WriteOptions};

pub(crate) struct Reader<'a> {
    pub(crate) message: &'a mut Message,
    pub(crate) route: &'a Route,
    pub(crate) sources: Sources<'a>,
    pub(crate) options: WriteOptions,
}

impl<'a> Reader<'a> {
    /// Names the device of the rows to come by the first of the route's templates that can be filled in, and
    /// returns that. `field` looks into the payload.
    #[inline]
    pub(crate) fn name_device<'f>(
        &mut self,
        field: impl Fn(&str) -> Option<&'f str>,
    ) -> Result<&'a Template, PayloadError> {
        let (start, mut lack) = (self.message.text.len(), None);
        for template in &self.route.device {
            self.message.text.push_str(&self.route.prefix);
            match template.fill(self.sources, &field, &mut self.message.text) {
                Ok(()) => return self.message.end_device(start).map(|()| template).map_err(Into::into),
                Err(lacking) => lack = lack.or(Some(lacking)),
            }
            self.message.text.truncate(start);
        }
        Err(PayloadError::Shape(format!("there is no {} to name the device by", lack.unwrap_or_default())))
    }

    /// The same for one part of a payload, whose failure costs no other part.
    pub(crate) fn name_part<'f>(
        &mut self,
        field: impl Fn(&str) -> Option<&'f str>,
    ) -> Result<Option<&'a Template>, PayloadError> {
        self.message.check_text_len()?;
        Ok(self.name_device(field).map_err(|error| self.message.note_problem(error)).ok())
    }

    /// Writes the route's `metric`, if it has one.
    #[inline]
    pub(crate) fn name_metric<'f>(
        &self,
        field: impl Fn(&str) -> Option<&'f str>,
        name: &mut String,
    ) -> Result<(), PayloadError> {
        name.clear();
        let Some(template) = &self.route.metric else { return Ok(()) };
        template
            .fill(self.sources, &field, name)
            .map_err(|lack| PayloadError::Shape(format!("there is no {lack} to name the metric by")))?;
        if let Some(join) = &self.route.join {
            *name = name.replace('/', join);
        }
        Ok(())
    }

    /// `None` is the time of arrival.
    #[inline]
    pub(crate) fn time(&mut self, name: &str, value: Value<&str>) -> Result<Option<Timestamp>, TimeError> {
        let time = match (time::from_value(value), value) {
            (Err(error @ TimeError::NoZone), Value::Text(text)) => {
                if self.route.is_exact && self.route.zone.is_none() {
                    self.message.note_problem(format_args!("{name}: {error}. The time of arrival was used"));
                }
                let time = self.route.zone.as_ref().and_then(|zone| time::in_zone(text, zone));
                self.message.remark = time.is_none().then_some(
                    "its time has no zone, and the route's `zone` is not set or does not settle it",
                );
                time
            }
            (time, _) => Some(time?),
        };
        Ok(self.if_set(time))
    }

    /// A device that has not yet learned the time counts from 1970.
    #[inline]
    pub(crate) fn if_set(&self, time: Option<Timestamp>) -> Option<Timestamp> {
        time.filter(|time| self.route.is_exact || !time.is_unset())
    }

    #[cold]
    pub(crate) fn misfit(&self, problem: impl Display) -> PayloadError {
        let hint = self.route.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        PayloadError::Shape(format!("{problem}{hint}"))
    }
}
