//! One sender's messages: reading each by its route, and checking that the sender may publish it.

use std::cell::RefCell;
use std::sync::Arc;

use longhaul_formats::{Found, Message, Notice, PayloadError};
use longhaul_mqtt::{Publish, Reason, Stall};

use super::Intake;
use super::append::{Appending, Need, spool_bytes};
use super::ticket::{Problem, Ticket};
use crate::access::Rights;

thread_local! {
    static MESSAGE: RefCell<Message> = RefCell::default();
}

pub(crate) struct Feed {
    pub(super) intake: Arc<Intake>,
    pub(crate) sender: Sender,
    /// The uptime until which its allowance of listed messages is spent.
    listed_until_micros: i64,
    /// Of the call that stalled.
    need: Need,
}

pub(crate) struct Sender {
    /// Of its session.
    pub(crate) key: Arc<str>,
    /// What routes call it.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) rights: Arc<Rights>,
    /// Set if its session outlives its connection, until its first message. So mere connecting costs no sync.
    pub(crate) must_store_session: bool,
}

#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) ticket: Ticket,
    pub(crate) is_routed: bool,
    pub(crate) is_allowed: bool,
    /// It had readings, and the sender may not publish them.
    pub(crate) refuses_readings: bool,
    pub(crate) notice: Option<Box<Notice>>,
}

impl Sender {
    /// The gateway itself, passing on what was checked elsewhere.
    pub(crate) fn trusted(name: Option<Arc<str>>) -> Self {
        Self { key: "".into(), name, rights: Arc::new(Rights::ALL), must_store_session: false }
    }
}

impl Feed {
    pub(crate) fn new(intake: Arc<Intake>, sender: Sender) -> Self {
        Self { intake, sender, listed_until_micros: i64::MIN, need: Need::default() }
    }

    /// A message with no packet id gets no ack, so it is dropped if the spool is full.
    #[inline]
    pub(crate) fn take(&mut self, publish: &Publish) -> Result<Taken, Stall> {
        let Self { intake, sender, listed_until_micros, need } = self;
        MESSAGE.with_borrow_mut(|message| {
            let found = intake.routes.find(&publish.topic).filter(|found| !found.route.ignores());
            let (mut taken, problem) = judge(intake, sender, found.as_ref(), publish, message);
            let keyspace = found.as_ref().filter(|_| taken.is_allowed && message.reading_count() > 0);
            let keyspace = keyspace.map(|found| &found.route.keyspace);
            let mut appended = Ok(Ticket::default());
            if keyspace.is_some() || problem.is_some() {
                let appending = Appending { intake, sender, publish, listed_until_micros, need };
                appended = appending.append(keyspace.map(|keyspace| (keyspace, &*message)), problem);
            }
            if let Some(found) = found.filter(|_| taken.is_allowed && appended.is_ok()) {
                taken.notice = found.learn(&publish.payload, message).map(Box::new);
            }
            message.clear();
            appended.map(|ticket| Taken { ticket, ..taken })
        })
    }

    /// For a message with no packet id and no connection to hold back. It may go past the limit on what is unsynced.
    pub(crate) fn take_now(mut self, publish: &Publish) -> Taken {
        self.need.cannot_wait = true;
        self.take(publish).unwrap_or_default()
    }

    /// Whether the sender may publish this. Nothing is stored.
    pub(crate) fn allows(&self, publish: &Publish) -> bool {
        let found = self.intake.routes.find(&publish.topic).filter(|found| !found.route.ignores());
        judge(&self.intake, &self.sender, found.as_ref(), publish, &mut Message::default()).0.is_allowed
    }

    /// Resolves when the call that stalled is worth repeating.
    pub(crate) async fn room(&self) {
        let check = || self.need.check(&self.intake, &mut self.intake.buffer.lock());
        self.intake
            .wait_until(|| check().err().is_none_or(|stall| stall == Stall::Full && self.need.may_drop))
            .await;
    }
}

/// Reads a message, which is left with no readings if they cannot be stored.
#[inline]
fn judge(
    intake: &Intake,
    sender: &Sender,
    found: Option<&Found<'_>>,
    publish: &Publish,
    message: &mut Message,
) -> (Taken, Option<Problem>) {
    let mut problem = found.and_then(|found| read(intake, found, sender, publish, message).err());
    let mut taken = Taken { is_routed: found.is_some(), is_allowed: true, ..Taken::default() };
    if let Err(why) = sender.rights.check_write(&publish.topic, message.speakers()) {
        (taken.is_allowed, taken.refuses_readings) = (false, message.reading_count() > 0);
        // Where not even the device can be read, that is the cause to name.
        problem = problem.filter(|_| message.speakers().len() == 0).or(Some((Reason::NotAuthorized, why)));
    }
    if problem.is_some() {
        message.drop_readings();
    }
    let code = if message.reading_count() > 0 { Reason::Success } else { Reason::PayloadFormatInvalid };
    (taken, problem.or_else(|| Some((code, message.problem()?))))
}

#[inline]
fn read(
    intake: &Intake,
    found: &Found<'_>,
    sender: &Sender,
    publish: &Publish,
    message: &mut Message,
) -> Result<(), Problem> {
    let (mut options, mut properties) =
        (found.route.options, publish.properties.iter().flat_map(|all| &all.user_properties));
    let set = properties.try_for_each(|(name, value)| options.set(name, value));
    found.read(&publish.payload, sender.name.as_deref(), options, message).map_err(|error| {
        let is_name = matches!(error, PayloadError::Device(_));
        (if is_name { Reason::TopicNameInvalid } else { Reason::PayloadFormatInvalid }, error.to_string())
    })?;
    set.map_err(|why| (Reason::ImplementationSpecificError, why))?;
    // Waiting would never make room for it, and would block all that the device sends after it.
    if spool_bytes(message) > intake.spool.intake_bytes() / 4 * 3 {
        return Err((
            Reason::QuotaExceeded,
            "the message is too large for the spool: raise spool.max_bytes".into(),
        ));
    }
    Ok(())
}
