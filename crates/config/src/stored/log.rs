//! Turns the entries of the stream into what is stored. It does no I/O.
//!
//! Any dispatcher may write. A change names the revision that it was checked against, and counts only
//! if no other change came first. So all readers agree, and every check is exact.
//!
//! The stream drops its oldest entries, so now and then a dispatcher writes a snapshot. A reader
//! needs the stream only from the last snapshot's `from` on, which is called the *base*.

use std::collections::VecDeque;

use tds_wire::pack::TARGET_BYTES;

use super::{
    Stored,
    edits::Prepared,
    entry::{Entry, Kind, Page, UnreadableEntry},
};

/// Far more than can be made while a stalled dispatcher still has its connection.
const REMEMBERED_CHANGES: usize = 1 << 15;
const SNAPSHOTS_AT_ONCE: usize = 4;
/// A snapshot is due once this much has come after the last, and also half as much as is stored.
const LEAST_TAIL: usize = 2_000_000;
/// To read an entry takes about as long as to read this many more bytes.
const ENTRY_COST: usize = 500;

/// What an entry has meant to the reader.
#[derive(Debug, PartialEq, Eq)]
pub enum Seen {
    Marker(u64),
    /// The change is now in force.
    Change {
        id: u64,
        user: String,
    },
    /// Another change came first.
    Overtaken {
        id: u64,
    },
    Page,
    Other,
}

#[derive(Default)]
pub struct Log {
    stored: Stored,
    /// Whether `stored` follows from all the entries so far, from the very first on.
    is_whole: bool,
    first_offset: Option<i64>,
    next_offset: i64,
    base: Option<i64>,
    /// By this offset `stored` had its revision.
    changed_at: i64,
    /// The changes that have come while it was not whole.
    early: Vec<Entry>,
    snapshots: VecDeque<Snapshot>,
    tail_bytes: usize,
    /// The ids of the latest changes, each with how many records it had.
    recent: VecDeque<(u64, usize)>,
}

/// A snapshot whose last page has not come yet.
struct Snapshot {
    id: u64,
    next_page: u32,
    /// It is read only if it may have news.
    content: Option<Stored>,
}

impl Log {
    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn first_offset(&self) -> Option<i64> {
        self.first_offset
    }

    /// The latest base that it has heard of.
    pub fn base(&self) -> Option<i64> {
        self.base
    }

    pub fn is_snapshot_due(&self) -> bool {
        self.tail_bytes > LEAST_TAIL.max(self.stored.bytes / 2)
    }

    /// If the change with this id was made lately, how many records it had.
    pub fn made(&self, id: u64) -> Option<usize> {
        self.recent.iter().rev().find(|(made, _)| *made == id).map(|(_, records)| *records)
    }

    /// Counts a message of the stream. Give it each one, and then to [`Self::read`] those that are
    /// entries.
    pub fn pass(&mut self, offset: i64, bytes: usize) {
        if self.first_offset.is_none() && offset == 0 {
            (self.is_whole, self.base) = (true, Some(0));
        }
        self.first_offset.get_or_insert(offset);
        self.next_offset = offset.saturating_add(1);
        self.tail_bytes = self.tail_bytes.saturating_add(bytes + ENTRY_COST);
    }

    pub fn read(&mut self, entry: Entry) -> Result<Seen, UnreadableEntry> {
        if !self.is_whole {
            self.base = self.base.max(entry.head.base.filter(|&base| base < self.next_offset));
        }
        match entry.head.kind {
            Kind::Marker(id) => Ok(Seen::Marker(id)),
            Kind::Change { .. } => self.read_change(entry),
            Kind::Page(page) => self.read_page(page, &entry).map(|()| Seen::Page),
        }
    }

    fn read_change(&mut self, entry: Entry) -> Result<Seen, UnreadableEntry> {
        let Kind::Change { id, follows, user } = &entry.head.kind else { return Ok(Seen::Other) };
        self.is_whole &= *follows <= self.stored.revision;
        if !self.is_whole {
            self.early.push(entry);
            return Ok(Seen::Other);
        }
        if *follows < self.stored.revision {
            return Ok(Seen::Overtaken { id: *id });
        }
        let records = entry.records()?;
        records.iter().for_each(|record| self.stored.put(record));
        (self.stored.revision, self.changed_at) = (follows.saturating_add(1), self.next_offset);
        if self.recent.len() == REMEMBERED_CHANGES {
            self.recent.pop_front();
        }
        self.recent.push_back((*id, records.len()));
        Ok(Seen::Change { id: *id, user: user.clone() })
    }

