//! Submit tasks to tds and receive their results.
