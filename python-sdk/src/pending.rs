//! What Python waits for, and the two ways to wait: by blocking a thread, or through an event loop.

use std::{
    io::{Read, Write},
    mem,
    os::{
        fd::{AsRawFd, RawFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    errors::Error,
    logs::Line,
    runtime::{InProcess, Runtime},
};

/// Makes the Python value, once there is a thread with the interpreter lock to do so.
type Answer = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

enum State {
    Waiting(BoxFuture<'static, Answer>),
    Ready(Answer),
    Taken,
}

/// A call that is under way. It has one waiter, who takes its answer once.
#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Pending(InProcess<Mutex<State>>);

impl Pending {
    /// The waiter polls `future`, so it must need no runtime.
    pub(crate) fn new<T>(
        runtime: &'static Runtime,
        future: impl Future<Output = PyResult<T>> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let answer =
            future.map(|value| Box::new(|py: Python<'_>| value?.into_py_any(py)) as Answer);
        Self(runtime.bind(Mutex::new(State::Waiting(answer.boxed()))))
    }

    /// Runs `future` on the runtime, for as long as the `Pending` lives.
    pub(crate) fn spawn<T>(
        runtime: &'static Runtime,
        future: impl Future<Output = PyResult<T>> + Send + 'static,
    ) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(runtime.tasks.spawn(future));
        Self::new(runtime, async { task.await.map_err(|cause| Error::new_err(cause.to_string()))? })
    }
}

fn is_ready(state: &Mutex<State>, waker: &Waker) -> bool {
    let mut state = state.lock();
    if let State::Waiting(future) = &mut *state {
        match future.poll_unpin(&mut Context::from_waker(waker)) {
            Poll::Ready(answer) => *state = State::Ready(answer),
            Poll::Pending => return false,
        }
    }
    true
}

#[pymethods]
impl Pending {
    /// Waits without the interpreter lock, and says whether the answer is there.
    fn block(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let state = self.0.get()?;
        let patience = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
        Ok(py.detach(|| {
            let (began, waker) = (Instant::now(), Arc::new(Unpark(thread::current())).into());
            while !is_ready(state, &waker) {
                let Some(left) = patience.checked_sub(began.elapsed()) else { return false };
                thread::park_timeout(left);
            }
            true
        }))
    }

    /// Says whether the answer is there. If not, `bell` rings with `token` when it may be.
    fn poll(&self, bell: &Bell, token: u64) -> PyResult<bool> {
        let ring = Ring { wire: bell.0.get()?.clone(), token };
        Ok(is_ready(self.0.get()?, &Arc::new(ring).into()))
    }

    fn answer(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let state = mem::replace(&mut *self.0.get()?.lock(), State::Taken);
        match state {
            State::Ready(answer) => answer(py),
            _ => Err(Error::new_err("the call has no answer")),
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A socket that an event loop watches. It is readable while there are tokens to collect.
#[pyclass(frozen, module = "tds._native")]
pub(crate) struct Bell(InProcess<Arc<Wire>>);

struct Wire {
    reader: UnixStream,
    writer: UnixStream,
    tokens: Mutex<Vec<u64>>,
}

#[pymethods]
impl Bell {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        let wire = Wire { reader, writer, tokens: Mutex::default() };
        Ok(Self(Runtime::get(py)?.bind(Arc::new(wire))))
    }

    fn fileno(&self) -> PyResult<RawFd> {
        Ok(self.0.get()?.reader.as_raw_fd())
    }

    /// `None` in a forked child, which would otherwise take the rings that its parent waits for.
    fn collect(&self) -> Option<Vec<u64>> {
        let wire = self.0.here()?;
        let _ = (&wire.reader).read(&mut [0; 8]);
        Some(mem::take(&mut wire.tokens.lock()))
    }
}

struct Ring {
    wire: Arc<Wire>,
    token: u64,
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let is_first = {
            let mut tokens = self.wire.tokens.lock();
            tokens.push(self.token);
            tokens.len() == 1
        };
        if is_first {
            let _ = (&self.wire.writer).write(&[0]);
        }
    }
}

/// Is ready when the SDKs have logged something.
#[pyfunction]
pub(crate) fn log_arrival(py: Python<'_>) -> PyResult<Pending> {
    let runtime = Runtime::get(py)?;
    Ok(Pending::new(runtime, runtime.log.arrived.notified().map(Ok)))
}

#[pyfunction]
pub(crate) fn take_log(py: Python<'_>) -> PyResult<Vec<Line>> {
    Ok(Runtime::get(py)?.log.take())
}
