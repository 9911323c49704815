//! `tds schedule`: store, list, delete and run schedules.

use clap::ArgGroup;
use serde_json::{Map, Value, json};
use tds_client::{ListedSchedule, ScheduleDefinition, ScheduleFilter};
use tds_config::ScheduleName;
use tds_wire::{DomainName, Name};

use super::{
    Globals, print_line, printable,
    stored::{LineNumbers, Lines, connect, print_lines, wrong_call},
    table::{figure, or_none, table, text},
};

const EXAMPLE_LINE: &str =
    r#"{"name": "digest", "pool": "mail", "domain": "acme", "cron": "0 7 * * *"}"#;
/// `list` prints these beside a schedule's own keys, and `set` passes over them.
const LISTED_KEYS: [&str; 6] = ["source", "next", "last", "result", "skipped", "problem"];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Store a schedule, or read schedules as JSON Lines from standard input
    Set(Box<Set>),
    /// Print the schedules, with their next and last ticks
    List {
        name: Option<ScheduleName>,
        #[command(flatten)]
        place: Place,
        /// Print the JSON Lines that `tds schedule set` reads
        #[arg(long)]
        json: bool,
    },
    /// Remove a stored schedule. Its tasks run on
    Delete(One),
    /// Submit a schedule's task now
    Run(One),
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("timing").args(["cron", "every"]).requires("name")))]
#[command(group(ArgGroup::new("keys").multiple(true).requires("name").args([
    "pool", "domain", "timezone", "kind", "content_type", "priority", "header", "overlap",
])))]
pub(super) struct Set {
    /// It replaces the domain's schedule of this name. Without it, each line of standard input is like
    /// {"name": "digest", "pool": "mail", "domain": "acme", "cron": "0 7 * * *"}
    #[arg(requires_all = ["pool", "domain", "timing"])]
    name: Option<ScheduleName>,
    /// The input of its tasks
    body: Option<String>,
    /// The pool of its tasks
    #[arg(long)]
    pool: Option<Name>,
    /// The domain of its tasks
    #[arg(long)]
    domain: Option<DomainName>,
    /// Five fields, or six with seconds first, such as "0 7 * * MON-FRI"
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,
    /// A whole number of seconds, such as 10m
    #[arg(long, value_name = "TIME")]
    every: Option<String>,
    /// The zone of --cron, such as Europe/Lisbon [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// The type of its tasks
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// [default: application/json if the input is JSON]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// high, default or low
    #[arg(long)]
    priority: Option<String>,
    /// A header of its tasks, such as tds-cost=5. It may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    header: Vec<String>,
    /// What a tick does while the last one's task is unfinished: skip or allow [default: skip]
    #[arg(long)]
    overlap: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct One {
    name: ScheduleName,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub(super) struct Place {
    /// Only in this pool
    #[arg(long)]
    pool: Option<Name>,
    /// Only of this domain
    #[arg(long)]
    domain: Option<DomainName>,
}

impl Place {
    fn filter(&self, name: Option<&ScheduleName>) -> ScheduleFilter {
        ScheduleFilter {
            name: name.map(ToString::to_string),
            pool: self.pool.as_ref().map(ToString::to_string),
            domain: self.domain.as_ref().map(ToString::to_string),
        }
    }
}

pub(super) async fn run(globals: &Globals, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Set(args) => set(globals, *args).await,
        Command::List { name, place, json } => {
            let schedules =
                connect(globals).await?.list_schedules(&place.filter(name.as_ref())).await?;
            list(&schedules, json)
        }
        Command::Delete(One { name, place }) => {
            connect(globals).await?.delete_schedule(place.filter(Some(&name))).await?;
            print_line(printable(&format!("deleted the schedule {name}")))
        }
        Command::Run(One { name, place }) => {
            connect(globals).await?.run_schedule(place.filter(Some(&name))).await?;
            print_line(printable(&format!("submitted a task of the schedule {name}")))
        }
    }
}

impl Set {
    /// `None` if standard input has the schedules.
    fn definition(self) -> anyhow::Result<Option<ScheduleDefinition>> {
        let (Some(name), Some(pool), Some(domain)) = (self.name, self.pool, self.domain) else {
            return Ok(None);
        };
        let mut headers = Map::new();
        for header in &self.header {
            let (name, value) = (header.split_once('='))
                .ok_or_else(|| wrong_call("--header must be NAME=VALUE, as in tds-cost=5"))?;
            headers.insert(name.into(), value.into());
        }
        let keys = [
            ("cron", self.cron),
            ("every", self.every),
            ("timezone", self.timezone),
            ("body", self.body),
            ("type", self.kind),
            ("content_type", self.content_type),
            ("priority", self.priority),
            ("overlap", self.overlap),
        ];
        let definition = ScheduleDefinition::new(&name, &pool, &domain).with("headers", headers);
        Ok(Some(keys.into_iter().fold(definition, |it, (key, value)| it.with(key, value))))
    }
}

async fn set(globals: &Globals, args: Set) -> anyhow::Result<()> {
    let json = args.json;
    let Lines { mut values, numbers } = match args.definition()? {
        Some(only) => Lines { values: vec![only], numbers: LineNumbers::default() },
        None => Lines::<ScheduleDefinition>::read(EXAMPLE_LINE).await?,
    };
    values.iter_mut().for_each(|it| it.keys.retain(|key, _| !LISTED_KEYS.contains(&key.as_str())));
    let given = values.len();
    numbers.report(connect(globals).await?.set_schedules(values).await, given, "schedule", json)
}

fn list(schedules: &[ListedSchedule], json: bool) -> anyhow::Result<()> {
    let source = |it: &ListedSchedule| if it.is_stored { "stored" } else { "file" };
    if json {
        return print_lines(schedules.iter().map(|it| {
            let mut line = json!(it.definition);
            let values: [Value; 6] = [
                json!(source(it)),
                json!(it.next),
                json!(it.last),
                json!(it.result),
                json!(it.skipped),
                json!(it.problem),
            ];
            LISTED_KEYS.into_iter().zip(values).for_each(|(key, value)| line[key] = value);
            line.to_string()
        }));
    }
    if schedules.is_empty() {
        eprintln!("no schedules");
    }
    print_lines(table(schedules.iter().map(|it| {
        let ScheduleDefinition { name, pool, domain, keys } = &it.definition;
        let key = |key: &str| keys.get(key).and_then(Value::as_str);
        let when = match (key("cron"), key("every")) {
            (Some(cron), _) => format!("{cron} ({})", key("timezone").unwrap_or("UTC")),
            (None, period) => format!("every {}", or_none(period)),
        };
        [
            text("NAME", name),
            text("DOMAIN", domain),
            text("POOL", pool),
            text("WHEN", when),
            text("FROM", source(it)),
            text("NEXT", or_none(it.next.as_ref())),
            text("LAST", or_none(it.last.as_ref())),
            figure("SKIPPED", it.skipped),
            text("RESULT", or_none(it.problem.as_ref().or(it.result.as_ref()))),
        ]
    })))
}
