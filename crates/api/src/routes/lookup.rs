//! Finding tasks by id, fetching their outputs, and ending their delays.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use tds_amqp::Console;
use tds_client::{Finished, Started, TaskInfo, TaskList, Uid, Which};
use tds_wire::{
    DomainName, Name,
    control::{Command, ShownSettings},
    lookup::{Answer, Question},
};
use tokio::time::timeout;
use utoipa::{
    IntoParams,
    openapi::{ObjectBuilder, Type},
};
use utoipa_axum::routes;

use super::{InDomain, InPool, Routes, WithId};
use crate::{
    extract::{NoQuery, Path, Query},
    login::Login,
    names,
    problem::{Problem, Result},
    sign_in::Caller,
};

const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_task))
        .routes(routes!(fetch_output))
        .routes(routes!(start_task))
        .routes(routes!(list_tasks))
        .routes(routes!(list_pools_tasks))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct WithUid {
    #[param(schema_with = uid_schema)]
    uid: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Waiting {
    #[param(schema_with = uid_schema)]
    uid: Option<String>,
    #[param(schema_with = wait_schema)]
    wait: Option<String>,
}

/// Find a task
#[utoipa::path(
    get, path = "/pools/{pool}/domains/{domain}/tasks/{id}", tag = "tasks",
    params(InDomain, WithId, WithUid),
    responses(
        (status = OK, description = "What `tds task show --json` prints.", body = Object),
        (status = CONFLICT, description = "The pool has look-up turned off.", body = Problem),
    ),
)]
async fn show_task(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    Path(WithId { id }): Path<WithId>,
    Query(WithUid { uid }): Query<WithUid>,
) -> Result<Json<Box<TaskInfo>>> {
    match ask(&login, &place, Question::Show(which(&id, uid)?)).await? {
        Answer::Task(Some(task)) => Ok(Json(task)),
        other => Err(refusal(other)),
    }
}

/// Fetch a task's output, and wait for it
#[utoipa::path(
    get, path = "/pools/{pool}/domains/{domain}/tasks/{id}/output", tag = "tasks",
    params(InDomain, WithId, Waiting),
    responses(
        (status = OK, description = "The task has completed. This is its output, with the worker's media type.", content(("*/*"))),
        (status = ACCEPTED, description = "The task is not over. This is where it is.", body = Object),
        (status = CONFLICT, description = "The task has ended without completing, its output was not kept, or the pool has look-up turned off.", body = Problem),
    ),
)]
async fn fetch_output(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    Path(WithId { id }): Path<WithId>,
    Query(Waiting { uid, wait }): Query<Waiting>,
) -> Result<Response> {
    let ((pool, domain), which) = (place.read()?, which(&id, uid)?);
    let wait = names::maybe(wait.as_deref(), read_wait)?.unwrap_or_default();
    let _call = login.lookups.take(1)?;
    let task = login.client().await?.domain(&domain)?.task(&pool, which)?;
    if !wait.is_zero()
        && let Ok(finished) = timeout(wait, task.finished()).await
    {
        return output(finished?);
    }
    let found = task.show().await?.ok_or_else(unknown)?;
    if found.status().is_some()
        && let Some(finished) = task.try_finished().await?
    {
        return output(finished);
    }
    Ok((StatusCode::ACCEPTED, Json(found)).into_response())
}

/// End a task's delay, or its wait for a retry
#[utoipa::path(
    post, path = "/pools/{pool}/domains/{domain}/tasks/{id}/start", tag = "tasks",
    params(InDomain, WithId, WithUid),
    responses(
        (status = OK, description = "`was_delayed`, and the `task` as it is now.", body = Object),
        (status = CONFLICT, description = "The pool has look-up turned off.", body = Problem),
    ),
)]
async fn start_task(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    Path(WithId { id }): Path<WithId>,
    Query(WithUid { uid }): Query<WithUid>,
) -> Result<Json<Started>> {
    match ask(&login, &place, Question::Start(which(&id, uid)?)).await? {
        Answer::Started(started) => {
            let InDomain { pool, domain } = place;
            tracing::info!(user = ?login.user, pool, ?domain, ?id, "started a task over HTTP");
            Ok(Json(started))
        }
        other => Err(refusal(other)),
    }
}

/// List a domain's running tasks, and those next in line
#[utoipa::path(
    get, path = "/pools/{pool}/domains/{domain}/tasks", tag = "tasks", params(InDomain),
    responses(
        (status = OK, description = "Up to 100 each of `running` and `next`.", body = Object),
        (status = CONFLICT, description = "The pool has look-up turned off.", body = Problem),
    ),
)]
async fn list_tasks(
    Caller(login): Caller,
    Path(place): Path<InDomain>,
    _: Query<NoQuery>,
) -> Result<Json<TaskList>> {
    list_in(ask(&login, &place, Question::List).await?)
}

