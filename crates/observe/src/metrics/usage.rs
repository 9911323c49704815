//! The text of `/metrics/usage`: two series for every domain, however many there are.
//!
//! The `prometheus` crate would first build each series as a structure, which for 100,000 domains
//! takes several times the memory of the text.

use std::fmt::Write;

use crate::{
    Observer,
    busiest::{OTHER, label},
    lock,
    report::{Usage, UsageReport},
};

/// A metric's name, its help text, and its figure.
type Metric = (&'static str, &'static str, fn(&Usage) -> f64);

#[rustfmt::skip]
const METRICS: [Metric; 2] = [
    ("tds_usage_worker_seconds_total", "The time that a domain's attempts have run.", |usage| usage.worker_secs),
    ("tds_usage_units_total", "The units that a domain's attempts have used.", |usage| usage.units),
];

pub(crate) fn render_usage(observer: &Observer) -> String {
    let tables = observer.usage_tables();
    let mut text = String::new();
    for (name, help, figure) in METRICS {
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} counter");
        for (pool, table) in &tables {
            let mut add = |domain: &str, usage: &Usage| {
                // A domain has no control characters.
                let domain = domain.replace('\\', r"\\").replace('"', r#"\""#);
                let value = figure(usage);
                let _ = writeln!(text, r#"{name}{{pool="{pool}",domain="{domain}"}} {value}"#);
            };
            let mut next = Some(0);
            while let Some(from) = next {
                // The pool waits only while one page is copied.
                let page = lock(table).page(from, UsageReport::PAGE);
                page.domains.iter().for_each(|it| add(&label(&it.domain), &it.usage));
                next = page.next;
                page.other.iter().filter(|_| next.is_none()).for_each(|usage| add(OTHER, usage));
            }
        }
    }
    text
}
