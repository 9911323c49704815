//! Queue sizes and workers in Conductor's shapes, for the scripts and autoscalers that read those.
//!
//! Conductor's task type is a pool here, and its domain is a group.

use std::collections::BTreeMap;

use axum::{
    Json, Router,
    extract::{FromRequestParts, Query, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Serialize;
use tds_wire::Name;

use crate::{
    overview_cache::OverviewCache,
    report::{GroupReport, PoolReport},
    unix_ms,
};

pub(super) fn router() -> Router<OverviewCache> {
    Router::new()
        .route("/sizes", get(sizes))
        .route("/all", get(all_sizes))
        .route("/polldata", get(poll_data))
        .route("/polldata/all", get(all_poll_data))
}

/// Every `taskType` of the query: at least one.
struct TaskTypes(Vec<String>);

impl<S: Sync + Send> FromRequestParts<S> for TaskTypes {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)
            .map_err(IntoResponse::into_response)?;
        let named = pairs.into_iter().filter(|(key, _)| key == "taskType");
        let pools: Vec<_> = named.map(|(_, pool)| pool).collect();
        if pools.is_empty() {
            return Err((StatusCode::BAD_REQUEST, "name a pool: ?taskType=POOL\n").into_response());
        }
        Ok(Self(pools))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PollData {
    queue_name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    domain: Option<Name>,
    worker_id: String,
    last_poll_time: u64,
}

async fn sizes(
    State(cache): State<OverviewCache>,
    asked: TaskTypes,
) -> Json<BTreeMap<String, u64>> {
    let pools = cache.overview().await.pools;
    let mut known = BTreeMap::new();
    for pool in &pools {
        let name = |group: &GroupReport| format!("{}:{}", group.status.group, pool.status.pool);
        known.extend(pool.groups.iter().map(|group| (name(group), group.backlog())));
    }
    // A pool's own name may have a colon in it, and wins.
    known.extend(pools.iter().map(size));
    let size_of = |queue: String| (queue.clone(), known.get(&queue).copied().unwrap_or(0));
    Json(asked.0.into_iter().map(size_of).collect())
}

async fn all_sizes(State(cache): State<OverviewCache>) -> Json<BTreeMap<String, u64>> {
    Json(cache.overview().await.pools.iter().map(size).collect())
}

async fn poll_data(State(cache): State<OverviewCache>, asked: TaskTypes) -> Json<Vec<PollData>> {
    let mut pools = cache.overview().await.pools;
    pools.retain(|pool| asked.0.iter().any(|name| name == pool.status.pool.as_str()));
    Json(pools.iter().flat_map(workers).collect())
}

async fn all_poll_data(State(cache): State<OverviewCache>) -> Json<Vec<PollData>> {
    Json(cache.overview().await.pools.iter().flat_map(workers).collect())
}

/// The tasks that are due and that no worker has taken.
fn size(pool: &PoolReport) -> (String, u64) {
    (pool.status.pool.to_string(), pool.input() + pool.sum_of_groups(|group| group.status.queued))
}

/// Plain workers have no name, and are listening at this moment.
fn workers(pool: &PoolReport) -> impl Iterator<Item = PollData> {
    pool.groups.iter().flat_map(|GroupReport { status: group, .. }| {
        let sdk = group
            .sdk_workers
            .iter()
            .filter(|sdk| !sdk.draining)
            .map(|sdk| (sdk.worker.clone(), sdk.last_seen_unix_ms));
        let plain = (1..=group.plain_workers).map(|number| (format!("plain-{number}"), unix_ms()));
        sdk.chain(plain).map(|(worker_id, last_poll_time)| PollData {
            queue_name: pool.status.pool.clone(),
            domain: Some(group.group.clone()).filter(|name| *name != Name::shared_group()),
            worker_id,
            last_poll_time,
        })
    })
}
