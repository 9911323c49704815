//! Finds records, newest first, each task once.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use jiff::civil::Date;
use tds_wire::record::Uid;

use super::{DomainArchive, Object, PARALLEL_READS, Unreadable, codec, listing::DayListing};
use crate::{Query, Result, Time, Visibility, compute};

const PARALLEL_DAYS: usize = 16;
/// The first page is small, because most callers want only the newest few records.
const FIRST_PAGE_BYTES: usize = 1 << 20;
const MAX_PAGE_BYTES: usize = 24 << 20;

/// The order of an answer.
type Place = (Time, u128);

/// Holds an object for each thread, one page of the answer, and the uids that it has given.
///
/// A task that a crash repeated has several records. Of those that match, the newest is given.
pub struct Search {
    archive: DomainArchive,
    query: Arc<Query>,
    erased_before: Time,
    /// The days that are still to be read, oldest first.
    days: Vec<Date>,
    page: Page,
    /// Where the last record was taken from.
    reached: Option<Place>,
    given: HashSet<u128>,
    unreadable: BTreeSet<Unreadable>,
    objects_read: usize,
}

/// The newest of the matches that come after those already given.
struct Page {
    lines: BTreeMap<Place, Vec<u8>>,
    bytes: usize,
    max_bytes: usize,
    /// The newest place that there was no room for.
    cut_at: Option<Place>,
}

impl Page {
    fn new(max_bytes: usize) -> Self {
        Self { lines: BTreeMap::new(), bytes: 0, max_bytes, cut_at: None }
    }

    fn offer(&mut self, place: Place, json: &[u8]) {
        if Some(place) <= self.cut_at || self.lines.contains_key(&place) {
            return;
        }
        self.bytes += json.len();
        self.lines.insert(place, json.to_vec());
        while self.bytes > self.max_bytes
            && self.lines.len() > 1
            && let Some((oldest, json)) = self.lines.pop_first()
        {
            self.bytes -= json.len();
            self.cut_at = Some(oldest);
        }
    }
}

/// Which records a page may take.
#[derive(Clone)]
struct Filter {
    query: Arc<Query>,
    erased_before: Time,
    before: Option<Place>,
}

/// What a [`Filter`] found in one object.
#[derive(Default)]
struct Matches {
    json: Vec<u8>,
    /// Each comes with its part of the JSON.
    places: Vec<(Place, Range<usize>)>,
    /// Why the rest of the object could not be read.
    damage: Option<String>,
}

impl Filter {
    fn apply(&self, object: &Object, stored: &Bytes) -> Matches {
        let mut matches = Matches::default();
        matches.damage = self.find(object, stored, &mut matches).err();
        // With the newest first, a page copies none that it has no room for.
        matches.places.sort_unstable_by_key(|(place, _)| Reverse(*place));
        matches
    }

    fn find(&self, object: &Object, stored: &Bytes, matches: &mut Matches) -> Result<(), String> {
        matches.json = object.decode(stored)?;
        for json in codec::lines(&matches.json) {
            let task = Visibility::parse(json)?;
            let uid = Uid::parse(&task.uid).ok_or("it has a record without a valid uid")?;
            let place = (task.close_time, u128::from(uid.high) << 64 | u128::from(uid.low));
            if task.close_time >= self.erased_before
                && self.before.is_none_or(|before| place < before)
                && self.query.matches(&task)
            {
                let start = json.as_ptr().addr() - matches.json.as_ptr().addr();
                matches.places.push((place, start..start + json.len()));
            }
        }
        Ok(())
    }
}

impl DomainArchive {
    pub async fn search(&self, query: Query) -> Result<Search> {
        let (mut days, erased_before) = future::try_join(self.days(), self.erased_before()).await?;
        days.retain(|day| {
            let (first, last) = Time::span_of(*day);
            query.may_match(first, last)
        });
        if let Some(id) = query.required_id() {
            let looks = days.into_iter().map(|day| self.day_if_it_may_hold(day, id));
            let found: Vec<_> = stream::iter(looks).buffered(PARALLEL_DAYS).try_collect().await?;
            days = found.into_iter().flatten().collect();
        }
        Ok(Search {
            archive: self.clone(),
            query: query.into(),
            erased_before,
            days,
            page: Page::new(FIRST_PAGE_BYTES / 2),
            reached: None,
            given: HashSet::new(),
            unreadable: BTreeSet::new(),
            objects_read: 0,
        })
    }

