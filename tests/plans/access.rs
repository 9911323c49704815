//! Who may change what is stored, with the users of docs/security.md.

use lapin::{BasicProperties, options::QueueDeclareOptions, types::FieldTable};
use serde_json::json;
use tds_client::{DomainChange, Operator, OperatorError};

use super::{PLANS, domain, listed};
use crate::{
    faults::permissions::user,
    support::{Amqp, System, eventually, text},
};

#[tokio::test]
async fn only_an_operator_changes_settings_and_the_log_names_the_user() {
    let system = System::new().await;
    let dispatcher =
        system.serve_with(PLANS, &["--broker", &user(&system, "dispatcher").await]).await;
    let refused =
        |answer: lapin::Result<()>| answer.is_err_and(|it| it.to_string().contains("refused"));

    for role in ["acme", "web", "worker", "plain-worker"] {
        let url = user(&system, role).await;
        let change = async {
            Operator::connect(&url)
                .await?
                .change_domain(DomainChange::new("acme").set("plan", "pro"))
                .await
        };
        assert!(matches!(change.await, Err(OperatorError::NotAllowed(_))), "{role}");
        for exchange in ["tds.commands", "tds.settings"] {
            let amqp = Amqp::connect(&url).await.unwrap();
            assert!(refused(amqp.publish(exchange, "", BasicProperties::default(), b"").await));
            let mut arguments = FieldTable::default();
            arguments.insert("x-dead-letter-exchange".into(), text(exchange));
            let queue = if role.contains("worker") {
                String::new()
            } else {
                format!("tds.results.{role}.x")
            };
            let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
            let amqp = Amqp::connect(&url).await.unwrap();
            let declared = amqp.channel.queue_declare(queue.into(), options, arguments).await;
            assert!(refused(declared.map(drop)), "{role} dead-letters to {exchange}");
        }
    }

    // A worker can write to any queue, so also to the stream. The same entry counts by the exchange.
    let entry = |domain: &str| {
        let head = json!({"version": 1, "kind": {"change": {"id": 1, "follows": 0, "user": "x"}}});
        format!("{head}\n{}", json!({"domain": domain, "value": {"*": {"plan": "pro"}}}))
    };
    let mut headers = FieldTable::default();
    headers.insert("x-exchange".into(), text("tds.settings"));
    let disguised = BasicProperties::default().with_headers(headers);
    let worker = Amqp::connect(&user(&system, "plain-worker").await).await.unwrap();
    worker
        .publish("", "tds.settings", disguised.clone(), entry("forged").as_bytes())
        .await
        .unwrap();
    let administrator = system.amqp().await;
    administrator.publish("tds.settings", "", disguised, entry("real").as_bytes()).await.unwrap();
    assert_eq!(listed(&system).await, [json!({"domain": "real", "plan": "pro"})]);

    let operator = user(&system, "operator").await;
    domain(&system, &format!("set acme weight=2 --broker {operator}")).await.success();
    let name = operator.split(['/', ':']).nth(3).unwrap();
    assert!(
        dispatcher.wait_for_log("weight: unset -> 2").await.contains(&format!("user=\"{name}\""))
    );
}

#[tokio::test]
async fn no_change_is_made_while_a_dispatcher_of_the_first_release_would_ignore_it() {
    let system = System::new().await;
    let _dispatcher = system.serve(PLANS).await;
    let amqp = system.amqp().await;
    let greet = async |leaving: bool| {
        let greeting = json!({"dispatcher": "old-one", "pools": 0, "leaving": leaving}).to_string();
        amqp.publish("tds.peers", "", BasicProperties::default(), greeting.as_bytes())
            .await
            .unwrap();
    };
    let operator = Operator::connect(system.url()).await.unwrap();
    let impatient = operator.clone().timeout(std::time::Duration::from_secs(1));
    let change = || DomainChange::new("acme").set("plan", "pro");
    eventually("a refusal that names it", async || {
        greet(false).await;
        impatient.change_domain(change()).await.is_err_and(|it| it.to_string().contains("old-one"))
    })
    .await;

    greet(true).await;
    operator.change_domain(change()).await.unwrap();
}
