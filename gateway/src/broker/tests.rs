//! The broker with no sockets or threads, on a fake disk and a fake clock.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicI64, Ordering};

use longhaul_core::Timestamp;
use longhaul_daemon::Peer;
use longhaul_log::{FakeDisk, Fault, Item};
use longhaul_mqtt::{
    Granted, Hello, Outgoing, PublishProperties, QoS, RetainHandling, SubscriptionOptions, Will,
    plain_publish,
};
use tokio_util::sync::CancellationToken;

use super::*;

const LIMITS: Limits = Limits { bytes: 4 << 20, queue_bytes: 1 << 20, in_flight: 8 };
const FOREVER: u32 = u32::MAX;
const ID: NonZeroU16 = NonZeroU16::MIN;

#[derive(Default)]
struct FakeBoard {
    boot: u32,
    booted_at_seconds: i64,
    uptime_seconds: AtomicI64,
}

impl Board for FakeBoard {
    fn boot_id(&self) -> u32 {
        self.boot
    }

    fn uptime_micros(&self) -> i64 {
        self.uptime_seconds.load(Ordering::Relaxed) * 1_000_000
    }

    fn wall(&self) -> Timestamp {
        Timestamp::from_seconds(1_800_000_000 + self.booted_at_seconds).plus_micros(self.uptime_micros())
    }
}

struct Rig {
    broker: Broker,
    disk: FakeDisk,
    board: Arc<FakeBoard>,
}

struct Taken(Vec<Outgoing>);

impl Outlet for Taken {
    fn has_room(&self) -> bool {
        true
    }

    fn send(&mut self, packet: Outgoing) -> bool {
        self.0.push(packet);
        true
    }
}

impl Rig {
    fn new() -> Self {
        Self::open(FakeDisk::default(), FakeBoard::default(), true)
    }

    fn open(disk: FakeDisk, board: FakeBoard, trusts_wall: bool) -> Self {
        let (board, dir) = (Arc::new(board), Path::new("/broker"));
        let broker =
            Broker::open(Arc::new(disk.clone()), dir, (board.clone(), trusts_wall), LIMITS, |_| Rights::ALL);
        Self { broker: broker.unwrap(), disk, board }
    }

    /// The power is off for an hour.
    fn after_power_cut(&self, seed: u64, trusts_wall: bool) -> Self {
        let booted_at_seconds = self.board.booted_at_seconds + self.board.uptime_micros() / 1_000_000 + 3600;
        let board = FakeBoard { boot: self.board.boot + 1, booted_at_seconds, ..FakeBoard::default() };
        Self::open(self.disk.reboot(seed), board, trusts_wall)
    }

    fn pass(&self, seconds: i64) {
        self.board.uptime_seconds.fetch_add(seconds, Ordering::Relaxed);
        self.broker.tick();
    }

    fn connect(&self, client_id: &str, session_expiry_seconds: u32, will: Option<&Will>) -> (Handle, bool) {
        let hello = Hello {
            peer: &Peer { address: ([127, 0, 0, 1], 1).into(), certificate: None, may_be_anonymous: true },
            client_id,
            is_id_assigned: false,
            username: None,
            password: None,
            has_reason_codes: true,
            clean_start: false,
            session_expiry_seconds,
            will,
            receive_max: u16::MAX,
            close: &CancellationToken::new(),
        };
        let arrival =
            Arrival { key: client_id.into(), name: None, rights: Arc::new(Rights::ALL), hello: &hello };
        self.broker.connect(arrival, true).unwrap()
    }

    fn subscriber(&self, client_id: &str, expiry_seconds: u32, filter: &str, qos: QoS) -> Handle {
        let (handle, retain_handling) =
            (self.connect(client_id, expiry_seconds, None).0, RetainHandling::AtSubscribe);
        let options =
            SubscriptionOptions { qos, no_local: false, retain_as_published: false, retain_handling };
        let subscribe =
            Control::Subscribe { packet_id: ID, id: None, filters: vec![(filter.into(), options)] };
        self.broker.control(handle, subscribe).unwrap();
        self.broker.commit();
        handle
    }

    fn publish(&self, topic: &str, payload: &str, qos: QoS, retain: bool) -> Outcome {
        self.broker.publish(None, &message(topic, payload, qos, retain), None)
    }

    fn take(&self, handle: Handle) -> Vec<Outgoing> {
        let mut taken = Taken(Vec::new());
        while self.broker.deliver(handle, Waker::noop(), &mut taken).is_ready() {}
        taken.0
    }

    /// Acknowledges each as it comes.
    fn payloads(&self, handle: Handle) -> Vec<String> {
        let mut payloads = Vec::new();
        while let taken = self.take(handle)
            && !taken.is_empty()
        {
            for packet in taken {
                let Outgoing::Publish(publish) = packet else { continue };
                publish.packet_id.map(|id| self.broker.control(handle, Control::Done(id)));
                payloads.push(text_of(&publish));
            }
        }
        payloads
    }

