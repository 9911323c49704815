//! Which queues are being read, and how far ahead.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tds_config::PoolSettings;
use tds_scheduler::{Micros, SECOND};
use tds_wire::DomainName;

use super::{
    markers::{INTAKES, queue_of},
    read_ahead::{ReadAhead, WINDOW_BYTES},
};
use crate::{Output, Source, context::Context};

/// Outcomes are acknowledged as soon as their results are stored, and the credit bounds their size.
const OUTCOMES_PREFETCH: u16 = 8192;
/// A client's queue keeps its own backlog, so only this much of it is read ahead under `auto`.
const SOURCE_PREFETCH: u16 = 100;
/// The inbox holds packs.
const INBOX_PREFETCH: u16 = 256;
/// What is read ahead from the second intake is in the way of what comes from the first.
const FLOOD_PREFETCH: u16 = 1024;
/// More redeliveries may follow one for this long, unless a new message comes.
const REDELIVERIES_FOLLOW: Micros = SECOND;

#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    sources: BTreeMap<Source, Subscription>,
    /// The clients' queues that each domain is read from.
    queues: HashMap<DomainName, Vec<Arc<str>>>,
    /// Those whose subscriptions may have to change. The others are left alone in a turn.
    changed: BTreeSet<Source>,
    /// A domain with no more tasks waiting than this has its queues read.
    low_water: u64,
}

#[derive(Debug)]
struct Subscription {
    read_ahead: ReadAhead,
    /// Whether deliveries may still come.
    is_open: bool,
    /// It must not end before then. What was on its way would be put behind the returned messages
    /// that the broker has yet to deliver again.
    rereads_until: Micros,
    /// For a client's queue: its domain, and whether enough of it has been read for now.
    domain: Option<DomainName>,
    has_enough: bool,
}

impl Subscription {
    fn expect_redeliveries(&mut self, may_come: bool, now: Micros) {
        // A client's queue has to stop as soon as its domain has enough.
        let rereads = may_come && self.domain.is_none();
        self.rereads_until = if rereads { now + REDELIVERIES_FOLLOW } else { 0 };
    }
}

impl Subscriptions {
    pub(super) fn configure(&mut self, settings: &PoolSettings) {
        self.low_water = u64::from(settings.prefetch_count.unwrap_or(SOURCE_PREFETCH)) / 4;
        self.queues.clear();
        for source in &settings.queue_sources {
            let queue = Arc::<str>::from(source.queue.as_str());
            self.queues.entry(source.domain.clone()).or_default().push(queue.clone());
            self.of(&Source::Queue(queue)).domain = Some(source.domain.clone());
        }
        self.reconsider_all();
    }

    fn of(&mut self, source: &Source) -> &mut Subscription {
        // A flood is in the way of the first intake's messages, with which it shares a connection.
        let window = if *source == Source::Flood { WINDOW_BYTES / 2 } else { WINDOW_BYTES };
        self.sources.entry(source.clone()).or_insert_with(|| Subscription {
            read_ahead: ReadAhead::new(window),
            is_open: false,
            rereads_until: 0,
            domain: None,
            has_enough: false,
        })
    }

    /// Subscribes, changes the prefetch or unsubscribes, unless all is as it should be.
    pub(super) fn set(&mut self, source: Source, wanted: bool, cx: &mut Context) {
        let subscription = self.of(&source);
        let (configured, auto) = (cx.settings.prefetch_count, subscription.read_ahead.auto());
        let prefetch = wanted.then(|| match source {
            Source::Outcomes => OUTCOMES_PREFETCH,
            Source::Queue(_) => configured.unwrap_or(auto.min(SOURCE_PREFETCH)),
            Source::Flood => configured.unwrap_or(auto.min(FLOOD_PREFETCH)),
            Source::Inbox => configured.unwrap_or(auto.min(INBOX_PREFETCH)),
            _ => configured.unwrap_or(auto),
        });
        let subscribed = &mut subscription.read_ahead.subscribed;
        if *subscribed == prefetch
            || (subscribed.is_some() && !cx.has_come(subscription.rereads_until))
        {
            return;
        }
        *subscribed = prefetch;
        subscription.is_open |= wanted;
        let queue = queue_of(&cx.pool, &source);
        cx.outputs.push(match prefetch {
            Some(prefetch) => Output::Subscribe(source, queue, prefetch),
            None => Output::Unsubscribe(source),
        });
    }

