use std::fmt;

use reqwest::{Client, ClientBuilder, Method, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::wait::{self, PATIENCE};
use crate::{Error, Port, Result};

/// The start of an HTTP client for local servers. It keeps no connection open, so it can be
/// shared between Tokio runtimes, as each test has its own.
pub fn http_client() -> ClientBuilder {
    // An error only says that a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that the whole workspace links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(PATIENCE)
}

/// RabbitMQ's management HTTP API. A path is a list of unescaped segments after `/api`.
#[derive(Clone)]
pub struct Management {
    http: Client,
    /// With the credentials, which reqwest moves into a header.
    base: Url,
}

impl Management {
    pub(crate) fn new(base: Url) -> Result<Self> {
        let mut http = http_client();
        if base.scheme() == "http" {
            // A machine need not have CA certificates to run a broker on loopback.
            http = http.tls_certs_only([]);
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
        let response = self.send(Method::GET, path, None).await?;
        response.json().await.map_err(|error| failure(&self.base, &error))
    }

    /// Creates or replaces a resource, such as `["policies", vhost, name]`.
    pub async fn put(&self, path: &[&str], body: Value) -> Result<()> {
        self.send(Method::PUT, path, Some(body)).await.map(drop)
    }

    /// Deletes a resource, such as `["queues", vhost, name]`.
    pub async fn delete(&self, path: &[&str]) -> Result<()> {
        self.send(Method::DELETE, path, None).await.map(drop)
    }

    /// Fails unless the address serves RabbitMQ's management page. It sends no credentials: the
    /// address may be a guess, and whatever else listens there must not get the password.
    pub(crate) async fn recognise(&self) -> Result<()> {
        let page = async { self.http.get(self.url()).send().await?.text().await };
        if page.await.map_err(|error| failure(&self.base, &error))?.contains("RabbitMQ Management")
        {
            return Ok(());
        }
        Err(Error::Management { url: self.url(), reason: "something else listens there".into() })
    }

    /// What one of RabbitMQ's health checks, such as `["alarms"]`, reports if it does not pass.
    pub(crate) async fn failure_of(&self, check: &[&str]) -> Result<Option<Value>> {
        let response =
            self.request(Method::GET, &[&["health", "checks"], check].concat(), None).await?;
        if response.status().is_success() {
            return Ok(None);
        }
        Ok(Some(response.json().await.unwrap_or_default()))
    }

    /// Waits until the node takes clients on `port`, or `check_running` fails.
    pub(crate) async fn wait_for_listener<F>(
        &self,
        port: &Port,
        check_running: impl Fn() -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let port = port.number().to_string();
        wait::until("RabbitMQ to start", || async {
            check_running().await?;
            Ok(matches!(self.failure_of(&["port-listener", &port]).await, Ok(None)))
        })
        .await
    }

    async fn send(&self, method: Method, path: &[&str], body: Option<Value>) -> Result<Response> {
        let response = self.request(method, path, body).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let url = without_credentials(response.url());
        let answer: Value = response.json().await.unwrap_or_default();
        Err(Error::Management { url, reason: format!("{status} ({})", answer["reason"]) })
    }

    async fn request(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<Response> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("api").extend(path);
        }
        let mut request = self.http.request(method, url.clone());
        if let Some(body) = body {
            request = request.json(&body);
        }
        request.send().await.map_err(|error| failure(&url, &error))
    }
}

impl fmt::Debug for Management {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&without_credentials(&self.base))
    }
}

fn without_credentials(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn failure(url: &Url, mut error: &dyn std::error::Error) -> Error {
    while let Some(cause) = error.source() {
        error = cause;
    }
    Error::Management { url: without_credentials(url), reason: error.to_string() }
}
