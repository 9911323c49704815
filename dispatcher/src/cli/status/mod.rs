//! `tds status`: queues, workers and domains, over all dispatchers.

pub(super) mod tables;

use std::{
    io::{self, Write},
    time::Duration,
};

use tds_observe::{Surveyor, report::Overview};
use tds_wire::{Name, control::AskError};

use super::Globals;

/// Long enough for a pool to change owner.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// What `tds status` and `tds top` look at.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this pool
    pub(super) pool: Option<Name>,
    /// Only this domain
    #[arg(long)]
    pub(super) domain: Option<Name>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Args {
    pub(super) async fn overview(
        &self,
        surveyor: &mut Surveyor,
        patience: Duration,
    ) -> Result<Overview, AskError> {
        let mut overview =
            surveyor.overview(self.pool.as_ref(), self.domain.as_ref(), patience).await?;
        if let Some(only) = &self.domain {
            for pool in &mut overview.pools {
                pool.domains.retain(|domain| domain.domain == *only);
            }
        }
        Ok(overview)
    }

    pub(super) async fn look_once(
        &self,
        globals: &Globals,
        command: &str,
    ) -> anyhow::Result<Overview> {
        let mut surveyor = Surveyor::new(globals.broker_urls()?, format!("tds {command}"));
        let overview = self.overview(&mut surveyor, PATIENCE).await?;
        surveyor.close().await;
        Ok(overview)
    }
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let overview = args.look_once(globals, "status").await?;
    let text = if args.json {
        serde_json::to_string(&overview)?
    } else {
        tables::lines(&overview).join("\n")
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}
