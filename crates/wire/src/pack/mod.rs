//! Packs: several records in one message body.
//!
//! A pack is one byte of format version, then length-prefixed Protocol Buffers records. A reader
//! skips fields that it does not know, so only a change of meaning needs a new version.

pub mod compressed;

use bytes::{Buf, Bytes};

use crate::{Properties, header};

pub const VERSION: u8 = 1;

/// A reader refuses more, so that a small message cannot unpack into a large heap.
pub const MAX_RECORDS: usize = 4096;

/// A pack is full at this size, which already hides the broker's cost per message.
pub const TARGET_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BrokenPack {
    #[error("the pack is empty")]
    Empty,
    #[error("the pack has format version {0}, and this tds reads version {VERSION}")]
    Version(u8),
    #[error("the pack is compressed, and is damaged or would expand too much")]
    Unexpanded,
    #[error("the pack holds more than {MAX_RECORDS} records")]
    TooMany,
    #[error("the pack is damaged: it holds a number that tds cannot have written")]
    Implausible,
    #[error("the pack is damaged: {0}")]
    Damaged(#[from] prost::DecodeError),
}

#[derive(Clone, Debug, Default)]
pub struct Pack {
    bytes: Vec<u8>,
    records: usize,
}

impl Pack {
    /// The body of a pack with one record.
    pub fn single(record: &impl prost::Message) -> Bytes {
        let mut pack = Self::default();
        pack.push(record);
        pack.finish()
    }

    /// Whether a record of about `size` bytes should still join. An empty pack takes any.
    pub fn has_room_for(&self, size: usize) -> bool {
        self.is_empty() || (self.records < MAX_RECORDS && self.bytes.len() + size <= TARGET_BYTES)
    }

    pub fn push(&mut self, record: &impl prost::Message) {
        if self.bytes.is_empty() {
            // A large record comes alone, and growing would copy it into twice the room.
            self.bytes.reserve(record.encoded_len() + 16);
            self.bytes.push(VERSION);
        }
        record.encode_length_delimited(&mut self.bytes).expect("a vector grows as needed");
        self.records += 1;
    }

    pub fn len(&self) -> usize {
        self.records
    }

    /// The size of the body so far.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// Returns the body, and leaves the pack empty.
    pub fn finish(&mut self) -> Bytes {
        std::mem::take(self).bytes.into()
    }
}

/// Any number of records, in order, in as few packs as hold them.
#[derive(Clone, Debug, Default)]
pub struct Packs {
    full: Vec<Bytes>,
    open: Pack,
}

impl Packs {
    pub fn push(&mut self, record: &impl prost::Message) {
        if !self.open.has_room_for(record.encoded_len()) {
            self.full.push(self.open.finish());
        }
        self.open.push(record);
    }

    pub fn finish(mut self) -> Vec<Bytes> {
        if !self.open.is_empty() {
            self.full.push(self.open.finish());
        }
        self.full
    }
}

/// About how many bytes the record takes in a pack.
pub fn size_of(record: &impl prost::Message) -> usize {
    record.encoded_len()
}

/// The records are copies, so that one that lives long does not keep the whole body in memory.
pub fn unpack<T: prost::Message + Default>(body: &[u8]) -> Result<Vec<T>, BrokenPack> {
    read_records(body, count(body))
}

/// The bytes in the records are slices of `body`, and keep all of it in memory.
pub fn unpack_shared<T: prost::Message + Default>(body: &Bytes) -> Result<Vec<T>, BrokenPack> {
    read_records(body.clone(), count(body))
}

/// Decodes one record after another into the same place, which saves most allocations. It has
/// visited the records before any damage by the time that it fails.
pub fn read_each<T: prost::Message + Default>(
    body: &Bytes,
    mut visit: impl FnMut(&T),
) -> Result<(), BrokenPack> {
    let (mut rest, mut record) = (body.clone(), T::default());
    read_start(&mut rest, count(body))?;
    while rest.has_remaining() {
        record.clear();
        record.merge_length_delimited(&mut rest)?;
        visit(&record);
    }
    Ok(())
}

fn read_records<T: prost::Message + Default>(
    mut body: impl Buf,
    count: usize,
) -> Result<Vec<T>, BrokenPack> {
    read_start(&mut body, count)?;
    let mut records = Vec::with_capacity(count);
    while body.has_remaining() {
        records.push(T::decode_length_delimited(&mut body)?);
    }
    Ok(records)
}

fn read_start(body: &mut impl Buf, count: usize) -> Result<(), BrokenPack> {
    match body.try_get_u8() {
        Ok(VERSION) if count > MAX_RECORDS => Err(BrokenPack::TooMany),
        Ok(VERSION) if body.has_remaining() => Ok(()),
        Ok(VERSION) | Err(_) => Err(BrokenPack::Empty),
        Ok(compressed::VERSION) => Err(BrokenPack::Unexpanded),
        Ok(version) => Err(BrokenPack::Version(version)),
    }
}

/// The records in a pack, without reading them. It stops at damage, and one past [`MAX_RECORDS`].
pub fn count(body: &[u8]) -> usize {
    let mut rest = body.get(1..).unwrap_or_default();
    let skip = || {
        let length = prost::decode_length_delimiter(&mut rest).ok()?;
        rest.split_off(..length)
    };
    std::iter::from_fn(skip).take(MAX_RECORDS + 1).count()
}

/// The properties of a persistent message whose body is a pack.
pub fn properties() -> Properties {
    let mut properties = Properties::persistent();
    properties.headers.set_integer(header::PACK, VERSION.into());
    properties
}

pub fn is_pack(properties: &Properties) -> bool {
    properties.headers.contains(header::PACK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_keep_their_order_across_packs() {
        let records: Vec<String> = (0..10_000).map(|n| format!("{n:0100}")).collect();
        let mut packs = Packs::default();
        records.iter().for_each(|record| packs.push(record));
        let bodies = packs.finish();
        assert!(bodies.len() > 1 && bodies.iter().all(|body| body.len() <= TARGET_BYTES + 8));
        let read: Vec<String> = bodies.iter().flat_map(|body| unpack(body).unwrap()).collect();
        assert_eq!(read, records);
    }

    #[test]
    fn a_record_that_is_read_in_place_has_nothing_of_the_one_before() {
        use crate::record::{Attempt, Finished, Task};
        let history = vec![Attempt::default()];
        let task = Task { history, body: "input".into(), deadline_us: Some(1), ..Task::default() };
        let records =
            [Finished { task, error: "bad".into(), ..Finished::default() }, Finished::default()];
        let (mut pack, mut read) = (Pack::default(), Vec::new());
        records.iter().for_each(|record| pack.push(record));
        read_each(&pack.finish(), |record: &Finished| read.push(record.clone())).unwrap();
        assert_eq!(read, records);
    }

    #[test]
    fn a_broken_pack_is_refused_with_the_reason() {
        let whole = Pack::single(&"text".to_owned());
        let read = unpack::<String>;
        assert!(matches!(read(&whole[..whole.len() - 1]), Err(BrokenPack::Damaged(_))));
        assert_eq!(read(&[]), Err(BrokenPack::Empty));
        assert_eq!(read(&[9, 0]), Err(BrokenPack::Version(9)));
        assert_eq!(read(&[&[VERSION], &[0; 5000][..]].concat()), Err(BrokenPack::TooMany));
    }
}
