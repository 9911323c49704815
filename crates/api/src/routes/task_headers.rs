//! The HTTP headers of a submit, and what they make of the task.
//!
//! Only those named here reach it. Any other may be a credential, of the caller's or of a proxy's.

use std::time::{SystemTime, UNIX_EPOCH};

use axum::http::{HeaderMap, StatusCode};
use tds_client::Request;
use tds_wire::{Headers, Priority, TaskOptions, header::RESERVED_PREFIX, options::FieldValue};
use utoipa::{
    IntoParams,
    openapi::{
        ObjectBuilder, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
        schema::SchemaType,
    },
};

use crate::{
    extract::header_text,
    names,
    problem::{Problem, Result},
};

const ID: &str = "tds-id";
const TYPE: &str = "tds-type";
const PRIORITY: &str = "tds-priority";
/// `tds-header-NAME` gives the task the header `NAME`.
const OWN_PREFIX: &str = "tds-header-";
/// The end of the year 9999.
const LATEST_TIME_MS: u64 = 253_402_300_799_999;

#[derive(Default)]
pub(crate) struct TaskHeaders {
    id: Option<String>,
    task_type: Option<String>,
    priority: Option<Priority>,
    content_type: Option<String>,
    content_encoding: Option<String>,
    options: TaskOptions,
    own: Vec<(String, String)>,
}

impl TaskHeaders {
    pub(crate) fn read(headers: &HeaderMap) -> Result<Self> {
        let (mut task, mut options) = (Self::default(), Headers::default());
        for (name, value) in headers {
            let (name, text) = (name.as_str(), || header_text(value));
            if name.starts_with(RESERVED_PREFIX) && headers.get_all(name).iter().count() > 1 {
                return Err(Problem::invalid(format!("the header {name} is given twice")));
            }
            match name {
                ID => task.id = Some(text()),
                TYPE => task.task_type = Some(text()),
                PRIORITY => task.priority = Some(read_priority(&text())?),
                "content-type" => task.content_type = Some(text()),
                "content-encoding" => task.content_encoding = Some(text()),
                "traceparent" | "tracestate" => task.own.push((name.into(), text())),
                _ if TaskOptions::HEADERS.contains(&name) => _ = options.set_text(name, text()),
                _ if let Some(own) = name.strip_prefix(OWN_PREFIX) => {
                    task.own.push((own.into(), text()));
                }
                _ if name.starts_with(RESERVED_PREFIX) => return Err(unknown(name)),
                _ => {}
            }
        }
        task.options = read_options(&options)?;
        // Over HTTP there is no other way to the output.
        task.options.keep_output.get_or_insert(true);
        Ok(task)
    }

    /// The request checks the values.
    pub(super) fn apply<O>(self, request: Request<O>) -> Request<O> {
        let request = self.id.into_iter().fold(request.options(self.options), Request::id);
        let request = self.task_type.into_iter().fold(request, Request::task_type);
        let request = self.priority.into_iter().fold(request, Request::priority);
        let request = self.content_type.into_iter().fold(request, Request::content_type);
        let request = self.content_encoding.into_iter().fold(request, Request::content_encoding);
        self.own.into_iter().fold(request, |request, (name, value)| request.header(name, value))
    }
}

fn read_priority(text: &str) -> Result<Priority> {
    let priority = Priority::ALL.into_iter().find(|priority| priority.as_str() == text);
    priority.ok_or_else(|| {
        let words = Priority::ALL.map(Priority::as_str).join(", ");
        Problem::invalid(format!("the header {PRIORITY} must be one of {words}"))
    })
}

/// Headers that each fit their schema can still conflict, with the clock or with each other.
fn read_options(headers: &Headers) -> Result<TaskOptions> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    TaskOptions::read(headers, now.as_micros() as u64).map_err(|reason| {
        let mut well_formed = Headers::default();
        TaskOptions::read_valid(headers, LATEST_TIME_MS * 1000).write(&mut well_formed);
        let is_conflict = well_formed.0.len() == headers.0.len();
        let status = if is_conflict { StatusCode::CONFLICT } else { StatusCode::BAD_REQUEST };
        Problem::new(status, reason)
    })
}

fn unknown(name: &str) -> Problem {
    let known = [&[ID, TYPE, PRIORITY], TaskOptions::HEADERS].concat().join(", ");
    Problem::invalid(format!(
        "the header {name} is unknown: a task takes {known} and {OWN_PREFIX}NAME"
    ))
}

impl IntoParams for TaskHeaders {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let of_type = |kind: Type| ObjectBuilder::new().schema_type(kind);
        let priorities =
            of_type(Type::String).enum_values(Some(Priority::ALL.map(Priority::as_str)));
        let mut headers = vec![
            (ID, "Names the task. Tasks with equal ids all run.".to_owned(), names::id_schema()),
            (
                TYPE,
                "Picks the worker's handler.".into(),
                of_type(Type::String).max_length(Some(255)),
            ),
            (PRIORITY, "Orders it among its domain's tasks.".into(), priorities),
        ];
        for field in TaskOptions::default().fields() {
            let (schema, unit) = match field.value {
                FieldValue::Duration(_) => (up_to(field.most), " In milliseconds."),
                FieldValue::SystemTime(_) => {
                    (up_to(LATEST_TIME_MS), " In milliseconds since 1970.")
                }
                FieldValue::Number(_) => (up_to(field.most), ""),
                FieldValue::Text(_) => (names::text_schema(field.most as usize), ""),
                FieldValue::Flag(_) => (of_type(Type::Boolean), ""),
            };
            headers.push((field.header, format!("{}{unit}", field.help.trim()), schema));
        }
        let parameter = |(name, meaning, schema): (&str, String, ObjectBuilder)| {
            let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Header);
            parameter.description(Some(meaning)).schema(Some(schema)).build()
        };
        headers.into_iter().map(parameter).collect()
    }
}

/// On the wire a header is text, and some tools check it in that form.
fn up_to(most: u64) -> ObjectBuilder {
    let types = SchemaType::from_iter([Type::Number, Type::String]);
    let digits = format!(r"^[0-9]{{1,{}}}(\.[0-9]+)?$", most.ilog10().max(1));
    let number = ObjectBuilder::new().schema_type(types).minimum(Some(0)).maximum(Some(most));
    number.pattern(Some(digits))
}
