//! Tenant ids that a routing key has to escape.

use tds_client::Error;

use super::*;

#[tokio::test]
async fn any_text_is_a_domain_as_long_as_its_key_fits() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.jobs]").await;
    let (_worker, mut steps) = Steps::start(Worker::new(system.url()), &["jobs"]);
    let client = Client::connect(system.url(), "web.example/eu").await.unwrap();
    // With ".jobs.default", this takes all 255 bytes.
    let longest = "/".repeat(80) + "ab";
    for name in ["shop.example", "東京 #1", &"x".repeat(128), &longest] {
        let handle = client.domain(name).unwrap().submit(job("")).await.unwrap();
        let step = steps.next().await;
        assert_eq!(step.cx.domain(), name);
        handle.cancel().await.unwrap();
        let result = finished(handle).await;
        assert_eq!((result.domain(), result.status_word()), (name, "cancelled"));
        step.stopped().await;
    }

    let too_long = client.domain(&(longest + "cd")).unwrap();
    let errors = [
        too_long.send(job("")).await.unwrap_err(),
        too_long.send_all([job("")]).await.unwrap_err(),
        too_long.cancel("jobs", "id").await.unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(&error, Error::Invalid(reason) if reason.contains("255")), "{error}");
    }
    for name in ["_kafka", &"/".repeat(80)] {
        assert!(matches!(Client::connect(system.url(), name).await, Err(Error::Invalid(_))));
    }
}
