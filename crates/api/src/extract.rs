//! Reading the parts of a request, with a [`Problem`] for what is wrong.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::{self, FromRequestParts},
    http::{HeaderValue, StatusCode, request::Parts},
};
use futures::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{
    problem::{Problem, Result},
    quota::{Quota, Taken},
};

const TIME_TO_SEND: Duration = Duration::from_secs(30);
const MOST_JSON_BYTES: usize = 256 << 10;

pub(crate) struct Path<T>(pub(crate) T);

/// `T` should deny unknown fields: a misspelt `domain` must not make a purge cover the whole pool.
pub(crate) struct Query<T>(pub(crate) T);

/// An option in the query would otherwise be ignored without a word.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoQuery {}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|refusal| Problem::invalid(refusal.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|refusal| Problem::invalid(refusal.body_text()))
    }
}

/// Reads a body of up to `most` bytes, which count toward `memory` as they come. `limit` names
/// `most` in a refusal.
pub(crate) async fn body(
    body: Body,
    most: usize,
    limit: &str,
    memory: &Quota,
) -> Result<(Vec<u8>, Taken)> {
    let too_large = || {
        let reason = format!("the body is larger than {limit}, which is {most} bytes");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
    };
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let reading = async {
        let (mut pieces, mut bytes, mut taken) =
            (body.into_data_stream(), Vec::new(), memory.take(0)?);
        while let Some(piece) = pieces.next().await {
            let piece =
                piece.map_err(|cause| Problem::invalid(format!("the body broke off: {cause}")))?;
            if bytes.len() + piece.len() > most {
                return Err(too_large());
            }
            taken.merge(memory.take(piece.len())?);
            bytes.extend_from_slice(&piece);
        }
        Ok((bytes, taken))
    };
    timeout(TIME_TO_SEND, reading).await.unwrap_or_else(|_| {
        let reason = format!("the body did not arrive within {TIME_TO_SEND:?}");
        Err(Problem::new(StatusCode::REQUEST_TIMEOUT, reason))
    })
}

/// Reads a body as JSON, whatever its `Content-Type` says.
pub(crate) async fn json<T: DeserializeOwned>(json: Body, memory: &Quota) -> Result<T> {
    let (bytes, _taken) = body(json, MOST_JSON_BYTES, "the limit for settings", memory).await?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .map_err(|cause| Problem::invalid(format!("the body must be a JSON object: {cause}")))
}

/// What is not UTF-8 is read as Latin-1, which HTTP began with and some clients still send.
pub(crate) fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), Into::into)
}

pub(crate) fn header_text(value: &HeaderValue) -> String {
    text(value.as_bytes())
}
