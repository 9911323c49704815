//! Submitting and cancelling.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use futures::{FutureExt, TryFutureExt};
use pyo3::{
    prelude::*,
    types::{PyBytes, PyList},
};
use tds_wire::{BrokerUrls, ClientName};
use tokio::sync::oneshot;

use crate::{
    connection::{Connecting, LazyConnection},
    errors::{self, Error, invalid},
    pending::Pending,
    results::{Handle, Receipt},
    runtime::Runtime,
    stream::Stream,
    template::Template,
    values,
};

#[pyclass(frozen, weakref, module = "tds._native")]
pub(crate) struct Client {
    name: String,
    urls: BrokerUrls,
    timeout: Duration,
    pack_stream: bool,
    connection: LazyConnection<tds_client::Client, tds_client::Error>,
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        name: String,
        broker: Option<&str>,
        timeout: &Bound<'_, PyAny>,
        pack_stream: bool,
    ) -> PyResult<Self> {
        ClientName::new(&name).map_err(|cause| invalid(format!("the client {cause}")))?;
        let urls = crate::broker::urls(broker)?;
        let timeout = values::duration("timeout", timeout)?;
        Ok(Self { name, urls, timeout, pack_stream, connection: LazyConnection::new() })
    }

    fn connect(&self, py: Python<'_>) -> PyResult<Pending> {
        self.call(py, |_| async { Ok(()) })
    }

    fn send(
        &self,
        template: &Template,
        domain: String,
        inputs: &Bound<'_, PyList>,
    ) -> PyResult<Pending> {
        let requests = requests(template, inputs)?;
        self.publish(inputs.py(), inputs.len(), move |client| async move {
            let receipts = client.domain(&domain)?.send_all(requests).await?;
            Ok(receipts.into_iter().map(Receipt).collect::<Vec<_>>())
        })
    }

    fn submit_for_stream(
        &self,
        template: &Template,
        domain: String,
        inputs: &Bound<'_, PyList>,
    ) -> PyResult<Pending> {
        let requests = requests(template, inputs)?;
        self.publish(inputs.py(), inputs.len(), move |client| async move {
            let receipts = client.domain(&domain)?.submit_all_for_stream(requests).await?;
            Ok(receipts.into_iter().map(Receipt).collect::<Vec<_>>())
        })
    }

    fn submit(
        &self,
        template: &Template,
        domain: String,
        inputs: &Bound<'_, PyList>,
    ) -> PyResult<Pending> {
        let (requests, runtime) = (requests(template, inputs)?, Runtime::get(inputs.py())?);
        self.publish(inputs.py(), inputs.len(), move |client| async move {
            let handles = client.domain(&domain)?.submit_all(requests).await?;
            Ok(handles.into_iter().map(|handle| Handle::new(runtime, handle)).collect::<Vec<_>>())
        })
    }

    fn cancel(
        &self,
        py: Python<'_>,
        domain: String,
        pool: String,
        id: String,
    ) -> PyResult<Pending> {
        self.publish(
            py,
            0,
            |client| async move { client.domain(&domain)?.cancel(&pool, &id).await },
        )
    }

    /// Gives the handle of the task that ran in the place of this one, once that is over.
    fn follow(&self, py: Python<'_>, duplicate: &Handle) -> PyResult<Pending> {
        let finished = duplicate.finished_now()?.cloned();
        let finished = finished.ok_or_else(|| invalid("the task is not over"))?;
        let runtime = Runtime::get(py)?;
        self.call(py, move |client| async move {
            Ok(Handle::of(runtime, client.domain(finished.domain())?.follow(finished).await?))
        })
    }

    fn results(&self, py: Python<'_>) -> PyResult<Pending> {
        let runtime = Runtime::get(py)?;
        self.call(
            py,
            move |client| async move { Ok(Stream::new(runtime, client.results().await?)) },
        )
    }

    /// `None` if there is nothing to close. The next call connects again.
    fn close(&self) -> Option<Pending> {
        let (runtime, client) = self.connection.take()?;
        Some(Pending::spawn(runtime, async move {
            client.close().await;
            Ok(())
        }))
    }
}

fn requests(
    template: &Template,
    inputs: &Bound<'_, PyList>,
) -> PyResult<Vec<tds_client::Request<bytes::Bytes>>> {
    let request = |input: Bound<'_, PyAny>| match input.cast::<PyBytes>() {
        Ok(bytes) => Ok(template.request(bytes.as_bytes())),
        Err(_) => Err(values::must_be("a raw task's input", "bytes", &input)),
    };
    inputs.iter().map(request).collect()
}

impl Client {
    fn connection(
        &self,
        runtime: &'static Runtime,
    ) -> Connecting<tds_client::Client, tds_client::Error> {
        self.connection.get(runtime, || {
            let builder = tds_client::Client::builder(self.urls.clone(), &self.name);
            builder.timeout(self.timeout).pack_stream(self.pack_stream).connect()
        })
    }

    /// The call is given up with its `Pending`.
    pub(crate) fn call<T, Fut>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(tds_client::Client) -> Fut + Send + 'static,
    ) -> PyResult<Pending>
    where
        Fut: Future<Output = tds_client::Result<T>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let runtime = Runtime::get(py)?;
        let called = self.connection(runtime).and_then(call);
        Ok(Pending::spawn(runtime, called.map_err(errors::of_client)))
    }

    /// The call goes on if its caller is interrupted or cancelled. A failure is then logged.
    fn publish<T, Fut>(
        &self,
        py: Python<'_>,
        tasks: usize,
        call: impl FnOnce(tds_client::Client) -> Fut + Send + 'static,
    ) -> PyResult<Pending>
    where
        Fut: Future<Output = tds_client::Result<T>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let runtime = Runtime::get(py)?;
        let called = self.connection(runtime).and_then(call);
        let (caller, answer) = oneshot::channel();
        runtime.unconfirmed_tasks.fetch_add(tasks, Relaxed);
        let publish = async move {
            let answer = called.await;
            runtime.unconfirmed_tasks.fetch_sub(tasks, Relaxed);
            if let Err(Err(error)) = caller.send(answer) {
                tracing::warn!(tasks, %error, "a call failed after its caller had stopped waiting");
            }
        };
        runtime.sends.spawn_on(publish, &runtime.tasks);
        Ok(Pending::new(runtime, async {
            let answer = answer.await.map_err(|_| Error::new_err("the call panicked"))?;
            answer.map_err(errors::of_client)
        }))
    }
}

/// Is ready once no client of this process is publishing.
#[pyfunction]
pub(crate) fn sends_ended(py: Python<'_>) -> PyResult<Pending> {
    let runtime = Runtime::get(py)?;
    Ok(Pending::new(runtime, runtime.sends.wait().map(Ok)))
}

#[pyfunction]
pub(crate) fn unconfirmed_tasks(py: Python<'_>) -> PyResult<usize> {
    Ok(Runtime::get(py)?.unconfirmed_tasks.load(Relaxed))
}
