//! The searchable task archive of tds.
