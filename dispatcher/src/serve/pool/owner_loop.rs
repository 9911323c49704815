//! Running a pool's owner, from its recovery to its release.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use tds_amqp as amqp;
use tds_config::{Difference, PoolSettings, ScheduleId};
use tds_observe::PoolMeter;
use tds_pool::{Input, Output, Owner, Source};
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::control::{Answer, Command, Covered, LookedUp, ShownSettings};
use tokio::{sync::oneshot, time::sleep_until};

use super::{PoolTask, effects::Effects, journal::Journal, mailbox::Mail, schedules};
use crate::serve::{clock::Clock, subscription::carries_new_tasks};

/// A turn follows after at most this many inputs, so that a flood does not hold up dispatch.
const INPUTS_PER_TURN: usize = 256;
/// Or after this long, when the inputs are packs.
const READING_PER_TURN: Micros = 2 * MILLISECOND;
/// A smaller difference between the system's clock and the pool's is not worth a journal entry.
const LEAST_STEP: Micros = 100 * MILLISECOND;
const REPORT_EVERY: Micros = 500 * MILLISECOND;
/// All of a process's idle pools together look at their queues about ten times a second.
const IDLE_PERIOD_PER_POOL: Micros = 100 * MILLISECOND;

pub(super) struct OwnerLoop<'a> {
    task: &'a mut PoolTask,
    owner: &'a mut Owner,
    settings: Arc<PoolSettings>,
    effects: Effects,
    journal: &'a mut Journal,
    clock: Clock,
    /// The step of the system's clock that the owner knows of.
    step: i64,
    meter: PoolMeter,
    next_report: Micros,
    questions: HashMap<u64, oneshot::Sender<Answer>>,
    last_question: u64,
    is_leaving: bool,
}

impl<'a> OwnerLoop<'a> {
    pub(super) fn new(
        task: &'a mut PoolTask,
        owner: &'a mut Owner,
        settings: Arc<PoolSettings>,
        effects: Effects,
        journal: &'a mut Journal,
        clock: Clock,
    ) -> Self {
        let meter = task.process.observer.own(&task.pool);
        if let Some(traces) = &task.process.traces {
            owner.start_tracing(traces.sampler.clone());
        }
        Self {
            task,
            owner,
            settings,
            effects,
            journal,
            clock,
            step: 0,
            meter,
            next_report: 0,
            questions: HashMap::new(),
            last_question: 0,
            is_leaving: false,
        }
    }

    pub(super) async fn run(mut self) -> anyhow::Result<()> {
        let outcome = self.run_until_released().await;
        if outcome.is_err() {
            // If the journal is gone, what the owner has let go of is now only in its outputs.
            self.owner.release();
            let _ = self.turn().await;
        }
        self.effects.close(outcome.is_ok()).await;
        outcome
    }

    async fn run_until_released(&mut self) -> anyhow::Result<()> {
        let mut alarm = std::pin::pin!(sleep_until(self.clock.instant(0)));
        loop {
            let wake = self.turn().await?;
            if self.owner.is_released() {
                return Ok(());
            }
            let wake = self.clock.instant(wake);
            if alarm.deadline() != wake {
                alarm.as_mut().reset(wake);
            }
            let takes_tasks = !self.owner.is_congested();
            tokio::select! {
                input = next_input(&mut self.effects, self.journal, takes_tasks) => self.handle(input?)?,
                mail = self.task.mailbox.next(), if !self.is_leaving => self.read(mail)?,
                Ok(()) = self.task.process.config.changed() => self.reconfigure().await?,
                Ok(()) = self.task.stored.changed() => self.reconfigure().await?,
                () = &mut alarm => {}
            }
            let until = self.clock.now() + READING_PER_TURN;
            for _ in 0..INPUTS_PER_TURN {
                let input = next_input(&mut self.effects, self.journal, takes_tasks);
                let Some(input) = input.now_or_never() else { break };
                self.handle(input?)?;
                if self.clock.now() > until {
                    break;
                }
            }
        }
    }

    fn handle(&mut self, input: Input) -> anyhow::Result<()> {
        // New tasks may name moments in UTC.
        if matches!(input, Input::Delivered(ref source, _) if carries_new_tasks(source)) {
            self.follow_clock()?;
        }
        Ok(self.owner.handle(self.clock.now(), input)?)
    }

    fn follow_clock(&mut self) -> anyhow::Result<()> {
        let step = self.clock.step();
        if step.abs_diff(self.step) >= LEAST_STEP {
            let seconds = (step - self.step) as f64 / SECOND as f64;
            tracing::warn!(pool = %self.task.pool, seconds, "the system clock was set");
            self.step = step;
            self.owner.handle(self.clock.now(), Input::ClockSet(step))?;
        }
        Ok(())
    }

