//! `tds demo`, with its output in a file.

use crate::support::{Process, Signal, System, eventually, http_get};

async fn web_page(demo: &Process) -> String {
    let line = demo.wait_for_log("Web page: ").await;
    line.trim_start_matches("Web page: ").to_owned()
}

#[tokio::test]
async fn the_demo_ends_by_itself_with_a_summary_of_three_tenants() {
    let system = System::new().await;
    let output = system.run(&["demo", "--seconds", "2"]).await;

    let (_, summary) = output.success().split_once("Summary of").unwrap();
    let first_words: Vec<_> = summary.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(first_words[1..5], ["TENANT", "noisy", "heavy", "quiet"]);
    assert!(summary.contains("The quiet tenant's median wait was"), "{summary}");
    assert!(!output.stdout.contains('\x1b'), "a file gets no terminal codes");
}

#[tokio::test]
async fn the_demo_serves_its_page_and_runs_every_tenant_until_it_is_interrupted() {
    let system = System::new().await;
    let mut demo = system.spawn(&["demo"]);
    let page = web_page(&demo).await;
    assert_eq!(http_get(&page).await.unwrap().status, 200);
    for tenant in ["noisy", "heavy", "quiet"] {
        let has_done_some = |line: &str| {
            let with_tds = line.strip_prefix(tenant).and_then(|rest| rest.split_once('|'));
            with_tds.is_some_and(|(cells, _)| cells.split_whitespace().last() != Some("0"))
        };
        eventually(tenant, async || demo.log().lines().any(has_done_some)).await;
    }

    demo.signal(Signal::SIGINT);
    assert!(demo.wait().await.success().contains("Summary of"));
    assert!(http_get(&page).await.is_err(), "the dispatcher still runs");
}

#[tokio::test]
async fn killing_the_demo_ends_its_dispatcher() {
    let system = System::new().await;
    // Without the management API it stays in this test's virtual host, and so leaves none behind.
    let nobody = tds_dev_broker::Port::reserve().unwrap();
    let mut command = system.command(&["demo"]);
    command.env("TDS_BROKER_MANAGEMENT", format!("http://{}", nobody.address()));
    let mut demo = Process::spawn(&mut command);
    let page = web_page(&demo).await;
    assert_eq!(http_get(&page).await.unwrap().status, 200);

    demo.kill().await;
    eventually("the dispatcher to end", async || http_get(&page).await.is_err()).await;
}
