//! The logic of one tds pool, as a state machine with no I/O.
