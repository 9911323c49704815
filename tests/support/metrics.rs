//! Reading `/metrics`.

use super::{Dispatcher, eventually};

/// The samples of one scrape of each of some dispatchers.
#[derive(Debug)]
pub(crate) struct Metrics(Vec<(String, f64)>);

impl Metrics {
    pub(crate) async fn of(dispatchers: impl IntoIterator<Item = &Dispatcher>) -> Self {
        let mut samples = Vec::new();
        for dispatcher in dispatchers {
            let text = dispatcher.get("/metrics").await.body;
            samples.extend(text.lines().filter(|line| !line.starts_with('#')).map(|line| {
                let (series, value) = line.rsplit_once(' ').unwrap();
                (series.to_owned(), value.parse().unwrap())
            }));
        }
        Self(samples)
    }

    /// The values of the series that match `selector`: a name, then any `label=value`, with spaces
    /// between.
    pub(crate) fn values(&self, selector: &str) -> Vec<f64> {
        let mut words = selector.split(' ');
        let name = words.next();
        let labels: Vec<_> = words.map(|word| word.replacen('=', "=\"", 1) + "\"").collect();
        let matches = |series: &str| {
            let parts: Vec<_> = series.split(['{', ',', '}']).collect();
            parts.first().copied() == name && labels.iter().all(|label| parts.contains(&&**label))
        };
        self.0.iter().filter(|(series, _)| matches(series)).map(|&(_, value)| value).collect()
    }

    /// `None` if no series matches.
    pub(crate) fn sum(&self, selector: &str) -> Option<f64> {
        self.values(selector).into_iter().reduce(|sum, value| sum + value)
    }

    /// Waits for one scrape in which each selector has its sum.
    pub(crate) async fn reach(dispatchers: &[&Dispatcher], expected: &[(&str, u32)]) {
        let mut told = Vec::new();
        eventually("the metrics to be as expected", async || {
            let metrics = Self::of(dispatchers.iter().copied()).await;
            let wrong: Vec<_> = expected
                .iter()
                .map(|&(selector, wanted)| (selector, metrics.sum(selector), wanted))
                .filter(|&(_, sum, wanted)| sum != Some(wanted.into()))
                .collect();
            if wrong != told {
                println!("not yet (selector, sum, expected): {wrong:?}");
                told = wrong;
            }
            told.is_empty()
        })
        .await;
    }
}
