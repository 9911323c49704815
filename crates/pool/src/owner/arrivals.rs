//! Taking tasks into memory: new ones, and those that come back from a delay tier or a lane.

use tds_wire::{
    Delivery, pack,
    record::{InboundKind, Mark, Status, Task, Uid},
    status::Observation,
};

use super::{Owner, cancels::Arrival};
use crate::{
    Receipt, Segment, Source,
    claims::Ruling,
    domains::MAX_DOMAINS,
    keys::{BacklogId, DomainKey},
    lifecycle::{Cause, Ended, Ending, Verdict},
    record::amqp_priority,
    stable_hash,
    tasks::DeliveryId,
};

/// How a new task has come.
#[derive(Clone, Copy)]
pub(super) struct Delivered<'a> {
    arrival: Arrival<'a>,
    is_redelivered: bool,
    /// Its delivery, if that has other tasks too.
    pack: Option<DeliveryId>,
}

/// What a new task is to one that was read lately, and has the same fingerprint.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Twin {
    Copy,
    /// It has no id, so nothing tells a copy from a second task.
    InDoubt,
    Other,
}

impl Owner {
    pub(super) fn read_arrivals(&mut self, source: &Source, message: &Delivery) {
        let Some(records) = self.intake.read(source, message, &mut self.cx) else { return };
        let receipt = Receipt { source: source.clone(), tag: message.tag };
        let delivery = self.tasks.open_delivery(receipt, &mut self.cx);
        let arrival = Arrival { source, delivery, priority: amqp_priority(&message.message) };
        let pack = (records.len() > 1).then_some(delivery);
        let delivered = Delivered { arrival, is_redelivered: message.redelivered, pack };
        for record in records {
            let cx = &mut self.cx;
            match record {
                InboundKind::Task(task) | InboundKind::Delayed(task)
                    if message.redelivered && self.tasks.is_recovered(&task) => {}
                InboundKind::Task(task) => self.arrive(task, Some(delivered)),
                InboundKind::Delayed(task) => self.come_back(task, delivery),
                InboundKind::Cancel(cancel) => self.cancel(cancel, arrival),
                InboundKind::Asked(asked) => self.read_question(asked),
                InboundKind::Rejected(it) => self.endings.send_paced(Ended::unrun(it, true), cx),
                InboundKind::Discarded(it) => self.endings.send_paced(Ended::unrun(it, false), cx),
                InboundKind::ParkedResult(parked) => self.endings.offer_again(parked, cx),
                InboundKind::RouterMarker(marker) => self.intake.router_marker_returned(marker, cx),
                InboundKind::Rebind(_) => self.intake.bind_again(),
            }
        }
        self.tasks.release_delivery(delivery, &mut self.cx);
        self.relieve_memory();
    }

    pub(super) fn relieve_memory(&mut self) {
        // Tasks that are about to be set aside should not go to a lane first.
        self.route_events();
        if self.backlogs.needs_relief(&self.cx) {
            let spills = self.backlogs.relieve(&self.backlogs_in_memory(), &mut self.cx);
            self.write_to_lanes(spills);
        }
    }