    fn is_synced(&self, commit: u64) -> bool {
        *self.broker.synced.borrow() >= commit
    }

    fn wills(&self) -> Vec<String> {
        let will = |event| if let Event::Will(will, _) = event { Some(text_of(&will)) } else { None };
        self.broker.take_events().into_iter().filter_map(will).collect()
    }
}

fn message(topic: &str, payload: &str, qos: QoS, retain: bool) -> Publish {
    plain_publish(topic.into(), payload.to_owned().into(), qos, retain)
}

fn text_of(publish: &Publish) -> String {
    String::from_utf8_lossy(&publish.payload).trim_end().into()
}

/// A subscriber that hands each message on as it comes, and holds QoS 2 ids until they are released.
#[derive(Default)]
struct Receiver {
    held: BTreeSet<NonZeroU16>,
    unsent_acks: VecDeque<Control>,
    received: Vec<usize>,
}

impl Receiver {
    fn take(&mut self, packet: Outgoing) {
        match packet {
            Outgoing::Publish(publish) => {
                let (id, is_exact) = (publish.packet_id.unwrap(), publish.qos == QoS::ExactlyOnce);
                if !is_exact || self.held.insert(id) {
                    self.received.push(text_of(&publish).parse().unwrap());
                }
                self.unsent_acks.push_back(if is_exact { Control::Received(id) } else { Control::Done(id) });
            }
            Outgoing::Release(id) => {
                self.held.remove(&id);
                self.unsent_acks.push_back(Control::Done(id));
            }
            _ => {}
        }
    }
}

/// A publisher sends numbers at QoS 2, one at a time, with one packet id. Returns what went wrong.
fn run_through_faults(seed: u64, skips_syncs: bool) -> Result<(), String> {
    let (random, mut rig) = (&mut fastrand::Rng::with_seed(seed), Rig::new());
    let names = ["once", "exactly"];
    let mut handles =
        [0, 1].map(|n| rig.subscriber(names[n], FOREVER, "n", [QoS::AtLeastOnce, QoS::ExactlyOnce][n]));
    let (mut receivers, mut publisher) =
        (<[Receiver; 2]>::default(), rig.connect("publisher", FOREVER, None).0);
    let (mut acknowledged, mut is_releasing, mut awaited) = (0, false, None);
    for step in 0..900 {
        if skips_syncs {
            rig.disk.skip_syncs();
        }
        let (is_calm, which) = (step >= 500, random.usize(..2));
        match random.u8(..if is_calm { 36 } else { 42 }) {
            0..12 if awaited.is_none() && is_releasing => awaited = Some(rig.broker.release(publisher, ID)),
            0..12 if awaited.is_none() && !is_calm => {
                let publish = message("n", &acknowledged.to_string(), QoS::ExactlyOnce, true);
                awaited = Some(
                    rig.broker.publish(Some(publisher), &publish, Some((ID, acknowledged as u64))).commit,
                );
            }
            0..12 if awaited.take_if(|commit| rig.is_synced(*commit)).is_some() => {
                is_releasing = !is_releasing;
                acknowledged += usize::from(is_releasing);
            }
            0..20 => rig.take(handles[which]).into_iter().for_each(|packet| receivers[which].take(packet)),
            20..30 => {
                _ = receivers[which]
                    .unsent_acks
                    .pop_front()
                    .map(|ack| rig.broker.control(handles[which], ack))
            }
            30..36 => {
                rig.disk.heal();
                rig.broker.commit();
            }
            36..38 => {
                receivers[which].unsent_acks.clear();
                handles[which] = rig.connect(names[which], FOREVER, None).0;
            }
            38..40 => {
                rig.broker.state.lock().journal.needs_snapshot |= random.bool();
                rig.disk.inject(random.u64(..4), Fault::Error);
                rig.broker.commit();
            }
            _ => {
                rig.disk.inject(random.u64(..8), Fault::PowerCut);
                rig.broker.commit();
                (rig, awaited) = (rig.after_power_cut(random.u64(..), false), None);
                receivers.iter_mut().for_each(|receiver| receiver.unsent_acks.clear());
                (handles, publisher) = (
                    names.map(|name| rig.connect(name, FOREVER, None).0),
                    rig.connect("publisher", FOREVER, None).0,
                );
                let retained = rig
                    .broker
                    .retained_under("n")
                    .pop()
                    .map(|(_, payload)| str::from_utf8(&payload).unwrap().parse().unwrap());
                if retained < acknowledged.checked_sub(1) {
                    return Err(format!("{retained:?} is retained after {acknowledged} acks"));
                }
            }
        }
    }
    let [at_least_once, exactly_once] = receivers.map(|receiver| receiver.received);
    let is_exact =
        exactly_once.len() >= acknowledged && exactly_once.iter().copied().eq(0..exactly_once.len());
    match is_exact && (0..acknowledged).all(|number| at_least_once.contains(&number)) && acknowledged > 0 {
        true => Ok(()),
        false => Err(format!(
            "{acknowledged} were acknowledged, and there came {at_least_once:?} and {exactly_once:?}"
        )),
    }
}

