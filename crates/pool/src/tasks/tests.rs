use tds_config::PoolSettings;

use super::*;
use crate::{Receipt, Source, batch::AfterAcks};

fn start(settings: PoolSettings) -> (Tasks, Context) {
    let (mut tasks, cx) = (Tasks::default(), Context::for_test(settings));
    (0..2).for_each(|domain| tasks.add_domain(domain, cx.now));
    (tasks, cx)
}

/// Reads a delivery with this many tasks of the domain, which all wait.
fn deliver(tasks: &mut Tasks, domain: DomainKey, count: usize, cx: &mut Context) -> Vec<TaskKey> {
    let delivery = tasks.open_delivery(Receipt { source: Source::Intake, tag: 1 }, cx);
    let keys =
        Vec::from_iter((0..count).map(|_| tasks.insert(Task::default(), domain, delivery, cx)));
    keys.iter().for_each(|&key| tasks.set_state(key, State::Waiting, cx));
    tasks.release_delivery(delivery, cx);
    keys
}

fn journaled(tasks: &mut Tasks, cx: &mut Context) -> Vec<(TaskKey, bool)> {
    tasks.journal_changed(std::mem::take(&mut cx.changes.tasks))
}

#[test]
fn a_delivery_is_acknowledged_with_its_last_task_and_fast_tasks_never_touch_the_journal() {
    let (mut tasks, mut cx) = start(PoolSettings::default());
    let keys = deliver(&mut tasks, 0, 2, &mut cx);
    tasks.remove(keys[0], &mut cx);
    assert!(cx.after_commit.acks.is_empty());
    tasks.remove(keys[1], &mut cx);
    assert_eq!(cx.after_commit.acks.len(), 1);
    assert!(journaled(&mut tasks, &mut cx).is_empty() && cx.changes.records.is_empty());
}

#[test]
fn the_tasks_of_an_old_delivery_move_to_the_journal_which_then_hears_of_each_change() {
    let (mut tasks, mut cx) = start(PoolSettings::default());
    let keys = deliver(&mut tasks, 0, 2, &mut cx);
    tasks.journal_what_is_due(|_| Some(100), |_| false, &mut cx);
    assert!(journaled(&mut tasks, &mut cx).is_empty());

    cx.now = cx.wake;
    tasks.journal_what_is_due(|_| Some(100), |_| false, &mut cx);
    assert_eq!(journaled(&mut tasks, &mut cx), [(keys[0], false), (keys[1], false)]);
    assert_eq!(cx.after_commit.acks.len(), 1);

    tasks.loosen(keys[0]);
    tasks.delay(keys[0], cx.now + MILLISECOND, &mut cx);
    tasks.remove(keys[1], &mut cx);
    assert_eq!(journaled(&mut tasks, &mut cx), [(keys[0], true)]);
    assert_eq!(cx.changes.records, [Change::Gone(2)]);
    tasks.check();
}

#[test]
fn deliveries_that_fill_the_prefetch_are_journaled_unless_their_tasks_are_about_to_end() {
    let (mut tasks, mut cx) = start(PoolSettings::default());
    let keys = [0; 4].map(|domain| deliver(&mut tasks, domain, 1, &mut cx)[0]);
    tasks.journal_what_is_due(|_| Some(4), |key| key != keys[1], &mut cx);
    assert_eq!(journaled(&mut tasks, &mut cx), [(keys[1], false)]);

    cx.now = cx.wake;
    tasks.journal_what_is_due(|_| Some(4), |_| true, &mut cx);
    assert_eq!(journaled(&mut tasks, &mut cx), [(keys[0], false), (keys[2], false)]);
}

#[test]
fn a_domain_that_fills_the_room_for_sleepers_leaves_some_for_another() {
    let (mut tasks, mut cx) = start(PoolSettings { max_in_memory: 100, ..PoolSettings::default() });
    for (domain, count) in [(0, 100), (1, 3)] {
        for key in deliver(&mut tasks, domain, count, &mut cx) {
            tasks.loosen(key);
            tasks.delay(key, cx.now + MILLISECOND, &mut cx);
        }
    }
    assert_eq!([0, 1].map(|it| tasks.iter().filter(|task| task.1 == it).count()), [25, 3]);
    assert_eq!([0, 1].map(|domain| tasks.delayed(domain)), [100, 3]);
    assert_eq!([0, 1].map(|domain| tasks.may_be_in_tiers(domain, cx.now)), [true, false]);
    assert_eq!(tasks.next_due(), Some(cx.now + MILLISECOND));
    tasks.check();
}

#[test]
fn a_cancel_is_acknowledged_last_only_if_its_domains_tasks_came_another_way() {
    let (mut tasks, mut cx) = start(PoolSettings::default());
    tasks.note_arrival(0, &Source::Inbox, None, cx.now);
    for (tag, source) in [(1, Source::Inbox), (2, Source::Intake)] {
        let cancel = tasks.open_delivery(Receipt { source: source.clone(), tag }, &mut cx);
        tasks.acknowledge_after_other_sources(0, &source, cancel, cx.now);
        tasks.release_delivery(cancel, &mut cx);
    }
    assert!(matches!(cx.after_commit.acks[..], [Receipt { tag: 1, .. }]));
    assert!(matches!(cx.after_commit.after_acks[..], [AfterAcks::Ack(Receipt { tag: 2, .. })]));
}