    /// A task that was not `delivered` is a schedule's.
    pub(super) fn arrive(&mut self, mut task: Task, delivered: Option<Delivered<'_>>) {
        let fingerprint = task.terms.is_some().then(|| stable_hash::fingerprint(&task));
        self.cx.clock.task_to_pool_time(&mut task);
        task.arrived_us = self.cx.next_stamp();
        let is_replay = task.due_us == Task::REPLAYED;
        if is_replay {
            task.due_us = self.cx.now;
            // An old input must not take the place of a newer one.
            task.terms.iter_mut().for_each(|terms| terms.debounce_ms = None);
        }
        if !self.domains.has_room_for(&task.domain) {
            let reason = format!("the pool has tasks of {MAX_DOMAINS} domains already");
            return self.reject(task, reason, true);
        }
        let Some((mut task, domain)) = self.with_domain(task) else { return };
        let twin = match delivered.zip(fingerprint).filter(|_| self.must_be_single(domain, &task)) {
            Some((delivered, fingerprint)) => {
                self.tasks.journal_soon(delivered.arrival.delivery);
                let is_new = if stable_hash::is_plain(&task)
                    && !task.is_at_most_once()
                    && *delivered.arrival.source != Source::Inbox
                {
                    let id = stable_hash::of(&[task.domain.as_bytes(), &fingerprint.to_le_bytes()]);
                    self.copies.take_until_acknowledged(id, &self.cx)
                } else {
                    self.copies.take(domain, fingerprint, &mut self.cx)
                };
                if is_new { Twin::Other } else { judge_twin(&task, delivered, is_replay) }
            }
            None => Twin::Other,
        };
        if twin == Twin::Copy {
            return;
        } else if twin == Twin::InDoubt && task.is_at_most_once() {
            let reason = "it has no id, so it is in doubt whether it is a copy of a task that was read before a \
                          crash; it is at-most-once, and does not start";
            return self.end_at_once(task, Ending::new(Status::Failed, reason, true));
        }
        if let Some(traces) = &mut self.traces {
            traces.arrive(&mut task, domain, is_replay, &mut self.cx);
        }
        delivered.into_iter().for_each(|delivered| self.note_arrival(&mut task, domain, delivered));
        if let Some((reason, dead_letter)) = self.refusal(&task, domain, is_replay) {
            return self.reject(task, reason, dead_letter);
        }
        if task.is_unique() && twin == Twin::Other {
            let is_withdrawn = |it: &_| self.cancellations.may_cover(domain, it);
            match self.claims.arrive(domain, &mut task, is_withdrawn, &mut self.cx) {
                Ruling::Duplicate(other) => {
                    return self.end_at_once(task, Ending::duplicate(other.uid, other.id()));
                }
                Ruling::Unclaimed => {
                    let domain = self.domains.name(domain).clone();
                    self.cx.observations.push(Observation::Unclaimed { domain });
                }
                Ruling::GoesOn | Ruling::WaitsUntil(_) => {}
            }
        }
        let key = match delivered {
            Some(it) => self.tasks.insert(task, domain, it.arrival.delivery, &mut self.cx),
            None => self.tasks.insert_own(task, domain, &mut self.cx),
        };
        self.advance(key, Cause::Arrived);
    }

    /// Keeps the task in its order with its domain's cancels.
    fn note_arrival(
        &mut self,
        task: &mut Task,
        domain: DomainKey,
        Delivered { arrival, pack, .. }: Delivered<'_>,
    ) {
        let Arrival { source, delivery, priority } = arrival;
        let cancel = self.cancellations.cancel_of(domain, task);
        if let Some(cancel) = cancel.filter(|&it| self.intake.was_overtaken(source, priority, it)) {
            // The rest of a pack must not keep it unacknowledged when its cancel is forgotten.
            self.tasks.journal_soon(delivery);
            task.arrived_us = cancel.before.saturating_sub(1);
        }
        self.tasks.note_arrival(domain, source, pack, self.cx.now);
    }

    /// Why a limit refuses a new task, and whether that makes it a dead letter.
    fn refusal(&self, task: &Task, domain: DomainKey, is_replay: bool) -> Option<(String, bool)> {
        let most_units = self.cx.settings.cost_limit.filter(|it| !it.shadow).map(|it| 2 * it.count);
        if let Some(most) = most_units.filter(|&most| task.cost() > most as f64) {
            let reason = format!(
                "its tds-cost must be from 0 to {most}, which is two periods of the pool's cost_limit"
            );
            return Some((reason, true));
        }
        let most =
            self.domains.settings(domain).max_backlog.filter(|&it| self.unstarted(domain) >= it)?;
        // Keeping it as a dead letter would fill the disk that the limit protects. A replay was one
        // already, and must not be lost.
        Some((format!("its domain has reached max_backlog, which is {most}"), is_replay))
    }

    fn come_back(&mut self, task: Task, delivery: DeliveryId) {
        let Some(task) = self.after_early_start(task) else { return };
        let Some((mut task, domain)) = self.with_domain(task) else { return };
        let mark = task.terms.as_mut().and_then(|terms| terms.mark.take());
        if !self.is_first_copy(domain, mark, delivery) {
            return;
        }
        self.tasks.count_back_from_tier(domain, &mut self.cx);
        let key = self.tasks.insert(task, domain, delivery, &mut self.cx);
        self.advance(key, Cause::Arrived);
    }

