//! Reading a finished task's output, or else its failure as an error.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use tds_wire::typed;

use crate::{Error, Finished, Result};

impl Finished {
    /// The output, read as JSON. Fails with [`Error::Task`] unless the task completed.
    pub fn output<O: DeserializeOwned>(&self) -> Result<O> {
        typed::from_json(self.completed_body()?)
            .map_err(|cause| Error::Output { id: self.id(), cause: cause.to_string() })
    }

    pub(crate) fn completed_body(&self) -> Result<&Bytes> {
        if self.is_completed() { Ok(self.body()) } else { Err(Error::Task(Box::new(self.clone()))) }
    }
}
