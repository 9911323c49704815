//! `tds archive usage`: what a domain's finished tasks used, by pool.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use serde::Serialize;
use tds_archive::{Search, Visibility};

use crate::cli::table::{figure, table, text};

#[derive(Default, Serialize)]
struct Usage {
    pool: String,
    tasks: u64,
    attempts: u64,
    worker_time: f64,
    units: f64,
}

pub(super) async fn print(search: &mut Search, json: bool) -> anyhow::Result<()> {
    let mut pools = BTreeMap::<String, Usage>::new();
    while let Some(record) = search.next().await? {
        let task: Visibility = serde_json::from_slice(&record)?;
        let usage = pools.entry(task.pool).or_default();
        usage.tasks += 1;
        usage.attempts += u64::from(task.attempts);
        // A record from before these were kept has the time of its attempts, each of one unit.
        usage.worker_time += task.worker_time.or(task.run_time).unwrap_or(0.0);
        usage.units += task.units.unwrap_or(task.attempts.into());
    }
    let rounded = |sum: f64| (sum * 1e6).round() / 1e6;
    let pools = pools.into_iter().map(|(pool, usage)| {
        let (worker_time, units) = (rounded(usage.worker_time), rounded(usage.units));
        Usage { pool, worker_time, units, ..usage }
    });
    let lines = if json {
        pools.map(|usage| serde_json::to_string(&usage)).collect::<Result<_, _>>()?
    } else {
        table(pools.map(|usage| {
            [
                text("POOL", usage.pool),
                figure("TASKS", usage.tasks),
                figure("ATTEMPTS", usage.attempts),
                figure("WORKER SECONDS", format!("{:.3}", usage.worker_time)),
                figure("UNITS", usage.units),
            ]
        }))
    };
    if lines.is_empty() && !json {
        eprintln!("tds: no archived task matches");
    }
    Ok(lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"))?)
}
