//! Faults of the broker itself, each test with a broker of its own.

use std::time::Duration;

use tds_client::{Client, Request};
use tds_dev_broker::{Alarm, Options, PrivateBroker, Tls};

use super::load::Load;
use crate::support::{Dispatcher, System, eventually};

#[tokio::test]
async fn work_resumes_with_no_restart_after_alarms_and_the_death_of_the_broker() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let system = System::on(&broker).await;
    let mut dispatcher = system.serve("").await;
    let mut load = Load::start(system.url(), "work").await;
    let client = Client::builder(system.url(), "web").timeout(Duration::from_secs(1));
    let domain = client.connect().await.unwrap().domain("acme").unwrap();

    broker.raise_alarm(Alarm::Memory).await.unwrap();
    dispatcher.wait_for_log("memory or disk alarm").await;
    eventually("readiness to fail", async || !dispatcher.is_ready().await).await;
    assert_eq!(dispatcher.get("/metrics").await.status, 200);
    // The broker may still take the message at which it blocks a connection.
    let send = async || domain.send(Request::raw("unserved", "")).await;
    eventually("a submit to fail", async || {
        send().await.is_err_and(|error| error.to_string().contains("alarm"))
    })
    .await;
    // Longer than any deadline of the dispatcher's, none of which may run during an alarm.
    let patient = Client::builder(system.url(), "patient").timeout(Duration::from_secs(50));
    let patient = patient.connect().await.unwrap().domain("acme").unwrap();
    while patient.send(Request::raw("unserved", "")).await.is_ok() {}
    broker.clear_alarm(Alarm::Memory).await.unwrap();
    dispatcher.ready().await;
    load.flows().await;
    assert_eq!(dispatcher.log().matches("reconnecting").count(), 0);

    broker.raise_alarm(Alarm::Disk).await.unwrap();
    dispatcher.wait_for_log_times("memory or disk alarm", 2).await;
    let [mut successor, mut stopped] =
        [(); 2].map(|()| Dispatcher::spawn(system.command(&["serve"]), ""));
    for newcomer in [&successor, &stopped] {
        newcomer.wait_for_log("memory or disk alarm").await;
        assert!(!newcomer.is_ready().await);
    }
    stopped.terminate().await.success();
    dispatcher.terminate().await.success();
    assert!(dispatcher.log().contains("no hand-over"));
    broker.clear_alarm(Alarm::Disk).await.unwrap();
    successor.ready().await;
    load.flows().await;

    broker.kill().await.unwrap();
    eventually("readiness to fail", async || !successor.is_ready().await).await;
    broker.restart().await.unwrap();
    successor.ready().await;
    load.finish().await;
}

#[tokio::test]
async fn everything_connects_over_tls_with_a_private_ca_and_a_client_certificate() {
    let options = Options { tls: Some(Tls::CertifiedClient), ..Options::default() };
    let broker = PrivateBroker::start(options).await.unwrap();
    let system = System::on(&broker).await;
    let (bare, files) = (broker.tls_url(&system.vhost), broker.certificates().unwrap());
    let authority = format!("cacertfile={}", files.ca.display());
    let (certificate, key) = (files.client_certificate.display(), files.client_key.display());
    let identity = format!("certfile={certificate}&keyfile={key}");
    let with_password = format!("{bare}?{authority}&{identity}");
    let external = with_password.replace("guest:guest@", "nobody@") + "&auth_mechanism=external";

    let _dispatcher = system.serve_with("", &["--broker", &external]).await;
    for (url, pool) in [(&with_password, "password"), (&external, "external")] {
        Load::start(url, pool).await.finish().await;
        assert!(system.run(&["status", "--broker", url]).await.success().contains(pool));
    }

    for (query, cause) in [
        (identity.clone(), "UnknownIssuer"),
        (authority.clone(), "CertificateRequired"),
        (format!("cacertfile=missing.pem&{identity}"), "cannot read missing.pem"),
        (format!("{authority}&{identity}&frame_max=8192"), "frame_max must be at least"),
    ] {
        let url = format!("{bare}?{query}");
        let refused = system.run(&["serve", "--listen", "127.0.0.1:0", "--broker", &url]).await;
        let error = refused.failure(1);
        assert!(error.contains(cause) && !error.contains("guest:guest"), "{cause}: {error}");
    }
}