    /// Before the first subscription, this many messages are waiting.
    pub(super) fn expect(&mut self, source: &Source, depth: u64, now: Micros) {
        let subscription = self.of(source);
        subscription.read_ahead.expect(depth);
        subscription.expect_redeliveries(depth > 0, now);
    }

    /// The owner is not reading, so the silence is not the queues'.
    pub(super) fn note_not_reading(&mut self, now: Micros) {
        for source in INTAKES.iter().chain([&Source::Inbox]) {
            let subscription = self.of(source);
            subscription.expect_redeliveries(subscription.rereads_until > now, now);
        }
    }

    pub(super) fn window(&self, source: &Source) -> Option<u16> {
        self.sources.get(source)?.read_ahead.window()
    }

    pub(super) fn inherit(&mut self, source: &Source, window: u16) {
        self.of(source).read_ahead.inherit(window);
    }

    pub(super) fn delivered(&mut self, source: &Source, bytes: usize, is_again: bool, now: Micros) {
        let subscription = self.of(source);
        subscription.read_ahead.delivered(bytes);
        subscription.expect_redeliveries(is_again, now);
        self.reconsider(source);
    }

    pub(super) fn unsubscribed(&mut self, source: &Source) {
        if let Some(subscription) = self.sources.get_mut(source) {
            subscription.is_open = subscription.read_ahead.subscribed.is_some();
        }
    }

    pub(super) fn is_open(&self, source: &Source) -> bool {
        self.sources.get(source).is_some_and(|subscription| subscription.is_open)
    }

    pub(super) fn are_closed(&self) -> bool {
        self.sources.iter().all(|(source, it)| !it.is_open || *source == Source::Outcomes)
    }

    pub(super) fn prefetch(&self, source: &Source) -> Option<u16> {
        self.sources.get(source)?.read_ahead.subscribed
    }

    pub(super) fn domain_of(&self, source: &Source) -> Option<&DomainName> {
        self.sources.get(source)?.domain.as_ref()
    }

    pub(super) fn queues_of(&self, domain: &str) -> &[Arc<str>] {
        self.queues.get(domain).map_or(&[], Vec::as_slice)
    }

    pub(super) fn reconsider_all(&mut self) {
        self.changed
            .extend(self.sources.keys().filter(|it| matches!(it, Source::Queue(_))).cloned());
    }

    pub(super) fn reconsider(&mut self, source: &Source) {
        if matches!(source, Source::Queue(_)) && self.sources.contains_key(source) {
            self.changed.insert(source.clone());
        }
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<Source> {
        std::mem::take(&mut self.changed)
    }

    /// A domain that runs low wants its own queues read again.
    pub(super) fn note_waiting(&mut self, domain: &str, waiting: u64) {
        if !self.queues.is_empty() && waiting <= self.low_water {
            let sources = self.queues.get(domain).into_iter().flatten().cloned().map(Source::Queue);
            self.changed
                .extend(sources.filter(|it| self.sources.get(it).is_some_and(|it| it.has_enough)));
        }
    }

    /// A delivery from a client's queue has moved to the journal, so that the queue's consumer
    /// timeout cannot trip. Its acknowledgement must not draw in another.
    pub(super) fn note_journaled(&mut self, source: &Source) {
        if let Some(subscription) = self.sources.get_mut(source) {
            subscription.has_enough = subscription.domain.is_some();
        }
        self.reconsider(source);
    }

    /// `waiting` gives the tasks that a domain has in the pool.
    pub(super) fn wants_more(&mut self, source: &Source, waiting: impl Fn(&str) -> u64) -> bool {
        let (Source::Queue(queue), Some(domain)) = (source, self.domain_of(source)) else {
            return false;
        };
        if !self.queues_of(domain).contains(queue) {
            return false;
        }
        let (is_low, subscription) = (waiting(domain) <= self.low_water, self.of(source));
        // What an earlier owner read counts too.
        subscription.has_enough |= subscription.read_ahead.subscribed.is_none();
        subscription.has_enough &= !is_low;
        !subscription.has_enough
    }
}
