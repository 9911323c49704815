//! One stored thing, as a line of JSON.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tds_wire::DomainName;

use crate::ScheduleName;

/// What a record takes besides its names and its value.
const OVERHEAD: usize = 24;

/// All the stored settings of a domain, or one of its schedules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) domain: DomainName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) schedule: Option<ScheduleName>,
    /// `None` removes it.
    pub(super) value: Option<Json>,
}

impl Record {
    /// About how many bytes it takes in a snapshot if it has this value.
    pub(super) fn size_with(&self, value: Option<&Json>) -> usize {
        let names = self.domain.len() + self.schedule.as_ref().map_or(0, |name| name.len());
        value.map_or(0, |value| OVERHEAD + names + value.text().len())
    }
}

/// JSON that is kept as its text. That takes a tenth of the memory, and keeps what only a later
/// version can read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Json(Arc<RawValue>);

impl Json {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("all keys are text").into())
    }

    pub(crate) fn text(&self) -> &str {
        self.0.get()
    }

    pub(crate) fn read<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_str(self.text()).unwrap_or_default()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
