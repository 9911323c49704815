//! How a pool's cost limit is shared.

use std::time::Duration;

use tds_config::{DomainSettings, RateLimit};
use tds_scheduler::{MILLISECOND, SECOND};
use tds_wire::status::WaitReason;

use crate::{
    scenario::{Event, Plan, Scenario},
    world::World,
};

/// A hundred units a second, and domain 1 has three times the weight of the others.
fn limited() -> Scenario {
    let mut scenario = Scenario::with_slots(true, 8);
    scenario.settings.cost_limit =
        Some(RateLimit { count: 1000, per: Duration::from_secs(10), burst: 100, shadow: false });
    scenario.configure(1, DomainSettings { weight: 3.0, ..Default::default() });
    scenario
}

fn costing(domain: usize, cost: u32) -> Plan {
    Plan { cost: Some(cost), ..Plan::of(domain, 5 * MILLISECOND).in_packs() }
}

#[test]
fn weights_divide_the_units_whether_tasks_are_cheap_dear_or_wrongly_declared() {
    let reporting = |plan: Plan, used| Plan { used: Some(used), ..plan };
    for plans in [
        [costing(0, 5), costing(1, 40)],
        [costing(0, 150), costing(1, 10)],
        [costing(0, 10), costing(1, 150)],
        [costing(0, 150), costing(1, 150)],
        [reporting(costing(0, 1), 20), reporting(costing(1, 50), 10)],
    ] {
        let mut scenario = limited();
        plans.iter().for_each(|plan| _ = scenario.submit(0, 1000, plan.clone()));
        let mut world = World::new(1, scenario);
        world.run_until(70 * SECOND);
        let units = [0, 1].map(|domain| world.units_in(domain, 10 * SECOND..70 * SECOND));
        assert!((5500..=6200).contains(&(units[0] + units[1])), "{units:?} {plans:?}");
        assert!((2.4..3.7).contains(&(units[1] as f64 / units[0] as f64)), "{units:?} {plans:?}");
    }
}

#[test]
fn a_dear_task_runs_and_its_own_domain_pays_it_off_also_after_a_crash() {
    let mut scenario = limited();
    let quiet = scenario.trickle(0, SECOND / 5, 100, costing(0, 5));
    let dear = scenario.submit(SECOND, 2, costing(2, 1900));
    let too_dear = scenario.submit(SECOND, 1, costing(2, 2001))[0];
    scenario.events.push((25 * SECOND / 10, Event::HandOver));
    scenario.events.push((21 * SECOND, Event::Crash));
    let world = World::new(1, scenario).run_to_end();
    assert!(world.longest_wait(&dear[..1]) < SECOND / 5 && world.longest_wait(&quiet) < SECOND / 2);
    assert!(world.longest_wait(&dear[1..]) > 22 * SECOND);
    assert_eq!(world.log.tasks[too_dear].statuses(), ["rejected"]);
}

#[test]
fn a_wild_report_holds_its_own_domain_and_leaves_the_pool_only_a_bounded_debt() {
    let mut scenario = limited();
    scenario.submit(0, 1, Plan { used: Some(u32::MAX), ..costing(0, 1) });
    scenario.submit(SECOND, 1, costing(0, 1));
    let dear = scenario.submit(SECOND, 1, costing(2, 150));
    let mut world = World::new(1, scenario);
    world.run_until(610 * SECOND);
    assert!(world.longest_wait(&dear) < 605 * SECOND);
    assert_eq!(world.status().domains[0].waits_for, Some(WaitReason::Hold));
}
