//! How long live readings gather, since one batch costs far less than many. A reading that follows a pause goes at
//! once, and the waits then double while readings keep coming. So a short burst is prompt, and a stream is cheap.

use std::time::{Duration, Instant};

const DOUBLINGS: u32 = 3;

pub(super) struct Linger {
    longest: Duration,
    /// When the last batch went, and how long the next one waits.
    last: Option<(Instant, Duration)>,
}

impl Linger {
    pub(super) fn up_to(longest: Duration) -> Self {
        Self { longest, last: None }
    }

    /// `None` before the first batch.
    pub(super) fn ends(&self) -> Option<Instant> {
        self.last.map(|(sent, wait)| sent + wait)
    }

    pub(super) fn note_sent(&mut self, now: Instant) {
        let wait = match self.last {
            Some((sent, wait)) if now < sent + wait + self.longest => self.longest.min(2 * wait),
            _ => self.longest / (1 << DOUBLINGS),
        };
        self.last = Some((now, wait));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_in_a_stream_and_begin_again_after_a_pause() {
        let (mut linger, mut now) = (Linger::up_to(Duration::from_millis(800)), Instant::now());
        let waits = [0, 0, 0, 0, 0, 500, 800].map(|idle_ms| {
            now = linger.ends().unwrap_or(now) + Duration::from_millis(idle_ms);
            linger.note_sent(now);
            (linger.ends().unwrap() - now).as_millis()
        });
        assert_eq!(waits, [100, 200, 400, 800, 800, 800, 100]);
    }
}
