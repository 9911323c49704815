//! Submitting the tasks of schedules.

use tds_config::{Schedule, ScheduleId};
use tds_scheduler::Micros;
use tds_wire::{
    record::{InboundKind, Status, Uid},
    status::Observation,
};

use super::Owner;
use crate::{Ticks, admission::Origin, lifecycle::Ended, schedules::Tick, stable_hash};

/// So that a turn stays short when all schedules say midnight.
const TICKS_PER_TURN: usize = 256;

impl Owner {
    pub(super) fn tick_schedules(&mut self) {
        let Some(alarm) = self.schedules.next_alarm().filter(|_| self.cx.is_running()) else {
            return;
        };
        let (utc, cx) = (self.cx.utc_now(), &mut self.cx);
        if !cx.has_come(cx.now.saturating_add(alarm.saturating_sub(utc))) {
            return;
        }
        // An idle owner has let its lease lapse, and only one with the lease has no rival.
        cx.last_active = cx.now;
        let writer = self.journal.writer();
        if !cx.has_come(writer.lease.starts())
            || !writer.may_dispatch(cx.now)
            || self.is_congested()
        {
            return;
        }
        for _ in 0..TICKS_PER_TURN {
            match self.schedules.tick(&mut self.cx) {
                Some(Tick::Runs(schedule, tick)) => self.submit_tick(&schedule, tick),
                Some(Tick::Skipped(domain)) => {
                    self.cx.observations.push(Observation::TickSkipped { domain })
                }
                None => break,
            }
        }
        self.relieve_memory();
        self.cx.wake_at(self.cx.now);
    }

    /// Submits the schedule's task now, whatever its `overlap` says.
    pub(super) fn run_schedule(&mut self, token: u64, id: &ScheduleId) {
        let schedule = self.cx.settings.schedules.get(id).cloned();
        schedule.iter().for_each(|schedule| self.submit_tick(schedule, self.cx.utc_now()));
        self.cx.after_commit.answers.push((token, schedule.is_some().into()));
    }

    /// `None` for a schedule that the pool does not have.
    pub fn ticks(&self, id: &ScheduleId) -> Option<Ticks> {
        self.schedules.ticks(id)
    }

    fn submit_tick(&mut self, schedule: &Schedule, tick: Micros) {
        let id = &schedule.id;
        // A tick that a crash repeats has the same uid, like any other repeated task.
        let high =
            stable_hash::of(&[self.cx.pool.as_bytes(), id.domain.as_bytes(), id.name.as_bytes()]);
        let uid = Uid { high, low: tick };
        self.schedules.begin(id, tick, uid, &mut self.cx);
        for record in self.cx.admission(Origin::Exchange).read(&schedule.submission(tick)) {
            match record {
                InboundKind::Task(mut task) => {
                    let terms = task.terms.get_or_insert_default();
                    (terms.schedule, terms.is_plain, task.uid) = (id.name.to_string(), false, uid);
                    self.arrive(task, None);
                }
                InboundKind::Rejected(rejection) => {
                    self.schedules.finish(id, uid, Status::Rejected, &mut self.cx);
                    self.endings.send_paced(Ended::unrun(rejection, true), &mut self.cx);
                }
                _ => {}
            }
        }
    }
}
