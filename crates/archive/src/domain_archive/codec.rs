//! The bytes of an object: one Zstandard frame of JSON Lines, then an index of the task ids.
//!
//! The index is a skippable frame, which every Zstandard reader passes over. It holds four bytes
//! of hash for each record, and then four for itself. Being in the object, it is never out of date.

use std::io::{self, Read};

use zstd::bulk::Compressor;

use crate::record::{Lines, ShortHash, short_hash};

const LEVEL: i32 = 1;
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;
/// This is twice the largest record. It stops a small object from unpacking into a large heap.
const MAX_JSON_BYTES: u64 = 64 << 20;

pub(super) fn encode(lines: &Lines) -> io::Result<Vec<u8>> {
    let mut compressor = Compressor::new(LEVEL)?;
    compressor.include_checksum(true)?;
    let mut object = compressor.compress(lines.json())?;
    let mut index: Vec<u8> = lines.iter().flat_map(|line| line.key.id_hash).collect();
    index.extend(short_hash(&index));
    object.extend(SKIPPABLE_FRAME.to_le_bytes());
    object.extend(u32::try_from(index.len()).map_err(io::Error::other)?.to_le_bytes());
    object.extend(index);
    object.shrink_to_fit();
    Ok(object)
}

/// The JSON Lines of an object, or why it is damaged.
pub(super) fn decode(object: &[u8], expected_bytes: Option<u32>) -> Result<Vec<u8>, String> {
    let expected_bytes = expected_bytes.map(u64::from);
    let mut json = Vec::with_capacity(expected_bytes.unwrap_or(0).min(MAX_JSON_BYTES) as usize);
    let read = zstd::Decoder::with_buffer(object)
        .and_then(|decoder| decoder.take(MAX_JSON_BYTES).read_to_end(&mut json))
        .map_err(|error| format!("it is damaged ({error})"))? as u64;
    match expected_bytes {
        _ if read == MAX_JSON_BYTES => Err(format!("it unpacks to {read} bytes or more")),
        Some(expected) if read != expected => {
            Err(format!("it is damaged (it unpacks to {read} bytes, not {expected})"))
        }
        _ => Ok(json),
    }
}

pub(super) fn lines(json: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr_iter(b'\n', json).chain([json.len()]);
    let lines = ends.scan(0, |start, end| Some(&json[std::mem::replace(start, end + 1)..end]));
    lines.filter(|line| !line.trim_ascii().is_empty())
}

/// How many bytes at the end of an object are its index.
pub(super) fn index_bytes(records: u32) -> u64 {
    (u64::from(records) + 1) * size_of::<ShortHash>() as u64
}

/// A damaged index rules out nothing.
pub(super) fn index_rules_out(index: &[u8], id: &str) -> bool {
    index.split_last_chunk().is_some_and(|(hashes, checksum)| {
        short_hash(hashes) == *checksum
            && !hashes.as_chunks().0.contains(&short_hash(id.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use tds_config::ArchiveKind;

    use super::*;
    use crate::{
        Time,
        record::{RecordWriter, tests::finished},
    };

    #[test]
    fn no_damage_gives_other_records_or_hides_an_id() {
        let (mut writer, mut written) = (RecordWriter::new(ArchiveKind::History), Lines::default());
        for id in ["a", "b"] {
            written.push(writer.line(&finished(1, id, Time::MAX)));
        }
        let object = encode(&written).unwrap();
        let json = decode(&object, None).unwrap();
        assert!(lines(&json).eq(written.iter().map(|line| line.json)));
        let index_at = object.len() - index_bytes(2) as usize;
        assert!(index_rules_out(&object[index_at..], "c"));

        let expected = Some(json.len() as u32);
        for place in 0..object.len() {
            let mut flipped = object.clone();
            flipped[place] ^= 0x11;
            for damaged in [&flipped[..], &object[..place]] {
                assert!(decode(damaged, expected).ok().is_none_or(|read| read == json), "{place}");
            }
            assert!(!index_rules_out(&flipped[index_at..], "a"), "{place}");
        }
    }
}
