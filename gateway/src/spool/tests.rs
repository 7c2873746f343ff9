//! The spool and the forwarder on a disk that fails, against a cluster that refuses.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use longhaul_codec::Block;
use longhaul_codec::uplink::{Batch, Receipt, Refusal, Verdict};
use longhaul_core::{HybridClock, TimeRange, Value};
use longhaul_log::{FakeDisk, Fault};

use super::record::RecordWriter;
use super::*;
use crate::uplink::forwarder::{Forwarder, Settings};

const QUOTA_BYTES: u64 = 16 << 10;

/// Each reading's value is its number, and its number decides its fate.
#[derive(Default)]
struct World {
    next_number: i64,
    acknowledged: BTreeSet<i64>,
    stored: BTreeSet<i64>,
    /// Whether the cluster has stopped refusing.
    is_mended: bool,
}

fn open(disk: &FakeDisk) -> Spool {
    Spool::open(Arc::new(disk.clone()), Path::new("/spool"), QUOTA_BYTES).unwrap()
}

fn is_expired(number: i64) -> bool {
    number % 11 == 0
}

impl World {
    fn publish(&mut self, spool: &Spool, count: i64) {
        let (mut writer, numbers) = (RecordWriter::default(), self.next_number..self.next_number + count);
        for number in numbers.clone() {
            let level = if number % 7 == 0 { Consistency::Two } else { Consistency::One };
            let (device, time) = (format!("d{}", number % 5), Timestamp::from_seconds(number));
            writer.push_row(
                (&KeyspaceName::default(), level, None),
                &device,
                time,
                [("n", Value::Int(number))].into_iter(),
            );
        }
        let mut clock = HybridClock::after(spool.highest_stamp());
        let record = writer.seal(&mut clock, Timestamp::default()).unwrap();
        self.next_number += count;
        if spool.commit(&[record]).is_ok() {
            self.acknowledged.extend(numbers);
        }
    }

    /// Until mended, TWO and the device d1 are to be retried, and the device d2 is rejected.
    fn answer(&mut self, write: Write) -> Outcome {
        if write.level == Consistency::Two && !self.is_mended {
            return Outcome::refused(Verdict::Retry, "too few replicas");
        }
        let (mut readings, mut outcome) =
            (Block::decode(write.block).unwrap().into_readings(), Outcome::default());
        for (device, verdict) in
            [("d1", Verdict::Retry), ("d2", Verdict::Rejected)].into_iter().filter(|_| !self.is_mended)
        {
            let device = device.parse().ok();
            if readings.split_off(device.as_ref(), TimeRange::ALL).count() > 0 {
                outcome.refusals.push(Refusal {
                    device,
                    times: TimeRange::ALL,
                    verdict,
                    reason: "no".into(),
                });
            }
        }
        for cell in readings.cells() {
            let Value::Int(number) = cell.value else { panic!("{cell:?}") };
            outcome.expired += u64::from(is_expired(number));
            self.stored.insert(number);
        }
        outcome
    }

    /// One connection, which ends after `receipts` of them. The batches still in flight are stored too.
    fn forward(&mut self, spool: &Spool, receipts: usize) {
        let mut now = Instant::now();
        let Ok(mut forwarder) = Forwarder::new(spool, Settings::default(), now) else { return };
        let mut answered = std::collections::VecDeque::new();
        for _ in 0..receipts {
            while let Ok(Some(batch)) = forwarder.poll_batch(now) {
                let Batch { id, writes } = Batch::decode(&batch).unwrap();
                let outcomes = writes.into_iter().map(|write| self.answer(write)).collect();
                answered.push_back(Receipt {
                    id,
                    stamp: Stamp::default(),
                    time: Default::default(),
                    is_degraded: false,
                    outcomes,
                });
            }
            if answered
                .pop_front()
                .is_some_and(|receipt| forwarder.handle_receipt(&receipt, now, Timestamp::default()).is_err())
            {
                return;
            }
            now += Duration::from_secs(2);
        }
    }

