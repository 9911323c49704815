//! A worker of any kind, which does what each task's plan tells it to.

use tds_scheduler::{MILLISECOND, Micros};
use tds_wire::{
    Message, Name, Properties,
    control::Presence,
    header,
    pack::{self, Pack},
    record::{Assignment, Outcome, OutcomeKind, Ticket},
    topology,
};

use crate::{
    broker::{Broker, FRAMEWORK, POOL},
    log::Start,
    scenario::{Ending, Plan},
};

/// How long a worker that a task has killed takes to come back.
const RESTART: Micros = 200 * MILLISECOND;

struct Job {
    tag: u64,
    /// Each with its place in the log of starts.
    runs: Vec<(Ticket, usize)>,
}

pub(crate) struct Worker {
    group: &'static str,
    queue: String,
    slots: usize,
    jobs: Vec<Job>,
    away_until: Micros,
    pub(crate) deaths: usize,
}

impl Worker {
    pub(crate) fn new(group: &'static str, packed: bool, slots: usize) -> Self {
        let queue = if packed { topology::packs(POOL, group) } else { topology::work(POOL, group) };
        Self { group, queue: queue.name, slots, jobs: Vec::new(), away_until: 0, deaths: 0 }
    }

    pub(crate) fn of_framework(slots: usize) -> Self {
        Self { queue: FRAMEWORK.into(), ..Self::new("shared", false, slots) }
    }

    fn is_packed(&self) -> bool {
        self.queue.starts_with("tds.packs.")
    }

    pub(crate) fn consumes(&self, queue: &str, now: Micros) -> bool {
        self.queue == queue && now >= self.away_until
    }

    pub(crate) fn busy_slots(&self) -> usize {
        self.jobs.len()
    }

    pub(crate) fn presence(&self, number: usize, now: Micros) -> Option<Presence> {
        (self.is_packed() && now >= self.away_until).then(|| Presence {
            worker: number.to_string(),
            host: String::new(),
            pool: Name::new(POOL).unwrap(),
            group: Name::new(self.group).unwrap(),
            slots: self.slots as u32,
            draining: false,
            plain: false,
            consumers: None,
            reads_compressed: false,
        })
    }

    pub(crate) fn step(&mut self, broker: &mut Broker, plans: &[Plan], starts: &mut Vec<Start>) {
        let now = broker.now;
        let is_over = |run: &(Ticket, usize)| starts[run.1].until <= now;
        let does = |run: &(Ticket, usize), ending| plans[starts[run.1].task].ending == ending;
        if self
            .jobs
            .iter()
            .flat_map(|job| &job.runs)
            .any(|run| is_over(run) && does(run, Ending::Kills))
        {
            return self.die(broker, starts, RESTART);
        }
        let (packed, replies) = (self.is_packed(), self.queue != FRAMEWORK);
        for job in self.jobs.extract_if(.., |job| job.runs.iter().all(is_over)) {
            if job.runs.iter().any(|run| does(run, Ending::Nacks)) {
                broker.nack(job.tag);
                continue;
            }
            for (ticket, start) in job.runs.into_iter().filter(|_| replies) {
                broker.publish(reply(packed, ticket, &starts[start], &plans[starts[start].task]));
            }
            broker.ack(job.tag);
        }
        while now >= self.away_until
            && self.jobs.len() < self.slots
            && let Some(delivery) = broker.take(&self.queue)
        {
            let mut from = now;
            let runs =
                read_forward(&delivery.message).into_iter().map(|(ticket, task, attempt)| {
                    let until = from + plans[task].run_time;
                    starts.push(Start {
                        task,
                        attempt,
                        from: std::mem::replace(&mut from, until),
                        until,
                    });
                    (ticket, starts.len() - 1)
                });
            self.jobs.push(Job { tag: delivery.tag, runs: runs.collect() });
        }
    }

    pub(crate) fn die(&mut self, broker: &mut Broker, starts: &mut [Start], away: Micros) {
        (self.away_until, self.deaths) = (broker.now + away, self.deaths + 1);
        for job in self.jobs.drain(..) {
            job.runs
                .iter()
                .for_each(|run| starts[run.1].until = starts[run.1].until.min(broker.now));
            broker.give_back(job.tag);
        }
    }
}

/// The ticket, the id and the attempt of each task in a forward.
pub(crate) fn read_forward(message: &Message) -> Vec<(Ticket, usize, u32)> {
    let properties = &message.properties;
    if pack::is_pack(properties) {
        let assignments = pack::unpack::<Assignment>(&message.body).unwrap();
        return assignments
            .iter()
            .map(|it| (it.ticket, it.id.parse().unwrap(), it.attempt))
            .collect();
    }
    if message.routing_key == FRAMEWORK {
        // The framework's message is as its client sent it, and a task of a pack has only its uid.
        let uid = || usize::from_str_radix(&properties.headers.text(header::UID).unwrap(), 16);
        let task = properties.correlation_id.as_ref().map_or_else(uid, |id| id.parse());
        return vec![(0, task.unwrap(), 1)];
    }
    // A schedule's task runs as task 0 does.
    let id = properties.message_id.as_deref().filter(|id| !id.contains('@'));
    let task = id.map_or(0, |id| id.parse().unwrap());
    let attempt = properties.headers.integer(header::ATTEMPT).unwrap() as u32;
    vec![(Outcome::ticket_of(message), task, attempt)]
}

fn reply(packed: bool, ticket: Ticket, start: &Start, plan: &Plan) -> Message {
    let (queue, fails) = (topology::outcomes_name(POOL), start.attempt <= plan.failures);
    let hold =
        plan.hold.filter(|_| start.attempt == 1).map(|(hold, time)| (hold, time / MILLISECOND));
    if packed {
        let kind = if fails { OutcomeKind::Retry } else { OutcomeKind::Completed };
        let outcome = Outcome {
            run_us: Some(plan.run_time),
            cost: plan.used.map(f64::from),
            hold: hold.map(|it| it.0.to_string()).unwrap_or_default(),
            hold_ms: hold.map(|it| it.1),
            ..Outcome::new(ticket, kind)
        };
        return Message::to_queue(queue, pack::properties(), Pack::single(&outcome));
    }
    let mut properties =
        Properties { correlation_id: Some(Outcome::ticket_text(ticket)), ..Properties::default() };
    properties.headers.set_text(header::OUTCOME, if fails { "retry" } else { "completed" });
    if let Some(used) = plan.used {
        properties.headers.set_integer(header::COST, used.into());
    }
    if let Some((hold, millis)) = hold {
        properties
            .headers
            .set_text(header::HOLD, hold.as_str())
            .set_integer(header::DELAY_MS, millis.cast_signed());
    }
    Message::to_queue(queue, properties, Vec::new())
}
