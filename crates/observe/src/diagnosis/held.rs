//! Verdicts on tasks that a pause, a worker's hold or a limit holds back.

use tds_wire::status::{DomainStatus, WaitReason};

use super::{Verdict, limits};
use crate::{
    report::{Bottleneck, PoolReport},
    words::{counted, time},
};

const HOLD_IS_ENDING: &str =
    "Nothing to do: after a hold, tasks start slowly at first. More workers would not help.";

/// The verdict on a pool that starts nothing at all.
pub(super) fn whole_pool(pool: &PoolReport) -> Option<Verdict> {
    let (name, tasks) = (&pool.status.pool, counted(pool.input(), "task"));
    if pool.status.paused {
        return Some(Verdict {
            bottleneck: Bottleneck::Paused,
            evidence: format!("The pool is paused, with {tasks} waiting."),
            advice: format!("Run `tds resume {name}` to release {tasks}."),
        });
    }
    pool.status.held_secs.map(|secs| on_hold("the pool", Some(secs), pool.input(), name))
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
    let scope = format!("{} {}", status.pool, name.as_option());
    if backlog.paused {
        let tasks = counted(held, "task");
        return Some(Verdict {
            bottleneck: Bottleneck::Paused,
            evidence: format!("The domain {name} is paused, with {tasks} waiting."),
            advice: format!("Run `tds resume {scope}` to release {tasks}."),
        });
    }
    match backlog.waits_for {
        reason if backlog.held_secs.is_some() || reason == Some(WaitReason::Hold) => {
            Some(on_hold(&format!("the domain {name}"), backlog.held_secs, held, &scope))
        }
        Some(WaitReason::PoolHold) => Some(on_hold("the pool", None, pool.input(), &status.pool)),
        Some(WaitReason::KeyHold) => Some(keys_on_hold(backlog, &scope)),
        Some(WaitReason::WorkerDeaths) => Some(Verdict {
            bottleneck: Bottleneck::Workers,
            evidence: format!(
                "Tasks of the domain {name} keep killing their workers, so its {} start one at a time.",
                counted(held, "waiting task")
            ),
            advice: format!(
                "See the workers' logs for the cause, or run `tds purge {scope}`. More workers would not help."
            ),
        }),
        reason => limits::named_by(reason, pool, domain, held)
            // Other keys may be running, so that the domain as a whole waits for something else.
            .or_else(|| {
                let are_all_held = backlog.keys.held >= backlog.keys.blocked.max(1);
                (are_all_held && backlog.keys.waiting >= held)
                    .then(|| keys_on_hold(backlog, &scope))
            })
            .or_else(|| limits::likeliest(pool, domain, held)),
    }
}

/// `scope` is the arguments of `tds resume`. With no `secs` left, the hold is ending.
fn on_hold(whose: &str, secs: Option<f64>, tasks: u64, scope: &str) -> Verdict {
    let tasks = counted(tasks, "task");
    let (evidence, advice) = match secs.map(time) {
        Some(left) => (
            format!("A worker has put {whose} on hold for another {left}, with {tasks} waiting."),
            lift(scope),
        ),
        None => (
            format!("A worker's hold on {whose} is ending, with {tasks} waiting."),
            HOLD_IS_ENDING.into(),
        ),
    };
    Verdict { bottleneck: Bottleneck::Held, evidence, advice }
}

fn keys_on_hold(DomainStatus { domain, keys, .. }: &DomainStatus, scope: &str) -> Verdict {
    if keys.held == 0 {
        return on_hold(&format!("a key of the domain {domain}"), None, keys.waiting, scope);
    }
    Verdict {
        bottleneck: Bottleneck::Held,
        evidence: format!(
            "Workers have put {} of the domain {domain} on hold, and it has {} set aside. Its other \
             keys go on.",
            counted(keys.held, "key"),
            counted(keys.waiting, "task")
        ),
        advice: lift(scope),
    }
}

fn lift(scope: &str) -> String {
    format!(
        "Wait, or run `tds resume {scope}` if what told the worker to back off is ready again. If \
         holds keep coming, set a rate_limit or cost_limit just below what it allows. More workers \
         would not help."
    )
}
