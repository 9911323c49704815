//! Running a pool's owner, from its recovery to its release.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use tds_config::PoolSettings;
use tds_observe::PoolMeter;
use tds_pool::{Input, Output, Owner, Source};
use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{amqp, control::Command};
use tokio::{sync::oneshot, time::sleep_until};

use super::{clock::Clock, effects::Effects, journal::Journal, mailbox::Mail, pool::PoolTask};

/// A turn follows after at most this many inputs, so that a flood does not hold up dispatch.
const INPUTS_PER_TURN: usize = 256;
/// Or after this long, when the inputs are packs.
const READING_PER_TURN: Micros = 2 * MILLISECOND;
const REPORT_EVERY: Micros = 500 * MILLISECOND;
/// All of a process's idle pools together look at their queues about ten times a second.
const IDLE_PERIOD_PER_POOL: Micros = 100 * MILLISECOND;

pub(super) struct Tenure<'a> {
    task: &'a mut PoolTask,
    owner: &'a mut Owner,
    settings: Arc<PoolSettings>,
    effects: Effects,
    journal: &'a mut Journal,
    clock: Clock,
    meter: PoolMeter,
    next_report: Micros,
    questions: HashMap<u64, oneshot::Sender<serde_json::Value>>,
    last_question: u64,
    is_leaving: bool,
}

impl<'a> Tenure<'a> {
    pub(super) fn new(
        task: &'a mut PoolTask,
        owner: &'a mut Owner,
        settings: Arc<PoolSettings>,
        effects: Effects,
        journal: &'a mut Journal,
        clock: Clock,
    ) -> Self {
        let meter = task.process.observer.own(&task.pool);
        let (questions, last_question, is_leaving) = (HashMap::new(), 0, false);
        Self {
            task,
            owner,
            settings,
            effects,
            journal,
            clock,
            meter,
            next_report: 0,
            questions,
            last_question,
            is_leaving,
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
                () = &mut alarm => {}
            }
            let until = self.clock.now() + READING_PER_TURN;
            for _ in 0..INPUTS_PER_TURN {
                let Some(input) =
                    next_input(&mut self.effects, self.journal, takes_tasks).now_or_never()
                else {
                    break;
                };
                self.handle(input?)?;
                if self.clock.now() > until {
                    break;
                }
            }
        }
    }

    fn handle(&mut self, input: Input) -> anyhow::Result<()> {
        Ok(self.owner.handle(self.clock.now(), input)?)
    }

    /// Returns when the next one is due.
    async fn turn(&mut self) -> anyhow::Result<Micros> {
        let now = self.clock.now();
        let wake = self.owner.turn(now);
        for output in self.owner.take_outputs() {
            match output {
                Output::Done(question, tasks) => {
                    self.answer(question, serde_json::json!({ "tasks": tasks }))
                }
                Output::Status(question, status) => {
                    self.answer(question, self.meter.report(*status))
                }
                output => self.effects.begin(output).await?,
            }
        }
        self.effects.send_acks();
        let observations = self.owner.take_observations();
        if !observations.is_empty() {
            self.meter.record(&observations);
        }
        if now < self.next_report {
            return Ok(wake.min(self.next_report));
        }
        self.next_report = now + REPORT_EVERY;
        self.meter.update(self.owner.status(None));
        let pools = self.task.pools.borrow().len() as Micros;
        self.owner.set_idle_period((pools * IDLE_PERIOD_PER_POOL).max(SECOND));
        if self.clock.has_drifted() && !self.is_leaving {
            tracing::warn!(pool = %self.task.pool, "the system clock was set: taking the pool anew");
            self.leave();
            return Ok(now);
        }
        Ok(wake)
    }

    fn answer(&mut self, question: u64, answer: serde_json::Value) {
        if let Some(asker) = self.questions.remove(&question) {
            // The asker may have run out of patience.
            let _ = asker.send(answer);
        }
    }

    fn read(&mut self, mail: Option<Mail>) -> anyhow::Result<()> {
        match mail {
            Some(Mail::Presence(presence)) => return self.handle(Input::Presence(presence)),
            Some(Mail::Command(command, domain, asker)) => {
                self.last_question += 1;
                self.questions.insert(self.last_question, asker);
                if command == Command::ShowConfig {
                    self.answer(
                        self.last_question,
                        tds_config::describe(&self.settings, domain.as_deref()),
                    );
                    return Ok(());
                }
                if command != Command::Status {
                    tracing::info!(pool = %self.task.pool, ?command, domain = domain.as_deref(), "an operator's command");
                }
                return self.handle(Input::Command(self.last_question, command, domain));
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
        let settings = self.task.process.config.borrow_and_update().pool(&self.task.pool);
        if settings.passthrough_queue != self.settings.passthrough_queue {
            // The pool becomes another kind of thing, so it is taken anew.
            self.leave();
        } else if settings != *self.settings {
            let queues = tds_pool::queues(&self.task.pool, &settings);
            let young = self.effects.arrivals.meanwhile(self.task.declare(queues)).await?;
            self.effects.note_young(young);
            self.settings = Arc::new(settings);
            self.handle(Input::Settings(self.settings.clone()))?;
        }
        Ok(())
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
