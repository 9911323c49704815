//! Listing, grouping, replaying and dropping a pool's dead letters.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tds_operate::dead::{self, DeadLetters, Selection};
use tds_wire::record::Finished;
use tokio::task::spawn_blocking;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{InPool, Routes};
use crate::{
    Api,
    extract::{Path, Query},
    login::Login,
    names,
    problem::{Problem, Result},
    sign_in::Caller,
};

const USUAL_LETTERS: usize = 100;
const MOST_LETTERS: usize = 1000;
/// A list ends with the letter that passes this many bytes.
const LIST_BYTES: usize = 2 << 20;
const MOST_ERRORS: usize = 1000;
const DOMAINS_PER_ERROR: usize = 5;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_dead_letters))
        .routes(routes!(group_dead_letters))
        .routes(routes!(replay_dead_letters))
        .routes(routes!(drop_dead_letters))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    #[param(schema_with = names::only_domain_schema)]
    domain: Option<String>,
    /// Only those of the tasks with this id.
    id: Option<String>,
    /// Only that of the task with this uid.
    uid: Option<String>,
    /// Only those with exactly this error.
    error: Option<String>,
}

/// A filter, and a part of what it finds.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Part {
    #[param(ignore)]
    domain: Option<String>,
    #[param(ignore)]
    id: Option<String>,
    #[param(ignore)]
    uid: Option<String>,
    #[param(ignore)]
    error: Option<String>,
    /// How many to pass over.
    #[param(format = Int64, maximum = 4294967295.0)]
    offset: Option<u32>,
    /// The most to list. Fewer come if they are large.
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Letters {
    /// How many match.
    total: usize,
    /// Each is as `tds dead list --json` prints it. The oldest is first.
    #[schema(value_type = Vec<Object>)]
    letters: Vec<Value>,
    /// The `offset` of the rest, if there is more.
    next_offset: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct Errors {
    /// How many letters match.
    total: usize,
    /// The most common is first.
    errors: Vec<ErrorGroup>,
    /// Letters that are in no group, because there are too many different errors.
    others: usize,
}

#[derive(Serialize, ToSchema)]
struct ErrorGroup {
    error: String,
    count: usize,
    /// Of the newest of its letters.
    status: String,
    /// When the oldest and the newest ended, in RFC 3339.
    first: String,
    last: String,
    /// Up to five of the domains that have it.
    domains: BTreeSet<String>,
}

#[derive(Serialize, ToSchema)]
struct Replayed {
    replayed: u64,
    /// Those that cannot be replayed, and stay.
    left: Vec<Left>,
}

#[derive(Serialize, ToSchema)]
struct Left {
    count: u64,
    /// It completes "dead letters …".
    reason: String,
}

#[derive(Serialize, ToSchema)]
struct Dropped {
    dropped: u64,
}

/// List dead letters
#[utoipa::path(
    get, path = "/pools/{pool}/dead-letters", tag = "dead letters", params(InPool, Filter, Part),
    responses((status = OK, description = "Nothing has changed.", body = Letters)),
)]
async fn list_dead_letters(
    State(api): State<Arc<Api>>,
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(Part { domain, id, uid, error, offset, limit }): Query<Part>,
) -> Result<Json<Letters>> {
    let offset = offset.unwrap_or(0) as usize;
    let limit = limit.map_or(USUAL_LETTERS, |limit| limit as usize);
    if !(1..=MOST_LETTERS).contains(&limit) {
        return Err(Problem::invalid(format!("limit must be from 1 to {MOST_LETTERS}")));
    }
    let filter = Filter { domain, id, uid, error };
    with_letters(&api, &login, &pool, filter, async move |found| {
        let all = found.list().await?;
        Ok(spawn_blocking(move || part_of(all, offset, limit)).await??)
    })
    .await
}

/// Group dead letters by their error
#[utoipa::path(
    get, path = "/pools/{pool}/dead-letters/errors", tag = "dead letters", params(InPool, Filter),
    responses((status = OK, description = "Nothing has changed.", body = Errors)),
)]
async fn group_dead_letters(
    State(api): State<Arc<Api>>,
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(filter): Query<Filter>,
) -> Result<Json<Errors>> {
    with_letters(&api, &login, &pool, filter, async |found| {
        let all = found.list().await?;
        Ok(spawn_blocking(|| by_error(all)).await??)
    })
    .await
}

