//! One attempt, which Python runs and then ends.

use std::{borrow::Cow, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};
use tds_worker::{Context, Failure, Hold, Output, Reply};

use crate::{
    errors::{self, invalid},
    values,
};

#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Attempt {
    input: Bytes,
    context: Context,
    unfinished: Mutex<Option<tds_worker::Attempt>>,
}

impl Attempt {
    pub(crate) fn new(started: tds_worker::Attempt) -> Self {
        let (input, context) = (started.input.clone(), started.context.clone());
        Self { input, context, unfinished: Mutex::new(Some(started)) }
    }

    /// The first end stands.
    fn finish(&self, answer: Result<Reply, Failure>) {
        if let Some(started) = self.unfinished.lock().take() {
            started.finish(answer);
        }
    }
}

#[pymethods]
impl Attempt {
    #[getter]
    fn input(&self) -> Cow<'_, [u8]> {
        self.input[..].into()
    }

    #[getter]
    fn domain(&self) -> &str {
        self.context.domain()
    }

    #[getter]
    fn pool(&self) -> &str {
        self.context.pool()
    }

    #[getter]
    fn task_type(&self) -> Option<&str> {
        self.context.task_type()
    }

    #[getter]
    fn has_traceparent(&self) -> bool {
        self.context.traceparent().is_some()
    }

    #[getter]
    fn is_cancelled(&self) -> bool {
        self.context.is_cancelled()
    }

    /// The fields of `tds.Context`.
    fn facts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (facts, cx) = (PyDict::new(py), &self.context);
        facts.set_item("id", cx.id())?;
        facts.set_item("uid", cx.uid().to_string())?;
        facts.set_item("domain", cx.domain())?;
        facts.set_item("pool", cx.pool())?;
        facts.set_item("attempt", cx.attempt())?;
        facts.set_item("priority", cx.priority().as_str())?;
        facts.set_item("task_type", cx.task_type())?;
        facts.set_item("content_type", cx.content_type())?;
        facts.set_item("content_encoding", cx.content_encoding())?;
        facts.set_item("headers", values::headers(py, cx.headers())?)?;
        facts.set_item("user", cx.user())?;
        facts.set_item("key", cx.key())?;
        facts.set_item("cost", cx.cost())?;
        facts.set_item("is_at_most_once", cx.is_at_most_once())?;
        facts.set_item("checkpoint", cx.checkpoint().map(|saved| PyBytes::new(py, saved)))?;
        Ok(facts)
    }

    fn report_cost(&self, units: f64) -> PyResult<()> {
        self.context.report_cost(units).map_err(errors::of_worker)
    }

    fn report_progress(&self, text: &str) {
        self.context.report_progress(text);
    }

    fn save_checkpoint(&self, checkpoint: &[u8]) -> PyResult<()> {
        self.context.save_checkpoint(Bytes::copy_from_slice(checkpoint)).map_err(errors::of_worker)
    }

    fn hold(&self, what: &str, time: &Bound<'_, PyAny>) -> PyResult<()> {
        self.context.hold(parse_hold(what)?, values::duration("a hold's time", time)?);
        Ok(())
    }

    #[pyo3(signature = (body, content_type, content_encoding=None, output_type=None, headers=None))]
    fn complete(
        &self,
        body: &[u8],
        content_type: Option<String>,
        content_encoding: Option<String>,
        output_type: Option<String>,
        headers: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let mut reply = Reply::from(Output { body: Bytes::copy_from_slice(body), content_type });
        (reply.content_encoding, reply.output_type) = (content_encoding, output_type);
        for (name, text) in headers.map(values::text_headers).transpose()?.unwrap_or_default() {
            reply = reply.with_header(name, text);
        }
        self.finish(Ok(reply));
        Ok(())
    }

    /// `kind` is `retry`, `defer` or `fail`.
    fn fail(&self, kind: &str, reason: &str, delay: Option<f64>) {
        let delay = delay.map(|it| Duration::try_from_secs_f64(it).unwrap_or(Duration::MAX));
        self.finish(Err(match (kind, delay) {
            ("fail", _) => Failure::permanent(reason),
            ("defer", Some(delay)) => Failure::defer(delay),
            (_, Some(delay)) => Failure::retry_after(delay, reason),
            (_, None) => Failure::retry(reason),
        }));
    }
}

fn parse_hold(what: &str) -> PyResult<Hold> {
    Hold::parse(what)
        .ok_or_else(|| invalid(format!("{what:?} is no hold: use key, domain or pool")))
}

#[pyfunction]
pub(crate) fn check_hold(what: &str) -> PyResult<()> {
    parse_hold(what).map(drop)
}

#[pyfunction]
pub(crate) fn check_cost(units: f64) -> PyResult<()> {
    Context::for_test().report_cost(units).map_err(errors::of_worker)
}

#[pyfunction]
pub(crate) fn check_checkpoint(checkpoint: &[u8]) -> PyResult<()> {
    let checkpoint = Bytes::copy_from_slice(checkpoint);
    Context::for_test().save_checkpoint(checkpoint).map_err(errors::of_worker)
}
