//! A pool's owner on a broker that confirms everything at once, and has a worker on each queue.

use std::{collections::VecDeque, sync::Arc};

use tds_config::PoolSettings;
use tds_pool::{Candidate, DeclaredQueues, Input, Operation, Output, Owner, Source};
use tds_wire::{
    Confirm, Delivery, Message, Name, Properties, QueueState,
    pack::{self, Packs},
    record::Outcome,
};

pub(crate) const START: u64 = 1_800_000_000_000_000;
/// Passes the wait for an earlier owner's lease, and a first retry's delay.
const TURNS: u64 = 12;
const TURN: u64 = 250_000;

pub(crate) struct Bench {
    owner: Owner,
    now: u64,
    /// Whether all that the owner publishes must be fit to send. It trusts its own queues.
    checks_messages: bool,
    forwards: Vec<Message>,
}

impl Bench {
    pub(crate) fn new() -> Self {
        Self::with(PoolSettings::default())
    }

    pub(crate) fn trusting() -> Self {
        Self { checks_messages: false, ..Self::new() }
    }

    pub(crate) fn with(settings: PoolSettings) -> Self {
        Self::from_journal(settings, None).expect("an empty journal can be read")
    }

    pub(crate) fn recover_from(entry: &[u8]) {
        let properties = Properties {
            kind: Some("entry".into()),
            message_id: Some("9:1".into()),
            ..Properties::default()
        };
        let entry = Message::to_queue("", properties, entry.to_vec());
        if let Some(bench) = Self::from_journal(PoolSettings::default(), Some(entry)) {
            Self { checks_messages: false, ..bench }.run();
        }
    }

    fn from_journal(settings: PoolSettings, entry: Option<Message>) -> Option<Self> {
        let (mut candidate, knock) = Candidate::new(Name::new("pool").unwrap(), 1);
        let mut messages: VecDeque<Message> = entry.into_iter().chain([knock]).collect();
        while let Some(message) = messages.pop_front() {
            messages.extend(
                candidate.read(START, &Delivery { tag: 1, redelivered: false, message }).ok()?,
            );
        }
        let found = DeclaredQueues { missing: Vec::new(), lanes: 2 };
        let owner = Owner::new(candidate.recover(), Arc::new(settings), &found, START);
        Some(Self { owner, now: START, checks_messages: true, forwards: Vec::new() })
    }

    pub(crate) fn handle(&mut self, input: Input) {
        self.owner.handle(self.now, input).unwrap();
        self.run();
    }

    /// Gets a task forwarded, and makes `bytes` into a message about it.
    pub(crate) fn answer_to_a_task(&mut self, packed: bool, bytes: &[u8]) -> Message {
        let properties =
            Properties { reply_to: Some("tds.results.web".into()), ..Properties::default() };
        self.handle(Input::Delivered(
            Source::Intake,
            crate::delivery("acme.pool.default", properties, b"input"),
        ));
        let ticket = Outcome::ticket_of(&self.forwards[0]);
        if !packed {
            let correlation_id = Some(Outcome::ticket_text(ticket));
            return Message::to_queue(
                "",
                Properties { correlation_id, ..Properties::decode(bytes).unwrap_or_default() },
                "output",
            );
        }
        let mut packs = Packs::default();
        for outcome in pack::unpack::<Outcome>(bytes).unwrap_or_default() {
            packs.push(&Outcome { ticket, ..outcome });
        }
        Message::to_queue(
            "",
            pack::properties(),
            packs.finish().pop().unwrap_or(bytes.to_vec().into()),
        )
    }

    /// The journal's entry for all that the owner holds, numbered as [`Self::recover_from`] expects.
    #[cfg(test)]
    pub(crate) fn snapshot(self) -> Vec<u8> {
        let entry = self.owner.salvage().pop().unwrap();
        let mut body = entry.body.to_vec();
        let number: u8 =
            entry.properties.message_id.unwrap().strip_prefix("1:").unwrap().parse().unwrap();
        let snapshot_from = body.windows(2).position(|field| field == [0x10, number]).unwrap();
        body[snapshot_from + 1] = 1;
        body
    }

    fn run(&mut self) {
        for _ in 0..TURNS {
            self.now += TURN;
            self.owner.turn(self.now);
            self.owner.status(None);
            for output in self.owner.take_outputs() {
                self.answer(output)
                    .into_iter()
                    .for_each(|input| self.owner.handle(self.now, input).unwrap());
            }
        }
    }

    fn answer(&mut self, output: Output) -> Vec<Input> {
        match output {
            Output::Publish(Operation::Journal | Operation::Tick(_), messages) => {
                let echo = |message| {
                    Input::Delivered(
                        Source::Journal,
                        Delivery { tag: 1, redelivered: false, message },
                    )
                };
                messages.into_iter().map(echo).collect()
            }
            Output::Publish(operation, messages) => {
                for message in messages.iter().filter(|_| self.checks_messages) {
                    // A message that cannot be sent would stop the pool again at every start.
                    assert!(message.properties.encode().unwrap().len() < 120 << 10);
                    assert!(
                        message.routing_key.len() <= 255 && !message.routing_key.contains('\0')
                    );
                }
                let confirms = vec![Confirm::Stored; messages.len()];
                if matches!(operation, Operation::Forward(..)) {
                    self.forwards.extend(messages);
                }
                vec![Input::Published(operation, confirms)]
            }
            Output::Probe { target, queue, .. } => {
                let consumers = u32::from(queue.starts_with("tds.work."));
                vec![Input::Probed(target, Some(QueueState { name: queue, ready: 0, consumers }))]
            }
            Output::Recall(id, _) => vec![Input::Recalled(id, Vec::new())],
            Output::Fetch(fetch, _) => vec![Input::Fetched(fetch, None)],
            _ => Vec::new(),
        }
    }
}
