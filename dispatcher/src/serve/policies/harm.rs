//! What the keys of a policy do to each of tds's queues.
//!
//! RabbitMQ takes the lower of a policy's and an argument's limits. A policy's `overflow` and
//! `delayed-retry-type` beat the argument's, and the `dead-letter-*` arguments beat a policy's.

use std::time::Duration;

use serde_json::{Map, Value};

/// Dispatchers keep every queue in use, and are not all away for this long.
const LEAST_EXPIRES: Duration = Duration::from_secs(7 * 24 * 3600);
/// Lower limits refuse the writes of ordinary traffic.
const LEAST_MAX_LENGTH: i64 = 10_000;
const LEAST_MAX_LENGTH_BYTES: i64 = 100_000_000;
const LEAST_DELIVERY_LIMIT: i64 = 100_000;
/// A forward or a delayed task that expires early comes back to its owner, who sends it again.
const LEAST_PASSING_TTL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    DropsOld,
    DeletesIdle,
    DropsOverflow,
    RefusesWrites,
    DropsReturned,
    HoldsBackReturned,
    DeadLettersOnce,
    Misroutes,
    Forgets,
    /// The last two lose nothing.
    RefusesWhenLarge,
    EndsLongTasks,
}

impl Effect {
    pub(super) fn is_harm(self) -> bool {
        !matches!(self, Self::RefusesWhenLarge | Self::EndsLongTasks)
    }

    /// Whether a new owner could replay only a part of a journal that is under it.
    pub(super) fn spoils_replay(self) -> bool {
        matches!(self, Self::DropsReturned | Self::HoldsBackReturned)
    }

    /// Completes "That …".
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::DropsOld => "drops tasks that have waited for that long",
            Self::DeletesIdle => "deletes a queue that is not read for that long, with its tasks",
            Self::DropsOverflow => "drops the oldest tasks of a full queue",
            Self::RefusesWrites | Self::RefusesWhenLarge => "stops a pool whose queue is full",
            Self::DropsReturned => "drops tasks after that many changes of owner or listings",
            Self::HoldsBackReturned => "hides a journal's entries from the pool's next owner",
            Self::DeadLettersOnce => "lets a crash lose delayed and interrupted tasks",
            Self::Misroutes => "sends delayed tasks to another pool",
            Self::Forgets => "makes tds forget its pools, stored settings and archives",
            Self::EndsLongTasks => "interrupts tasks and owners that hold a message for that long",
        }
    }
}

/// One queue, with the policies that are in force on it merged.
pub(super) struct QueueUnderPolicy<'a> {
    pub(super) name: &'a str,
    pub(super) arguments: &'a Map<String, Value>,
    pub(super) policy: &'a Map<String, Value>,
    /// How long its messages are meant to be kept, if it holds dead letters.
    pub(super) retention: Option<Duration>,
}

