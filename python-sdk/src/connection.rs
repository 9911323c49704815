//! A connection that is made when it is first used in each process.

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

use crate::runtime::{InProcess, Runtime};

/// Await it only on the runtime.
pub(crate) type Connecting<T, E> = Shared<BoxFuture<'static, Result<T, E>>>;

/// It is locked only with the interpreter lock, and so never during a fork.
pub(crate) struct LazyConnection<T, E>(Mutex<Option<InProcess<Connecting<T, E>>>>);

impl<T: Clone, E: Clone> LazyConnection<T, E> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// All callers share one try to connect, and the first after its failure makes another.
    pub(crate) fn get<Fut>(
        &self,
        runtime: &'static Runtime,
        connect: impl FnOnce() -> Fut,
    ) -> Connecting<T, E>
    where
        Fut: Future<Output = Result<T, E>> + Send + 'static,
    {
        let mut current = self.0.lock();
        if let Some(connecting) = current.as_ref().and_then(InProcess::here)
            && !matches!(connecting.peek(), Some(Err(_)))
        {
            return connecting.clone();
        }
        let connecting = connect().boxed().shared();
        *current = Some(runtime.bind(connecting.clone()));
        connecting
    }

    /// Gives it up, and returns it if this process has connected.
    pub(crate) fn take(&self) -> Option<(&'static Runtime, T)> {
        let connecting = self.0.lock().take()?;
        Some((connecting.runtime, connecting.here()?.peek()?.clone().ok()?))
    }
}
