//! `tds cancel`

use tds_client::Client;
use tds_wire::{
    Name, amqp,
    control::{AskError, Command},
};

use super::{Globals, owner, submit::client_error};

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
    match owner::ask(&connection, Command::Status, &args.pool, Some(&args.domain)).await {
        // A user confined to its domain may cancel, though it may not ask about the pool.
        Ok(_) | Err(AskError::Broker(amqp::Error::AccessRefused(_))) => connection.close().await,
        Err(error) => return Err(error.into()),
    }
    let client = Client::connect(globals.broker_urls()?, "cli").await?;
    client.domain(&args.domain)?.cancel(&args.pool, &args.id).await.map_err(client_error)?;
    client.close().await;
    Ok(())
}
