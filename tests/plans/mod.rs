//! Plans, and settings that are stored while tds runs.

mod access;
mod commands;
mod durability;
mod in_force;
mod schedules;

use serde_json::Value;

use crate::support::{Output, System};

const PLANS: &str = r#"
    [defaults.each_domain]
    plan = "free"
    [plans.free]
    max_running = 1
    [plans.pro]
    max_running = 3
    weight = 4
    [pools.work]
"#;

/// Runs `tds domain` with these words.
async fn domain(system: &System, words: &str) -> Output {
    system.run(&Vec::from_iter(["domain"].into_iter().chain(words.split(' ')))).await
}

async fn listed(system: &System) -> Vec<Value> {
    domain(system, "list --json").await.json_lines()
}
