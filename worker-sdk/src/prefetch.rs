//! How many packs a worker takes from one pool's queue. It does no I/O, and reads no clock.
//!
//! A finished pack counts against the prefetch until its outcomes are confirmed and its
//! acknowledgement has brought the next. So the prefetch is the slots, and a spare part that covers
//! that time. The spare part grows with short tasks and a distant broker. It shrinks again when
//! tasks wait so long that they are handed back, since another worker might have run them.

use std::time::Duration;

use tokio::time::Instant;

/// Each decision rests on at least this much time.
const PERIOD: Duration = Duration::from_millis(100);
/// The outcomes and the acknowledgement each take about one confirm's time; the rest is for jitter.
const CONFIRMS_TO_COVER: u32 = 4;
/// Even doubled, this is less than a task waits before it is handed back.
const LONGEST_COVER: Duration = Duration::from_millis(20);

pub(crate) struct Prefetch {
    slots: usize,
    spare: usize,
    period: Period,
}

struct Period {
    began: Instant,
    packs: usize,
    confirms: u32,
    confirm_time: Duration,
    handed_back: bool,
}

/// Outcomes that the broker has confirmed.
pub(crate) struct Confirmed {
    pub(crate) took: Duration,
    /// The packs that these were the last outcomes of.
    pub(crate) packs: usize,
    pub(crate) handed_back: bool,
}

impl Period {
    fn new(began: Instant) -> Self {
        Self { began, packs: 0, confirms: 0, confirm_time: Duration::ZERO, handed_back: false }
    }
}

impl Prefetch {
    pub(crate) fn new(slots: usize, now: Instant) -> Self {
        Self { slots, spare: least_spare(slots), period: Period::new(now) }
    }

    pub(crate) fn get(&self) -> u16 {
        u16::try_from(self.slots + self.spare).unwrap_or(u16::MAX)
    }

    pub(crate) fn note(&mut self, confirmed: Confirmed, now: Instant) {
        let period = &mut self.period;
        period.packs += if confirmed.handed_back { 0 } else { confirmed.packs };
        period.confirms += 1;
        period.confirm_time += confirmed.took;
        period.handed_back |= confirmed.handed_back;
        let length = now.duration_since(period.began);
        if length < PERIOD {
            return;
        }
        let cover = (period.confirm_time / period.confirms * CONFIRMS_TO_COVER).min(LONGEST_COVER);
        let needed = (period.packs as f64 * cover.div_duration_f64(length)).round() as usize;
        // A change takes a new consumer, so it leaves room for the need to double.
        if period.handed_back {
            self.spare = self.spare.min((2 * needed).max(least_spare(self.slots)));
        } else if needed > self.spare {
            self.spare = 2 * needed;
        }
        *period = Period::new(now);
    }
}

fn least_spare(slots: usize) -> usize {
    slots.div_ceil(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A second in which a pack ends every `every_us`, and each confirm takes `confirm_ms`.
    fn after(prefetch: &mut Prefetch, every_us: u64, confirm_ms: u64, handed_back: bool) -> u16 {
        let began = prefetch.period.began;
        for pack in 1..=1_000_000 / every_us {
            let confirmed =
                Confirmed { took: Duration::from_millis(confirm_ms), packs: 1, handed_back };
            prefetch.note(confirmed, began + Duration::from_micros(pack * every_us));
        }
        prefetch.get()
    }

    #[test]
    fn long_tasks_keep_a_quarter_more_than_the_slots() {
        assert_eq!(after(&mut Prefetch::new(16, Instant::now()), 10_000, 2, false), 20);
    }

    #[test]
    fn it_grows_with_the_pace_and_the_round_trip_and_shrinks_when_tasks_are_handed_back() {
        let mut prefetch = Prefetch::new(16, Instant::now());
        assert_eq!(after(&mut prefetch, 200, 1, false), 16 + 40);
        assert_eq!(after(&mut prefetch, 200, 500, false), 16 + 200);
        assert_eq!(after(&mut prefetch, 100_000, 1, false), 16 + 200);
        assert_eq!(after(&mut prefetch, 200, 1, true), 20);
    }
}
