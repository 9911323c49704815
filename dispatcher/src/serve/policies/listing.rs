//! Reading the policies that are in force from the management API.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value};
use tds_amqp::Connection;
use tds_config::Config;
use tds_management::Management;
use tds_wire::{Name, topology};
use tokio::time::sleep;

use super::{
    findings::{Findings, OWN_QUEUES, shell_word},
    harm::{Effect, QueueUnderPolicy},
    probe,
};

const COLUMNS: (&str, &str) = (
    "columns",
    "name,durable,members,arguments,policy,operator_policy,effective_policy_definition",
);
/// Without statistics an answer is cheap, and is not some seconds old.
const NO_STATISTICS: (&str, &str) = ("disable_stats", "true");
/// The most that RabbitMQ puts on a page.
const PAGE_SIZE: &str = "500";
const STATISTICS_POLL: Duration = Duration::from_millis(500);
/// An `expires` below this could delete a queue before the statistics show its policy.
const SUDDEN_EXPIRY: Duration = Duration::from_secs(30);
const MAX_FINDINGS: usize = 10;
/// With fewer, the loss of one node stops a queue or loses it.
const LEAST_REPLICAS: usize = 3;

#[derive(Deserialize)]
struct Listed {
    name: String,
    durable: bool,
    /// The nodes that have a replica.
    #[serde(default)]
    members: Value,
    policy: Option<String>,
    operator_policy: Option<String>,
    /// Each of these two is a list when it is empty. The second is null when it is not known.
    #[serde(default)]
    arguments: Value,
    #[serde(default)]
    effective_policy_definition: Value,
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Listed>,
    page_count: usize,
}

#[derive(Deserialize)]
struct Policy {
    name: String,
    definition: Map<String, Value>,
}

/// One key of a policy, with the queues on which it has one effect.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cause<'a> {
    effect: Effect,
    setting: String,
    policy: &'a str,
    is_operators: bool,
}

/// How many nodes the cluster has, or 0 if the API does not tell.
pub(super) async fn count_nodes(api: &Management, vhost: &str) -> usize {
    let query = [NO_STATISTICS, ("columns", "name,cluster_state")];
    let vhosts: Vec<Value> = api.get_with(&["vhosts"], &query).await.unwrap_or_default();
    let own = vhosts.iter().find(|it| it["name"] == vhost);
    own.and_then(|it| it["cluster_state"].as_object()).map_or(0, Map::len)
}

/// `control_queue` is a queue that only this connection's broker has.
pub(super) async fn read(
    api: &Management,
    connection: &Connection,
    control_queue: &str,
    nodes: usize,
    config: &Config,
) -> anyhow::Result<Findings> {
    let vhost = connection.vhost();
    let mut queues = list(api, vhost, control_queue, &[COLUMNS, NO_STATISTICS]).await?;
    let is_known = |queue: &Listed| !queue.effective_policy_definition.is_null();
    let (mut operator_policies, mut sudden_expiry) = (Vec::<Policy>::new(), None);
    if queues.iter().any(|queue| !is_known(queue) || queue.operator_policy.is_some()) {
        operator_policies = api.get(&["operator-policies", vhost]).await?;
    }
    // Before RabbitMQ 4.2.5, only a queue's statistics tell which policies match it.
    if !queues.iter().all(is_known) {
        let policies: Vec<Policy> = api.get(&["policies", vhost]).await?;
        let all = || policies.iter().chain(&operator_policies);
        let expiries = all().filter_map(|policy| policy.definition.get("expires")?.as_u64());
        sudden_expiry = expiries.map(Duration::from_millis).min().filter(|it| *it < SUDDEN_EXPIRY);
        while all().next().is_some() {
            queues = list(api, vhost, control_queue, &[COLUMNS]).await?;
            // A new queue has none for some seconds. With none at all, the caller gives up.
            if queues.iter().any(|it| is_known(it) && it.arguments["x-queue-type"] == "quorum") {
                break;
            }
            sleep(STATISTICS_POLL).await;
        }
    }
    let mut findings = judge(&queues, &operator_policies, vhost, config);
    findings.expires = findings.expires.into_iter().chain(sudden_expiry).min();
    if connection.is_at_least(4, 3) {
        findings.advice.extend(slow_failover(&queues, vhost));
    }
    findings.advice.extend(few_replicas(&queues, nodes));
    let journals = queues.iter().filter_map(|queue| queue.name.strip_prefix("tds.journal."));
    findings.pools = journals.flat_map(Name::new).collect();
    Ok(findings)
}

