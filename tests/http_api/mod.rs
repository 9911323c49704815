//! The HTTP API under `/api/v1`, called as the users of docs/security.md.

mod document;
mod lookup;
mod operating;
mod sign_in;
mod tasks;

use reqwest::{Method, RequestBuilder, Url, header::HeaderMap};
use serde_json::{Value, json};

use crate::{faults::permissions, support::*};

const ACME_TASKS: &str = "/pools/jobs/domains/acme/tasks";

/// A RabbitMQ user who calls one port.
#[derive(Clone)]
pub(crate) struct Caller {
    http: reqwest::Client,
    base: String,
    pub(crate) user: String,
    pub(crate) password: String,
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Caller {
    /// A new user with the permissions that docs/security.md gives to `role`.
    pub(crate) async fn new(system: &System, dispatcher: &Dispatcher, role: &str) -> Self {
        let url = Url::parse(&permissions::user(system, role).await).unwrap();
        Self::at(&dispatcher.url(""), url.username(), url.password().unwrap())
    }

    fn at(origin: &str, user: &str, password: &str) -> Self {
        let http = tds_dev_broker::http_client().tls_certs_only([]).timeout(DEADLINE);
        let (http, base) = (http.build().unwrap(), format!("{origin}/api/v1"));
        Self { http, base, user: user.into(), password: password.into() }
    }

    fn with_password(&self, password: &str) -> Self {
        Self { password: password.into(), ..self.clone() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.base));
        request.basic_auth(&self.user, Some(&self.password))
    }

    async fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str) -> Answer {
        send(self.request(Method::POST, path)).await
    }

    /// Submits to `acme` in the pool `jobs`.
    async fn submit(&self, headers: &[(&str, &str)], body: impl Into<reqwest::Body>) -> Answer {
        let request = self.request(Method::POST, ACME_TASKS).body(body);
        send(
            headers
                .iter()
                .fold(request, |request, (name, value)| request.header(*name, value.as_bytes())),
        )
        .await
    }
}

async fn send(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answer { status, headers, body: response.json().await.unwrap() }
}

impl Answer {
    #[track_caller]
    fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        self.body
    }

    #[track_caller]
    fn refuses(self, status: u16, reason: &str) {
        let body = self.is(status);
        assert!(body["error"].as_str().unwrap().contains(reason), "{body} lacks {reason:?}");
    }
}
