use super::*;

#[test]
fn power_is_cut_after_every_byte_and_nothing_that_was_queued_is_lost() {
    let cuts = [
        cut_everywhere::<1>(Tear::Forwards),
        cut_everywhere::<4>(Tear::Backwards),
        cut_everywhere::<4>(Tear::Noisy),
        cut_everywhere::<32>(Tear::Forwards),
    ];
    std::println!("the power was cut {cuts:?} times");
    assert!(cuts.iter().all(|&cuts| cuts > 2 * 3 * PAGE), "the writes do not go round the flash");
}

/// Returns the number of cuts.
fn cut_everywhere<const WORD: usize>(tear: Tear) -> usize {
    let is_never_cut = |&budget: &usize| {
        let (mut board, mut gateway) = (Board::<WORD>::new(3, WhenFull::Refuse), Gateway::default());
        (board.flash().budget, board.flash().tear) = (budget, tear);
        // Each id whose push returned, with its true time, and its place if its boot never learns the time.
        let (mut queued, mut cut_id) = (BTreeMap::new(), None);
        for id in 0..300 {
            if cut_id.is_some_and(|cut| id > cut + 70) {
                break;
            }
            match id {
                // A lost ack, a boot with no time, a queue that is full before its boot has the time, and live data.
                20 => board.connect(&mut gateway, 3),
                30 | 45 => {
                    let budget = board.flash().budget;
                    board.reset();
                    board.flash().budget = budget;
                }
                220 | 260.. => board.drain(&mut gateway),
                _ => {}
            }
            match board.push(id) {
                Ok(time) => {
                    _ = queued.insert(
                        id,
                        [time, Untimed { boot: board.queue.boot(), uptime_ms: board.uptime_ms }.place()],
                    )
                }
                Err(error) => assert!(error == Error::Full || board.flash().budget == 0),
            }
            if board.flash().budget == 0 {
                cut_id = Some(id);
                board.reset();
            }
        }
        board.drain(&mut gateway);
        let (mut stored, was_cut) = (gateway.series("id"), cut_id.is_some());
        stored.retain(|&(_, id)| queued.contains_key(&id) || Some(id) != cut_id);
        stored.sort_by_key(|&(_, id)| id);
        assert!(stored.iter().map(|(_, id)| id).eq(queued.keys()), "{tear:?} at {budget}: {stored:?}");
        assert!(stored.iter().all(|(time, id)| queued[id].contains(time)), "{tear:?} at {budget}");
        assert!(
            gateway.reported("damaged") <= i64::from(was_cut) && queued.len() > 50,
            "{tear:?} at {budget}"
        );
        assert!(was_cut || gateway.reported("refused") > 0, "the queue was never full");
        !was_cut
    };
    (1..).find(is_never_cut).unwrap()
}

#[test]
fn power_is_cut_again_and_again_and_every_missing_sample_is_counted() {
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let when_full = if seed % 2 == 0 { WhenFull::Refuse } else { WhenFull::DropOldest };
        let (mut board, mut gateway, mut queued) =
            (<Board>::new(random.usize(2..9), when_full), Gateway::default(), Vec::new());
        for id in 0..1500 {
            if random.u8(..40) == 0 {
                board.flash().budget =
                    random.choice([20, 200, 2000]).map(|most| random.usize(1..most)).unwrap();
                board.flash().tear = random.choice([Tear::Forwards, Tear::Backwards, Tear::Noisy]).unwrap();
            }
            // A page that cannot be erased keeps an earlier lap.
            if id == 700 && seed % 4 > 1 && board.queue.pages.count > 2 {
                board.flash().worn = Some(random.usize(..board.queue.pages.count as usize));
            }
            if random.u8(..) < if seed % 3 == 0 { 30 } else { 3 } {
                gateway.is_unsure = random.u8(..4) == 0;
                board.connect(&mut gateway, random.usize(1..12));
            }
            queued.extend(board.push(id).map(|_| id));
            if board.flash().budget == 0 {
                board.reset();
            }
        }
        (board.flash().budget, gateway.is_unsure) = (usize::MAX, false);
        board.drain(&mut gateway);
        let ids = gateway.ids();
        let missing = queued.iter().filter(|id| ids.binary_search(id).is_err()).count() as i64;
        let counted = gateway.reported("dropped") + gateway.reported("damaged");
        assert!(ids.is_sorted_by(|a, b| a < b), "seed {seed}: one is stored twice");
        assert!(
            missing <= if when_full == WhenFull::Refuse { 0 } else { counted },
            "seed {seed}: {missing} are missing"
        );
        assert_eq!(board.queue.pending(), 0, "seed {seed}");
    }
}
