//! A worker whose tasks are started by threads outside the runtime.

use tds_worker::{Attempt, Attempts, Worker};

use super::{FAST_RETRY, Running, acme, finished, job};
use crate::support::{System, within_deadline};

async fn next(attempts: &Attempts) -> Attempt {
    loop {
        within_deadline("a task", attempts.ready()).await;
        let taken = std::thread::scope(|scope| scope.spawn(|| attempts.try_start()).join());
        if let Some(attempt) = taken.unwrap() {
            return attempt;
        }
    }
}

#[tokio::test]
async fn a_pulled_attempt_is_retried_if_dropped_and_loses_its_slot_if_it_ignores_a_cancel() {
    let system = System::new().await;
    let _dispatcher = system.serve(FAST_RETRY).await;
    let mut worker = Worker::new(system.url()).slots(1);
    let attempts = worker.pull(["jobs"]);
    let _worker = Running::start(worker);
    let acme = acme(&system).await;

    let stubborn = acme.submit(job("stubborn")).await.unwrap();
    let ignoring = next(&attempts).await;
    let handle = acme.submit(job("next")).await.unwrap();
    stubborn.cancel().await.unwrap();
    drop(next(&attempts).await);
    assert!(ignoring.context.is_cancelled());

    let second = next(&attempts).await;
    ignoring.finish(Ok("late".into()));
    let input = second.input.clone();
    std::thread::spawn(move || second.finish(Ok(input.into())));
    let end = finished(handle).await;
    assert_eq!((&end.body()[..], end.attempt()), (&b"next"[..], 2));
}