#[test]
fn what_is_acknowledged_reaches_lasting_sessions_through_power_cuts_and_qos_2_only_once() {
    for seed in 0..300 {
        assert_eq!(run_through_faults(seed, false), Ok(()), "seed {seed}");
    }
    assert!(
        (0..20).any(|seed| run_through_faults(seed, true).is_err()),
        "a disk that skips syncs goes unnoticed"
    );
}

#[test]
fn a_window_is_never_overrun_and_packet_ids_wrap_around_one_that_is_stuck() {
    let rig = Rig::new();
    let handle = rig.subscriber("s", 0, "t", QoS::AtLeastOnce);
    let ids = || {
        let id = |packet| if let Outgoing::Publish(publish) = packet { publish.packet_id } else { None };
        Vec::from_iter(rig.take(handle).into_iter().filter_map(id))
    };
    (0..20).for_each(|_| _ = rig.publish("t", "", QoS::AtLeastOnce, false));
    let mut open = ids();
    assert_eq!(open.len(), 8);
    let (stuck, mut sent) = (open.remove(0), 8);
    while let Some(id) = open.pop() {
        rig.publish("t", "", QoS::AtLeastOnce, false);
        rig.broker.control(handle, Control::Done(id)).unwrap();
        let next = ids();
        assert!(next.len() <= 1 && !next.contains(&stuck));
        sent += next.len();
        open.extend(next);
    }
    assert_eq!(sent, 65_535);
    rig.broker.control(handle, Control::Done(stuck)).unwrap();
    assert_eq!(ids()[0], stuck);
}

#[test]
fn abandoned_sessions_stay_within_the_limits_stop_costing_writes_and_starve_no_one() {
    let rig = Rig::new();
    for name in (0..10).map(|n| format!("gone/{n}")) {
        rig.broker.disconnect(rig.subscriber(&name, FOREVER, &name, QoS::AtLeastOnce));
    }
    let (healthy, payload) = (rig.subscriber("healthy", 0, "#", QoS::AtLeastOnce), format!("{:10000}", "x"));
    let round = || {
        (0..10).for_each(|n| _ = rig.publish(&format!("gone/{n}"), &payload, QoS::AtLeastOnce, false));
        assert_eq!(rig.payloads(healthy).len(), 10);
        rig.broker.commit();
        assert!(rig.broker.status().bytes <= LIMITS.bytes + 11 * payload.len());
    };
    (0..200).for_each(|_| round());
    let changes = rig.disk.changes();
    round();
    assert_eq!(rig.disk.changes(), changes);
    let rig = rig.after_power_cut(0, false);
    let kept = rig.payloads(rig.connect("gone/3", FOREVER, None).0).len();
    assert!((25..=42).contains(&kept), "{kept}");
}

#[test]
fn the_log_stays_small_and_damage_costs_only_what_it_hits() {
    let rig = Rig::new();
    for round in 0..30 {
        for topic in 0..100 {
            rig.publish(&format!("t/{topic}"), &format!("{round:<10000}"), QoS::AtLeastOnce, true);
        }
        rig.broker.commit();
        assert!(rig.disk.files().values().sum::<u64>() < 2 * SLACK_BYTES);
    }
    rig.broker.state.lock().journal.needs_snapshot = true;
    rig.publish("t/0", "", QoS::AtLeastOnce, true);
    rig.broker.commit();
    let (file, size) = rig.disk.files().pop_last().unwrap();
    rig.broker.commit();
    // The second is in the record that ends the snapshot.
    rig.disk.corrupt(&file, |bytes| [size / 2, size - 40].into_iter().for_each(|at| bytes[at as usize] ^= 1));
    let retained = rig.after_power_cut(0, false).broker.retained_under("t/");
    assert!((94..99).contains(&retained.len()), "{}", retained.len());
    assert!(retained.iter().all(|(_, payload)| payload.starts_with(b"29 ")));
}

