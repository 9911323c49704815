//! What one signed-in user has: its ways to the broker, and its quotas.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use tds_amqp::Connection;
use tds_client::{Client, Operator};
use tds_observe::OverviewReader;
use tds_wire::BrokerUrls;
use tokio::{
    sync::{Mutex, OnceCell},
    time::timeout,
};

use crate::{
    problem::{Problem, Result},
    quota::{Cap, Quota, Taken},
};

const CONNECTION_NAME: &str = "tds HTTP API";
const CLIENT_NAME: &str = "http";
const TIME_TO_CONFIRM: Duration = Duration::from_secs(10);
/// It is less than the time that the server gives a request.
const TIME_TO_ANSWER: Duration = Duration::from_secs(50);
const LONGEST_OPERATION: Duration = Duration::from_mins(30);

pub(crate) struct Caps {
    submits: Cap,
    lookups: Cap,
    memory: Cap,
    operations: Cap,
}

pub(crate) struct Login {
    pub(crate) user: String,
    /// They have this user's name and password.
    urls: BrokerUrls,
    /// All the user's submits share it, and so are packed together.
    client: OnceCell<Client>,
    operator: OnceCell<Operator>,
    /// It keeps its connection, because a page asks for the status all the time.
    pub(crate) overviews: Mutex<OverviewReader>,
    pub(crate) submits: Quota,
    pub(crate) lookups: Quota,
    pub(crate) memory: Quota,
    pub(crate) operations: Quota,
}

impl Default for Caps {
    fn default() -> Self {
        Self {
            submits: Cap::new(2048, "submits and cancels under way"),
            lookups: Cap::new(1024, "look-ups and waits under way"),
            memory: Cap::new(256 << 20, "bytes of bodies under way"),
            operations: Cap::new(32, "operator's calls under way"),
        }
    }
}

impl Login {
    pub(crate) fn new(user: String, urls: BrokerUrls, caps: &Caps) -> Self {
        Self {
            user,
            client: OnceCell::new(),
            operator: OnceCell::new(),
            overviews: OverviewReader::new(urls.clone(), CONNECTION_NAME).into(),
            urls,
            submits: caps.submits.quota(),
            lookups: caps.lookups.quota(),
            memory: caps.memory.quota(),
            operations: caps.operations.quota(),
        }
    }

    pub(crate) async fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(&self.urls, CONNECTION_NAME).await?)
    }

    pub(crate) async fn client(&self) -> Result<&Client> {
        let connect =
            || Client::builder(&self.urls, CLIENT_NAME).timeout(TIME_TO_CONFIRM).connect();
        Ok(self.client.get_or_try_init(connect).await?)
    }

    /// It comes with the place of one operator's call, which the caller keeps until that is done.
    pub(crate) async fn operator(&self) -> Result<(&Operator, Taken)> {
        let call = self.operations.take(1)?;
        Ok((self.operator.get_or_try_init(|| Operator::connect(&self.urls)).await?, call))
    }

    /// Gives `operation` a connection of its own, as a command has. It runs to its end even if the
    /// caller goes away.
    pub(crate) async fn operate<T, F>(
        self: &Arc<Self>,
        operation: impl FnOnce(Connection) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let (login, taken) = (self.clone(), self.operations.take(1)?);
        let running = tokio::spawn(async move {
            let _taken = taken;
            let connection = login.connect().await?;
            let outcome = timeout(LONGEST_OPERATION, operation(connection.clone())).await;
            connection.close().await;
            outcome.map_err(Problem::unavailable)?
        });
        timeout(TIME_TO_ANSWER, running).await.map_err(|_| {
            let reason = format!("it is not done after {TIME_TO_ANSWER:?}, and goes on");
            Problem::new(StatusCode::GATEWAY_TIMEOUT, reason)
        })??
    }
}
