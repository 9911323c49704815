//! How the domains share a table that has a cap.

/// A domain may always have this many entries.
const FEW: usize = 8;

/// Whether a domain with `own` of the `total` entries may add one. Each leaves a fifth of what the
/// others have left, so one that floods the table never takes the last of it.
pub(crate) fn has_room(own: usize, total: usize, cap: usize) -> bool {
    own < FEW || own < 4 * cap.saturating_sub(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floods_leave_room_for_the_next_domain() {
        let mut total = 0;
        let floods = [(); 3].map(|()| {
            let own = (0..).find(|&own| !has_room(own, total + own, 10_000)).unwrap();
            total += own;
            own
        });
        assert_eq!(floods, [8000, 1600, 320]);
    }
}
