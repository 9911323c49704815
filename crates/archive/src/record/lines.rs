//! Records as JSON Lines, in one buffer that is compressed as it is.

use ring::digest::{SHA256, digest};
use tds_wire::record::Uid;

use crate::Time;

/// What an object's index has of an id.
pub(crate) type ShortHash = [u8; 4];

pub(crate) fn short_hash(bytes: &[u8]) -> ShortHash {
    digest(&SHA256, bytes).as_ref().first_chunk().copied().unwrap_or_default()
}

/// What decides a record's place in a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordKey {
    pub(crate) close_time: Time,
    pub(crate) uid: Uid,
    pub(crate) id_hash: ShortHash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordLine<'a> {
    pub(crate) key: RecordKey,
    /// It has no line ending.
    pub(crate) json: &'a [u8],
}

#[derive(Debug, Default)]
pub(crate) struct Lines {
    json: Vec<u8>,
    /// Each comes with the length of its line.
    keys: Vec<(RecordKey, usize)>,
}

impl Lines {
    pub(crate) fn push(&mut self, line: RecordLine) {
        self.json.extend_from_slice(line.json);
        self.json.push(b'\n');
        self.keys.push((line.key, line.json.len()));
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn json(&self) -> &[u8] {
        &self.json
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = RecordLine<'_>> {
        self.keys.iter().scan(0, |start, &(key, length)| {
            let json = &self.json[*start..][..length];
            *start += length + 1;
            Some(RecordLine { key, json })
        })
    }

    /// The first and the last close time.
    pub(crate) fn span(&self) -> Option<(Time, Time)> {
        let times = || self.keys.iter().map(|(key, _)| key.close_time);
        times().min().zip(times().max())
    }

    /// Cuts them into parts of at most `most` bytes, unless a single line is larger. The parts are
    /// of about one size, because a small remainder would have to be merged again.
    pub(crate) fn split(self, most: usize) -> Vec<Self> {
        if self.json.len() <= most {
            return vec![self];
        }
        let enough = self.json.len().div_ceil(self.json.len().div_ceil(most));
        let mut parts: Vec<Self> = Vec::new();
        for line in self.iter() {
            let has_room = |filled| filled < enough && filled + line.json.len() < most;
            match parts.last_mut().filter(|part| has_room(part.json.len())) {
                Some(part) => part.push(line),
                None => parts.push(Self::from_iter([line])),
            }
        }
        parts
    }
}

impl<'a> FromIterator<RecordLine<'a>> for Lines {
    fn from_iter<T: IntoIterator<Item = RecordLine<'a>>>(all: T) -> Self {
        let mut lines = Self::default();
        all.into_iter().for_each(|line| lines.push(line));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the parts, for lines of these sizes.
    fn split(sizes: &[usize], most: usize) -> Vec<usize> {
        let key = RecordKey { close_time: Time::MAX, uid: Uid::default(), id_hash: [0; 4] };
        let lines = sizes.iter().map(|size| RecordLine { key, json: &[b'1'; 1000][..size - 1] });
        let parts = Lines::from_iter(lines.clone()).split(most);
        assert!(parts.iter().flat_map(Lines::iter).eq(lines));
        parts.iter().map(|part| part.json().len()).collect()
    }

    #[test]
    fn parts_are_even_and_overflow_only_for_one_large_line() {
        assert_eq!(split(&[10; 10], 100), [100]);
        assert_eq!(split(&[10; 12], 100), [60, 60]);
        assert_eq!(split(&[50, 60, 200, 2, 2], 100), [50, 60, 200, 4]);
    }
}
