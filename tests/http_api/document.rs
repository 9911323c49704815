//! The OpenAPI document, against what a dispatcher really answers.

use std::time::Duration;

use super::*;

#[tokio::test]
async fn schemathesis_finds_no_fault() {
    let system = System::new().await;
    let dispatcher = system.serve("auto_create_pools = false\n[pools.render]").await;
    dispatcher.takes("render").await;
    let caller = Caller::new(&system, &dispatcher, "dispatcher").await;
    let mut schemathesis = system.python(&["-m", "schemathesis.cli", "run", "--no-color"]);
    schemathesis
        .arg(dispatcher.url("/api/v1/openapi.json"))
        .args(["--auth", &format!("{}:{}", caller.user, caller.password)])
        .args(["--checks=all", "--phases=examples,coverage,fuzzing", "--max-examples=10"])
        .args([
            "--generation-deterministic",
            "--suppress-health-check=all",
            "--request-timeout=60",
        ]);
    let output = Process::spawn(&mut schemathesis).wait_for(Duration::from_mins(10)).await;
    assert!(output.success().contains("generated"));
}