    fn step(&mut self, spool: &Spool, rng: &mut Rng) {
        match rng.u8(..14) {
            0..=5 => self.publish(spool, rng.i64(1..12)),
            6..=8 => self.forward(spool, rng.usize(1..5)),
            9 => drop(spool.trim(None)),
            10 => drop(spool.checkpoint()),
            11 | 12 => drop(spool.shelve_within(u64::MAX)),
            _ => drop(spool.release_rejected(false, Timestamp::default())),
        }
        let Ledger { accepted, forwarded, pending, expired, evicted, rejected, damaged } =
            spool.status().ledger;
        assert_eq!(accepted, forwarded + pending + expired + evicted + rejected + damaged);
    }

    fn drain(&mut self, spool: &Spool) -> Ledger {
        self.is_mended = true;
        spool.release_rejected(false, Timestamp::default()).unwrap();
        // Over its quota, the backlog goes on only after a trim.
        for _ in 0..20 {
            self.forward(spool, 100);
            spool.trim(None).unwrap();
        }
        spool.remove_damaged().unwrap();
        assert_eq!(spool.bytes(), 0, "{:?}", spool.status());
        spool.status().ledger
    }

    /// The ledger of a spool that has delivered each stored reading, and counted it once.
    fn exact_ledger(&self) -> Ledger {
        let (accepted, expired) =
            (self.stored.len() as u64, self.stored.iter().filter(|&&n| is_expired(n)).count() as u64);
        Ledger { accepted, forwarded: accepted - expired, expired, ..Ledger::default() }
    }
}

fn work(disk: &FakeDisk, fault: Option<(u64, Fault)>) -> World {
    let (spool, mut world, rng) = (open(disk), World::default(), &mut Rng::with_seed(1));
    if let Some((after, fault)) = fault {
        disk.inject(after, fault);
    }
    (0..60).for_each(|_| world.step(&spool, rng));
    world
}

fn survives(disk: &FakeDisk, after: u64, fault: Fault, seed: u64) -> bool {
    let mut world = work(disk, Some((after, fault)));
    let ledger = world.drain(&open(&disk.reboot(seed)));
    world.stored.is_superset(&world.acknowledged) && ledger == world.exact_ledger()
}

fn for_each_write(fault: Fault) {
    let disk = FakeDisk::default();
    work(&disk, None);
    assert!(disk.changes() > 200);
    for (after, seed) in
        (0..disk.changes()).flat_map(|after| (0..4).map(move |seed| (after, after * 4 + seed)))
    {
        assert!(survives(&FakeDisk::default(), after, fault, seed), "{fault:?} after {after}, seed {seed}");
    }
}

#[test]
fn g1_a_power_cut_at_any_write_or_sync_loses_no_acknowledged_reading() {
    for_each_write(Fault::PowerCut);
}

#[test]
fn g1_the_check_catches_a_missing_sync() {
    let disk = FakeDisk::default();
    disk.skip_syncs();
    assert!(!survives(&disk, 150, Fault::PowerCut, 0));
}

#[test]
fn g4_a_short_write_or_failed_sync_anywhere_then_more_publishes_then_a_restart() {
    for_each_write(Fault::Error);
}

#[test]
fn g7_the_ledger_is_exact_through_delivery_expiry_refusals_and_restarts() {
    for seed in 0..100 {
        let (mut disk, mut world, rng) = (FakeDisk::default(), World::default(), &mut Rng::with_seed(seed));
        for _ in 0..6 {
            let spool = open(&disk);
            (0..rng.usize(..30)).for_each(|_| world.step(&spool, rng));
            assert_eq!(spool.status().ledger.accepted, world.acknowledged.len() as u64, "seed {seed}");
            disk = disk.reboot(rng.u64(..));
        }
        assert_eq!(world.drain(&open(&disk)), world.exact_ledger(), "seed {seed}");
        assert_eq!(world.stored, world.acknowledged, "seed {seed}");
    }
}

#[test]
fn losing_either_checkpoint_or_both_loses_no_reading() {
    for lost in [&[0][..], &[1], &[0, 1]] {
        let disk = FakeDisk::default();
        let mut world = work(&disk, None);
        for copy in lost {
            disk.corrupt(Path::new(&format!("/spool/checkpoint-{copy}")), |bytes| bytes.fill(0));
        }
        let ledger = world.drain(&open(&disk));
        assert_eq!(world.stored, world.acknowledged);
        assert_eq!(ledger.accepted, ledger.forwarded + ledger.expired);
        assert!(lost.len() == 2 || ledger == world.exact_ledger());
    }
}

