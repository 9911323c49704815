//! One task with its options, and the checks that it passes before it is sent.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use tds_wire::{
    MAX_BODY, MAX_DEADLINE_MS, MAX_DELAY_MS, MAX_PROPERTIES, Name, Properties, header,
    record::Submission, typed,
};

use crate::{Error, Finished, Priority, Result, Task, Uid};

pub(crate) type Decode<O> = fn(&Finished) -> Result<O>;

/// A task with options. `O` is its output.
///
/// A value that cannot be used is reported when the request is submitted.
///
/// ```
/// use std::time::Duration;
/// use tds_client::{Priority, Request};
///
/// let request = Request::raw("emails", "to: ada@example.com")
///     .id("welcome-17")
///     .priority(Priority::High)
///     .delay(Duration::from_secs(60));
/// assert!(request.check().is_ok());
/// assert!(request.header("tds-attempt", "1").check().is_err());
/// ```
#[derive(Debug)]
#[must_use = "a request does nothing until it is submitted"]
pub struct Request<O> {
    draft: Result<Draft>,
    decode: Decode<O>,
}

#[derive(Clone, Debug)]
struct Draft {
    pool: Name,
    priority: Priority,
    id: String,
    properties: Properties,
    body: Bytes,
}

/// A request that has passed every check.
pub(crate) struct Checked<O> {
    pub(crate) pool: Name,
    pub(crate) priority: Priority,
    pub(crate) submission: Submission,
    pub(crate) decode: Decode<O>,
}

impl<T: Task> From<&T> for Request<T::Output> {
    fn from(task: &T) -> Self {
        let draft = serde_json::to_vec(task)
            .map_err(|cause| Error::Invalid(format!("the task cannot be written as JSON: {cause}")))
            .and_then(|body| Draft::new(T::POOL, body.into()));
        let request = Self { draft, decode: Finished::output }.content_type(typed::JSON);
        match T::TYPE {
            Some(name) => request.task_type(name),
            None => request,
        }
    }
}

impl<O> Clone for Request<O> {
    fn clone(&self) -> Self {
        Self { draft: self.draft.clone(), decode: self.decode }
    }
}

impl Request<Bytes> {
    /// A task for `pool` whose input and output are opaque bytes.
    pub fn raw(pool: &str, body: impl Into<Bytes>) -> Self {
        let decode: Decode<Bytes> = |finished| finished.completed_body().cloned();
        Self { draft: Draft::new(pool, body.into()), decode }
    }
}

impl<O> Request<O> {
    /// A typed task.
    pub fn new<T: Task<Output = O>>(task: &T) -> Self {
        task.into()
    }

    /// Names the task, for cancelling it and finding it in the archive: 1 to 255 bytes. Tasks with
    /// equal ids all run. The default is the text of its uid.
    pub fn id(self, id: impl Into<String>) -> Self {
        self.edit(|draft| {
            draft.id = id.into();
            check_id(&draft.id)
        })
    }

    /// Orders it among its own domain's tasks.
    pub fn priority(self, priority: Priority) -> Self {
        self.set(|draft| draft.priority = priority)
    }

    /// Picks the handler in the worker. For a typed task the default is [`Task::TYPE`].
    pub fn task_type(self, name: impl Into<String>) -> Self {
        self.set(|draft| draft.properties.kind = Some(name.into()))
    }

    /// Tells the worker the media type of the input.
    pub fn content_type(self, media_type: impl Into<String>) -> Self {
        self.set(|draft| draft.properties.content_type = Some(media_type.into()))
    }

    /// Starts it no sooner than this long after it reaches tds: at most 366 days. The clock of this
    /// machine plays no part.
    pub fn delay(self, delay: Duration) -> Self {
        self.time(header::DELAY_MS, within_reach("delay", delay, MAX_DELAY_MS))
    }

    /// Starts it no sooner than `time`, which is at most 366 days ahead.
    pub fn not_before(self, time: SystemTime) -> Self {
        self.time(header::NOT_BEFORE, since_epoch("earliest start", time, MAX_DELAY_MS))
    }

    /// Starts no attempt after `time`, which is at most ten years ahead: the task is then `expired`.
    /// A running attempt goes on.
    pub fn deadline(self, time: SystemTime) -> Self {
        self.time(header::DEADLINE, since_epoch("deadline", time, MAX_DEADLINE_MS))
    }

