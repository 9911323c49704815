//! The benchmarks and the demo of tds.
