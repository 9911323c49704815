//! Real private brokers. A boot takes seconds, so each test follows one through several steps.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tds_dev_broker::{Alarm, Options, Permissions, PrivateBroker, Tls};

#[tokio::test]
async fn a_broker_keeps_its_data_and_settings_through_a_kill() {
    let options =
        Options { config: "cluster_name = custom".to_owned(), tls: Some(Tls::CertifiedClient) };
    let mut broker = PrivateBroker::start(options).await.unwrap();
    let management = broker.management().clone();
    let vhost = broker.vhost().await.unwrap();
    management.put(&["queues", vhost.name(), "kept"], json!({"durable": true})).await.unwrap();

    broker.kill().await.unwrap();
    assert!(vhost.queues().await.is_err());
    broker.restart().await.unwrap();

    assert_eq!(vhost.queues().await.unwrap()[0].name, "kept");
    assert_eq!(management.get::<Value>(&["cluster-name"]).await.unwrap()["name"], "custom");
    assert!(tls_handshake_succeeds(&broker, &broker.tls_url(&vhost)));

    broker.stop().await.unwrap();
    assert!(vhost.queues().await.is_err());
}

#[tokio::test]
async fn alarms_and_virtual_hosts_come_and_go() {
    let mut broker = PrivateBroker::start(Options::default()).await.unwrap();
    let management = broker.management().clone();
    let is_alarmed =
        async || management.get::<Value>(&["health", "checks", "alarms"]).await.is_err();
    for alarm in [Alarm::Memory, Alarm::Disk] {
        broker.raise_alarm(alarm).await.unwrap();
        assert!(is_alarmed().await);
        broker.clear_alarm(alarm).await.unwrap();
        assert!(!is_alarmed().await);
    }

    let count = async |kind| management.get::<Vec<Value>>(&[kind]).await.unwrap().len();
    let vhost = broker.vhost().await.unwrap();
    let user = vhost.add_user(Permissions { configure: "", write: ".*", read: "" }).await.unwrap();
    vhost.set_topic_permissions(&user, "amq.topic", r"^acme\.", "").await.unwrap();
    assert_eq!((count("vhosts").await, count("users").await), (2, 2));
    assert_eq!((count("permissions").await, count("topic-permissions").await), (3, 1));
    drop(vhost);
    assert_eq!((count("vhosts").await, count("users").await), (1, 1));
}

#[tokio::test]
async fn a_broker_that_cannot_boot_says_why() {
    let options = Options { config: "no_such_setting = 1".to_owned(), tls: None };
    let error = PrivateBroker::start(options).await.unwrap_err().to_string();
    assert!(error.contains("no_such_setting"), "{error}");
}

fn tls_handshake_succeeds(broker: &PrivateBroker, url: &str) -> bool {
    let certificates = broker.certificates().unwrap();
    let port = reqwest::Url::parse(url).unwrap().port().unwrap();
    let mut openssl = Command::new("openssl");
    // In TLS 1.2 a refused client certificate fails the handshake itself.
    openssl.args(["s_client", "-tls1_2", "-verify_return_error", "-verify_ip", "127.0.0.1"]);
    openssl.args(["-connect", &format!("127.0.0.1:{port}")]).arg("-CAfile").arg(&certificates.ca);
    openssl.arg("-cert").arg(&certificates.client_certificate);
    openssl.arg("-key").arg(&certificates.client_key);
    openssl.stdin(Stdio::null()).output().unwrap().status.success()
}
