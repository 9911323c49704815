//! How domains share the stream.
//!
//! The stream goes round: in each *lap*, all that it held expires. A flood makes the laps short, so
//! the owner writes other domains' expiring records again. Each domain has a share of that.

use foldhash::HashMap;

use super::LIVE_BYTES;
use crate::share;

const LAP: usize = LIVE_BYTES as usize;
/// What may be written again in one lap. The rest of the lap, at least a third, is for new records.
const UNFINISHED_PER_LAP: usize = LAP / 12 * 7;
const FINISHED_PER_LAP: usize = LAP / 12;
/// A domain that has written more in this lap and the last is heavy.
const LIGHT: usize = LAP / 64;
/// A full table forgets the domains that have written little. Fewer than half can have written more.
const MAX_DOMAINS: usize = 8192;
const LITTLE: usize = 4 * LAP / MAX_DOMAINS;

#[derive(Debug, Default)]
pub(super) struct Shares {
    domains: HashMap<String, Usage>,
    all: Usage,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    written: usize,
    written_last_lap: usize,
    /// Of the records that were written again in this lap.
    unfinished: usize,
    finished: usize,
}

impl Shares {
    pub(super) fn is_light(&self, domain: &str) -> bool {
        self.domains.get(domain).is_none_or(|it| it.written + it.written_last_lap <= LIGHT)
    }

    pub(super) fn count_written(&mut self, domain: &str, bytes: usize) {
        self.change(domain, |usage| usage.written += bytes);
        if self.all.written >= LAP {
            let next = |it: Usage| Usage { written_last_lap: it.written, ..Usage::default() };
            self.domains.values_mut().for_each(|usage| *usage = next(*usage));
            self.domains.retain(|_, usage| usage.written_last_lap > 0);
            self.all = next(self.all);
        }
    }

    /// Whether the domain may have an expiring record of this size written again. If so, it is counted.
    pub(super) fn renew(&mut self, domain: &str, bytes: usize, is_finished: bool) -> bool {
        let own = self.domains.get(domain).copied().unwrap_or_default();
        let has_room = match is_finished {
            true => {
                self.is_light(domain)
                    && share::has_room(
                        own.finished + bytes,
                        self.all.finished + bytes,
                        FINISHED_PER_LAP,
                    )
            }
            false => share::has_room(
                own.unfinished + bytes,
                self.all.unfinished + bytes,
                UNFINISHED_PER_LAP,
            ),
        };
        if has_room {
            self.change(domain, |it| {
                *(if is_finished { &mut it.finished } else { &mut it.unfinished }) += bytes;
            });
        }
        has_room
    }

    fn change(&mut self, domain: &str, change: impl Fn(&mut Usage)) {
        change(&mut self.all);
        if let Some(usage) = self.domains.get_mut(domain) {
            return change(usage);
        }
        if self.domains.len() >= MAX_DOMAINS {
            self.domains.retain(|_, usage| usage.written + usage.written_last_lap > LITTLE);
        }
        change(self.domains.entry(domain.to_owned()).or_default());
    }

    pub(super) fn check(&self) {
        assert!(self.domains.len() <= MAX_DOMAINS);
        assert!(self.all.unfinished <= UNFINISHED_PER_LAP && self.all.finished <= FINISHED_PER_LAP);
    }
}
