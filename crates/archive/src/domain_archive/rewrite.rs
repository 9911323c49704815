//! Replaces objects by one that has their records. Merging and erasing both come down to this.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tds_wire::record::Uid;

use super::{DomainArchive, Erased, Object, PARALLEL_READS, codec, layout};
use crate::{
    Result, Time, Visibility,
    record::{Lines, RecordKey, RecordLine, short_hash},
};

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
        let (mut sources, mut contents) = (Vec::new(), Vec::new());
        for (object, stored) in objects.into_iter().zip(fetched) {
            // One that is gone was merged or erased by someone else.
            let Some(stored) = stored else { continue };
            let source = object.clone();
            match self.compute(move || read_lines(&source, &stored)).await? {
                Ok(read) => {
                    contents.push(read);
                    sources.push(object.path);
                }
                Err(cause) => outcome.unreadable.push(self.unreadable(&object, cause)),
            }
        }
        let lines = contents.iter().flat_map(Lines::iter);
        let erased = lines.filter(|line| line.key.close_time < erased_before).count();
        outcome.records += erased as u64;
        if sources.len() < 2 && erased == 0 {
            return Ok(());
        }
        let lines = self.compute(move || {
            let mut lines = Vec::from_iter(contents.iter().flat_map(Lines::iter));
            lines.retain(|line| line.key.close_time >= erased_before);
            lines.sort_unstable_by_key(|line| (line.key.close_time, line.json));
            lines.dedup();
            Lines::from_iter(lines).into()
        });
        self.put(lines.await?, layout::rewritten_token(&sources, erased_before)).await?;
        self.bucket.delete(sources).await
    }
}

fn read_lines(object: &Object, stored: &Bytes) -> Result<Lines, String> {
    let line = |json| match Visibility::parse(json)? {
        Visibility { close_time, uid, id, .. }
            if (object.first..=object.last).contains(&close_time) =>
        {
            let (uid, id_hash) = (Uid::parse(&uid).unwrap_or_default(), short_hash(id.as_bytes()));
            Ok(RecordLine { key: RecordKey { close_time, uid, id_hash }, json })
        }
        _ => Err("it has a record from a time that its name does not cover".to_owned()),
    };
    let json = object.decode(stored)?;
    codec::lines(&json).map(line).collect()
}
