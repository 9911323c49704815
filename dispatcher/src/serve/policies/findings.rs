//! What a look at the policies has found, in words for an operator.

use std::{collections::BTreeMap, time::Duration};

use tds_wire::Name;

/// Matches the queues on which tds relies.
pub(super) const OWN_QUEUES: &str = r"'^tds\.(?!results\.)'";

/// The broker looks for expired queues every five seconds, and a probe every two.
pub(super) const NOTICE_LAG: Duration = Duration::from_secs(8);
/// A probe's first sample is kept for longer. What a slower policy drops is rescued meanwhile.
const LONGEST_TIME_TO_DETECT: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Findings {
    /// Each is a reason to refuse new tasks, with its remedy.
    pub(super) harms: Vec<String>,
    /// What loses no task, and is worth mending all the same.
    pub(super) advice: Vec<String>,
    /// Set if a journal cannot be replayed safely, to how long that outlasts the policy.
    pub(super) spoils_replay: Option<Duration>,
    /// The shortest time after which an unused queue is deleted.
    pub(super) expires: Option<Duration>,
    /// How long a new probe would need to find these harms.
    pub(super) time_to_detect: Duration,
    /// For how long the probe has run, if these are a probe's.
    pub(super) probe_age: Option<Duration>,
    /// The pools that have a journal, if queues can be listed.
    pub(super) pools: Vec<Name>,
    /// By queue, the harm that there would be if it were full. `None` if policies cannot be read.
    pub(super) limits: Option<BTreeMap<String, String>>,
}

impl Findings {
    /// Notes a harm that takes this long to strike.
    pub(super) fn note_slow_harm(&mut self, time: Duration) {
        self.time_to_detect =
            self.time_to_detect.max((time + NOTICE_LAG).min(LONGEST_TIME_TO_DETECT));
    }
}

/// The remedy for a policy whose name is not known.
pub(super) fn remedy_for_unknown(vhost: &str) -> String {
    format!(
        "`rabbitmqctl list_queues -p {vhost} name policy operator_policy` names it. Remove it with \
         `rabbitmqctl clear_policy -p {vhost} NAME` or `clear_operator_policy`.",
        vhost = shell_word(vhost)
    )
}

/// Names are the broker's users' text, and these commands are made to be pasted.
pub(super) fn shell_word(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./:@".contains(&byte);
    if !text.is_empty() && text.bytes().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace(char::is_control, "\u{fffd}").replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word_in_a_command() {
        assert_eq!(shell_word("/"), "/");
        assert_eq!(shell_word("it's $(all)\n"), "'it'\\''s $(all)\u{fffd}'");
    }
}
