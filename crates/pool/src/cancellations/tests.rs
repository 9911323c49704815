use tds_config::PoolSettings;

use super::*;

fn scope(before: u64) -> Scope {
    Scope { before, ..Scope::default() }
}

fn cancel(id: &str, before: u64) -> CancelRecord {
    CancelRecord { domain: "acme".into(), id: id.into(), scope: scope(before) }
}

fn task(id: &str, arrived_us: u64) -> Task {
    Task { given_id: id.into(), arrived_us, ..Task::default() }
}

#[test]
fn a_cancel_covers_only_earlier_tasks_of_its_domain_with_its_id() {
    let cx = &mut Context::for_test(PoolSettings::default());
    let mut cancellations = Cancellations::default();
    cancellations.remember(0, cancel("a", 10), cx);
    let covers =
        |(domain, id, arrived)| cancellations.covering(domain, &task(id, arrived)).is_some();
    let tasks = [(0, "a", 9), (0, "a", 10), (0, "b", 9), (1, "a", 9)];
    assert_eq!(tasks.map(covers), [true, false, false, false]);
    assert_eq!(cx.changes.records, [Change::Cancel(cancel("a", 10))]);
}

#[test]
fn a_domain_that_fills_the_pool_with_cancels_leaves_room_for_another() {
    let cx = &mut Context::for_test(PoolSettings::default());
    let (mut cancellations, long) = (Cancellations::default(), "x".repeat(100_000));
    for stamp in 1.. {
        cancellations.remember(0, cancel(&format!("{long}{stamp}"), stamp), cx);
        if !cancellations.has_room(0) {
            break;
        }
    }
    assert!(cancellations.has_room(1));
    assert!(!cancellations.forget_cancels(0, cx.now, cx.now, |_| true));
    assert!(
        cancellations.forget_cancels(0, cx.now, cx.now, |_| false) && cancellations.has_room(0)
    );
    cancellations.check();
}

#[test]
fn a_purge_covers_nothing_while_it_is_pending_and_is_answered_once_its_endings_are_sent() {
    let cx = &mut Context::for_test(PoolSettings::default());
    let mut cancellations = Cancellations::default();
    cancellations.set_purge(0, &scope(10), true, cx);
    cancellations.begin_purge((5, 40), 10, vec![0], cx);
    cancellations.answer_purges(100, cx);
    assert_eq!(cancellations.covering(0, &task("a", 1)), None);
    assert!(!cancellations.forget_purge(0, false, cx.now, cx));

    assert_eq!(cancellations.take_purged_domains(10), [0]);
    cancellations.set_purge(0, &scope(10), false, cx);
    assert_eq!(cancellations.covering(0, &task("a", 1)), Some(Cancellation::Purge));
    cancellations.end_purge(10, 140);
    cancellations.answer_purges(139, cx);
    assert_eq!(cx.after_commit.answers, []);
    cancellations.answer_purges(140, cx);
    assert_eq!(cx.after_commit.answers, [(5, 40)]);
}
