//! The `http` task: Conductor's `http_request` in, its `response` out.

mod coding;
mod public;
mod redirect;
mod request;
mod response;
mod signature;
#[cfg(test)]
mod tests;
mod timeouts;

use std::{net::IpAddr, time::Duration};

use reqwest::{Client, ClientBuilder, Proxy, redirect::Policy};
use tds_config::{HttpBuiltin, Retry};
use tds_worker::{Context, Failure, Output};
use tower::util::MapFutureLayer;
use url::{Host, Url};

use self::{
    public::{NotPublic, PublicResolver},
    request::Request,
    signature::Signer,
};
use crate::Error;

const MAX_REDIRECTS: usize = 10;
const KEEP_IDLE_CONNECTIONS: Duration = Duration::from_secs(30);

pub(crate) struct HttpTask {
    /// It is for the hosts that `allow` names.
    client: Client,
    /// It is for those that only `*` covers.
    public_client: Client,
    is_public: fn(IpAddr) -> bool,
    settings: HttpBuiltin,
    retry: Retry,
}

impl HttpTask {
    pub(crate) fn new(settings: &HttpBuiltin, retry: Retry) -> Result<Self, Error> {
        Self::with_resolver(settings, retry, PublicResolver::of_the_system())
    }

    fn with_resolver(
        settings: &HttpBuiltin,
        retry: Retry,
        resolver: PublicResolver,
    ) -> Result<Self, Error> {
        // An error only says that a provider is installed already.
        #[allow(deprecated, reason = "ring is the provider that the whole workspace links")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = client_builder(settings);
        if let Some(proxy) = &settings.proxy {
            let proxy = Proxy::all(proxy.url().clone());
            client = client.proxy(proxy.map_err(|error| Error::Https(error.without_url()))?);
        }
        let is_public = resolver.is_public;
        let public_client = client_builder(settings).dns_resolver(resolver);
        Ok(Self {
            client: client.build().map_err(Error::Https)?,
            public_client: public_client.build().map_err(Error::Https)?,
            is_public,
            settings: settings.clone(),
            retry,
        })
    }

    pub(crate) async fn run(&self, input: &[u8], task: &Context) -> Result<Output, Failure> {
        let (request, limit) = (Request::read(input)?, self.settings.max_timeout);
        let signer = match &self.settings.signing_secrets {
            Some(secrets) => Some(Signer::new(secrets, task, &request.headers).await?),
            None => None,
        };
        match tokio::time::timeout(limit, self.follow(request, signer)).await {
            Ok(ended) => ended.map_err(|failure| self.within_policy(failure, task.attempt())),
            Err(_) => {
                Err(Failure::retry(format!("timed out: the pool's max_timeout is {limit:?}")))
            }
        }
    }

    /// A server must not spend all of a task's retries at once, or park it or its key for a year.
    fn within_policy(&self, failure: Failure, attempt: u32) -> Failure {
        let Some(asked) = failure.delay() else { return failure };
        let asked = asked.min(self.retry.max_delay);
        let backoff = self.retry.delay_after(attempt.saturating_sub(1));
        let retry = Failure::retry_after(asked.max(backoff), failure.reason());
        match failure.held() {
            Some((hold, _)) if !asked.is_zero() => retry.with_hold(hold, asked),
            _ => retry,
        }
    }

    async fn follow(
        &self,
        mut request: Request,
        signer: Option<Signer>,
    ) -> Result<Output, Failure> {
        let mut client = self.client_for(&request.url, "the uri names")?;
        for _ in 0..=MAX_REDIRECTS {
            let timeouts = request.timeouts;
            let reply = timeouts.send(request.prepare(client, signer.as_ref())).await?;
            let Some(target) = redirect::target(&reply, &request)? else {
                return response::into_output(reply, timeouts, self.settings.max_response_size)
                    .await;
            };
            client = self.client_for(&target, "a redirect leads to")?;
            request.move_to(target);
        }
        Err(Failure::permanent(format!("there were more than {MAX_REDIRECTS} redirects")))
    }

    /// Judges the parsed URL, which is also what the client gets, so the two cannot disagree.
    fn client_for(&self, url: &Url, subject: &str) -> Result<&Client, Failure> {
        let refuse = |what: String| Err(Failure::permanent(format!("{subject} {what}")));
        let (scheme, allow) = (url.scheme(), &self.settings.allow);
        let ("http" | "https", Some(host), Some(port)) =
            (scheme, url.host(), url.port_or_known_default())
        else {
            return refuse(format!("the scheme {scheme:?}; only http and https are allowed"));
        };
        if allow.permits(&host.to_string(), port) {
            return Ok(&self.client);
        }
        if !allow.permits_public(port) {
            return refuse(format!("{host}:{port}, which is not in the pool's allow list"));
        }
        // An address in a URL passes no resolver.
        let may_be_public = match host {
            Host::Domain(_) => true,
            Host::Ipv4(address) => (self.is_public)(address.into()),
            Host::Ipv6(address) => (self.is_public)(address.into()),
        };
        match may_be_public {
            true => Ok(&self.public_client),
            false => refuse(NotPublic(format!("{host}, which")).to_string()),
        }
    }
}

/// Every request is for a host that `client_for` has seen. So the client follows no redirect by
/// itself, and takes no proxy from the environment.
fn client_builder(settings: &HttpBuiltin) -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .redirect(Policy::none())
        .user_agent(concat!("tds/", env!("CARGO_PKG_VERSION")))
        .connector_layer(MapFutureLayer::new(timeouts::note_connecting))
        .connect_timeout(settings.max_timeout)
        .pool_idle_timeout(KEEP_IDLE_CONNECTIONS)
}

pub(crate) fn check_input(input: &[u8]) -> Result<(), Failure> {
    Request::read(input).map(drop)
}

/// Fails for a response that would fail a plain GET. It follows no redirect.
pub async fn check_response(reply: reqwest::Response) -> Result<(), Failure> {
    let request = Request::read(br#"{"uri": "http://example.com/", "method": "GET"}"#)?;
    match redirect::target(&reply, &request)? {
        Some(_) => Ok(()),
        None => response::into_output(reply, request.timeouts, 1 << 20).await.map(drop),
    }
}
