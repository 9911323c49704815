use tds_config::PoolSettings;

use super::*;

struct Rig {
    claims: Claims,
    cx: Context,
}

impl Rig {
    fn new() -> Self {
        Self { claims: Claims::default(), cx: Context::for_test(PoolSettings::default()) }
    }

    fn arrive(&mut self, domain: DomainKey, terms: Terms) -> (Task, Ruling) {
        let arrived_us = self.cx.next_stamp();
        let mut task = Task {
            uid: u128::from(arrived_us).into(),
            arrived_us,
            terms: Some(terms.into()),
            ..Task::default()
        };
        let ruling = self.claims.arrive(domain, &mut task, |_| false, &mut self.cx);
        (task, ruling)
    }

    fn settle(&mut self, task: &mut Task) -> Ruling {
        self.claims.settle(0, task, |_| false, &mut self.cx)
    }
}

fn unique(text: impl ToString) -> Terms {
    Terms { unique: text.to_string(), ..Terms::default() }
}

#[test]
fn a_text_stays_taken_after_its_task_only_if_that_completed_and_asked_for_it() {
    for has_completed in [true, false] {
        let mut rig = Rig::new();
        let (mut first, _) = rig.arrive(0, Terms { unique_for_ms: 1000, ..unique("a") });
        assert_eq!(rig.arrive(0, unique("a")).1, Ruling::Duplicate(Claimant::of(&first)));
        assert_eq!(rig.arrive(1, unique("a")).1, Ruling::GoesOn);
        rig.claims.release(0, &mut first, has_completed, &mut rig.cx);
        let (mut next, ruling) = rig.arrive(0, unique("a"));
        assert_eq!(ruling == Ruling::GoesOn, !has_completed);
        rig.claims.release(0, &mut next, false, &mut rig.cx);
        rig.claims.tidy(0, rig.cx.now + SECOND);
        assert!(!rig.claims.has_claims(0));
        rig.claims.check();
    }
}

#[test]
fn an_older_debounced_task_is_a_duplicate_even_if_it_falls_due_after_the_newest_has_run() {
    let (mut rig, debounced) = (Rig::new(), || Terms { debounce_ms: Some(100), ..unique("a") });
    let [(mut older, _), (mut newest, _)] = [(); 2].map(|()| rig.arrive(0, debounced()));
    assert_eq!(rig.settle(&mut newest), Ruling::GoesOn);
    rig.claims.release(0, &mut newest, true, &mut rig.cx);
    assert_eq!(rig.settle(&mut older), Ruling::Duplicate(Claimant::of(&newest)));
}

#[test]
fn debouncing_ends_after_ten_periods_and_the_next_task_waits_for_the_one_that_runs() {
    let (mut rig, debounced) = (Rig::new(), || Terms { debounce_ms: Some(100), ..unique("a") });
    let began = rig.cx.now;
    rig.arrive(0, debounced());
    rig.cx.now += 950 * MILLISECOND;
    let (mut last, _) = rig.arrive(0, debounced());
    assert_eq!((last.due_us, rig.settle(&mut last)), (began + SECOND, Ruling::GoesOn));
    let (mut during, _) = rig.arrive(0, debounced());
    assert!(matches!(rig.settle(&mut during), Ruling::WaitsUntil(_)));
    rig.claims.release(0, &mut last, true, &mut rig.cx);
    assert_eq!(rig.settle(&mut during), Ruling::GoesOn);
}

#[test]
fn past_its_share_a_domains_tasks_run_unclaimed_and_another_domains_do_not() {
    let mut rig = Rig::new();
    rig.claims.load = MAX_LOAD - 100;
    let claimed = (0..).take_while(|text| rig.arrive(0, unique(text)).1 == Ruling::GoesOn).count();
    assert_eq!((claimed, rig.arrive(1, unique(0)).1), (80, Ruling::GoesOn));
}

#[test]
fn a_task_that_is_purged_or_overdue_keeps_its_claim_only_while_it_is_in_flight() {
    for (is_in_flight, is_purged) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut rig = Rig::new();
        let deadline_us = (!is_purged).then_some(rig.cx.now);
        let mut first = Task { deadline_us, terms: Some(unique("a").into()), ..Task::default() };
        rig.claims.arrive(0, &mut first, |_| false, &mut rig.cx);
        rig.claims.set_in_flight(0, &first, is_in_flight);
        rig.cx.now += 1;
        let mut second = Task { uid: 2.into(), ..first.clone() };
        let ruling = rig.claims.arrive(0, &mut second, |_| is_purged, &mut rig.cx);
        assert_eq!(ruling == Ruling::GoesOn, !is_in_flight);
    }
}
