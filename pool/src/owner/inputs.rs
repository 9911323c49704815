//! Subscriptions: which queues are read, from when, and how far ahead.

use std::collections::BTreeMap;

use rand::RngExt;
use tds_scheduler::{Mean, Micros, SECOND, micros};
use tds_wire::{Message, Name, Properties, topology};

use super::{Owner, Phase};
use crate::{Operation, Output, Source, read_ahead::ReadAhead};

/// Outcomes are acknowledged as soon as their results are stored, and the credit bounds their size.
const OUTCOMES_PREFETCH: u16 = 8192;
/// A client's queue keeps its own backlog, so only this much of it is read ahead under `auto`.
const SOURCE_PREFETCH: u16 = 100;
/// The inbox holds packs.
const INBOX_PREFETCH: u16 = 256;
/// What is read ahead from the second intake is in the way of what comes from the first.
const FLOOD_PREFETCH: u16 = 1024;
/// A publisher may have routed a task just before the binding, and be slower than the first marker.
pub(super) const MARKER_ROUNDS: u8 = 2;
/// Without a router nothing can be overtaken for long, and the intake must not wait for ever.
const ROUTER_PATIENCE: Micros = 10 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Inputs {
    sources: BTreeMap<Source, Subscription>,
    opening: Opening,
    rebind: bool,
    rebound: Micros,
    /// Tasks in a message of the intake, in thousandths.
    pub(super) milli_tasks_per_message: Mean,
}

#[derive(Debug, Default)]
struct Subscription {
    read_ahead: ReadAhead,
    /// Whether deliveries may still come.
    is_open: bool,
    /// For a client's queue: its domain, and whether enough of it has been read for now.
    domain: Option<Name>,
    is_sated: bool,
}

/// A new pool's first tasks go through the router. The intake is read only after the last of them.
#[derive(Clone, Copy, Debug, Default)]
enum Opening {
    /// The intake is too young to be trusted with a task until then.
    Settling(Micros),
    Binding,
    Flushing {
        marker: u64,
        rounds: u8,
        give_up: Micros,
    },
    #[default]
    Open,
}

impl Inputs {
    pub(super) fn new(now: Micros, opened: bool) -> Self {
        let settled = now + micros(topology::QUEUE_SETTLES);
        let opening = if opened { Opening::Open } else { Opening::Settling(settled) };
        Self { opening, rebind: opened, ..Self::default() }
    }

    pub(super) fn is_opened(&self) -> bool {
        matches!(self.opening, Opening::Open)
    }

    pub(super) fn are_closed(&self) -> bool {
        self.sources.iter().all(|(source, it)| !it.is_open || *source == Source::Outcomes)
    }

    pub(super) fn is_open(&self, source: &Source) -> bool {
        self.sources.get(source).is_some_and(|subscription| subscription.is_open)
    }

    pub(super) fn domain_of(&self, source: &Source) -> Option<Name> {
        self.sources.get(source)?.domain.clone()
    }

    /// The prefetch of each source whose deliveries are held.
    pub(super) fn windows(&self) -> impl Iterator<Item = (&Source, u16)> {
        self.sources.iter().filter_map(|(source, it)| Some((source, it.read_ahead.subscribed?)))
    }

    pub(super) fn delivered(&mut self, now: Micros, source: &Source, bytes: usize, tasks: usize) {
        if let Some(subscription) = self.sources.get_mut(source) {
            subscription.read_ahead.delivered(bytes);
        }
        match (source, &mut self.opening) {
            (Source::Intake | Source::Flood, _) => {
                self.milli_tasks_per_message.add(1000 * tasks as u64)
            }
            (Source::Inbox, Opening::Flushing { give_up, .. }) => *give_up = now + ROUTER_PATIENCE,
            _ => {}
        }
    }

    pub(super) fn unsubscribed(&mut self, source: &Source) {
        if let Some(subscription) = self.sources.get_mut(source) {
            subscription.is_open = subscription.read_ahead.subscribed.is_some();
        }
    }

    pub(super) fn want_rebind(&mut self) {
        self.rebind = self.is_opened();
    }
}

impl Owner {
    pub(super) fn tend_inputs(&mut self) {
        let running = self.phase == Phase::Running;
        if running {
            self.open_intake();
            self.tend_diversion();
        }
        self.subscribe(Source::Outcomes, true);
        self.subscribe(Source::Inbox, running);
        for intake in [Source::Intake, Source::Flood] {
            let wanted = running && self.inputs.is_opened() && !self.diversion.pauses(&intake);
            self.subscribe(intake, wanted);
        }
        for source in &self.settings.queue_sources {
            let subscription =
                self.inputs.sources.entry(Source::Queue(source.queue.as_str().into())).or_default();
            subscription.domain = Some(source.domain.clone());
        }
        let theirs = self.inputs.sources.keys().filter(|source| matches!(source, Source::Queue(_)));
        for source in theirs.cloned().collect::<Vec<_>>() {
            let wanted = running && self.is_hungry_for(&source);
            self.subscribe(source, wanted);
        }
    }

