//! What a raw handler returns.

use bytes::Bytes;
use tds_wire::{MAX_BODY, Properties, header, record::OutputFormat, typed};

use crate::{Failure, Headers};

/// What a raw handler returns. Bytes and text convert into it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// The body of the result: at most 15 MiB.
    pub body: Bytes,
    /// Its media type, if known.
    pub content_type: Option<String>,
}

impl Output {
    /// A body that is already JSON, marked as such.
    pub fn json(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), content_type: Some(typed::JSON.into()) }
    }
}

impl<T: Into<Bytes>> From<T> for Output {
    fn from(body: T) -> Self {
        Self { body: body.into(), content_type: None }
    }
}

/// An [`Output`] with properties and headers, which reach the client with the result.
///
/// ```
/// # use tds_worker::{Output, Reply};
/// # let compressed = Vec::new();
/// let reply = Reply::from(Output::json(compressed))
///     .with_content_encoding("gzip")
///     .with_header("schema-version", "2");
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The body and its media type.
    pub output: Output,
    /// How the body is compressed or encoded.
    pub content_encoding: Option<String>,
    /// The result's AMQP `type`.
    pub output_type: Option<String>,
    /// Up to 64 KiB in all. A name that tds or RabbitMQ acts on fails the task.
    pub headers: Headers,
}

impl Reply {
    /// Sets [`Self::content_encoding`].
    pub fn with_content_encoding(self, encoding: impl Into<String>) -> Self {
        Self { content_encoding: Some(encoding.into()), ..self }
    }

    /// Sets [`Self::output_type`].
    pub fn with_output_type(self, name: impl Into<String>) -> Self {
        Self { output_type: Some(name.into()), ..self }
    }

    /// Adds a header of text.
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.set_text(name, value);
        self
    }

    /// Fails for good if the client could not be given all of it.
    pub(crate) fn check(self) -> Result<Checked, Failure> {
        let Self { output: Output { body, content_type }, content_encoding, output_type, headers } =
            self;
        let size = body.len();
        if size > MAX_BODY {
            return Err(Failure::permanent(format!(
                "the output has {size} bytes, and the most is {MAX_BODY}: store it elsewhere and \
                 return a reference"
            )));
        }
        if let Some(name) = headers.0.keys().find(|name| header::is_reserved(name)) {
            let reason = format!("the header {name:?} is reserved: use another name");
            return Err(Failure::permanent(reason));
        }
        let properties = Properties {
            content_type: content_type.filter(|text| text.len() < 256),
            content_encoding,
            kind: output_type,
            headers,
            ..Properties::default()
        };
        Ok(Checked { body, format: OutputFormat::of(properties).map_err(Failure::permanent)? })
    }
}

impl<T: Into<Output>> From<T> for Reply {
    fn from(output: T) -> Self {
        Self { output: output.into(), ..Self::default() }
    }
}

/// A reply as an outcome carries it.
#[derive(Debug, Default)]
pub(crate) struct Checked {
    pub(crate) body: Bytes,
    pub(crate) format: OutputFormat,
}

impl Checked {
    pub(crate) fn into_reply(self) -> Reply {
        let Properties { content_type, content_encoding, kind, headers, .. } =
            self.format.to_properties();
        let output = Output { body: self.body, content_type };
        Reply { output, content_encoding, output_type: kind, headers }
    }
}
