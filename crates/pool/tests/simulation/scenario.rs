//! What a run is made of: settings, workers, tasks, and things that happen.

use std::{collections::BTreeMap, sync::Arc};

use tds_config::{DomainSettings, PoolSettings};
use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{
    Message, Priority, Properties, header,
    mixed::{Part, Shard},
    pack::{self, Pack},
    record::{Hold, Submission, Uid},
    topology,
};

use crate::{
    broker::{POOL, RESULTS},
    worker::Worker,
};

/// Its times count from the start of the traffic.
#[derive(Default)]
pub(crate) struct Scenario {
    pub(crate) settings: PoolSettings,
    pub(crate) workers: Vec<Worker>,
    /// A task's id is its number here.
    pub(crate) plans: Vec<Plan>,
    pub(crate) events: Vec<(Micros, Event)>,
    pub(crate) faults: Faults,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Faults {
    #[default]
    None,
    /// The owner is released after one call in this many, and another starts.
    HandOvers(u32),
    /// The owner is killed, and so are workers.
    Crashes(u32),
}

#[derive(Clone, Debug)]
pub(crate) enum Event {
    /// These tasks are sent in one message.
    Submit(Vec<usize>),
    /// Each of these is a pack, and they are sent in as few mixed packs as the broker takes.
    SubmitMixed(Vec<Vec<usize>>),
    Cancel(usize),
    /// A domain's cancel for an id that no task has.
    CancelUnknown(usize, String),
    Pause(usize),
    Resume(usize),
    Purge(usize),
    /// Domains from this one on stay paused until all the others are done.
    PauseFrom(usize),
    Reload(Box<PoolSettings>),
    RefuseResults(bool),
    /// The worker dies, and comes back after this long.
    KillWorker(usize, Micros),
    Crash,
    /// The owner dies, and no dispatcher runs for this long.
    Outage(Micros),
    HandOver,
    /// The pool is drained, and what was moved is submitted again.
    Drain,
}

/// One task. Domains are numbers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub(crate) domain: usize,
    pub(crate) priority: Priority,
    pub(crate) amqp_priority: Option<u8>,
    pub(crate) delay: Micros,
    /// How long after its submission it expires.
    pub(crate) deadline: Option<Micros>,
    pub(crate) run_time: Micros,
    /// How many attempts ask for a retry.
    pub(crate) failures: u32,
    pub(crate) ending: Ending,
    pub(crate) cancelled: bool,
    pub(crate) malformed: bool,
    pub(crate) bytes: usize,
    pub(crate) packed: bool,
    pub(crate) packed_result: bool,
    pub(crate) key: Option<usize>,
    /// The units that it declares, and those that each attempt reports.
    pub(crate) cost: Option<u32>,
    pub(crate) used: Option<u32>,
    /// What its first attempt asks to be held, and for how long.
    pub(crate) hold: Option<(Hold, Micros)>,
    pub(crate) at_most_once: bool,
    pub(crate) unique: Option<usize>,
    pub(crate) debounce: Option<Micros>,
}

/// What a task does to its worker once it has run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ending {
    #[default]
    Replies,
    Nacks,
    Kills,
}

impl Scenario {
    /// Plain workers, or else one SDK worker, with these slots in all.
    pub(crate) fn with_slots(packed: bool, slots: usize) -> Self {
        Self { workers: vec![Worker::new("shared", packed, slots)], ..Self::default() }
    }

    pub(crate) fn configure(&mut self, domain: usize, settings: DomainSettings) {
        self.settings.domains.insert(domain.to_string().parse().unwrap(), Arc::new(settings));
    }

    /// Submits `count` tasks at `at`, in packs if the plan says so. Returns their ids.
    pub(crate) fn submit(&mut self, at: Micros, count: usize, plan: Plan) -> Vec<usize> {
        let tasks: Vec<usize> = (self.plans.len()..).take(count).collect();
        for message in tasks.chunks(if plan.packed { 500 } else { 1 }) {
            self.events.push((at, Event::Submit(message.to_vec())));
        }
        self.plans.extend(std::iter::repeat_n(plan, count));
        tasks
    }

