//! Costs, keys and holds that cannot be used, or that come in floods.

use lapin::types::AMQPValue;

use super::*;

const COSTS: &str = "from 0 to 1000000000000";

#[tokio::test]
async fn a_task_with_a_bad_cost_or_key_is_rejected_with_the_range_and_kept() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.work]").await;
    let mut client = system.client("web").await;
    let _worker = system.worker("work", 1).await.echo();
    let bad = [
        ("tds-cost", AMQPValue::LongInt(-1), COSTS),
        ("tds-cost", text("NaN"), COSTS),
        ("tds-cost", AMQPValue::Double(1e300), COSTS),
        ("tds-cost", text("many"), COSTS),
        ("tds-key", text(&"é".repeat(129)), "1 to 256 bytes"),
        ("tds-key", AMQPValue::Boolean(true), "1 to 256 bytes"),
        ("tds-at-most-once", text("perhaps"), "true or false"),
    ];
    for (name, value, range) in bad.clone() {
        client.submit(task("acme").header(name, value)).await;
        let result = client.result().await;
        assert_eq!(result.status, "rejected");
        [name, range].iter().for_each(|part| assert_says(result.error.as_ref().unwrap(), part));
    }
    client.amqp.await_depth("tds.dead.work", bad.len() as u32).await;

    client.submit(keyed("acme", &"é".repeat(128)).header("tds-cost", text("1e12"))).await;
    assert_eq!(client.result().await.status, "completed");
}

#[tokio::test]
async fn a_workers_bad_cost_or_hold_is_refused_with_the_range_and_the_rest_of_its_reply_counts() {
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work]\nretry.count = 0").await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 1).await);
    client.submit(costing("acme", 7)).await;
    worker.next().await.finish(Outcome::completed("kept").header("tds-cost", -5)).await;
    assert_eq!(client.result().await.text(), "kept");
    dispatcher.wait_for_log(COSTS).await;

    let retry = || Outcome::retry("busy");
    let unknown = retry().header("tds-hold", text("tenant")).header("tds-delay-ms", HOUR_MS);
    for (outcome, reason) in [
        (unknown, "key, domain or pool"),
        (retry().header("tds-hold", text("pool")), "tds-delay-ms"),
        (retry().header("tds-cost", text("lots")), COSTS),
    ] {
        client.submit(costing("acme", 7)).await;
        worker.next().await.finish(outcome).await;
        let error = client.result().await.error.unwrap();
        [reason, "busy"].iter().for_each(|part| assert_says(&error, part));
    }
    Metrics::reach(&[&dispatcher], &[("tds_units_total", 28), ("tds_holds_total", 0)]).await;
}

#[tokio::test]
async fn a_flood_of_blocked_and_held_keys_leaves_room_for_another_domains() {
    // That is more blocked keys than one domain may have.
    const KEYS: usize = 41_000;
    const STEP: usize = 1000;
    let system = System::new().await;
    let dispatcher = system.serve("[pools.work.each_domain]\nrate_limit_per_key = '1/day'").await;
    let _worker = sdk_worker(&system, 64, async |cx| {
        if cx.id() == "hold" {
            cx.hold(Hold::Key, Duration::from_hours(1));
        }
        Ok("")
    });
    let flood = sdk_domain(&system, "flood").await;
    let request = |nth: usize| {
        Request::raw("work", "")
            .key((nth / 2).to_string())
            .id(["run", "hold"][usize::from(nth.is_multiple_of(200))])
    };
    Metrics::reach(&[&dispatcher], &[("tds_workers", 1)]).await;
    // It goes in steps, so that no deadline depends on how fast the machine is.
    for first in (0..KEYS).step_by(STEP) {
        flood.send_all((2 * first..2 * (first + STEP)).map(request)).await.unwrap();
        eventually("the flood to go on", async || {
            let ended = Metrics::of([&dispatcher]).await.sum("tds_attempts_total");
            ended >= Some(first.min(39_000) as f64)
        })
        .await;
    }
    eventually("the flood to use up its share", async || {
        // A dispatcher that is this busy may not answer in time.
        let printed = system.run(&["status", "work", "--json"]).await.stdout;
        let status: Value = serde_json::from_str(&printed).unwrap_or_default();
        let flood = &status["pools"][0]["domains"][0]["backlog"];
        println!("{flood}");
        flood["keys"]["blocked"].as_u64() > Some(39_000) && flood["runnable"] == 0
    })
    .await;

    let mut client = system.client("web").await;
    let twice = (0..200).map(|nth| keyed("other", &(nth / 2).to_string()).id("hold"));
    client.submit_many(twice).await;
    client.results(100).await;
    let pool = await_reason(&system, ("work", "other"), "key-hold", 100).await;
    let keys = |domain: &str| {
        let listed = pool["domains"].as_array().unwrap().iter().find(|it| it["domain"] == domain);
        listed.unwrap()["backlog"]["keys"].clone()
    };
    assert!(keys("other")["held"] == 100 && keys("flood")["blocked"].as_u64() < Some(KEYS as u64));
}
