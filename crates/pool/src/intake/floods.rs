//! Keeping a flood out of the intake.
//!
//! Publishers that go flat out saturate a queue, however fast it is read, and every other domain's
//! task then waits in it. So a domain that floods is bound to a second intake until it calms down.
//! During a switch the queue that it moves to is not read until a marker has come through the one
//! that it leaves, which keeps its tasks in order.

use std::collections::{BTreeSet, HashMap};

use rand::RngExt;
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::DomainName;

use super::markers::{self, MARKER_ROUNDS, REPEAT_MARKER};
use crate::{Output, Source, context::Context, record::PoolRecord};

const WINDOW: Micros = 250 * MILLISECOND;
/// A domain floods if it sends 400 messages in a window. A large one, or a pack, counts as several.
const FLOOD: usize = 400 * BYTES_PER_MESSAGE;
const STILL_A_FLOOD: usize = FLOOD / 4;
/// Floods are weighed in bytes, and a message weighs a multiple of this.
const BYTES_PER_MESSAGE: usize = 8 << 10;
const MAX_DIVERTED: usize = 64;
const CALM: Micros = 60 * SECOND;
const REFUSAL_LASTS: Micros = 5 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Floods {
    domains: BTreeSet<DomainName>,
    switch: Option<Switch>,
    window_began: Micros,
    sent_in_window: HashMap<String, usize>,
    flood_in_window: usize,
    last_flood: Micros,
    refused_until: Micros,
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

impl Floods {
    pub(super) fn restore(record: &PoolRecord, now: Micros) -> Self {
        Self {
            domains: record.diverted.iter().filter_map(|name| DomainName::new(name).ok()).collect(),
            switch: record.switching_back.map(|back| Switch { back, step: Step::Journaling(None) }),
            last_flood: now,
            ..Self::default()
        }
    }

    pub(super) fn describe(&self, record: &mut PoolRecord) {
        record.diverted = self.domains.iter().map(DomainName::to_string).collect();
        record.switching_back = self.switch.map(|switch| switch.back);
    }

    /// The second intake would store a task although its publisher gets a nack, and again with each
    /// retry. So no domain is bound to it while tasks are refused.
    pub(super) fn note_refusal(&mut self, now: Micros) {
        self.refused_until = now + REFUSAL_LASTS;
    }

    /// Those that may be bound to the second intake.
    pub(super) fn domains(&self) -> &BTreeSet<DomainName> {
        &self.domains
    }

    pub(super) fn pauses(&self, source: &Source) -> bool {
        self.switch.is_some_and(|switch| switch.sources().1 == *source)
    }

    /// `bytes` is what the message takes in memory once it is read. For a part of a mixed pack, it
    /// is what the part takes, and the message's own weight is split between its `parts`.
    pub(super) fn count(
        &mut self,
        source: &Source,
        routing_key: &str,
        bytes: usize,
        parts: usize,
        cx: &mut Context,
    ) {
        if cx.now > self.window_began + WINDOW {
            (self.window_began, self.flood_in_window) = (cx.now, 0);
            self.sent_in_window.clear();
        }
        let weight = match parts {
            1 => bytes.next_multiple_of(BYTES_PER_MESSAGE),
            _ => bytes + BYTES_PER_MESSAGE / parts,
        };
        if *source == Source::Flood {
            self.flood_in_window += weight;
            if self.flood_in_window >= STILL_A_FLOOD {
                self.last_flood = cx.now;
            }
        } else if let (Source::Intake, None, Some((domain, _))) =
            (source, self.switch, routing_key.split_once('.'))
        {
            self.count_message(domain, weight, cx);
        }
    }

    fn count_message(&mut self, domain: &str, weight: usize, cx: &mut Context) {
        let Some(sent) = self.sent_in_window.get_mut(domain) else {
            self.sent_in_window.insert(domain.to_owned(), weight);
            return;
        };
        *sent += weight;
        if *sent >= FLOOD
            && cx.now >= self.refused_until
            && self.domains.len() < MAX_DIVERTED
            && let Ok(domain) = DomainName::from_key_word(domain)
        {
            tracing::info!(pool = %cx.pool, %domain, "a domain floods the intake, and moves to the second one");
            self.domains.insert(domain);
            self.sent_in_window.clear();
            self.begin_switch(false, cx);
        }
    }

    fn begin_switch(&mut self, back: bool, cx: &mut Context) {
        self.switch = Some(Switch { back, step: Step::Journaling(None) });
        (cx.changes.pool, cx.last_active) = (true, cx.now);
    }

    /// `written` counts the journal entries that were sent, and `echoed` those that have come back.
    pub(super) fn tend(
        &mut self,
        written: u64,
        echoed: u64,
        is_being_read: impl Fn(&Source) -> bool,
        cx: &mut Context,
    ) {
        let Some(switch) = &mut self.switch else {
            if !self.domains.is_empty()
                && (cx.now > self.last_flood + CALM || cx.now < self.refused_until)
            {
                self.begin_switch(true, cx);
            }
            return;
        };
        match switch.step {
            Step::Journaling(None) if !cx.changes.pool => {
                cx.wake_at(cx.now);
                switch.step = Step::Journaling(Some(written));
            }
            Step::Journaling(Some(entry))
                if echoed >= entry && !is_being_read(&switch.sources().1) =>
            {
                switch.step = Step::Binding;
                let domains = self.domains.iter().cloned().collect();
                cx.outputs.push(Output::Divert { domains, bound: !switch.back });
            }
            Step::Flushing { marker, rounds, sent } if cx.has_come(sent + REPEAT_MARKER) => {
                self.send_marker(marker, rounds, cx);
            }
            _ => {}
        }
    }

    pub(super) fn diverted(&mut self, cx: &mut Context) {
        self.send_marker(cx.random.random(), MARKER_ROUNDS, cx);
    }

    pub(super) fn marker_returned(&mut self, text: &str, cx: &mut Context) {
        let Some(Switch { back, step: Step::Flushing { marker, rounds, .. } }) = self.switch else {
            return;
        };
        if text.parse() != Ok(marker) {
            return;
        }
        if rounds > 1 {
            return self.send_marker(cx.random.random(), rounds - 1, cx);
        }
        if back {
            self.domains.clear();
        }
        (self.switch, self.last_flood, cx.changes.pool) = (None, cx.now, true);
    }

    fn send_marker(&mut self, marker: u64, rounds: u8, cx: &mut Context) {
        let Some(switch) = &mut self.switch else { return };
        switch.step = Step::Flushing { marker, rounds, sent: cx.now };
        markers::send(&switch.sources().0, marker.to_string(), cx);
    }
}
