//! A `tds serve` process.

use std::{net::SocketAddr, ops::Deref, sync::Arc};

use anyhow::{Result, anyhow};
use tds_dev_broker::Port;

use super::{Program, Trial, wait_for};

/// It is killed when dropped.
pub struct Dispatcher {
    program: Arc<Program>,
    port: Port,
}

impl Dispatcher {
    /// Starts one with that TOML, and waits until it is ready.
    pub async fn start(trial: &Trial, config: &str) -> Result<Self> {
        let port = Port::reserve()?;
        let address = port.address().to_string();
        let program = trial.program(&["serve", "--listen", &address], config)?;
        let dispatcher = Self { program: trial.supervise(program), port };

        let http = tds_dev_broker::http_client().tls_certs_only([]).build()?;
        wait_for("the dispatcher to be ready", async || {
            let answer = http.get(format!("http://{address}/readyz")).send().await;
            Ok(answer.is_ok_and(|answer| answer.status().is_success()))
        })
        .await
        .map_err(|error| anyhow!("{error}{}", dispatcher.last_words()))?;
        Ok(dispatcher)
    }

    /// Where it serves HTTP.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }
}

impl Deref for Dispatcher {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}
