//! How many tasks plain workers can run at once. They do not say.
//!
//! Usually the worker queue tells: once messages wait in it, the workers hold all that they will
//! take. Until then the estimate climbs. But a worker whose prefetch is far above its concurrency
//! takes everything, and would drain the backlog into a FIFO of its own. Its tasks take longer the
//! more it holds. When that shows during a climb, the estimate moves only by trial: it is halved or
//! doubled, and the higher value is kept only if throughput is higher with it.

use crate::{MILLISECOND, Micros, SECOND, seconds};

const MAX_SLOTS: f64 = 20_000.0;
/// A climb has to be slow enough for a hoarding worker to give itself away.
const CLIMB_PER_CONSUMER_SECOND: f64 = 100.0;
/// A worker may hold this much work whatever its concurrency: it delays nobody much.
const HARMLESS: Micros = 100 * MILLISECOND;
/// A task that takes this many times the climb's quickest may have waited inside a worker.
const SUSPICIOUS_STRETCH: f64 = 1.7;
const MIN_TRIAL_SAMPLES: f64 = 8.0;
/// How much of a change in load the throughput must follow: to stay up, and to go back up.
const WORTH_RAISING: f64 = 0.3;
const HARM_OF_LOWERING: f64 = 0.15;
/// Workers hoard if they hold this many times what they seem to run.
const HOARD: f64 = 8.0;
const LONGEST_REST: Micros = 30 * SECOND;

/// One look at the worker queue.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub consumers: u32,
    pub queued: u32,
    /// Forwards that workers have taken and not answered.
    pub taken: u32,
    /// Whether tasks wait for nothing but credit.
    pub wanted_more: bool,
    pub per_second: f64,
}

/// One task's way from its forward to its outcome.
#[derive(Clone, Copy, Debug)]
pub struct Sojourn {
    pub forwarded: Micros,
    /// Tasks in flight at its forward, itself included.
    pub load: u32,
}

#[derive(Clone, Debug, Default)]
pub struct SlotEstimate {
    slots: f64,
    consumers: u32,
    /// Whether these consumers have ever left a message waiting.
    pushes_back: bool,
    /// The shortest way of any task through these consumers.
    quickest: Option<Micros>,
    climb: Option<Climb>,
    trial: Option<Trial>,
}

#[derive(Clone, Debug)]
struct Climb {
    step: f64,
    raised: Micros,
    quickest: Micros,
}

#[derive(Clone, Debug, Default)]
struct Trial {
    /// Only tasks forwarded since then count.
    since: Micros,
    samples: f64,
    load: f64,
    time: f64,
    /// What was measured before the estimate was changed.
    before: Option<Measure>,
    upward: bool,
    rest: Micros,
}

#[derive(Clone, Copy, Debug)]
struct Measure {
    slots: f64,
    load: f64,
    throughput: f64,
}

impl SlotEstimate {
    pub fn slots(&self) -> u32 {
        self.slots.round() as u32
    }

    /// Whether the workers have ever declined a message, which shows that their prefetch is finite.
    pub fn pushes_back(&self) -> bool {
        self.pushes_back
    }

    /// How many of `held` tasks only wait inside workers that take whatever comes, if that is most.
    pub fn hoarded(&self, held: u32, per_second: f64) -> u32 {
        let Some(quickest) = self.quickest.filter(|_| !self.pushes_back) else { return 0 };
        let at_work = (per_second * seconds(quickest)).ceil().max(self.consumers.into());
        let takes_long = f64::from(held) > per_second * seconds(SECOND);
        let is_hoard = self.trial.is_some() && takes_long && f64::from(held) > HOARD * at_work;
        if is_hoard { held - at_work as u32 } else { 0 }
    }

    /// Whether the estimate is rising, and so needs frequent looks.
    pub fn is_climbing(&self) -> bool {
        self.trial.is_none() && (self.climb.is_some() || !self.pushes_back)
    }

