//! The configuration file of tds.

mod settings;

pub use settings::*;
