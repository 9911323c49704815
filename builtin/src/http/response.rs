//! From a server's reply to the task's output, or to the way in which it failed.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use reqwest::{Response, StatusCode, header};
use serde::Serialize;
use serde_json::value::RawValue;
use tds_wire::MAX_DELAY_MS;
use tds_worker::{Failure, Output};
use url::Url;

use super::timeouts::Timeouts;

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
    headers: BTreeMap<String, Vec<String>>,
    status_code: u16,
    reason_phrase: &'a str,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Json(&'a RawValue),
    Number(f64),
    Text(String),
}

pub(super) fn redirect_target(reply: &Response, from: &Url) -> Result<Option<Url>, Failure> {
    let is_redirect = matches!(reply.status().as_u16(), 301..=303 | 307 | 308);
    let location = reply.headers().get(header::LOCATION).filter(|_| is_redirect);
    let target = location.map(|location| from.join(&String::from_utf8_lossy(location.as_bytes())));
    target.transpose().map_err(|cause| {
        Failure::permanent(format!("the Location of a redirect is not a URL: {cause}"))
    })
}

pub(super) async fn conclude(
    mut reply: Response,
    timeouts: Timeouts,
    max_size: usize,
) -> Result<Output, Failure> {
    let status = reply.status();
    if !status.is_success() {
        // The status decides, whatever becomes of the body.
        let start = timeouts.chunk(&mut reply).await.ok().flatten().unwrap_or_default();
        return Err(failure(&reply, &start[..start.len().min(EXCERPT).min(max_size)]));
    }
    let mut body = Vec::new();
    while let Some(chunk) = timeouts.chunk(&mut reply).await? {
        if body.len() + chunk.len() > max_size {
            return Err(Failure::permanent(format!(
                "the response is larger than the pool's max_response_size of {max_size} bytes"
            )));
        }
        body.extend_from_slice(&chunk);
    }
    let text = String::from_utf8_lossy(&body);
    let response = Summary {
        body: (!text.is_empty()).then(|| Body::of(&text)),
        headers: headers(&reply),
        status_code: status.as_u16(),
        reason_phrase: status.canonical_reason().unwrap_or_default(),
    };
    Ok(Output::json(serde_json::to_vec(&TaskOutput { response })?))
}

fn failure(reply: &Response, excerpt: &[u8]) -> Failure {
    let (status, excerpt) = (reply.status(), String::from_utf8_lossy(excerpt));
    let reason = match excerpt.trim() {
        "" => format!("HTTP {status}"),
        excerpt => format!("HTTP {status}: {excerpt}"),
    };
    let is_busy = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    match retry_after(reply) {
        Some(delay) if is_busy => Failure::retry_after(delay, reason),
        _ if is_busy || status.is_server_error() => Failure::retry(reason),
        _ => Failure::permanent(reason),
    }
}

fn retry_after(reply: &Response) -> Option<Duration> {
    let text = reply.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let delay = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let time = httpdate::parse_http_date(text).ok()?;
            time.duration_since(SystemTime::now()).unwrap_or_default()
        }
    };
    Some(delay.min(Duration::from_millis(MAX_DELAY_MS)))
}

impl<'a> Body<'a> {
    fn of(text: &'a str) -> Self {
        if let Ok(json) = serde_json::from_str::<&RawValue>(text)
            && json.get().starts_with(['{', '['])
        {
            Self::Json(json)
        } else if let Ok(number) = serde_json::from_str(text) {
            Self::Number(number)
        } else {
            Self::Text(serde_json::from_str(text).unwrap_or_else(|_| text.to_owned()))
        }
    }
}

fn headers(reply: &Response) -> BTreeMap<String, Vec<String>> {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in reply.headers() {
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        headers.entry(title_case(name.as_str())).or_default().push(value);
    }
    headers
}

/// The client keeps names in lower case, and Conductor's users look for `Content-Type`.
fn title_case(name: &str) -> String {
    let capitalize = |word: &str| word[..1].to_ascii_uppercase() + &word[1..];
    name.split_inclusive('-').map(capitalize).collect()
}