    /// Whether tasks that were stored with this mark, if any, are to be read.
    fn is_first_copy(
        &mut self,
        domain: DomainKey,
        mark: Option<Mark>,
        delivery: DeliveryId,
    ) -> bool {
        let Some(mark) = mark else { return true };
        self.tasks.journal_soon(delivery);
        self.copies.take_marked(domain, mark, &mut self.cx)
    }

    pub(super) fn fetch_from_lanes(&mut self) {
        if self.backlogs.fetch(self.is_congested(), &mut self.cx) {
            let spills = self.backlogs.give_up_heads(&self.backlogs_in_memory(), &mut self.cx);
            self.write_to_lanes(spills);
            self.cx.wake_at(self.cx.now);
        }
    }

    pub(super) fn read_lane(&mut self, lane: usize, delivery: Option<Delivery>) {
        let Some(Delivery { tag, redelivered, message }) = delivery else {
            let (commits, writer) = (self.journal.commits(), self.journal.writer());
            let writes_are_stuck = !commits.is_empty() && !writer.may_dispatch(self.cx.now);
            return self.backlogs.found_empty(lane, writes_are_stuck, &mut self.cx);
        };
        self.backlogs.begin_message(lane, redelivered);
        let delivery =
            self.tasks.open_delivery(Receipt { source: Source::Fetches, tag }, &mut self.cx);
        let segments = pack::unpack::<Segment>(&message.body).unwrap_or_else(|error| {
            let uid = Uid::from(u128::from(self.cx.next_stamp()));
            let task = Task { uid, body: message.body.clone(), ..Task::default() };
            self.reject(task, format!("it was in a lane, and {error}"), true);
            Vec::new()
        });
        for segment in segments {
            self.read_segment(lane, segment, delivery, redelivered);
            self.route_events();
        }
        self.tasks.release_delivery(delivery, &mut self.cx);
        self.backlogs.end_message(lane);
    }

    fn read_segment(
        &mut self,
        lane: usize,
        mut segment: Segment,
        delivery: DeliveryId,
        redelivered: bool,
    ) {
        let Some(first) = segment.tasks.first() else {
            return self.backlogs.read_sweep_marker(lane, segment.place, &mut self.cx);
        };
        let Some(domain) = self.domain_key(&first.domain) else {
            return segment.tasks.into_iter().for_each(|task| drop(self.with_domain(task)));
        };
        if !self.is_first_copy(domain, segment.mark, delivery) {
            return;
        }
        let id = BacklogId::of(domain, first);
        let readiness = self.readiness_of(id);
        let Some(taken) = self.backlogs.offer(lane, id, &mut segment, readiness, &mut self.cx)
        else {
            return;
        };
        for task in segment.tasks {
            if redelivered && self.tasks.is_recovered(&task) {
                continue;
            }
            let is_after_purge = self.cancellations.is_after_purge(domain, &task);
            let key = self.tasks.insert(task, domain, delivery, &mut self.cx);
            let verdict = self.judge(key, Cause::Returned);
            match verdict {
                Verdict::End(_) => self.backlogs.count_unwanted(&taken),
                _ => self.backlogs.count_wanted(&taken, is_after_purge),
            }
            self.carry_out(key, verdict);
        }
        self.backlogs.count_as_read(taken, &mut self.cx);
    }
}

fn judge_twin(task: &Task, delivered: Delivered<'_>, is_replay: bool) -> Twin {
    let is_plain = stable_hash::is_plain(task);
    match delivered.is_redelivered {
        true if is_replay => Twin::Copy,
        _ if is_replay => Twin::Other,
        _ if !is_plain || stable_hash::has_send_id(task) => Twin::Copy,
        false if !stable_hash::came_back(task) => Twin::Other,
        _ if task.given_id.is_empty() => Twin::InDoubt,
        _ => Twin::Copy,
    }
}
