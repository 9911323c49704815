//! How waits and run times are spread.

use std::ops::AddAssign;

/// The upper bounds of the buckets, in seconds. One more takes the rest.
const BOUNDS: [f64; 17] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
    1800.0, 7200.0,
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Histogram {
    counts: [u64; BOUNDS.len() + 1],
    pub(crate) sum_secs: f64,
    longest_secs: f64,
}

impl Histogram {
    /// Counts one time in each of several histograms.
    pub(crate) fn observe<const N: usize>(histograms: [&mut Self; N], secs: f64) {
        let bucket = BOUNDS.partition_point(|&bound| bound < secs);
        for histogram in histograms {
            histogram.counts[bucket] += 1;
            histogram.sum_secs += secs;
            histogram.longest_secs = histogram.longest_secs.max(secs);
        }
    }

    pub(crate) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bound, with how many times were at most that.
    pub(crate) fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS.into_iter().zip(&self.counts).scan(0, |total, (bound, count)| {
            *total += count;
            Some((bound, *total))
        })
    }

    /// Interpolates inside a bucket, but never past the longest time that was seen.
    pub(crate) fn quantile(&self, quantile: f64) -> Option<f64> {
        let rank = quantile * self.count() as f64;
        if rank == 0.0 {
            return None;
        }
        let (mut lower, mut below) = (0.0, 0.0);
        for (upper, total) in self.cumulative() {
            let (upper, total) = (upper.min(self.longest_secs), total as f64);
            if total >= rank {
                return Some(lower + (upper - lower) * (rank - below) / (total - below));
            }
            (lower, below) = (upper, total);
        }
        Some(self.longest_secs)
    }
}

impl AddAssign<&Self> for Histogram {
    fn add_assign(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum_secs += other.sum_secs;
        self.longest_secs = self.longest_secs.max(other.longest_secs);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_falls_in_the_bucket_that_holds_it() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.quantile(0.99), None);
        (0..90).for_each(|_| Histogram::observe([&mut histogram], 0.02));
        (0..10).for_each(|_| Histogram::observe([&mut histogram], 5.0));
        assert!((0.01..=0.025).contains(&histogram.quantile(0.5).unwrap()));
        assert_eq!(histogram.quantile(0.95), Some(3.75));
        for longest in [70.0, 1e9] {
            Histogram::observe([&mut histogram], longest);
            assert_eq!(histogram.quantile(1.0), Some(longest));
        }
    }
}
