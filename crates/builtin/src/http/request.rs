//! Conductor's `http_request`.

use std::time::Duration;

use reqwest::{
    Client, Method, RequestBuilder,
    header::{self, HeaderMap, HeaderName, HeaderValue},
};
use serde::Deserialize;
use tds_wire::typed::JSON;
use tds_worker::{Bytes, Failure};
use url::Url;

use super::{signature::Signer, timeouts::Timeouts};
use crate::input::Input;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// These govern a connection that the tasks of other tenants use too.
const IGNORED_HEADERS: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// The starts of the names of the standard headers that say what a request means.
const MEANING_HEADERS: [&str; 5] = ["accept", "content-", "idempotency-key", "if-", "range"];

pub(super) struct Request {
    pub(super) url: Url,
    pub(super) timeouts: Timeouts,
    method: Method,
    pub(super) headers: HeaderMap,
    body: Option<Bytes>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Accept {
    One(String),
    Several(Vec<String>),
}

impl Request {
    pub(super) fn read(json: &[u8]) -> Result<Self, Failure> {
        let whole = Input::parse(json)?;
        let input = whole.object("http_request")?.unwrap_or(whole);
        let url = Url::parse(&input.required_text("uri")?)
            .map_err(|cause| Failure::permanent(format!("the uri is not a URL: {cause}")))?;
        let body = input.as_text("body")?.map(Bytes::from);
        Ok(Self {
            method: read_method(&input)?,
            headers: read_headers(&input, &url, body.is_some())?,
            timeouts: Timeouts {
                connect: read_timeout(&input, "connectionTimeOut")?,
                read: read_timeout(&input, "readTimeOut")?,
            },
            url,
            body,
        })
    }

    pub(super) fn prepare(&self, client: &Client, signer: Option<&Signer>) -> RequestBuilder {
        let request = client.request(self.method.clone(), self.url.clone());
        let body = self.body.as_deref().unwrap_or_default();
        let signed = signer.map(|signer| signer.headers(body)).unwrap_or_default();
        let request = request.headers(self.headers.clone()).headers(signed);
        match &self.body {
            Some(body) => request.body(body.clone()),
            // Without it, some servers answer 411.
            None if matches!(self.method, Method::POST | Method::PUT | Method::PATCH) => {
                request.header(header::CONTENT_LENGTH, 0)
            }
            None => request,
        }
    }

    pub(super) fn is_post(&self) -> bool {
        self.method == Method::POST
    }

    pub(super) fn is_plain_read(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD) && self.body.is_none()
    }

    pub(super) fn move_to(&mut self, target: Url) {
        // Any other header may be a credential, whatever it is called.
        if target.origin() != self.url.origin() {
            let is_kept = |name: &str| MEANING_HEADERS.iter().any(|start| name.starts_with(start));
            let kept = self.headers.iter().filter(|(name, _)| is_kept(name.as_str()));
            self.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        }
        self.url = target;
    }
}

fn read_method(input: &Input) -> Result<Method, Failure> {
    let name = input.required_text("method")?.to_ascii_uppercase();
    let method = name.parse().ok().filter(|_| METHODS.contains(&name.as_str()));
    method.ok_or_else(|| Failure::permanent(format!("method must be {}", METHODS.join(", "))))
}

fn read_headers(input: &Input, url: &Url, has_body: bool) -> Result<HeaderMap, Failure> {
    let accept = match input.get("accept", "text, or a list of text")? {
        Some(Accept::One(one)) => one,
        Some(Accept::Several(several)) => several.join(", "),
        None => JSON.into(),
    };
    let mut entries = vec![("accept".into(), accept)];
    if has_body {
        let content_type = input.get("contentType", "text")?;
        entries.push(("content-type".into(), content_type.unwrap_or_else(|| JSON.into())));
    }
    entries.extend(input.headers()?);
    entries.push(("accept-encoding".into(), "identity".into()));

    let mut headers = HeaderMap::new();
    for (name, value) in entries {
        let (Ok(parsed), Ok(value)) = (name.parse::<HeaderName>(), HeaderValue::try_from(value))
        else {
            let name = tds_wire::truncate(&name, 100);
            let reason = format!("the header {name:?} has a character that HTTP does not allow");
            return Err(Failure::permanent(reason));
        };
        if !IGNORED_HEADERS.contains(&parsed.as_str()) {
            headers.insert(parsed, value);
        }
    }
    // A gateway routes by this header, so another name in it would lead past the allow list.
    let own_host = &url[url::Position::BeforeHost..url::Position::AfterPort];
    match headers.remove(header::HOST) {
        Some(host) if !host.as_bytes().eq_ignore_ascii_case(own_host.as_bytes()) => {
            Err(Failure::permanent("a Host header other than the uri's host is not allowed"))
        }
        _ => Ok(headers),
    }
}

/// Conductor's own examples have these numbers in quotes, and Java reads 0 as no limit.
fn read_timeout(input: &Input, key: &str) -> Result<Duration, Failure> {
    match input.as_text(key)?.map(|text| text.trim().parse::<u32>()) {
        None => Ok(DEFAULT_TIMEOUT),
        Some(Ok(0)) => Ok(Duration::MAX),
        Some(Ok(millis)) => Ok(Duration::from_millis(millis.into())),
        Some(Err(_)) => Err(Failure::permanent(format!(
            "{key} must be a whole number of milliseconds from 0 to {}",
            u32::MAX
        ))),
    }
}
