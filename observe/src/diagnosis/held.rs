//! Verdicts on tasks that a pause or a limit holds back.

use tds_wire::status::WaitReason;

use super::Verdict;
use crate::{
    meter::DRAIN_SECS,
    report::{Bottleneck, Flow, PoolReport},
    words::{counted, rate},
};

pub(super) fn pool_pause(pool: &PoolReport) -> Option<Verdict> {
    let tasks = counted(pool.input(), "task");
    pool.status.paused.then(|| Verdict {
        bottleneck: Bottleneck::Paused,
        evidence: format!("The pool is paused, with {tasks} waiting."),
        advice: format!("Run `tds resume {}` to release {tasks}.", pool.status.pool),
    })
}

/// The verdict on whatever holds the most tasks of any one domain.
pub(super) fn largest_hold(pool: &PoolReport) -> Option<Verdict> {
    let holds = pool.domains.iter().filter_map(|domain| {
        let backlog = domain.backlog.as_ref()?;
        let held = backlog.waiting.saturating_sub(backlog.runnable);
        (held > 0).then_some((held, domain, backlog))
    });
    let (held, domain, backlog) = holds.max_by_key(|&(held, ..)| held)?;
    let (status, name) = (&pool.status, &domain.domain);
    if backlog.paused {
        let tasks = counted(held, "task");
        return Some(Verdict {
            bottleneck: Bottleneck::Paused,
            evidence: format!("The domain {name} is paused, with {tasks} waiting."),
            advice: format!("Run `tds resume {} --domain {name}` to release {tasks}.", status.pool),
        });
    }
    let flow = domain.flow.clone().unwrap_or_default();
    let of_domain = Hold { whose: format!("the domain {name}"), held, flow: &flow };
    let of_pool = Hold {
        whose: "the pool".into(),
        held: status.waiting.saturating_sub(status.runnable),
        flow: &pool.flow,
    };
    let enforced_rate = backlog.rate_limit_per_sec.filter(|_| !backlog.shadow);
    let limits = [
        (WaitReason::RateLimit, enforced_rate.map(|limit| of_domain.by_rate(limit))),
        (WaitReason::MaxRunning, backlog.max_running.map(|max| of_domain.by_max_running(max))),
        (WaitReason::PoolRateLimit, status.rate_limit_per_sec.map(|limit| of_pool.by_rate(limit))),
        (WaitReason::PoolMaxRunning, status.max_running.map(|max| of_pool.by_max_running(max))),
    ];
    // In the moment after a token falls due, no limit is named as the reason. One still holds the rest.
    let set = limits.into_iter().filter_map(|(reason, verdict)| Some((reason, verdict?)));
    set.min_by_key(|(reason, _)| Some(*reason) != backlog.waits_for).map(|(_, verdict)| verdict)
}

struct Hold<'a> {
    whose: String,
    held: u64,
    flow: &'a Flow,
}

impl Hold<'_> {
    /// The rate that would keep up with arrivals and clear what is held.
    fn needed_per_sec(&self) -> f64 {
        self.flow.arrived_per_sec + self.held as f64 / DRAIN_SECS
    }

    fn by_rate(&self, limit: f64) -> Verdict {
        let raised = self.needed_per_sec().ceil().max(limit.floor() + 1.0);
        self.verdict("rate_limit", &rate(limit), &format!("\"{raised}/s\""))
    }

    fn by_max_running(&self, limit: u32) -> Verdict {
        let (least, most) = (u64::from(limit) + 1, u64::from(limit) + self.held.max(1));
        let needed = self.flow.mean_run_secs.map(|run_secs| self.needed_per_sec() * run_secs);
        let raised = needed.map_or(most, |slots| (slots.ceil() as u64).clamp(least, most));
        self.verdict("max_running", &limit.to_string(), &raised.to_string())
    }

    fn verdict(&self, key: &str, present: &str, raised: &str) -> Verdict {
        Verdict {
            bottleneck: Bottleneck::Limit,
            evidence: format!(
                "The {key} of {}, {present}, holds {}. New ones arrive at {}.",
                self.whose,
                counted(self.held, "task"),
                rate(self.flow.arrived_per_sec)
            ),
            advice: format!(
                "If what the limit protects can take it, raise {key} to {raised} for {}. More \
                 workers would not help.",
                self.whose
            ),
        }
    }
}
