//! The forwarder on a modelled link, in modelled time.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use longhaul_codec::Block;
use longhaul_codec::uplink::{Outcome, Verdict};
use longhaul_core::{HybridClock, KeyspaceName, Timestamp, Value};
use longhaul_log::FakeDisk;

use super::*;
use crate::spool::Spool;
use crate::spool::record::RecordWriter;

const STEP: Duration = Duration::from_millis(20);
const ROUND_TRIP: Duration = Duration::from_millis(100);
/// Values are random, so each takes its eight bytes and little more.
const BYTES_A_READING: u64 = 8;

struct Site {
    spool: Arc<Spool>,
    random: fastrand::Rng,
    /// When each reading was published. Its time is its index.
    published: Vec<Instant>,
    stored: BTreeSet<i64>,
    /// The node meets only `ONE`.
    level: Consistency,
    now: Instant,
}

#[derive(Debug, Default)]
struct Seen {
    bytes: u64,
    readings: usize,
    /// Of the readings that were published during the connection, and have arrived.
    longest_delay: Duration,
}

impl Site {
    fn with_backlog(readings: u64) -> Self {
        let spool =
            Arc::new(Spool::open(Arc::new(FakeDisk::default()), Path::new("/spool"), 1 << 30).unwrap());
        let mut site = Self {
            spool,
            random: fastrand::Rng::with_seed(1),
            published: Vec::new(),
            stored: BTreeSet::new(),
            level: Consistency::One,
            now: Instant::now(),
        };
        (0..readings / 1000).for_each(|_| site.publish(1000));
        site
    }

    fn publish(&mut self, count: u64) {
        let (mut writer, mut clock) =
            (RecordWriter::default(), HybridClock::after(self.spool.highest_stamp()));
        for _ in 0..count {
            let (time, value) =
                (Timestamp::from_micros(self.published.len() as i64), Value::Int(self.random.i64(..)));
            writer.push_row(
                (&KeyspaceName::default(), self.level, None),
                "d",
                time,
                [("n", value)].into_iter(),
            );
            self.published.push(self.now);
        }
        let record = writer.seal(&mut clock, Timestamp::default());
        self.spool.commit(record.as_slice()).unwrap();
    }

    /// One connection, which ends after `seconds` or once nothing is pending.
    fn connect(
        &mut self,
        settings: Settings,
        link_bytes_a_second: u64,
        live_a_second: u64,
        seconds: u32,
    ) -> Seen {
        let (spool, start, first_live) = (self.spool.clone(), self.now, self.published.len() as i64);
        let mut forwarder = Forwarder::new(&spool, settings, start).unwrap();
        let (mut seen, mut on_link, mut free_at) = (Seen::default(), VecDeque::new(), start);
        while self.now < start + Duration::from_secs(seconds.into())
            && (live_a_second > 0 || spool.ledger().pending > 0)
        {
            self.publish(live_a_second * STEP.as_millis() as u64 / 1000);
            while let Some((_, Batch { id, writes })) =
                on_link.pop_front_if(|(answered, _)| *answered <= self.now)
            {
                let is_met = |write: &Write| write.level == Consistency::One;
                for write in writes.iter().filter(|write| is_met(write)) {
                    for number in Block::decode(write.block.clone())
                        .unwrap()
                        .readings()
                        .cells()
                        .map(|cell| cell.time.micros())
                    {
                        seen.readings += 1;
                        if self.stored.insert(number) && number >= first_live {
                            seen.longest_delay =
                                seen.longest_delay.max(self.now - self.published[number as usize]);
                        }
                    }
                }
                let outcome = |write| {
                    if is_met(write) { Outcome::default() } else { Outcome::refused(Verdict::Retry, "no") }
                };
                let (stamp, time, outcomes) =
                    (Stamp::default(), Timestamp::default(), writes.iter().map(outcome).collect());
                forwarder
                    .handle_receipt(
                        &Receipt { id, stamp, time, is_degraded: false, outcomes },
                        self.now,
                        time,
                    )
                    .unwrap();
            }
            while let Some(batch) = forwarder.poll_batch(self.now).unwrap() {
                seen.bytes += batch.len() as u64;
                free_at = free_at.max(self.now)
                    + Duration::from_secs_f64(batch.len() as f64 / link_bytes_a_second as f64);
                on_link.push_back((free_at + ROUND_TRIP, Batch::decode(&batch).unwrap()));
            }
            self.now += STEP;
        }
        seen
    }

