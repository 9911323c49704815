//! Keeping a flood out of the intake.
//!
//! Publishers that go flat out saturate a queue, however fast it is read, and every other domain's
//! task then waits in it. So a domain that floods is bound to a second intake until it calms down.
//! During a switch the queue that it moves to is not read until a marker has come through the one
//! that it leaves, which keeps its tasks in order.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{Message, Name, Properties, topology};

use super::{Owner, inputs::MARKER_ROUNDS};
use crate::{Operation, Output, Source, journal::PoolRecord};

const WINDOW: Micros = 250 * MILLISECOND;
/// A domain floods if it sends this many messages in a window. A large one counts as several.
const FLOOD: usize = 400;
const STILL_A_FLOOD: usize = FLOOD / 4;
const BYTES_PER_MESSAGE: usize = 16 << 10;
const MAX_DIVERTED: usize = 64;
const CALM: Micros = 60 * SECOND;
/// Someone may have purged the queue with the marker in it.
const REPEAT_MARKER: Micros = 5 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Diversion {
    domains: BTreeSet<Name>,
    switch: Option<Switch>,
    window_began: Micros,
    sent_in_window: BTreeMap<String, usize>,
    flood_in_window: usize,
    last_flood: Micros,
}

#[derive(Clone, Copy, Debug)]
struct Switch {
    /// Whether the domains return to the first intake.
    back: bool,
    step: Step,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A successor has to finish the switch, so the journal hears of it first: by this entry.
    Journaling(Option<u64>),
    Binding,
    Flushing {
        marker: u64,
        rounds: u8,
        sent: Micros,
    },
}

impl Switch {
    /// The source that the domains leave, and the one that they move to.
    fn sources(self) -> (Source, Source) {
        if self.back { (Source::Flood, Source::Intake) } else { (Source::Intake, Source::Flood) }
    }
}

impl Diversion {
    pub(super) fn restore(record: &PoolRecord, now: Micros) -> Self {
        Self {
            domains: record.diverted.iter().filter_map(|name| Name::new(name).ok()).collect(),
            switch: record.switching_back.map(|back| Switch { back, step: Step::Journaling(None) }),
            last_flood: now,
            ..Self::default()
        }
    }

    pub(super) fn record(&self) -> PoolRecord {
        PoolRecord {
            diverted: self.domains.iter().map(Name::to_string).collect(),
            switching_back: self.switch.map(|switch| switch.back),
            ..PoolRecord::default()
        }
    }

    pub(super) fn pauses(&self, source: &Source) -> bool {
        self.switch.is_some_and(|switch| switch.sources().1 == *source)
    }
}

impl Owner {
    /// Looks at a message from either intake. Returns whether it is a marker, and so no task.
    pub(super) fn screen(&mut self, source: &Source, message: &Message) -> bool {
        if topology::is_intake_marker(message) {
            self.diversion_marker_returned(
                message.properties.correlation_id.as_deref().unwrap_or_default(),
            );
            return true;
        }
        let diversion = &mut self.diversion;
        if self.now > diversion.window_began + WINDOW {
            (diversion.window_began, diversion.flood_in_window) = (self.now, 0);
            diversion.sent_in_window.clear();
        }
        let weight = 1 + message.body.len() / BYTES_PER_MESSAGE;
        if *source == Source::Flood {
            diversion.flood_in_window += weight;
            if diversion.flood_in_window >= STILL_A_FLOOD {
                diversion.last_flood = self.now;
            }
        } else if let (None, Some((domain, _))) =
            (diversion.switch, message.routing_key.split_once('.'))
        {
            self.count_message(domain, weight);
        }
        false
    }

    fn count_message(&mut self, domain: &str, weight: usize) {
        let diversion = &mut self.diversion;
        let Some(sent) = diversion.sent_in_window.get_mut(domain) else {
            diversion.sent_in_window.insert(domain.to_owned(), weight);
            return;
        };
        *sent += weight;
        if *sent >= FLOOD
            && diversion.domains.len() < MAX_DIVERTED
            && let Ok(domain) = Name::new(domain)
        {
            tracing::info!(pool = %self.pool, %domain, "a domain floods the intake, and moves to the second one");
            diversion.domains.insert(domain);
            diversion.sent_in_window.clear();
            self.begin_switch(false);
        }
    }

    fn begin_switch(&mut self, back: bool) {
        self.diversion.switch = Some(Switch { back, step: Step::Journaling(None) });
        (self.unwritten.pool, self.last_active) = (true, self.now);
    }

    pub(super) fn tend_diversion(&mut self) {
        let Some(switch) = self.diversion.switch else {
            if !self.diversion.domains.is_empty() && self.now > self.diversion.last_flood + CALM {
                self.begin_switch(true);
            }
            return;
        };
        match switch.step {
            Step::Journaling(None) if !self.unwritten.pool => {
                self.wake = self.now;
                self.set_step(Step::Journaling(Some(self.journal.written())));
            }
            Step::Journaling(Some(entry))
                if self.journal.echoed() >= entry && !self.inputs.is_open(&switch.sources().1) =>
            {
                self.set_step(Step::Binding);
                let domains = self.diversion.domains.iter().cloned().collect();
                self.outputs.push(Output::Divert { domains, bound: !switch.back });
            }
            Step::Flushing { marker, rounds, sent } if self.has_come(sent + REPEAT_MARKER) => {
                self.send_diversion_marker(marker, rounds);
            }
            _ => {}
        }
    }

    pub(super) fn diverted(&mut self) {
        let marker = self.random.random();
        self.send_diversion_marker(marker, MARKER_ROUNDS);
    }

    fn diversion_marker_returned(&mut self, text: &str) {
        let Some(Switch { back, step: Step::Flushing { marker, rounds, .. } }) =
            self.diversion.switch
        else {
            return;
        };
        if text.parse() != Ok(marker) {
            return;
        }
        if rounds > 1 {
            let marker = self.random.random();
            return self.send_diversion_marker(marker, rounds - 1);
        }
        if back {
            self.diversion.domains.clear();
        }
        (self.diversion.switch, self.diversion.last_flood, self.unwritten.pool) =
            (None, self.now, true);
    }

    fn send_diversion_marker(&mut self, marker: u64, rounds: u8) {
        let Some(switch) = self.diversion.switch else { return };
        self.set_step(Step::Flushing { marker, rounds, sent: self.now });
        let queue =
            if switch.back { topology::flood(&self.pool) } else { topology::intake(&self.pool) };
        let properties = Properties {
            kind: Some(topology::INTAKE_MARKER.into()),
            correlation_id: Some(marker.to_string()),
            ..Properties::persistent()
        };
        self.outputs.push(Output::Publish(
            Operation::Notice,
            vec![Message::to_queue(queue.name, properties, Vec::new())],
        ));
    }

    fn set_step(&mut self, step: Step) {
        self.diversion.switch.iter_mut().for_each(|switch| switch.step = step);
    }
}
