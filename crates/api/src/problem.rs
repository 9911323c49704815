//! Why a call failed, as a status and a sentence.

use std::fmt::Display;

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tds_amqp::{self as amqp, AskError};
use tds_client::OperatorError;
use utoipa::ToSchema;

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// The body of every answer with a status of 400 or more.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Problem {
    #[serde(skip)]
    pub(crate) status: StatusCode,
    /// What went wrong, for a person.
    error: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string() }
    }

    pub(crate) fn invalid(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(crate) fn missing(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub(crate) fn unavailable(error: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => {
                (header::WWW_AUTHENTICATE, r#"Basic realm="tds", charset="UTF-8""#)
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<amqp::Error> for Problem {
    fn from(error: amqp::Error) -> Self {
        match error {
            amqp::Error::AccessRefused(reason) => Self::new(
                StatusCode::FORBIDDEN,
                format!("RabbitMQ does not let this user do that: {reason}"),
            ),
            // These two name the broker's address, which a stranger has no need to know.
            amqp::Error::Unusable { .. } => Self::new(
                StatusCode::UNAUTHORIZED,
                "RabbitMQ refuses this user and password, or the user has no access to the \
                 virtual host of tds",
            ),
            amqp::Error::Unreachable { cause, .. } => {
                Self::unavailable(format!("cannot reach the broker: {cause}"))
            }
            amqp::Error::Invalid(cause) => Self::invalid(cause),
            other => Self::unavailable(other),
        }
    }
}

impl From<AskError> for Problem {
    fn from(error: AskError) -> Self {
        match error {
            AskError::Broker(error) => error.into(),
            AskError::NoSuchPool(_) => Self::missing(error),
            other => Self::unavailable(other),
        }
    }
}

impl From<tds_client::Error> for Problem {
    fn from(error: tds_client::Error) -> Self {
        match error {
            tds_client::Error::Invalid(reason) => Self::invalid(reason),
            tds_client::Error::Broker(error) => error.into(),
            tds_client::Error::Unknown(_) => Self::missing(error),
            tds_client::Error::Task(_)
            | tds_client::Error::OutputNotKept(_)
            | tds_client::Error::Refused(_) => Self::new(StatusCode::CONFLICT, error),
            other => Self::unavailable(other),
        }
    }
}

impl From<OperatorError> for Problem {
    fn from(error: OperatorError) -> Self {
        match error {
            // Only a dispatcher's file and tables say what is allowed, and they can change.
            OperatorError::Invalid { .. } => Self::new(StatusCode::CONFLICT, error),
            OperatorError::NotFound(_) => Self::missing(error),
            OperatorError::NotAllowed(_) => Self::new(StatusCode::FORBIDDEN, error),
            OperatorError::Broker(error) => error.into(),
            other => Self::unavailable(other),
        }
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast::<AskError>().map_err(anyhow::Error::downcast::<amqp::Error>) {
            Ok(error) => error.into(),
            Err(Ok(error)) => error.into(),
            Err(Err(other)) => Self::unavailable(format!("{other:#}")),
        }
    }
}

impl From<tokio::task::JoinError> for Problem {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}