    pub fn looked(&mut self, now: Micros, look: Look) {
        if look.consumers != self.consumers {
            let each =
                if self.consumers == 0 { 1.0 } else { self.slots / f64::from(self.consumers) };
            let slots = (each.max(1.0) * f64::from(look.consumers)).min(MAX_SLOTS);
            *self = Self { slots, consumers: look.consumers, ..Self::default() };
        }
        let taken = f64::from(look.taken);
        if look.consumers > 0 && look.queued > 0 {
            // A look can miss a task that is just changing hands, so one low reading counts half.
            self.slots = taken.max((self.slots + taken) / 2.0);
            (self.pushes_back, self.climb, self.trial) = (true, None, None);
        } else if look.consumers > 0
            && look.wanted_more
            && taken > self.slots
            && self.trial.is_none()
        {
            self.climb(now, look.per_second);
        }
    }

    fn climb(&mut self, now: Micros, per_second: f64) {
        let first = Climb { step: 0.5, raised: now.saturating_sub(SECOND), quickest: Micros::MAX };
        let climb = self.climb.get_or_insert(first);
        let harmless = per_second * seconds(HARMLESS) - self.slots;
        let elapsed = seconds(now.saturating_sub(climb.raised).min(SECOND / 4));
        let allowed = CLIMB_PER_CONSUMER_SECOND * f64::from(self.consumers) * elapsed;
        climb.step = (climb.step * 2.0).min(self.slots.max(1.0));
        climb.raised = now;
        self.slots = (self.slots + climb.step.min(allowed.max(harmless))).min(MAX_SLOTS);
    }

    pub fn finished(&mut self, now: Micros, sojourn: Sojourn) {
        let time = now.saturating_sub(sojourn.forwarded).max(1);
        self.quickest = Some(self.quickest.map_or(time, |quickest| quickest.min(time)));
        if let Some(trial) = &mut self.trial {
            if sojourn.forwarded >= trial.since && f64::from(sojourn.load) >= self.slots {
                trial.samples += 1.0;
                trial.load += f64::from(sojourn.load);
                trial.time += time as f64;
                if trial.samples >= MIN_TRIAL_SAMPLES.max(self.slots / 2.0) {
                    self.judge(now);
                }
            }
        } else if let Some(climb) = &mut self.climb {
            climb.quickest = climb.quickest.min(time);
            let stretched = time as f64 > climb.quickest as f64 * SUSPICIOUS_STRETCH;
            if stretched && time > HARMLESS && sojourn.load > self.consumers {
                self.trial = Some(Trial { upward: self.pushes_back, ..Trial::default() });
            }
        }
    }

    fn judge(&mut self, now: Micros) {
        let Some(trial) = self.trial.take() else { return };
        let mean_time = trial.time / trial.samples;
        if mean_time < HARMLESS as f64 / 2.0 {
            self.climb = None;
            return;
        }
        // Little's law gives the throughput, however the outcomes bunch.
        let (load, throughput) = (trial.load / trial.samples, trial.load / trial.time);
        let measured = Measure { slots: self.slots, load, throughput };
        let mut next =
            Trial { since: now, upward: trial.upward, rest: trial.rest, ..Trial::default() };
        if let Some(before) = trial.before {
            let followed = (throughput / before.throughput).ln() / (load / before.load).ln();
            let keep =
                if trial.upward { followed >= WORTH_RAISING } else { followed < HARM_OF_LOWERING };
            if !keep {
                self.slots = before.slots;
                next.upward = !trial.upward || self.pushes_back;
                if trial.upward {
                    next.rest = (trial.rest * 2).clamp(SECOND, LONGEST_REST);
                    next.since = now + next.rest;
                }
                self.trial = Some(next);
                return;
            }
        }
        let lowest = f64::from(self.consumers);
        next.upward |= self.slots <= lowest || mean_time < 2.0 * HARMLESS as f64;
        self.slots = match next.upward {
            true => (self.slots * 2.0).max(self.slots + 2.0).min(MAX_SLOTS),
            false => (self.slots / 2.0).max(lowest),
        };
        self.trial = Some(Trial { before: Some(measured), ..next });
    }
}
