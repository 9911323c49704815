//! Unpacks the body of a server that compresses although it was asked not to.

use std::io::Read;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use reqwest::header::{self, HeaderMap};
use tds_worker::Failure;

/// Each may unpack to the largest size, so a response cannot ask for many.
const MAX_CODINGS: usize = 3;

/// Returns the body without its codings, and removes the headers that told of them.
pub(super) fn decode(
    mut body: Vec<u8>,
    headers: &mut HeaderMap,
    max_size: usize,
) -> Result<Vec<u8>, Failure> {
    let codings = codings(headers);
    if body.is_empty() || codings.is_empty() {
        return Ok(body);
    }
    if codings.len() > MAX_CODINGS {
        return Err(unreadable(format!("it has more than {MAX_CODINGS} encodings")));
    }
    for coding in codings.iter().rev() {
        let decoder: Box<dyn Read> = match coding.as_str() {
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(&body[..])),
            "deflate" => Box::new(ZlibDecoder::new(&body[..])),
            other => {
                let other = tds_wire::truncate(other, 100);
                return Err(unreadable(format!("its encoding {other:?} is not gzip or deflate")));
            }
        };
        let mut decoded = Vec::new();
        (decoder.take(max_size as u64 + 1).read_to_end(&mut decoded))
            .map_err(|cause| unreadable(format!("its {coding} encoding is broken: {cause}")))?;
        if decoded.len() > max_size {
            return Err(too_large(max_size));
        }
        body = decoded;
    }
    headers.remove(header::CONTENT_ENCODING);
    headers.remove(header::CONTENT_LENGTH);
    Ok(body)
}

/// Lists them in the order in which the server applied them. The client has undone `chunked`.
fn codings(headers: &HeaderMap) -> Vec<String> {
    let names = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
    (names.iter().flat_map(|name| headers.get_all(name)))
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .map(|coding| String::from_utf8_lossy(coding).trim().to_ascii_lowercase())
        // Some servers name a character set here, which changes no byte.
        .filter(|coding| !["", "identity", "none", "chunked", "utf-8"].contains(&coding.as_str()))
        .collect()
}

pub(super) fn too_large(max_size: usize) -> Failure {
    unreadable(format!("it is larger than the pool's max_response_size of {max_size} bytes"))
}

fn unreadable(cause: String) -> Failure {
    Failure::permanent(format!("the server took the request, but its response is lost: {cause}"))
}
