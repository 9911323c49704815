//! What an operator asks of a pool's owner.

use std::{sync::Arc, time::Duration};

use axum::Json;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tds_amqp::Console;
use tds_operate::owner;
use tds_wire::{
    control::{self, Command, FromAnswer, ShownSettings},
    report::{Overview, PoolReport},
};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{InPool, OnlyDomain, Routes};
use crate::{
    extract::{Path, Query},
    login::Login,
    names,
    problem::Result,
    sign_in::Caller,
};

/// How long the status waits for a pool that is changing owner.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(status))
        .routes(routes!(settings))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(purge))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Scope {
    #[param(schema_with = names::only_pool_schema)]
    pool: Option<String>,
    #[param(schema_with = names::only_domain_schema)]
    domain: Option<String>,
    /// List the usage of every domain.
    usage: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Covered {
    /// The waiting and delayed tasks that it covers.
    tasks: u64,
}

/// Show queues, workers, domains and bottlenecks
#[utoipa::path(
    get, path = "/status", tag = "pools", params(Scope),
    responses((status = OK, description = "What `tds status --json` prints, which includes the verdicts of `tds doctor`.", body = Object)),
)]
async fn status(Caller(login): Caller, Query(scope): Query<Scope>) -> Result<Json<Overview>> {
    let pool = names::maybe(scope.pool.as_deref(), names::pool)?;
    let domain = names::maybe(scope.domain.as_deref(), names::domain)?;
    let _call = login.operations.take(1)?;
    let mut reader = login.overviews.lock().await;
    Ok(Json(
        reader.status(pool.as_ref(), domain.as_ref(), scope.usage == Some(true), PATIENCE).await?,
    ))
}

/// Show the settings in force
#[utoipa::path(
    get, path = "/pools/{pool}/settings", tag = "pools", params(InPool, OnlyDomain),
    responses((status = OK, description = "What `tds config show --json` prints.", body = Object)),
)]
async fn settings(
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(only): Query<OnlyDomain>,
) -> Result<Json<Value>> {
    let ShownSettings(shown) = ask(&login, Command::ShowConfig, &pool, &only).await?;
    Ok(Json(shown))
}

/// Start no more tasks of a pool or a domain
#[utoipa::path(
    post, path = "/pools/{pool}/pause", tag = "pools", params(InPool, OnlyDomain),
    responses((status = OK, description = "The pause is durable.", body = Covered)),
)]
async fn pause(
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(only): Query<OnlyDomain>,
) -> Result<Json<Covered>> {
    carry_out(&login, Command::Pause, &pool, &only).await
}

/// End a pause, and lift holds
///
/// A pool's pause and a domain's are separate.
#[utoipa::path(
    post, path = "/pools/{pool}/resume", tag = "pools", params(InPool, OnlyDomain),
    responses((status = OK, description = "It has ended.", body = Covered)),
)]
async fn resume(
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(only): Query<OnlyDomain>,
) -> Result<Json<Covered>> {
    carry_out(&login, Command::Resume, &pool, &only).await
}

/// Cancel every waiting and delayed task of a pool or a domain
///
/// They are kept as dead letters.
#[utoipa::path(
    post, path = "/pools/{pool}/purge", tag = "pools", params(InPool, OnlyDomain),
    responses((status = OK, description = "The purge is durable.", body = Covered)),
)]
async fn purge(
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(only): Query<OnlyDomain>,
) -> Result<Json<Covered>> {
    if ask::<Box<PoolReport>>(&login, Command::Status, &pool, &only).await?.status.unread > 0 {
        let pool = names::pool(&pool.pool)?;
        login.operate(async move |it| Ok(owner::has_read_all(&it, &pool).await?)).await?;
    }
    carry_out(&login, Command::Purge, &pool, &only).await
}

async fn carry_out(
    login: &Arc<Login>,
    command: Command,
    pool: &InPool,
    only: &OnlyDomain,
) -> Result<Json<Covered>> {
    let control::Covered { tasks } = ask(login, command, pool, only).await?;
    Ok(Json(Covered { tasks }))
}

async fn ask<T: FromAnswer + Send + 'static>(
    login: &Arc<Login>,
    command: Command,
    pool: &InPool,
    only: &OnlyDomain,
) -> Result<T> {
    let pool = names::pool(&pool.pool)?;
    let domain = names::maybe(only.domain.as_deref(), names::domain)?;
    let user = login.user.clone();
    let asking = login.operate(async move |connection| {
        let mut console = Console::open(&connection).await?;
        let answer = console.ask_owner(command.clone(), &pool, domain.as_ref()).await?;
        // It is logged here, where a caller that hangs up cannot prevent it.
        if matches!(command, Command::Pause | Command::Resume | Command::Purge) {
            let domain = domain.as_deref();
            tracing::info!(?user, ?command, %pool, domain, "carried out a command over HTTP");
        }
        Ok(answer)
    });
    asking.await
}
