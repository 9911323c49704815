//! Collecting series for one scrape.
//!
//! The `prometheus` crate's own vectors would merge the label values (`t1`, `1x`) and (`t11`, `x`),
//! and cannot follow a roster, so it only encodes.

use std::collections::BTreeMap;

use prometheus::{
    TextEncoder,
    proto::{self, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::meter::Histogram;

pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

/// A metric's name and its help text.
pub(super) struct Gauge(pub(super) &'static str, pub(super) &'static str);
pub(super) struct Counter(pub(super) &'static str, pub(super) &'static str);
pub(super) struct Times(pub(super) &'static str, pub(super) &'static str);

#[derive(Default)]
pub(super) struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    pub(super) fn gauge(&mut self, gauge: Gauge, labels: Labels, value: u64) {
        self.fractional_gauge(gauge, labels, value as f64);
    }

    pub(super) fn fractional_gauge(
        &mut self,
        Gauge(name, help): Gauge,
        labels: Labels,
        value: f64,
    ) {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        self.series(name, help, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    pub(super) fn counter(&mut self, Counter(name, help): Counter, labels: Labels, value: u64) {
        let mut counter = proto::Counter::default();
        counter.set_value(value as f64);
        self.series(name, help, MetricType::COUNTER, labels).set_counter(counter);
    }

    pub(super) fn histogram(
        &mut self,
        Times(name, help): Times,
        labels: Labels,
        times: &Histogram,
    ) {
        let bucket = |(bound, count)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound);
            bucket.set_cumulative_count(count);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(times.cumulative().map(bucket).collect());
        histogram.set_sample_count(times.count());
        histogram.set_sample_sum(times.sum_secs);
        self.series(name, help, MetricType::HISTOGRAM, labels).set_histogram(histogram);
    }

    pub(super) fn encode(self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.0.into_values().collect::<Vec<_>>())
    }

    fn series(
        &mut self,
        name: &'static str,
        help: &str,
        kind: MetricType,
        labels: Labels,
    ) -> &mut Metric {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        family.mut_metric().push_mut(Metric::from_label(labels.iter().map(pair).collect()))
    }
}
