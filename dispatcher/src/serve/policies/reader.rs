//! Choosing how to find out about policies: from the management API if it answers, else by probe.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tds_amqp as amqp;
use tds_management::Management;
use tds_wire::secret::{Rotating, Source};
use tokio::time::{Instant, timeout};
use url::Url;

use super::{
    findings::Findings,
    listing,
    probe::{self, Probe},
};
use crate::serve::{Process, connections::BrokerConnections};

/// The value of `TDS_BROKER_MANAGEMENT` that keeps a dispatcher from looking for the API.
const NO_API: &str = "none";
const READ_EVERY: Duration = Duration::from_secs(1);
/// With thousands of queues, reading takes no more than this part of the time.
const READING_SHARE: u32 = 20;
const READ_DEADLINE: Duration = Duration::from_secs(10);
/// What the API has said holds for this long after it has stopped answering.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
/// The broker logs each refused login.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(120);

/// The management API's URL, as the operator has given it.
pub(crate) struct ApiAddress(Option<Arc<Rotating<Address>>>);

#[derive(Clone, PartialEq)]
enum Address {
    Guessed,
    Given(String),
    None,
}

impl ApiAddress {
    pub(crate) const GUESSED: Self = Self(None);

    pub(crate) fn from_environment() -> anyhow::Result<Self> {
        let Some(source) = Source::of_variable("TDS_BROKER_MANAGEMENT") else {
            return Ok(Self::GUESSED);
        };
        let address = Rotating::new(source, Address::parse);
        let address = Arc::new(address.context("cannot use TDS_BROKER_MANAGEMENT")?);
        if address.can_rotate() {
            crate::rotation::follow(address.clone(), |it| it.renew(Address::parse));
        }
        Ok(Self(Some(address)))
    }

    fn current(&self) -> Address {
        self.0.as_ref().map_or(Address::Guessed, |address| address.current())
    }
}

impl Address {
    fn parse(text: &str) -> tds_management::Result<Self> {
        match text {
            NO_API => Ok(Self::None),
            url => tds_management::parse_url(url).map(|_| Self::Given(url.into())),
        }
    }
}

pub(super) struct PolicyReader<'a> {
    process: &'a Process,
    broker: &'a BrokerConnections,
    /// A queue that only this broker has.
    control_queue: &'a str,
    /// Only while it answers, so that whatever takes its port next is recognised first.
    api: Option<Management>,
    /// What `api` is made of, with the broker's URL. Either may be rotated.
    login: (Address, Url),
    next_try: Instant,
    trusted_until: Instant,
    /// The size of the cluster, and when to ask for it again.
    nodes: (usize, Instant),
    probe: Option<Probe>,
    has_probed: bool,
    /// How long to wait before the next look.
    pub(super) pause: Duration,
}

impl<'a> PolicyReader<'a> {
    pub(super) fn new(
        process: &'a Process,
        broker: &'a BrokerConnections,
        control_queue: &'a str,
    ) -> Self {
        let (now, pause) = (Instant::now(), READ_EVERY);
        Self {
            process,
            broker,
            control_queue,
            api: None,
            login: (process.policies.address.current(), broker.consuming.secret_url()),
            next_try: now,
            trusted_until: now,
            nodes: (0, now),
            probe: None,
            has_probed: false,
            pause,
        }
    }

    /// `None` if the last findings have to do.
    pub(super) async fn look(&mut self) -> amqp::Result<Option<Findings>> {
        let began = Instant::now();
        let login = (self.process.policies.address.current(), self.broker.consuming.secret_url());
        if login != self.login {
            (self.login, self.api, self.next_try) = (login, None, began);
        }
        if began >= self.next_try {
            let read = timeout(READ_DEADLINE, self.read()).await;
            match read.context("the management API does not answer").flatten() {
                Ok(findings) => {
                    self.pause = READ_EVERY.max(READING_SHARE * began.elapsed()).min(TRUSTED_FOR);
                    self.trusted_until = Instant::now() + self.pause + TRUSTED_FOR;
                    if self.probe.take().is_some() {
                        self.process.policies.remove_probe(self.broker).await;
                    }
                    return Ok(Some(findings));
                }
                Err(_) if Instant::now() < self.trusted_until => return Ok(None),
                Err(cause) if !self.has_probed => {
                    tracing::info!(%cause, "cannot read the broker's policies, so probing for them");
                }
                Err(_) => {}
            }
            self.next_try = Instant::now() + ASK_AGAIN_AFTER;
        }
        (self.pause, self.has_probed) = (probe::PERIOD, true);
        let mut probe = match self.probe.take() {
            Some(probe) => probe,
            None => Probe::open(self.broker, self.process.policies.probe_id).await?,
        };
        let findings = probe.round().await?;
        self.probe = Some(probe);
        Ok(Some(findings))
    }

    async fn read(&mut self) -> anyhow::Result<Findings> {
        let connection = &self.broker.consuming;
        let (address, broker_url) = &self.login;
        let given = match address {
            Address::Guessed if tds_management::is_safe_to_guess(broker_url) => None,
            Address::Guessed => {
                anyhow::bail!("TDS_BROKER_MANAGEMENT is not set, and AMQP is on an unusual port")
            }
            Address::Given(url) => Some(url.as_str()),
            Address::None => anyhow::bail!("TDS_BROKER_MANAGEMENT is {NO_API}"),
        };
        let api = match self.api.take() {
            Some(api) => api,
            None => {
                let api = Management::of(broker_url, given)?;
                api.recognise().await?;
                api
            }
        };
        if Instant::now() >= self.nodes.1 {
            let nodes = listing::count_nodes(&api, connection.vhost()).await;
            self.nodes = (nodes, Instant::now() + ASK_AGAIN_AFTER);
        }
        let config = self.process.config.borrow().clone();
        let findings =
            listing::read(&api, connection, self.control_queue, self.nodes.0, &config).await?;
        self.api = Some(api);
        Ok(findings)
    }
}
