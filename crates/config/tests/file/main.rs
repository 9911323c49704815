//! The configuration file and the Conductor import, through the public API.

mod archive;
mod conductor;
mod manual;
mod mutations;
mod refusals;
mod reload;
mod secrets;
mod sections;
mod settings;

use std::time::Duration;

use tds_config::{Config, PoolSettings};
use tds_wire::Name;

const EVERY_KEY: &str = include_str!("every_key.toml");

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
fn config(text: &str) -> Config {
    Config::parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// The pool `p` of this file.
#[track_caller]
fn pool(text: &str) -> PoolSettings {
    config(text).pool(&name("p"))
}

/// Each case is a file, and a part of the one line that refuses it.
#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let error = Config::parse(text).expect_err(text).to_string();
        assert!(error.contains(expected), "{text}\ngave: {error}\nlacks: {expected}");
        assert!(!error.contains(char::is_control), "{error:?}");
    }
}
