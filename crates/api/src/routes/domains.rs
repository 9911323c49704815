//! The settings that are stored for domains, and the plans.

use axum::{Json, body::Body};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tds_client::{DomainChange, DomainReport, Page};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Changed, Routes};
use crate::{
    extract::{self, NoQuery, Path, Query},
    login::Login,
    names,
    problem::{Problem, Result},
    sign_in::Caller,
};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_domains))
        .routes(routes!(show_domain, change_domain, replace_domain))
        .routes(routes!(list_plans))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct OfDomain {
    #[param(schema_with = names::domain_schema)]
    domain: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct OnlyPool {
    #[param(schema_with = names::only_pool_schema)]
    pool: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct After {
    /// The `next` of the page before.
    after: Option<String>,
}

/// The keys of a domain's table in the configuration, `plan` among them, with the file's values.
#[derive(Deserialize, ToSchema)]
#[schema(value_type = Object, examples(json!({"weight": 2, "rate_limit": "5/s"})))]
struct Settings(Map<String, Value>);

#[derive(Serialize, ToSchema)]
struct StoredDomains {
    /// Each has `domain`, `pool` if it is for one pool, and the stored keys.
    #[schema(value_type = Vec<Object>)]
    domains: Vec<DomainChange>,
    /// The `after` of the rest, if there is more.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Plans {
    plans: Vec<String>,
}

/// List the domains that have stored settings
#[utoipa::path(
    get, path = "/domains", tag = "domains", params(After),
    responses((status = OK, description = "One page, in the order of the domains.", body = StoredDomains)),
)]
async fn list_domains(
    Caller(login): Caller,
    Query(After { after }): Query<After>,
) -> Result<Json<StoredDomains>> {
    let (operator, _call) = login.operator().await?;
    let Page { items: domains, next } = operator.domains_page(after).await?;
    Ok(Json(StoredDomains { domains, next }))
}

/// Show a domain's settings, and where each comes from
#[utoipa::path(
    get, path = "/domains/{domain}/settings", tag = "domains", params(OfDomain, OnlyPool),
    responses((status = OK, description = "What `tds domain show --json` prints.", body = Object)),
)]
async fn show_domain(
    Caller(login): Caller,
    Path(of): Path<OfDomain>,
    Query(only): Query<OnlyPool>,
) -> Result<Json<DomainReport>> {
    let DomainChange { domain, pool, .. } = place(&of, &only)?;
    let (operator, _call) = login.operator().await?;
    Ok(Json(operator.show_domain(&domain, pool.as_deref()).await?))
}

/// Store some of a domain's settings
///
/// A null removes its key, so that the file or the plan decides again.
#[utoipa::path(
    patch, path = "/domains/{domain}/settings", tag = "domains", params(OfDomain, OnlyPool),
    request_body = Settings,
    responses(
        (status = OK, description = "They are durable, and act within a second.", body = Changed),
        (status = CONFLICT, description = "The dispatcher's configuration allows no such key, value or plan.", body = Problem),
    ),
)]
async fn change_domain(
    Caller(login): Caller,
    Path(of): Path<OfDomain>,
    Query(only): Query<OnlyPool>,
    body: Body,
) -> Result<Json<Changed>> {
    store(&login, place(&of, &only)?, body).await
}

/// Replace all of a domain's stored settings
///
/// An empty object removes them: those for the pool, or with no pool named those for every pool.
#[utoipa::path(
    put, path = "/domains/{domain}/settings", tag = "domains", params(OfDomain, OnlyPool),
    request_body = Settings,
    responses(
        (status = OK, description = "They are durable, and act within a second.", body = Changed),
        (status = CONFLICT, description = "The dispatcher's configuration allows no such key, value or plan.", body = Problem),
    ),
)]
async fn replace_domain(
    Caller(login): Caller,
    Path(of): Path<OfDomain>,
    Query(only): Query<OnlyPool>,
    body: Body,
) -> Result<Json<Changed>> {
    store(&login, place(&of, &only)?.clear(), body).await
}

/// List the plans of the configuration
#[utoipa::path(
    get, path = "/plans", tag = "domains",
    responses((status = OK, description = "Their names.", body = Plans)),
)]
async fn list_plans(Caller(login): Caller, _: Query<NoQuery>) -> Result<Json<Plans>> {
    let (operator, _call) = login.operator().await?;
    Ok(Json(Plans { plans: operator.list_plans().await? }))
}

/// A change of that domain that does nothing yet.
fn place(of: &OfDomain, only: &OnlyPool) -> Result<DomainChange> {
    let pool = names::maybe(only.pool.as_deref(), names::pool)?.map(|pool| pool.to_string());
    Ok(DomainChange { pool, ..DomainChange::new(names::domain(&of.domain)?.as_str()) })
}

async fn store(login: &Login, change: DomainChange, body: Body) -> Result<Json<Changed>> {
    let Settings(settings) = extract::json(body, &login.memory).await?;
    super::refuse_keys(&settings, &["domain", "pool", "clear"])?;
    let (operator, _call) = login.operator().await?;
    Ok(Json(operator.change_domain(DomainChange { settings, ..change }).await?.into()))
}
