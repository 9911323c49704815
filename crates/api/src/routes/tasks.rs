//! Submitting and cancelling, as a client.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use serde::Serialize;
use tds_client::Request;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{InDomain, Routes, WithId, task_headers::TaskHeaders};
use crate::{
    Api,
    extract::{self, NoQuery, Path, Query},
    names,
    problem::{Problem, Result},
    sign_in::Caller,
};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(submit)).routes(routes!(cancel))
}

#[derive(Serialize, ToSchema)]
struct Submitted {
    /// The `tds-id`, or else the uid.
    id: String,
    /// It is unique to this task.
    uid: String,
}

#[derive(Serialize, ToSchema)]
struct Cancelling {
    id: String,
}

/// Submit a task
///
/// The body is the task's input, and no header is required.
#[utoipa::path(
    post, path = "/pools/{pool}/domains/{domain}/tasks", tag = "tasks",
    params(InDomain, TaskHeaders),
    request_body(description = "The input, of any media type.", content(("application/octet-stream"))),
    responses(
        (status = ACCEPTED, description = "The broker has the task safe.", body = Submitted),
        (status = REQUEST_TIMEOUT, description = "The body came too slowly.", body = Problem),
        (status = CONFLICT, description = "A time is too far ahead, or a header needs another.", body = Problem),
        (status = PAYLOAD_TOO_LARGE, description = "The body is over the pool's `max_task_size`.", body = Problem),
    ),
)]
async fn submit(
    State(api): State<Arc<Api>>,
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    _: Query<NoQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Submitted>)> {
    let ((pool, domain), headers) = (place.read()?, TaskHeaders::read(&headers)?);
    let (call, most) =
        (login.submits.take(1)?, api.config.borrow().shared_pool(&pool).max_task_size);
    let (input, memory) =
        extract::body(body, most, "the pool's max_task_size", &login.memory).await?;
    let request = headers.apply(Request::raw(&pool, input));
    // The client keeps the task even if the caller goes away, so the quotas must stay taken too.
    let sending = tokio::spawn(async move {
        let _taken = (call, memory);
        Result::<_>::Ok(login.client().await?.domain(&domain)?.send(request).await?)
    });
    let receipt = sending.await??;
    let submitted = Submitted { id: receipt.id(), uid: receipt.uid().to_string() };
    Ok((StatusCode::ACCEPTED, Json(submitted)))
}

/// Cancel a task
///
/// It covers the domain's tasks with this id that were submitted before the call, whether they
/// wait, are delayed or run. The answer does not say whether there is one.
#[utoipa::path(
    delete, path = "/pools/{pool}/domains/{domain}/tasks/{id}", tag = "tasks",
    params(InDomain, WithId),
    responses((status = ACCEPTED, description = "The broker has the cancel safe.", body = Cancelling)),
)]
async fn cancel(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    Path(WithId { id }): Path<WithId>,
    _: Query<NoQuery>,
) -> Result<(StatusCode, Json<Cancelling>)> {
    let ((pool, domain), _call) = (place.read()?, login.submits.take(1)?);
    login.client().await?.domain(&domain)?.cancel(&pool, names::id(&id)?).await?;
    Ok((StatusCode::ACCEPTED, Json(Cancelling { id })))
}