    /// Adds a header, which the worker sees on every attempt. Names that start with `tds-`, and
    /// those that RabbitMQ acts on, are refused.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.edit(|draft| {
            if name.starts_with(header::RESERVED_PREFIX) || header::belongs_to_broker(&name) {
                let reason = format!("the header {name:?} is reserved: use another name");
                return Err(Error::Invalid(reason));
            }
            draft.properties.headers.set_text(name, value);
            Ok(())
        })
    }

    /// Carries a W3C trace context to the worker, whose SDK puts it in the handler's span.
    pub fn traceparent(self, traceparent: impl Into<String>) -> Self {
        self.header("traceparent", traceparent)
    }

    /// Fails as submitting it would for a bad name, option or size, and sends nothing.
    pub fn check(&self) -> Result<()> {
        self.draft.as_ref().map_err(Error::clone)?.encode_properties().map(drop)
    }

    pub(crate) fn into_checked(self) -> Result<Checked<O>> {
        let draft = self.draft?;
        let properties = draft.encode_properties()?;
        let Draft { pool, priority, id, body, .. } = draft;
        let submission =
            Submission { uid: Uid::random(), id, properties, body, packed_result: false };
        Ok(Checked { pool, priority, submission, decode: self.decode })
    }

    fn time(self, name: &str, time: Result<Duration>) -> Self {
        self.edit(|draft| {
            // Rounded up, so that a task is never early.
            let millis = time?.as_nanos().div_ceil(1_000_000);
            draft.properties.headers.set_integer(name, millis.try_into().unwrap_or(i64::MAX));
            Ok(())
        })
    }

    fn set(mut self, change: impl FnOnce(&mut Draft)) -> Self {
        if let Ok(draft) = &mut self.draft {
            change(draft);
        }
        self
    }

    fn edit(mut self, change: impl FnOnce(&mut Draft) -> Result<()>) -> Self {
        if let Ok(Err(error)) = self.draft.as_mut().map(change) {
            self.draft = Err(error);
        }
        self
    }
}

impl Draft {
    fn new(pool: &str, body: Bytes) -> Result<Self> {
        if body.len() > MAX_BODY {
            let size = body.len();
            return Err(Error::Invalid(format!(
                "the input has {size} bytes, and the most is {MAX_BODY}: store it elsewhere and \
                 send a reference"
            )));
        }
        let (pool, properties) = (pool_name(pool)?, Properties::default());
        Ok(Self { pool, priority: Priority::Default, id: String::new(), properties, body })
    }

    fn encode_properties(&self) -> Result<Bytes> {
        if self.properties == Properties::default() {
            return Ok(Bytes::new());
        }
        let encoded = self.properties.encode().map_err(Error::invalid)?;
        if encoded.len() > MAX_PROPERTIES {
            let size = encoded.len();
            let reason = format!("the headers take {size} bytes, and the most is {MAX_PROPERTIES}");
            return Err(Error::Invalid(reason));
        }
        Ok(encoded)
    }
}

pub(crate) fn pool_name(pool: &str) -> Result<Name> {
    match Name::new(pool) {
        Ok(name) if name.is_unrouted_pool() => {
            Err(Error::invalid(tds_wire::InvalidRoute::ReservedPool))
        }
        other => other.map_err(|cause| Error::Invalid(format!("the pool {cause}"))),
    }
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    if (1..=255).contains(&id.len()) && !id.contains('\0') {
        Ok(())
    } else {
        Err(Error::invalid("a task's id must have 1 to 255 bytes, and no NUL"))
    }
}

/// `time` since the Unix epoch, if it is at most `reach_ms` ahead.
fn since_epoch(what: &str, time: SystemTime, reach_ms: u64) -> Result<Duration> {
    let ahead = time.duration_since(SystemTime::now()).unwrap_or_default();
    within_reach(what, ahead, reach_ms)?;
    time.duration_since(UNIX_EPOCH)
        .map_err(|_| Error::Invalid(format!("the {what} is before 1970")))
}

fn within_reach(what: &str, ahead: Duration, reach_ms: u64) -> Result<Duration> {
    if ahead > Duration::from_millis(reach_ms) {
        let days = reach_ms / (24 * 3600 * 1000);
        return Err(Error::Invalid(format!("the {what} must be from 0 to {days} days ahead")));
    }
    Ok(ahead)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_cannot_be_used_is_refused_with_the_reason() {
        let good = || Request::raw("pool", "x");
        let years = Duration::from_secs(2 * 366 * 24 * 3600);
        for (request, reason) in [
            (Request::raw("a.b", "x"), "the pool \"a.b\""),
            (Request::raw("_unrouted", "x"), "reserved"),
            (Request::raw("pool", vec![0; MAX_BODY + 1]), "send a reference"),
            (good().id(""), "1 to 255 bytes"),
            (good().id("a".repeat(256)), "1 to 255 bytes"),
            (good().task_type("a".repeat(256)), "the type is longer"),
            (good().delay(Duration::MAX), "0 to 366 days"),
            (good().not_before(SystemTime::now() + years), "0 to 366 days"),
            (good().deadline(UNIX_EPOCH - years), "before 1970"),
            (good().deadline(SystemTime::now() + 6 * years), "0 to 3660 days"),
            (good().header("tds-user", "root"), "reserved"),
            (good().header("BCC", "other.pool.high"), "reserved"),
            (good().header("big", "a".repeat(MAX_PROPERTIES)), "the headers take"),
        ] {
            let error = request.priority(Priority::Low).check().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn a_delay_is_rounded_up_to_whole_milliseconds() {
        let request = Request::raw("pool", "x").delay(Duration::from_micros(1001));
        let encoded = request.into_checked().unwrap().submission.properties;
        let headers = Properties::decode(&encoded).unwrap().headers;
        assert_eq!(headers.integer(header::DELAY_MS), Some(2));
    }
}
