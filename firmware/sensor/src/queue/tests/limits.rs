use super::*;
use crate::RamFlash;

#[test]
fn a_full_queue_refuses_or_drops_as_chosen_and_reports_how_many() {
    for (when_full, loss) in [(WhenFull::Refuse, "refused"), (WhenFull::DropOldest, "dropped")] {
        let (mut board, mut gateway) = (<Board>::new(4, when_full), Gateway::default());
        let taken = (0..1000).filter(|&id| board.push(id).is_ok()).count() as i64;
        board.drain(&mut gateway);
        let kept = gateway.ids().len() as i64;
        let (first, expected_taken) =
            if when_full == WhenFull::Refuse { (0, kept) } else { (1000 - kept, 1000) };
        assert_eq!((gateway.ids(), taken), (Vec::from_iter(first..first + kept), expected_taken));
        assert!(kept > 150 && gateway.reported(loss) == 1000 - kept, "{kept} {:?}", board.queue.losses());
        board.push(1000).unwrap();
    }
}

#[test]
fn a_reset_while_full_keeps_at_least_half_the_count_of_refusals() {
    let mut board = <Board>::new(2, WhenFull::Refuse);
    while board.push(0).is_ok() {}
    (1..20).for_each(|_| assert_eq!(board.push(0), Err(Error::Full)));
    board.reset();
    assert_eq!(board.queue.losses().refused, 16);
}

#[test]
fn the_largest_schema_and_samples_fit_the_smallest_pages() {
    let names = (0..16).map(|place| Metric::int(std::format!("metric-{place:06}").leak()));
    let mut board = Board::<32>::boot(Flash::new(2), Vec::from_iter(names).leak(), WhenFull::Refuse, START);
    (board.queue.next_number, board.queue.progress.unsent, board.queue.era.boot) =
        (1 << 63, 1 << 63, u32::MAX);
    let most = u32::MAX;
    *board.queue.losses() =
        Losses { refused: most, dropped: most, damaged: most, bad_pages: most, garbled: most, untimed: most };
    let (mut gateway, mut taken) = (Gateway::default(), 0);
    let options = Options {
        consistency: Some(longhaul_core::Consistency::All),
        ttl: Some(longhaul_core::Ttl::FOREVER),
    };
    board.uptime_ms = 1 << 45;
    while board.queue.push(&Values::new([Some(i64::MIN); 16]), options, board.uptime_ms).is_ok() {
        taken += 1;
    }
    board.drain(&mut gateway);
    assert!(taken >= 4);
    assert_eq!(
        gateway.series("metric-000015").iter().filter(|(time, _)| Untimed::at(*time).is_none()).count(),
        taken
    );
}

#[test]
fn what_a_gateway_would_refuse_is_refused_at_once() {
    let open = |region, metrics: &[Metric<'static>]| {
        Queue::open(Flash::<4>::new(3), region, metrics.to_vec().leak(), WhenFull::Refuse).err()
    };
    let long = Metric::int("n".repeat(240).leak());
    for metrics in [
        &[][..],
        &[Metric::int("")],
        &[Metric::int("a\n")],
        &[Metric::int("a"); 2],
        &[Metric::decimal("a", 16)],
        &[long],
    ] {
        assert_eq!(open(0..2048, metrics), Some(Error::Metrics), "{metrics:?}");
    }
    for region in [0..2047, 4..3000, 1024..4096] {
        assert_eq!(open(region, METRICS), Some(Error::Region));
    }
    let mut board = <Board>::new(2, WhenFull::Refuse);
    assert_eq!(board.queue.push(&Values::new([Some(1); 3]), Options::default(), 0), Err(Error::Values));
}

#[test]
fn a_batched_thermostat_sample_takes_16_bytes_on_the_wire_and_24_in_flash_at_most() {
    const THREE: &[Metric<'static>] =
        &[Metric::decimal("temperature", 2), Metric::decimal("humidity", 1), Metric::decimal("set_point", 2)];
    /// The PUBLISH's header with a name of 16 bytes, the PUBACK, and a TLS record around each.
    const PACKET_BYTES: usize = 8 + longhaul_core::frame::FRAME_TOPIC.len() + 16 + 6 + 2 * 22;
    const FLASH_BYTES: u32 = 64 << 10;
    let mut queue = Queue::open(
        RamFlash::new(std::vec![0xFF; FLASH_BYTES as usize]),
        0..FLASH_BYTES,
        THREE,
        WhenFull::Refuse,
    )
    .unwrap();
    queue.set_boot_time(START).unwrap();
    let sample = |n: u64| Values::new([1900 + n % 400, 400 + n % 200, 2100].map(|value| Some(value as i64)));
    let samples =
        (0..).take_while(|&n| queue.push(&sample(n), Options::default(), 60_000 * n).is_ok()).count() as f64;
    let mut wire_bytes = 0;
    while let Some(batch) = queue.oldest(&mut [0; FRAME_BYTES]).unwrap() {
        wire_bytes += batch.bytes + PACKET_BYTES;
        queue.acknowledge(batch);
    }
    let (wire, flash) = (wire_bytes as f64 / samples, f64::from(FLASH_BYTES) / samples);
    std::println!("a sample takes {wire:.1} bytes on the wire and {flash:.1} in flash");
    assert!(wire <= 16.0 && flash <= 24.0 && queue.pending() == 0);
}

#[test]
fn samples_that_give_way_in_flight_and_arrive_are_not_counted_as_dropped() {
    let mut board = <Board>::new(2, WhenFull::DropOldest);
    board.drain(&mut Gateway::default());
    board.push_all(0..100);
    let batch = board.queue.oldest(&mut [0; FRAME_BYTES]).unwrap().unwrap();
    while board.queue.losses().dropped == 0 {
        board.push(0).unwrap();
    }
    board.queue.acknowledge(batch);
    assert_eq!(board.queue.losses().dropped, 0);
}

#[test]
fn a_boot_reads_little_of_a_large_flash() {
    let (mut board, mut gateway) = (<Board>::new(256, WhenFull::Refuse), Gateway::default());
    for round in 0..20 {
        board.push_all(1000 * round..1000 * round + 1000);
        board.drain(&mut gateway);
    }
    board.flash().read_bytes = 0;
    board.reset();
    board.push(0).unwrap();
    assert!(board.flash().read_bytes < 256 * PAGE / 10, "{}", board.flash().read_bytes);
}
