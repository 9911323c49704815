//! Sorting more records than memory holds.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
};

use anyhow::Context;

const TROUBLE: &str = "cannot write a temporary file: set TMPDIR to a directory with room";

/// Only the keys stay in memory. The records are in a temporary file that has no name.
pub struct DiskSorter<K> {
    file: BufWriter<File>,
    /// Each key, with its record's offset and length.
    index: Vec<(K, u64, usize)>,
    end: u64,
}

impl<K: Ord> DiskSorter<K> {
    pub fn new() -> anyhow::Result<Self> {
        let file = BufWriter::new(tempfile::tempfile().context(TROUBLE)?);
        Ok(Self { file, index: Vec::new(), end: 0 })
    }

    pub fn push(&mut self, key: K, record: &[u8]) -> anyhow::Result<()> {
        self.file.write_all(record).context(TROUBLE)?;
        self.index.push((key, self.end, record.len()));
        self.end += record.len() as u64;
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn into_sorted(
        mut self,
    ) -> anyhow::Result<impl ExactSizeIterator<Item = io::Result<(K, Vec<u8>)>>> {
        let file = self.file.into_inner().context(TROUBLE)?;
        self.index.sort_unstable();
        Ok(self.index.into_iter().map(move |(key, offset, length)| {
            let mut record = vec![0; length];
            file.read_exact_at(&mut record, offset).map(|()| (key, record))
        }))
    }
}
