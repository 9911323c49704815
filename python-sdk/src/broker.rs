//! Where the broker is.

use pyo3::prelude::*;
use tds_wire::{BrokerUrls, secret::Source};

use crate::errors::invalid;

/// With none given, it is the one in the file that `TDS_BROKER_FILE` names, or else this host.
pub(crate) fn urls(given: Option<&str>) -> PyResult<BrokerUrls> {
    match (given, Source::of_variable("TDS_BROKER")) {
        (None, Some(Source::File(path))) => BrokerUrls::from_file(path).map_err(invalid),
        _ => given.unwrap_or(BrokerUrls::LOCAL).parse().map_err(invalid),
    }
}
