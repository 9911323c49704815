//! `tds cancel`

use tds_amqp::{self as amqp, AskError, Connection};
use tds_client::Client;
use tds_wire::{
    DomainName, Name,
    control::{Command, Whereabouts},
    report::PoolReport,
};

use super::{Globals, owner, print_line, submit::client_error};

#[derive(clap::Args)]
pub(crate) struct Args {
    pool: Name,
    /// Every task of the domain with this id is cancelled
    id: String,
    /// The tenant that submitted it
    #[arg(long)]
    domain: DomainName,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What the pool's owner knew of the id just before the cancel was sent.
#[derive(serde::Serialize)]
struct TaskState {
    /// Whether the cancel can still matter, if that is known.
    can_matter: Option<bool>,
    message: &'static str,
    state: &'static str,
}

const WAITING: TaskState = TaskState {
    state: "waiting",
    can_matter: Some(true),
    message: "The task was waiting. It is cancelled, unless it ends first.",
};
const WITH_SDK_WORKER: TaskState = TaskState {
    state: "running",
    can_matter: Some(true),
    message: "The task was running. It is cancelled and its worker is told to stop, unless it \
              ends first.",
};
const WITH_PLAIN_WORKER: TaskState = TaskState {
    state: "running",
    can_matter: Some(true),
    message: "The task was running. It is cancelled, unless it ends first, but its plain worker \
              cannot be told to stop.",
};
const PERHAPS_IN_BROKER: TaskState = TaskState {
    state: "unknown",
    can_matter: None,
    message: "The task may be in a backlog or a delay in the broker. If so, it is cancelled \
              when it is next read, and does not start.",
};
const NOTHING: TaskState = TaskState {
    state: "none",
    can_matter: Some(false),
    message: "Nothing to cancel: the domain has no unfinished task with this id. It is already \
              over, or was never submitted.",
};
const NOTHING_IN_PASSTHROUGH: TaskState = TaskState {
    state: "none",
    can_matter: Some(false),
    message: "Nothing to cancel: the domain has no waiting task with this id. It has already \
              gone to the passthrough queue, or was never submitted.",
};
const NO_ANSWER: TaskState = TaskState {
    state: "unknown",
    can_matter: None,
    message: "The cancel is sent. The pool's owner did not say where the task is, so only its result \
              will tell whether the cancel came in time.",
};
const NOT_ASKED: TaskState = TaskState {
    state: "unknown",
    can_matter: None,
    message: "The cancel is sent. This user may not ask the pool's owner directly, so the task's \
              result or `tds task show` will tell whether the cancel came in time.",
};

pub(super) async fn run(globals: &Globals, args: Args) -> anyhow::Result<()> {
    let connection = globals.connect("cancel").await?;
    let found = match look(&connection, &args).await {
        // A client's user may cancel, though it may not ask about the pool.
        Err(AskError::Broker(amqp::Error::AccessRefused(_))) => NOT_ASKED,
        Err(AskError::Unreadable(_)) => NO_ANSWER,
        other => other?,
    };
    connection.close().await;
    let client = Client::connect(globals.broker_urls()?, "cli").await?;
    client.domain(&args.domain)?.cancel(&args.pool, &args.id).await.map_err(client_error)?;
    client.close().await;

    print_line(if args.json { serde_json::to_string(&found)? } else { found.message.into() })
}

/// Asks in the order in which a task moves, so that it cannot slip between the two questions.
async fn look(connection: &Connection, args: &Args) -> Result<TaskState, AskError> {
    let (pool, domain) = (&args.pool, Some(&args.domain));
    let report: Box<PoolReport> = owner::ask(connection, Command::Status, pool, domain).await?;
    let found = owner::ask(connection, Command::Find(args.id.clone()), pool, domain).await;
    // An owner that goes away just now must not keep the cancel from being sent.
    let Ok(tasks) = found else { return Ok(NO_ANSWER) };
    Ok(match tasks {
        Whereabouts { with_plain_workers: 1.., .. } => WITH_PLAIN_WORKER,
        Whereabouts { with_sdk_workers: 1.., .. } => WITH_SDK_WORKER,
        Whereabouts { waiting: 1.., .. } => WAITING,
        _ if tasks.may_be_in_broker || report.status.unread > 0 => PERHAPS_IN_BROKER,
        _ if report.status.passthrough => NOTHING_IN_PASSTHROUGH,
        _ => NOTHING,
    })
}
