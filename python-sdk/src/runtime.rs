//! The thread that runs the SDKs, of which each process has its own.

use std::{
    future, mem, process,
    sync::{Arc, atomic::AtomicUsize},
    thread,
};

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle};
use tokio_util::task::TaskTracker;
use tracing::{Dispatch, dispatcher};

use crate::{errors::Error, logs::Log};

pub(crate) struct Runtime {
    process: u32,
    pub(crate) tasks: Handle,
    pub(crate) log: Arc<Log>,
    /// The calls that publish. They go on when their caller stops waiting.
    pub(crate) sends: TaskTracker,
    pub(crate) unconfirmed_tasks: AtomicUsize,
}

impl Runtime {
    /// A forked child has none of its parent's threads, so it starts anew and leaks the old one.
    /// Uids are made on the new thread, whose random numbers have a seed of their own.
    pub(crate) fn get(_: Python<'_>) -> PyResult<&'static Self> {
        // It is locked only with the interpreter lock, and so never during a fork.
        static CURRENT: Mutex<Option<&Runtime>> = Mutex::new(None);
        let mut current = CURRENT.lock();
        match *current {
            Some(runtime) if runtime.is_of_this_process() => Ok(runtime),
            _ => Ok(current.insert(Box::leak(Box::new(Self::start()?)))),
        }
    }

    fn start() -> PyResult<Self> {
        let log = Arc::<Log>::default();
        let subscriber = Dispatch::new(log.subscriber());
        // For good, and on the threads for blocking work too, such as reading a secret's file.
        let log_this_thread = move || mem::forget(dispatcher::set_default(&subscriber));
        let mut builder = Builder::new_current_thread();
        builder.enable_io().enable_time().on_thread_start(log_this_thread.clone());
        let runtime = builder.build()?;
        let tasks = runtime.handle().clone();
        thread::Builder::new().name("tds".into()).spawn(move || {
            log_this_thread();
            runtime.block_on(future::pending::<()>());
        })?;
        let sends = TaskTracker::new();
        sends.close();
        Ok(Self { process: process::id(), tasks, log, sends, unconfirmed_tasks: 0.into() })
    }

    fn is_of_this_process(&self) -> bool {
        self.process == process::id()
    }

    pub(crate) fn bind<T>(&'static self, value: T) -> InProcess<T> {
        InProcess { runtime: self, value: Some(value) }
    }
}

/// A value that the runtime's thread also reaches. A forked child must neither use nor drop it: its
/// locks may be held for ever there, and its sockets are the parent's.
pub(crate) struct InProcess<T> {
    pub(crate) runtime: &'static Runtime,
    value: Option<T>,
}

impl<T> InProcess<T> {
    pub(crate) fn here(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.runtime.is_of_this_process())
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.here().ok_or_else(|| {
            Error::new_err("this was made before a fork, and works only in the parent process")
        })
    }
}

impl<T> Drop for InProcess<T> {
    fn drop(&mut self) {
        if self.runtime.is_of_this_process() {
            let _entered = self.runtime.tasks.enter();
            self.value = None;
        } else {
            mem::forget(self.value.take());
        }
    }
}
