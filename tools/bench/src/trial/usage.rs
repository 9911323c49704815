//! What a program costs, as Linux tells it.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

use super::Program;

/// The unit of times in /proc, which Linux keeps the same whatever its real tick.
const TICK: Duration = Duration::from_millis(10);

/// Resident memory, in millions of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub now: f64,
    pub peak: f64,
}

impl Memory {
    /// What a dispatcher may take at its peak, whatever its tenants do.
    pub const BUDGET: f64 = 150.0;
}

impl Program {
    pub fn memory(&self) -> Result<Memory> {
        let status = self.read_proc("status")?;
        let megabytes = |key: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(key));
            let kibibytes = line.and_then(|line| line.split_whitespace().next());
            let kibibytes: f64 =
                kibibytes.with_context(|| format!("/proc has no {key}"))?.parse()?;
            anyhow::Ok(kibibytes * 1024.0 / 1e6)
        };
        Ok(Memory { now: megabytes("VmRSS:")?, peak: megabytes("VmHWM:")? })
    }

    /// The processor time of all its threads so far, in user and kernel mode.
    pub fn cpu_time(&self) -> Result<Duration> {
        const FIELDS_BETWEEN_NAME_AND_TIMES: usize = 11;
        let stat = self.read_proc("stat")?;
        let (_, after_name) = stat.rsplit_once(')').context("/proc names no program")?;
        let times = after_name.split_whitespace().skip(FIELDS_BETWEEN_NAME_AND_TIMES).take(2);
        Ok(TICK * times.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }

    fn read_proc(&self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.pid());
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}, which needs Linux"))
    }
}