/// The queues in which tds keeps anything.
async fn list(
    api: &Management,
    vhost: &str,
    control_queue: &str,
    query: &[(&str, &str)],
) -> anyhow::Result<Vec<Listed>> {
    // The broker leaves out the queues of clients, who may declare any number.
    let pattern = format!(r"{}|^\Q{control_queue}\E$", OWN_QUEUES.trim_matches('\''));
    let filter = [("name", pattern.as_str()), ("use_regex", "true"), ("page_size", PAGE_SIZE)];
    let mut queues = Vec::new();
    for number in 1_usize.. {
        let page = number.to_string();
        let query = [query, &filter, &[("page", &page)]].concat();
        let Page { items, page_count } = api.get_with(&["queues", vhost], &query).await?;
        queues.extend(items);
        if number >= page_count {
            break;
        }
    }
    let is_ours = queues.iter().any(|queue| queue.name == control_queue);
    anyhow::ensure!(is_ours, "the management API at {} is another broker's", api.url());
    queues.retain(|queue| {
        let holds_nothing = queue.name == topology::refusal().name || probe::is_probe(&queue.name);
        queue.durable && topology::is_own(&queue.name) && !holds_nothing
    });
    Ok(queues)
}

fn judge(
    queues: &[Listed],
    operator_policies: &[Policy],
    vhost: &str,
    config: &Config,
) -> Findings {
    let (mut findings, nothing) = (Findings::default(), Map::new());
    let mut causes: BTreeMap<Cause<'_>, Vec<&str>> = BTreeMap::new();
    for queue in queues {
        let Some(policy) = queue.effective_policy_definition.as_object() else { continue };
        let pool = queue.name.strip_prefix("tds.dead.").and_then(|pool| Name::new(pool).ok());
        let subject = QueueUnderPolicy {
            name: &queue.name,
            arguments: queue.arguments.as_object().unwrap_or(&nothing),
            policy,
            retention: pool.map(|pool| config.pool(&pool).retention),
        };
        findings.expires = findings.expires.into_iter().chain(subject.millis("expires")).min();
        for (key, effect) in subject.effects() {
            if effect.spoils_replay() && queue.name.starts_with("tds.journal.") {
                let held_back =
                    ["delayed-retry-min", "delayed-retry-max"].map(|it| subject.millis(it));
                let longest = held_back.into_iter().flatten().max().unwrap_or(Duration::ZERO);
                findings.spoils_replay = findings.spoils_replay.max(Some(longest));
            }
            if matches!(effect, Effect::DropsOld | Effect::DeletesIdle) {
                findings.note_slow_harm(subject.millis(key).unwrap_or_default());
            }
            let is_operators = operator_policies.iter().any(|it| {
                Some(&it.name) == queue.operator_policy.as_ref()
                    && it.definition.get(key) == policy.get(key)
            });
            let name = if is_operators { &queue.operator_policy } else { &queue.policy };
            // Statistics can still show an operator policy that has just been changed.
            let Some(name) = name else { continue };
            let setting = format!("{key} = {}", policy[key]);
            let cause = Cause { effect, setting, policy: name, is_operators };
            causes.entry(cause).or_default().push(&queue.name);
        }
    }
    let limits = findings.limits.insert(BTreeMap::new());
    for (cause, queues) in causes {
        match cause.effect {
            Effect::RefusesWhenLarge => limits
                .extend(queues.iter().map(|&queue| (queue.into(), cause.words(&[queue], vhost)))),
            effect if effect.is_harm() => findings.harms.push(cause.words(&queues, vhost)),
            _ => findings.advice.push(cause.words(&queues, vhost)),
        }
    }
    findings.harms.truncate(MAX_FINDINGS);
    findings.advice.truncate(MAX_FINDINGS);
    findings
}

