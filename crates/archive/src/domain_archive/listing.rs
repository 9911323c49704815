//! Finds every record of a day while its objects are being merged.
//!
//! A listing is no snapshot: it can miss both a merged object and the sources that it replaces.
//! And a listed object can be gone when its turn comes. Either way a later listing has the
//! successor, so it lists again until it sees no more merging. To slip through, one record would
//! have to be merged during each of two listings in a row, and a merger's visits are seconds apart.

use std::collections::HashSet;

use jiff::civil::Date;
use object_store::path::Path;

use super::{DomainArchive, Object};
use crate::Result;

const MAX_LISTINGS: usize = 100;

pub(super) struct DayListing<'a> {
    archive: &'a DomainArchive,
    day: Date,
    listings: usize,
    latest: HashSet<Path>,
    given: HashSet<Path>,
}

impl<'a> DayListing<'a> {
    pub(super) fn new(archive: &'a DomainArchive, day: Date) -> Self {
        Self { archive, day, listings: 0, latest: HashSet::new(), given: HashSet::new() }
    }

    /// More objects to deal with before the next call. Pass over one that is gone.
    pub(super) async fn next(&mut self) -> Result<Option<Vec<Object>>> {
        if self.listings == MAX_LISTINGS {
            let cause = format!("the objects of {} keep changing: try again", self.day);
            return Err(self.archive.bucket.failure(std::io::Error::other(cause)));
        }
        let is_first = self.listings == 0;
        self.listings += 1;
        let mut objects = self.archive.objects(self.day).await?;
        let listed = objects.iter().map(|object| object.path.clone()).collect();
        let none_went = self.latest.is_subset(&listed);
        self.latest = listed;
        // Records that arrive meanwhile are not waited for, or the listing might never end.
        objects.retain(|object| {
            (is_first || !object.content.is_some_and(|content| content.is_fresh))
                && self.given.insert(object.path.clone())
        });
        Ok((is_first || !none_went || !objects.is_empty()).then_some(objects))
    }
}
