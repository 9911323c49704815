//! One task with its options, and the checks that it passes before it is sent.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use tds_wire::{MAX_BODY, Name, Properties, TaskOptions, header, record::Submission, typed};

use crate::{Error, Finished, Priority, Result, Task, Uid, template::Template};

/// A larger input is not worth a copy, and would keep its room in each thread.
const MOST_SCRATCH_BYTES: usize = 32 << 10;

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
    template: Arc<Template>,
    priority: Priority,
    id: String,
    body: Bytes,
}

/// A request that has passed every check.
pub(crate) struct Checked<O> {
    pub(crate) pool: Name,
    pub(crate) priority: Priority,
    pub(crate) at_most_once: bool,
    pub(crate) submission: Submission,
    pub(crate) decode: Decode<O>,
}

impl<T: Task> From<&T> for Request<T::Output> {
    fn from(task: &T) -> Self {
        let template = Template::shared(T::POOL, Some(typed::JSON), T::TYPE);
        let draft = to_json(task).and_then(|body| Draft::new(template?, body));
        Self { draft, decode: Finished::output }
    }
}

/// It writes to a buffer that is kept, since a new one would grow several times for each task.
fn to_json(task: &impl Task) -> Result<Bytes> {
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut json = SCRATCH.take();
    json.clear();
    serde_json::to_writer(&mut json, task)
        .map_err(|cause| Error::Invalid(format!("the task cannot be written as JSON: {cause}")))?;
    if json.len() > MOST_SCRATCH_BYTES {
        return Ok(json.into());
    }
    let body = Bytes::copy_from_slice(&json);
    SCRATCH.set(json);
    Ok(body)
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
        let template = Template::shared(pool, None, None);
        Self { draft: template.and_then(|template| Draft::new(template, body.into())), decode }
    }

    /// The same request with another input. Its options are checked and encoded only once, however
    /// many are made from it.
    pub fn with_input(&self, body: impl Into<Bytes>) -> Self {
        self.clone().edit(|draft| {
            draft.body = body.into();
            check_size(&draft.body)
        })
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
        self.set(|draft| draft.properties_mut().kind = Some(name.into()))
    }

    /// Tells the worker the media type of the input.
    pub fn content_type(self, media_type: impl Into<String>) -> Self {
        self.set(|draft| draft.properties_mut().content_type = Some(media_type.into()))
    }

    /// Tells the worker how the input is compressed or encoded, such as `gzip`.
    pub fn content_encoding(self, encoding: impl Into<String>) -> Self {
        self.set(|draft| draft.properties_mut().content_encoding = Some(encoding.into()))
    }

    /// Starts it no sooner than this long after it reaches tds: at most 366 days. The clock of this
    /// machine plays no part.
    pub fn delay(self, delay: Duration) -> Self {
        self.options(TaskOptions { delay: Some(delay), ..TaskOptions::default() })
    }

    /// Starts it no sooner than `time`, which is at most 366 days ahead.
    pub fn not_before(self, time: SystemTime) -> Self {
        self.options(TaskOptions { not_before: Some(time), ..TaskOptions::default() })
    }

    /// Starts no attempt after `time`, which is at most ten years ahead: the task is then `expired`.
    /// A running attempt goes on.
    pub fn deadline(self, time: SystemTime) -> Self {
        self.options(TaskOptions { deadline: Some(time), ..TaskOptions::default() })
    }

    /// The units of a `cost_limit` that an attempt is expected to use, from 0 to 10^12. The default
    /// is 1. The worker may report what it did use.
    pub fn cost(self, units: f64) -> Self {
        self.options(TaskOptions { cost: Some(units), ..TaskOptions::default() })
    }

    /// Groups it with others of its domain, for the limits and holds on each key: 1 to 256 bytes
    /// that name a document, an account or a host.
    pub fn key(self, key: impl Into<String>) -> Self {
        self.options(TaskOptions { key: Some(key.into()), ..TaskOptions::default() })
    }

    /// Keeps the output for as long as the pool remembers the task, so that any process can get it
    /// with [`Domain::task`](crate::Domain::task).
    pub fn keep_output(self) -> Self {
        self.options(TaskOptions { keep_output: Some(true), ..TaskOptions::default() })
    }

    /// Never starts it a second time, whatever crashes. When in doubt it ends `failed`. It is not
    /// sent again after a lost connection either: its call fails with [`Error::Unconfirmed`].
    pub fn at_most_once(self) -> Self {
        self.options(TaskOptions { at_most_once: Some(true), ..TaskOptions::default() })
    }

    /// Leaves it out while a task of its domain and pool with this text, of 1 to 1,024 bytes, is
    /// unfinished. It then ends `duplicate`, and [`Handle::result`](crate::Handle::result) gives the
    /// other's output.
    pub fn unique(self, text: impl Into<String>) -> Self {
        self.options(TaskOptions { unique: Some(text.into()), ..TaskOptions::default() })
    }

    /// With [`Self::unique`]: keeps the text taken for this long after the task completes.
    pub fn unique_for(self, time: Duration) -> Self {
        self.options(TaskOptions { unique_for: Some(time), ..TaskOptions::default() })
    }

    /// With [`Self::unique`]: waits until no task with the text has come for this long, but at most
    /// ten times this long, and then runs the newest.
    pub fn debounce(self, quiet: Duration) -> Self {
        self.options(TaskOptions { debounce: Some(quiet), ..TaskOptions::default() })
    }

    /// Sets each option that has a value. It is for tds's own programs, which handle all alike.
    #[doc(hidden)]
    pub fn options(self, mut options: TaskOptions) -> Self {
        self.edit(|draft| {
            options.check().map_err(Error::Invalid)?;
            options.write(&mut draft.properties_mut().headers);
            Ok(())
        })
    }

    /// Adds a header, which the worker sees on every attempt. Names that start with `tds-`, and
    /// those that RabbitMQ acts on, are refused.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.edit(|draft| {
            if header::is_reserved(&name) {
                let reason = format!("the header {name:?} is reserved: use another name");
                return Err(Error::Invalid(reason));
            }
            draft.properties_mut().headers.set_text(name, value);
            Ok(())
        })
    }

    /// Carries a W3C trace context to the worker, whose SDK puts it in the handler's span. With the
    /// feature `opentelemetry`, the default is that of the span in which it is submitted.
    pub fn traceparent(self, traceparent: impl Into<String>) -> Self {
        self.header("traceparent", traceparent)
    }

    /// Fails as submitting it would for a bad name, option or size, and sends nothing.
    pub fn check(&self) -> Result<()> {
        self.draft.as_ref().map_err(Error::clone)?.template.encoded().map(drop)
    }

    pub(crate) fn into_checked(self) -> Result<Checked<O>> {
        let Draft { template, priority, id, body } = self.draft?;
        #[cfg(feature = "opentelemetry")]
        let template = crate::trace::in_current_span(template);
        let (pool, properties) = (template.pool.clone(), template.encoded()?);
        let submission =
            Submission { uid: Uid::random(), id, properties, body, packed_result: false };
        let at_most_once = template.is_at_most_once();
        Ok(Checked { pool, priority, at_most_once, submission, decode: self.decode })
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
    fn new(template: Arc<Template>, body: Bytes) -> Result<Self> {
        check_size(&body)?;
        Ok(Self { template, priority: Priority::Default, id: String::new(), body })
    }

    fn properties_mut(&mut self) -> &mut Properties {
        Arc::make_mut(&mut self.template).properties_mut()
    }
}

