//! A reply's properties and headers, between the SDKs and plain programs.

use tds_worker::{Output, Reply};

use super::*;
use crate::support::{self, Outcome};

#[tokio::test]
async fn a_handlers_reply_reaches_sdk_and_plain_clients_whole() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let _worker = Running::start(Worker::new(system.url()).handle_raw("jobs", async |name, cx| {
        let reply = Reply::from(Output::json("7")).with_output_type("total");
        let reply = reply.with_content_encoding(cx.content_encoding().unwrap_or("identity"));
        Ok(reply.with_header(String::from_utf8_lossy(&name), "2"))
    }));

    let acme = acme(&system).await;
    let result = finished(acme.submit(job("schema").content_encoding("br")).await.unwrap()).await;
    assert_eq!(result.content_type(), Some("application/json"));
    let described = [result.content_encoding(), result.output_type(), result.header("schema")];
    assert_eq!(described.map(Option::unwrap), ["br", "total", "2"]);
    let result = finished(acme.submit(job("BCC")).await.unwrap()).await;
    assert!(result.error().contains("\"BCC\" is reserved"), "{result:?}");

    let mut plain = system.client("plain").await;
    plain.submit(support::Task::new("acme.jobs.default", "schema")).await;
    let result = plain.result().await;
    assert_eq!(result.properties.kind().as_ref().unwrap().as_str(), "total");
    assert_eq!(result.header("schema").unwrap(), "2");
    let submit =
        ["submit", "jobs", "a", "--domain=acme", "--content-encoding=br", "--wait", "--json"];
    let printed = system.run(&submit).await.json();
    assert_eq!([&printed["content_encoding"], &printed["type"]], ["br", "total"]);
}

#[tokio::test]
async fn a_plain_workers_headers_reach_a_handle_and_the_stream() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let reply = async |_| Outcome::failed("no").header("code", 402);
    let _worker = system.worker("jobs", 1).await.run(reply);
    let client = Client::connect(system.url(), "web").await.unwrap();
    let (acme, mut stream) = (client.domain("acme").unwrap(), client.results().await.unwrap());

    let packed = finished(acme.submit(job("")).await.unwrap()).await;
    acme.submit_for_stream(job("")).await.unwrap();
    let plain = within_deadline("a result", stream.next()).await.unwrap().ack();
    for headers in [packed.headers(), plain.headers()] {
        assert_eq!((headers.integer("code"), headers.0.len()), (Some(402), 1));
    }
}
