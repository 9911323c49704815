//! Who may ask, with the users of docs/security.md, and asking with plain AMQP.

use std::time::Duration;

use lapin::BasicProperties;
use serde_json::Value;
use tds_client::Client;

use super::{domain, job, run, show, when};
use crate::{
    faults::permissions::user,
    support::{System, eventually_some},
};

#[tokio::test]
async fn a_confined_client_sees_and_starts_only_its_own_tasks_and_an_operator_all() {
    let system = System::new().await;
    let config = "[pools.jobs]\n[defaults.each_domain]\nclients = ['{domain}']";
    let _dispatcher =
        system.serve_with(config, &["--broker", &user(&system, "dispatcher").await]).await;
    let (confined, operator) = (user(&system, "acme").await, user(&system, "operator").await);
    let acme = Client::connect(&confined, "acme").await.unwrap().domain("acme").unwrap();
    let (other, _worker) = (domain(&system, "other").await, system.worker("jobs", 1).await.echo());
    for (domain, id) in [(&acme, "own"), (&other, "foreign")] {
        domain.send(job(id).delay(Duration::from_hours(1)).keep_output()).await.unwrap();
        when(domain, id, "delayed").await;
    }
    let run =
        async |line: &str, url: &str| run(&system, &format!("task {line} --broker {url}")).await;
    for line in ["show jobs foreign", "start jobs foreign", "result jobs foreign", "list jobs"] {
        let answer = run(&format!("{line} --domain other"), &confined).await;
        assert!(answer.failure(1).contains("refused"), "{answer:?}");
    }
    assert!(run("list jobs", &confined).await.failure(1).contains("refused"));
    assert!(
        run("start jobs foreign --domain acme", &confined).await.failure(1).contains("unknown")
    );
    assert_eq!(show(&other, "foreign").await.unwrap().state, "delayed");

    run("start jobs own --domain acme", &confined).await.success();
    assert_eq!(run("result jobs own --domain acme --wait", &confined).await.success(), "own");
    run("start jobs foreign --domain other", &operator).await.success();
    when(&other, "foreign", "completed").await;
    assert!(
        run("show jobs foreign --domain other", &operator).await.success().contains("completed")
    );
    assert!(
        run("result jobs foreign --domain other", &operator).await.failure(1).contains("refused")
    );
}

#[tokio::test]
async fn a_plain_client_gets_its_answer_in_its_result_queue_and_is_told_what_is_wrong() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let (amqp, queue) = (system.amqp().await, "tds.results.plain");
    amqp.declare(queue, &[]).await;
    domain(&system, "acme").await.send(job("x").delay(Duration::from_hours(1))).await.unwrap();
    let ask = async |key: &str, question: &str| {
        let properties = BasicProperties::default().with_reply_to(queue.into());
        loop {
            amqp.publish("tds.tasks", key, properties.clone(), question.as_bytes()).await.unwrap();
            let answer = eventually_some("an answer", async || amqp.get(queue).await).await;
            let answer: Value = serde_json::from_slice(&answer.body).unwrap();
            if answer.get("later").is_none() {
                return answer;
            }
        }
    };
    let start = r#"{"ask": "start", "id": "x"}"#;
    assert!(ask("acme.jobs.find", start).await["refused"].as_str().unwrap().contains(".start"));
    assert!(ask("acme.jobs.find", "{").await["refused"].is_string());
    let shown = ask("acme.jobs.find", r#"{"ask": "show", "id": "x"}"#).await;
    assert_eq!(shown["task"]["state"], "delayed");
    assert_eq!(ask("acme.jobs.start", start).await["started"]["was_delayed"], true);
}
