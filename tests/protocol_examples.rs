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
