//! What a caller holds after a submit, and a finished task as Python reads it.

use std::borrow::Cow;

use bytes::Bytes;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};
use tds_client::{Finished, Uid};

use crate::{
    errors,
    pending::Pending,
    runtime::{InProcess, Runtime},
    values,
};

/// Names a task that the broker has safe.
#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Receipt(pub(crate) tds_client::Receipt);

#[pymethods]
impl Receipt {
    #[getter]
    fn id(&self) -> String {
        self.0.id()
    }

    #[getter]
    fn uid(&self) -> String {
        self.0.uid().to_string()
    }

    fn __repr__(&self) -> String {
        format!("Receipt(id={:?}, uid={:?})", self.id(), self.uid())
    }
}

/// Any number of threads and loops may wait for its result, any number of times.
#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Handle {
    #[pyo3(get)]
    id: String,
    uid: Uid,
    finished: InProcess<Shared<BoxFuture<'static, tds_client::Result<Finished>>>>,
}

impl Handle {
    pub(crate) fn new(runtime: &'static Runtime, handle: tds_client::Handle<Bytes>) -> Self {
        let (id, uid) = (handle.id(), handle.uid());
        Self { id, uid, finished: runtime.bind(handle.finished().boxed().shared()) }
    }

    /// That of a task that is over.
    pub(crate) fn of(runtime: &'static Runtime, finished: Finished) -> Self {
        let (id, uid) = (finished.id(), finished.uid());
        Self { id, uid, finished: runtime.bind(std::future::ready(Ok(finished)).boxed().shared()) }
    }

    pub(crate) fn finished_now(&self) -> PyResult<Option<&Finished>> {
        let finished = self.finished.get()?;
        if finished.peek().is_none() {
            finished.clone().now_or_never();
        }
        finished.peek().map(Result::as_ref).transpose().map_err(|it| errors::of_client(it.clone()))
    }
}

#[pymethods]
impl Handle {
    #[getter]
    fn uid(&self) -> String {
        self.uid.to_string()
    }

    /// `None` unless it has completed by now.
    fn output(&self) -> PyResult<Option<Cow<'_, [u8]>>> {
        let completed = self.finished_now()?.filter(|finished| finished.is_completed());
        Ok(completed.map(|finished| finished.body()[..].into()))
    }

    /// `None` unless it is over by now.
    fn facts<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        self.finished_now()?.map(|finished| facts(py, finished)).transpose()
    }

    /// Is ready when it is over.
    fn end(&self) -> PyResult<Pending> {
        Ok(Pending::new(self.finished.runtime, self.finished.get()?.clone().map(|_| Ok(()))))
    }
}

/// The fields of `tds.Result`.
pub(crate) fn facts<'py>(py: Python<'py>, finished: &Finished) -> PyResult<Bound<'py, PyDict>> {
    let facts = PyDict::new(py);
    facts.set_item("id", finished.id())?;
    facts.set_item("uid", finished.uid().to_string())?;
    facts.set_item("domain", finished.domain())?;
    facts.set_item("pool", finished.pool())?;
    facts.set_item("status", finished.status_word())?;
    facts.set_item("attempt", finished.attempt())?;
    facts.set_item("error", finished.error())?;
    facts.set_item("body", PyBytes::new(py, finished.body()))?;
    facts.set_item("content_type", finished.content_type())?;
    facts.set_item("content_encoding", finished.content_encoding())?;
    facts.set_item("output_type", finished.output_type())?;
    facts.set_item("headers", values::headers(py, &finished.headers())?)?;
    if let Some(other) = finished.duplicate_of() {
        facts.set_item("duplicate_of", other.id())?;
    }
    Ok(facts)
}
