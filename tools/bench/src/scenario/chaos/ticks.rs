//! A schedule that ticks each second throughout a chaos run, and the ledger of its tasks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    ops::Range,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tds_worker::Worker;

use super::{faults::InjectedFault, ledger::SECOND};
use crate::report::Row;

const POOL: &str = "ticking";
const FILE: &str = "ticks";

pub(super) fn config() -> String {
    format!(
        "\n[schedules.beat]\nevery = '1s'\noverlap = 'allow'\npool = '{POOL}'\ndomain = 'clock'"
    )
}

/// Has the worker write a line for each start of a tick's task.
pub(super) fn handle(worker: Worker, directory: &Path) -> Worker {
    let path = directory.join(FILE);
    worker.handle_raw(POOL, move |_, cx| {
        let (path, line) = (path.clone(), format!("{} {}\n", cx.id(), cx.uid()));
        async move {
            File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())?;
            Ok("")
        }
    })
}

/// Fails unless there was a tick after the last fault was over.
pub(super) fn judge(directory: &Path, faults: &[InjectedFault]) -> Result<Vec<Row>> {
    let lines = fs::read_to_string(directory.join(FILE)).unwrap_or_default();
    let crashes = faults.iter().filter(|it| it.fault.may_end_an_owner());
    let crashes = Vec::from_iter(crashes.map(|it| it.at / SECOND..it.over / SECOND));
    rows(&lines, &crashes, faults.last().map_or(0, |fault| fault.over / SECOND))
}

/// After an outage only the latest missed tick runs. An outage is longer than two seconds, so a
/// single tick that is missing was lost. But a crash can keep a tick that has run out of the
/// journal, and the outage then counts from that one.
fn rows(lines: &str, crashes: &[Range<u64>], end: u64) -> Result<Vec<Row>> {
    let mut uids = BTreeMap::<u64, Vec<&str>>::new();
    for line in lines.lines() {
        let (id, uid) = line.split_once(' ').context("a line of the ticks has no uid")?;
        let time = humantime::parse_rfc3339(id.trim_start_matches("beat@"))?;
        uids.entry(time.duration_since(std::time::UNIX_EPOCH)?.as_secs()).or_default().push(uid);
    }
    ensure!(uids.keys().any(|&tick| tick >= end), "the schedule has stopped ticking");
    let mut missed = 0;
    for (tick, next) in uids.keys().zip(uids.keys().skip(1)).filter(|(tick, _)| **tick < end) {
        let began_an_outage = crashes.iter().any(|it| it.start == *tick && !it.is_empty());
        ensure!(next - tick != 2 || began_an_outage, "the tick at second {} was lost", tick + 1);
        missed += next - tick - 1;
    }
    let doubled = uids.values().filter(|uids| uids.iter().any(|uid| *uid != uids[0])).count();
    ensure!(doubled == 0, "{doubled} ticks had two tasks");
    let repeats: usize = uids.values().map(|uids| uids.len() - 1).sum();
    Ok(vec![
        Row::new("ticks", "ticks that ran", uids.len() as f64)
            .against("missed in outages", missed as f64),
        Row::new("repeated-ticks", "runs", repeats as f64),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_doubled_or_stopped_tick_fails_the_run() {
        let passes = |ticks: &[(u8, char)]| {
            let line =
                |(second, uid): &(u8, char)| format!("beat@1970-01-01T00:00:0{second}Z {uid}\n");
            rows(&ticks.iter().map(line).collect::<String>(), &[2..4, 3..3], 5).is_ok()
        };
        assert!(passes(&[(1, 'a'), (4, 'b'), (4, 'b'), (5, 'c')]));
        assert!(passes(&[(2, 'a'), (4, 'b'), (5, 'c')]));
        assert!(!passes(&[(3, 'a'), (5, 'b')]));
        assert!(!passes(&[(4, 'a'), (4, 'b'), (5, 'c')]));
        assert!(!passes(&[(3, 'a'), (4, 'b')]));
    }
}