impl Cause<'_> {
    fn words(&self, queues: &[&str], vhost: &str) -> String {
        let vhost = shell_word(vhost);
        let (kind, verb, exemption) = match self.is_operators {
            true => ("operator policy", "clear_operator_policy", String::new()),
            false => (
                "policy",
                "clear_policy",
                format!(
                    ", or exempt tds's queues from it with `rabbitmqctl set_policy -p {vhost} \
                     --priority 1000 --apply-to queues tds {OWN_QUEUES} \
                     '{{\"queue-leader-locator\":\"balanced\"}}'`"
                ),
            ),
        };
        let example = queues.first().copied().unwrap_or_default();
        let others = if queues.len() > 1 { " and other queues of tds" } else { "" };
        format!(
            "The {kind} {:?} sets {} on {example}{others}. That {}. Remove it with `rabbitmqctl \
             {verb} -p {vhost} {}`{exemption}.",
            self.policy,
            self.setting,
            self.effect.words(),
            shell_word(self.policy),
        )
    }
}

/// A queue has replicas only on the nodes that were there when it was declared.
fn few_replicas(queues: &[Listed], nodes: usize) -> Option<String> {
    let is_exposed = |queue: &&Listed| {
        queue.members.as_array().is_some_and(|it| (1..LEAST_REPLICAS).contains(&it.len()))
    };
    let queue = queues.iter().find(is_exposed).filter(|_| nodes >= LEAST_REPLICAS)?;
    Some(format!(
        "The cluster has {nodes} nodes, but {} has fewer than {LEAST_REPLICAS} replicas, so it \
         depends on one node. For each new node run `rabbitmq-queues grow NODE all`, and \
         `rabbitmq-streams add_replica` for each stream of tds.",
        queue.name
    ))
}

/// Queues of tds 0.1 lack the argument, and only a policy can make up for that.
fn slow_failover(queues: &[Listed], vhost: &str) -> Option<String> {
    const KEY: &str = "consumer-disconnected-timeout";
    let slow = queues.iter().find(|queue| {
        queue.arguments["x-queue-type"] == "quorum"
            && queue.arguments.get(format!("x-{KEY}")).is_none()
            && queue.effective_policy_definition.get(KEY).is_none()
    })?;
    Some(format!(
        "An earlier tds declared {}, so RabbitMQ 4.3 waits a minute for the consumers of a lost \
         node. Once all nodes run 4.3, shorten that with `rabbitmqctl set_policy -p {} --priority \
         1001 --apply-to quorum_queues tds-failover {OWN_QUEUES} '{{\"{KEY}\":{}}}'`.",
        slow.name,
        shell_word(vhost),
        topology::DISCONNECTED_TIMEOUT_MS,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// As RabbitMQ 4.3 would list a journal of tds 0.1.
    fn journal_under(definition: Value) -> Vec<Listed> {
        let journal = json!([{
            "name": "tds.journal.a", "durable": true, "members": ["rabbit@one"],
            "arguments": {"x-queue-type": "quorum"},
            "policy": "all", "operator_policy": null, "effective_policy_definition": definition,
        }]);
        serde_json::from_value(journal).unwrap()
    }

    #[test]
    fn a_journal_under_delayed_retry_is_left_alone_until_its_entries_are_back() {
        let definition =
            json!({"delayed-retry-type": "all", "delayed-retry-min": 10, "delayed-retry-max": 900});
        let findings = judge(&journal_under(definition), &[], "/", &Config::default());
        assert_eq!(findings.spoils_replay, Some(Duration::from_millis(900)));
        assert!(findings.harms[0].contains("`rabbitmqctl clear_policy -p / all`"), "{findings:?}");
    }

    #[test]
    fn one_replica_is_too_few_only_in_a_cluster() {
        let queues = journal_under(json!([]));
        assert_eq!(few_replicas(&queues, 1), None);
        assert!(few_replicas(&queues, 3).unwrap().contains("tds.journal.a"));
    }

    #[test]
    fn the_advice_on_failover_ends_when_it_has_been_followed() {
        let advice = slow_failover(&journal_under(json!([])), "/").unwrap();
        let definition = advice.rsplit('\'').nth(1).unwrap();
        let followed = journal_under(serde_json::from_str(definition).unwrap());
        assert_eq!(slow_failover(&followed, "/"), None);
    }
}
