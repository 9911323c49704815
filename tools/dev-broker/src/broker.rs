use std::ops::Deref;

use crate::{Endpoint, Options, PrivateBroker, Result, endpoint::variable};

/// Some RabbitMQ to work with: one that runs already, or a private one that ends with this value.
#[derive(Debug)]
pub struct Broker {
    endpoint: Endpoint,
    private: Option<PrivateBroker>,
}

impl Broker {
    /// Uses the broker at `TDS_BROKER` if that is set, and starts a private one otherwise.
    pub async fn start() -> Result<Self> {
        Self::use_or_start(variable("TDS_BROKER").as_deref()).await
    }

    /// Uses the broker at `url` if one is given, and starts a private one otherwise.
    pub async fn use_or_start(url: Option<&str>) -> Result<Self> {
        if let Some(url) = url {
            return Ok(Self { endpoint: Endpoint::new(url)?, private: None });
        }
        let private = PrivateBroker::start(Options::default()).await?;
        Ok(Self { endpoint: private.deref().clone(), private: Some(private) })
    }

    /// Whether the broker ends with this value.
    pub fn is_private(&self) -> bool {
        self.private.is_some()
    }
}

impl Deref for Broker {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}