    /// Returns when the next one is due.
    async fn turn(&mut self) -> anyhow::Result<Micros> {
        self.follow_clock()?;
        let now = self.clock.now();
        let wake = self.owner.turn(now);
        for output in self.owner.take_outputs() {
            match output {
                Output::Done(question, tasks) => {
                    self.answer(question, Answer::Done(Covered { tasks }))
                }
                Output::LookedUp(question, looked_up) => {
                    self.answer(question, Answer::LookedUp(LookedUp { looked_up }))
                }
                Output::Status(question, status) => {
                    self.answer(question, Answer::Status(self.meter.report(*status).into()))
                }
                output => self.effects.begin(output).await?,
            }
        }
        self.effects.send_acks();
        let observations = self.owner.take_observations();
        if !observations.is_empty() {
            self.meter.record(&observations);
        }
        if let Some(traces) = &self.task.process.traces {
            traces.add(self.owner.take_spans());
        }
        if now < self.next_report {
            return Ok(wake.min(self.next_report));
        }
        self.next_report = now + REPORT_EVERY;
        self.meter.update(self.owner.status(None));
        let pools = self.task.pools.borrow().len() as Micros;
        self.owner.set_idle_period((pools * IDLE_PERIOD_PER_POOL).max(SECOND));
        Ok(wake)
    }

    fn answer(&mut self, question: u64, answer: Answer) {
        if let Some(asker) = self.questions.remove(&question) {
            // The asker may have run out of patience.
            let _ = asker.send(answer);
        }
    }

    fn read(&mut self, mail: Option<Mail>) -> anyhow::Result<()> {
        match mail {
            Some(Mail::Presence(presence)) => {
                self.effects.pack_readers.hear(&presence, tokio::time::Instant::now());
                self.handle(Input::Presence(presence))?;
            }
            Some(Mail::TasksRefused) => self.handle(Input::TasksRefused)?,
            Some(Mail::Restored) => self.handle(Input::Restored)?,
            Some(Mail::Command(Command::ShowConfig, domain, asker)) => {
                let shown = ShownSettings(tds_config::describe(&self.settings, domain.as_deref()));
                let _ = asker.send(Answer::Settings(shown));
            }
            Some(Mail::Command(Command::Find(id), Some(domain), asker)) => {
                let _ = asker.send(Answer::Found(self.owner.whereabouts(&domain, &id)));
            }
            Some(Mail::Command(Command::LookUp(question), domain, asker)) => {
                self.last_question += 1;
                self.questions.insert(self.last_question, asker);
                self.handle(Input::LookUp(self.last_question, domain, question))?;
            }
            Some(Mail::Command(Command::Usage(from), domain, asker)) => {
                let _ = asker.send(Answer::Usage(self.meter.usage(from, domain.as_ref())));
            }
            Some(Mail::Command(Command::Ticks(ids), _, asker)) => {
                let _ = asker.send(Answer::Ticks(schedules::last_ticks(self.owner, ids)));
            }
            Some(Mail::Command(command, domain, asker)) => {
                if command != Command::Status {
                    tracing::info!(pool = %self.task.pool, ?command, domain = domain.as_deref(), "an operator's command");
                }
                self.last_question += 1;
                self.questions.insert(self.last_question, asker);
                self.handle(match (command, domain) {
                    (Command::RunSchedule(name), Some(domain)) => {
                        Input::RunSchedule(self.last_question, ScheduleId { domain, name })
                    }
                    (command, domain) => Input::Command(self.last_question, command, domain),
                })?;
            }
            _ => self.leave(),
        }
        Ok(())
    }

    fn leave(&mut self) {
        self.is_leaving = true;
        self.owner.release();
    }

    async fn reconfigure(&mut self) -> anyhow::Result<()> {
        let settings = self.task.latest_settings();
        if settings.passthrough_queue != self.settings.passthrough_queue {
            // The pool becomes another kind of thing, so it is taken anew.
            self.leave();
            return Ok(());
        }
        let input = match settings.difference_from(&self.settings) {
            Difference::Domains(names) => Input::DomainSettings(settings.clone(), names),
            Difference::Pool => {
                let queues = tds_pool::queues(&self.task.pool, &settings);
                let new_queues = self.effects.arrivals.meanwhile(self.task.declare(queues)).await?;
                self.effects.note_new_queues(new_queues);
                Input::Settings(settings.clone())
            }
        };
        self.settings = settings;
        self.handle(input)
    }
}

/// Safe to cancel. The journal comes first, because the lease depends on it.
async fn next_input(
    effects: &mut Effects,
    journal: &mut Journal,
    takes_tasks: bool,
) -> amqp::Result<Input> {
    tokio::select! {
        biased;
        delivery = journal.next() => {
            Ok(Input::Delivered(Source::Journal, delivery?.ok_or(amqp::Error::Cancelled)?))
        }
        input = effects.next(takes_tasks) => input,
    }
}