#[test]
fn retained_messages_over_their_room_are_refused_and_known_topics_still_change() {
    let (rig, payload) = (Rig::new(), format!("x{}", " ".repeat(100_000)));
    let refused =
        (0..30).filter(|n| rig.publish(&format!("t/{n}"), &payload, QoS::AtLeastOnce, true).is_unretained);
    assert_eq!(refused.count(), 10);
    assert!(
        !rig.publish("t/0", &format!("new{}", " ".repeat(200_000)), QoS::AtLeastOnce, true).is_unretained
    );
    assert!(rig.broker.problems()[0].contains("broker.max_bytes"));
    // They are twice what its queue may hold.
    assert_eq!(
        rig.payloads(rig.subscriber("s", 0, "t/+", QoS::AtLeastOnce))[..],
        [&["new"][..], &["x"; 19]].concat()
    );
}

#[test]
fn a_group_gets_no_replay_passes_over_a_member_that_is_away_and_inherits_from_one_that_ends() {
    let rig = Rig::new();
    rig.publish("t", "old", QoS::AtLeastOnce, true);
    let [away, one, other] =
        ["a", "b", "c"].map(|name| rig.subscriber(name, FOREVER, "$share/g/t", QoS::AtLeastOnce));
    rig.broker.disconnect(away);
    (0..4).for_each(|n| _ = rig.publish("t", &n.to_string(), QoS::AtLeastOnce, false));
    assert_eq!([one, other].map(|member| rig.payloads(member)), [["0", "2"], ["1", "3"]]);
    let brief = rig.subscriber("brief", 0, "$share/g/t", QoS::AtLeastOnce);
    (0..3).for_each(|n| _ = rig.publish("t", &n.to_string(), QoS::AtLeastOnce, false));
    assert_eq!(rig.take(brief).len(), 2, "a SUBACK, and a message that it never acknowledges");
    rig.broker.disconnect(brief);
    assert_eq!([one, other].map(|member| rig.payloads(member)).concat().len(), 3);
    let invalid = rig.take(rig.subscriber("d", 0, "$share/+/t", QoS::AtLeastOnce));
    assert!(
        matches!(&invalid[..], [Outgoing::Subscribed(_, granted)] if granted == &[Granted::TopicFilterInvalid])
    );
}

#[test]
fn time_counts_on_after_a_power_cut_and_the_time_off_only_by_a_trusted_clock() {
    let rig = Rig::new();
    let will = Will { publish: message("gone", "will", QoS::AtMostOnce, false), delay_seconds: 20 };
    rig.broker.disconnect(rig.subscriber("away", 100, "t", QoS::AtLeastOnce));
    rig.connect("there", 1000, Some(&will));
    rig.pass(60);
    let properties = PublishProperties { message_expiry_interval: NonZeroU32::new(30), ..Default::default() };
    rig.broker.publish(
        None,
        &Publish { properties: Some(properties), ..message("t", "brief", QoS::AtLeastOnce, true) },
        None,
    );
    rig.broker.commit();

    let trusting = rig.after_power_cut(0, true);
    trusting.pass(0);
    assert_eq!((trusting.broker.status().sessions, trusting.broker.status().retained), (1, 0));

    let rig = rig.after_power_cut(0, false);
    let after = |seconds| {
        rig.pass(seconds);
        (rig.wills().len(), rig.broker.status().retained, rig.broker.status().sessions)
    };
    assert_eq!([19, 1, 10, 10].map(after), [(0, 1, 2), (1, 1, 2), (0, 0, 2), (0, 0, 1)]);
}

#[test]
fn golden_bytes() {
    let rig = Rig::new();
    let will = Will { publish: message("w", "bye", QoS::AtMostOnce, false), delay_seconds: 3 };
    rig.connect("p", 0, Some(&will));
    let handle = rig.subscriber("s", 9, "t/#", QoS::ExactlyOnce);
    let properties = Some(PublishProperties::from(vec![("k".into(), "v".into())]));
    rig.broker.publish(
        Some(handle),
        &Publish { properties, ..message("t", "1", QoS::ExactlyOnce, true) },
        Some((ID, 7)),
    );
    rig.broker.commit();
    rig.take(handle);
    rig.broker.control(handle, Control::Received(ID)).unwrap();
    rig.broker.control(handle, Control::Done(ID)).unwrap();
    rig.publish("t", "", QoS::AtMostOnce, true);
    rig.connect("s", 0, None);
    rig.broker.commit();
    let (log, mut records) = (rig.broker.log.lock().view().clone(), Vec::new());
    let mut reader = log.read_from(log.start());
    while let Some(Item::Record { payload, .. }) = reader.read().unwrap() {
        records.push(hex::encode(payload));
    }
    assert_eq!(
        records,
        [
            "01000000000180c0e285e368060101700000010001770362796500000000030006020173090000080203742f230102000000",
            "01000000000180c0e285e368030301740131020100010000000001016b01760403090200030200000d02010107",
            "01000000000180c0e285e3680a02000b02000c020005017406020173090100000702"
        ]
    );
}
