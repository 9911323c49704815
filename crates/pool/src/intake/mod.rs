//! Where new tasks come from: the two intakes, the inbox and clients' own queues. This part
//! subscribes to them, turns their deliveries into records, moves a domain that floods to the second
//! intake, and knows when the order of deliveries can be trusted.

mod depths;
mod floods;
mod markers;
mod opening;
mod overtaking;
mod read_ahead;
mod redeliveries;
mod subscriptions;

use tds_scheduler::{Mean, Micros, SECOND};
use tds_wire::{
    Delivery, QueueState,
    mixed::{self, Part},
    pack,
    record::InboundKind,
    topology,
};

use self::{
    depths::Depths,
    floods::Floods,
    markers::{INTAKES, intake_index, queue_of},
    opening::Opening,
    overtaking::Overtaking,
    redeliveries::Redeliveries,
    subscriptions::Subscriptions,
};
use crate::{
    Receipt, Source,
    admission::Origin,
    batch::AfterAcks,
    context::Context,
    record::{CancelCutoff, PoolRecord},
};

/// What a task takes in memory beside its share of the message.
const BYTES_PER_TASK: usize = 256;
/// The text of a marker that follows cancels has this before their stamp.
const AFTER_CANCELS: &str = "cancels:";
/// How long a new owner waits for the broker to notice that the last one's consumer is gone.
const PREDECESSOR_PATIENCE: Micros = 3 * SECOND;

#[derive(Debug)]
pub(crate) struct Intake {
    subscriptions: Subscriptions,
    opening: Opening,
    floods: Floods,
    depths: Depths,
    overtaking: Overtaking,
    redeliveries: [Redeliveries; 2],
    /// Until then, the owner before this one may still hold messages of the intakes.
    predecessor_until: Micros,
    /// How far ahead the journal says that each intake is read. It is 0 until one has been read.
    windows: [u16; 2],
    /// The tasks in a message of the intakes, in thousandths.
    milli_tasks_per_message: Mean,
}

impl Intake {
    /// `lease` is when this owner may begin to dispatch.
    pub(crate) fn new(record: &PoolRecord, is_open: bool, lease: Micros, now: Micros) -> Self {
        let redeliveries = is_open.then(|| Redeliveries::of_predecessor(lease.max(now)));
        Self {
            subscriptions: Subscriptions::default(),
            opening: Opening::new(is_open, now),
            floods: Floods::restore(record, now),
            depths: Depths::default(),
            overtaking: Overtaking::restore(&record.flushed),
            redeliveries: [redeliveries.unwrap_or_default(); 2],
            predecessor_until: if lease > now { now + PREDECESSOR_PATIENCE } else { 0 },
            windows: [0; 2],
            milli_tasks_per_message: Mean::default(),
        }
    }

    /// For an owner that follows the last so soon that the intakes hold much what that one knew.
    pub(crate) fn inherit_windows(&mut self, record: &PoolRecord) {
        for ((intake, own), &window) in INTAKES.iter().zip(&mut self.windows).zip(&record.windows) {
            if let Ok(window @ 1..) = u16::try_from(window) {
                *own = window;
                self.subscriptions.inherit(intake, window);
            }
        }
    }

    pub(crate) fn configure(&mut self, cx: &Context) {
        self.subscriptions.configure(&cx.settings);
        self.depths.configure(cx);
    }

    pub(crate) fn describe_pool(&self, record: &mut PoolRecord) {
        (record.opened, record.flushed) = (self.opening.is_open(), self.overtaking.record());
        record.windows = self.windows.map(u32::from).into();
        self.floods.describe(record);
    }

    /// The records in a delivery. A marker has none, and is acknowledged here.
    pub(crate) fn read(
        &mut self,
        source: &Source,
        delivery: &Delivery,
        cx: &mut Context,
    ) -> Option<Vec<InboundKind>> {
        let message = &delivery.message;
        if let Some(intake) = intake_index(source).filter(|_| topology::is_intake_marker(message)) {
            self.read_marker(
                intake,
                message.properties.correlation_id.as_deref().unwrap_or_default(),
                cx,
            );
            self.count_delivery(source, delivery, 1, cx.now);
            cx.after_commit.acks.push(Receipt { source: source.clone(), tag: delivery.tag });
            return None;
        }
        let records = match self.subscriptions.domain_of(source) {
            _ if *source == Source::Inbox => cx.read_records(message, "the pool's inbox"),
            Some(domain) => cx.admission(Origin::Queue(domain)).read(message),
            None => cx.admission(Origin::Exchange).read(message),
        };
        let bytes = self.count_delivery(source, delivery, records.len(), cx.now);
        if *source == Source::Intake && mixed::is_mixed(message) {
            let parts = mixed::parts(&message.body).unwrap_or_default();
            for Part { routing_key, pack } in &parts {
                let bytes = pack.len() + pack::count(pack) * BYTES_PER_TASK;
                self.floods.count(source, routing_key, bytes, parts.len(), cx);
            }
        } else {
            self.floods.count(source, &message.routing_key, bytes, 1, cx);
        }
        Some(records)
    }

