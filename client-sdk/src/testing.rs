//! A real broker and dispatcher for an application's tests.
//!
//! ```no_run
//! use tds_client::{Client, testing::DevServer};
//!
//! # async fn example() -> Result<(), tds_client::Error> {
//! let client = Client::connect(DevServer::shared().url(), "test").await?;
//! # Ok(()) }
//! ```
//!
//! It runs `tds dev`, so it needs the `tds` command: at `TDS_BIN`, or else on `PATH`.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStderr, Command, Stdio},
    sync::OnceLock,
    thread,
};

/// A running `tds dev`, on free ports. It ends when it is dropped, or however this process ends.
///
/// Starting one blocks for some seconds. `TDS_BROKER` and `TDS_CONFIG` have no effect on it.
#[derive(Debug)]
pub struct DevServer {
    process: Child,
    url: String,
    page: String,
}

/// The settings of a [`DevServer`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DevServerBuilder {
    program: Option<PathBuf>,
    config: Option<PathBuf>,
    folder: Option<PathBuf>,
}

impl DevServer {
    /// The one that all tests of this process share, with the default configuration.
    ///
    /// # Panics
    ///
    /// If it cannot be started.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<io::Result<DevServer>> = OnceLock::new();
        let started = SHARED.get_or_init(|| Self::builder().start());
        started.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    /// For one that nobody shares, or that has a configuration.
    pub fn builder() -> DevServerBuilder {
        DevServerBuilder::default()
    }

    /// The broker's URL, for clients and workers.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The URL of the web page, under which the HTTP API also is. It ends with a slash.
    pub fn page(&self) -> &str {
        &self.page
    }
}

impl Drop for DevServer {
    fn drop(&mut self) {
        // `wait` closes its standard input first, which is the signal.
        let _ = self.process.wait();
    }
}

impl DevServerBuilder {
    /// The dispatcher's configuration file.
    pub fn config(self, file: impl Into<PathBuf>) -> Self {
        Self { config: Some(file.into()), ..self }
    }

    /// Keeps the data in that folder, for a later server to find.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// The `tds` to run, in place of the one at `TDS_BIN` or on `PATH`.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// Returns once the dispatcher is ready.
    pub fn start(self) -> io::Result<DevServer> {
        let mut process = self.spawn()?;
        let (stdout, stderr) = (process.stdout.take(), process.stderr.take());
        let last_words = thread::spawn(|| stderr.and_then(pass_on).unwrap_or_default());
        let mut lines = stdout.into_iter().flat_map(|it| BufReader::new(it).lines());
        let (url, page) = (lines.next().transpose()?, lines.next().transpose()?);
        match url.zip(page.as_deref().and_then(|line| line.strip_prefix("Web page: "))) {
            Some((url, page)) => Ok(DevServer { process, url, page: page.to_owned() }),
            None => {
                let (status, reason) = (process.wait()?, last_words.join().unwrap_or_default());
                Err(io::Error::other(format!("tds dev did not start ({status}): {reason}")))
            }
        }
    }

    fn spawn(self) -> io::Result<Child> {
        let named = || env::var_os("TDS_BIN").filter(|it| !it.is_empty()).map(PathBuf::from);
        let program = self.program.or_else(named).unwrap_or_else(|| "tds".into());
        let mut tds = Command::new(&program);
        tds.args(["dev", "--port", "0", "--listen", "127.0.0.1:0", "--end-with-stdin"]);
        if let Some(config) = self.config {
            tds.arg("--config").arg(config);
        }
        tds.arg("--").args(self.folder).env_remove("TDS_CONFIG");
        tds.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        tds.spawn().map_err(|error| {
            let remedy = "install the tds command, or set TDS_BIN to its path";
            io::Error::new(error.kind(), format!("cannot run {program:?}: {error}; {remedy}"))
        })
    }
}

/// Copies the log to standard error, past the capture of tests, and returns its last line.
fn pass_on(log: ChildStderr) -> Option<String> {
    BufReader::new(log).lines().map_while(Result::ok).fold(None, |_, line| {
        let _ = writeln!(io::stderr(), "{line}");
        Some(line)
    })
}