impl QueueUnderPolicy<'_> {
    /// Each key that matters, with its effect.
    pub(super) fn effects(&self) -> impl Iterator<Item = (&str, Effect)> {
        self.policy.keys().filter_map(|key| Some((key.as_str(), self.effect(key)?)))
    }

    pub(super) fn millis(&self, key: &str) -> Option<Duration> {
        self.policy.get(key)?.as_u64().map(Duration::from_millis)
    }

    fn effect(&self, key: &str) -> Option<Effect> {
        let (number, text) = (self.policy[key].as_i64(), self.policy[key].as_str());
        let is_below = |least| number.is_some_and(|number| (0..least).contains(&number));
        let is_shorter = |least| self.millis(key).is_some_and(|time| time < least);
        let is_for_workers = ["tds.work.", "tds.packs."].iter().any(|it| self.name.starts_with(it));
        let is_tier = self.name.starts_with("tds.delay.");
        if self.argument("x-queue-type") == Some("stream") {
            let is_short = key == "max-length-bytes" && is_below(LEAST_MAX_LENGTH_BYTES);
            // No task depends on a pool's index.
            let matters = !self.name.starts_with("tds.index.");
            return (matters && (key == "max-age" || is_short)).then_some(Effect::Forgets);
        }
        match key {
            "message-ttl" => {
                let passing = (is_for_workers || is_tier).then_some(LEAST_PASSING_TTL);
                passing.or(self.retention).is_none_or(is_shorter).then_some(Effect::DropsOld)
            }
            "expires" => is_shorter(LEAST_EXPIRES).then_some(Effect::DeletesIdle),
            "max-length" | "max-length-bytes" => {
                let overflow = self.policy.get("overflow").and_then(Value::as_str);
                let least =
                    if key == "max-length" { LEAST_MAX_LENGTH } else { LEAST_MAX_LENGTH_BYTES };
                Some(match overflow.or(self.argument("x-overflow")) {
                    Some("reject-publish") if is_below(least) => Effect::RefusesWrites,
                    Some("reject-publish") => Effect::RefusesWhenLarge,
                    _ => Effect::DropsOverflow,
                })
            }
            "overflow" => (text != Some("reject-publish")
                && self.argument("x-dead-letter-strategy").is_some())
            .then_some(Effect::DeadLettersOnce),
            "delivery-limit" => {
                (is_below(LEAST_DELIVERY_LIMIT) && !is_for_workers).then_some(Effect::DropsReturned)
            }
            "delayed-retry-type" => (text != Some("disabled")
                && self.millis("delayed-retry-min").is_some_and(|least| !least.is_zero())
                && !is_for_workers)
                .then_some(Effect::HoldsBackReturned),
            // Any other key leads to the router, which goes by the original one.
            "dead-letter-routing-key" => (is_tier
                && text.is_some_and(|key| key.starts_with("tds.inbox.")))
            .then_some(Effect::Misroutes),
            "consumer-timeout" => Some(Effect::EndsLongTasks),
            _ => None,
        }
    }

    fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.get(name)?.as_str()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tds_wire::topology::{self, Queue};

    use super::{Effect::*, *};

    fn effects(queue: &Queue, policy: Value) -> Vec<Effect> {
        let texts =
            queue.arguments.0.keys().map(|it| (it.clone(), json!(queue.arguments.text(it))));
        let subject = QueueUnderPolicy {
            name: &queue.name,
            arguments: &texts.collect(),
            policy: policy.as_object().unwrap(),
            retention: queue.name.starts_with("tds.dead.").then_some(Duration::from_secs(60)),
        };
        subject.effects().map(|(_, effect)| effect).collect()
    }

    #[test]
    fn a_short_memory_harms_every_stream_but_an_index() {
        let policy = json!({"max-age": "1m"});
        assert_eq!(effects(&topology::registry(), policy.clone()), [Effect::Forgets]);
        assert_eq!(effects(&topology::index("a"), policy), []);
    }

    #[test]
    fn a_length_limit_drops_only_where_the_overflow_is_not_a_refusal() {
        let lane = topology::lane("a", 0);
        let first_lane = lane.without_safeguards().unwrap();
        assert_eq!(effects(&lane, json!({"max-length": 8_000_000})), [RefusesWhenLarge]);
        assert_eq!(effects(&lane, json!({"max-length-bytes": 1000})), [RefusesWrites]);
        assert_eq!(effects(&first_lane, json!({"max-length": 8_000_000})), [DropsOverflow]);
        let refusing = json!({"max-length": 8_000_000, "overflow": "reject-publish"});
        assert_eq!(effects(&first_lane, refusing), [RefusesWhenLarge]);
        let dropping = json!({"max-length": 8_000_000, "overflow": "reject-publish-dlx"});
        assert_eq!(effects(&topology::intake("a"), dropping), [DropsOverflow, DeadLettersOnce]);
    }

    #[test]
    fn a_time_to_live_is_harmless_where_messages_come_back_or_are_meant_to_go_sooner() {
        let queues =
            [topology::work("a", "b"), topology::delay_tier(250), topology::dead_letters("a")];
        for queue in queues {
            assert_eq!(effects(&queue, json!({"message-ttl": 60_000})), []);
            assert_eq!(effects(&queue, json!({"message-ttl": 10})), [DropsOld]);
        }
        assert_eq!(
            effects(&topology::lane("a", 0), json!({"message-ttl": 1u64 << 38})),
            [DropsOld]
        );
    }

    #[test]
    fn what_happens_to_returned_messages_matters_everywhere_but_in_worker_queues() {
        let policy =
            json!({"delayed-retry-type": "all", "delayed-retry-min": 5, "delivery-limit": 20});
        assert_eq!(effects(&topology::packs("a", "b"), policy.clone()), []);
        assert_eq!(effects(&topology::journal("a"), policy), [HoldsBackReturned, DropsReturned]);
        let inert = json!({"delayed-retry-type": "all", "delivery-limit": -1});
        assert_eq!(effects(&topology::journal("a"), inert), []);
    }
}
