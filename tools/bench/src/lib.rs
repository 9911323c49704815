//! The benchmarks and the demo of tds.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`trial`] | The broker, a clean place on it for each trial, and child processes |
//! | [`load`] | Clients and workers, for tds and for plain RabbitMQ |
//! | [`scenario`] | One file for each `tds bench` command |
//! | [`report`] | Rows, targets and medians |
//! | [`demo`] | Three tenants, live |
//!
//! A scenario is a function that measures once and returns its rows. To add one, write that file
//! and name it in [`scenario::Scenario`].

pub mod demo;
pub mod load;
pub mod report;
pub mod scenario;
pub mod statistics;
pub mod trial;
