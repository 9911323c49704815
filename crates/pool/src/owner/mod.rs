//! The owner of a pool. It keeps no state of its own: it passes inputs to its parts, and what one
//! part has done on to the others. docs/architecture.md follows a task through them.

// Each of these has one of the owner's duties, and uses only those above it.
mod verdicts;

mod holds;
mod sorting;

mod attempts;

mod cancels;
mod dispatch;
mod records;
mod status;

mod finding;
mod lookups;

mod arrivals;
mod invariants;
mod ticks;

mod recovery;
mod traces;
mod upkeep;

use std::sync::Arc;

use tds_config::PoolSettings;
use tds_scheduler::{Micros, SECOND};
use tds_wire::{DomainName, control::Command, status::Observation};

pub use self::recovery::{DeclaredQueues, queues};
use crate::{
    Fetch, Input, Operation, Output, OwnershipLost, ProbeTarget, Receipt, Source,
    backlogs::{Backlogs, Readiness},
    batch::AfterAcks,
    cancellations::Cancellations,
    claims::Claims,
    context::{Context, Event, Phase},
    copies::Copies,
    domains::Domains,
    early_starts::EarlyStarts,
    endings::{self, Endings},
    intake::Intake,
    interruptions::Interruptions,
    journal::Journal,
    keys::{BacklogId, DomainKey},
    per_key::PerKey,
    probe::ROUTINE,
    questions::{Asker, Questions},
    schedules::Schedules,
    scheduling::Scheduling,
    tasks::Tasks,
    timers::Timers,
    traces::Traces,
    workers::Workers,
};

/// A pool that has had no task for this long is idle: it stops ticking, and looks at its queues rarely.
const IDLE_AFTER: Micros = 5 * SECOND;

/// Give it every [`Input`] that is at hand, then call [`Self::turn`] and begin the outputs. Call
/// `turn` again after the next input, or at the time that it returned.
///
/// Time is microseconds since the Unix epoch. It must never step: see [`Input::ClockSet`].
pub struct Owner {
    cx: Context,
    intake: Intake,
    domains: Domains,
    tasks: Tasks,
    copies: Copies,
    claims: Claims,
    schedules: Schedules,
    backlogs: Backlogs,
    per_key: PerKey,
    scheduling: Scheduling,
    workers: Workers,
    interruptions: Interruptions,
    cancellations: Cancellations,
    endings: Endings,
    questions: Questions,
    early_starts: EarlyStarts,
    journal: Journal,
    timers: Timers,
    traces: Option<Box<Traces>>,
}

impl Owner {
    pub fn handle(&mut self, now: Micros, input: Input) -> Result<(), OwnershipLost> {
        let cx = &mut self.cx;
        cx.now = cx.clock.pool_time(now);
        match input {
            Input::Delivered(Source::Journal, delivery) => self.journal.read(&delivery, cx)?,
            Input::Published(Operation::Store(batch), _) => {
                self.journal.confirmed(batch, Vec::new(), cx)
            }
            Input::Published(Operation::Results(batch), confirms) => {
                let parked = endings::park_refused(self.journal.take_results(batch), &confirms, cx);
                self.journal.confirmed(batch, parked, cx);
            }
            Input::Published(Operation::Tick(sent), _) => self.journal.tick_confirmed(sent, cx.now),
            Input::Published(Operation::Journal | Operation::Notice, _) => {}
            Input::Published(Operation::Answer(size), _) => self.questions.note_confirmed(size),
            _ if cx.phase == Phase::Released => {}
            Input::Published(Operation::Forward(queue, number), _) => {
                self.forward_confirmed(queue, number)
            }
            Input::Published(Operation::Passthrough(queue, number), confirms) => {
                self.passthrough_confirmed(queue, number, &confirms);
            }
            Input::Delivered(Source::Outcomes, delivery) => self.read_outcomes(&delivery),
            Input::Delivered(source, delivery) => self.read_arrivals(&source, &delivery),
            Input::Unsubscribed(source) => {
                // It can be subscribed to again only once all its deliveries are acknowledged.
                self.intake.unsubscribed(&source);
                self.tasks.journal_oldest_from(&source, usize::MAX, cx);
            }
            Input::Fetched(Fetch::Lane(lane), delivery) => self.read_lane(lane, delivery),
            Input::Fetched(Fetch::Endings, delivery) => self.endings.read(delivery, cx),
            Input::Recalled(queue, deliveries) => self.read_recalled(queue, deliveries),
            Input::Probed(target, state) => {
                // This came on the journal's connection, so a stalled process has caught up.
                self.journal.writer().check_echo(cx.now)?;
                match target {
                    ProbeTarget::Depth(queue) => self.intake.looked(queue, state),
                    ProbeTarget::WorkerQueue(id) => {
                        self.workers.looked(id, state, self.scheduling.has_work(id.group), cx);
                    }
                }
            }
            Input::Index(report) => self.hear_from_index(report),
            Input::LookUp(token, domain, it) => self.ask(Asker::Operator(token), domain, it),
            Input::IntakeBound => self.intake.bound(cx),
            Input::Diverted => self.intake.diverted(cx),
            Input::Presence(presence) => self.workers.hear_presence(presence, cx.now),
            Input::TasksRefused => self.intake.note_refusal(cx.now),
            Input::Restored => {
                self.backlogs.sweep_all_lanes();
                self.endings.expect_more();
                // An entry that was written under a policy keeps the expiry that it got then.
                self.journal.outdate();
            }
            Input::ClockSet(step) => {
                cx.clock.set_step(step);
                cx.changes.pool = true;
            }
            Input::Command(token, command, domain) => self.command(token, &command, domain),
            Input::RunSchedule(token, id) => self.run_schedule(token, &id),
            Input::Settings(settings) => self.configure(settings),
            Input::DomainSettings(settings, names) => self.configure_domains(settings, &names),
        }
        self.route_events();
        Ok(())
    }

