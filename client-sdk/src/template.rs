//! What requests mostly have in common, so that it is checked and encoded once for all of them.

use std::{
    cell::RefCell,
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use tds_wire::{MAX_PROPERTIES, Name, Properties, header};

use crate::{Error, Result};

/// How many kinds of task each thread remembers.
const REMEMBERED: usize = 8;

/// A task's pool and properties.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub(crate) pool: Name,
    properties: Properties,
    encoded: OnceLock<Bytes>,
}

impl Template {
    /// That of a request with no options.
    pub(crate) fn shared(
        pool: &str,
        content_type: Option<&str>,
        task_type: Option<&str>,
    ) -> Result<Arc<Self>> {
        thread_local!(static RECENT: RefCell<VecDeque<Arc<Template>>> = RefCell::default());
        RECENT.with_borrow_mut(|recent| {
            let is_wanted = |it: &&Arc<Self>| {
                it.pool.as_str() == pool
                    && it.properties.content_type.as_deref() == content_type
                    && it.properties.kind.as_deref() == task_type
            };
            if let Some(known) = recent.iter().find(is_wanted) {
                return Ok(known.clone());
            }
            let (content_type, kind) = (content_type.map(Into::into), task_type.map(Into::into));
            let properties = Properties { content_type, kind, ..Properties::default() };
            let new =
                Arc::new(Self { pool: pool_name(pool)?, properties, encoded: OnceLock::new() });
            recent.truncate(REMEMBERED - 1);
            recent.push_front(new.clone());
            Ok(new)
        })
    }

    pub(crate) fn properties_mut(&mut self) -> &mut Properties {
        self.encoded.take();
        &mut self.properties
    }

    #[cfg(feature = "opentelemetry")]
    pub(crate) fn has_header(&self, name: &str) -> bool {
        self.properties.headers.contains(name)
    }

    pub(crate) fn is_at_most_once(&self) -> bool {
        self.properties.headers.flag(header::AT_MOST_ONCE) == Some(true)
    }

    pub(crate) fn encoded(&self) -> Result<Bytes> {
        if let Some(encoded) = self.encoded.get() {
            return Ok(encoded.clone());
        }
        thread_local! {
            /// Tasks that follow each other mostly have the same options too.
            static LAST: RefCell<(Properties, Bytes)> = RefCell::default();
        }
        LAST.with_borrow_mut(|(properties, encoded)| {
            if *properties != self.properties {
                *encoded = encode(&self.properties)?;
                properties.clone_from(&self.properties);
            }
            Ok(self.encoded.get_or_init(|| encoded.clone()).clone())
        })
    }
}

fn encode(properties: &Properties) -> Result<Bytes> {
    if *properties == Properties::default() {
        return Ok(Bytes::new());
    }
    // Options come in any order, so only now is it known that one is missing.
    let has = |name| properties.headers.has_value(name);
    if (has(header::UNIQUE_MS) || has(header::DEBOUNCE_MS)) && !has(header::UNIQUE) {
        let reason = "a debounce, or a time for which a text stays taken, needs the option unique";
        return Err(Error::Invalid(reason.into()));
    }
    let encoded = properties.encode().map_err(Error::invalid)?;
    if encoded.len() > MAX_PROPERTIES {
        let size = encoded.len();
        let reason = format!("the headers take {size} bytes, and the most is {MAX_PROPERTIES}");
        return Err(Error::Invalid(reason));
    }
    Ok(encoded)
}

pub(crate) fn pool_name(pool: &str) -> Result<Name> {
    match Name::new(pool) {
        Ok(name) if name.is_unrouted_pool() => {
            Err(Error::invalid(tds_wire::InvalidRoute::ReservedPool))
        }
        other => other.map_err(|cause| Error::Invalid(format!("the pool {cause}"))),
    }
}
