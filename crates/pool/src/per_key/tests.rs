use std::time::Duration;

use tds_config::{PoolSettings, RateLimit};

use super::*;

const WAITING: SideBacklog = SideBacklog { tasks: 5, due_us: 0, rank: Some(1) };

fn start(settings: &DomainSettings) -> (PerKey, Context) {
    let mut per_key = PerKey::default();
    (0..2).for_each(|domain| per_key.add_domain(domain, settings));
    (per_key, Context::for_test(PoolSettings::default()))
}

/// Runs one task of the key, which has none set aside.
fn run(per_key: &mut PerKey, domain: DomainKey, hash: KeyHash, cx: &mut Context) {
    per_key.take(0, domain, hash, cx);
    per_key.grant(0, cx);
    per_key.count_start(0, cx.now, cx);
    per_key.release(0, true, cx);
    per_key.reconsider(domain, hash, SideBacklog::default(), cx.now);
    cx.events.clear();
}

#[test]
fn a_key_that_runs_in_order_is_free_only_once_the_journal_knows_that_its_task_is_over() {
    let (mut per_key, mut cx) =
        start(&DomainSettings { max_running_per_key: Some(1), ..Default::default() });
    per_key.take(0, 0, 7, &mut cx);
    let fronts = [7, 8].map(|hash| per_key.judge_front(0, hash, cx.now));
    assert_eq!(fronts, [Front::GoesAside, Front::MayStart]);
    per_key.release(0, true, &mut cx);
    per_key.reconsider(0, 7, WAITING, cx.now);
    assert_eq!(per_key.next_side(0, 1, false), None);

    assert_eq!(cx.after_commit.freed_keys, [(0, 7)]);
    per_key.free(0, 7, &mut cx);
    per_key.reconsider(0, 7, WAITING, cx.now);
    assert_eq!((per_key.next_side(0, 1, false), per_key.runnable(0, 0)), (Some(7), 1));
    per_key.check([].into_iter());
}

#[test]
fn a_ready_side_backlog_takes_turns_with_the_tasks_behind_it() {
    let (mut per_key, cx) = start(&DomainSettings::default());
    per_key.reconsider(0, 7, WAITING, cx.now);
    let turns = [(); 4].map(|()| {
        let side = per_key.next_side(0, 1, true);
        per_key.count_turn(0, side.is_some());
        side
    });
    assert_eq!(turns, [Some(7), None, Some(7), None]);
}

#[test]
fn a_spent_token_outlasts_its_keys_tasks_and_is_then_forgotten() {
    let rate = RateLimit { count: 1, per: Duration::from_secs(60), burst: 1, shadow: false };
    let (mut per_key, mut cx) =
        start(&DomainSettings { rate_limit_per_key: Some(rate), ..Default::default() });
    run(&mut per_key, 0, 7, &mut cx);
    assert_eq!((per_key.active, per_key.remembered), (0, 1));
    assert!(cx.changes.keys[&0].contains(&7));
    assert_eq!(per_key.judge_front(1, 7, cx.now), Front::MayStart);
    assert_eq!(per_key.judge_front(0, 7, cx.now + 61 * SECOND), Front::MayStart);
    assert_eq!(per_key.judge_front(0, 7, cx.now + 59 * SECOND), Front::GoesAside);

    per_key.reconsider(0, 7, SideBacklog::default(), cx.now + 59 * SECOND);
    per_key.tidy(0, cx.now + 61 * SECOND);
    assert!(!per_key.has_keys(0));
}

#[test]
fn a_domain_that_floods_the_table_waits_and_leaves_room_for_another() {
    let (mut per_key, mut cx) = start(&DomainSettings::default());
    let has_room = |&hash: &KeyHash| {
        let has_room = per_key.judge_front(0, hash, cx.now) == Front::MayStart;
        per_key.take(hash as usize, 0, hash, &mut cx);
        has_room
    };
    assert_eq!((0..).take_while(has_room).count(), MAX_ACTIVE / 5 * 4);
    assert_eq!(per_key.judge_front(1, 0, cx.now), Front::MayStart);
}
