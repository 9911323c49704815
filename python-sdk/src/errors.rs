//! The SDKs' errors as the exceptions of `tds/_errors.py`.

use std::{
    fmt::Display,
    sync::OnceLock,
    thread::{self, ThreadId},
};

use pyo3::{exceptions::PySystemExit, import_exception, prelude::*};

import_exception!(tds._errors, BrokerError);
import_exception!(tds._errors, Closed);
import_exception!(tds._errors, Error);
import_exception!(tds._errors, Invalid);
import_exception!(tds._errors, NotFound);
import_exception!(tds._errors, OutputNotKept);
import_exception!(tds._errors, Partial);
import_exception!(tds._errors, ResultLost);
import_exception!(tds._errors, Timeout);
import_exception!(tds._errors, Unconfirmed);

static EXITING: OnceLock<ThreadId> = OnceLock::new();

/// From now on, a daemon thread whose client is closed ends without a traceback.
#[pyfunction]
pub(crate) fn begin_exit() {
    let _ = EXITING.set(thread::current().id());
}

pub(crate) fn invalid(reason: impl Display) -> PyErr {
    Invalid::new_err(reason.to_string())
}

pub(crate) fn of_client(error: tds_client::Error) -> PyErr {
    use tds_client::Error as Kind;
    let text = error.to_string();
    match error {
        Kind::Invalid(_) => Invalid::new_err(text),
        Kind::Broker(_) => BrokerError::new_err(text),
        Kind::Unconfirmed { maybe_sent, .. } => Unconfirmed::new_err((text, maybe_sent)),
        Kind::Partial { confirmed, .. } => Partial::new_err((text, confirmed)),
        Kind::ResultLost(_) => ResultLost::new_err(text),
        Kind::Unknown(_) => NotFound::new_err(text),
        Kind::OutputNotKept(_) => OutputNotKept::new_err(text),
        Kind::NoAnswer { .. } => Timeout::new_err(text),
        Kind::Closed if EXITING.get().is_some_and(|it| *it != thread::current().id()) => {
            PySystemExit::new_err(())
        }
        Kind::Closed => Closed::new_err(text),
        _ => Error::new_err(text),
    }
}

pub(crate) fn of_worker(error: tds_worker::Error) -> PyErr {
    match error {
        tds_worker::Error::Broker(error) => BrokerError::new_err(error.to_string()),
        other => invalid(other),
    }
}

pub(crate) fn of_operator(error: tds_client::OperatorError) -> PyErr {
    use tds_client::OperatorError as Kind;
    let text = error.to_string();
    match error {
        Kind::Invalid { index: 0, .. } => Invalid::new_err(text),
        Kind::Invalid { index, .. } => invalid(format!("the change at index {index}: {text}")),
        Kind::NotFound(_) => NotFound::new_err(text),
        Kind::NotAllowed(_) | Kind::Broker(_) => BrokerError::new_err(text),
        Kind::Unavailable(_) => Unconfirmed::new_err((text, false)),
        Kind::InDoubt(_) => Unconfirmed::new_err((text, true)),
        Kind::Partial { confirmed, .. } => Partial::new_err((text, confirmed)),
        _ => Error::new_err(text),
    }
}
