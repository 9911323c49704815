//! A worker of either kind, which does what each task's body tells it to.

use tds_scheduler::Micros;
use tds_wire::{
    Message, Properties, header,
    pack::{self, Pack},
    record::{Assignment, Outcome, OutcomeKind, Ticket},
    topology,
};

use crate::{
    broker::{Broker, POOL},
    scenario::Plan,
};

/// One run of a task, as seen from outside tds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Start {
    pub(crate) task: usize,
    pub(crate) attempt: u32,
    pub(crate) from: Micros,
    pub(crate) until: Micros,
}

struct Job {
    tag: u64,
    /// Each with its place in the log of starts.
    runs: Vec<(Ticket, usize)>,
}

pub(crate) struct Worker {
    pub(crate) queue: String,
    pub(crate) slots: usize,
    jobs: Vec<Job>,
}

impl Worker {
    pub(crate) fn new(packed: bool, slots: usize) -> Self {
        let queue =
            if packed { topology::packs(POOL, "shared") } else { topology::work(POOL, "shared") };
        Self { queue: queue.name, slots, jobs: Vec::new() }
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.queue.starts_with("tds.packs.")
    }

    pub(crate) fn step(&mut self, broker: &mut Broker, plans: &[Plan], starts: &mut Vec<Start>) {
        let (packed, now) = (self.is_packed(), broker.now);
        for job in
            self.jobs.extract_if(.., |job| job.runs.iter().all(|run| starts[run.1].until <= now))
        {
            for (ticket, start) in job.runs {
                broker.publish(reply(packed, ticket, &starts[start], &plans[starts[start].task]));
            }
            broker.ack(job.tag);
        }
        while self.jobs.len() < self.slots
            && let Some(delivery) = broker.take(&self.queue)
        {
            let mut from = now;
            let runs = read(&delivery.message).into_iter().map(|(ticket, task, attempt)| {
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

    pub(crate) fn die(&mut self, broker: &mut Broker, starts: &mut [Start]) {
        for job in self.jobs.drain(..) {
            job.runs
                .iter()
                .for_each(|run| starts[run.1].until = starts[run.1].until.min(broker.now));
            broker.give_back(job.tag);
        }
    }
}

fn read(message: &Message) -> Vec<(Ticket, usize, u32)> {
    let properties = &message.properties;
    if pack::is_pack(properties) {
        let assignments = pack::unpack::<Assignment>(&message.body).unwrap();
        return assignments
            .iter()
            .map(|it| (it.ticket, it.id.parse().unwrap(), it.attempt))
            .collect();
    }
    let task = properties.message_id.as_ref().unwrap().parse().unwrap();
    vec![(
        Outcome::ticket_of(message),
        task,
        properties.headers.integer(header::ATTEMPT).unwrap() as u32,
    )]
}

fn reply(packed: bool, ticket: Ticket, start: &Start, plan: &Plan) -> Message {
    let (queue, fails) = (topology::outcomes_name(POOL), start.attempt <= plan.failures);
    if packed {
        let kind = if fails { OutcomeKind::Retry } else { OutcomeKind::Completed };
        let outcome = Outcome { run_us: Some(plan.run_time), ..Outcome::new(ticket, kind) };
        return Message::to_queue(queue, pack::properties(), Pack::single(&outcome));
    }
    let mut properties =
        Properties { correlation_id: Some(Outcome::ticket_text(ticket)), ..Properties::default() };
    properties.headers.set_text(header::OUTCOME, if fails { "retry" } else { "completed" });
    Message::to_queue(queue, properties, Vec::new())
}