fn check_size(body: &[u8]) -> Result<()> {
    match body.len() {
        ..=MAX_BODY => Ok(()),
        size => Err(Error::Invalid(format!(
            "the input has {size} bytes, and the most is {MAX_BODY}: store it elsewhere and send a \
             reference"
        ))),
    }
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    if (1..=255).contains(&id.len()) && !id.contains('\0') {
        Ok(())
    } else {
        Err(Error::invalid("a task's id must have 1 to 255 bytes, and no NUL"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use tds_wire::MAX_PROPERTIES;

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
            (good().cost(-1.0), "from 0 to 1000000000000"),
            (good().cost(f64::NAN), "from 0 to 1000000000000"),
            (good().debounce(Duration::from_secs(1)), "needs the option unique"),
            (good().unique_for(Duration::from_secs(1)), "needs the option unique"),
            (good().key(""), "1 to 256 bytes"),
            (good().key("a".repeat(257)), "1 to 256 bytes"),
            (good().header("tds-user", "root"), "reserved"),
            (good().header("BCC", "other.pool.high"), "reserved"),
            (good().header("big", "a".repeat(MAX_PROPERTIES)), "the headers take"),
        ] {
            let error = request.priority(Priority::Low).check().unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }

    #[test]
    fn requests_that_share_a_template_do_not_see_each_others_changes() {
        let first = Request::raw("pool", "1").task_type("a");
        first.check().unwrap();
        let second = first.with_input("2").task_type("b");
        let sent =
            [first.with_input("3"), second, first, Request::raw("pool", "4")].map(|request| {
                let task = request.into_checked().unwrap().submission;
                let kind = Properties::decode(&task.properties).unwrap().kind.unwrap_or_default();
                format!("{kind}{}", task.body[0] as char)
            });
        assert_eq!(sent, ["a3", "b2", "a1", "4"]);
    }

    #[test]
    fn a_delay_is_rounded_up_to_whole_milliseconds() {
        let request = Request::raw("pool", "x").delay(Duration::from_micros(1001));
        let encoded = request.into_checked().unwrap().submission.properties;
        let headers = Properties::decode(&encoded).unwrap().headers;
        assert_eq!(headers.integer(header::DELAY_MS), Some(2));
    }
}
