//! A worker whose attempts Python's own threads take.

use std::{os::unix::process::parent_id, thread, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::getpgrp,
};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tds_worker::Attempts;
use tokio_util::sync::CancellationToken;

use crate::{
    attempt::Attempt,
    errors::{self, invalid},
    pending::Pending,
    runtime::{InProcess, Runtime},
};

const PARENT_CHECK: Duration = Duration::from_millis(200);

#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Worker(InProcess<Parts>);

struct Parts {
    unstarted: Mutex<Option<tds_worker::Worker>>,
    attempts: Attempts,
    drain: CancellationToken,
    hurry: CancellationToken,
    ended: CancellationToken,
}

#[pymethods]
impl Worker {
    #[new]
    fn new(
        py: Python<'_>,
        broker: Option<&str>,
        pools: Vec<String>,
        slots: usize,
        group: &str,
        drain_timeout: Duration,
        grace: Duration,
    ) -> PyResult<Self> {
        let mut worker = tds_worker::Worker::new(crate::broker::urls(broker)?)
            .slots(slots)
            .group(group)
            .drain_timeout(drain_timeout)
            .grace(grace);
        let attempts = worker.pull(pools);
        let (drain, hurry, ended) = Default::default();
        let parts = Parts { unstarted: Some(worker).into(), attempts, drain, hurry, ended };
        Ok(Self(Runtime::get(py)?.bind(parts)))
    }

    /// Is ready once it has drained, or has failed to start.
    fn run(&self) -> PyResult<Pending> {
        let parts = self.0.get()?;
        let worker = parts.unstarted.lock().take().ok_or_else(|| invalid("a worker runs once"))?;
        let (drain, hurry) = (parts.drain.clone(), parts.hurry.clone());
        let ended = parts.ended.clone().drop_guard();
        Ok(Pending::spawn(self.0.runtime, async move {
            let _ended = ended;
            let run = worker.run_until_hurried(drain.cancelled(), hurry.cancelled());
            run.await.map_err(errors::of_worker)
        }))
    }

    /// Starts the next task, if one waits and a slot is free.
    fn take(&self) -> PyResult<Option<Attempt>> {
        Ok(self.0.get()?.attempts.try_start().map(Attempt::new))
    }

    /// Is true when there may be a task to take, and false once the worker has ended. One waiter at
    /// a time may have one.
    fn arrival(&self) -> PyResult<Pending> {
        let parts = self.0.get()?;
        let (attempts, ended) = (parts.attempts.clone(), parts.ended.clone());
        Ok(Pending::new(self.0.runtime, async move {
            Ok(ended.run_until_cancelled(attempts.ready()).await.is_some())
        }))
    }

    fn stop(&self, hurry: bool) -> PyResult<()> {
        let parts = self.0.get()?;
        parts.drain.cancel();
        if hurry {
            parts.hurry.cancel();
        }
        Ok(())
    }
}

/// Kills this process's group once `parent` is gone, even if a handler holds the interpreter lock.
#[pyfunction]
pub(crate) fn die_with_parent(parent: u32) -> PyResult<()> {
    thread::Builder::new().name("tds-parent".into()).spawn(move || {
        while parent_id() == parent {
            thread::sleep(PARENT_CHECK);
        }
        killpg(getpgrp(), Signal::SIGKILL)
    })?;
    Ok(())
}
