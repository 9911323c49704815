//! The webhook sender of docs/webhooks.md, judged by the `standardwebhooks` package.

use super::{endpoint::Call, *};
use crate::secrets::Mount;

const OLD: &str = "whsec_b2xkb2xkb2xkb2xkb2xkb2xkb2xkb2xk";
const NEW: &str = "whsec_bmV3bmV3bmV3bmV3bmV3bmV3bmV3bmV3";
const OTHER: &str = "whsec_b3RoZXJvdGhlcm90aGVyb3RoZXJvdGhlcg==";

/// Prints a letter for each secret: whether it verifies the request on standard input.
const VERIFY: &str = "
import json, sys
from standardwebhooks import Webhook, WebhookVerificationError
body, headers = json.load(sys.stdin)
for secret in sys.argv[1:]:
    try:
        Webhook(secret).verify(body, headers)
        print('y', end='')
    except WebhookVerificationError:
        print('n', end='')
";

/// The guide's file, in which these endpoints are allowed by name, and retries come soon.
async fn guides_config(system: &System, endpoints: &[&Endpoint]) -> String {
    system.copy_doc_examples().await;
    std::fs::create_dir(system.directory().join("secrets")).unwrap();
    let named: String = endpoints.iter().map(|it| format!(", '{}'", it.address)).collect();
    let config = std::fs::read_to_string(system.directory().join("webhooks.toml")).unwrap();
    config.replace(r#"["*"]"#, &format!("['*'{named}]")).replace(r#""5s""#, "'1ms'")
}

fn webhook(domain: &str, uri: &str) -> Task {
    let event = json!({"type": "invoice.paid", "data": {"to": "Zoë"}});
    let input = json!({
        "uri": uri, "method": "POST", "body": event, "connectionTimeOut": 0, "readTimeOut": 0,
    });
    Task::new(&format!("{domain}.webhooks.default"), input.to_string())
}

/// For the secrets `OLD`, `NEW` and `OTHER`.
async fn verdicts(system: &System, call: &Call) -> String {
    let mut python = system.python(&["-c", VERIFY, OLD, NEW, OTHER]);
    let request = json!([call.body, call.headers]).to_string();
    Process::spawn_with_stdin(&mut python, request.as_bytes()).wait().await.success().into()
}

#[tokio::test]
async fn each_domain_signs_with_its_own_secrets_which_rotate_without_a_restart() {
    let (system, endpoint) = tokio::join!(System::new(), Endpoint::start());
    let dispatcher = system.serve(&guides_config(&system, &[&endpoint]).await).await;
    let worker = builtin_worker(&system, &dispatcher, &[]);
    system.write("secrets/acme", OLD);
    system.write("secrets/shop%2Eexample", format!("{OTHER}\n"));
    let mut client = system.client("web").await;
    let mut send = async |domain: &str, path: &str| {
        client.submit(webhook(domain, &endpoint.uri(path))).await;
        client.result().await
    };

    assert_eq!(send("acme", "/busy-at-first").await.attempt, 2);
    assert_eq!(send("shop%2Eexample", "/").await.status, "completed");
    system.write("secrets/acme", format!("\u{feff}{NEW}\r\n\r\n{OLD}\r\n"));
    send("acme", "/").await;
    system.write("secrets/acme", NEW);
    send("acme", "/").await;
    let unsigned = send("stranger", "/").await;
    assert!(unsigned.error.unwrap().contains("no secret for this domain"));

    let calls = endpoint.received();
    let found = futures::future::join_all(calls.iter().map(|call| verdicts(&system, call))).await;
    assert_eq!(found, ["ynn", "ynn", "nny", "yyn", "nyn"]);
    let ids: Vec<_> = calls.iter().map(|call| &call.headers["webhook-id"]).collect();
    assert!(ids[0] == ids[1] && ids[1] != ids[3], "{ids:?}");
    assert!(!worker.log().contains("whsec_"));
}

#[tokio::test]
async fn a_pool_for_every_public_host_reaches_no_loopback_address() {
    let (system, inner) = tokio::join!(System::new(), Endpoint::start());
    let dispatcher = system.serve(&guides_config(&system, &[]).await).await;
    let _worker = builtin_worker(&system, &dispatcher, &[]);
    system.write("secrets/acme", NEW);
    let mut client = system.client("web").await;
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        client.submit(webhook("acme", &format!("http://{host}:{}/", inner.address.port()))).await;
        let result = client.result().await;
        assert_eq!((result.status.as_str(), result.attempt), ("failed", 1), "{host}");
        assert!(result.error.unwrap().contains("only public addresses"), "{host}");
    }
    assert_eq!(inner.calls(), 0);
}