    /// Returns what the message takes in memory once it is read.
    fn count_delivery(
        &mut self,
        source: &Source,
        delivery: &Delivery,
        tasks: usize,
        now: Micros,
    ) -> usize {
        let bytes = delivery.message.size() + tasks * BYTES_PER_TASK;
        if let Some(intake) = intake_index(source) {
            let prefetch = self.prefetch(source).unwrap_or(0);
            self.redeliveries[intake].delivered(now, delivery.redelivered, prefetch);
            self.milli_tasks_per_message.add(1000 * tasks as u64);
        } else if *source == Source::Inbox {
            self.opening.hear_from_router(now);
        }
        self.subscriptions.delivered(source, bytes, delivery.redelivered, now);
        bytes
    }

    fn read_marker(&mut self, intake: usize, text: &str, cx: &mut Context) {
        match text.strip_prefix(AFTER_CANCELS).and_then(|stamp| stamp.parse().ok()) {
            Some(stamp) => {
                let flushed = self.overtaking.marker_returned(intake, stamp);
                cx.after_commit.after_acks.push(AfterAcks::Flushed(intake, flushed));
            }
            None => self.floods.marker_returned(text, cx),
        }
    }

    /// Subscribes to tds's own queues as they are needed. `written` counts the journal entries that
    /// were sent, and `echoed` those that have come back.
    pub(crate) fn tend(&mut self, written: u64, echoed: u64, cx: &mut Context) {
        let is_running = cx.is_running();
        if is_running {
            self.opening.tend(self.floods.domains(), cx);
            self.floods.tend(written, echoed, |source| self.subscriptions.is_open(source), cx);
        }
        self.subscribe(Source::Outcomes, true, cx);
        self.subscribe(Source::Inbox, is_running, cx);
        for intake in INTAKES {
            let wanted = is_running && self.opening.is_open() && !self.floods.pauses(&intake);
            self.subscribe(intake, wanted, cx);
        }
        for (intake, journaled) in INTAKES.iter().zip(&mut self.windows) {
            let window = self.subscriptions.window(intake).unwrap_or(*journaled);
            cx.changes.pool |= std::mem::replace(journaled, window) != window;
        }
        for (index, intake) in INTAKES.iter().enumerate().filter(|_| is_running) {
            if let Some(stamp) = self.overtaking.next_marker(cx.now, index) {
                markers::send(intake, format!("{AFTER_CANCELS}{stamp}"), cx);
            }
        }
    }

    /// Reads a client's queue only while its domain has few tasks `waiting` in the pool.
    pub(crate) fn tend_queue_sources(&mut self, waiting: impl Fn(&str) -> u64, cx: &mut Context) {
        for source in self.subscriptions.take_changed() {
            let wanted = cx.is_running() && self.subscriptions.wants_more(&source, &waiting);
            self.subscribe(source, wanted, cx);
        }
    }

    /// A first subscription waits for a look at the queue, which shows what it will bring.
    fn subscribe(&mut self, source: Source, wanted: bool, cx: &mut Context) {
        let is_first = wanted && self.prefetch(&source).is_none();
        if let Some(depth) =
            is_first.then(|| self.depths.get(&queue_of(&cx.pool, &source))).flatten()
        {
            let mut ready = depth.known();
            if let Some(intake) = intake_index(&source) {
                ready.take_if(|_| depth.has_consumers() && cx.now < self.predecessor_until);
                self.redeliveries[intake].awaits(cx.now, ready);
            }
            let Some(ready) = ready else { return };
            self.subscriptions.expect(&source, ready, cx.now);
        }
        self.subscriptions.set(source, wanted, cx);
    }

    pub(crate) fn note_not_reading(&mut self, now: Micros) {
        self.subscriptions.note_not_reading(now);
    }

    pub(crate) fn prefetch(&self, source: &Source) -> Option<u16> {
        self.subscriptions.prefetch(source)
    }

