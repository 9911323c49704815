//! A pool and task options, checked once and used for any number of inputs.

use bytes::Bytes;
use pyo3::{prelude::*, types::PyDict};
use tds_client::Request;
use tds_wire::{Headers, TaskOptions, options::FieldValue};

use crate::{
    errors::{self, invalid},
    names::check_domain,
    values::{self, must_be},
};

/// The options that are no field of [`TaskOptions`].
const OTHER_OPTIONS: [&str; 8] = [
    "domain",
    "id",
    "priority",
    "task_type",
    "content_type",
    "content_encoding",
    "headers",
    "traceparent",
];

#[pyfunction]
pub(crate) fn option_names() -> Vec<&'static str> {
    let mut options = TaskOptions::default();
    OTHER_OPTIONS.into_iter().chain(options.fields().map(|field| field.name)).collect()
}

#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Template {
    request: Request<Bytes>,
    #[pyo3(get)]
    pool: String,
    #[pyo3(get)]
    domain: Option<String>,
    #[pyo3(get)]
    options: Py<PyDict>,
}

#[pymethods]
impl Template {
    /// An option that is `None` is not set.
    #[new]
    fn new(pool: String, options: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (mut request, mut domain) = (Request::raw(&pool, ""), None);
        let mut task_options = TaskOptions::default();
        for (name, value) in options {
            let name: &str = name.extract()?;
            let text = || values::text(name, &value);
            request = match name {
                _ if value.is_none() && option_names().contains(&name) => request,
                "domain" => {
                    check_domain(&value)?;
                    domain = Some(text()?);
                    request
                }
                "id" => request.id(text()?),
                "priority" => request.priority(text()?.parse().map_err(invalid)?),
                "task_type" => request.task_type(text()?),
                "content_type" => request.content_type(text()?),
                "content_encoding" => request.content_encoding(text()?),
                "traceparent" => request.traceparent(text()?),
                "headers" => (values::text_headers(&value)?.into_iter())
                    .fold(request, |request, (name, text)| request.header(name, text)),
                _ => set(&mut task_options, name, &value).map(|()| request)?,
            };
        }
        let request = request.options(task_options);
        request.check().map_err(errors::of_client)?;
        Ok(Self { request, pool, domain, options: options.clone().unbind() })
    }
}

impl Template {
    pub(crate) fn request(&self, input: &[u8]) -> Request<Bytes> {
        self.request.with_input(Bytes::copy_from_slice(input))
    }
}

/// The headers that these options are in a plain AMQP message.
#[pyfunction]
#[pyo3(signature = (**options))]
pub(crate) fn task_headers<'py>(
    py: Python<'py>,
    options: Option<Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyDict>> {
    let (mut task_options, mut headers) = (TaskOptions::default(), Headers::default());
    for (name, value) in options.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        set(&mut task_options, name.extract()?, &value)?;
    }
    task_options.check().map_err(invalid)?;
    task_options.write(&mut headers);
    values::headers(py, &headers)
}

fn set(options: &mut TaskOptions, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
    let Some(field) = options.fields().find(|field| field.name == name) else {
        let known = option_names().join(", ");
        return Err(invalid(format!("{name:?} is no option of a task: use {known}")));
    };
    match field.value {
        FieldValue::Duration(place) => *place = Some(values::duration(name, value)?),
        FieldValue::SystemTime(place) => *place = Some(values::moment(name, value)?),
        FieldValue::Number(place) => {
            *place = Some(values::number(value).ok_or_else(|| must_be(name, "a number", value))?);
        }
        FieldValue::Text(place) => *place = Some(values::text(name, value)?),
        FieldValue::Flag(place) => {
            *place = Some(value.extract().map_err(|_| must_be(name, "True or False", value))?);
        }
    }
    Ok(())
}
