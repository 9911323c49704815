//! One task definition as a pool's table.
//!
//! Every retry key is written out, because the defaults of the two systems differ.

use std::{collections::BTreeSet, time::Duration};

use tds_wire::Name;

use super::definition::{Definition, MISSPELT_ISOLATION_GROUP};
use crate::{
    Backoff,
    error::{Error, Result},
    reader::child_path,
    units::{Rate, YEAR, spell_duration},
};

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) name: Name,
    /// TOML, with its header.
    pub(super) table: String,
    pub(super) isolation_group: Option<Name>,
    pub(super) notes: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum TimeoutPolicy {
    EndWorkflow,
    Retry,
    AlertOnly,
}

impl Pool {
    pub(super) fn translate(definition: &Definition) -> Result<Self> {
        let name = definition.name("name")?.ok_or_else(|| Error::new("it has no name"))?;
        let mut pool = Self {
            table: format!("[{}]\n", child_path("pools", &name)),
            name,
            isolation_group: None,
            notes: definition.notes_on_other_fields().collect(),
        };
        let retry_on_timeout = pool.add_timeouts(definition)?;
        pool.add_retry(definition, retry_on_timeout)?;
        pool.add_limits(definition)?;
        pool.add_namespace(definition)?;
        pool.add_isolation_group(definition)?;
        Ok(pool)
    }

    /// Returns whether an attempt that timed out is retried.
    fn add_timeouts(&mut self, definition: &Definition) -> Result<bool> {
        let timeout = positive(definition.number("timeoutSeconds", 0)?);
        let silence = positive(definition.number("responseTimeoutSeconds", 3600)?);
        let policy = definition.one_of(
            "timeoutPolicy",
            [
                ("TIME_OUT_WF", TimeoutPolicy::EndWorkflow),
                ("RETRY", TimeoutPolicy::Retry),
                ("ALERT_ONLY", TimeoutPolicy::AlertOnly),
            ],
        )?;

        match timeout {
            Some(_) if policy == TimeoutPolicy::AlertOnly => self.note(
                "timeoutPolicy ALERT_ONLY has no equivalent, so timeoutSeconds is left out and \
                 the task runs on; alert on tds_task_run_seconds",
            ),
            Some(seconds) => {
                let timeout = self.duration("timeoutSeconds", Duration::from_secs(seconds));
                self.set("timeout", &timeout);
            }
            None => {}
        }
        let heartbeat_timeout = silence.map_or(YEAR, Duration::from_secs);
        let heartbeat_timeout = self.duration("responseTimeoutSeconds", heartbeat_timeout);
        self.set("heartbeat_timeout", &heartbeat_timeout);
        if silence.is_none() {
            self.note("responseTimeoutSeconds is off, so heartbeat_timeout is the longest allowed");
        }

        // Conductor retries a silent attempt under any policy; tds has one switch for both timeouts.
        let is_final = timeout.is_some() && policy == TimeoutPolicy::EndWorkflow;
        if is_final && silence.is_some() && silence < timeout {
            self.note(
                "timeoutPolicy TIME_OUT_WF becomes on_timeout = false, which also ends a task \
                 that passes responseTimeoutSeconds; Conductor would retry that one",
            );
        }
        Ok(!is_final)
    }

