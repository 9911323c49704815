//! How far away the broker is.

use std::time::Duration;

/// A sender that packs what waits can afford a message this often.
const MESSAGE_EVERY: Duration = Duration::from_millis(2);
const MOST_IN_TRANSIT: usize = 16;

/// It goes by the fastest confirm, because the others also tell how busy the broker is, and a busy
/// broker should get fewer messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distance {
    fastest_confirm: Option<Duration>,
}

impl Distance {
    pub fn note_confirm(&mut self, took: Duration) {
        self.fastest_confirm = Some(self.fastest_confirm.map_or(took, |fastest| fastest.min(took)));
    }

    /// How many more unconfirmed messages than beside the broker keep the network from delaying a sender.
    pub fn messages_in_transit(self) -> usize {
        let round_trip = self.fastest_confirm.unwrap_or_default();
        (round_trip.div_duration_f64(MESSAGE_EVERY) as usize).min(MOST_IN_TRANSIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distant_broker_widens_a_window_and_a_busy_one_does_not() {
        let after = |confirms_ms: &[u64]| {
            let mut distance = Distance::default();
            confirms_ms.iter().for_each(|&ms| distance.note_confirm(Duration::from_millis(ms)));
            distance.messages_in_transit()
        };
        assert_eq!([&[][..], &[1, 80], &[9, 6, 80], &[5000]].map(after), [0, 0, 3, 16]);
    }
}
