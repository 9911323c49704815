//! Submitting and cancelling.

use std::collections::BTreeMap;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::*;

#[tokio::test]
async fn a_submit_outlives_its_dispatcher_and_its_task_has_the_headers_that_are_for_it() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.jobs]").await;
    let web = Caller::new(&system, &dispatcher, "web").await;
    let bare = web.submit(&[], &b"\xff\0"[..]).await.is(202);
    let headers = [
        ("tds-id", "é/1"),
        ("TDS-Type", "resize"),
        ("tds-priority", "low"),
        ("tds-key", "doc-7"),
        ("tds-cost", "2.5"),
        ("tds-header-locale", "pt"),
        ("content-type", "text/csv"),
        ("cookie", "secret"),
        ("x-api-key", "secret"),
    ];
    assert_eq!(web.submit(&headers, "a,b").await.is(202)["id"], "é/1");
    web.post("/pools/jobs/domains/a%2Fb.%C3%A9/tasks").await.is(202);
    dispatcher.kill().await;
    dispatcher.restart().await;

    let worker = tds_worker::Worker::new(system.url());
    let (seen, mut attempts) = tokio::sync::mpsc::unbounded_channel();
    let worker = worker.handle_raw("jobs", move |input, task| {
        seen.send((input.clone(), task)).unwrap();
        async { Ok(input) }
    });
    // The crash may repeat a task.
    let mut three = BTreeMap::new();
    let all_three = within_deadline("three tasks", async {
        while three.len() < 3 {
            let (input, task) = attempts.recv().await.unwrap();
            three.insert(task.id().to_owned(), (input, task));
        }
    });
    worker.run_until(all_three).await.unwrap();

    let (input, task) = &three[bare["id"].as_str().unwrap()];
    assert_eq!((&input[..], json!(task.uid().to_string())), (&b"\xff\0"[..], bare["uid"].clone()));
    let (input, task) = &three["é/1"];
    assert_eq!((&input[..], task.content_type()), (&b"a,b"[..], Some("text/csv")));
    assert_eq!((task.task_type(), task.priority().as_str()), (Some("resize"), "low"));
    assert_eq!((task.key(), task.cost()), (Some("doc-7"), 2.5));
    assert_eq!(task.header("locale").unwrap(), "pt");
    let leaked = ["authorization", "cookie", "x-api-key"].map(|name| task.header(name));
    assert_eq!(leaked, [None, None, None]);
    assert!(three.values().any(|(_, task)| task.domain() == "a/b.é"));
}

#[tokio::test]
async fn a_confined_user_submits_and_cancels_only_in_its_own_domain() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.jobs]").await;
    let acme = Caller::new(&system, &dispatcher, "acme").await;
    let mut client = system.client("web").await;
    let task = |domain: &str| Task::new(&format!("{domain}.jobs.default"), "").id("a/b");
    client.submit_many([task("acme"), task("other")]).await;
    let cancel = async |domain: &str| {
        let path = format!("/pools/jobs/domains/{domain}/tasks/a%2Fb");
        send(acme.request(Method::DELETE, &path)).await
    };

    acme.post("/pools/jobs/domains/other/tasks").await.refuses(403, "other.jobs.default");
    cancel("other").await.refuses(403, "other.jobs.cancel");
    for path in ["/status", "/pools/jobs/settings", "/pools/jobs/dead-letters?domain=acme"] {
        acme.get(path).await.is(403);
    }
    for action in ["pause", "purge?domain=acme", "dead-letters/replay", "dead-letters/drop"] {
        acme.post(&format!("/pools/jobs/{action}")).await.is(403);
    }
    acme.submit(&[], "").await.is(202);
    cancel("acme").await.is(202);

    let cancelled = client.result().await;
    assert_eq!((cancelled.domain.as_str(), cancelled.status.as_str()), ("acme", "cancelled"));
    let _worker = system.worker("jobs", 1).await.echo();
    assert_eq!(client.result().await.status, "completed");
}

#[tokio::test]
async fn a_bad_submit_is_refused_with_its_cause_and_sends_nothing() {
    let system = System::new().await;
    let dispatcher = system.serve("pools.jobs.max_task_size = '1KiB'").await;
    let web = Caller::new(&system, &dispatcher, "web").await;
    for (name, value, status, reason) in [
        ("tds-cost", "-1", 400, "from 0 to"),
        ("tds-key", &*"k".repeat(257), 400, "1 to 256 bytes"),
        ("tds-id", &"i".repeat(256), 400, "1 to 255 bytes"),
        ("tds-delay-ms", "soon", 400, "milliseconds"),
        ("tds-not-before", "99999999999999", 409, "tds-not-before"),
        ("tds-debounce-ms", "5", 409, "need a tds-unique"),
        ("tds-priority", "urgent", 400, "high, default, low"),
        ("tds-delay", "5", 400, "tds-delay-ms"),
        ("tds-header-tds-user", "root", 400, "reserved"),
    ] {
        web.submit(&[(name, value)], "").await.refuses(status, reason);
    }
    web.submit(&[("tds-key", "a"), ("tds-key", "b")], "").await.refuses(400, "twice");
    web.submit(&[], vec![0; 1025]).await.refuses(413, "max_task_size, which is 1024");
    web.post("/pools/a.b/domains/acme/tasks").await.refuses(400, "the pool");
    web.post("/pools/jobs/domains/a%0Ab/tasks").await.refuses(400, "control characters");
    web.post(&format!("{ACME_TASKS}?delay=5")).await.refuses(400, "unknown field `delay`");
    send(web.request(Method::PUT, ACME_TASKS)).await.refuses(405, "Allow");
    web.get("/nothing").await.refuses(404, "openapi.json");

    // Neither a body that is only announced nor one that never ends is waited for.
    let signed = web.request(Method::POST, "").build().unwrap();
    let authorization = signed.headers()["authorization"].to_str().unwrap();
    let chunks = format!("Transfer-Encoding: chunked\r\n\r\n401\r\n{}\r\n", "x".repeat(1025));
    for rest in ["Content-Length: 99999999999\r\n\r\n", &chunks] {
        let mut socket = TcpStream::connect(dispatcher.address()).await.unwrap();
        let head = format!("POST /api/v1{ACME_TASKS} HTTP/1.1\r\nAuthorization: {authorization}");
        socket.write_all(format!("{head}\r\n{rest}").as_bytes()).await.unwrap();
        let mut lines = BufReader::new(socket).lines();
        let line = within_deadline("a refusal", lines.next_line()).await.unwrap().unwrap();
        assert!(line.starts_with("HTTP/1.1 413"), "{line}");
    }

    web.submit(&[("tds-id", "good"), ("tds-priority", "low")], vec![0; 1024]).await.is(202);
    assert_eq!(system.worker("jobs", 1).await.next().await.id, "good");
}
