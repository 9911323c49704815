//! Stored schedules.

use axum::{Json, body::Body, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tds_client::{ListedSchedule, Page, ScheduleDefinition, ScheduleFilter};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Changed, InDomain, Routes};
use crate::{
    extract::{self, NoQuery, Path, Query},
    names,
    problem::{Problem, Result},
    sign_in::Caller,
};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_schedules))
        .routes(routes!(set_schedule, delete_schedule))
        .routes(routes!(run_schedule))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Named {
    #[param(schema_with = names::schedule_schema)]
    name: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    #[param(schema_with = names::only_pool_schema)]
    pool: Option<String>,
    #[param(schema_with = names::only_domain_schema)]
    domain: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
}

/// The keys of a schedule's table in the configuration, but for `pool` and `domain`.
#[derive(Deserialize, ToSchema)]
#[schema(value_type = Object, examples(json!({"cron": "0 7 * * MON-FRI", "timezone": "UTC"})))]
struct Schedule(Map<String, Value>);

#[derive(Serialize, ToSchema)]
struct Schedules {
    /// Each has its `definition`, `is_stored`, its `next` and `last` tick, and that one's `result`.
    #[schema(value_type = Vec<Object>)]
    schedules: Vec<ListedSchedule>,
    /// The `after` of the rest, if there is more.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Started {
    schedule: String,
}

/// List schedules, the file's too
#[utoipa::path(
    get, path = "/schedules", tag = "schedules", params(Filter),
    responses((status = OK, description = "One page, in the order of their domains and names.", body = Schedules)),
)]
async fn list_schedules(
    Caller(login): Caller,
    Query(Filter { pool, domain, after }): Query<Filter>,
) -> Result<Json<Schedules>> {
    names::maybe(pool.as_deref(), names::pool)?;
    names::maybe(domain.as_deref(), names::domain)?;
    let (operator, _call) = login.operator().await?;
    let filter = ScheduleFilter { name: None, pool, domain };
    let Page { items: schedules, next } = operator.schedules_page(&filter, after).await?;
    Ok(Json(Schedules { schedules, next }))
}

/// Store a schedule
///
/// It takes the place of the domain's schedule with that name.
#[utoipa::path(
    put, path = "/pools/{pool}/domains/{domain}/schedules/{name}", tag = "schedules",
    params(InDomain, Named), request_body = Schedule,
    responses(
        (status = OK, description = "It is durable.", body = Changed),
        (status = CONFLICT, description = "The dispatcher's configuration allows no such key or value.", body = Problem),
    ),
)]
async fn set_schedule(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    Path(Named { name }): Path<Named>,
    _: Query<NoQuery>,
    body: Body,
) -> Result<Json<Changed>> {
    let ((pool, domain), name) = (place.read()?, names::schedule(&name)?);
    let Schedule(keys) = extract::json(body, &login.memory).await?;
    super::refuse_keys(&keys, &["name", "pool", "domain"])?;
    let schedule = ScheduleDefinition { keys, ..ScheduleDefinition::new(&name, &pool, &domain) };
    let (operator, _call) = login.operator().await?;
    Ok(Json(operator.set_schedule(schedule).await?.into()))
}

/// Remove a stored schedule
#[utoipa::path(
    delete, path = "/pools/{pool}/domains/{domain}/schedules/{name}", tag = "schedules",
    params(InDomain, Named),
    responses(
        (status = OK, description = "It is gone.", body = Changed),
        (status = CONFLICT, description = "It is in the configuration file.", body = Problem),
    ),
)]
async fn delete_schedule(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    Path(Named { name }): Path<Named>,
    _: Query<NoQuery>,
) -> Result<Json<Changed>> {
    let which = one_schedule(place, name)?;
    let (operator, _call) = login.operator().await?;
    operator.delete_schedule(which).await?;
    Ok(Json(Changed { changed: true, pool_exists: true }))
}

/// Submit a schedule's task now
#[utoipa::path(
    post, path = "/pools/{pool}/domains/{domain}/schedules/{name}/run", tag = "schedules",
    params(InDomain, Named),
    responses((status = ACCEPTED, description = "Its pool has the task.", body = Started)),
)]
async fn run_schedule(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    Path(Named { name }): Path<Named>,
    _: Query<NoQuery>,
) -> Result<(StatusCode, Json<Started>)> {
    let which = one_schedule(place, name.clone())?;
    let (operator, _call) = login.operator().await?;
    operator.run_schedule(which.clone()).await?;
    tracing::info!(user = ?login.user, ?which, "ran a schedule over HTTP");
    Ok((StatusCode::ACCEPTED, Json(Started { schedule: name })))
}

fn one_schedule(place: InDomain, name: String) -> Result<ScheduleFilter> {
    place.read().and(names::schedule(&name))?;
    Ok(ScheduleFilter { name: Some(name), pool: Some(place.pool), domain: Some(place.domain) })
}
