//! A hold: nothing starts until it ends, and then starts come ever closer together.
//!
//! Whoever asked for the hold may not have recovered. If so, the first few tasks find that out,
//! and renew the hold before the backlog has rushed in.

use crate::{MILLISECOND, Micros, SECOND};

/// The gap after the first start. It halves each time that this much has passed.
const FIRST_GAP: Micros = 250 * MILLISECOND;
const EASING: Micros = 3 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    until: Micros,
    next_start: Micros,
}

impl Hold {
    pub fn until(until: Micros) -> Self {
        Self { until, next_start: 0 }
    }

    /// Returns whether that makes it longer.
    pub fn extend(&mut self, until: Micros) -> bool {
        let is_longer = until > self.until;
        self.until = self.until.max(until);
        is_longer
    }

    /// Ends it now, as gently as ever. Returns whether it was in force.
    pub fn lift(&mut self, now: Micros) -> bool {
        let was_in_force = self.until > now;
        self.until = self.until.min(now);
        was_in_force
    }

    /// When it lets the next task start, if that is after `now`.
    pub fn holds_until(&self, now: Micros) -> Option<Micros> {
        Some(self.until.max(self.next_start)).filter(|&moment| moment > now)
    }

    /// How much longer it lets nothing start.
    pub fn remaining(&self, now: Micros) -> Option<Micros> {
        self.until.checked_sub(now).filter(|&time| time > 0)
    }

    /// Its end, unless that is so long ago that it has no effect any more.
    pub fn end(&self, now: Micros) -> Option<Micros> {
        (self.until > 0 && now < self.until.saturating_add(EASING)).then_some(self.until)
    }

    pub fn count_start(&mut self, now: Micros) {
        if let Some(end) = self.end(now) {
            let halvings = now.saturating_sub(end) as f64 / FIRST_GAP as f64;
            self.next_start = now + (FIRST_GAP as f64 / halvings.exp2()) as Micros;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_starts_slowly_after_a_hold_and_at_full_speed_a_few_seconds_later() {
        let (mut hold, mut now, mut starts) = (Hold::until(10 * SECOND), 0, Vec::new());
        while hold.end(now).is_some() {
            now = hold.holds_until(now).unwrap_or(now + 1);
            hold.count_start(now);
            starts.push(now - 10 * SECOND);
        }
        let within = |time| starts.iter().filter(|&&start| start < time).count();
        assert_eq!([within(1), within(SECOND / 4), within(SECOND / 2)], [1, 1, 4]);
        assert!(within(3 * SECOND) > 1000 && hold.holds_until(now + MILLISECOND).is_none());
    }

    #[test]
    fn a_shorter_hold_does_not_end_a_longer_one_and_lifting_does() {
        let mut hold = Hold::default();
        assert_eq!([hold.extend(9 * SECOND), hold.extend(2 * SECOND)], [true, false]);
        assert_eq!(hold.remaining(SECOND), Some(8 * SECOND));
        assert_eq!([hold.lift(SECOND), hold.lift(SECOND)], [true, false]);
        assert_eq!(hold.holds_until(SECOND), None);
    }
}
