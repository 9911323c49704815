use super::*;
use crate::{Failure, Output};

fn tasks(tickets: impl IntoIterator<Item = Ticket>) -> Vec<Assignment> {
    let task = |ticket| Assignment { ticket, heartbeat_ms: 10_000, ..Assignment::default() };
    tickets.into_iter().map(task).collect()
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn done() -> Answer {
    Ok(Output::default())
}

/// The outcomes that the first pool has to report.
fn outcomes(board: &mut Board<()>) -> Vec<(Ticket, OutcomeKind)> {
    let outcomes = board.take_reports(0).into_iter().filter_map(|report| report.outcome);
    outcomes.map(|outcome| (outcome.ticket, outcome.kind())).collect()
}

#[test]
fn tasks_stuck_behind_a_slow_one_go_back_unstarted() {
    let (mut board, now) = (Board::new(1, 1), Instant::now());
    board.accept(0, (), tasks(1..=3), now);
    board.start(0, now).unwrap();
    board.tick(now + ms(49));
    assert_eq!(outcomes(&mut board), []);
    board.tick(now + ms(50));
    assert_eq!(outcomes(&mut board), [(2, OutcomeKind::Unstarted), (3, OutcomeKind::Unstarted)]);
    assert!(!board.has_waiting());
}

#[test]
fn a_free_slot_goes_to_the_pool_with_the_fewest_running() {
    let (mut board, now) = (Board::new(2, 4), Instant::now());
    board.accept(0, (), tasks(1..=10), now);
    board.accept(1, (), tasks(11..=20), now + ms(1));
    let started = [0, 1, 2, 3].map(|slot| board.start(slot, now).unwrap().assignment.ticket);
    assert_eq!(started, [1, 11, 2, 12]);
    board.finish(3, done(), now);
    assert_eq!(board.start(3, now).unwrap().assignment.ticket, 13);
}

#[test]
fn heartbeats_come_after_a_second_and_then_at_the_pools_pace_and_settle_nothing() {
    let (mut board, now) = (Board::new(1, 1), Instant::now());
    board.accept(0, (), tasks([1]), now);
    board.start(0, now).unwrap();
    let mut beats = Vec::new();
    for tenth in 0..250 {
        board.tick(now + ms(100 * tenth));
        for report in board.take_reports(0) {
            assert!(report.settles.is_none());
            beats.push(report.outcome.unwrap().run_us());
        }
    }
    assert_eq!(beats, [1_000_000, 11_000_000, 21_000_000]);
}

#[test]
fn the_timeout_counts_from_the_start_and_beats_a_late_success() {
    let (mut board, now) = (Board::new(1, 1), Instant::now());
    board.accept(0, (), vec![Assignment { timeout_ms: Some(100), ..Default::default() }], now);
    let start = board.start(0, now + ms(40)).unwrap();
    board.tick(now + ms(139));
    assert!(!start.stop.is_cancelled());
    board.tick(now + ms(140));
    assert!(start.stop.is_cancelled());
    board.finish(0, done(), now + ms(150));
    assert_eq!(outcomes(&mut board), [(0, OutcomeKind::TimedOut)]);
}

#[test]
fn a_stop_reaches_tasks_that_run_wait_or_have_yet_to_arrive_and_needs_no_outcome() {
    let (mut board, now) = (Board::new(1, 1), Instant::now());
    board.accept(0, (), tasks([1, 2]), now);
    let start = board.start(0, now).unwrap();
    board.stop(&[1, 2, 3]);
    assert!(start.stop.is_cancelled());
    board.accept(0, (), tasks([3, 4]), now);
    board.finish(0, done(), now);
    let reports = board.take_reports(0);
    assert_eq!(reports.len(), 3);
    assert!(reports.iter().all(|report| report.outcome.is_none() && report.settles.is_some()));
    assert_eq!(board.start(0, now).unwrap().assignment.ticket, 4);
}

#[test]
fn a_drain_hands_back_what_waits_and_defers_what_it_has_to_stop() {
    let (mut board, now) = (Board::new(1, 2), Instant::now());
    board.accept(0, (), tasks(1..=3), now);
    board.start(0, now).and(board.start(1, now)).unwrap();
    board.close();
    board.finish(0, done(), now);
    board.accept(0, (), tasks([4]), now);
    assert!(board.start(0, now).is_none());
    board.stop_all(StopReason::DrainTimeout);
    board.finish(1, Err(Failure::permanent("killed")), now);
    use OutcomeKind::{Completed, Defer, Unstarted};
    assert_eq!(outcomes(&mut board), [(3, Unstarted), (1, Completed), (4, Unstarted), (2, Defer)]);
}
