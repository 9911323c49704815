//! What callers of the API send, and what servers answer to built-in tasks.

use std::sync::LazyLock;

use axum::http::{HeaderMap, HeaderName, HeaderValue, Response};
use tokio::runtime::{Builder, Runtime};

/// Each line is `NAME:VALUE`.
fn headers(lines: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(&value[1..]).ok()?))
    };
    lines.split(|&byte| byte == b'\n').filter_map(header).collect()
}

pub fn http_request(bytes: &[u8]) {
    tds_api::are_usable(&headers(bytes));
}

/// Three digits of status, then headers, an empty line and the body.
pub fn http_response(bytes: &[u8]) {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());
    let Some((status, rest)) = bytes.split_at_checked(3) else { return };
    let end = rest.windows(2).position(|pair| pair == b"\n\n").unwrap_or(rest.len());
    let body = rest.get(end + 2..).unwrap_or_default().to_vec();
    let Ok(mut response) = Response::builder().status(status).body(body) else { return };
    *response.headers_mut() = headers(&rest[..end]);
    let _ = RUNTIME.block_on(tds_builtin::check_response(response.into()));
}
