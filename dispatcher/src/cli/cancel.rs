//! `tds cancel`

use std::time::Duration;

use tds_client::Client;
use tds_wire::{
    Name, amqp,
    control::{AskError, Command, Console},
};
use tokio::time::{Instant, sleep};

use super::{Globals, submit::client_error};

/// A pool comes to exist a moment after its first task was confirmed.
const NEW_POOL_PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    pool: Name,
    /// Every task of the domain with this id is cancelled
    id: String,
    /// The tenant that submitted it
    #[arg(long)]
    domain: Name,
}

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let connection = globals.connect("cancel").await?;
    match require_pool(&connection, &args).await {
        // A user confined to its domain may cancel, though it may not ask about the pool.
        Ok(()) | Err(AskError::Broker(amqp::Error::AccessRefused(_))) => connection.close().await,
        Err(error) => return Err(error.into()),
    }
    let client = Client::connect(globals.broker_urls()?, "cli").await?;
    client.domain(&args.domain)?.cancel(&args.pool, &args.id).await.map_err(client_error)?;
    client.close().await;
    Ok(())
}

async fn require_pool(connection: &amqp::Connection, args: &Args) -> Result<(), AskError> {
    let mut console = Console::open(connection).await?;
    let give_up = Instant::now() + NEW_POOL_PATIENCE;
    loop {
        match console.ask_owner(Command::Status, &args.pool, Some(&args.domain)).await {
            Err(AskError::NoSuchPool(_)) if Instant::now() < give_up => {
                sleep(Duration::from_millis(200)).await;
            }
            answer => return answer.map(drop),
        }
    }
}
