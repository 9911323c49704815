//! The module `tds._native`: the Rust SDKs, for the Python package in `python/tds`.
//!
//! The SDKs run on one thread of their own, which never takes the interpreter lock. So heartbeats
//! go on whatever Python does, and neither a fork nor the interpreter's exit finds that thread inside
//! Python. Each call that has to wait returns a `Pending`, and Python chooses how to wait for it.

// `cargo test --lib` would build a program from it, which has no Python to link to.
#![cfg(not(test))]

mod attempt;
mod broker;
mod client;
mod connection;
mod errors;
mod logs;
mod lookup;
mod names;
mod operator;
mod pending;
mod results;
mod runtime;
mod stream;
mod template;
mod values;
mod worker;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        attempt::{Attempt, check_checkpoint, check_cost, check_hold},
        client::{Client, sends_ended, unconfirmed_tasks},
        errors::begin_exit,
        lookup::Lookup,
        names::{check_domain, check_pool, routing_key},
        operator::Operator,
        pending::{Bell, Pending, log_arrival, take_log},
        results::{Handle, Receipt},
        stream::{Received, Stream},
        template::{Template, option_names, task_headers},
        values::seconds,
        worker::{Worker, die_with_parent},
    };

    #[pymodule_export]
    const MAX_BODY: usize = tds_wire::MAX_BODY;
    #[pymodule_export]
    const MAX_DELAY_MS: u64 = tds_wire::MAX_DELAY_MS;
    #[pymodule_export]
    const MAX_ERROR: usize = tds_wire::record::MAX_ERROR;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
