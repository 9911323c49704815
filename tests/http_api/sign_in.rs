//! Who may call, from where, and over what.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tds_dev_broker::{Options, Port, PrivateBroker, Tls};

use super::*;

#[tokio::test]
async fn wrong_passwords_are_slowed_and_keep_out_no_right_one_until_that_is_changed() {
    let system = System::new().await;
    let dispatcher = system.serve("").await;
    let (ana, bo) =
        (Caller::new(&system, &dispatcher, "web"), Caller::new(&system, &dispatcher, "web"));
    let (ana, bo) = tokio::join!(ana, bo);
    let nobody = send(ana.http.get(format!("{}/status", ana.base))).await;
    assert!(nobody.headers["www-authenticate"].to_str().unwrap().starts_with("Basic"));
    nobody.refuses(401, "Basic authentication");
    let first_calls = join_all((0..40).map(|_| ana.get("/user"))).await;
    assert!(first_calls.iter().all(|answer| answer.body["user"] == ana.user), "{first_calls:?}");

    let began = Instant::now();
    let guess = async |number| ana.with_password(&format!("guess-{number}")).get("/user").await;
    let guesses = join_all((0..40).map(guess));
    let (guesses, known, other) = tokio::join!(guesses, ana.get("/user"), bo.get("/user"));
    assert_eq!((known.status, other.status), (200, 200));
    assert!(guesses.iter().all(|answer| [401, 429].contains(&answer.status)), "{guesses:?}");
    let tried = guesses.iter().filter(|answer| answer.status == 401).count() as u64;
    assert!(tried >= 5 && began.elapsed() >= Duration::from_secs(tried - 5), "{tried}");
    assert!(!dispatcher.log().contains("guess-") && !dispatcher.log().contains(&ana.password));

    let odd = "p:ä/s@s%20 ?";
    let change = json!({"password": odd, "tags": ""});
    system.vhost.management().put(&["users", &bo.user], change).await.unwrap();
    eventually("the old password to fail", async || bo.get("/user").await.status == 401).await;
    bo.with_password(odd).get("/user").await.is(200);
}

#[tokio::test]
async fn neither_another_site_nor_a_proxy_can_use_what_a_browser_or_this_machine_may() {
    let system = System::new().await;
    let url = Url::parse(&permissions::user(&system, "web").await).unwrap();
    let loopback_users = format!("guest,{}", url.username());
    let dispatcher =
        system.serve_with("[pools.jobs]", &["--loopback-users", &loopback_users]).await;
    let local = Caller::at(&dispatcher.url(""), url.username(), url.password().unwrap());
    for header in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        let answer = local.submit(&[header], "").await;
        assert!(!answer.headers.contains_key("access-control-allow-origin"));
        answer.refuses(403, "another site");
    }
    local.get("/user").await.is(200);
    for header in [("x-forwarded-for", "192.0.2.1"), ("host", "rebound.example")] {
        local.submit(&[header], "").await.refuses(401, "the dispatcher's own machine");
    }
    let own = [("origin", &*dispatcher.url("")), ("tds-id", "own"), ("tds-priority", "low")];
    local.submit(&own, "").await.is(202);
    assert_eq!(system.worker("jobs", 1).await.next().await.id, "own");
}

#[tokio::test]
async fn the_api_port_serves_tls_and_the_dispatchers_certificate_is_not_lent() {
    let options = Options { tls: Some(Tls::AnyClient), ..Options::default() };
    let broker = PrivateBroker::start(options).await.unwrap();
    let (system, port) = (System::on(&broker).await, Port::reserve().unwrap());
    let files = broker.certificates().unwrap();
    let [ca, certificate, key] =
        [&files.ca, &files.client_certificate, &files.client_key].map(|it| it.to_str().unwrap());
    // This logs in as guest by the certificate alone, whatever the password.
    let url = broker.tls_url(&system.vhost).replace("guest:guest@", "nobody@");
    let url = format!(
        "{url}?cacertfile={ca}&certfile={certificate}&keyfile={key}&auth_mechanism=external"
    );
    let address = port.address().to_string();
    let served = system.write("served.pem", std::fs::read(certificate).unwrap());
    let tls = ["--api-listen", &address, "--tls-cert", "served.pem", "--tls-key", key];
    let dispatcher =
        system.serve_with("[pools.jobs]", &[&["--broker", &url], &tls[..]].concat()).await;

    let authority = reqwest::Certificate::from_pem(&std::fs::read(ca).unwrap()).unwrap();
    let http = tds_dev_broker::http_client().tls_certs_only([authority]).build().unwrap();
    let origin = format!("https://{address}");
    let guest = Caller { http: http.clone(), ..Caller::at(&origin, "guest", "guest") };
    guest.with_password("wrong").get("/user").await.refuses(401, "refuses this user");
    guest.submit(&[], "").await.is(202);
    guest.submit(&[("forwarded", "for=192.0.2.1")], "").await.is(401);
    let acme = Caller::new(&system, &dispatcher, "acme").await;
    acme.post("/pools/jobs/pause").await.is(403);
    for (path, status) in
        [("/", 200), ("/api/v1/openapi.json", 200), ("/metrics", 404), ("/api/pools", 404)]
    {
        assert_eq!(http.get(format!("{origin}{path}")).send().await.unwrap().status(), status);
    }

    std::fs::copy(ca, served).unwrap();
    dispatcher.wait_for_log("is not the key of served.pem").await;
    guest.get("/user").await.is(200);
    let again = [&["serve", "--listen", "127.0.0.1:0"], &tls[..]].concat();
    assert!(system.run(&again).await.failure(1).contains("is not the key of served.pem"));
}
