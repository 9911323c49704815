//! Replaces objects by one that has their records. Merging and erasing both come down to this.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::{DomainArchive, Erased, Object, PARALLEL_READS, codec, layout};
use crate::{Result, Time, Visibility, record::RecordLine};

impl DomainArchive {
    /// Leaves out exact copies, and records that closed before `erased_before`. An object that
    /// cannot be read stays as it is.
    pub(super) async fn rewrite(
        &self,
        objects: Vec<Object>,
        erased_before: Time,
        outcome: &mut Erased,
    ) -> Result<()> {
        let fetches: Vec<_> =
            objects.iter().map(|object| self.bucket.get(&object.path, None)).collect();
        let fetched: Vec<_> = stream::iter(fetches).buffered(PARALLEL_READS).try_collect().await?;
        let (mut sources, mut lines) = (Vec::new(), Vec::new());
        for (object, stored) in objects.into_iter().zip(fetched) {
            // One that is gone was merged or erased by someone else.
            let Some(stored) = stored else { continue };
            let source = object.clone();
            match self.compute(move || read_lines(&source, &stored)).await? {
                Ok(read) => {
                    lines.extend(read);
                    sources.push(object.path);
                }
                Err(cause) => outcome.unreadable.push(self.unreadable(&object, cause)),
            }
        }
        let read = lines.len();
        lines.retain(|line| line.close_time >= erased_before);
        outcome.records += (read - lines.len()) as u64;
        if sources.len() < 2 && lines.len() == read {
            return Ok(());
        }
        let lines = self.compute(move || {
            lines.sort_unstable();
            lines.dedup();
            lines.into()
        });
        self.put(lines.await?, layout::rewritten_token(&sources, erased_before)).await?;
        self.bucket.delete(sources).await
    }
}

fn read_lines(object: &Object, stored: &Bytes) -> Result<Vec<RecordLine>, String> {
    let line = |json: &[u8]| match Visibility::parse(json)? {
        task if (object.first..=object.last).contains(&task.close_time) => {
            Ok(RecordLine::new(json.to_vec(), task))
        }
        _ => Err("it has a record from a time that its name does not cover".to_owned()),
    };
    codec::lines(&object.decode(stored)?).map(line).collect()
}
