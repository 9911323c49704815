//! What one domain has of one kind of record in a file or object store.
//!
//! Nothing here takes a lock. An object never changes, and is deleted only after whatever should
//! outlive it is in another. So writers, mergers and readers may work side by side and die at any
//! moment: at worst a record is stored twice, and a search shows it once.

mod codec;
mod erase;
mod layout;
mod listing;
mod merge;
mod rewrite;
mod search;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use jiff::civil::Date;
use object_store::{GetRange, path::Path};
use tds_config::{ArchiveKind, Options};
use tds_wire::DomainName;

use self::layout::Object;
pub use self::{erase::Erased, search::Search};
use crate::{
    Error, Query, Result, Time, compute,
    record::{Lines, Visibility},
    store::{self, Bucket},
};

/// Requests for objects that one job has under way.
const PARALLEL_READS: usize = 8;

#[derive(Clone, Debug)]
pub struct DomainArchive {
    bucket: Bucket,
    kind: ArchiveKind,
    /// The last part of its path.
    folder: String,
}

/// An object that was passed over, so that the job is incomplete.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unreadable {
    pub object: String,
    pub cause: String,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read {}: {}", self.object, self.cause)
    }
}

impl DomainArchive {
    pub fn open(
        uri: &str,
        options: &Options,
        kind: ArchiveKind,
        domain: &DomainName,
    ) -> Result<Self> {
        let store = store::open(uri, options)?;
        let bucket = store.bucket().ok_or_else(|| Error::WriteOnly(uri.to_owned()))?;
        Ok(Self::new(bucket, kind, domain))
    }

    pub(crate) fn new(bucket: &Bucket, kind: ArchiveKind, domain: &DomainName) -> Self {
        Self { bucket: bucket.clone(), kind, folder: layout::domain_folder(domain) }
    }

    /// Finds the archive of every domain that has one.
    pub(crate) async fn all(bucket: &Bucket, kind: ArchiveKind) -> Result<Vec<Self>> {
        let folders = bucket.list(&bucket.root().join(kind.as_str())).await?.common_prefixes;
        let archive = |folder: &str| Self { bucket: bucket.clone(), kind, folder: folder.into() };
        Ok(folders.iter().filter_map(Path::filename).map(archive).collect())
    }

    /// Leaves out the archives that belong to one of `domains`.
    pub(crate) fn without<'a, 'b>(
        archives: &'a [Self],
        domains: impl Iterator<Item = &'b DomainName>,
    ) -> Vec<&'a Self> {
        let mut left: BTreeMap<_, _> = archives.iter().map(|it| (it.folder.as_str(), it)).collect();
        for domain in domains {
            left.remove(layout::domain_folder(domain).as_str());
        }
        left.into_values().collect()
    }

    /// Whose it is, if it has a record. A long name cannot be told from its folder.
    pub(crate) async fn domain(&self) -> Result<Option<DomainName>> {
        let record = self.search(Query::everything()).await?.next().await?;
        let task = record.and_then(|json| Visibility::parse(&json).ok());
        let domain = task.and_then(|task| DomainName::new(&task.domain).ok());
        Ok(domain.filter(|domain| layout::domain_folder(domain) == self.folder))
    }

    pub async fn is_empty(&self) -> Result<bool> {
        Ok(self.days().await?.is_empty())
    }

    /// Whether the store has no records of this kind, of any domain, and no erasure of this domain.
    pub async fn store_looks_unused(&self) -> Result<bool> {
        Ok(self.is_empty().await?
            && self.erased_before().await? == Time::default()
            && Self::all(&self.bucket, self.kind).await?.is_empty())
    }

    /// Whether this is a file store whose directory this machine does not have.
    pub fn lacks_directory(&self) -> bool {
        self.bucket.on_disk(&self.bucket.root()).is_some_and(|root| !root.exists())
    }

    pub(crate) async fn add(&self, lines: Arc<Lines>) -> Result<()> {
        self.put(lines, layout::fresh_token()).await
    }

    /// Makes an object of `lines`, if there are any. They are of one day.
    async fn put(&self, lines: Arc<Lines>, token: String) -> Result<()> {
        let Some([day, name]) = layout::place(&lines, &token) else { return Ok(()) };
        let content = self.compute(move || codec::encode(&lines)).await?;
        let content = content.map_err(|error| self.bucket.failure(error))?;
        self.bucket.put(&self.path().join(day).join(name), content).await
    }

    async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        compute::spawn(work).await.map_err(|error| self.bucket.failure(error))
    }

    fn path(&self) -> Path {
        // Joining would escape the `~` of a folder's name once more.
        let kind = self.bucket.root().join(self.kind.as_str());
        Path::parse(format!("{kind}/{}", self.folder)).expect("both parts come from valid paths")
    }

    /// The days that have records, oldest first.
    async fn days(&self) -> Result<Vec<Date>> {
        let folders = self.bucket.list(&self.path()).await?.common_prefixes;
        let mut days: Vec<Date> =
            folders.iter().filter_map(|folder| folder.filename()?.parse().ok()).collect();
        days.sort_unstable();
        Ok(days)
    }

    /// One listing, which a merge may overtake. [`listing::DayListing`] makes up for that.
    async fn objects(&self, day: Date) -> Result<Vec<Object>> {
        let listing = self.bucket.list(&self.path().join(day.to_string())).await?;
        Ok(listing.objects.into_iter().filter_map(Object::listed).collect())
    }

    /// Decides from the object's index alone. Any doubt is left to a read of the whole object.
    async fn may_hold(&self, object: &Object, id: &str) -> bool {
        let Some(content) = object.content else { return true };
        let range =
            GetRange::Offset(object.size.saturating_sub(codec::index_bytes(content.records)));
        match self.bucket.get(&object.path, Some(range)).await {
            Ok(Some(index)) => !codec::index_rules_out(&index, id),
            Ok(None) | Err(_) => true,
        }
    }

    fn unreadable(&self, object: &Object, cause: impl ToString) -> Unreadable {
        Unreadable { object: self.bucket.name(&object.path), cause: cause.to_string() }
    }
}

impl Object {
    fn decode(&self, stored: &Bytes) -> Result<Vec<u8>, String> {
        codec::decode(stored, self.content.map(|content| content.bytes))
    }
}

/// The tasks in one stored object of either kind, or what is wrong with it.
pub fn read_object(stored: &[u8]) -> Result<Vec<Visibility>, String> {
    codec::lines(&codec::decode(stored, None)?).map(Visibility::parse).collect()
}

/// The day of the records in the object at `path`. It is `None` for what is not of the archive.
pub fn day_of_object(path: &str) -> Option<Date> {
    let (location, last_modified) = (Path::parse(path).ok()?, Default::default());
    let meta =
        object_store::ObjectMeta { location, last_modified, size: 0, e_tag: None, version: None };
    Object::listed(meta).map(|object| object.day())
}