    fn subscribe(&mut self, source: Source, wanted: bool) {
        let subscription = self.inputs.sources.entry(source.clone()).or_default();
        if wanted && subscription.read_ahead.subscribed.is_none() {
            match self.gauges.get(queue_of(&self.pool, &source).as_str()) {
                Some(gauge) if !gauge.probe.knows(0) => return,
                Some(gauge) => subscription.read_ahead.expect(gauge.ready),
                None => {}
            }
        }
        let (configured, auto) = (self.settings.prefetch_count, subscription.read_ahead.auto());
        let prefetch = wanted.then(|| match source {
            Source::Outcomes => OUTCOMES_PREFETCH,
            Source::Queue(_) => configured.unwrap_or(auto.min(SOURCE_PREFETCH)),
            Source::Flood => configured.unwrap_or(auto.min(FLOOD_PREFETCH)),
            Source::Inbox => configured.unwrap_or(auto.min(INBOX_PREFETCH)),
            _ => configured.unwrap_or(auto),
        });
        if std::mem::replace(&mut subscription.read_ahead.subscribed, prefetch) == prefetch {
            return;
        }
        subscription.is_open |= wanted;
        let queue = queue_of(&self.pool, &source);
        self.outputs.push(match prefetch {
            Some(prefetch) => Output::Subscribe(source, queue, prefetch),
            None => Output::Unsubscribe(source),
        });
    }

    /// A delivery from a client's queue is being moved to the journal, so that the queue's consumer
    /// timeout cannot trip. Its acknowledgement must not draw in another.
    pub(super) fn note_rehomed(&mut self, source: &Source) {
        if let Some(subscription) = self.inputs.sources.get_mut(source) {
            subscription.is_sated = subscription.domain.is_some();
        }
    }

    fn is_hungry_for(&mut self, source: &Source) -> bool {
        let low_water = u64::from(self.settings.prefetch_count.unwrap_or(SOURCE_PREFETCH)) / 4;
        let is_source = |queue: &str| matches!(source, Source::Queue(name) if **name == *queue);
        let Some(configured) = self.settings.queue_sources.iter().find(|it| is_source(&it.queue))
        else {
            return false;
        };
        let waiting =
            self.domain_keys.get(&configured.domain).map_or(0, |&key| self.domains[key].waiting());
        let Some(subscription) = self.inputs.sources.get_mut(source) else { return false };
        // What an earlier owner read counts too.
        subscription.is_sated |= subscription.read_ahead.subscribed.is_none();
        subscription.is_sated &= waiting > low_water;
        !subscription.is_sated
    }

    fn open_intake(&mut self) {
        let opening = self.inputs.opening;
        match opening {
            Opening::Settling(until) if self.has_come(until) => {
                self.inputs.opening = Opening::Binding;
                self.outputs.push(Output::BindIntake);
            }
            Opening::Flushing { give_up, .. } if self.has_come(give_up) => self.finish_opening(),
            Opening::Open if self.inputs.rebind && self.has_come(self.inputs.rebound + SECOND) => {
                (self.inputs.rebind, self.inputs.rebound) = (false, self.now);
                self.outputs.push(Output::BindIntake);
            }
            _ => {}
        }
    }

    pub(super) fn intake_bound(&mut self) {
        if matches!(self.inputs.opening, Opening::Binding) {
            self.send_marker(MARKER_ROUNDS);
        }
    }

    pub(super) fn marker_returned(&mut self, returned: u64) {
        match self.inputs.opening {
            Opening::Flushing { marker, rounds: 1, .. } if marker == returned => {
                self.finish_opening()
            }
            Opening::Flushing { marker, rounds, .. } if marker == returned => {
                self.send_marker(rounds - 1)
            }
            _ => {}
        }
    }

    fn send_marker(&mut self, rounds: u8) {
        let marker: u64 = self.random.random();
        self.inputs.opening =
            Opening::Flushing { marker, rounds, give_up: self.now + ROUTER_PATIENCE };
        let properties =
            Properties { correlation_id: Some(marker.to_string()), ..Properties::persistent() };
        let message = Message::new(topology::UNROUTED, self.pool.as_str(), properties, Vec::new());
        self.outputs.push(Output::Publish(Operation::Notice, vec![message]));
    }

    fn finish_opening(&mut self) {
        self.inputs.opening = Opening::Open;
        self.unwritten.pool = true;
    }
}

fn queue_of(pool: &str, source: &Source) -> String {
    match source {
        Source::Intake => topology::intake(pool).name,
        Source::Flood => topology::flood(pool).name,
        Source::Inbox => topology::inbox(pool).name,
        Source::Queue(queue) => queue.to_string(),
        _ => topology::outcomes_name(pool),
    }
}
