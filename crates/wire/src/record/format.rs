//! What a worker says about its output, so that the client can decode it.

use bytes::Bytes;

use crate::{InvalidProperties, MAX_PROPERTIES, Properties, header};

/// Travels from a reply to its result, as two fields of [`super::Outcome`] and
/// [`super::TaskResult`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OutputFormat {
    pub content_type: String,
    /// The other properties and the headers, from [`Properties::encode`]. Empty if there are none.
    pub properties: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidFormat {
    #[error("the reply cannot be passed on: {0}")]
    Properties(#[from] InvalidProperties),
    #[error("the reply's properties and headers take {0} bytes, and may take {MAX_PROPERTIES}")]
    TooLarge(usize),
    #[error("a header of the reply holds a number that is not finite")]
    NotFinite,
}

impl OutputFormat {
    /// Leaves out what addresses the reply, and what the broker or tds would act on.
    pub fn of(mut reply: Properties) -> Result<Self, InvalidFormat> {
        reply.disarm();
        reply.headers.0.retain(|name, _| !header::is_death_record(name));
        (reply.persistent, reply.correlation_id, reply.reply_to) = (false, None, None);
        let content_type = reply.content_type.take().unwrap_or_default();
        if !reply.headers.is_finite() {
            return Err(InvalidFormat::NotFinite);
        }
        let properties =
            if reply == Properties::default() { Bytes::new() } else { reply.encode()? };
        match properties.len() {
            ..=MAX_PROPERTIES => Ok(Self { content_type, properties }),
            size => Err(InvalidFormat::TooLarge(size)),
        }
    }

    /// They were checked when the reply was read; damaged ones read as none.
    pub fn to_properties(&self) -> Properties {
        Properties {
            content_type: Some(self.content_type.clone()).filter(|text| !text.is_empty()),
            ..Properties::decode(&self.properties).unwrap_or_default()
        }
    }
}
