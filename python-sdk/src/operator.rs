//! An operator's calls, with their arguments and answers as JSON.

use std::{mem, time::Duration};

use futures::TryFutureExt;
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tds_client::{DomainChange, OperatorError, ScheduleDefinition, ScheduleFilter};
use tds_wire::BrokerUrls;

use crate::{
    connection::LazyConnection,
    errors::{self, invalid},
    pending::Pending,
    runtime::Runtime,
    values,
};

#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Operator {
    urls: BrokerUrls,
    timeout: Duration,
    connection: LazyConnection<tds_client::Operator, OperatorError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    ChangeDomains(Vec<DomainChange>),
    ShowDomain { domain: String, pool: Option<String> },
    ListDomains(()),
    ListPlans(()),
    SetSchedules(Vec<ScheduleDefinition>),
    RunSchedule(ScheduleFilter),
    DeleteSchedule(ScheduleFilter),
    ListSchedules(ScheduleFilter),
}

impl Call {
    async fn make(self, operator: tds_client::Operator) -> Result<Value, OperatorError> {
        Ok(match self {
            Self::ChangeDomains(changes) => {
                json!(operator.change_domains(changes.into_iter().map(nest_keys)).await?)
            }
            Self::ShowDomain { domain, pool } => {
                json!(operator.show_domain(&domain, pool.as_deref()).await?)
            }
            Self::ListDomains(()) => json!(operator.list_domains().await?),
            Self::ListPlans(()) => json!(operator.list_plans().await?),
            Self::SetSchedules(schedules) => json!(operator.set_schedules(schedules).await?),
            Self::RunSchedule(which) => json!(operator.run_schedule(which).await?),
            Self::DeleteSchedule(which) => json!(operator.delete_schedule(which).await?),
            Self::ListSchedules(filter) => json!(operator.list_schedules(&filter).await?),
        })
    }
}

/// Reads a key such as `priority_weights.high` as the Rust SDK and the command do.
fn nest_keys(mut change: DomainChange) -> DomainChange {
    let settings = mem::take(&mut change.settings);
    settings.into_iter().fold(change, |change, (key, value)| change.set(&key, value))
}

#[pymethods]
impl Operator {
    #[new]
    fn new(broker: Option<&str>, timeout: &Bound<'_, PyAny>) -> PyResult<Self> {
        let urls = crate::broker::urls(broker)?;
        let timeout = values::duration("timeout", timeout)?;
        Ok(Self { urls, timeout, connection: LazyConnection::new() })
    }

    fn call(&self, py: Python<'_>, call: &[u8]) -> PyResult<Pending> {
        // Errors from a value have no line and column, which would mean nothing to the caller.
        let call = serde_json::from_slice(call).and_then(serde_json::from_value::<Call>);
        let (call, runtime, timeout) = (call.map_err(invalid)?, Runtime::get(py)?, self.timeout);
        let connecting = self.connection.get(runtime, || {
            tds_client::Operator::connect(self.urls.clone()).map_ok(move |it| it.timeout(timeout))
        });
        let answer = connecting.and_then(|operator| call.make(operator));
        Ok(Pending::spawn(runtime, answer.map_ok(|it| it.to_string()).map_err(errors::of_operator)))
    }

    /// `None` if there is nothing to close. The next call connects again.
    fn close(&self) -> Option<Pending> {
        let (runtime, operator) = self.connection.take()?;
        Some(Pending::spawn(runtime, async move {
            operator.close().await;
            Ok(())
        }))
    }
}
