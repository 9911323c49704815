//! Metrics, diagnosis and the web page of tds.
