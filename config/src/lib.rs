//! The configuration file of tds.
