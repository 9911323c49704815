//! Notices that no result will come, because the domain's `clients` leave out this one.

use std::time::Duration;

use anyhow::anyhow;
use tds_config::{Clients, read_description};
use tds_wire::{
    control::{Command, ShownSettings},
    topology,
};

use super::Args;
use crate::cli::{Globals, owner};

/// Most results come sooner, and then nobody needs asking.
const ASK_AFTER: Duration = Duration::from_secs(2);

/// Ends only if the pool's owner says so. A user who may not ask it keeps waiting.
pub(super) async fn of_client(globals: &Globals, args: &Args) -> anyhow::Error {
    tokio::time::sleep(ASK_AFTER).await;
    let queue = topology::results(&args.client, None);
    match ask_for_clients(globals, args).await {
        Some(clients) if !clients.allow(&args.domain, &queue) => anyhow!(
            "the tasks are rejected and get no result: the domain's clients are {:?}, so name one \
             of them with --client",
            clients.list().unwrap_or_default()
        ),
        _ => std::future::pending().await,
    }
}

async fn ask_for_clients(globals: &Globals, args: &Args) -> Option<Clients> {
    let connection = globals.connect("submit").await.ok()?;
    let settings =
        owner::ask(&connection, Command::ShowConfig, &args.pool, Some(&args.domain)).await;
    connection.close().await;
    let ShownSettings(shown) = settings.ok()?;
    Some(read_description(&shown).each_domain.clients.clone())
}
