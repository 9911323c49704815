//! Times and headers, between Python's types and the SDKs'.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyBytes, PyDateTime, PyDelta, PyDict},
};
use tds_wire::{Headers, Value};

use crate::errors::invalid;

/// The error for a `value` that the option or argument `name` cannot have.
pub(crate) fn must_be(name: &str, what: &str, value: &Bound<'_, PyAny>) -> PyErr {
    invalid(format!("{name} must be {what}, not {}", tds_wire::truncate(&format!("{value:?}"), 80)))
}

pub(crate) fn number(value: &Bound<'_, PyAny>) -> Option<f64> {
    value.extract().ok().filter(|_| !value.is_instance_of::<PyBool>())
}

pub(crate) fn text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    value.extract().map_err(|_| must_be(name, "text", value))
}

pub(crate) fn duration(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let duration = if value.is_instance_of::<PyDelta>() {
        value.extract().ok()
    } else {
        number(value).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    };
    duration.ok_or_else(|| must_be(name, "a timedelta or a number of seconds, from 0 up", value))
}

/// Checks a duration that Python keeps for later.
#[pyfunction]
pub(crate) fn seconds(name: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    Ok(duration(name, value)?.as_secs_f64())
}

/// A datetime with no time zone is refused, because programs disagree on what it means.
pub(crate) fn moment(name: &str, value: &Bound<'_, PyAny>) -> PyResult<SystemTime> {
    let time = if value.is_instance_of::<PyDateTime>() {
        value.extract().ok()
    } else {
        duration(name, value).ok().and_then(|since| UNIX_EPOCH.checked_add(since))
    };
    let allowed = "a datetime with a time zone, or a number of seconds since 1970";
    time.ok_or_else(|| must_be(name, allowed, value))
}

pub(crate) fn text_headers(value: &Bound<'_, PyAny>) -> PyResult<BTreeMap<String, String>> {
    value.extract().map_err(|_| must_be("headers", "a dict with text for names and values", value))
}

pub(crate) fn headers<'py>(py: Python<'py>, headers: &Headers) -> PyResult<Bound<'py, PyDict>> {
    table(py, headers.0.iter().map(|(name, value)| (name.as_str(), value)))
}

fn table<'py, 'a>(
    py: Python<'py>,
    entries: impl Iterator<Item = (&'a str, &'a Value)>,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, value) in entries {
        dict.set_item(name, header(py, value)?)?;
    }
    Ok(dict)
}

fn header(py: Python<'_>, value: &Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Void => Ok(py.None()),
        Value::Boolean(flag) => flag.into_py_any(py),
        Value::ShortShortInt(number) => number.into_py_any(py),
        Value::ShortShortUInt(number) => number.into_py_any(py),
        Value::ShortInt(number) => number.into_py_any(py),
        Value::ShortUInt(number) => number.into_py_any(py),
        Value::LongInt(number) => number.into_py_any(py),
        Value::LongUInt(number) => number.into_py_any(py),
        Value::LongLongInt(number) => number.into_py_any(py),
        Value::Timestamp(seconds) => seconds.into_py_any(py),
        Value::Float(number) => number.into_py_any(py),
        Value::Double(number) => number.into_py_any(py),
        Value::DecimalValue(decimal) => {
            (f64::from(decimal.value) / 10f64.powi(decimal.scale.into())).into_py_any(py)
        }
        Value::ShortString(text) => text.as_str().into_py_any(py),
        Value::LongString(text) => match str::from_utf8(text.as_bytes()) {
            Ok(text) => text.into_py_any(py),
            Err(_) => PyBytes::new(py, text.as_bytes()).into_py_any(py),
        },
        Value::ByteArray(bytes) => PyBytes::new(py, bytes.as_slice()).into_py_any(py),
        Value::FieldArray(items) => {
            let items = items.as_slice().iter().map(|item| header(py, item));
            items.collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        }
        Value::FieldTable(entries) => {
            table(py, entries.into_iter().map(|(name, value)| (name.as_str(), value)))?
                .into_py_any(py)
        }
    }
}
