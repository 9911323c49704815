//! Text for inputs, which compresses no better than a real one.

use std::collections::HashMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};

/// The letters of English, each about as often as it occurs.
const LETTERS: &[u8] = b"eeeeeetttttaaaaooooiiinnnssshhhrrrddlluucmwfgypbvk";
const VOCABULARY: f64 = 10_000.0;

/// Made-up words, of which a few short ones are common and most are rare, as in a real text.
pub(crate) fn prose(bytes: usize) -> String {
    let spell = |rank: u64| {
        let mut spelling = StdRng::seed_from_u64(rank);
        let letter = |_| char::from(LETTERS[spelling.random_range(..LETTERS.len())]);
        (0..2 + rank.ilog2() / 2).map(letter).chain([' ']).collect::<String>()
    };
    let (mut text, mut random) = (String::new(), StdRng::seed_from_u64(0));
    let mut words = HashMap::new();
    while text.len() < bytes {
        let rank = VOCABULARY.powf(random.random()) as u64;
        text.push_str(words.entry(rank).or_insert_with(|| spell(rank)));
    }
    text.truncate(bytes);
    text
}
