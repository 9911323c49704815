//! The names in an operator's question.

use tds_wire::{DomainName, Name, stored::Refusal};

pub(super) fn refusal(reason: impl ToString) -> Refusal {
    Refusal { index: 0, reason: reason.to_string(), is_missing: false }
}

pub(super) fn domain_and_pool(
    domain: &str,
    pool: Option<&str>,
) -> Result<(DomainName, Option<Name>), Refusal> {
    let domain = DomainName::new(domain).map_err(|it| refusal(format!("the domain {it}")))?;
    let pool = pool.map(Name::new).transpose().map_err(|it| refusal(format!("the pool {it}")))?;
    if pool.as_ref().is_some_and(Name::is_unrouted_pool) {
        return Err(refusal("the pool name _unrouted is reserved"));
    }
    Ok((domain, pool))
}
