use std::{
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tds_dev_broker::Port;
use tempfile::TempDir;

use super::{DEADLINE, Process, eventually};

/// A `tds serve`. Logs and signals are those of its [`Process`].
pub(crate) struct Dispatcher {
    process: Process,
    command: Command,
    port: Port,
    config: PathBuf,
    _directory: TempDir,
}

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) body: String,
}

impl Dispatcher {
    /// Adds `--listen` and, unless it has one, `--config` to a `tds serve` command and runs it.
    /// It does not wait for [`Self::ready`].
    pub(crate) fn spawn(mut serve: Command, config_text: &str) -> Self {
        let (port, directory) = (Port::reserve().unwrap(), tempfile::tempdir().unwrap());
        let config = directory.path().join("tds.toml");
        std::fs::write(&config, config_text).unwrap();
        serve.arg("--listen").arg(port.address().to_string());
        if !serve.get_args().any(|argument| argument == "--config") {
            serve.arg("--config").arg(&config);
        }
        let process = Process::spawn(&mut serve);
        Self { process, command: serve, port, config, _directory: directory }
    }

    /// Waits until `/readyz` answers 200.
    pub(crate) async fn ready(&mut self) {
        eventually("the dispatcher to be ready", async || {
            assert!(self.process.is_running(), "the dispatcher has ended");
            self.is_ready().await
        })
        .await;
    }

    pub(crate) async fn is_ready(&self) -> bool {
        http_get(&self.url("/readyz")).await.is_ok_and(|response| response.status == 200)
    }

    /// Waits until it has taken the pool, which readiness does not tell.
    pub(crate) async fn takes(&self, pool: &str) {
        self.wait_for_log_times(&format!("took the pool pool={pool}\n"), 1).await;
    }

    /// Starts an ended dispatcher again, with the same port and file and an empty log.
    pub(crate) async fn restart(&mut self) {
        assert!(!self.process.is_running(), "terminate or kill the dispatcher first");
        self.process = Process::spawn(&mut self.command);
        self.ready().await;
    }

    pub(crate) fn config_path(&self) -> &Path {
        &self.config
    }

    /// Replaces the configuration file in one step. It does not wait for the reload.
    pub(crate) fn rewrite_config(&self, text: &str) {
        let draft = self.config.with_extension("new");
        std::fs::write(&draft, text).unwrap();
        std::fs::rename(draft, &self.config).unwrap();
    }

    pub(crate) fn address(&self) -> String {
        self.port.address().to_string()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    pub(crate) async fn get(&self, path: &str) -> Response {
        http_get(&self.url(path)).await.unwrap()
    }
}

impl Deref for Dispatcher {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Dispatcher {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Response {
    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }
}

pub(crate) async fn http_get(url: &str) -> reqwest::Result<Response> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        tds_dev_broker::http_client().tls_certs_only([]).timeout(DEADLINE).build().unwrap()
    });
    let response = CLIENT.get(url).send().await?;
    let status = response.status().as_u16();
    Ok(Response { status, body: response.text().await? })
}
