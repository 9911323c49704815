//! The web page, in a real browser.

use lapin::BasicProperties;
use serde_json::json;

use super::*;

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const MARKUP_AS_TEXT: &str = "&lt;img src=x onerror=alert(1)&gt;";

/// The document after a few polls. The browser can resolve no name, and must log no error.
async fn document(system: &System, url: &str) -> String {
    let mut browser = tools::chromium();
    browser
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"])
        .args(["--disable-background-networking", "--enable-logging=stderr"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", system.directory().join("browser").display()))
        .args(["--virtual-time-budget=2500", "--dump-dom", url]);
    let output = Process::spawn(&mut browser).wait().await;
    assert!(!output.stderr.contains(":CONSOLE"), "{}", output.stderr);
    output.success().into()
}

#[tokio::test]
async fn the_page_marks_the_bottleneck_and_keeps_users_text_as_text() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.idle]\n[pools.render]").await;
    let client = system.client("web").await;
    client.submit_many(tasks("acme.render.default", 30)).await;
    let _busy = system.worker("render", 1).await;
    dispatcher.rewrite_config(&format!("'{MARKUP}' = 1"));
    let ready = [("tds_bottleneck pool=render cause=workers", 1), ("tds_config_reload_refused", 1)];
    Metrics::reach(&[&dispatcher], &ready).await;

    let packs = tds_wire::topology::packs("render", "shared").name;
    let _its_consumer = PlainWorker::connect(system.url(), &packs, 1).await;
    let presence = json!({ "worker": MARKUP, "host": MARKUP, "pool": "render", "group": "shared", "slots": 1 });
    let announce = async {
        loop {
            let (properties, body) = (BasicProperties::default(), presence.to_string());
            client.amqp.publish("tds.presence", "", properties, body.as_bytes()).await.unwrap();
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let look = async {
        let is_listed =
            async || dispatcher.get("/api/pools").await.body.contains(r#""host":"<img"#);
        eventually("the odd worker", is_listed).await;
        document(&system, &dispatcher.url("/")).await
    };
    let page = tokio::select! { page = look => page, () = announce => unreachable!() };

    assert!(page.contains(r#"class="stage marked warn"><span class="name">Workers<"#), "{page}");
    assert_eq!(page.matches("<polyline").count(), 8, "{page}");
    assert!(page.contains(">acme<") && page.contains("1 plain worker"), "{page}");
    assert!(page.matches(MARKUP_AS_TEXT).count() >= 3 && !page.contains(MARKUP), "{page}");
}
