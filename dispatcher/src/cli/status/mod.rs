//! `tds status`: queues, workers and domains, over all dispatchers.

pub(super) mod tables;

use std::time::Duration;

use tds_amqp::AskError;
use tds_observe::{OverviewReader, report::Overview};
use tds_wire::{DomainName, Name};

use super::{Globals, print_line};

/// This is long enough for a pool to change owner.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// What `tds status` and `tds top` look at.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this pool
    pub(super) pool: Option<Name>,
    /// Only this domain
    #[arg(long)]
    pub(super) domain: Option<DomainName>,
    /// Show the worker time and units of every domain
    #[arg(long)]
    pub(super) usage: bool,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Args {
    pub(super) async fn overview(
        &self,
        reader: &mut OverviewReader,
        patience: Duration,
    ) -> Result<Overview, AskError> {
        reader.status(self.pool.as_ref(), self.domain.as_ref(), self.usage, patience).await
    }

    pub(super) async fn look_once(
        &self,
        globals: &Globals,
        command: &str,
    ) -> anyhow::Result<Overview> {
        let mut reader = OverviewReader::new(globals.broker_urls()?, format!("tds {command}"));
        let overview = self.overview(&mut reader, PATIENCE).await?;
        reader.close().await;
        Ok(overview)
    }
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let overview = args.look_once(globals, "status").await?;
    let text = if args.json {
        serde_json::to_string(&overview)?
    } else {
        tables::lines(&overview, args.usage).join("\n")
    };
    print_line(text)
}
