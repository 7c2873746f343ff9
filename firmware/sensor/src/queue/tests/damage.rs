use super::*;

const PAGES: usize = 8;

/// Samples 0 to 299 wait in the first pages.
fn backlog() -> Board {
    let mut board = Board::new(PAGES, WhenFull::Refuse);
    board.drain(&mut Gateway::default());
    board.push_all(0..300);
    board
}

/// Damage to the last page cannot be counted in samples after a reset, since nothing says how many it held.
fn assert_survives(mut board: Board, resets: bool, is_countable: bool, most_lost: usize) -> Gateway {
    let mut gateway = Gateway::default();
    if resets {
        board.reset();
    }
    board.drain(&mut gateway);
    let lost = 300 - gateway.ids().len();
    assert!(lost <= most_lost, "{lost} are lost");
    assert!(
        !is_countable || gateway.reported("damaged") == lost as i64,
        "{lost} are lost, and {:?}",
        board.queue.losses()
    );
    assert!(
        gateway
            .series("id")
            .iter()
            .all(|&(time, id)| time == START.plus_micros(10_000_000 * (id + 1) + 2000))
    );
    // The page is used again.
    for round in 1..5 {
        board.push_all(1000 * round..1000 * round + 200);
        board.drain(&mut gateway);
    }
    assert_eq!(gateway.ids().len(), 1100 - lost);
    gateway
}

#[test]
fn a_garbled_page_costs_its_own_samples_and_no_others() {
    let (head, mut random) = (backlog().queue.head.at.page as usize, fastrand::Rng::with_seed(1));
    for (page, resets) in (0..PAGES).flat_map(|page| [(page, false), (page, true)]) {
        for fill in [Some(0), Some(0xFF), None] {
            let mut board = backlog();
            // Damage in the free part of the head's page is met by writes.
            board.flash().worn = Some(usize::MAX);
            board.flash().bytes[page * PAGE..][..PAGE].fill_with(|| fill.unwrap_or_else(|| random.u8(..)));
            let gateway = assert_survives(
                board,
                resets,
                page != head || !resets,
                if page > head { 0 } else { PAGE / 12 },
            );
            assert_eq!(gateway.reported("bad_pages"), i64::from(fill != Some(0xFF)), "{page} {fill:?}");
        }
    }
}

#[test]
fn a_flipped_bit_costs_one_sample_or_at_most_its_page_and_changes_none() {
    let mut single = 0;
    for place in PAGE..2 * PAGE {
        let mut board = backlog();
        board.flash().bytes[place] ^= 1 << (place % 8);
        single += usize::from(assert_survives(board, true, true, PAGE / 12).reported("damaged") <= 1);
    }
    assert!(single > PAGE * 9 / 10, "{single}");
}

#[test]
fn a_page_that_is_worn_out_is_passed_over() {
    let (mut board, mut gateway) = (<Board>::new(4, WhenFull::Refuse), Gateway::default());
    for round in 0..40 {
        board.flash().worn = (round > 7).then_some(2);
        board.push_all(40 * round..40 * round + 40);
        board.reset();
        board.drain(&mut gateway);
    }
    assert_eq!(gateway.ids(), Vec::from_iter(0..1600));
}

#[test]
fn a_queue_of_a_later_version_is_left_alone() {
    let mut board = <Board>::new(2, WhenFull::Refuse);
    let mut at = Cursor::start_of(1).at;
    board.queue.pages.write(&mut at, entry::HEADER_KEY, &|out| out.put(&2u8)).unwrap();
    assert_eq!(
        Queue::open(board.flash().clone(), 0..2048, METRICS, WhenFull::Refuse).err(),
        Some(Error::Version(2))
    );
}

#[test]
fn a_word_that_cannot_be_read_is_damage_but_a_chip_that_cannot_is_an_error() {
    for word in (0..PAGES * PAGE).step_by(52) {
        let mut board = backlog();
        board.flash().unreadable = word as u32..word as u32 + 4;
        board.flash().worn = Some(usize::MAX);
        assert_survives(board, true, false, PAGE / 12);
    }
    let mut board = backlog();
    board.flash().unreadable = 0..u32::MAX;
    assert!(matches!(board.queue.oldest(&mut [0; FRAME_BYTES]), Err(Error::Flash(_))));
    assert!(matches!(
        Queue::open(board.flash().clone(), 0..8192, METRICS, WhenFull::Refuse),
        Err(Error::Flash(_))
    ));
    board.flash().unreadable = 0..0;
    assert_survives(board, false, true, 0);
}

#[test]
fn samples_are_not_queued_behind_a_mark_that_is_damaged() {
    let (mut board, mut gateway) = (<Board>::new(4, WhenFull::Refuse), Gateway::default());
    let mut times = Vec::from_iter((0..20).map(|id| (board.push(id).unwrap(), id)));
    let mark = board.queue.head.at.offset as usize;
    board.queue.set_boot_time(START).unwrap();
    board.flash().bytes[mark + 3] ^= 1;
    times.extend((20..30).map(|id| (board.push(id).unwrap(), id)));
    board.reset();
    board.drain(&mut gateway);
    assert_eq!(gateway.series("id"), times);
}

#[test]
fn damage_never_makes_a_boot_overwrite_the_untimed_readings_of_another() {
    let mut flipped = 0;
    for (boots, place) in [(3, 5), (3, 70), (30, PAGE + 5)] {
        let (mut board, mut gateway) = (<Board>::new(4, WhenFull::Refuse), Gateway::default());
        for id in 0..boots {
            board.push(id).unwrap();
            board.reset();
        }
        board.drain(&mut gateway);
        flipped += usize::from(board.flash().bytes[place] != 0xFF);
        board.flash().bytes[place..][..40].fill(0);
        board.reset();
        board.push(boots).unwrap();
        board.reset();
        board.drain(&mut gateway);
        assert_eq!(gateway.ids(), Vec::from_iter(0..=boots));
    }
    assert_eq!(flipped, 3);
}

#[test]
fn a_queue_that_is_full_before_a_worn_page_can_still_note_the_time() {
    let (mut board, mut gateway) = (<Board>::new(4, WhenFull::Refuse), Gateway::default());
    board.flash().worn = Some(3);
    let times = Vec::from_iter((0..300).filter_map(|id| Some((board.push(id).ok()?, id))));
    board.drain(&mut gateway);
    assert_eq!(gateway.series("id"), times);
}
