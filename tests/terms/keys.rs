//! `max_running_per_key` and `rate_limit_per_key`.

use super::*;

const ONE_AT_A_TIME: &str = "[pools.work]\nmax_in_memory = 60\neach_domain.max_running_per_key = 1";

/// Tasks of `acme` that take turns among the keys, with ids such as `b-007`.
fn taking_turns(keys: &[&str], rounds: usize, millis: u32) -> Vec<Task> {
    let task = |key: &str, round| {
        let task = Task::new("acme.work.default", millis.to_string());
        task.header("tds-key", text(key)).id(&format!("{key}-{round:03}"))
    };
    (0..rounds).flat_map(|round| keys.iter().map(move |key| task(key, round))).collect()
}

fn of_key(starts: &Starts, key: &str) -> Vec<Start> {
    starts.all().into_iter().filter(|start| start.id.starts_with(key)).collect()
}

fn assert_none_overtook(starts: &Starts, keys: &[&str]) {
    for key in keys {
        let mut seen = BTreeSet::new();
        let firsts = of_key(starts, key).into_iter().map(|start| start.id);
        let firsts = Vec::from_iter(firsts.filter(|id| seen.insert(id.clone())));
        assert!(firsts.is_sorted(), "{firsts:?}");
    }
}

#[tokio::test]
async fn a_limit_is_for_one_key_of_one_domain_and_outlasts_sigkill_and_sigterm() {
    let system = System::new().await;
    let config = "
        [pools.work.domains]
        running.max_running_per_key = 2
        other.max_running_per_key = 2
        paced = { rate_limit_per_key = '1/day', burst_per_key = 2 }";
    let mut dispatcher = system.serve(config).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 30).await);
    let mut sent = BTreeMap::new();
    for domain in ["running", "other", "paced"] {
        sent.insert(domain, client.submit_many(many(3, || keyed(domain, "doc"))).await);
        client.submit_many([many(3, || task(domain)), vec![keyed(domain, "Doc")]].concat()).await;
    }
    let mut running = Vec::new();
    for _ in 0..3 * 6 {
        running.push(worker.next().await);
    }
    assert!(sent.values().all(|ids| running.iter().all(|attempt| attempt.id != ids[2])));
    await_reason(&system, ("work", "running"), "max-running-per-key", 1).await;
    await_reason(&system, ("work", "paced"), "rate-limit-per-key", 1).await;
    for attempt in running.iter().filter(|attempt| attempt.domain == "paced") {
        attempt.complete("").await;
    }
    client.results(6).await;
    system.await_journal("work").await;

    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        restart(&mut dispatcher, signal).await;
        only_a_bystander_runs(&mut client, &mut worker).await;
    }
    running.iter().find(|attempt| attempt.id == sent["running"][1]).unwrap().complete("").await;
    assert_eq!(worker.next().await.id, sent["running"][2]);
}

#[tokio::test]
async fn a_keys_rate_holds_across_workers_of_both_kinds() {
    let system = System::new().await;
    let _dispatcher = system.serve("[pools.work.each_domain]\nrate_limit_per_key = '10/s'").await;
    let starts = Starts::default();
    let _workers =
        (starts.plain(system.worker("work", 4).await), starts.sdk(&system, "work", "shared", 4));
    let acme = sdk_domain(&system, "acme").await;
    let request = |number: usize| {
        let key = ["a", "b", "c"][number % 3];
        Request::raw("work", "0").key(key).id(format!("{key}-{number}"))
    };
    let since = Instant::now();
    acme.submit_all((0..60).map(request)).await.unwrap();
    starts.reach(60).await;
    for key in ["a", "b", "c"] {
        for (before, start) in (0..).zip(of_key(&starts, key)) {
            assert!(start.at - since >= before * Duration::from_millis(100), "{}", start.id);
        }
    }
}

#[tokio::test]
async fn with_one_a_keys_tasks_run_singly_and_in_order_through_lanes_and_a_restart() {
    let system = System::new().await;
    let mut dispatcher = system.serve(ONE_AT_A_TIME).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _workers =
        (starts.plain(system.worker("work", 4).await), starts.sdk(&system, "work", "shared", 4));
    let keys = ["a", "b", "c", "d", "e"];
    let ids = client.submit_many(taking_turns(&keys, 40, 5)).await;
    starts.reach(30).await;
    restart(&mut dispatcher, Signal::SIGTERM).await;

    client.results(ids.len()).await;
    for key in keys {
        let started = of_key(&starts, key);
        assert_eq!(most_at_once(&started), 1, "{key}");
        let sent = ids.iter().filter(|id| id.starts_with(key));
        assert_eq!(Vec::from_iter(started.iter().map(|it| &it.id)), Vec::from_iter(sent));
    }
}

#[tokio::test]
async fn a_crash_may_repeat_a_keys_task_and_lets_none_overtake() {
    let system = System::new().await;
    let mut dispatcher = system.serve(ONE_AT_A_TIME).await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _worker = starts.plain(system.worker("work", 8).await);
    let keys = ["a", "b", "c", "d", "e"];
    let tasks = taking_turns(&keys, 50, 5);
    let mut ids = Vec::new();
    for half in tasks.chunks(tasks.len() / 2) {
        let enough = starts.count() + 15;
        let killing = async {
            starts.reach(enough).await;
            dispatcher.kill().await;
        };
        ids.extend(tokio::join!(client.submit_many(half.to_vec()), killing).0);
        dispatcher.restart().await;
    }

    assert!(statuses(&mut client, &ids).await.values().all(|status| status == "completed"));
    assert_none_overtook(&starts, &keys);
}