    /// Submits a task every `gap` from `from` on.
    pub(crate) fn trickle(
        &mut self,
        from: Micros,
        gap: Micros,
        count: u64,
        plan: Plan,
    ) -> Vec<usize> {
        (0..count).flat_map(|number| self.submit(from + number * gap, 1, plan.clone())).collect()
    }
}

impl Plan {
    pub(crate) fn of(domain: usize, run_time: Micros) -> Self {
        Self { domain, run_time, ..Self::default() }
    }

    pub(crate) fn in_packs(self) -> Self {
        Self { packed: true, ..self }
    }

    pub(crate) fn with_key(self, key: usize) -> Self {
        Self { key: Some(key), ..self }
    }

    pub(crate) fn units(&self) -> u64 {
        self.used.or(self.cost).unwrap_or(1).into()
    }

    fn properties(&self, now: Micros) -> Properties {
        let mut properties = Properties::persistent();
        let millis = |time: Micros| time.div_ceil(MILLISECOND).cast_signed();
        if self.delay > 0 {
            properties.headers.set_integer(header::DELAY_MS, millis(self.delay));
        }
        if let Some(deadline) = self.deadline {
            properties.headers.set_integer(header::DEADLINE, millis(now + deadline));
        }
        if let Some(key) = self.key {
            properties.headers.set_text(header::KEY, key.to_string());
        }
        if let Some(cost) = self.cost {
            properties.headers.set_integer(header::COST, cost.into());
        }
        if let Some(text) = self.unique {
            properties.headers.set_text(header::UNIQUE, text.to_string());
        }
        if let Some(period) = self.debounce {
            properties.headers.set_integer(header::DEBOUNCE_MS, millis(period));
        }
        if self.at_most_once {
            properties.headers.set_integer(header::AT_MOST_ONCE, 1);
        }
        if self.malformed {
            properties.headers.set_text(header::NOT_BEFORE, "soon");
        }
        properties
    }
}

pub(crate) fn cancel(domain: usize, id: String) -> Message {
    let properties = Properties { correlation_id: Some(id), ..Properties::default() };
    Message::new(topology::TASKS, format!("{domain}.{POOL}.cancel"), properties, Vec::new())
}

/// The message for tasks of one domain and priority.
pub(crate) fn submission(plans: &[Plan], tasks: &[usize], now: Micros) -> Message {
    let first = &plans[tasks[0]];
    let (properties, body) = if first.packed {
        let mut pack = Pack::default();
        for &id in tasks {
            pack.push(&Submission {
                uid: Uid::from(id as u128),
                id: id.to_string(),
                properties: plans[id].properties(now).encode().unwrap(),
                body: vec![0; plans[id].bytes].into(),
                packed_result: plans[id].packed_result,
            });
        }
        (pack::properties(), pack.finish())
    } else {
        let correlation_id = Some(tasks[0].to_string());
        (Properties { correlation_id, ..first.properties(now) }, vec![0; first.bytes].into())
    };
    let (reply_to, priority) = (Some(RESULTS.into()), first.amqp_priority);
    let key = format!("{}.{POOL}.{}", first.domain, first.priority);
    Message::new(topology::TASKS, key, Properties { reply_to, priority, ..properties }, body)
}

/// The messages that a client ends up sending for these packs, if the broker `takes` some shards.
pub(crate) fn mix(packs: Vec<Message>, takes: impl Fn(Shard) -> bool) -> Vec<Message> {
    let (mut alone, mut mixed) = (Vec::new(), BTreeMap::<String, (Properties, Pack)>::new());
    for message in packs {
        let own = Shard::of(message.routing_key.split('.').next().unwrap());
        let Some(shard) = [Shard::All, own].into_iter().find(|&shard| takes(shard)) else {
            alone.push(message);
            continue;
        };
        let Message { routing_key, properties, body, .. } = message;
        let (_, pack) =
            mixed.entry(shard.routing_key(POOL, 0)).or_insert((properties, Pack::default()));
        pack.push(&Part { routing_key, pack: body });
    }
    let message = |(key, (properties, mut pack)): (_, (_, Pack))| {
        Message::new(topology::MIXED, key, properties, pack.finish())
    };
    mixed.into_iter().map(message).chain(alone).collect()
}
