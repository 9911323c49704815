//! Figures from samples.

use std::time::Duration;

use anyhow::{Context, Result};

/// The least sample that `percent` of all samples do not exceed.
pub fn percentile(samples: impl IntoIterator<Item = Duration>, percent: usize) -> Result<Duration> {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_unstable();
    let rank = (samples.len() * percent).div_ceil(100);
    samples.get(rank.saturating_sub(1)).copied().context("there is no sample: run a larger size")
}

/// The middle value, or the mean of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(values[(values.len() - 1) / 2].midpoint(*upper))
}

/// How much of `whole` is `part`. Nothing of nothing is 0.
pub fn percent(part: Duration, whole: Duration) -> f64 {
    if whole.is_zero() { 0.0 } else { 100.0 * part.div_duration_f64(whole) }
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_sample_of_that_rank() {
        let of = |count, percent| percentile((1..=count).rev().map(Duration::from_secs), percent);
        assert_eq!(of(1000, 99).unwrap().as_secs(), 990);
        assert_eq!(of(50, 99).unwrap().as_secs(), 50);
        assert_eq!(of(5, 50).unwrap().as_secs(), 3);
        assert!(of(0, 50).is_err());
    }

    #[test]
    fn the_median_ignores_an_outlier() {
        assert_eq!(median([900.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([900.0, 1.0, 2.0, 4.0]), Some(3.0));
        assert_eq!(median([]), None);
    }
}
