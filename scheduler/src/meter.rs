//! Smoothed measurements.

use crate::{MILLISECOND, Micros, SECOND, seconds};

/// A mean that follows recent samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mean {
    value: f64,
    samples: u8,
}

impl Mean {
    /// The first samples weigh equally; later ones weigh one part in this many.
    const MEMORY: u8 = 8;

    pub fn add(&mut self, sample: u64) {
        self.samples = (self.samples + 1).min(Self::MEMORY);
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
