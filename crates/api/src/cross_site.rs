//! Keeping another site's page from making a browser act.
//!
//! A browser that has once been given a password sends it with any request to this server, also one
//! that a foreign page starts. But it says so, in headers that no page can set.

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::Response,
};

use crate::problem::{Problem, Result};

pub(crate) async fn refuse(request: Request, next: Next) -> Result<Response> {
    if is_cross_site(request.headers()) {
        let reason = "a page of another site may not call this API";
        return Err(Problem::new(StatusCode::FORBIDDEN, reason));
    }
    Ok(next.run(request).await)
}

/// Over plain HTTP a browser sends only `Origin`, and that with every request that is no `GET`.
fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(header::ORIGIN).is_some_and(|origin| {
        let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        origin.zip(host).is_none_or(|((_, origin), host)| !origin.eq_ignore_ascii_case(host))
    })
}
