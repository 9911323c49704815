//! The web page, in a real browser.

use lapin::BasicProperties;
use serde_json::json;
use tds_dev_broker::Port;

use super::*;
use crate::http_api::Caller;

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
    let odd = "%3Cimg%20src%3Dy%3E%60id%60.render.default";
    client.submit_many(tasks(odd, 1)).await;
    let _busy = system.worker("render", 1).await;
    dispatcher.rewrite_config(&format!("'{MARKUP}' = 1"));
    let ready = [("tds_bottleneck pool=render cause=workers", 1), ("tds_config_reload_refused", 1)];
    Metrics::reach(&[&dispatcher], &ready).await;

    let presence = json!({ "worker": MARKUP, "host": MARKUP, "pool": "render", "group": "shared", "slots": 0, "draining": true });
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
    assert!(page.contains(">&lt;img src=y&gt;`id`<") && page.contains(">draining<"), "{page}");
    assert!(page.matches(MARKUP_AS_TEXT).count() >= 3 && !page.contains(MARKUP), "{page}");
}

#[tokio::test]
async fn a_signed_in_user_acts_on_domains_and_dead_letters_with_its_own_rights() {
    let (system, api_port) = (System::new().await, Port::reserve().unwrap());
    let api_address = api_port.address().to_string();
    let config = "plans.free.max_running = 2\nplans.pro.max_running = 9\n[pools.jobs]";
    let dispatcher = system.serve_with(config, &["--api-listen", &api_address]).await;
    let mut client = system.client("web").await;
    let mut worker = system.worker("jobs", 1).await;
    for (number, error) in [MARKUP, MARKUP, MARKUP, "HTTP 410 Gone"].into_iter().enumerate() {
        let task = Task::new("globex.jobs.default", format!("input {number}"));
        client.submit(task.id(&format!("dead-{number}"))).await;
        worker.next().await.fail(error).await;
        client.result().await;
    }
    client
        .submit(Task::new("initech.jobs.default", "").header("tds-cost", 1234).without_result())
        .await;
    let hold = Outcome::completed("").header("tds-hold", text("domain"));
    worker.next().await.finish(hold.header("tds-delay-ms", 3_600_000)).await;
    system.amqp().await.await_depth("tds.dead.jobs", 4).await;
    client.submit(Task::new("acme.jobs.default", "").id("again")).await;
    worker.next().await.finish(Outcome::retry("no disk").header("tds-delay-ms", 3_600_000)).await;
    system.run(&["pause", "jobs"]).await.success();
    let waiting =
        (0..3).map(|number| Task::new("acme.jobs.default", "").id(&format!("acme/{number}")));
    client.submit_many(waiting.chain(tasks("%3Cb%3Ea%2Fb%3F%23%3C%2Fb%3E.jobs.default", 1))).await;

    let script = tools::repository("tests/operator/browser.py");
    let mut browser = system.python(&[script.to_str().unwrap()]);
    browser.args([dispatcher.url(""), format!("http://{api_address}")]);
    for role in ["dispatcher", "acme"] {
        let Caller { user, password, .. } = Caller::new(&system, &dispatcher, role).await;
        browser.args([user, password]);
    }
    Process::spawn(&mut browser).wait_for(Duration::from_mins(5)).await.success();

    let shown = system.run(&["domain", "show", "acme", "--json"]).await.json();
    assert_eq!(shown["settings"]["plan"], "pro");
    system.run(&["resume", "jobs"]).await.success();
    let _worker = worker.echo();
    let ended = client.results(6).await.into_iter().map(|result| (result.status, result.id));
    let mut completed: Vec<_> = ended.filter(|it| it.0 == "completed").map(|it| it.1).collect();
    completed.sort();
    assert_eq!(completed, ["acme/1", "acme/2", "again", "dead-0"]);
}
