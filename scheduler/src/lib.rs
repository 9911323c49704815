//! Fairness, limits and credit for tds, with no I/O and no clock.
