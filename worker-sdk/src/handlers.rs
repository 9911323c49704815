//! The handlers of one pool, and the call to one.

use std::{any::Any, collections::BTreeMap, panic::AssertUnwindSafe, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use tds_wire::{MAX_BODY, Name, typed};
use tracing::Instrument;

use crate::{Context, Failure, Task};

/// What a raw handler returns. Bytes and text convert into it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// The body of the result: at most 15 MiB.
    pub body: Bytes,
    /// Its media type, if known.
    pub content_type: Option<String>,
}

impl Output {
    /// A body that is already JSON, marked as such.
    pub fn json(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), content_type: Some(typed::JSON.into()) }
    }
}

impl<T: Into<Bytes>> From<T> for Output {
    fn from(body: T) -> Self {
        Self { body: body.into(), content_type: None }
    }
}

pub(crate) type Answer = Result<Output, Failure>;
pub(crate) type Handler = Box<dyn Fn(Bytes, Context) -> BoxFuture<'static, Answer> + Send + Sync>;

pub(crate) fn raw<F, Fut, O>(handler: F) -> Handler
where
    F: Fn(Bytes, Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, Failure>> + Send + 'static,
    O: Into<Output>,
{
    Box::new(move |body, cx| handler(body, cx).map(|answer| answer.map(Into::into)).boxed())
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
    pub(crate) async fn call(&self, body: Bytes, cx: Context, grace: Duration) -> Answer {
        let span = tracing::info_span!(
            "task",
            pool = cx.pool(),
            domain = cx.domain(),
            id = cx.id(),
            attempt = cx.attempt(),
            traceparent = cx.traceparent().as_deref(),
        );
        let stop = cx.stop.clone();
        let call = async {
            let running = self.find(cx.task_type())?(body, cx);
            let overdue = async {
                stop.cancelled().await;
                tokio::time::sleep(grace).await;
            };
            tokio::select! {
                biased;
                answer = running => answer.and_then(check_size),
                () = overdue => Err(Failure::retry("the handler was stopped")),
            }
        };
        let logged = async {
            let caught = AssertUnwindSafe(call).catch_unwind().await;
            let answer = caught.unwrap_or_else(|panic| Err(panicked(&*panic)));
            if let Err(failure) = &answer
                && !failure.reason().is_empty()
                && !stop.is_cancelled()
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

fn check_size(output: Output) -> Answer {
    match output.body.len() {
        ..=MAX_BODY => Ok(output),
        size => Err(Failure::permanent(format!(
            "the output has {size} bytes, and the most is {MAX_BODY}: store it elsewhere and \
             return a reference"
        ))),
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Failure::retry(format!("the handler panicked: {text}"))
}
