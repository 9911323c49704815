//! The text of `/metrics`.

mod catalog;
mod families;
mod pool;

use std::time::Instant;

use tds_wire::{Name, record::Status};

use self::{catalog::*, families::Families};
use crate::{
    Observer,
    meter::OTHER,
    report::{ClientReport, ProcessReport},
};

pub(crate) fn render(observer: &Observer, clients: &[ClientReport]) -> prometheus::Result<String> {
    let mut out = Families::default();
    let process = observer.process();
    add_process(&mut out, &process);
    for record in observer.owned_pools() {
        if let Some(report) = record.report(Instant::now()) {
            pool::add(&mut out, &record, &report);
            if !process.pool_troubles.contains_key(&report.status.pool) {
                out.gauge(POOL_TROUBLE, &[("pool", &report.status.pool)], 0);
            }
        }
    }
    for ClientReport { client, waiting, consumed } in clients {
        out.gauge(RESULT_TASKS, &[("client", client)], *waiting);
        out.counter(RESULTS_CONSUMED_TOTAL, &[("client", client)], *consumed);
    }
    out.encode()
}

fn add_process(out: &mut Families, process: &ProcessReport) {
    out.gauge(BUILD_INFO, &[("dispatcher", &process.dispatcher), ("version", &process.version)], 1);
    out.gauge(READY, &[], process.ready.into());
    out.gauge(CONFIG_RELOAD_REFUSED, &[], process.reload_refused.is_some().into());
    for pool in process.pool_troubles.keys() {
        out.gauge(POOL_TROUBLE, &[("pool", pool)], 1);
    }
    for store in &process.archive {
        let labels = &[("store", &*store.uri), ("kind", &store.kind)];
        out.gauge(ARCHIVE_FAILING, labels, store.failing_since_unix_ms.is_some().into());
        out.gauge(ARCHIVE_WAITING_RECORDS, labels, store.waiting);
        out.counter(ARCHIVE_WRITTEN_TOTAL, labels, store.written);
    }
    let unrouted = Name::unrouted_pool();
    let rejected = [("pool", &*unrouted), ("domain", OTHER), ("status", Status::Rejected.as_str())];
    out.counter(FINISHED_TOTAL, &rejected, process.unrouted);
    out.counter(DEAD_LETTERED_TOTAL, &[("pool", &unrouted)], process.unrouted);
}
