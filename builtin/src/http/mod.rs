//! The `http` task: Conductor's `http_request` in, its `response` out.

mod request;
mod response;
#[cfg(test)]
mod tests;
mod timeouts;

use std::time::Duration;

use reqwest::{Client, redirect::Policy};
use tds_config::HttpBuiltin;
use tds_worker::{Failure, Output};
use tower::util::MapFutureLayer;
use url::Url;

use self::request::Request;
use crate::Error;

const MAX_REDIRECTS: usize = 10;
const KEEP_IDLE_CONNECTIONS: Duration = Duration::from_secs(30);

pub(crate) struct HttpTask {
    client: Client,
    settings: HttpBuiltin,
}

impl HttpTask {
    pub(crate) fn new(settings: &HttpBuiltin) -> Result<Self, Error> {
        // An error only says that a provider is installed already.
        #[allow(deprecated, reason = "ring is the provider that the whole workspace links")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // Every connection goes to a host that `check` has seen: so no proxy, and no redirect.
        let client = Client::builder()
            .no_proxy()
            .redirect(Policy::none())
            .user_agent(concat!("tds/", env!("CARGO_PKG_VERSION")))
            .connector_layer(MapFutureLayer::new(timeouts::note_connecting))
            .connect_timeout(settings.max_timeout)
            .pool_idle_timeout(KEEP_IDLE_CONNECTIONS)
            .build();
        Ok(Self { client: client.map_err(Error::Https)?, settings: settings.clone() })
    }

    pub(crate) async fn run(&self, input: &[u8]) -> Result<Output, Failure> {
        let (request, limit) = (Request::read(input)?, self.settings.max_timeout);
        tokio::time::timeout(limit, self.follow(request)).await.unwrap_or_else(|_| {
            Err(Failure::retry(format!("timed out: the pool's max_timeout is {limit:?}")))
        })
    }

    async fn follow(&self, mut request: Request) -> Result<Output, Failure> {
        self.check(&request.url, "the uri names")?;
        for _ in 0..=MAX_REDIRECTS {
            let timeouts = request.timeouts;
            let reply = timeouts.send(request.prepare(&self.client)).await?;
            let Some(target) = response::redirect_target(&reply, &request.url)? else {
                return response::conclude(reply, timeouts, self.settings.max_response_size).await;
            };
            self.check(&target, "a redirect leads to")?;
            request.redirect(reply.status(), target);
        }
        Err(Failure::permanent(format!("there were more than {MAX_REDIRECTS} redirects")))
    }

    /// Judges the parsed URL, which is also what the client gets, so the two cannot disagree.
    fn check(&self, url: &Url, subject: &str) -> Result<(), Failure> {
        let refusal = match (url.scheme(), url.host_str(), url.port_or_known_default()) {
            ("http" | "https", Some(host), Some(port)) => {
                if self.settings.allow.permits(host, port) {
                    return Ok(());
                }
                format!("{host}:{port}, which is not in the pool's allow list")
            }
            (scheme, ..) => format!("the scheme {scheme:?}; only http and https are allowed"),
        };
        Err(Failure::permanent(format!("{subject} {refusal}")))
    }
}

pub(crate) fn check_input(input: &[u8]) -> Result<(), Failure> {
    Request::read(input).map(drop)
}
