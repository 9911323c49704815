//! The handlers of one pool, and the call to one.

use std::{any::Any, collections::BTreeMap, panic::AssertUnwindSafe, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use tds_wire::{Name, typed};
use tracing::Instrument;

use crate::{Context, Failure, Output, Reply, Task, attempt::AttemptState, reply::Checked};

pub(crate) type Answer = Result<Checked, Failure>;
pub(crate) type Handler = Box<dyn Fn(Bytes, Context) -> BoxFuture<'static, Answer> + Send + Sync>;

pub(crate) fn raw<F, Fut, O>(handler: F) -> Handler
where
    F: Fn(Bytes, Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, Failure>> + Send + 'static,
    O: Into<Reply>,
{
    Box::new(move |body, cx| handler(body, cx).map(|answer| answer?.into().check()).boxed())
}

pub(crate) fn typed<T, F, Fut>(handler: F) -> Handler
where
    T: Task,
    F: Fn(T, Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<T::Output, Failure>> + Send + 'static,
{
    raw(move |body, cx| {
        let running = typed::from_json(&body).map(|task| handler(task, cx)).map_err(|cause| {
            let name = std::any::type_name::<T>();
            Failure::permanent(format!("the input cannot be read as {name}: {cause}"))
        });
        async move {
            serde_json::to_vec(&running?.await?).map(Output::json).map_err(|cause| {
                Failure::permanent(format!("the output cannot be written as JSON: {cause}"))
            })
        }
    })
}

/// Which of a pool's tasks a handler takes.
pub(crate) enum Takes<'a> {
    Type(&'a str),
    Untyped,
    /// Those that no other handler takes.
    TheRest,
}

pub(crate) struct Handlers {
    pub(crate) pool: Name,
    by_type: BTreeMap<String, Handler>,
    untyped: Option<Handler>,
    the_rest: Option<Handler>,
}

impl Handlers {
    pub(crate) fn new(pool: Name) -> Self {
        Self { pool, by_type: BTreeMap::new(), untyped: None, the_rest: None }
    }

    pub(crate) fn add(&mut self, takes: Takes<'_>, handler: Handler) -> Result<(), String> {
        let (replaced, which) = match takes {
            Takes::Type(name) if !name.is_empty() => {
                (self.by_type.insert(name.into(), handler), format!("for the type {name:?}"))
            }
            Takes::Type(_) | Takes::Untyped => {
                (self.untyped.replace(handler), "for tasks with no type: set `Task::TYPE`".into())
            }
            Takes::TheRest => (self.the_rest.replace(handler), "for raw tasks of any type".into()),
        };
        match replaced {
            Some(_) => Err(format!("the pool {} has two handlers {which}", self.pool)),
            None => Ok(()),
        }
    }

    /// Runs the task's handler in its span, and drops it `grace` after it was told to stop.
    pub(crate) async fn call(
        &self,
        body: Bytes,
        cx: Context,
        attempt: &AttemptState,
        grace: Duration,
    ) -> Answer {
        #[cfg(feature = "opentelemetry")]
        if let Some(trace) = cx.trace_context() {
            use opentelemetry::context::FutureExt;
            return self.call_in_span(body, cx, attempt, grace).with_context(trace).boxed().await;
        }
        self.call_in_span(body, cx, attempt, grace).await
    }

    async fn call_in_span(
        &self,
        body: Bytes,
        cx: Context,
        attempt: &AttemptState,
        grace: Duration,
    ) -> Answer {
        let span = tracing::info_span!(
            "task",
            pool = cx.pool(),
            domain = cx.domain(),
            id = cx.id(),
            attempt = cx.attempt(),
            traceparent = cx.traceparent().as_deref(),
        );
        let call = async {
            let running = self.find(cx.task_type())?(body, cx);
            let overdue = async {
                attempt.stopped().await;
                tokio::time::sleep(grace).await;
            };
            tokio::select! {
                biased;
                answer = running => answer,
                () = overdue => Err(Failure::retry("the handler was stopped")),
            }
        };
        let logged = async {
            let caught = AssertUnwindSafe(call).catch_unwind().await;
            let answer = caught.unwrap_or_else(|panic| Err(panicked(&*panic)));
            attempt.note_answer(&answer);
            if let Err(failure) = &answer
                && !failure.reason().is_empty()
                && !attempt.is_stopped()
            {
                tracing::warn!(reason = failure.reason(), "the attempt failed");
            }
            answer
        };
        logged.instrument(span).await
    }

    fn find(&self, task_type: Option<&str>) -> Result<&Handler, Failure> {
        let exact = task_type.map_or(self.untyped.as_ref(), |name| self.by_type.get(name));
        // Retried, because in a rolling upgrade another worker may know it.
        exact.or(self.the_rest.as_ref()).ok_or_else(|| {
            let which = task_type.map_or("with no type".into(), |name| format!("of type {name:?}"));
            let (pool, known) = (&self.pool, self.by_type.keys().collect::<Vec<_>>());
            Failure::retry(format!(
                "this worker has no handler for tasks {which} in the pool {pool}; \
                 the types that it knows are {known:?}"
            ))
        })
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Failure::retry(format!("the handler panicked: {text}"))
}
