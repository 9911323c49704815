//! The examples, run as they are written.
#![allow(dead_code, reason = "nothing here calls an example's `main`")]

#[path = "../../client-sdk/examples/result_stream.rs"]
mod result_stream;
#[path = "../../client-sdk/examples/submit.rs"]
mod submit;
#[path = "../../worker-sdk/examples/word_count.rs"]
mod word_count;

use super::Running;
use crate::support::{System, within_deadline};

#[tokio::test]
async fn the_examples_work_together() {
    let system = System::new().await;
    let _dispatcher = system.serve("").await;
    let _worker = Running::start(word_count::worker(system.url()));
    assert_eq!(within_deadline("words", submit::count_words(system.url())).await.unwrap(), 23);

    let count = result_stream::submit(system.url()).await.unwrap();
    let report = within_deadline("the stream", result_stream::collect(system.url(), count));
    let mut report = report.await.unwrap();
    report.sort();
    assert_eq!(report, ["empty: the text is empty", "good: 2 words"]);
}
