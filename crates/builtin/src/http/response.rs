//! Turns a server's reply into the task's output, or into its failure.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{
    Response, StatusCode,
    header::{self, HeaderMap, HeaderValue},
};
use serde::Serialize;
use serde_json::value::RawValue;
use tds_worker::{Failure, Hold, Output};

use super::{coding, timeouts::Timeouts};

/// How much of an error's body goes into the reason.
const EXCERPT: usize = 1000;

#[derive(Serialize)]
struct TaskOutput<'a> {
    response: Summary<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    body: Option<Body<'a>>,
    /// It takes the place of a body that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
    headers: BTreeMap<String, Vec<String>>,
    status_code: u16,
    reason_phrase: &'a str,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Json(&'a RawValue),
    Text(&'a str),
}

pub(super) async fn into_output(
    mut reply: Response,
    timeouts: Timeouts,
    max_size: usize,
) -> Result<Output, Failure> {
    let status = reply.status();
    if !status.is_success() {
        // The status decides, whatever becomes of the body.
        let start = timeouts.chunk(&mut reply).await.ok().flatten().unwrap_or_default();
        let (start, mut headers) = (Vec::from(start), reply.headers().clone());
        let start = coding::decode(start, &mut headers, max_size).unwrap_or_default();
        return Err(failure(&reply, &start[..start.len().min(EXCERPT).min(max_size)]));
    }
    let mut body = Vec::new();
    while let Some(chunk) = timeouts.chunk(&mut reply).await? {
        if body.len() + chunk.len() > max_size {
            return Err(coding::too_large(max_size));
        }
        body.extend_from_slice(&chunk);
    }
    let body = coding::decode(body, reply.headers_mut(), max_size)?;
    let text = str::from_utf8(&body).ok();
    let response = Summary {
        body: text.filter(|text| !text.is_empty()).map(Body::of),
        body_base64: text.is_none().then(|| BASE64_STANDARD.encode(&body)),
        headers: headers(reply.headers()),
        status_code: status.as_u16(),
        reason_phrase: status.canonical_reason().unwrap_or_default(),
    };
    Ok(Output::json(serde_json::to_vec(&TaskOutput { response })?))
}

fn failure(reply: &Response, start: &[u8]) -> Failure {
    let status = reply.status();
    let reason = match start.utf8_chunks().next().map_or("", |chunk| chunk.valid().trim()) {
        "" => format!("HTTP {status}"),
        excerpt => format!("HTTP {status}: {excerpt}"),
    };
    let may_pass = status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let is_overloaded =
        matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    match retry_after(reply) {
        _ if !may_pass => Failure::permanent(reason),
        Some(delay) if is_overloaded => {
            Failure::retry_after(delay, reason).with_hold(Hold::Key, delay)
        }
        Some(delay) => Failure::retry_after(delay, reason),
        None => Failure::retry(reason),
    }
}

fn retry_after(reply: &Response) -> Option<Duration> {
    let text = reply.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(text.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    let time = httpdate::parse_http_date(text).ok()?;
    Some(time.duration_since(SystemTime::now()).unwrap_or_default())
}

impl<'a> Body<'a> {
    /// JSON stays as it was written, so that a number keeps every digit.
    fn of(text: &'a str) -> Self {
        match serde_json::from_str::<&RawValue>(text) {
            Ok(json) if !["true", "false", "null"].contains(&json.get()) => Self::Json(json),
            _ => Self::Text(text),
        }
    }
}

fn headers(all: &HeaderMap) -> BTreeMap<String, Vec<String>> {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in all {
        headers.entry(title_case(name.as_str())).or_default().push(header_text(value));
    }
    headers
}

/// What is not UTF-8 is read as Latin-1, HTTP's first encoding, in which no byte is lost.
fn header_text(value: &HeaderValue) -> String {
    let bytes = value.as_bytes();
    str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), Into::into)
}

/// The client keeps names in lower case, and Conductor's users look for `Content-Type`.
fn title_case(name: &str) -> String {
    let capitalize = |word: &str| word[..1].to_ascii_uppercase() + &word[1..];
    name.split_inclusive('-').map(capitalize).collect()
}