    fn pending(&self) -> u64 {
        self.spool.ledger().pending
    }
}

fn lingering() -> Settings {
    Settings { linger: Duration::from_millis(DEFAULT_LINGER_MS.into()), max_bytes_a_second: None }
}

#[test]
fn l2_the_backlog_shrinks_under_live_traffic_that_takes_most_of_the_link() {
    const LINK: u64 = 128_000;
    for live_percent in [0, 5, 75] {
        let (mut site, live) = (Site::with_backlog(1_000_000), LINK * live_percent / 100 / BYTES_A_READING);
        let seen = site.connect(lingering(), LINK, live, 40);
        let (drained, spare) = (1_000_000 - site.pending(), 40 * (LINK / BYTES_A_READING - live));
        assert!(drained > spare * 2 / 3, "{live_percent}%: {drained} of {spare}");
        assert!(seen.longest_delay < Duration::from_secs(3), "{live_percent}%: {seen:?}");
        assert_eq!(seen.readings, site.stored.len(), "nothing is sent twice");
    }
}

#[test]
fn l2_live_traffic_that_outruns_the_link_stays_fresh_and_leaves_the_backlog_its_share() {
    let mut site = Site::with_backlog(300_000);
    site.connect(lingering(), 128_000, 32_000, 30);
    let history = site.stored.range(..300_000).count() as u64;
    assert!(history * BYTES_A_READING > 30 * 128_000 / 6, "{history}");
    assert!(site.now - site.published[*site.stored.last().unwrap() as usize] < Duration::from_secs(5));
    site.connect(lingering(), 10_000_000, 0, 60);
    assert_eq!((site.pending(), site.stored.len()), (0, site.published.len()));
}

#[test]
fn a_thin_link_that_keeps_breaking_goes_on_where_it_broke() {
    let mut site = Site::with_backlog(100_000);
    let connections = (1..40).find(|_| (site.connect(lingering(), 4000, 0, 20), site.pending()).1 == 0);
    assert!(connections.is_some_and(|count| count <= 16), "{connections:?}");
    assert_eq!(site.stored.len(), 100_000);
}

#[test]
fn a_cap_on_bytes_is_kept_and_used() {
    let (mut site, cap) = (Site::with_backlog(1_000_000), 50_000);
    let seen = site.connect(
        Settings { max_bytes_a_second: NonZeroU64::new(cap), ..lingering() },
        10_000_000,
        100,
        60,
    );
    assert!(
        (57 * cap..62 * cap).contains(&seen.bytes) && seen.longest_delay < Duration::from_secs(3),
        "{seen:?}"
    );
}

#[test]
fn l6_a_level_that_is_refused_does_not_use_up_a_cap() {
    let mut site = Site::with_backlog(0);
    site.level = Consistency::All;
    site.publish(5000);
    site.level = Consistency::One;
    site.connect(Settings { max_bytes_a_second: NonZeroU64::new(2000), ..lingering() }, 10_000_000, 50, 200);
    assert!(site.stored.len() > 8000, "{} of 10,000", site.stored.len());
}

#[test]
fn the_newest_values_are_the_first_readings_of_a_connection() {
    let site = Site::with_backlog(20_000);
    let mut forwarder = Forwarder::new(&site.spool, lingering(), site.now).unwrap();
    let newest = Write { keyspace: KeyspaceName::default(), level: Consistency::One, block: vec![7].into() };
    forwarder.send_first([(newest.clone(), 1)]);
    let mut next = || Batch::decode(&forwarder.poll_batch(site.now).unwrap().unwrap()).unwrap().writes;
    assert_eq!((next(), next()), (vec![], vec![newest]));
}
