//! The options of `tds submit`, and the task that they describe.

use std::{
    ffi::OsString,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use clap::{Arg, ArgAction, ArgMatches, Command};
use tds_client::{Bytes, Priority, Request};
use tds_config::parse_duration;
use tds_wire::{ClientName, DomainName, Name, TaskOptions, options::FieldValue, typed};

use crate::cli::duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    pub(super) pool: Name,
    /// The input of one task. Without it, each line of standard input is the JSON input of a task
    pub(super) body: Option<OsString>,
    /// The tenant to submit for
    #[arg(long)]
    pub(super) domain: DomainName,
    /// The task's id. Tasks from standard input all get it [default: unique to each task]
    #[arg(long)]
    id: Option<String>,
    /// Print the outputs, in order, in place of the ids, and fail unless every task completes
    #[arg(long)]
    pub(super) wait: bool,
    /// Print one JSON object for each task
    #[arg(long)]
    pub(super) json: bool,
    /// Take all of standard input as the input of one task
    #[arg(long, conflicts_with = "body")]
    pub(super) raw: bool,
    /// high, default or low, among the domain's own tasks
    #[arg(long, default_value = "default")]
    priority: Priority,
    /// The task type, which picks the handler in a worker
    #[arg(long = "type", value_name = "TYPE")]
    task_type: Option<String>,
    #[command(flatten)]
    options: OptionFlags,
    /// A header for the worker; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// The media type of the input [default: application/json for JSON Lines]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// How the input is compressed or encoded, such as gzip
    #[arg(long, value_name = "ENCODING")]
    content_encoding: Option<String>,
    /// Names the result queue of --wait: tds.results.NAME.RANDOM
    #[arg(long, value_name = "NAME", default_value = "cli")]
    pub(super) client: ClientName,
    /// Fail once the broker has confirmed nothing for this long
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = duration)]
    pub(super) submit_timeout: Duration,
}

impl Args {
    pub(super) fn request(&self, body: Bytes) -> Request<Bytes> {
        let is_json_lines = self.body.is_none() && !self.raw;
        let content_type = self.content_type.as_deref().or(is_json_lines.then_some(typed::JSON));
        let mut request = Request::raw(&self.pool, body).priority(self.priority);
        request = self.id.iter().fold(request, Request::id);
        request = self.task_type.iter().fold(request, Request::task_type);
        request = content_type.into_iter().fold(request, Request::content_type);
        request = self.content_encoding.iter().fold(request, Request::content_encoding);
        request = request.options(self.options.0.clone());
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }
}

/// One flag for each field of [`TaskOptions`].
struct OptionFlags(TaskOptions);

impl clap::Args for OptionFlags {
    fn augment_args(command: Command) -> Command {
        command.args(TaskOptions::default().fields().map(|field| {
            let flag = Arg::new(field.name).long(field.name.replace('_', "-"));
            let help = field.help.trim().trim_end_matches('.');
            let (flag, example) = match field.value {
                FieldValue::Flag(_) => return flag.help(help).action(ArgAction::SetTrue),
                FieldValue::Number(_) => {
                    (flag.value_name("NUMBER").value_parser(clap::value_parser!(f64)), "1500")
                }
                FieldValue::Text(_) => (flag.value_name("TEXT"), "a document or a host"),
                FieldValue::Duration(_) => {
                    (flag.value_name("DURATION").value_parser(parse_delay), "90s or 2h")
                }
                FieldValue::SystemTime(_) => (
                    flag.value_name("TIME").value_parser(parse_time),
                    "2030-01-31T09:00:00Z, or 10m for a duration from now",
                ),
            };
            flag.help(format!("{help}, such as {example}")).allow_hyphen_values(true)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for OptionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut options = TaskOptions::default();
        for field in options.fields() {
            match field.value {
                FieldValue::Duration(value) => *value = matches.get_one(field.name).copied(),
                FieldValue::SystemTime(value) => *value = matches.get_one(field.name).copied(),
                FieldValue::Number(value) => *value = matches.get_one(field.name).copied(),
                FieldValue::Text(value) => *value = matches.get_one(field.name).cloned(),
                FieldValue::Flag(value) => *value = matches.get_flag(field.name).then_some(true),
            }
        }
        Ok(Self(options))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text)
        .ok_or("write a duration from 0s to 366 days, with its unit: 500ms, 90s, 2h")
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let time = match (parse_duration(text), text.parse::<jiff::Timestamp>()) {
        (Some(from_now), _) => SystemTime::now().checked_add(from_now),
        (_, Ok(time)) => {
            Duration::try_from(time.as_duration()).ok().map(|since| UNIX_EPOCH + since)
        }
        _ => None,
    };
    time.ok_or(
        "write a time after 1970 with its zone, such as 2030-01-31T09:00:00Z, or a duration from \
         now, such as 10m",
    )
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write NAME=VALUE"),
    }
}