#[test]
fn a_lull_frees_a_large_last_file_and_leaves_a_trickle_alone() {
    let spool = Spool::open(Arc::new(FakeDisk::default()), Path::new("/spool"), 1 << 30).unwrap();
    let (mut world, shelve) = (World::default(), |is_lull| {
        while spool.is_shelving_due(is_lull) && spool.shelve().unwrap() {}
        if spool.is_trim_due(None) {
            spool.trim(None).unwrap();
        }
        spool.intake().bytes()
    });
    (0..200).for_each(|_| world.publish(&spool, 1000));
    assert!(shelve(false) > 2 << 20);
    assert_eq!(shelve(true), 0);
    let trickle = [(); 3].map(|()| (world.publish(&spool, 10), shelve(true)).1);
    assert!(trickle[2] > trickle[1] && trickle[1] > 0, "{trickle:?}");
    assert_eq!(spool.ledger().pending, 200_030);
}

#[test]
fn a_full_disk_still_drains() {
    let (disk, mut world) = (FakeDisk::default(), World::default());
    let spool = open(&disk);
    (0..20).for_each(|_| world.publish(&spool, 10));
    disk.set_capacity(Some(0));
    world.publish(&spool, 10);
    assert_eq!(world.drain(&open(&disk)), world.exact_ledger());
    assert_eq!(world.stored, (0..200).collect());
}

#[test]
fn stamps_rise_across_a_power_cut_with_no_checkpoint_since() {
    let (disk, mut world) = (FakeDisk::default(), World::default());
    let spool = open(&disk);
    world.publish(&spool, 20);
    assert!(spool.highest_stamp() > Stamp::default());
    assert_eq!(open(&disk.reboot(0)).highest_stamp(), spool.highest_stamp());
}

#[test]
fn l3_a_node_that_sends_no_receipt_is_noticed_within_30_seconds() {
    let (spool, start) = (open(&FakeDisk::default()), Instant::now());
    let mut forwarder = Forwarder::new(&spool, Settings::default(), start).unwrap();
    let noticed = (0..30).find(|&second| forwarder.poll_batch(start + Duration::from_secs(second)).is_err());
    assert_eq!(noticed, Some(15));
}

#[test]
fn g7_the_ledger_is_exact_when_readings_are_evicted_too() {
    let mut evictions = 0;
    for seed in 0..100 {
        let (mut disk, mut world, rng) = (FakeDisk::default(), World::default(), &mut Rng::with_seed(seed));
        for _ in 0..4 {
            let spool = open(&disk);
            for _ in 0..40 {
                world.step(&spool, rng);
                if rng.u8(..8) == 0 {
                    spool.evict().unwrap();
                }
            }
            disk = disk.reboot(rng.u64(..));
        }
        let Ledger { accepted, forwarded, expired, evicted, .. } = world.drain(&open(&disk));
        assert_eq!(
            (accepted, accepted),
            (world.acknowledged.len() as u64, forwarded + expired + evicted),
            "seed {seed}"
        );
        // One that was stored, and evicted before its receipt counted, is evicted in the ledger.
        assert!(world.acknowledged.difference(&world.stored).count() as u64 <= evicted, "seed {seed}");
        evictions += evicted;
    }
    assert!(evictions > 1000);
}

#[test]
fn eviction_spares_more_text_than_one_block_holds() {
    let spool = Spool::open(Arc::new(FakeDisk::default()), Path::new("/spool"), 1 << 30).unwrap();
    let (text, mut clock) = ("x".repeat(60_000), HybridClock::default());
    for round in 0..1200 {
        let (mut writer, target) =
            (RecordWriter::default(), (&KeyspaceName::default(), Consistency::One, None));
        writer.push_row(
            target,
            "quiet",
            Timestamp::from_seconds(round),
            [("log", Value::Text(&*text))].into_iter(),
        );
        for time in 20 * round..20 * round + 20 {
            writer.push_row(
                target,
                "chatty",
                Timestamp::from_seconds(time),
                [("n", Value::Int(fastrand::i64(..)))].into_iter(),
            );
        }
        spool.commit(writer.seal(&mut clock, Timestamp::default()).as_slice()).unwrap();
    }
    while spool.shelve().unwrap() {}
    spool.evict().unwrap();
    assert_eq!(spool.ledger().pending, 1200 + 1);
}
