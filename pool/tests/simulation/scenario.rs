//! A seed's settings and tasks.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, rngs::StdRng};
use tds_config::{DomainSettings, PoolSettings, RateLimit, Retry};
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    Message, Name, Priority, Properties, header,
    pack::{self, Pack},
    record::{Submission, Uid},
    topology,
};

use crate::broker::POOL;

pub(crate) const RESULTS: &str = "tds.results.client";
/// Domains with a limit each. The others are numbers from 3 on.
pub(crate) const SERIAL: usize = 0;
pub(crate) const FAST_RATE: usize = 1;
pub(crate) const SLOW_RATE: usize = 2;
pub(crate) const RATES: [(usize, RateLimit); 2] = [
    (FAST_RATE, RateLimit { count: 20, per: Duration::from_secs(1), burst: 2, shadow: false }),
    (SLOW_RATE, RateLimit { count: 2, per: Duration::from_secs(10), burst: 1, shadow: false }),
];

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) domain: usize,
    pub(crate) priority: Priority,
    /// From the start of the traffic.
    pub(crate) submitted: Micros,
    pub(crate) delay: Micros,
    pub(crate) run_time: Micros,
    /// How many attempts ask for a retry.
    pub(crate) failures: u32,
    pub(crate) cancelled: bool,
    bytes: usize,
    packed: bool,
}

pub(crate) fn settings(random: &mut StdRng) -> PoolSettings {
    let max_in_memory = [4, 20, 100, 10_000][random.random_range(0..4)];
    let serial = (SERIAL, DomainSettings { max_running: Some(1), ..DomainSettings::default() });
    let limited = RATES.map(|(domain, limit)| {
        (domain, DomainSettings { rate_limit: Some(limit), ..DomainSettings::default() })
    });
    let named = |(domain, settings): (usize, _)| {
        (Name::new(&domain.to_string()).unwrap(), Arc::new(settings))
    };
    PoolSettings {
        max_in_memory,
        spill_at: max_in_memory * 9 / 10,
        prefetch_count: [None, Some(1), Some(10)][random.random_range(0..3)],
        max_running: random.random_ratio(1, 4).then_some(5),
        throttle_ahead: random.random_ratio(1, 5).then_some(Duration::from_secs(1)),
        retry: Retry { delay: Duration::from_millis(150), ..Retry::default() },
        max_interruptions: 1000,
        domains: [serial].into_iter().chain(limited).map(named).collect(),
        ..PoolSettings::default()
    }
}

/// In the order of their submission.
pub(crate) fn plans(random: &mut StdRng) -> Vec<Plan> {
    // The larger number is more backlogs than there are lanes.
    let domains = [5, 40][random.random_range(0..2)];
    let (mut submitted, mut slow_ones) = (0, 0);
    // Two tasks of this size are a flood, and a minute's silence ends one.
    let (flood_at, silence_at) = (random.random_range(0..600), random.random_range(0..1500));
    let plan = |number: usize| {
        let floods = (flood_at..flood_at + 2).contains(&number);
        submitted += if number == silence_at { 61 * SECOND } else { 0 };
        submitted += if random.random_ratio(1, 50) { random.random_range(0..SECOND) } else { 0 };
        let among = if random.random_ratio(1, 4) { 4 } else { domains };
        let mut domain = if floods { SERIAL } else { random.random_range(0..among) };
        slow_ones += usize::from(domain == SLOW_RATE);
        if domain == SLOW_RATE && slow_ones > 4 {
            domain = 3;
        }
        let is_long = random.random_ratio(1, 100);
        Plan {
            domain,
            priority: if random.random_ratio(1, 5) {
                Priority::ALL[random.random_range(0..3)]
            } else {
                Priority::Default
            },
            submitted,
            delay: if random.random_ratio(1, 15) {
                random.random_range(1..3000) * MILLISECOND
            } else {
                0
            },
            run_time: if is_long {
                3 * SECOND
            } else {
                [1, 1, 10, 60][random.random_range(0..4)] * MILLISECOND
            },
            failures: if domain != SLOW_RATE && random.random_ratio(1, 15) {
                random.random_range(1..=2)
            } else {
                0
            },
            cancelled: random.random_ratio(1, 40),
            bytes: if floods {
                4 << 20
            } else if random.random_ratio(1, 50) {
                30_000
            } else {
                10
            },
            packed: random.random(),
        }
    };
    (0..300).map(plan).collect()
}

impl Plan {
    pub(crate) fn submission(&self, number: usize) -> Message {
        let (id, body) = (number.to_string(), vec![0; self.bytes]);
        let mut own = Properties::persistent();
        if self.delay > 0 {
            own.headers.set_integer(header::DELAY_MS, (self.delay / MILLISECOND) as i64);
        }
        let (properties, body) = if self.packed {
            let (uid, properties) = (Uid::from(number as u128), own.encode().unwrap());
            let submission =
                Submission { uid, id, properties, body: body.into(), packed_result: true };
            (pack::properties(), Pack::single(&submission))
        } else {
            (Properties { correlation_id: Some(id), ..own }, body.into())
        };
        let properties = Properties { reply_to: Some(RESULTS.into()), ..properties };
        Message::new(
            topology::TASKS,
            format!("{}.{POOL}.{}", self.domain, self.priority),
            properties,
            body,
        )
    }

    pub(crate) fn cancel(&self, number: usize) -> Message {
        let properties =
            Properties { correlation_id: Some(number.to_string()), ..Properties::default() };
        Message::new(
            topology::TASKS,
            format!("{}.{POOL}.cancel", self.domain),
            properties,
            Vec::new(),
        )
    }
}