#[tokio::test]
async fn a_429_holds_that_host_of_that_domain_until_it_is_resumed_and_the_rest_go_on() {
    let (system, busy, other) = tokio::join!(System::new(), Endpoint::start(), Endpoint::start());
    let dispatcher = system.serve(&guides_config(&system, &[&busy, &other]).await).await;
    let _worker = builtin_worker(&system, &dispatcher, &[]);
    system.write("secrets/acme", NEW);
    system.write("secrets/globex", OTHER);
    let mut client = system.client("web").await;
    client.submit(webhook("acme", &busy.uri("/busy-for-long"))).await;
    eventually("the key to be held", async || {
        let status = system.run(&["status", "webhooks", "--domain", "acme", "--json"]).await.json();
        status["pools"][0]["domains"][0]["backlog"]["keys"]["held"] == 1
    })
    .await;

    let held = client.submit(webhook("acme", &busy.uri("/"))).await;
    for (domain, endpoint) in [("acme", &other), ("globex", &busy)] {
        let id = client.submit(webhook(domain, &endpoint.uri("/"))).await;
        assert_eq!(client.result_of(&id).await.status, "completed");
    }
    assert_eq!((busy.calls(), other.calls()), (2, 1));

    system.run(&["resume", "webhooks", "--domain", "acme"]).await.success();
    assert_eq!(client.result_of(&held).await.status, "completed");
}

#[tokio::test]
async fn a_proxys_password_and_a_domains_secrets_follow_their_files() {
    let (system, target, proxy) = tokio::join!(System::new(), Endpoint::start(), Endpoint::start());
    let login = Mount::new(&system, "proxy", &format!("http://me:old@{}\n", proxy.address));
    let signing = Mount::new(&system, "signing", OLD);
    let more =
        format!(", proxy = {}, signing_secrets.acme = {}", login.reference(), signing.reference());
    let dispatcher = system.serve(&http_pool("webhooks", &target, &more)).await;
    let worker = builtin_worker(&system, &dispatcher, &[]);
    let mut client = system.client("web").await;
    client.submit(webhook("acme", &target.uri("/held"))).await;
    eventually("the first request", async || proxy.calls() == 1).await;

    login.rotate(&format!("http://me:new@{}\n", proxy.address));
    signing.rotate(&format!("{NEW}\n{OLD}\n"));
    for key in ["proxy", "signing_secrets.acme"] {
        worker.wait_for_log(&format!("{key}: (hidden) -> (hidden)")).await;
    }
    client.submit(webhook("acme", &target.uri("/"))).await;
    proxy.release();
    assert!(client.results(2).await.iter().all(|it| it.status == "completed" && it.attempt == 1));

    let calls = proxy.received();
    let logins = calls.iter().map(|call| &call.headers["proxy-authorization"]);
    assert_eq!(Vec::from_iter(logins), ["Basic bWU6b2xk", "Basic bWU6bmV3"]);
    assert_eq!(verdicts(&system, &calls[1]).await, "yyn");
    assert!(!worker.log().contains("whsec_") && !worker.log().contains("//me:"));
}
