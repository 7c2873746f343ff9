use super::*;

#[test]
fn samples_from_before_the_time_was_known_get_it_and_keep_it_through_a_reset() {
    let (mut board, mut gateway) =
        (<Board>::new(8, WhenFull::Refuse), Gateway { is_unsure: true, ..Gateway::default() });
    let times = Vec::from_iter((0..200).map(|id| (board.push(id).unwrap(), id)));
    board.drain(&mut gateway);
    assert!(gateway.readings.is_empty(), "they wait while the time may yet come");
    gateway.is_unsure = false;
    board.connect(&mut gateway, 3);
    // The crystal drifts, the gateway corrects it, and the ack is lost again.
    board.booted_at = board.booted_at.plus_micros(-5_000_000);
    board.connect(&mut gateway, 3);
    let later = board.push(200).unwrap();
    board.reset();
    board.drain(&mut gateway);
    assert!(gateway.arrivals.len() > 250);
    assert_eq!(gateway.series("id"), [times, [(later, 200)].into()].concat());
}

#[test]
fn a_boot_that_never_learned_the_time_is_flagged() {
    let (mut board, mut gateway) = (<Board>::new(2, WhenFull::Refuse), Gateway::default());
    board.push_all(0..2);
    board.reset();
    let time = board.push(2).unwrap();
    board.drain(&mut gateway);
    let untimed = |uptime_ms| Untimed { boot: 1, uptime_ms }.place();
    assert_eq!(gateway.series("id"), [(time, 2), (untimed(10_000), 0), (untimed(20_000), 1)]);
    assert_eq!(gateway.reported("untimed"), 2);
}

#[test]
fn samples_go_without_a_time_rather_than_fill_the_queue() {
    let (mut board, mut gateway) =
        (<Board>::new(4, WhenFull::Refuse), Gateway { is_unsure: true, ..Gateway::default() });
    for id in 0..1000 {
        board.push(id).unwrap();
        board.drain(&mut gateway);
    }
    gateway.is_unsure = false;
    board.drain(&mut gateway);
    assert_eq!(gateway.ids(), Vec::from_iter(0..1000));
    assert!((700..1000).contains(&gateway.reported("untimed")));
}

#[test]
fn samples_of_one_millisecond_are_all_kept() {
    let (mut board, mut gateway) = (<Board>::new(2, WhenFull::Refuse), Gateway::default());
    (0..5).for_each(|id| _ = board.queue.push(&Values::new([Some(id)]), Options::default(), 9).unwrap());
    board.drain(&mut gateway);
    assert_eq!(gateway.ids(), [0, 1, 2, 3, 4]);
}

#[test]
fn a_slow_answer_sets_the_clock_only_when_all_are_slow() {
    let (mut board, mut outbox) = (<Board>::new(2, WhenFull::Refuse), Outbox::new());
    for is_set in [false, false, true] {
        outbox.acknowledged(&mut board.queue, Message::AskTime { at_ms: 0 }, Some(START), 3000).unwrap();
        assert_eq!(board.queue.booted_at(), is_set.then_some(START.plus_micros(-1_500_000)));
    }
}

#[test]
fn an_earlier_backlog_does_not_cost_a_sample_its_time() {
    let (mut board, mut gateway) = (<Board>::new(4, WhenFull::Refuse), Gateway::default());
    board.drain(&mut gateway);
    board.push_all(0..200);
    board.reset();
    let time = board.push(200).unwrap();
    for is_unsure in [true, false] {
        gateway.is_unsure = is_unsure;
        board.drain(&mut gateway);
    }
    assert_eq!(gateway.series("id")[200..], [(time, 200)]);
}
