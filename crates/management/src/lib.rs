//! RabbitMQ's management HTTP API. A dispatcher reads policies with it, and the throwaway broker
//! makes virtual hosts.
#![warn(missing_docs)]

mod address;

use std::{fmt, time::Duration};

use address::without_credentials;
pub use address::{is_safe_to_guess, parse_url, set_credentials};
use reqwest::{Certificate, Client, ClientBuilder, Method, Response, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

/// A broker that is short of CPU takes this long to make a virtual host.
const PATIENCE: Duration = Duration::from_secs(180);
/// A firewall that drops packets must not hold up whoever can do without the API.
const CONNECTS_WITHIN: Duration = Duration::from_secs(3);
/// The management page names itself in its first lines.
const PAGE_START: usize = 64 << 10;
/// This is far more than a page of queues takes. The rest is cut off.
const MAX_ANSWER: usize = 16 << 20;

/// The result of anything that this crate does.
pub type Result<T> = std::result::Result<T, Error>;

/// Why the API could not be used. No message contains a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL was not of the expected form.
    #[error("the management URL is not valid: expected the form http://host:15672")]
    BadUrl,
    /// The API was out of reach or refused a request.
    #[error("RabbitMQ's management API at {url} failed: {reason}")]
    Failed {
        /// What was requested.
        url: String,
        /// The answer, or why there was none.
        reason: String,
    },
}

/// The start of an HTTP client for local servers. It keeps no connection open, so it can be
/// shared between Tokio runtimes, as each test has its own.
pub fn http_client() -> ClientBuilder {
    // An error only says that a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that the whole workspace links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PATIENCE)
}

/// One broker's API. A path is a list of unescaped segments after `/api`.
#[derive(Clone)]
pub struct Management {
    http: Client,
    /// It holds the credentials, which reqwest moves into a header.
    base: Url,
}

impl Management {
    /// The API of the broker at `amqp`, which is at `given` if there is that. Otherwise it is taken
    /// to be on the same host: at RabbitMQ's usual port if AMQP is, else at the port after AMQP's.
    /// The `cacertfile` of `amqp` is trusted here too.
    pub fn of(amqp: &Url, given: Option<&str>) -> Result<Self> {
        let base = address::of(amqp, given)?;
        let mut http =
            http_client().connect_timeout(CONNECTS_WITHIN).redirect(redirect::Policy::none());
        if base.scheme() == "http" {
            // A machine need not have CA certificates to run a broker on loopback.
            http = http.tls_certs_only([]);
        } else if let Some((_, file)) = amqp.query_pairs().find(|(key, _)| key == "cacertfile") {
            let pem = std::fs::read(&*file).map_err(|error| failure(&base, &error))?;
            let authorities = Certificate::from_pem_bundle(&pem);
            http = http.tls_certs_merge(authorities.map_err(|error| failure(&base, &error))?);
        }
        let http = http.build().map_err(|error| failure(&base, &error))?;
        Ok(Self { http, base })
    }

    /// Its address without the credentials, as `TDS_BROKER_MANAGEMENT` takes it.
    pub fn url(&self) -> String {
        without_credentials(&self.base)
    }

    /// Reads a resource, such as `["overview"]`.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.get_with(path, &[]).await
    }

    /// Reads a resource with query parameters.
    pub async fn get_with<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T> {
        let mut url = self.url_of(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let response = self.send(Method::GET, url, None).await?;
        let body = self.read_up_to(MAX_ANSWER, response).await?;
        serde_json::from_slice(&body).map_err(|error| failure(&self.base, &error))
    }

    /// Creates or replaces a resource, such as `["policies", vhost, name]`.
    pub async fn put(&self, path: &[&str], body: Value) -> Result<()> {
        self.send(Method::PUT, self.url_of(path), Some(body)).await.map(drop)
    }

    /// Deletes a resource, such as `["queues", vhost, name]`.
    pub async fn delete(&self, path: &[&str]) -> Result<()> {
        self.send(Method::DELETE, self.url_of(path), None).await.map(drop)
    }

    /// Fails unless the address serves RabbitMQ's management page. It sends no credentials: the
    /// address may be a guess, and whatever else listens there must not get the password.
    pub async fn recognise(&self) -> Result<()> {
        let answer = self.http.get(format!("{}/", self.url().trim_end_matches('/'))).send().await;
        let response = answer.map_err(|error| failure(&self.base, &error))?;
        let page = self.read_up_to(PAGE_START, response).await?;
        if String::from_utf8_lossy(&page).contains("<title>RabbitMQ Management") {
            return Ok(());
        }
        Err(Error::Failed { url: self.url(), reason: "something else listens there".into() })
    }

    /// What one of RabbitMQ's health checks, such as `["alarms"]`, reports if it does not pass.
    pub async fn failure_of(&self, check: &[&str]) -> Result<Option<Value>> {
        let url = self.url_of(&[&["health", "checks"], check].concat());
        let response = self.request(Method::GET, url, None).await?;
        if response.status().is_success() {
            return Ok(None);
        }
        Ok(Some(response.json().await.unwrap_or_default()))
    }

    async fn read_up_to(&self, limit: usize, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while body.len() < limit
            && let Some(chunk) =
                response.chunk().await.map_err(|error| failure(&self.base, &error))?
        {
            body.extend(chunk);
        }
        Ok(body)
    }

    fn url_of(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        url
    }

    async fn send(&self, method: Method, url: Url, body: Option<Value>) -> Result<Response> {
        let response = self.request(method, url, body).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let url = without_credentials(response.url());
        let answer: Value = response.json().await.unwrap_or_default();
        Err(Error::Failed { url, reason: format!("{status} ({})", answer["reason"]) })
    }

    async fn request(&self, method: Method, url: Url, body: Option<Value>) -> Result<Response> {
        let mut request = self.http.request(method, url.clone());
        if let Some(body) = body {
            request = request.json(&body);
        }
        request.send().await.map_err(|error| failure(&url, &error))
    }
}

impl fmt::Debug for Management {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.url())
    }
}

fn failure(url: &Url, mut error: &dyn std::error::Error) -> Error {
    while let Some(cause) = error.source() {
        error = cause;
    }
    Error::Failed { url: without_credentials(url), reason: error.to_string() }
}