    fn read_page(&mut self, page: Page, entry: &Entry) -> Result<(), UnreadableEntry> {
        let has_news = !self.is_whole || page.revision > self.stored.revision;
        let place = self.snapshots.iter().position(|it| it.id == page.snapshot);
        let mut snapshot = place.and_then(|at| self.snapshots.remove(at)).unwrap_or(Snapshot {
            id: page.snapshot,
            next_page: 0,
            content: Some(Stored { revision: page.revision, ..Stored::default() }),
        });
        if snapshot.next_page != page.number {
            return Ok(());
        }
        snapshot.next_page = page.number.saturating_add(1);
        snapshot.content.take_if(|_| !has_news);
        if let Some(content) = &mut snapshot.content {
            entry.records()?.iter().for_each(|record| content.put(record));
        }
        if !page.is_last {
            self.snapshots.push_front(snapshot);
            self.snapshots.truncate(SNAPSHOTS_AT_ONCE);
            return Ok(());
        }
        if self.is_whole && page.revision < self.stored.revision && page.from >= self.changed_at {
            // Its writer had lost changes that this reader knows, so another is needed.
            self.tail_bytes = usize::MAX;
            return Ok(());
        }
        (self.base, self.tail_bytes) = (self.base.max(Some(page.from)), 0);
        if let Some(content) = snapshot.content.filter(|it| it.revision >= self.stored.revision) {
            self.stored = content;
            // A reader that began later may have missed a change, and seen one that it overtook.
            if self.first_offset.is_some_and(|first| first <= page.from) {
                self.resume();
            }
        }
        Ok(())
    }

    /// Takes `stored` to be right, and goes on with the changes that came early.
    fn resume(&mut self) {
        self.is_whole = true;
        for entry in std::mem::take(&mut self.early) {
            // A damaged change is passed over, as it is by every other reader.
            let _ = self.read_change(entry);
        }
    }

    /// Takes what this process knew before, if the stream has lost some of that. Returns whether it
    /// did, and so whether a snapshot is needed.
    pub fn recall(&mut self, known: &Stored) -> bool {
        let is_better = known.revision > self.stored.revision;
        if is_better || known.revision > 0 && known.revision == self.stored.revision {
            // What the two share makes it quick to find how they differ.
            let is_same = self.stored.records().eq(known.records());
            if is_better || is_same {
                let was_whole = self.is_whole;
                self.stored = known.clone();
                self.resume();
                return is_better || !was_whole;
            }
        }
        false
    }

    /// Goes on with what is left, when nobody has the entries that the stream has lost.
    pub fn salvage(&mut self) {
        self.resume();
        while let Some(Kind::Change { follows, .. }) = self.early.first().map(|it| &it.head.kind) {
            self.stored.revision = *follows;
            self.resume();
        }
    }

    pub fn marker(&self, id: u64) -> Entry {
        Entry::new(Kind::Marker(id), self.base)
    }

    /// `prepared` must come from [`Self::stored`] as it is now.
    pub fn change(&self, id: u64, user: &str, prepared: &Prepared) -> Entry {
        let kind = Kind::Change { id, follows: self.stored.revision, user: user.into() };
        let mut entry = Entry::new(kind, self.base);
        prepared.records.iter().for_each(|record| entry.push(record));
        entry
    }

    /// The pages of a snapshot, which are made as they are asked for. Write them in this order.
    pub fn snapshot(&self, id: u64) -> impl Iterator<Item = Entry> + Send + use<> {
        let (revision, from, base) = (self.stored.revision, self.next_offset, self.base);
        let collect = |stored: Stored| stored.records().collect::<Vec<_>>();
        let mut records = std::iter::once(self.stored.clone()).flat_map(collect).peekable();
        let mut next = Some(Page { snapshot: id, revision, from, number: 0, is_last: false });
        std::iter::from_fn(move || {
            let mut page = next?;
            let mut entry = Entry::new(Kind::Page(page), base);
            while entry.size() < TARGET_BYTES
                && let Some(record) = records.next()
            {
                entry.push(&record);
            }
            page.is_last = records.peek().is_none();
            next = (!page.is_last).then_some(Page { number: page.number + 1, ..page });
            entry.head.kind = Kind::Page(page);
            Some(entry)
        })
    }
}