    pub(crate) fn unsubscribed(&mut self, source: &Source) {
        self.subscriptions.unsubscribed(source);
    }

    /// Whether no more tasks can be delivered.
    pub(crate) fn is_closed(&self) -> bool {
        self.subscriptions.are_closed()
    }

    pub(crate) fn reconsider_queue_sources(&mut self) {
        self.subscriptions.reconsider_all();
    }

    pub(crate) fn note_waiting(&mut self, domain: &str, waiting: u64) {
        self.subscriptions.note_waiting(domain, waiting);
    }

    pub(crate) fn note_journaled(&mut self, source: &Source) {
        self.subscriptions.note_journaled(source);
    }

    pub(crate) fn note_acknowledged(&mut self, source: &Source) {
        intake_index(source)
            .into_iter()
            .for_each(|intake| self.redeliveries[intake].acknowledged());
    }

    /// Whether all that the last owner left unacknowledged in the intakes has been read again.
    pub(crate) fn has_caught_up(&mut self, is_congested: bool, cx: &mut Context) -> bool {
        if is_congested {
            self.redeliveries.iter_mut().for_each(|intake| intake.note_not_reading(cx.now));
        }
        let until = self.redeliveries.iter_mut().filter_map(|it| it.expected_until(cx.now)).max();
        until.is_none_or(|until| cx.has_come(until))
    }

    /// Whether the router has acknowledged a new pool's first tasks, so that no crash brings them back.
    pub(crate) fn is_settled(&self, cx: &mut Context) -> bool {
        self.opening.is_settled(cx)
    }

    pub(crate) fn bound(&mut self, cx: &mut Context) {
        self.opening.bound(cx);
    }

    pub(crate) fn router_marker_returned(&mut self, marker: u64, cx: &mut Context) {
        self.opening.marker_returned(marker, cx);
    }

    pub(crate) fn bind_again(&mut self) {
        self.opening.bind_again();
    }

    pub(crate) fn diverted(&mut self, cx: &mut Context) {
        self.floods.diverted(cx);
    }

    pub(crate) fn note_refusal(&mut self, now: Micros) {
        self.floods.note_refusal(now);
    }

    /// Whether a message from this source may have waited, and so have overtaken others.
    pub(crate) fn may_have_queued(&self, source: &Source, now: Micros) -> bool {
        intake_index(source).is_some_and(|intake| self.redeliveries[intake].may_have_queued(now))
    }

    /// Has a marker follow a cancel that may have overtaken its task.
    pub(crate) fn follow_cancel(&mut self, stamp: u64) {
        self.overtaking.note_cancel(stamp);
    }

    /// Whether a task with this AMQP priority may have been sent before the cancel that came first.
    pub(crate) fn was_overtaken(
        &self,
        source: &Source,
        priority: u8,
        cancel: CancelCutoff,
    ) -> bool {
        priority < cancel.overtakes_below && self.overtaking.may_have(source, cancel.before)
    }

    /// Cancels up to this stamp have overtaken nothing that can still come.
    pub(crate) fn flushed(&self) -> u64 {
        self.overtaking.all_flushed()
    }

    pub(crate) fn make_flush_durable(&mut self, intake: usize, stamp: u64, cx: &mut Context) {
        self.overtaking.make_durable(intake, stamp);
        cx.changes.pool = true;
    }

    pub(crate) fn depths(&self) -> &Depths {
        &self.depths
    }

    pub(crate) fn look(&mut self, period: Micros, cx: &mut Context) {
        self.depths.look(period, cx);
    }

    pub(crate) fn hasten_looks(&mut self) {
        self.depths.hasten();
    }

    pub(crate) fn looked(&mut self, queue: std::sync::Arc<str>, found: Option<QueueState>) {
        self.depths.looked(&queue, &found.unwrap_or_default());
        self.subscriptions.reconsider(&Source::Queue(queue));
    }

    /// About how many tasks wait in the two intakes.
    pub(crate) fn unread(&self, pool: &str) -> u64 {
        let messages: u64 = INTAKES.iter().map(|it| self.depths.ready(&queue_of(pool, it))).sum();
        messages * self.milli_tasks_per_message.get().unwrap_or(0).max(1000) / 1000
    }

    /// The tasks that are left in the domain's own queues.
    pub(crate) fn unread_of(&self, domain: &str) -> u64 {
        self.subscriptions.queues_of(domain).iter().map(|queue| self.depths.ready(queue)).sum()
    }
}

#[cfg(test)]
mod tests;
