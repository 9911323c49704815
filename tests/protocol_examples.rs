//! The Python client and worker of docs/protocol.md, as printed.

use crate::support::{Process, System, Task};

#[tokio::test]
async fn the_printed_client_and_worker_complete_and_fail_tasks() {
    let system = System::new().await;
    system.copy_doc_examples().await;
    let _dispatcher = system.serve("").await;
    let worker = Process::spawn(&mut system.python(&["worker.py"]));
    worker.wait_for_log("trying again").await;

    let client = Process::spawn(&mut system.python(&["client.py", "hello"])).wait().await;
    assert_eq!(client.success(), "HELLO\n");

    let mut client = system.client("web").await;
    client.submit(Task::new("acme.shout.default", [0xff])).await;
    let result = client.result().await;
    assert_eq!(result.status, "failed");
    assert!(result.error.unwrap().contains("can't decode"));
}

#[tokio::test]
async fn the_printed_client_reports_a_task_that_did_not_complete() {
    let system = System::new().await;
    system.copy_doc_examples().await;
    let _dispatcher = system.serve("pools.shout.max_task_size = 3").await;
    let client = Process::spawn(&mut system.python(&["client.py", "hello"])).wait().await;
    assert!(client.failure(1).contains("rejected: the input has 5 bytes"), "{client:?}");
}

#[tokio::test]
async fn the_printed_worker_outlasts_the_heartbeat_and_retries_what_it_did_not_expect() {
    let system = System::new().await;
    system.copy_doc_examples().await;
    let printed = std::fs::read_to_string(system.directory().join("worker.py")).unwrap();
    let slow = printed
        .replace("    return body.decode()", "    time.sleep(int(body))\n    return body.decode()");
    assert_ne!(slow, printed);
    system.write("worker.py", slow);
    let _dispatcher = system.serve("pools.shout.retry = { count = 1, delay = '0s' }").await;
    let mut worker = system.python(&["worker.py"]);
    let _worker = Process::spawn(worker.env("TDS_BROKER", format!("{}?heartbeat=3", system.url())));

    let mut client = system.client("web").await;
    client.submit(Task::new("acme.shout.default", "no number")).await;
    let result = client.result().await;
    assert_eq!((result.status.as_str(), result.attempt), ("failed", 2));
    assert!(result.error.unwrap().contains("ValueError"));
    client.submit(Task::new("acme.shout.default", "13")).await;
    let result = client.result().await;
    assert_eq!((result.status.as_str(), result.attempt), ("completed", 1));
}

#[tokio::test]
async fn the_printed_client_spells_any_domain_as_tds_does() {
    let system = System::new().await;
    system.copy_doc_examples().await;
    let domain = "a.b~c/d e%é*#_:@-";
    let printed = std::fs::read_to_string(system.directory().join("client.py")).unwrap();
    system.write("client.py", printed.replace("acme", domain));
    let _dispatcher = system.serve("[pools.shout]").await;
    let _client = Process::spawn(&mut system.python(&["client.py", "hello"]));
    assert_eq!(system.worker("shout", 1).await.next().await.domain, domain);
}