    async fn day_if_it_may_hold(&self, day: Date, id: &str) -> Result<Option<Date>> {
        let mut scan = DayListing::new(self, day);
        while let Some(objects) = scan.next().await? {
            let looks: Vec<_> = objects.iter().map(|object| self.may_hold(object, id)).collect();
            if stream::iter(looks).buffer_unordered(PARALLEL_READS).any(future::ready).await {
                return Ok(Some(day));
            }
        }
        Ok(None)
    }

    /// `None` if the object is gone, or surely lacks the id.
    async fn fetch(&self, object: &Object, id: Option<&str>) -> Result<Option<Bytes>> {
        match id {
            Some(id) if !self.may_hold(object, id).await => Ok(None),
            _ => self.bucket.get(&object.path, None).await,
        }
    }

    async fn filter(
        &self,
        filter: &Filter,
        object: Object,
        fetched: Result<Option<Bytes>>,
    ) -> Result<Option<Matches>> {
        let (Some(stored), filter) = (fetched?, filter.clone()) else { return Ok(None) };
        self.compute(move || Some(filter.apply(&object, &stored))).await
    }
}

impl Search {
    /// The next record's JSON, as it is stored.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            while let Some((place @ (_, uid), json)) = self.page.lines.pop_last() {
                self.reached = Some(place);
                if self.given.insert(uid) {
                    return Ok(Some(json));
                }
            }
            let Some(&day) = self.days.last() else { return Ok(None) };
            self.page = Page::new((self.page.max_bytes * 2).min(MAX_PAGE_BYTES));
            self.fill_page(day).await?;
            if self.page.cut_at.is_none() {
                self.days.pop();
            }
        }
    }

    /// While this is not empty, the answer may lack records.
    pub fn unreadable(&self) -> &BTreeSet<Unreadable> {
        &self.unreadable
    }

    /// How many times an object's records were read.
    pub fn objects_read(&self) -> usize {
        self.objects_read
    }

    async fn fill_page(&mut self, day: Date) -> Result<()> {
        let (archive, id) = (self.archive.clone(), self.query.required_id().map(str::to_owned));
        let (query, erased_before) = (self.query.clone(), self.erased_before);
        let filter = Filter { query, erased_before, before: self.reached };
        let mut scan = DayListing::new(&archive, day);
        while let Some(mut objects) = scan.next().await? {
            objects.retain(|object| {
                self.query.may_match(object.first, object.last)
                    && object.last >= self.erased_before
                    && self.reached.is_none_or(|(time, _)| object.first <= time)
            });
            objects.sort_unstable_by_key(|object| Reverse(object.last));
            let fetches: Vec<_> =
                objects.iter().map(|object| archive.fetch(object, id.as_deref())).collect();
            let fetched =
                stream::iter(fetches).buffered(PARALLEL_READS).zip(stream::iter(objects.clone()));
            let read = fetched.map(|(stored, object)| archive.filter(&filter, object, stored));
            let mut read = read.buffered(compute::THREADS);
            for object in &objects {
                if self.page.cut_at.is_some_and(|(time, _)| object.last < time) {
                    break;
                }
                let damage = match read.next().await.transpose().map(Option::flatten) {
                    Ok(Some(Matches { json, places, damage })) => {
                        self.objects_read += 1;
                        places
                            .into_iter()
                            .for_each(|(place, line)| self.page.offer(place, &json[line]));
                        damage
                    }
                    Ok(None) => None,
                    Err(error) => Some(error.to_string()),
                };
                self.unreadable.extend(damage.map(|cause| archive.unreadable(object, cause)));
            }
        }
        Ok(())
    }
}