#[tokio::test]
async fn many_tasks_that_a_dead_owner_had_not_read_keep_their_order() {
    let system = System::new().await;
    let mut dispatcher = system.serve("[pools.work]\neach_domain.max_running_per_key = 1").await;
    let (mut client, starts) = (system.client("web").await, Starts::default());
    let _worker = starts.plain(system.worker("work", 16).await);
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let tasks = taking_turns(&keys, 100, 0);
    let (read, unread) = tasks.split_at(keys.len());
    let ids = client.submit_many(read.to_vec()).await;
    statuses(&mut client, &ids).await;

    dispatcher.signal(Signal::SIGSTOP);
    let ids = client.submit_many(unread.to_vec()).await;
    restart(&mut dispatcher, Signal::SIGKILL).await;

    assert!(statuses(&mut client, &ids).await.values().all(|status| status == "completed"));
    assert_none_overtook(&starts, &keys);
}

#[tokio::test]
async fn a_task_keeps_its_key_through_a_retry_a_deferral_a_crash_and_its_workers_death() {
    let system = System::new().await;
    let mut dispatcher = system.serve(ONE_AT_A_TIME).await;
    let (mut client, mut worker) = (system.client("web").await, system.worker("work", 4).await);
    let ids = client.submit_many(taking_turns(&["a"], 3, 0)).await;
    let waits = |word, millis: i64| Outcome::named(word).header("tds-delay-ms", millis);
    worker.next().await.finish(waits("defer", 600)).await;
    let second = worker.next().await;
    assert_eq!(second.id, ids[0]);
    second.finish(waits("retry", 4000)).await;
    Metrics::reach(&[&dispatcher], &[("tds_retries_total", 1)]).await;
    restart(&mut dispatcher, Signal::SIGKILL).await;
    assert_eq!(worker.next().await.id, ids[0]);
    worker.die().await;

    let mut worker = system.worker("work", 4).await;
    let mut order = Vec::new();
    while order.last() != ids.last() {
        let attempt = worker.next().await;
        attempt.fail("a failure frees the key too").await;
        order.push(attempt.id);
    }
    order.dedup();
    assert_eq!(order, ids);
    statuses(&mut client, &ids).await;
}

#[tokio::test]
async fn a_key_is_free_again_when_its_task_is_cancelled_or_purged_during_a_retrys_wait() {
    let system = System::new().await;
    let dispatcher = system.serve(ONE_AT_A_TIME).await;
    let (client, mut worker) = (system.client("web").await, system.worker("work", 4).await);
    let ids = client.submit_many(taking_turns(&["a"], 3, 0)).await;
    let wait_an_hour = async |attempt: Attempt, id: &str, retries| {
        assert_eq!(attempt.id, id);
        attempt.finish(Outcome::retry("later").header("tds-delay-ms", HOUR_MS)).await;

        Metrics::reach(&[&dispatcher], &[("tds_retries_total", retries)]).await;
    };
    wait_an_hour(worker.next().await, &ids[0], 1).await;
    client.cancel("acme", "work", &ids[0]).await;
    wait_an_hour(worker.next().await, &ids[1], 2).await;
    system.run(&["purge", "work", "--domain", "acme", "--yes"]).await.success();
    let after = client.submit(keyed("acme", "a")).await;
    assert_eq!(worker.next().await.id, after);
}

#[tokio::test]
async fn a_blocked_keys_backlog_delays_no_other_key_wants_no_slots_and_keeps_its_order() {
    const BACKLOG: usize = 2000;
    let system = System::new().await;
    let dispatcher = system.serve(ONE_AT_A_TIME).await;
    let (client, mut worker) = (system.client("web").await, system.worker("work", 8).await);
    let requests = (0..BACKLOG).map(|nth| Request::raw("work", "").key("hot").id(nth.to_string()));
    sdk_domain(&system, "acme").await.send_all(requests).await.unwrap();
    let mut running = worker.next().await;
    let others = client.submit_many((0..20).map(|key| keyed("acme", &key.to_string()))).await;
    for _ in &others {
        let attempt = worker.next().await;
        assert!(others.contains(&attempt.id), "{}", attempt.id);
        attempt.complete("").await;
    }

    let evidence = "max_running_per_key of the domain acme, 1, holds 1999 tasks under 1 key";
    await_verdict(&system, "work", "limit", &[evidence]).await;
    let signals = [
        ("tds_domain_set_aside_tasks", BACKLOG as u32 - 1),
        ("tds_domain_blocked_keys", 1),
        ("tds_runnable_tasks", 0),
        ("tds_wanted_slots", 1),
    ];
    Metrics::reach(&[&dispatcher], &signals).await;
    assert!(Metrics::of([&dispatcher]).await.sum("tds_memory_tasks") < Some(1000.0));
    for nth in 0..70 {
        assert_eq!(running.id, nth.to_string());
        running.complete("").await;
        running = worker.next().await;
    }
}
