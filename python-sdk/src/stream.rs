//! The durable stream of a client's results.

use std::{collections::VecDeque, sync::Arc};

use futures::FutureExt;
use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyDict};
use tds_client::Results;
use tokio_util::sync::CancellationToken;

use crate::{
    errors::{self, Closed},
    pending::Pending,
    results,
    runtime::{InProcess, Runtime},
};

/// The most results that one wait reads ahead.
const READ_AHEAD: usize = 1000;

#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Stream(InProcess<Arc<Reader>>);

struct Reader {
    results: tokio::sync::Mutex<Option<Results>>,
    /// Results wait here, so that a wait which is given up loses none.
    read: Mutex<VecDeque<tds_client::Result<tds_client::Received>>>,
    closing: CancellationToken,
}

impl Reader {
    async fn fill(&self) -> Option<()> {
        let mut results = self.results.lock().await;
        let results = results.as_mut()?;
        if self.read.lock().is_empty() {
            let first = results.next().await;
            let more = std::iter::from_fn(|| results.next().now_or_never());
            let read: Vec<_> = std::iter::once(first).chain(more).take(READ_AHEAD).collect();
            self.read.lock().extend(read);
        }
        Some(())
    }
}

impl Stream {
    pub(crate) fn new(runtime: &'static Runtime, results: Results) -> Self {
        let (read, closing) = Default::default();
        Self(runtime.bind(Arc::new(Reader { results: Some(results).into(), read, closing })))
    }
}

#[pymethods]
impl Stream {
    fn take(&self) -> PyResult<Option<Received>> {
        let next = self.0.get()?.read.lock().pop_front().transpose().map_err(errors::of_client)?;
        Ok(next.map(|received| Received(self.0.runtime.bind(Mutex::new(Some(received))))))
    }

    /// Is ready when there may be a result to take.
    fn arrival(&self) -> PyResult<Pending> {
        let reader = self.0.get()?.clone();
        Ok(Pending::spawn(self.0.runtime, async move {
            let filled = reader.closing.run_until_cancelled(reader.fill()).await.flatten();
            filled.ok_or_else(|| Closed::new_err("the stream is closed"))
        }))
    }

    fn close(&self) -> PyResult<Pending> {
        let reader = self.0.get()?.clone();
        reader.closing.cancel();
        Ok(Pending::spawn(self.0.runtime, async move {
            let results = reader.results.lock().await.take();
            reader.read.lock().clear();
            if let Some(results) = results {
                results.close().await;
            }
            Ok(())
        }))
    }
}

#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Received(InProcess<Mutex<Option<tds_client::Received>>>);

#[pymethods]
impl Received {
    /// `None` once it is acknowledged.
    fn facts<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let finished = self.0.get()?.lock().as_deref().cloned();
        finished.map(|finished| results::facts(py, &finished)).transpose()
    }

    fn ack(&self) -> PyResult<()> {
        if let Some(received) = self.0.get()?.lock().take() {
            let _entered = self.0.runtime.tasks.enter();
            received.ack();
        }
        Ok(())
    }
}
