//! Smoothed measurements.

use crate::{MILLISECOND, Micros, SECOND, seconds};

/// A mean of times that follows recent samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    value: f64,
    samples: u16,
}

impl Mean {
    /// It remembers about this much time, so that one pre-empted task among thousands of tiny ones
    /// does not pass for their cost, while a real change still shows within a few samples.
    const MEMORY: f64 = 20.0 * MILLISECOND as f64;
    const FEWEST_SAMPLES: f64 = 8.0;
    const MOST_SAMPLES: f64 = 1024.0;

    pub fn add(&mut self, sample: u64) {
        let remembered =
            (Self::MEMORY / self.value.max(1.0)).clamp(Self::FEWEST_SAMPLES, Self::MOST_SAMPLES);
        self.samples = (self.samples + 1).min(remembered as u16);
        self.value += (sample as f64 - self.value) / f64::from(self.samples);
    }

    pub fn get(&self) -> Option<u64> {
        (self.samples > 0).then_some(self.value as u64)
    }
}

/// Events per second. It rises within a tenth of a second, and takes seconds to fall.
#[derive(Clone, Copy, Debug, Default)]
pub struct Throughput {
    decayed_counts: [f64; 2],
    at: Micros,
}

impl Throughput {
    const MEMORIES: [Micros; 2] = [100 * MILLISECOND, 2 * SECOND];

    pub fn add(&mut self, now: Micros, events: u64) {
        if now > self.at {
            self.decayed_counts = self.counts_at(now);
            self.at = now;
        }
        self.decayed_counts.iter_mut().for_each(|count| *count += events as f64);
    }

    pub fn per_second(&self, now: Micros) -> f64 {
        let rates = self.counts_at(now).into_iter().zip(Self::MEMORIES);
        rates.map(|(count, memory)| count / seconds(memory)).fold(0.0, f64::max)
    }

    /// The same, but a bunch of events that were read at one moment cannot make it leap.
    pub fn sustained_per_second(&self, now: Micros) -> f64 {
        let slow = self.counts_at(now)[1] / seconds(Self::MEMORIES[1]);
        self.per_second(now).min(2.0 * slow)
    }

    fn counts_at(&self, now: Micros) -> [f64; 2] {
        let elapsed = now.saturating_sub(self.at) as f64;
        [0, 1].map(|i| self.decayed_counts[i] * (-elapsed / Self::MEMORIES[i] as f64).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stall_among_tiny_tasks_barely_shows_and_a_real_change_soon_does() {
        let mut mean = Mean::default();
        (0..2000).for_each(|_| mean.add(5));
        mean.add(15 * MILLISECOND);
        assert!(mean.get() < Some(25), "{mean:?}");
        (0..12).for_each(|_| mean.add(400 * MILLISECOND));
        assert!(mean.get() > Some(250 * MILLISECOND), "{mean:?}");
    }
}
