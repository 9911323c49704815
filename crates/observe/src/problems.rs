//! Puts into sentences what is wrong outside the flow of any one pool.

use std::collections::BTreeSet;

use tds_wire::Name;

use crate::{
    report::{ProcessReport, StoreHealth},
    unix_ms,
    words::{counted, time},
};

pub(crate) fn trouble<'a>(
    dispatchers: impl IntoIterator<Item = &'a ProcessReport>,
    pool: &Name,
) -> Option<&'a String> {
    dispatchers.into_iter().find_map(|process| process.pool_troubles.get(pool))
}

pub(crate) fn pool_problem(dispatchers: &[ProcessReport], pool: &Name) -> String {
    match trouble(dispatchers, pool) {
        Some(trouble) => format!("The pool {pool} cannot run: {trouble}"),
        None => format!(
            "No dispatcher answers for the pool {pool}. If that lasts longer than a change of \
             owner, see the log of `tds serve`."
        ),
    }
}

/// All dispatchers find the same policies, so each is told once.
pub(crate) fn policy_problems(dispatchers: &[ProcessReport]) -> Vec<String> {
    let harmful: BTreeSet<_> = dispatchers.iter().flat_map(|it| &it.harmful_policies).collect();
    let mut problems: Vec<_> =
        harmful.iter().map(|cause| format!("New tasks are refused. {cause}")).collect();
    let rescued = dispatchers.iter().map(|it| it.rescued).max().unwrap_or(0);
    if rescued > 0 && !harmful.is_empty() {
        problems.push(format!(
            "The broker has dropped {} of tds so far. They are kept in tds.rescue, and put back.",
            counted(rescued, "message")
        ));
    }
    problems
}

pub(crate) fn process_problems(dispatchers: &[ProcessReport]) -> Vec<String> {
    let mut problems = policy_problems(dispatchers);
    problems.extend(BTreeSet::from_iter(dispatchers.iter().flat_map(|it| it.advice.clone())));
    for ProcessReport { dispatcher, reload_refused, archive, unrouted, .. } in dispatchers {
        if let Some(reason) = reload_refused {
            problems.push(format!(
                "The dispatcher {dispatcher} refused its configuration file, and runs on the last \
                 good one: {reason}"
            ));
        }
        problems.extend(archive.iter().filter_map(|store| failing_store(dispatcher, store)));
        if *unrouted > 0 {
            problems.push(format!(
                "The dispatcher {dispatcher} rejected {} that named no usable pool: see \
                 `tds dead list {}`.",
                counted(*unrouted, "task"),
                Name::unrouted_pool()
            ));
        }
    }
    problems
}

fn failing_store(dispatcher: &str, store: &StoreHealth) -> Option<String> {
    let failing_ms = unix_ms().saturating_sub(store.failing_since_unix_ms?);
    Some(format!(
        "The dispatcher {dispatcher} has been failing for {} to archive {} to {}. The broker keeps \
         {} until the store is back: {}",
        time(failing_ms as f64 / 1e3),
        store.kind,
        store.uri,
        counted(store.waiting, "record"),
        store.last_error.as_deref().unwrap_or("see its log")
    ))
}
