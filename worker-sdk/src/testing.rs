//! Trying handlers with no broker.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tds_wire::{Name, record::Assignment, typed};

use crate::{Context, Failure, Hold, Output, Priority, Reply, Task, Uid, Worker, reply::Checked};

/// For tests of handlers.
impl Context {
    /// The first attempt of a task of the domain `test`. Pass it to a handler, or to
    /// [`Worker::test`].
    pub fn for_test() -> Self {
        let (uid, domain) = (Uid::random(), "test".into());
        let assignment = Assignment { uid, domain, attempt: 1, ..Assignment::default() };
        let pool = Name::new("test").expect("a valid name");
        Self::new(pool, assignment, Arc::default(), Arc::default())
    }

    /// Sets [`Self::id`].
    pub fn with_id(mut self, id: &str) -> Self {
        self.assignment.id = id.into();
        self
    }

    /// Sets [`Self::domain`].
    pub fn with_domain(mut self, domain: &str) -> Self {
        self.assignment.domain = domain.into();
        self
    }

    /// Sets [`Self::attempt`].
    pub fn with_attempt(mut self, attempt: u32) -> Self {
        self.assignment.attempt = attempt;
        self
    }

    /// Sets [`Self::priority`].
    pub fn with_priority(mut self, priority: Priority) -> Self {
        self.assignment.set_priority(priority);
        self
    }

    /// Sets [`Self::user`].
    pub fn with_user(mut self, user: &str) -> Self {
        self.assignment.user = user.into();
        self
    }

    /// Sets [`Self::task_type`].
    pub fn with_task_type(mut self, task_type: &str) -> Self {
        Arc::make_mut(&mut self.submitted).properties.kind = Some(task_type.into());
        self
    }

    /// Adds a [`Self::header`].
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        Arc::make_mut(&mut self.submitted).properties.headers.set_text(name, value);
        self
    }

    /// Sets [`Self::key`].
    pub fn with_key(mut self, key: &str) -> Self {
        Arc::make_mut(&mut self.submitted).options.key = Some(key.into());
        self
    }

    /// Sets [`Self::cost`].
    pub fn with_cost(mut self, units: f64) -> Self {
        Arc::make_mut(&mut self.submitted).options.cost = Some(units);
        self
    }

    /// Sets [`Self::is_at_most_once`].
    pub fn with_at_most_once(mut self) -> Self {
        Arc::make_mut(&mut self.submitted).options.at_most_once = Some(true);
        self
    }

    /// Sets [`Self::checkpoint`].
    pub fn with_checkpoint(mut self, checkpoint: impl Into<Bytes>) -> Self {
        self.assignment.checkpoint = checkpoint.into();
        self
    }

    /// What this context or a clone last gave to [`Self::save_checkpoint`].
    pub fn saved_checkpoint(&self) -> Option<Bytes> {
        self.shared.progress().checkpoint
    }

    /// What this context or a clone last gave to [`Self::report_progress`].
    pub fn reported_progress(&self) -> Option<String> {
        Some(self.shared.progress().text).filter(|text| !text.is_empty())
    }

    /// What this context or a clone last gave to [`Self::report_cost`].
    pub fn reported_cost(&self) -> Option<f64> {
        self.shared.cost()
    }

    /// The longest hold of each kind that was asked for with this context or a clone. After
    /// [`Worker::test`] it includes that of the handler's failure.
    pub fn holds(&self) -> Vec<(Hold, Duration)> {
        self.shared.holds()
    }

    /// Makes [`Self::cancelled`] return, here and in every clone. tds is not told.
    pub fn cancel_for_test(&self) {
        self.shared.stop();
    }
}

/// For tests of handlers.
impl Worker {
    /// Runs one attempt as [`Self::run`] would, with no broker: the task is written as JSON, its
    /// handler is picked, a panic is caught, and the output is read back.
    ///
    /// ```
    /// use tds_worker::{Context, Failure, FailureKind, Task, Worker};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Divide(u32, u32);
    ///
    /// impl Task for Divide {
    ///     const POOL: &str = "maths";
    ///     type Output = u32;
    /// }
    ///
    /// async fn divide(Divide(a, b): Divide, _cx: Context) -> Result<u32, Failure> {
    ///     a.checked_div(b).ok_or_else(|| Failure::permanent("division by zero"))
    /// }
    ///
    /// # #[tokio::main] async fn main() {
    /// let worker = Worker::new("amqp://unused").handle(divide);
    /// assert_eq!(worker.test(&Divide(6, 3), Context::for_test()).await, Ok(2));
    /// let failure = worker.test(&Divide(6, 0), Context::for_test()).await.unwrap_err();
    /// assert_eq!(failure.kind(), FailureKind::Permanent);
    /// # }
    /// ```
    pub async fn test<T: Task>(&self, task: &T, mut cx: Context) -> Result<T::Output, Failure> {
        let properties = &mut Arc::make_mut(&mut cx.submitted).properties;
        properties.kind = T::TYPE.map(Into::into);
        properties.content_type = Some(typed::JSON.into());
        let input = serde_json::to_vec(task).map_err(Failure::permanent)?;
        let output = self.test_raw(T::POOL, input, cx).await?;
        typed::from_json(&output.body).map_err(Failure::permanent)
    }

    /// Like [`Self::test`], with the input and output as bytes.
    pub async fn test_raw(
        &self,
        pool: &str,
        input: impl Into<Bytes>,
        cx: Context,
    ) -> Result<Output, Failure> {
        Ok(self.test_reply(pool, input, cx).await?.output)
    }

    /// Like [`Self::test_raw`], with the output's properties and headers.
    pub async fn test_reply(
        &self,
        pool: &str,
        input: impl Into<Bytes>,
        mut cx: Context,
    ) -> Result<Reply, Failure> {
        if let Some(mistake) = &self.mistake {
            return Err(Failure::permanent(mistake));
        }
        let Some(handlers) = self.pools.iter().find(|handlers| handlers.pool.as_str() == pool)
        else {
            return Err(Failure::permanent(format!(
                "the worker has no handler in the pool {pool}"
            )));
        };
        cx.pool = handlers.pool.clone();
        let attempt = cx.shared.clone();
        handlers.call(input.into(), cx, &attempt, self.grace).await.map(Checked::into_reply)
    }
}
