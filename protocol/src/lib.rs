//! The names, records and broker access that the parts of tds share.

mod name;

pub use name::{InvalidName, Name};
