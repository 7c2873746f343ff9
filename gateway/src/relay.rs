//! What passes between the broker and the routes with no client behind it: wills, and Sparkplug's births and requests.

use std::sync::Arc;
use std::time::Duration;

use longhaul_formats::{BIRTHS_TOPIC, Message, Notice};
use longhaul_mqtt::{QoS, plain_publish};
use tokio_util::sync::CancellationToken;

use crate::Shared;
use crate::broker::Event;
use crate::intake::{Feed, Sender};

/// How late a delayed will may be.
const TICK: Duration = Duration::from_millis(200);

impl Shared {
    pub(crate) async fn tick_until(self: Arc<Self>, stop: CancellationToken) {
        loop {
            self.broker.tick();
            self.follow_broker();
            if stop.run_until_cancelled(tokio::time::sleep(TICK)).await.is_none() {
                return;
            }
        }
    }

    /// Does what the broker has left to its caller.
    pub(crate) fn follow_broker(&self) {
        for event in self.broker.take_events() {
            match event {
                Event::Ended(key) => self.intake.forget_session(&key),
                Event::Will(will, name) => {
                    // Its sender's rights were checked when it connected.
                    let taken = Feed::new(self.intake.clone(), Sender::trusted(name)).take_now(&will);
                    self.broker.publish(None, &will, None);
                    taken.notice.map(|notice| self.publish_notice(*notice));
                }
            }
        }
    }

    /// Returns the broker's commit that makes it durable, if it is retained.
    pub(crate) fn publish_notice(&self, Notice { topic, payload, is_retained }: Notice) -> u64 {
        let qos = if is_retained { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        self.broker.publish(None, &plain_publish(topic.into(), payload.into(), qos, is_retained), None).commit
    }

    /// Tells the routes again what births have told them before.
    pub(crate) fn recall_births(&self) {
        let message = &mut Message::default();
        // Backwards, so that a node's birth comes before those of its devices.
        for (topic, payload) in self.broker.retained_under(BIRTHS_TOPIC).into_iter().rev() {
            if let Some(found) = self.intake.routes.find(&topic)
                && found.read(&payload, None, found.route.options, message).is_ok()
            {
                found.learn(&payload, message);
            }
        }
    }
}
