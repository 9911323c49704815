use tds_wire::{Properties, TaskOptions};

use super::*;
use crate::{Hold, reply::Checked};

fn tasks(tickets: impl IntoIterator<Item = Ticket>) -> Vec<Assignment> {
    let task = |ticket| Assignment { ticket, heartbeat_ms: 10_000, ..Assignment::default() };
    tickets.into_iter().map(task).collect()
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn done() -> Answer {
    Ok(Checked::default())
}

/// The outcomes that the first pool has to report.
fn outcomes(table: &mut TaskTable<()>) -> Vec<(Ticket, OutcomeKind)> {
    let outcomes = table.take_reports(0).into_iter().filter_map(|report| report.outcome);
    outcomes.map(|outcome| (outcome.ticket, outcome.kind())).collect()
}

#[test]
fn tasks_stuck_behind_a_slow_one_go_back_unstarted() {
    let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
    table.accept(0, (), tasks(1..=3), false, now);
    table.start(now).unwrap();
    table.tick(now + ms(49));
    assert_eq!(outcomes(&mut table), []);
    table.tick(now + ms(50));
    assert_eq!(outcomes(&mut table), [(2, OutcomeKind::Unstarted), (3, OutcomeKind::Unstarted)]);
    assert!(!table.has_waiting());
}

#[test]
fn a_free_slot_goes_to_the_pool_with_the_fewest_running() {
    let (mut table, now) = (TaskTable::new(2, 4), Instant::now());
    table.accept(0, (), tasks(1..=10), false, now);
    table.accept(1, (), tasks(11..=20), false, now + ms(1));
    let started = [(); 4].map(|()| table.start(now).unwrap());
    assert_eq!(started.each_ref().map(|start| start.assignment.ticket), [1, 11, 2, 12]);
    assert!(table.start(now).is_none());
    table.finish(&started[3].seat, done(), now);
    assert_eq!(table.start(now).unwrap().assignment.ticket, 13);
}

#[test]
fn heartbeats_come_after_a_second_and_then_at_the_pools_pace_and_settle_nothing() {
    let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
    table.accept(0, (), tasks([1]), false, now);
    table.start(now).unwrap();
    let mut beats = Vec::new();
    for tenth in 0..250 {
        table.tick(now + ms(100 * tenth));
        for report in table.take_reports(0) {
            assert!(report.settles.is_none());
            beats.push(report.outcome.unwrap().run_us());
        }
    }
    assert_eq!(beats, [1_000_000, 11_000_000, 21_000_000]);
}

#[test]
fn the_timeout_counts_from_the_start_and_beats_a_late_success() {
    let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
    table.accept(
        0,
        (),
        vec![Assignment { timeout_ms: Some(100), ..Default::default() }],
        false,
        now,
    );
    let start = table.start(now + ms(40)).unwrap();
    table.tick(now + ms(139));
    assert!(!start.seat.attempt.is_stopped());
    table.tick(now + ms(140));
    assert!(start.seat.attempt.is_stopped());
    table.finish(&start.seat, done(), now + ms(150));
    assert_eq!(outcomes(&mut table), [(0, OutcomeKind::TimedOut)]);
}

#[test]
fn a_stop_reaches_tasks_that_run_wait_or_have_yet_to_arrive_and_needs_no_outcome() {
    let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
    table.accept(0, (), tasks([1, 2]), false, now);
    let start = table.start(now).unwrap();
    table.stop(&[1, 2, 3]);
    assert!(start.seat.attempt.is_stopped());
    table.accept(0, (), tasks([3, 4]), false, now);
    table.finish(&start.seat, done(), now);
    let reports = table.take_reports(0);
    assert_eq!(reports.len(), 3);
    assert!(reports.iter().all(|report| report.outcome.is_none() && report.settles.is_some()));
    assert_eq!(table.start(now).unwrap().assignment.ticket, 4);
}

#[test]
fn a_drain_hands_back_what_waits_and_defers_what_it_has_to_stop() {
    let (mut table, now) = (TaskTable::new(1, 2), Instant::now());
    table.accept(0, (), tasks(1..=3), false, now);
    let [start, second] = [(); 2].map(|()| table.start(now).unwrap());
    table.close();
    table.finish(&start.seat, done(), now);
    table.accept(0, (), tasks([4]), false, now);
    assert!(table.start(now).is_none());
    table.stop_all(StopReason::DrainTimeout);
    table.finish(&second.seat, Err(Failure::permanent("killed")), now);
    use OutcomeKind::{Completed, Defer, Unstarted};
    assert_eq!(outcomes(&mut table), [(3, Unstarted), (1, Completed), (4, Unstarted), (2, Defer)]);
}

#[test]
fn a_hold_goes_out_while_the_task_runs_and_the_cost_with_any_outcome() {
    let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
    table.accept(
        0,
        (),
        vec![Assignment { timeout_ms: Some(100), ..Default::default() }],
        false,
        now,
    );
    let start = table.start(now).unwrap();
    let attempt = &start.seat.attempt;
    attempt.hold(Hold::Key, ms(5));
    attempt.set_cost(7.0);
    table.tick(now + ms(20));
    table.tick(now + ms(100));
    attempt.hold(Hold::Domain, ms(6));
    attempt.hold(Hold::Pool, Duration::from_micros(6001));
    table.finish(&start.seat, done(), now + ms(110));
    let sent = table.take_reports(0).into_iter().filter_map(|report| report.outcome);
    assert_eq!(
        sent.map(|outcome| (outcome.kind(), outcome.hold(), outcome.cost)).collect::<Vec<_>>(),
        [
            (OutcomeKind::Heartbeat, Some((Hold::Key, 5)), None),
            (OutcomeKind::Heartbeat, Some((Hold::Domain, 6)), None),
            (OutcomeKind::TimedOut, Some((Hold::Pool, 7)), Some(7.0)),
        ]
    );
}

#[test]
fn an_at_most_once_task_that_is_delivered_again_fails_and_the_rest_of_its_pack_runs() {
    let mut properties = Properties::default();
    TaskOptions { at_most_once: Some(true), ..Default::default() }.write(&mut properties.headers);
    let mut pack = tasks([1, 2]);
    pack[0].properties = properties.encode().unwrap();
    for (redelivered, started, reported) in
        [(false, 1, vec![]), (true, 2, vec![(1, OutcomeKind::Failed)])]
    {
        let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
        table.accept(0, (), pack.clone(), redelivered, now);
        assert_eq!(table.start(now).unwrap().assignment.ticket, started);
        assert_eq!(outcomes(&mut table), reported);
    }
}

#[test]
fn an_abandoned_attempt_frees_its_slot_and_its_late_answer_is_not_taken_for_the_next() {
    let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
    table.accept(0, (), tasks([1, 2]), false, now);
    let first = table.start(now).unwrap();
    table.stop_all(StopReason::TimedOut);
    table.abandon(ms(10), now);
    assert!(!table.can_start());
    table.abandon(ms(10), now + ms(10));
    let second = table.start(now).unwrap();
    table.finish(&first.seat, done(), now);
    assert_eq!(outcomes(&mut table), [(1, OutcomeKind::TimedOut)]);
    assert!(table.finish(&second.seat, done(), now));
    assert_eq!(outcomes(&mut table), [(2, OutcomeKind::Completed)]);
}

#[test]
fn progress_in_a_tight_loop_is_sent_twice_a_second_and_never_piles_up() {
    let (mut table, now) = (TaskTable::new(1, 1), Instant::now());
    table.accept(0, (), tasks([1]), false, now);
    let seat = table.start(now).unwrap().seat;
    let work = |table: &mut TaskTable<()>, millis: u64| {
        seat.attempt.set_progress(&millis.to_string());
        seat.attempt.set_checkpoint(millis.to_string().into());
        table.tick(now + ms(millis));
    };
    let saved = |table: &mut TaskTable<()>| {
        let outcomes = table.take_reports(0).into_iter().filter_map(|report| report.outcome);
        Vec::from_iter(
            outcomes.filter_map(|it| it.checkpoint.filter(|saved| *saved == it.progress)),
        )
    };
    let mut sent = Vec::new();
    for millis in 0..1200 {
        work(&mut table, millis);
        sent.extend(saved(&mut table));
    }
    assert_eq!(sent, ["0", "500", "1000"]);

    (1200..30_100).for_each(|millis| work(&mut table, millis));
    table.finish(&seat, Err(Failure::retry("again")), now + ms(30_100));
    assert_eq!(saved(&mut table), ["30000", "30099"]);
}