/// List a pool's running tasks, and those next in line
#[utoipa::path(
    get, path = "/pools/{pool}/tasks", tag = "pools", params(InPool),
    responses(
        (status = OK, description = "Up to 100 each of `running` and `next`.", body = Object),
        (status = CONFLICT, description = "The pool has look-up turned off.", body = Problem),
    ),
)]
async fn list_pools_tasks(
    Caller(login): Caller,
    Path(InPool { pool }): Path<InPool>,
    _: Query<NoQuery>,
) -> Result<Json<TaskList>> {
    list_in(ask_as_operator(&login, names::pool(&pool)?, None, Question::List).await?)
}

/// A client may ask about its own domains, and an operator about all, each through its own exchange.
async fn ask(login: &Arc<Login>, place: &InDomain, question: Question) -> Result<Answer> {
    let (pool, domain) = place.read()?;
    match ask_as_client(login, &pool, &domain, question.clone()).await {
        Err(refusal) if refusal.status == StatusCode::FORBIDDEN => {
            ask_as_operator(login, pool, Some(domain), question).await
        }
        answer => answer,
    }
}

async fn ask_as_client(
    login: &Login,
    pool: &Name,
    domain: &DomainName,
    question: Question,
) -> Result<Answer> {
    let _call = login.lookups.take(1)?;
    let domain = login.client().await?.domain(domain)?;
    Ok(match question {
        Question::List => Answer::List(domain.list(pool).await?),
        Question::Start(which) => {
            domain.task(pool, which)?.start().await?.map_or(Answer::Task(None), Answer::Started)
        }
        Question::Show(which) | Question::Input(which) | Question::Result(which) => {
            Answer::Task(domain.task(pool, which)?.show().await?.map(Box::new))
        }
    })
}

async fn ask_as_operator(
    login: &Arc<Login>,
    pool: Name,
    domain: Option<DomainName>,
    question: Question,
) -> Result<Answer> {
    let asking = login.operate(async move |connection| {
        if domain.is_none() {
            // This says at once that there is no such pool, for which a command would wait.
            let mut console = Console::open(&connection).await?;
            console.ask_owner::<ShownSettings>(Command::ShowConfig, &pool, None).await?;
        }
        Ok(tds_operate::tasks::ask(&connection, &pool, domain.as_ref(), question).await?)
    });
    asking.await
}

fn list_in(answer: Answer) -> Result<Json<TaskList>> {
    match answer {
        Answer::List(list) => Ok(Json(list)),
        other => Err(refusal(other)),
    }
}

/// For an answer that is not the one asked for.
fn refusal(answer: Answer) -> Problem {
    match answer {
        Answer::Refused(reason) => Problem::new(StatusCode::CONFLICT, reason),
        Answer::Later(reason) => Problem::unavailable(reason),
        _ => unknown(),
    }
}

fn unknown() -> Problem {
    Problem::missing("the task is unknown: it was never submitted, or is forgotten")
}

fn output(finished: Finished) -> Result<Response> {
    if !finished.is_completed() {
        return Err(tds_client::Error::Task(finished.into()).into());
    }
    let mut response = finished.body().clone().into_response();
    let media_type = finished.content_type().map(str::to_owned);
    for (name, text) in [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_ENCODING, finished.content_encoding()),
    ] {
        if let Some(value) = text.and_then(|text| HeaderValue::try_from(text).ok()) {
            response.headers_mut().insert(name, value);
        }
    }
    Ok(response)
}

fn which(id: &str, uid: Option<String>) -> Result<Which> {
    let read_uid = |text: &str| {
        let uid = Uid::parse(text).filter(|uid| uid.to_string() == text);
        uid.ok_or_else(|| Problem::invalid("a uid is 32 hexadecimal digits, in lower case"))
    };
    Ok(Which::from(names::id(id)?).with_uid(names::maybe(uid.as_deref(), read_uid)?))
}

fn read_wait(text: &str) -> Result<Duration> {
    let wait = tds_config::parse_duration(text).filter(|wait| *wait <= LONGEST_WAIT);
    wait.ok_or_else(|| {
        Problem::invalid(format!("wait must be a time such as 30s, of at most {LONGEST_WAIT:?}"))
    })
}

fn uid_schema() -> ObjectBuilder {
    let uid = ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[0-9a-f]{32}$"));
    uid.description(Some("Picks one of the tasks with the id. The default is the newest."))
}

fn wait_schema() -> ObjectBuilder {
    let times = "^([0-9]{1,4}ms|[1-5]?[0-9]s|60s|1m)$";
    let wait = ObjectBuilder::new().schema_type(Type::String).pattern(Some(times));
    wait.description(Some("How long to wait for the task to end. The default is not at all."))
}
