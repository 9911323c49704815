//! Merges small objects: within an hour, or within a whole day that is over and has few records.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use jiff::civil::Date;

use super::{DomainArchive, Erased, Object, Unreadable};
use crate::{Result, Time, store::MAX_CHUNK_BYTES};

/// An object with this much JSON is left alone.
const LARGE_BYTES: usize = MAX_CHUNK_BYTES / 2;
/// Reading or rewriting this much costs about as much as the request for it.
const TINY_BYTES: usize = 256 << 10;
/// While more objects are to come, merging only two would double the requests for little gain.
const MIN_SOURCES_IN_OPEN_HOUR: usize = 3;

impl DomainArchive {
    /// Merges a day's small objects, and removes records that arrived after they were erased.
    pub(crate) async fn merge_day(&self, day: Date, now: Time) -> Result<Vec<Unreadable>> {
        let mut outcome = Erased::default();
        let mut erased_before = self.erased_before().await?;
        let merges = plan(self.objects(day).await?, now);
        if !merges.is_empty() {
            for sources in merges {
                self.rewrite(sources, erased_before, &mut outcome).await?;
            }
            // An erasure that began meanwhile may have missed the new objects.
            erased_before = self.erased_before().await?;
        }
        if Time::span_of(day).0 < erased_before {
            self.purge(day, erased_before, &mut outcome).await?;
        }
        Ok(outcome.unreadable)
    }

    /// The days on which [`Self::merge_day`] may find something to do.
    pub(crate) async fn days_to_merge(&self) -> Result<Vec<Date>> {
        let erased_before = self.erased_before().await?;
        let mut days: BTreeMap<Date, (usize, bool)> = BTreeMap::new();
        let mut listing = self.bucket.walk(&self.path());
        while let Some(listed) = listing.try_next().await? {
            let Some(object) = Object::listed(listed) else { continue };
            let (small_objects, has_erased) = days.entry(object.day()).or_default();
            *small_objects += usize::from(json_bytes(&object) < LARGE_BYTES);
            *has_erased |= object.first < erased_before;
        }
        days.retain(|_, (small_objects, has_erased)| *small_objects > 1 || *has_erased);
        Ok(days.into_keys().collect())
    }
}

/// An object of unknown content counts as large.
fn json_bytes(object: &Object) -> usize {
    object.content.map_or(LARGE_BYTES, |content| content.bytes as usize)
}

/// Which objects of one day to merge with which.
fn plan(mut objects: Vec<Object>, now: Time) -> Vec<Vec<Object>> {
    let day_is_over = objects.iter().all(|object| object.day() < now.civil().date());
    if day_is_over && objects.len() > 1 && total_bytes(&objects) <= TINY_BYTES {
        return vec![objects];
    }
    objects.retain(|object| {
        json_bytes(object) < LARGE_BYTES && object.first.hour() == object.last.hour()
    });
    let mut hours: BTreeMap<i64, Vec<Object>> = BTreeMap::new();
    for object in objects {
        hours.entry(object.first.hour()).or_default().push(object);
    }
    let mut merges = Vec::new();
    for (hour, mut objects) in hours {
        let mut min_sources = 2;
        if hour >= now.hour() {
            min_sources = MIN_SOURCES_IN_OPEN_HOUR;
            leave_out_the_outsized(&mut objects);
        }
        objects.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let runs = runs_that_fit(objects, json_bytes).into_iter();
        merges.extend(runs.filter(|run| run.len() >= min_sources));
    }
    merges
}

/// Cuts `items`, in order, into runs of at most [`MAX_CHUNK_BYTES`]. None is empty.
fn runs_that_fit<T>(items: Vec<T>, size: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let mut runs: Vec<Vec<T>> = Vec::new();
    let mut filled = 0;
    for item in items {
        filled += size(&item);
        match runs.last_mut() {
            Some(run) if filled <= MAX_CHUNK_BYTES => run.push(item),
            _ => {
                filled = size(&item);
                runs.push(vec![item]);
            }
        }
    }
    runs
}

/// An object is rewritten only if that at least doubles it, so each record is rewritten a few
/// times and not at every visit.
fn leave_out_the_outsized(objects: &mut Vec<Object>) {
    objects.sort_unstable_by_key(json_bytes);
    while let Some((largest, others)) = objects.split_last()
        && json_bytes(largest) > total_bytes(others).max(TINY_BYTES)
    {
        objects.pop();
    }
}

fn total_bytes(objects: &[Object]) -> usize {
    objects.iter().map(json_bytes).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_overflows_only_for_one_large_item() {
        let (half, large) = (MAX_CHUNK_BYTES / 2, MAX_CHUNK_BYTES * 2);
        let runs = runs_that_fit(vec![half, half, 1, large, 1, 1], |size| *size);
        assert_eq!(runs, [vec![half, half], vec![1], vec![large], vec![1, 1]]);
    }
}
