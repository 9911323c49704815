//! Finding a task by its id.

use pyo3::prelude::*;
use serde_json::json;
use tds_client::{Domain, Error, TaskRef, Uid, Which};

use crate::{client::Client, errors::invalid, pending::Pending, results::Handle, runtime::Runtime};

/// A domain's tasks in one pool. Answers are JSON, apart from results.
#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Lookup {
    client: Py<Client>,
    domain: String,
    pool: String,
}

#[pymethods]
impl Lookup {
    #[new]
    fn new(client: Py<Client>, domain: String, pool: String) -> Self {
        Self { client, domain, pool }
    }

    fn list(&self, py: Python<'_>) -> PyResult<Pending> {
        let (domain, pool) = (self.domain.clone(), self.pool.clone());
        self.client.get().call(py, |client| async move {
            Ok(json!(client.domain(&domain)?.list(&pool).await?).to_string())
        })
    }

    fn show(&self, py: Python<'_>, name: Name, with_input: bool) -> PyResult<Pending> {
        self.ask(py, name, move |_, task| async move {
            let info = if with_input { task.show_with_input().await } else { task.show().await };
            Ok(json!(info?).to_string())
        })
    }

    fn start(&self, py: Python<'_>, name: Name) -> PyResult<Pending> {
        self.ask(py, name, |_, task| async move {
            let started = task.start().await?.ok_or_else(|| Error::Unknown(task.id().into()))?;
            Ok(started.was_delayed)
        })
    }

    /// With `follows`, a duplicate gives way to the task that ran in its place.
    fn finished(&self, py: Python<'_>, name: Name, follows: bool) -> PyResult<Pending> {
        let runtime = Runtime::get(py)?;
        self.ask(py, name, move |domain, task| async move {
            let own = task.finished().await?;
            Ok(Handle::of(runtime, if follows { domain.follow(own).await? } else { own }))
        })
    }
}

/// An id, and the uid that picks one of the tasks with it.
type Name = (String, Option<String>);

impl Lookup {
    fn ask<T, Fut>(
        &self,
        py: Python<'_>,
        (id, uid): Name,
        ask: impl FnOnce(Domain, TaskRef<bytes::Bytes>) -> Fut + Send + 'static,
    ) -> PyResult<Pending>
    where
        Fut: Future<Output = tds_client::Result<T>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let uid = uid.map(|it| Uid::parse(&it).ok_or("a uid is 32 hexadecimal digits"));
        let which = Which { id, uid: uid.transpose().map_err(invalid)? };
        let (domain, pool) = (self.domain.clone(), self.pool.clone());
        self.client.get().call(py, |client| async move {
            let domain = client.domain(&domain)?;
            let task = domain.task(&pool, which)?;
            ask(domain, task).await
        })
    }
}
