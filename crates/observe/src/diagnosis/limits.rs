//! Verdicts on tasks that a limit holds back, each with the value that would let them through.

use tds_wire::status::{KeyStatus, WaitReason};

use super::{DRAIN_SECS, Verdict};
use crate::{
    report::{Bottleneck, DomainReport, Flow, PoolReport, Usage},
    words::{counted, rate},
};

/// The verdict on the limit that the domain is said to wait for.
pub(super) fn named_by(
    reason: Option<WaitReason>,
    pool: &PoolReport,
    domain: &DomainReport,
    held: u64,
) -> Option<Verdict> {
    let (status, backlog) = (&pool.status, domain.backlog.as_ref()?);
    let flow = domain.flow.clone().unwrap_or_default();
    let whose = format!("the domain {}", domain.domain);
    let of_domain = HeldByLimit { whose, held, flow: &flow, usage: domain.usage };
    let of_pool = HeldByLimit {
        whose: "the pool".into(),
        held: status.waiting.saturating_sub(status.runnable),
        flow: &pool.flow,
        usage: Some(pool.usage.total),
    };
    let enforced = |limit: Option<f64>| limit.filter(|_| !backlog.shadow);
    let keys = Some(&backlog.keys).filter(|keys| keys.waiting > 0);
    Some(match reason? {
        WaitReason::RateLimit => of_domain.by_rate(enforced(backlog.rate_limit_per_sec)?),
        WaitReason::CostLimit => of_domain.by_cost(enforced(backlog.cost_limit_per_sec)?),
        WaitReason::MaxRunning => of_domain.by_max_running(backlog.max_running?),
        WaitReason::PoolRateLimit => of_pool.by_rate(status.rate_limit_per_sec?),
        WaitReason::PoolCostLimit => of_pool.by_cost(status.cost_limit_per_sec?),
        WaitReason::PoolMaxRunning => of_pool.by_max_running(status.max_running?),
        WaitReason::MaxRunningPerKey => of_domain.by_key(
            keys?,
            ("max_running_per_key", &keys?.max_running?.to_string()),
            "tasks of one key may run side by side",
        ),
        WaitReason::RateLimitPerKey => of_domain.by_key(
            keys?,
            ("rate_limit_per_key", &rate(keys?.rate_limit_per_sec?)),
            "what the limit protects can take it",
        ),
        _ => return None,
    })
}

/// In the moment after a token falls due, no limit is named as the reason. One still holds the rest.
pub(super) fn likeliest(pool: &PoolReport, domain: &DomainReport, held: u64) -> Option<Verdict> {
    use WaitReason::*;
    let mut reasons = [
        RateLimit,
        CostLimit,
        MaxRunning,
        PoolRateLimit,
        PoolCostLimit,
        PoolMaxRunning,
        RateLimitPerKey,
        MaxRunningPerKey,
    ];
    if 2 * domain.backlog.as_ref()?.keys.waiting > held {
        reasons.rotate_right(2);
    }
    reasons.into_iter().find_map(|reason| named_by(Some(reason), pool, domain, held))
}

struct HeldByLimit<'a> {
    whose: String,
    held: u64,
    flow: &'a Flow,
    usage: Option<Usage>,
}

impl HeldByLimit<'_> {
    /// The rate that would keep up with arrivals and clear what is held.
    fn needed_per_sec(&self) -> f64 {
        self.flow.arrived_per_sec + self.held as f64 / DRAIN_SECS
    }

    fn by_rate(&self, limit: f64) -> Verdict {
        let raised = self.needed_per_sec().ceil().max(limit.floor() + 1.0);
        self.verdict("rate_limit", &rate(limit), &format!(" to \"{raised}/s\""))
    }

    fn by_cost(&self, limit: f64) -> Verdict {
        // While a debt is paid off nothing ends, so only earlier attempts can tell.
        let lately = (self.flow.ended_per_sec > 0.0)
            .then(|| self.flow.units_per_sec / self.flow.ended_per_sec);
        let ever = self.usage.filter(|it| it.attempts > 0).map(|it| it.units / it.attempts as f64);
        let Some(each) = lately.or(ever) else {
            return self.verdict("cost_limit", &rate(limit), "");
        };
        // A minute's window has a burst that most single tasks fit in.
        let raised = (60.0 * self.needed_per_sec() * each).ceil().max((60.0 * limit).floor() + 1.0);
        let mut verdict =
            self.verdict("cost_limit", &rate(limit), &format!(" to \"{raised}/60s\""));
        verdict.evidence += &format!(" An attempt uses {each:.1} units on average.");
        verdict
    }

    fn by_max_running(&self, limit: u32) -> Verdict {
        let (least, most) = (u64::from(limit) + 1, u64::from(limit) + self.held.max(1));
        let needed = self.flow.mean_run_secs.map(|run_secs| self.needed_per_sec() * run_secs);
        let raised = needed.map_or(most, |slots| (slots.ceil() as u64).clamp(least, most));
        self.verdict("max_running", &limit.to_string(), &format!(" to {raised}"))
    }

    /// No value is suggested, since how the tasks are spread over the keys is not known.
    fn by_key(&self, keys: &KeyStatus, (key, present): (&str, &str), condition: &str) -> Verdict {
        Verdict {
            bottleneck: Bottleneck::Limit,
            evidence: format!(
                "The {key} of {}, {present}, holds {} under {}. Its other keys go on.",
                self.whose,
                counted(keys.waiting, "task"),
                counted(keys.blocked, "key"),
            ),
            advice: format!(
                "Spread the tasks over more keys or, if {condition}, raise {key} for {}. More \
                 workers would not help.",
                self.whose
            ),
        }
    }

    fn verdict(&self, key: &str, present: &str, to_what: &str) -> Verdict {
        Verdict {
            bottleneck: Bottleneck::Limit,
            evidence: format!(
                "The {key} of {}, {present}, holds {}. New ones arrive at {}.",
                self.whose,
                counted(self.held, "task"),
                rate(self.flow.arrived_per_sec)
            ),
            advice: format!(
                "If what the limit protects can take it, raise {key}{to_what} for {}. More \
                 workers would not help.",
                self.whose
            ),
        }
    }
}