/// Submit dead letters again
///
/// They get fresh attempts and no deadline. An operator's permissions are not enough: the user must
/// also be allowed to write to the default exchange.
#[utoipa::path(
    post, path = "/pools/{pool}/dead-letters/replay", tag = "dead letters", params(InPool, Filter),
    responses((status = OK, description = "The broker has the tasks safe.", body = Replayed)),
)]
async fn replay_dead_letters(
    State(api): State<Arc<Api>>,
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(filter): Query<Filter>,
) -> Result<Json<Replayed>> {
    let (sender, name) = (login.clone(), pool.pool.clone());
    with_letters(&api, &login, &pool, filter, async move |found| {
        let publishing = sender.connect().await?;
        let outcome = found.replay(&publishing).await;
        publishing.close().await;
        let dead::Replayed { replayed, left } = outcome.map_err(not_replayed)?;
        tracing::info!(user = ?sender.user, pool = %name, replayed, "replayed dead letters over HTTP");
        let left = left.into_iter().map(|(reason, count)| Left { count, reason: reason.into() });
        Ok(Replayed { replayed, left: left.collect() })
    })
    .await
}

/// An operator may do all else with dead letters, so the broker's refusal alone would be a riddle.
fn not_replayed(error: anyhow::Error) -> Problem {
    match error.downcast_ref() {
        Some(tds_amqp::Error::AccessRefused(reason)) => Problem::new(
            StatusCode::FORBIDDEN,
            format!(
                "a replay needs more than an operator's permissions, as \
                 docs/security.md#replaying-dead-letters explains. RabbitMQ says: {reason}"
            ),
        ),
        _ => error.into(),
    }
}

/// Delete dead letters for good
///
/// With no filter it deletes all of the pool's.
#[utoipa::path(
    post, path = "/pools/{pool}/dead-letters/drop", tag = "dead letters", params(InPool, Filter),
    responses((status = OK, description = "They are gone.", body = Dropped)),
)]
async fn drop_dead_letters(
    State(api): State<Arc<Api>>,
    Caller(login): Caller,
    Path(pool): Path<InPool>,
    Query(filter): Query<Filter>,
) -> Result<Json<Dropped>> {
    let (user, name) = (login.user.clone(), pool.pool.clone());
    with_letters(&api, &login, &pool, filter, async move |found| {
        let dropped = found.discard().await?;
        tracing::info!(?user, pool = %name, dropped, "dropped dead letters over HTTP");
        Ok(Dropped { dropped })
    })
    .await
}

async fn with_letters<T, F>(
    api: &Api,
    login: &Arc<Login>,
    pool: &InPool,
    Filter { domain, id, uid, error }: Filter,
    action: impl FnOnce(DeadLetters) -> F + Send + 'static,
) -> Result<Json<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send,
{
    let pool = names::pool(&pool.pool)?;
    let selection =
        Selection { domain: names::maybe(domain.as_deref(), names::domain)?, id, uid, error };
    let retention = Some(api.config.borrow().shared_pool(&pool).retention);
    let acting = login.operate(move |connection| async move {
        action(DeadLetters::read(&connection, &pool, &selection, retention).await?).await
    });
    acting.await.map(Json)
}

fn part_of(
    all: impl ExactSizeIterator<Item = anyhow::Result<Finished>>,
    offset: usize,
    limit: usize,
) -> anyhow::Result<Letters> {
    let (total, mut letters, mut bytes) = (all.len(), Vec::new(), 0);
    for letter in all.skip(offset).take(limit) {
        let letter = dead::to_json(&letter?);
        bytes += letter.to_string().len();
        letters.push(letter);
        if bytes > LIST_BYTES {
            break;
        }
    }
    let next_offset = Some(offset + letters.len()).filter(|&next| next < total);
    Ok(Letters { total, letters, next_offset })
}

/// The letters come oldest first.
fn by_error(
    all: impl ExactSizeIterator<Item = anyhow::Result<Finished>>,
) -> anyhow::Result<Errors> {
    let (total, mut groups, mut others) = (all.len(), HashMap::new(), 0);
    for letter in all {
        let Finished { task, status, error, closed_us, .. } = letter?;
        if groups.len() >= MOST_ERRORS && !groups.contains_key(&error) {
            others += 1;
            continue;
        }
        let closed = dead::time(closed_us);
        let group = groups.entry(error).or_insert_with_key(|error| ErrorGroup {
            error: error.clone(),
            count: 0,
            status: String::new(),
            first: closed.clone(),
            last: String::new(),
            domains: BTreeSet::new(),
        });
        (group.count, group.status, group.last) = (group.count + 1, status, closed);
        if group.domains.len() < DOMAINS_PER_ERROR && !task.domain.is_empty() {
            group.domains.insert(task.domain);
        }
    }
    let mut errors: Vec<_> = groups.into_values().collect();
    errors.sort_by_cached_key(|group| (Reverse(group.count), group.first.clone()));
    Ok(Errors { total, errors, others })
}