    /// Does all that can be done now, and returns when there will be more.
    pub fn turn(&mut self, now: Micros) -> Micros {
        (self.cx.now, self.cx.wake) = (self.cx.clock.pool_time(now), Micros::MAX);
        for (sender, messages) in self.journal.take_confirmed_senders() {
            self.endings.count_confirmed(sender, messages, &mut self.cx);
        }
        self.route_events();
        if self.cx.phase != Phase::Released {
            self.keep_time();
            self.tick_schedules();
            self.tend_purges();
            self.end_slow_searches();
            if self.is_congested() {
                self.intake.note_not_reading(self.cx.now);
            }
            let journal = self.journal.writer();
            self.intake.tend(journal.written(), journal.echoed(), &mut self.cx);
            self.dispatch();
            self.workers.begin_recalls(&mut self.cx);
            self.endings.send_from_queue(&mut self.cx);
            self.fetch_from_lanes();
            self.tasks.journal_what_is_due(
                |source| self.intake.prefetch(source),
                |task| self.workers.ends_soon(task),
                &mut self.cx,
            );
            self.route_events();
            self.tend_queues();
            self.answer_status();
            self.look_at_waits();
            self.ask_for_next_turn();
            self.commit();
        }
        self.follow_commits();
        self.send_to_index();
        self.cx.clock.given_time(self.cx.wake)
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.cx.outputs)
    }

    pub fn take_observations(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.cx.observations)
    }

    /// Whether new tasks should be kept from it for now, because the broker is behind.
    pub fn is_congested(&self) -> bool {
        self.journal.commits().is_congested()
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && self.cx.now > self.cx.last_active + IDLE_AFTER
    }

    /// How often to look at the queues while idle. The more pools a process has, the longer.
    pub fn set_idle_period(&mut self, period: Micros) {
        self.cx.idle_period = period;
    }

    /// Begins to put everything in the journal, so that the next owner repeats nothing.
    pub fn release(&mut self) {
        if self.cx.is_running() {
            self.cx.phase = Phase::Releasing;
            self.intake.reconsider_queue_sources();
        }
    }

    /// Whether it has been released, and has no more to do.
    pub fn is_released(&self) -> bool {
        self.cx.phase == Phase::Released && self.journal.commits().is_empty()
    }

    /// Tells the parts what others have done. It runs after each input and before each permit.
    fn route_events(&mut self) {
        while let Some(event) = self.cx.events.pop_front() {
            match event {
                Event::DomainChanged(domain) => self.reconsider(domain),
                Event::KeyChanged(domain, key) => self.reconsider_key(domain, key),
                Event::TasksLost(domain) => self.give_up_on_lost_tasks(domain),
                Event::DeliveryJournaled(source) => self.intake.note_journaled(&source),
                Event::WorkersChanged => self.domains.outdate_all(self.cx.now),
                Event::WorkerQueueLost(queue) => self.give_up_on(queue),
                Event::RecallCaused(domain, cost) => self.scheduling.charge_domain(domain, cost),
            }
        }
    }

    /// Scheduling learns what the domain has waiting, and the backlogs how soon it could start that.
    fn reconsider(&mut self, domain: DomainKey) {
        if self.per_key.knows(domain) && self.cx.is_running() {
            self.set_aside_blocked(domain);
        }
        let (has_task, waiting) = (self.has_task_at_hand(domain), self.backlogs.waiting(domain));
        self.scheduling.reconsider(domain, has_task, waiting, self.cx.now);
        self.intake.note_waiting(self.domains.name(domain), waiting);
        let may_read = !self.cancellations.is_purge_pending(domain);
        let readiness =
            (may_read && self.backlogs.has_tasks_in_lanes(domain)).then(|| self.readiness(domain));
        self.backlogs.set_readiness(domain, readiness, &self.cx);
    }

    fn has_task_at_hand(&self, domain: DomainKey) -> bool {
        self.heads(domain).contains(&true)
            && !self.cancellations.is_purge_pending(domain)
            && !self.endings.has_too_many_unconfirmed(domain)
    }

    fn readiness(&self, domain: DomainKey) -> Readiness {
        if self.workers.is_stranded(self.scheduling.group_of(domain)) {
            return Readiness::BLOCKED;
        }
        let can_start = !self.scheduling.is_blocked(domain, self.cx.now);
        Readiness { can_start, paced: self.scheduling.paced_tasks(domain, self.cx.now) }
    }

    fn readiness_of(&self, backlog: BacklogId) -> Readiness {
        let of_domain = self.readiness(backlog.domain);
        match backlog.key() {
            None => of_domain,
            Some(_) if self.backlogs.is_held_by_key(backlog) => Readiness::BLOCKED,
            Some(_) => {
                Readiness { can_start: of_domain.can_start || of_domain.paced > 0, paced: 0 }
            }
        }
    }

    fn command(&mut self, token: u64, command: &Command, domain: Option<DomainName>) {
        self.cx.last_active = self.cx.now;
        match command {
            Command::Status => {
                self.domains.ask_for_status(token, domain, self.cx.now);
                self.workers.hasten_looks();
                self.intake.hasten_looks();
            }
            Command::Pause | Command::Resume => {
                self.set_paused(token, domain, *command == Command::Pause)
            }
            Command::Purge => self.cancellations.request_purge(token, domain),
            Command::LookUp(_)
            | Command::ShowConfig
            | Command::Find(_)
            | Command::Usage(_)
            | Command::Ticks(_)
            | Command::RunSchedule(_)
            | Command::Vacate(_) => {}
        }
    }

    fn take_settings(&mut self, settings: Arc<PoolSettings>) {
        let earlier = std::mem::replace(&mut self.cx.settings, settings.clone());
        for id in settings.schedules.changed_since(&earlier.schedules) {
            self.schedules.configure(id, settings.schedules.get(id), &mut self.cx);
        }
    }

    fn configure(&mut self, settings: Arc<PoolSettings>) {
        self.take_settings(settings);
        self.cx.index.configure(&self.cx.settings);
        self.workers.configure(&self.cx);
        self.scheduling.configure(self.workers.group_count(), &self.cx);
        self.intake.configure(&self.cx);
        self.domains.outdate_all(self.cx.now);
    }

    fn configure_domains(&mut self, settings: Arc<PoolSettings>, names: &[DomainName]) {
        self.take_settings(settings);
        for name in names {
            let Some(domain) = self.domains.find(name) else { continue };
            self.domains.outdate(domain);
            self.revise(domain);
        }
    }

    /// It comes late in a turn, when it is known how much is still waiting.
    fn tend_queues(&mut self) {
        let routine = if self.is_idle() { self.cx.idle_period } else { ROUTINE };
        let waiting =
            |name: &str| self.domains.find(name).map_or(0, |it| self.backlogs.waiting(it));
        self.intake.tend_queue_sources(waiting, &mut self.cx);
        let is_stopped = self.scheduling.is_paused(None)
            || self.scheduling.held_for(None, self.cx.now).is_some();
        let has_work = |group| self.scheduling.has_work(group) && !is_stopped;
        self.workers.look(routine, has_work, &mut self.cx);
        self.intake.look(routine, &mut self.cx);
    }

    /// Does what has waited for earlier batches to be stored and journaled.
    fn follow_commits(&mut self) {
        let after = self.journal.advance(self.workers.round_trip(), &mut self.cx);
        self.acknowledge(after.acks);
        if self.cx.phase == Phase::Released {
            self.follow_acks();
        }
        if after.has_endings {
            self.endings.expect_more();
            self.cx.wake_at(self.cx.now);
        }
        self.cx
            .outputs
            .extend(after.answers.into_iter().map(|(token, tasks)| Output::Done(token, tasks)));
        after.questions.into_iter().for_each(|it| self.questions.note_journaled(it, &mut self.cx));
        for (domain, key) in after.freed_keys {
            self.per_key.free(domain, key, &mut self.cx);
            self.route_events();
            self.cx.wake_at(self.cx.now);
        }
        after.forwards.into_iter().for_each(|queue| self.workers.send(queue, &mut self.cx));
    }

    /// Does what has waited for the broker to have earlier acknowledgements.
    fn follow_acks(&mut self) {
        while let Some(next) = self.journal.next_after_acks(&self.cx) {
            match next {
                AfterAcks::Ack(receipt) => self.acknowledge(vec![receipt]),
                _ if self.cx.phase == Phase::Released => {}
                AfterAcks::Purge(stamp) => self.carry_out_purge(stamp),
                AfterAcks::Flushed(intake, stamp) => {
                    self.intake.make_flush_durable(intake, stamp, &mut self.cx)
                }
                AfterAcks::Taken(stamp) => self.copies.forget_acknowledged(stamp, &mut self.cx),
                AfterAcks::Recalled(queue) => self.workers.forget_recall_consumer(queue),
            }
        }
    }

    fn acknowledge(&mut self, receipts: Vec<Receipt>) {
        if !receipts.is_empty() {
            receipts.iter().for_each(|receipt| self.intake.note_acknowledged(&receipt.source));
            self.cx.outputs.push(Output::Ack(receipts));
        }
    }
}
