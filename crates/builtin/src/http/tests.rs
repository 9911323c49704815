//! The task against servers on loopback.

mod webhooks;

use std::{
    io::Read,
    sync::{Arc, Mutex},
    time::SystemTime,
};

use axum::{
    extract::Query,
    http::{HeaderMap, HeaderName, Method, StatusCode, Uri},
};
use flate2::{
    Compression,
    read::{GzEncoder, ZlibEncoder},
};
use serde_json::{Value, json};
use tds_config::{BuiltinKind, Config};
use tds_worker::FailureKind::{Permanent, Retry};
use tokio::{io::AsyncWriteExt, net::TcpListener};

use super::*;

#[derive(Clone)]
struct Seen {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
}

/// Answers as the query says: `status`, `body`, and any other key as a header. `/again`
/// redirects to itself.
struct Server {
    port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

impl Server {
    async fn start() -> Self {
        Self::on(listen().await.0)
    }

    fn on(listener: TcpListener) -> Self {
        let port = listener.local_addr().unwrap().port();
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        let answer = async move |method, uri: Uri, headers, body| {
            log.lock().unwrap().push(Seen { method, uri: uri.clone(), headers, body });
            let Query(mut query) = Query::<Vec<(String, String)>>::try_from_uri(&uri).unwrap();
            if uri.path() == "/again" {
                query = vec![("status".into(), "302".into()), ("location".into(), "again".into())];
            }
            let (mut status, mut headers, mut body) = (StatusCode::OK, HeaderMap::new(), "".into());
            for (key, value) in query {
                match key.as_str() {
                    "status" => status = value.parse().unwrap(),
                    "body" => body = value,
                    _ => {
                        _ = headers
                            .append(HeaderName::try_from(key).unwrap(), value.parse().unwrap())
                    }
                }
            }
            (status, headers, body)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { port, seen }
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn uri(&self, answer: &[(&str, &str)]) -> String {
        Url::parse_with_params(&format!("http://{}/", self.address()), answer).unwrap().into()
    }

    fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

/// A server that sends `start` and then nothing more.
async fn stalling_server(start: impl Into<Vec<u8>>) -> String {
    let start = start.into();
    let (listener, port) = listen().await;
    tokio::spawn(async move {
        let mut open = Vec::new();
        while let Ok((mut socket, _)) = listener.accept().await {
            socket.readable().await.unwrap();
            socket.write_all(&start).await.unwrap();
            open.push(socket);
        }
    });
    format!("127.0.0.1:{port}")
}

fn task(allow: &[String], more_settings: &str) -> HttpTask {
    let toml = format!("[pools.p.builtin]\nkind = 'http'\nallow = {allow:?}\n{more_settings}");
    let config = Config::parse(&toml).unwrap();
    let BuiltinKind::Http(settings) = &config.builtins["p"].kind else { unreachable!() };
    HttpTask::new(settings, config.pool(&"p".parse().unwrap()).retry).unwrap()
}

impl HttpTask {
    /// The method is GET unless given, and no timeout of a tenant's can strike by chance.
    async fn call(&self, fields: Value) -> Result<Value, Failure> {
        let mut request = json!({"method": "GET", "connectionTimeOut": 0, "readTimeOut": 0});
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let output = self
            .run(json!({"http_request": request}).to_string().as_bytes(), &Context::for_test())
            .await?;
        Ok(serde_json::from_slice::<Value>(&output.body).unwrap()["response"].take())
    }

    async fn get(&self, uri: &str) -> Result<Value, Failure> {
        self.call(json!({"uri": uri})).await
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(
    ended: Result<T, Failure>,
    kind: tds_worker::FailureKind,
    reason: &str,
) {
    let failure = ended.unwrap_err();
    assert!(failure.reason().contains(reason), "{failure} lacks {reason:?}");
    assert_eq!(failure.kind(), kind, "{failure}");
}

#[tokio::test]
async fn a_request_and_its_response_have_conductors_shapes() {
    let server = Server::start().await;
    let uri = server.uri(&[("status", "201"), ("x-a", "1"), ("x-a", "2"), ("body", "{\"b\":[1]}")]);
    let headers = json!({"X-Number": 7, "X-None": null, "Content-Length": "1"});
    let request = json!({"uri": uri, "method": "post", "headers": headers, "body": {"a": 1}});

    let response = task(&[server.address()], "").call(request).await.unwrap();

    assert_eq!(response["statusCode"], 201);
    assert_eq!(response["reasonPhrase"], "Created");
    assert_eq!(response["headers"]["X-A"], json!(["1", "2"]));
    assert_eq!(response["body"], json!({"b": [1]}));
    let Seen { method, headers, body, .. } = &server.seen()[0];
    assert_eq!((method, body.as_str()), (&Method::POST, r#"{"a":1}"#));
    assert_eq!([&headers["accept"], &headers["content-type"]], ["application/json"; 2]);
    assert_eq!(headers["x-number"], "7");
    assert_eq!(headers["accept-encoding"], "identity");
    assert!(!headers.contains_key("x-none"));
}

#[tokio::test]
async fn the_input_may_be_flat_and_a_text_body_goes_as_it_is() {
    let server = Server::start().await;
    let input = json!({
        "uri": server.uri(&[]), "method": "PUT", "readTimeOut": "60000", "connectionTimeOut": 60000,
        "accept": ["text/a", "text/b"], "contentType": "text/plain", "body": "é",
    });
    task(&[server.address()], "")
        .run(format!("\u{feff}{input}\r\n").as_bytes(), &Context::for_test())
        .await
        .unwrap();
    let Seen { headers, body, .. } = &server.seen()[0];
    assert_eq!([&headers["accept"], &headers["content-type"]], ["text/a, text/b", "text/plain"]);
    assert_eq!(body, "é");
}

#[tokio::test]
async fn a_body_is_json_text_or_null() {
    let server = Server::start().await;
    let task = task(&[server.address()], "");
    for (body, expected) in [
        (" [1]\n", json!([1])),
        ("12345678901234567891", json!(12_345_678_901_234_567_891_u64)),
        ("true", json!("true")),
        ("\"quoted\"", json!("quoted")),
        ("{broken", json!("{broken")),
        ("", Value::Null),
    ] {
        assert_eq!(task.get(&server.uri(&[("body", body)])).await.unwrap()["body"], expected);
    }
}

#[tokio::test]
async fn the_status_decides_whether_and_when_to_retry() {
    let server = Server::start().await;
    let task = task(&[server.address()], "[pools.p.retry]\ndelay = '2s'\nmax_delay = '2h'");
    let fail = async |status: &str, wait: &str| {
        let uri = server.uri(&[("status", status), ("retry-after", wait), ("body", "why")]);
        let failure = task.get(&uri).await.unwrap_err();
        assert!(failure.reason().contains(status) && failure.reason().ends_with("why"));
        (failure.kind(), failure.delay().map(|delay| delay.as_secs()))
    };
    assert_eq!(fail("429", "7").await, (Retry, Some(7)));
    assert_eq!(fail("503", "7").await, (Retry, Some(7)));
    assert_eq!(fail("408", "7").await, (Retry, Some(7)));
    assert_eq!(fail("503", &"9".repeat(30)).await, (Retry, Some(7200)));
    assert_eq!(fail("429", "0").await, (Retry, Some(2)));
    assert_eq!(fail("429", "Sun, 06 Nov 1994 08:49:37 GMT").await, (Retry, Some(2)));
    assert_eq!(fail("429", "soon").await, (Retry, None));
    assert_eq!(fail("500", "").await, (Retry, None));
    assert_eq!(fail("404", "7").await, (Permanent, None));
    assert_eq!(fail("302", "7").await, (Permanent, None));
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_hours(1));
    assert!(matches!(fail("429", &in_an_hour).await, (Retry, Some(3500..=3600))));

    let at_once = server.uri(&[("status", "429"), ("retry-after", "0")]);
    let input = json!({"uri": at_once, "method": "GET", "connectionTimeOut": 0, "readTimeOut": 0});
    let third = task
        .run(input.to_string().as_bytes(), &Context::for_test().with_attempt(3))
        .await
        .unwrap_err();
    assert_eq!(third.delay(), Some(Duration::from_secs(8)));
}

#[tokio::test]
async fn a_network_error_retries_and_does_not_quote_the_uri() {
    let address = stalling_server("not HTTP\r\n\r\n").await;
    let uri = format!("http://me:secret@{address}/?token=secret");
    let failure = task(&[address], "").get(&uri).await.unwrap_err();
    assert_eq!(failure.kind(), Retry);
    assert!(!failure.reason().contains("secret"), "{failure}");
}

#[tokio::test]
async fn no_spelling_of_a_uri_or_redirect_leads_outside_the_allow_list() {
    let (allowed, other) = (Server::start().await, Server::start().await);
    let task = task(&[allowed.address()], "");
    let (good, bad, port) = (allowed.address(), other.address(), other.port);
    for uri in [
        format!("http://{bad}/"),
        format!("HTTP://{good}@{bad}/"),
        format!("http://{bad}#@{good}/"),
        format!("http://{bad}\\@{good}/"),
        format!("http://{bad}/{good}"),
        format!("http://2130706433:{port}/"),
        format!("http://0x7f.1:0{port}/"),
        format!("http://[::ffff:127.0.0.1]:{}/", allowed.port),
        format!("http://LocalHost:{}/", allowed.port),
    ] {
        assert_fails(task.get(&uri).await, Permanent, "not in the pool's allow list");
        let redirect = allowed.uri(&[("status", "307"), ("location", &uri)]);
        assert_fails(task.get(&redirect).await, Permanent, "a redirect leads to");
    }
    assert_fails(task.get(&format!("ftp://{good}/")).await, Permanent, "only http and https");
    assert!(other.seen().is_empty());
    task.get(&format!("HTTP://0x7f.1:{}/", allowed.port)).await.unwrap();
}

#[tokio::test]
async fn a_host_header_cannot_name_another_site() {
    let server = Server::start().await;
    let task = task(&[server.address()], "");
    let with_host = |host: &str| json!({"uri": server.uri(&[]), "headers": {"hOST": host}});
    assert_fails(task.call(with_host("admin.test")).await, Permanent, "Host header");
    assert!(server.seen().is_empty());
    task.call(with_host(&server.address())).await.unwrap();
}

#[tokio::test]
async fn credentials_follow_a_redirect_within_a_site_and_no_further() {
    let (first, second) = (Server::start().await, Server::start().await);
    let away = first.uri(&[("status", "307"), ("location", &second.uri(&[]))]);
    let within = &away[away.find("/?").unwrap()..];
    let uri = first.uri(&[("status", "308"), ("location", within)]).replacen("//", "//me:pw@", 1);
    let headers = json!({"Cookie": "a=b", "X-Api-Key": "k", "If-Match": "v1"});
    let request = json!({"uri": uri, "method": "POST", "headers": headers, "body": 1});

    task(&[first.address(), second.address()], "").call(request).await.unwrap();

    let (within, away) = (&first.seen()[1], &second.seen()[0]);
    for name in ["authorization", "cookie", "x-api-key"] {
        assert!(within.headers.contains_key(name) && !away.headers.contains_key(name), "{name}");
    }
    assert_eq!((&away.method, away.body.as_str()), (&Method::POST, "1"));
    assert_eq!(away.headers["if-match"], "v1");
}

#[tokio::test]
async fn a_redirect_is_followed_only_if_the_request_stays_the_same() {
    let (first, second) = (Server::start().await, Server::start().await);
    let task = task(&[first.address(), second.address()], "");
    let place = format!("http://{}/new", second.address());
    for (method, body, followed) in [
        ("GET", "", &["301", "302", "303", "307", "308"][..]),
        ("GET", "query", &["301", "302", "307", "308"]),
        ("POST", "order", &["307", "308"]),
        ("POST", "", &["307", "308"]),
        ("PUT", "order", &["301", "302", "307", "308"]),
        ("DELETE", "", &["301", "302", "307", "308"]),
    ] {
        for status in ["301", "302", "303", "307", "308"] {
            let uri = first.uri(&[("status", status), ("location", &format!("{place}?t=secret"))]);
            let given = Some(body).filter(|body| !body.is_empty());
            let ended = task.call(json!({"uri": uri, "method": method, "body": given})).await;
            let arrived = second.seen.lock().unwrap().pop();
            let arrived = arrived.as_ref().map(|seen| (seen.method.as_str(), seen.body.as_str()));
            if followed.contains(&status) {
                assert_eq!((ended.is_ok(), arrived), (true, Some((method, body))), "{status}");
            } else {
                assert_eq!(arrived, None, "{method} {status}");
                assert_fails(ended, Permanent, &format!("redirects to {place}, which"));
            }
        }
    }
    let endless = format!("http://{}/again", first.address());
    assert_fails(task.get(&endless).await, Permanent, "10 redirects");
}

/// What a task makes of a reply with this status, header and body.
async fn reply_of(status: u16, header: &[u8], body: &[u8]) -> Result<Value, Failure> {
    let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n", body.len());
    let address = stalling_server([head.as_bytes(), header, b"\r\n\r\n", body].concat()).await;
    let uri = format!("http://{address}");
    task(&[address], "max_response_size = 1000").get(&uri).await
}

fn read_all(mut encoder: impl Read) -> Vec<u8> {
    let mut encoded = Vec::new();
    encoder.read_to_end(&mut encoded).unwrap();
    encoded
}

#[tokio::test]
async fn a_compressed_body_is_unpacked_or_the_task_says_why_not() {
    let gzip = |bytes: &[u8]| read_all(GzEncoder::new(bytes, Compression::fast()));
    let deflated = read_all(ZlibEncoder::new(&b"[1]"[..], Compression::fast()));
    let reply = async |status, coding: &str, body: &[u8]| {
        reply_of(status, format!("Content-Encoding: {coding}").as_bytes(), body).await
    };
    for (coding, body) in [("GZip", gzip(b"[1]")), ("deflate, gzip", gzip(&deflated))] {
        let response = reply(200, coding, &body).await.unwrap();
        assert_eq!((&response["body"], &response["headers"]), (&json!([1]), &json!({})));
    }
    assert_fails(reply(200, "br", b"?").await, Permanent, "encoding \"br\"");
    assert_fails(reply(200, "gzip", &gzip(b"[1]")[..15]).await, Permanent, "is broken");
    assert_fails(reply(200, "gzip", &gzip(&[0; 1001])).await, Permanent, "max_response_size");
    assert_fails(reply(404, "gzip", &gzip(b"no such order")).await, Permanent, "no such order");
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_all_kept() {
    let response = reply_of(200, b"X-Name: caf\xe9", b"\x89PNG\xff").await.unwrap();
    assert_eq!((&response["body"], &response["bodyBase64"]), (&Value::Null, &json!("iVBOR/8=")));
    assert_eq!(response["headers"]["X-Name"], json!(["café"]));
}

#[tokio::test]
async fn a_proxy_gets_every_request_that_the_allow_list_lets_through() {
    let (proxy, site, other) = tokio::join!(Server::start(), Server::start(), Server::start());
    let task = task(&[site.address()], &format!("proxy = 'http://me:pw@{}'", proxy.address()));
    let request = json!({"uri": site.uri(&[]), "headers": {"Proxy-Authorization": "forged"}});
    task.call(request).await.unwrap();
    let Seen { uri, headers, .. } = &proxy.seen()[0];
    assert_eq!(uri.authority().unwrap().as_str(), site.address());
    assert_eq!(headers["proxy-authorization"], "Basic bWU6cHc=");

    let redirect = site.uri(&[("status", "307"), ("location", &other.uri(&[]))]);
    for uri in [other.uri(&[]), proxy.uri(&[]), redirect] {
        assert_fails(task.get(&uri).await, Permanent, "not in the pool's allow list");
    }
    assert_eq!([&proxy, &site, &other].map(|server| server.seen().len()), [2, 0, 0]);
    assert!(!format!("{:?}", task.settings).contains("pw"));
}

#[tokio::test]
async fn a_response_past_the_cap_fails_before_its_end() {
    let endless = stalling_server("HTTP/1.1 200 OK\r\n\r\n12345678901").await;
    let server = Server::start().await;
    let task = task(&[endless.clone(), server.address()], "max_response_size = 10");
    assert_fails(task.get(&format!("http://{endless}")).await, Permanent, "max_response_size");
    task.get(&server.uri(&[("body", "1234567890")])).await.unwrap();
}

#[tokio::test]
async fn each_timeout_ends_its_own_phase_and_the_pool_caps_them_all() {
    let silent = stalling_server("").await;
    let halfway = stalling_server("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n1").await;
    let allow = [silent.clone(), halfway.clone()];
    for (uri, key) in [
        (format!("https://{silent}"), "connectionTimeOut"),
        (format!("http://{silent}"), "readTimeOut"),
        (format!("http://{halfway}"), "readTimeOut"),
    ] {
        assert_fails(task(&allow, "").call(json!({"uri": uri, key: 100})).await, Retry, key);
    }
    let patient = json!({"uri": format!("http://{silent}"), "readTimeOut": u32::MAX});
    assert_fails(task(&allow, "max_timeout = '100ms'").call(patient).await, Retry, "max_timeout");
}

#[tokio::test]
async fn an_input_that_cannot_be_sent_fails_for_good_with_the_cause() {
    let server = Server::start().await;
    let (task, uri) = (task(&[server.address()], ""), server.uri(&[]));
    for (request, reason) in [
        (json!({}), "has no uri"),
        (json!({"uri": "/path"}), "not a URL"),
        (json!({"uri": uri, "method": null}), "has no method"),
        (json!({"uri": uri, "method": "CONNECT"}), "method must be GET"),
        (json!({"uri": uri, "readTimeOut": -1}), "readTimeOut must be"),
        (json!({"uri": uri, "headers": ["a"]}), "headers must be an object"),
        (json!({"uri": uri, "headers": {"a": "b\r\nHost: c"}}), "the header \"a\""),
    ] {
        assert_fails(task.call(request).await, Permanent, reason);
    }
    assert_fails(task.run(b"{\"uri\": ", &Context::for_test()).await, Permanent, "line 1 column 8");
    let half_a_pair = format!(r#"{{"uri": "{uri}", "method": "POST", "body": "\ud83d"}}"#);
    assert_fails(
        task.run(half_a_pair.as_bytes(), &Context::for_test()).await,
        Permanent,
        "body must be valid",
    );
    assert!(server.seen().is_empty());
}