    fn add_retry(&mut self, definition: &Definition, on_timeout: bool) -> Result<()> {
        let count = definition.count("retryCount", 3)?;
        let backoff = definition.one_of(
            "retryLogic",
            [
                ("FIXED", Backoff::Fixed),
                ("LINEAR_BACKOFF", Backoff::Linear),
                ("EXPONENTIAL_BACKOFF", Backoff::Exponential),
            ],
        )?;
        let scale = match backoff {
            Backoff::Linear => {
                positive(definition.optional_number("backoffScaleFactor")?.unwrap_or(1))
                    .ok_or_else(|| Error::at("backoffScaleFactor", "must be 1 or more"))?
            }
            Backoff::Fixed | Backoff::Exponential => 1,
        };
        let seconds = positive(definition.number("retryDelaySeconds", 60)?).unwrap_or(0);
        let delay = Duration::from_secs(seconds.saturating_mul(scale));
        let cap = match definition.count("maxRetryDelaySeconds", 0)? {
            0 if backoff == Backoff::Fixed => delay.min(YEAR),
            0 => YEAR,
            seconds => Duration::from_secs(seconds),
        };
        let jitter = Duration::from_millis(definition.count("backoffJitterMs", 0)?);

        let mut keys = vec![
            format!("count = {count}"),
            format!("backoff = {:?}", backoff.as_str()),
            format!("delay = {}", self.duration("retryDelaySeconds", delay)),
            format!("max_delay = {}", self.duration("maxRetryDelaySeconds", cap)),
        ];
        if !jitter.is_zero() {
            keys.push(format!("jitter = {}", self.duration("backoffJitterMs", jitter)));
        }
        keys.push(format!("on_timeout = {on_timeout}"));
        self.set("retry", &format!("{{ {} }}", keys.join(", ")));
        Ok(())
    }

    fn add_limits(&mut self, definition: &Definition) -> Result<()> {
        let count = positive(definition.number("rateLimitPerFrequency", 0)?);
        let period = definition.optional_number("rateLimitFrequencyInSeconds")?.unwrap_or(1);
        if let (Some(count), Some(seconds)) = (count, positive(period)) {
            let rate = Rate { count, per: Duration::from_secs(seconds) };
            self.set("rate_limit", &format!("\"{rate}\""));
            if count > 1 {
                self.note(
                    "rateLimitPerFrequency: tds spreads the starts over the period, where \
                     Conductor lets them all go at once; burst allows more at once",
                );
            }
        }
        if let Some(limit) = positive(definition.number("concurrentExecLimit", 0)?) {
            self.set("max_running", &limit.to_string());
        }
        Ok(())
    }

    fn add_namespace(&mut self, definition: &Definition) -> Result<()> {
        if let Some(group) = group_name(definition, "executionNameSpace")? {
            self.set("groups", &format!("[\"{group}\"]"));
            self.note(&format!("executionNameSpace: start the workers with --group {group}"));
        }
        Ok(())
    }

    fn add_isolation_group(&mut self, definition: &Definition) -> Result<()> {
        let misspelt = group_name(definition, MISSPELT_ISOLATION_GROUP)?;
        if misspelt.is_some() {
            self.note(
                "isolationgroupId, which Conductor would ignore, stands in for a missing \
                 isolationGroupId",
            );
        }
        if let Some(group) = group_name(definition, "isolationGroupId")?.or(misspelt) {
            self.set("builtin", &format!("{{ isolation_group = \"{group}\" }}"));
            self.note(
                "isolationGroupId acts on built-in tasks, and a definition does not say which \
                 kind it is: add kind and allow to builtin",
            );
            self.isolation_group = Some(group);
        }
        Ok(())
    }

    /// Writes it as TOML, cut to the longest that tds allows.
    fn duration(&mut self, field: &str, duration: Duration) -> String {
        if duration > YEAR {
            self.note(&format!("{field} is cut to {}, the longest allowed", spell_duration(YEAR)));
        }
        format!("{:?}", spell_duration(duration.min(YEAR)))
    }

    fn set(&mut self, key: &str, value: &str) {
        self.table += &format!("{key} = {value}\n");
    }

    fn note(&mut self, note: &str) {
        self.notes.insert(note.to_owned());
    }
}

/// Conductor reads zero and less as "off".
fn positive(number: i64) -> Option<u64> {
    u64::try_from(number).ok().filter(|number| *number > 0)
}

fn group_name(definition: &Definition, key: &str) -> Result<Option<Name>> {
    match definition.name(key)? {
        Some(name) if name == Name::shared_group() => {
            Err(Error::at(key, "\"shared\" collides with the default group of tds; rename it"))
        }
        name => Ok(name),
    }
}
