//! A redirect is followed only if the same request can be made at its target.

use reqwest::{Response, StatusCode, header};
use tds_worker::Failure;
use url::{Position, Url};

use super::request::Request;

/// How much of a location goes into a reason.
const SHOWN_LOCATION: usize = 300;

/// Where to repeat `request`. `None` if the reply is no redirect.
pub(super) fn target(reply: &Response, request: &Request) -> Result<Option<Url>, Failure> {
    let status = reply.status();
    let is_redirect = matches!(status.as_u16(), 301..=303 | 307 | 308);
    let Some(location) = reply.headers().get(header::LOCATION).filter(|_| is_redirect) else {
        return Ok(None);
    };
    let target = request.url.join(&as_ascii(location.as_bytes())).map_err(|cause| {
        Failure::permanent(format!("the Location of a redirect is not a URL: {cause}"))
    })?;
    let advice = match status {
        StatusCode::SEE_OTHER if !request.is_plain_read() => {
            "the server may have acted on it, but does not say so"
        }
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND if request.is_post() => {
            "write the new uri in the task"
        }
        _ => return Ok(Some(target)),
    };
    // The user and the query may be secret.
    let place =
        format!("{}://{}", target.scheme(), &target[Position::BeforeHost..Position::AfterPath]);
    let place = tds_wire::truncate(&place, SHOWN_LOCATION);
    Err(Failure::permanent(format!(
        "HTTP {status} redirects to {place}, which would turn the request into a GET with no \
         body: {advice}"
    )))
}

/// Keeps every byte, whichever encoding the server had in mind.
fn as_ascii(location: &[u8]) -> String {
    let spell = |&byte: &u8| match byte.is_ascii() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    location.iter().map(spell).collect()
}
