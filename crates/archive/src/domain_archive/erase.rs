//! Removes records for good.
//!
//! Deleting is not enough: records may still wait in the broker, and a merge may have read some
//! that it is about to write again. So an erasure first leaves a marker with its time. Searches
//! obey the marker at once, and dispatchers remove what it covers wherever they write.

use std::{fs, io, path::Path as DiskPath};

use jiff::civil::Date;
use object_store::{ObjectMeta, path::Path};

use super::{DomainArchive, Unreadable, layout, listing::DayListing};
use crate::{Result, Time};

#[derive(Debug, Default)]
pub struct Erased {
    pub records: u64,
    /// These may still hold records that should be gone.
    pub unreadable: Vec<Unreadable>,
}

impl DomainArchive {
    /// Removes the records that closed before `before`.
    pub async fn erase(&self, before: Time) -> Result<Erased> {
        self.mark_erased(before.min(Time::now())).await?;
        let mut erased = Erased::default();
        for day in self.days().await? {
            if Time::span_of(day).0 < before {
                self.purge(day, before, &mut erased).await?;
                self.clear_directory(self.path().join(day.to_string())).await?;
            }
        }
        self.clear_directory(self.path()).await?;
        Ok(erased)
    }

    /// Records that closed before this time count as erased.
    pub(super) async fn erased_before(&self) -> Result<Time> {
        let markers = self.bucket.list(&self.markers()).await?.objects;
        Ok(markers.iter().filter_map(marked_time).max().unwrap_or_default())
    }

    pub(super) async fn purge(&self, day: Date, before: Time, erased: &mut Erased) -> Result<()> {
        let mut scan = DayListing::new(self, day);
        while let Some(mut objects) = scan.next().await? {
            objects.retain(|object| object.first < before);
            let (whole, in_part): (Vec<_>, Vec<_>) =
                objects.into_iter().partition(|object| object.last < before);
            let contents = whole.iter().filter_map(|object| object.content);
            erased.records += contents.map(|content| u64::from(content.records)).sum::<u64>();
            self.bucket.delete(whole.into_iter().map(|object| object.path).collect()).await?;
            for object in in_part {
                self.rewrite(vec![object], before, erased).await?;
            }
        }
        Ok(())
    }

    /// It does not spell out the domain, whose name may itself be personal data.
    fn markers(&self) -> Path {
        let kind = self.bucket.root().join("erased").join(self.kind.as_str());
        kind.join(layout::fingerprint(&self.folder))
    }

    async fn mark_erased(&self, before: Time) -> Result<()> {
        let mut older = self.bucket.list(&self.markers()).await?.objects;
        if older.iter().any(|marker| marked_time(marker) >= Some(before)) {
            return Ok(());
        }
        let marker = self.markers().join(before.micros().to_string());
        self.bucket.put(&marker, Vec::new()).await?;
        older.retain(|older| older.location != marker);
        self.bucket.delete(older.into_iter().map(|older| older.location).collect()).await
    }

    /// A file store also has directories, and the half-written files of killed dispatchers. It
    /// lists neither.
    async fn clear_directory(&self, folder: Path) -> Result<()> {
        let Some(directory) = self.bucket.on_disk(&folder) else { return Ok(()) };
        let cleared = tokio::task::spawn_blocking(move || clear_directory(&directory)).await;
        match cleared.map_err(|error| self.bucket.failure(error))? {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(self.bucket.failure(error))
            }
            _ => Ok(()),
        }
    }
}

/// A marker never reaches past its own making by the store's clock. Otherwise an operator's clock
/// that runs ahead would erase records that are yet to come.
fn marked_time(marker: &ObjectMeta) -> Option<Time> {
    let named: i64 = marker.location.filename()?.parse().ok()?;
    Some(Time::from_micros(named.min(marker.last_modified.timestamp_micros())))
}

fn clear_directory(directory: &DiskPath) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        // If its writer is alive after all, that write fails and is repeated.
        if entry.file_name().to_string_lossy().contains('#')
            && let Err(error) = fs::remove_file(entry.path())
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    // Without this, a power cut could bring a deleted file back.
    fs::File::open(directory)?.sync_all()?;
    // It fails if the directory still has something in it, which is then meant to stay.
    let _ = fs::remove_dir(directory);
    Ok(())
}
