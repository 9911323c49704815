//! Where results go.

use lapin::{
    options::{QueueDeclareOptions, QueueDeleteOptions},
    types::FieldTable,
};

use crate::support::{Metrics, PlainClient, System, Task, eventually, text};

const KEY: &str = "acme.echo.default";

#[tokio::test]
async fn a_result_goes_to_a_clients_an_instances_or_a_server_named_queue() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.echo]").await;
    let _worker = system.worker("echo", 1).await.echo();
    let mut anonymous = PlainClient::with_queue(system.url(), "").await;
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let declaring =
        anonymous.amqp.channel.queue_declare("".into(), exclusive, FieldTable::default());
    anonymous.result_queue = declaring.await.unwrap().name().to_string();

    for mut client in [system.client("web").await, system.client("web.pod-7").await, anonymous] {
        let id = client.submit(Task::new(KEY, [0, 159, 255])).await;
        let result = client.result().await;
        assert_eq!((&result.id, &*result.body), (&id, &[0, 159, 255][..]));
        assert_eq!([&result.status, &result.domain, &result.pool], ["completed", "acme", "echo"]);
        assert_eq!((result.attempt, &result.error), (1, &None));
        assert_eq!(result.properties.delivery_mode(), &Some(2));
    }
}

#[tokio::test]
async fn a_result_whose_queue_is_gone_is_dropped_and_counted_and_others_arrive() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.echo]").await;
    let (gone, mut client) = (system.client("gone").await, system.client("web").await);
    gone.submit_many([Task::new(KEY, ""), Task::new(KEY, "")]).await;
    gone.submit(Task::new(KEY, "").without_result()).await;
    let options = QueueDeleteOptions::default();
    gone.amqp.channel.queue_delete("tds.results.gone".into(), options).await.unwrap();
    let id = client.submit(Task::new(KEY, "")).await;

    let _worker = system.worker("echo", 4).await.echo();
    assert_eq!(client.result().await.id, id);
    let expected = [("tds_finished_total status=completed", 4), ("tds_results_dropped_total", 2)];
    Metrics::reach(&[&dispatcher], &expected).await;
    assert_eq!(client.amqp.depth("tds.results.gone").await, None);
}

#[tokio::test]
async fn only_a_task_that_does_not_complete_is_returned_and_only_to_a_client_of_its_domain() {
    let system = System::new().await;
    let config =
        "domains.acme.clients = ['web']\npools.p = { passthrough_queue = 'q', max_task_size = 4 }";
    let dispatcher = system.serve(config).await;
    let (mut web, other) = tokio::join!(system.client("web"), system.client("other"));
    web.amqp.declare("q", &[]).await;
    let task = |body: &str, queue: &str| {
        let task = Task::new("acme.p.default", body).without_result().header("trace", text("t"));
        task.header("tds-return-to", text(queue))
    };

    web.submit(task("fits", "tds.results.web")).await;
    eventually("the forward", async || web.amqp.depth("q").await == Some(1)).await;
    for queue in ["tds.results.other", "tds.inbox.p", "q"] {
        web.submit(task("fits", queue)).await;
    }
    Metrics::reach(&[&dispatcher], &[("tds_finished_total status=rejected", 3)]).await;
    web.submit(task("too large", "tds.results.web")).await;

    let result = web.result().await;
    assert_eq!([&result.status, result.text()], ["rejected", "too large"]);
    assert_eq!(result.header("trace").unwrap(), "t");
    assert_eq!(other.amqp.depth("tds.results.other").await, Some(0));
    assert_eq!(web.amqp.depth("q").await, Some(1));
}
