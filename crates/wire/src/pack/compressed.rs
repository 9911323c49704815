//! Compressed packs. The broker writes each byte to disk and checks it several times, which costs
//! more than compressing it does.
//!
//! The body is one byte of format version, then the whole pack as Zstandard frames. It is expanded
//! as it is delivered, so every limit and every reader sees the pack at its true size.

use std::{cell::RefCell, io};

use zstd::{
    bulk::{Compressor, Decompressor},
    zstd_safe::CParameter,
};

use crate::{Message, header, pack};

/// tds 0.1 refuses a pack of this version.
pub(super) const VERSION: u8 = 2;

/// Below this, the broker's cost is for the message and not for its bytes.
const LEAST_BYTES: usize = 16 << 10;
/// The pack may be passed on as it is, so every broker that can run tds must take this much.
const MOST_BYTES: usize = (1 << 20) + (64 << 10);
/// With no such bound, a tenant could flood a dispatcher while hardly sending anything.
const MOST_RATIO: usize = 16;
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;

thread_local! {
    static COMPRESSOR: RefCell<io::Result<Compressor<'static>>> = RefCell::new(compressor());
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// It looks only for near, long repeats. That is twice as fast as level 1, and halves text all the same.
fn compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::new(1)?;
    compressor.set_parameter(CParameter::HashLog(6))?;
    compressor.set_parameter(CParameter::MinMatch(7))?;
    Ok(compressor)
}

/// Whether it is a pack of a size that [`compress`] tries.
pub fn is_worth_trying(message: &Message) -> bool {
    (LEAST_BYTES..=MOST_BYTES).contains(&message.body.len()) && pack::is_pack(&message.properties)
}

/// Leaves alone what is no pack, and what would not shrink by a quarter.
pub fn compress(message: &mut Message) {
    if is_worth_trying(message)
        && let Some(body) = shrink(&message.body)
    {
        message.body = body.into();
        message.properties.headers.set_integer(header::PACK, VERSION.into());
    }
}

fn shrink(pack: &[u8]) -> Option<Vec<u8>> {
    let mut body = io::Cursor::new(Vec::with_capacity(zstd::compress_bound(pack.len()) + 1));
    io::Write::write_all(&mut body, &[VERSION]).ok()?;
    COMPRESSOR.with_borrow_mut(|it| it.as_mut().ok()?.compress_to_buffer(pack, &mut body).ok())?;
    let mut body = body.into_inner();
    if let Some(padding) = pack.len().div_ceil(MOST_RATIO).checked_sub(body.len()) {
        body.extend([SKIPPABLE_FRAME, padding as u32].map(u32::to_le_bytes).as_flattened());
        body.resize(body.len() + padding, 0);
    }
    (body.len() <= pack.len() / 4 * 3).then_some(body)
}

/// A body that is damaged, or would grow too much, stays as it is. [`pack::unpack`] then refuses it.
pub fn expand(message: &mut Message) {
    if is_compressed(&message.body) && pack::is_pack(&message.properties) {
        let most = MOST_BYTES.min(MOST_RATIO * message.body.len());
        let frames = &message.body[1..];
        let pack = DECOMPRESSOR.with_borrow_mut(|it| it.decompress(frames, most));
        // A pack within a pack would grow again each time that it is passed on.
        if let Some(pack) = pack.ok().filter(|pack| !is_compressed(pack)) {
            message.body = pack.into();
        }
    }
}

fn is_compressed(body: &[u8]) -> bool {
    body.first() == Some(&VERSION)
}

/// Whether this delivery was sent compressed.
pub fn was_compressed(message: &Message) -> bool {
    message.properties.headers.integer(header::PACK) == Some(VERSION.into())
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::{
        Properties,
        pack::{BrokenPack, Pack},
    };

    fn pack_of(record: Vec<u8>) -> Message {
        Message::to_queue("queue", pack::properties(), Pack::single(&record))
    }

    fn random(bytes: usize, most: u8) -> Vec<u8> {
        let mut random = rand::rng();
        (0..bytes).map(|_| random.random_range(0..=most)).collect()
    }

    #[test]
    fn a_pack_shrinks_within_the_ratio_and_comes_back_whole() {
        for record in [random(LEAST_BYTES, 15), vec![0; 1 << 20]] {
            let sent = pack_of(record);
            let mut message = sent.clone();
            compress(&mut message);
            let ratio = sent.body.len() as f64 / message.body.len() as f64;
            assert!((1.9..=16.0).contains(&ratio), "{ratio}");
            expand(&mut message);
            assert!(
                message.body == sent.body && was_compressed(&message) && !was_compressed(&sent)
            );
        }
    }

    #[test]
    fn what_is_small_huge_random_or_no_pack_is_left_alone() {
        let plain = Message { properties: Properties::default(), ..pack_of(vec![0; 1 << 20]) };
        let packs = [vec![0; 1000], vec![0; MOST_BYTES], random(LEAST_BYTES, 255)].map(pack_of);
        for sent in packs.into_iter().chain([plain]) {
            let mut message = sent.clone();
            compress(&mut message);
            assert!(message == sent);
        }
    }

    #[test]
    fn a_bomb_or_a_damaged_body_is_not_expanded_and_is_refused() {
        let wrap = |pack: &[u8]| [vec![VERSION], zstd::encode_all(pack, 1).unwrap()].concat();
        let sound = wrap(&pack_of(random(LEAST_BYTES, 15)).body);
        for body in [
            wrap(&pack_of(vec![0; 100_000]).body),
            wrap(&pack_of(random(MOST_BYTES, 3)).body),
            wrap(&sound),
            sound[..sound.len() - 1].to_vec(),
        ] {
            let mut message = Message::to_queue("queue", pack::properties(), body.clone());
            expand(&mut message);
            assert!(message.body == body);
            assert_eq!(pack::unpack::<Vec<u8>>(&message.body), Err(BrokenPack::Unexpanded));
        }
    }
}
