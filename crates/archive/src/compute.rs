//! The two threads on which records are encoded, merged, compressed and searched.
//!
//! This work must not delay dispatching, and must not roam over tokio's blocking threads either:
//! the allocator keeps a heap for each thread, which stays as large as the thread's largest job.
//! The process would come to hold a batch's worth of memory for every thread that ever had one.

use std::{sync::LazyLock, time::Duration};

use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
};

/// There is one for each kind of record.
pub(crate) const THREADS: usize = 2;

/// Only its pool of blocking threads is used. They start with the first job, and never end.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let mut pool = Builder::new_current_thread();
    pool.thread_name("tds-archive").max_blocking_threads(THREADS).thread_keep_alive(Duration::MAX);
    pool.build().expect("a runtime with no drivers asks nothing of the system")
});

/// `work` must not wait for a disk or a network, because all stores share these threads.
pub(crate) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    POOL.spawn_blocking(work)
}
