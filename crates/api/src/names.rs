//! The names of pools, domains, schedules and tasks in a path or a query, and their schemas.

use tds_wire::{DomainName, Name};
use utoipa::openapi::{ObjectBuilder, Type};

use crate::problem::{Problem, Result};

const LONGEST_DOMAIN: usize = 128;
const LONGEST_ID: usize = 255;

pub(crate) fn pool(text: &str) -> Result<Name> {
    Name::new(text).map_err(|cause| Problem::invalid(format!("the pool {cause}")))
}

pub(crate) fn domain(text: &str) -> Result<DomainName> {
    named_like_a_domain("domain", text)
}

pub(crate) fn schedule(text: &str) -> Result<DomainName> {
    named_like_a_domain("schedule", text)
}

fn named_like_a_domain(noun: &str, text: &str) -> Result<DomainName> {
    DomainName::new(text)
        .map_err(|cause| refusal(text, LONGEST_DOMAIN, format!("the {noun} {cause}")))
}

pub(crate) fn id(text: &str) -> Result<&str> {
    let reason = || format!("a task's id has 1 to {LONGEST_ID} bytes, and no NUL");
    let is_valid = (1..=LONGEST_ID).contains(&text.len()) && !text.contains('\0');
    is_valid.then_some(text).ok_or_else(|| refusal(text, LONGEST_ID, reason()))
}

/// A schema counts characters. So a name that has only too many bytes is a valid way to ask for
/// something that cannot exist.
fn refusal(text: &str, longest: usize, reason: String) -> Problem {
    if text.len() > longest && text.chars().count() <= longest {
        Problem::missing(reason)
    } else {
        Problem::invalid(reason)
    }
}

pub(crate) fn maybe<T>(text: Option<&str>, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
    text.map(read).transpose()
}

pub(crate) fn text_schema(longest: usize) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).min_length(Some(1)).max_length(Some(longest))
}

pub(crate) fn pool_schema() -> ObjectBuilder {
    text_schema(64).pattern(Some("^[A-Za-z0-9_:@-]+$")).examples(["render"])
}

pub(crate) fn domain_schema() -> ObjectBuilder {
    text_schema(LONGEST_DOMAIN).pattern(Some(r"^[^\x00-\x1f\x7f-\x9f]+$")).examples(["acme"])
}

pub(crate) fn schedule_schema() -> ObjectBuilder {
    domain_schema().examples(["digest"])
}

pub(crate) fn only_pool_schema() -> ObjectBuilder {
    pool_schema().description(Some("Only this pool."))
}

pub(crate) fn only_domain_schema() -> ObjectBuilder {
    domain_schema().description(Some("Only this domain."))
}

pub(crate) fn id_schema() -> ObjectBuilder {
    text_schema(LONGEST_ID).pattern(Some(r"^[^\x00]+$"))
}
