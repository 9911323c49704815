//! Collects the series of one scrape.
//!
//! The `prometheus` crate's own vectors would merge the label values (`t1`, `1x`) and (`t11`, `x`),
//! and cannot follow a changing set of domains, so that crate only encodes.

use std::collections::BTreeMap;

use prometheus::{
    TextEncoder,
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::meter::Histogram;

/// A metric's name, its help text, and the value of one series.
pub(super) type Sample<'a> = (&'static str, &'static str, Value<'a>);

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Gauge(u64),
    /// A gauge that need not be whole.
    Level(f64),
    Counter(u64),
    /// A counter that need not be whole.
    Amount(f64),
    Times(&'a Histogram),
}

#[derive(Default)]
pub(super) struct MetricFamilies(BTreeMap<&'static str, MetricFamily>);

impl MetricFamilies {
    pub(super) fn add(&mut self, labels: &[(&str, &str)], samples: &[Sample]) {
        for &(name, help, value) in samples {
            let mut metric = Metric::from_label(labels.iter().map(label).collect());
            let kind = value.write(&mut metric);
            let family = self.0.entry(name).or_insert_with(|| {
                let mut family = MetricFamily::default();
                family.set_name(name.into());
                family.set_help(help.into());
                family.set_field_type(kind);
                family
            });
            family.mut_metric().push(metric);
        }
    }

    pub(super) fn encode(self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.0.into_values().collect::<Vec<_>>())
    }
}

impl Value<'_> {
    fn write(self, metric: &mut Metric) -> MetricType {
        match self {
            Self::Gauge(value) => Self::Level(value as f64).write(metric),
            Self::Level(value) => {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
                MetricType::GAUGE
            }
            Self::Counter(value) => Self::Amount(value as f64).write(metric),
            Self::Amount(value) => {
                let mut counter = proto::Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
                MetricType::COUNTER
            }
            Self::Times(times) => {
                let mut histogram = proto::Histogram::default();
                histogram.set_bucket(times.cumulative().map(bucket).collect());
                histogram.set_sample_count(times.count());
                histogram.set_sample_sum(times.sum_secs);
                metric.set_histogram(histogram);
                MetricType::HISTOGRAM
            }
        }
    }
}

fn label(&(name, value): &(&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}

fn bucket((bound, count): (f64, u64)) -> proto::Bucket {
    let mut bucket = proto::Bucket::default();
    bucket.set_upper_bound(bound);
    bucket.set_cumulative_count(count);
    bucket
}
