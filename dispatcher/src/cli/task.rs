//! `tds task`

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use tds_client::{BrokerError, Client, Error, TaskRef};
use tds_observe::words::counted;
use tds_wire::{
    DomainName, Name,
    lookup::{Answer, Question, Started, TaskInfo, TaskList, Which},
    record::Uid,
};

use super::{
    Globals, print_line, printable,
    submit::{Printer, client_error},
    table::{figure, or_none, table, text},
};

/// A pool has no owner for a few seconds after a crash.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Say where a task is, or how it ended. The exit status is 1 if it is unknown
    Show(One),
    /// Print the output of a task that was submitted with --keep-output
    Result {
        #[command(flatten)]
        task: One,
        /// Wait until the task is over
        #[arg(long)]
        wait: bool,
    },
    /// End a task's delay, or its wait for a retry
    Start(One),
    /// List the running tasks, and those next in line
    List {
        pool: Name,
        /// Only this tenant's. All of them takes an operator's permissions
        #[arg(long)]
        domain: Option<DomainName>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct One {
    pool: Name,
    /// It means the domain's newest task with this id
    id: String,
    /// The tenant that submitted it
    #[arg(long)]
    domain: DomainName,
    /// Pick another of the tasks with this id
    #[arg(long, value_parser = uid)]
    uid: Option<Uid>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn uid(text: &str) -> Result<Uid, &'static str> {
    Uid::parse(text).ok_or("a uid is 32 hexadecimal digits")
}

impl One {
    fn which(&self) -> Which {
        Which::from(&self.id).with_uid(self.uid)
    }

    /// It names where tds looked, since a misspelt pool or domain is the likeliest cause.
    fn unknown(&self) -> anyhow::Error {
        let Self { pool, domain, id, .. } = self;
        anyhow!("in the pool {pool} and the domain {domain}, {}", Error::Unknown(id.clone()))
    }

    fn of(&self, client: &Client) -> tds_client::Result<TaskRef<tds_client::Bytes>> {
        client.domain(&self.domain)?.task(&self.pool, self.which())
    }
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    let client = Client::builder(globals.broker_urls()?, "cli").timeout(PATIENCE).connect().await?;
    let outcome = match command {
        Command::Show(task) => show(globals, &client, &task).await,
        Command::Result { task, wait } => result(&client, &task, wait).await,
        Command::Start(task) => start(globals, &client, &task).await,
        Command::List { pool, domain, json } => list(globals, &client, &pool, domain, json).await,
    };
    client.close().await;
    outcome
}

async fn show(globals: &Globals, client: &Client, task: &One) -> anyhow::Result<()> {
    let answer = task.of(client).map_err(client_error)?.show().await;
    let answer = answer.map(|found| Answer::Task(found.map(Box::new)));
    let question = Question::Show(task.which());
    match or_as_operator(answer, globals, &task.pool, Some(&task.domain), question).await? {
        Answer::Task(Some(found)) if task.json => print_line(serde_json::to_string(&found)?),
        Answer::Task(Some(found)) => print_line(describe(&found)),
        _ => Err(task.unknown()),
    }
}

async fn result(client: &Client, task: &One, wait: bool) -> anyhow::Result<()> {
    let found = task.of(client).map_err(client_error)?;
    let finished = if wait { found.finished().await.map(Some) } else { found.try_finished().await };
    let Some(finished) = finished.map_err(client_error)? else {
        bail!("the task {:?} is not over: add --wait to wait for it", task.id);
    };
    if task.json || finished.is_completed() {
        Printer::new(task.json).result(&finished).await?;
    }
    ensure!(finished.is_completed(), Error::Task(finished.into()));
    Ok(())
}

async fn start(globals: &Globals, client: &Client, task: &One) -> anyhow::Result<()> {
    let answer = task.of(client).map_err(client_error)?.start().await;
    let answer = answer.map(|started| started.map_or(Answer::Task(None), Answer::Started));
    let question = Question::Start(task.which());
    let Answer::Started(started) =
        or_as_operator(answer, globals, &task.pool, Some(&task.domain), question).await?
    else {
        return Err(task.unknown());
    };
    let Started { was_delayed, task: found } = &started;
    match found.status() {
        _ if task.json => print_line(serde_json::to_string(&started)?)?,
        Some(_) => {}
        None if !was_delayed => {
            print_line(format!("It has no delay to end: it is {}.", found.state))?
        }
        None if found.state == TaskInfo::DELAYED => print_line(format!(
            "Its delay is ended. It joins its backlog when it leaves its delay tier, at {}.",
            or_none(found.due)
        ))?,
        None => print_line("Its delay is ended. It starts when its turn comes.")?,
    }
    ensure!(
        found.status().is_none(),
        "the task {:?} is over: it ended as {}",
        task.id,
        found.state
    );
    Ok(())
}

async fn list(
    globals: &Globals,
    client: &Client,
    pool: &Name,
    domain: Option<DomainName>,
    json: bool,
) -> anyhow::Result<()> {
    let answer = match &domain {
        Some(name) => {
            let answer = client.domain(name)?.list(pool).await.map(Answer::List);
            or_as_operator(answer, globals, pool, Some(name), Question::List).await?
        }
        None => as_operator(globals, pool, None, Question::List).await?,
    };
    let Answer::List(list) = answer else { bail!("the answer is no list") };
    if json {
        return print_line(serde_json::to_string(&list)?);
    }
    let TaskList { running, next } = &list;
    let rows = running.iter().chain(next).map(|task| {
        [
            text("ID", &task.id),
            text("DOMAIN", &task.domain),
            text("STATE", &task.state),
            figure("ATTEMPT", task.attempt),
            text("SINCE", or_none(task.started.or(task.due))),
            text("WAITS FOR", or_none(task.waits_for)),
            text("PROGRESS", or_none(task.progress.as_ref())),
        ]
    });
    match table(rows) {
        lines if lines.is_empty() => {
            print_line("No task is running or waiting. `tds status` counts delayed ones.")
        }
        lines => print_line(lines.join("\n")),
    }
}

/// An operator's user may not write to `tds.tasks`, and asks through `tds.commands` instead.
async fn or_as_operator(
    as_client: tds_client::Result<Answer>,
    globals: &Globals,
    pool: &Name,
    domain: Option<&DomainName>,
    question: Question,
) -> anyhow::Result<Answer> {
    let Err(refusal @ Error::Broker(BrokerError::AccessRefused(_))) = as_client else {
        return as_client.map_err(client_error);
    };
    as_operator(globals, pool, domain, question).await.map_err(|error| match error.downcast_ref() {
        Some(tds_amqp::AskError::Broker(BrokerError::AccessRefused(_))) => client_error(refusal),
        _ => error,
    })
}

async fn as_operator(
    globals: &Globals,
    pool: &Name,
    domain: Option<&DomainName>,
    question: Question,
) -> anyhow::Result<Answer> {
    let connection = globals.connect("task").await?;
    let answer = tds_operate::tasks::ask(&connection, pool, domain, question).await;
    connection.close().await;
    match answer? {
        Answer::Later(reason) | Answer::Refused(reason) => Err(anyhow!(reason)),
        answer => Ok(answer),
    }
}

fn describe(task: &TaskInfo) -> String {
    let about = |secs: f64| {
        let time = Duration::from_secs(secs.ceil() as u64);
        format!("in about {}", humantime::format_duration(time))
    };
    let lines = [
        ("id", Some(task.id.clone())),
        ("uid", Some(task.uid.to_string())),
        ("state", Some(task.state.clone())),
        ("waits for", task.waits_for.map(|it| it.to_string())),
        ("ahead", task.ahead.map(|it| format!("{} of its domain", counted(it, "task")))),
        ("starts", task.starts_in_secs.map(about)),
        ("attempt", (task.attempt > 0).then(|| task.attempt.to_string())),
        ("progress", task.progress.clone()),
        ("error", task.error.clone()),
        ("type", task.task_type.clone()),
        ("priority", Some(task.priority.to_string())),
        ("key", task.key.clone()),
        ("arrived", task.arrived.map(|it| it.to_string())),
        ("due", task.due.map(|it| it.to_string())),
        ("started", task.started.map(|it| it.to_string())),
        ("closed", task.closed.map(|it| it.to_string())),
        ("output", task.has_output.then(|| "kept: see `tds task result`".into())),
    ];
    let lines = lines.into_iter();
    let mut lines: Vec<_> =
        lines.filter_map(|(name, it)| Some(format!("{name:<11}{}", printable(&it?)))).collect();
    let history = table(task.history.iter().map(|attempt| {
        [
            figure("ATTEMPT", attempt.number),
            text("STARTED", attempt.started),
            text("ENDED", attempt.ended),
            text("WORKER", &attempt.worker),
            text("OUTCOME", &attempt.outcome),
            text("ERROR", attempt.error.lines().next().unwrap_or_default()),
        ]
    }));
    lines.extend((!history.is_empty()).then(String::new).into_iter().chain(history));
    lines.join("\n")
}
