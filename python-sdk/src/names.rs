//! The checks on domains and pools, for Python code that meets a name before an SDK does.

use pyo3::prelude::*;
use tds_client::Request;
use tds_wire::{Action, DomainName, Name, Route};

use crate::{
    errors::{self, invalid},
    values,
};

fn domain_name(name: &Bound<'_, PyAny>) -> PyResult<DomainName> {
    DomainName::new(&values::text("a domain", name)?)
        .map_err(|cause| invalid(format!("the domain {cause}")))
}

#[pyfunction]
pub(crate) fn check_domain(name: &Bound<'_, PyAny>) -> PyResult<()> {
    domain_name(name).map(drop)
}

#[pyfunction]
pub(crate) fn check_pool(name: &str) -> PyResult<()> {
    Request::raw(name, "").check().map_err(errors::of_client)
}

/// The key on the exchange `tds.tasks`. `action` is a priority, or `cancel`.
#[pyfunction]
pub(crate) fn routing_key(domain: &Bound<'_, PyAny>, pool: &str, action: &str) -> PyResult<String> {
    check_pool(pool)?;
    let action = match action {
        "cancel" => Action::Cancel,
        priority => Action::Submit(priority.parse().map_err(invalid)?),
    };
    let route =
        Route { domain: domain_name(domain)?, pool: Name::new(pool).map_err(invalid)?, action };
    route.to_key().map_err(invalid)
}
