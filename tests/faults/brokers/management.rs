//! A dispatcher gives its password only to RabbitMQ's management API, and works without it.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header},
};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{POOL, set, unready_for};
use crate::{
    secrets::Mount,
    support::{Dispatcher, System},
};

#[tokio::test]
async fn a_server_that_only_redirects_to_the_api_gets_no_password() {
    let system = System::new().await;
    let requests = Arc::new(Mutex::new(Vec::new()));
    let (heard, real) = (requests.clone(), system.vhost.management().url());
    let stranger = Router::new().fallback(async move |headers: HeaderMap| {
        heard.lock().unwrap().push(headers.contains_key(header::AUTHORIZATION));
        (StatusCode::FOUND, [(header::LOCATION, real)])
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut serve = system.command(&["serve"]);
    serve.env("TDS_BROKER_MANAGEMENT", format!("http://{}", listener.local_addr().unwrap()));
    let _server =
        AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, stranger).into_future()));

    let mut dispatcher = Dispatcher::spawn(serve, "");
    dispatcher.ready().await;
    assert!(dispatcher.wait_for_log("probing").await.contains("something else listens there"));
    assert_eq!(*requests.lock().unwrap(), [false]);
}

#[tokio::test]
async fn the_documented_user_probes_and_with_the_management_tag_reads_policies() {
    let system = System::new().await;
    let url = crate::faults::permissions::user(&system, "dispatcher").await;
    let mut probing = system.serve_with(POOL, &["--broker", &url]).await;
    assert!(probing.wait_for_log("probing").await.contains("401"));
    set(&system, "policies", json!({"max-length": 20})).await;
    unready_for(&probing, "as a probe has shown").await;
    probing.terminate().await.success();

    let (credentials, _) = url.trim_start_matches("amqp://").split_once('@').unwrap();
    let (name, password) = credentials.split_once(':').unwrap();
    let tagged = json!({"password": password, "tags": "management"});
    system.vhost.management().put(&["users", name], tagged).await.unwrap();
    let reading = Dispatcher::spawn(system.command(&["serve", "--broker", &url]), POOL);
    unready_for(&reading, "\"catch-all\" sets max-length = 20").await;
    assert!(![probing.log(), reading.log()].concat().contains(password));
}

#[tokio::test]
async fn a_rotated_management_url_is_tried_at_once() {
    let system = System::new().await;
    let right = system.vhost.management().url();
    let mount = Mount::new(&system, "api", &right.replace("://", "://nobody:hunter2@"));
    let mut serve = system.command(&["serve"]);
    serve.env_remove("TDS_BROKER_MANAGEMENT").env("TDS_BROKER_MANAGEMENT_FILE", mount.path());
    let dispatcher = Dispatcher::spawn(serve, POOL);
    assert!(dispatcher.wait_for_log("probing").await.contains("401"));

    mount.rotate(&format!("{right}\n"));
    set(&system, "policies", json!({"max-length": 20})).await;
    unready_for(&dispatcher, "\"catch-all\" sets max-length = 20").await;
    assert!(!dispatcher.log().contains("hunter2"));
}
