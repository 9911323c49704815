//! Handlers and settings, with no broker.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tds_worker::{Context, Failure, FailureKind, Hold, Task, Worker};

#[derive(Serialize, Deserialize)]
struct Double(u32);

impl Task for Double {
    const POOL: &str = "maths";
    const TYPE: Option<&str> = Some("double");
    type Output = u32;
}

async fn double(Double(number): Double, _: Context) -> Result<u32, Failure> {
    Ok(number.checked_mul(2).expect("too large"))
}

fn worker() -> Worker {
    Worker::new("amqp://unused").handle(double)
}

#[tokio::test]
async fn a_panic_is_a_failed_attempt_with_its_message() {
    let failure = worker().test(&Double(u32::MAX), Context::for_test()).await.unwrap_err();
    assert_eq!(failure, Failure::retry("the handler panicked: too large"));
}

#[tokio::test]
async fn an_input_of_the_wrong_shape_fails_for_good() {
    let cx = Context::for_test().with_task_type("double");
    let failure = worker().test_raw("maths", "\"two\"", cx).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Permanent);
    assert!(failure.reason().contains("Double: invalid type"), "{failure}");
}

#[tokio::test]
async fn an_unknown_type_is_retried_unless_a_raw_handler_takes_the_rest() {
    let cx = || Context::for_test().with_task_type("halve");
    let failure = worker().test_raw("maths", "2", cx()).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Retry);
    assert!(failure.reason().contains("\"halve\"") && failure.reason().contains("[\"double\"]"));

    let worker = worker().handle_raw("maths", async |_, _| Ok("raw"));
    assert_eq!(worker.test_raw("maths", "2", cx()).await, Ok("raw".into()));
    assert_eq!(worker.test(&Double(2), Context::for_test()).await, Ok(4));
}

#[tokio::test]
async fn a_raw_handler_for_a_type_takes_that_type_alone() {
    let worker = worker().handle_raw_type("maths", "echo", async |input, _| Ok(input));
    let cx = Context::for_test;
    let echoed = worker.test_raw("maths", "not JSON", cx().with_task_type("echo")).await;
    assert_eq!(echoed, Ok("not JSON".into()));
    assert_eq!(worker.test(&Double(2), cx()).await, Ok(4));
    for other in [cx(), cx().with_task_type("Echo")] {
        let failure = worker.test_raw("maths", "", other).await.unwrap_err();
        assert!(failure.reason().contains("no handler"), "{failure}");
    }
}

#[tokio::test]
async fn a_handler_sees_the_attempt_user_and_headers_of_a_test_context() {
    let worker = worker().handle_raw("who", async |_, cx: Context| {
        Ok(format!("{:?}", (cx.attempt(), cx.user(), cx.header("color"), cx.traceparent())))
    });
    let plain = worker.test_raw("who", "", Context::for_test()).await;
    assert_eq!(plain, Ok("(1, None, None, None)".into()));

    let cx = Context::for_test().with_attempt(3).with_user("ann");
    let cx = cx.with_header("color", "red").with_header("traceparent", "00-1");
    let seen = worker.test_raw("who", "", cx).await;
    assert_eq!(seen, Ok(r#"(3, Some("ann"), Some("red"), Some("00-1"))"#.into()));
}

#[tokio::test]
async fn a_test_sees_the_cost_and_the_holds_that_a_handler_reports() {
    let (second, minute) = (Duration::from_secs(1), Duration::from_secs(60));
    let worker = worker().handle_raw("model", move |_, cx: Context| async move {
        cx.report_cost(cx.cost() / 2.0)?;
        cx.hold(Hold::Pool, second);
        match cx.key() {
            Some("busy") => Err(Failure::hold(Hold::Key, minute)),
            _ => Ok("done"),
        }
    });
    let cx = Context::for_test();
    assert_eq!(worker.test_raw("model", "", cx.clone()).await, Ok("done".into()));
    assert_eq!((cx.reported_cost(), cx.holds()), (Some(0.5), vec![(Hold::Pool, second)]));

    let cx = Context::for_test().with_key("busy").with_cost(300.0);
    let failure = worker.test_raw("model", "", cx.clone()).await.unwrap_err();
    assert_eq!((failure.kind(), failure.delay()), (FailureKind::Defer, Some(minute)));
    assert_eq!(cx.holds(), [(Hold::Pool, second), (Hold::Key, minute)]);

    for wrong in [-1.0, f64::NAN, 1e13] {
        assert!(cx.report_cost(wrong).unwrap_err().to_string().contains("0 to 1000000000000"));
    }
    assert_eq!(cx.reported_cost(), Some(150.0));
}

#[tokio::test]
async fn an_output_that_no_message_could_carry_fails_for_good() {
    let worker = worker().handle_raw("big", async |_, _| Ok(vec![0; (15 << 20) + 1]));
    let failure = worker.test_raw("big", "", Context::for_test()).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Permanent);
}

#[tokio::test]
async fn a_handler_that_ignores_cancellation_is_dropped_after_the_grace() {
    let never = async |_, _| std::future::pending::<Result<String, Failure>>().await;
    let worker = worker().grace(Duration::from_millis(1)).handle_raw("stuck", never);
    let cx = Context::for_test();
    cx.cancel_for_test();
    assert_eq!(
        worker.test_raw("stuck", "", cx).await,
        Err(Failure::retry("the handler was stopped"))
    );
}

#[test]
fn the_question_mark_keeps_the_causes_of_an_error() {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot load")]
    struct Load(#[source] std::io::Error);
    let failure = Failure::from(Load(std::io::Error::other("disk full")));
    assert_eq!(failure, Failure::retry("cannot load: disk full"));
}

#[tokio::test]
async fn a_setting_that_cannot_be_used_is_an_error_before_connecting() {
    for (worker, reason) in [
        (worker().slots(0), "1 to 50000"),
        (worker().group("a.b"), "the group \"a.b\""),
        (worker().handle(double), "two handlers for the type \"double\""),
        (
            worker().handle_raw_type("maths", "double", async |input, _| Ok(input)),
            "two handlers for the type \"double\"",
        ),
        (worker().handle_raw("no pool", async |input, _| Ok(input)), "the pool \"no pool\""),
        (Worker::new("amqp://unused"), "no handler"),
        (Worker::new("user:secret@host").handle(double), "URL is not valid"),
    ] {
        let error = worker.run_until(std::future::pending::<()>()).await.unwrap_err().to_string();
        assert!(error.contains(reason) && !error.contains("secret"), "{error}");
    }
}
