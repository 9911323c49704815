//! The names of folders and objects.
//!
//! An object is `KIND/DOMAIN/DAY/FIRST-LAST-RECORDS-BYTES-TOKEN.jsonl.zst`. Its name tells readers
//! and mergers all that they need to pass it over. No task id is ever part of a name.

use std::fmt::Write;

use jiff::civil::{self, Date};
use object_store::{ObjectMeta, path::Path};
use ring::digest::{SHA256, digest};
use tds_wire::DomainName;

use crate::{Time, record::Lines, time::SECOND_US};

const EXTENSION: &str = ".jsonl.zst";
const CLOCK: &str = "%H%M%S";
/// A disk allows 255 bytes. No domain of at most 64 letters, digits and `_:@-` comes near this.
const MAX_FOLDER: usize = 200;
const FRESH: char = 'w';
const REWRITTEN: char = 'm';

/// Distinct names get distinct folders, also on a disk that ignores case, normalizes Unicode or
/// forbids `:`. A folder's name means nothing special in a path, a URL or a glob.
pub(super) fn domain_folder(domain: &DomainName) -> String {
    let mut folder = String::new();
    for character in domain.chars() {
        match character {
            'A'..='Z' => folder.extend(['~', character.to_ascii_lowercase()]),
            ':' | '@' => drop(write!(folder, "~{:x}", u32::from(character))),
            'a'..='z' | '0'..='9' | '_' | '-' => folder.push(character),
            _ => drop(write!(folder, "~_{:x}_", u32::from(character))),
        }
    }
    if folder.len() > MAX_FOLDER {
        let end = format!("~~{}", fingerprint(domain));
        folder.replace_range(MAX_FOLDER - end.len().., &end);
    }
    folder
}

/// 32 hexadecimal digits that stand for `text`.
pub(super) fn fingerprint(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The token of an object that comes straight from the broker.
pub(super) fn fresh_token() -> String {
    format!("{FRESH}{:032x}", rand::random::<u128>())
}

/// The token of an object made from others. Two dispatchers that do the same work make the same
/// object. It is never the token of a source or of its ancestors, so however deletions interleave,
/// the last object in a line of descent stays.
pub(super) fn rewritten_token(sources: &[Path], erased_before: Time) -> String {
    let mut names: Vec<&str> = sources.iter().filter_map(Path::filename).collect();
    names.sort_unstable();
    format!("{REWRITTEN}{}", fingerprint(&format!("{erased_before} {}", names.join(" "))))
}

/// The day's folder and the name in it, for `lines` that are of one day.
pub(super) fn place(lines: &Lines, token: &str) -> Option<[String; 2]> {
    let (first, last) = lines.span().map(|(first, last)| (first.civil(), last.civil()))?;
    let (from, to) = (first.strftime(CLOCK), last.strftime(CLOCK));
    let (records, bytes) = (lines.len(), lines.json().len());
    Some([first.date().to_string(), format!("{from}-{to}-{records}-{bytes}-{token}{EXTENSION}")])
}

#[derive(Clone, Debug)]
pub(super) struct Object {
    pub(super) path: Path,
    /// Its size in the store, after compression.
    pub(super) size: u64,
    /// Every close time in it lies from `first` to `last`.
    pub(super) first: Time,
    pub(super) last: Time,
    /// `None` for an object that someone else named. It is read like any other.
    pub(super) content: Option<Content>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Content {
    pub(super) records: u32,
    /// The size of its JSON, before compression.
    pub(super) bytes: u32,
    pub(super) is_fresh: bool,
}

impl Object {
    /// `None` for what is not an object of the archive.
    pub(super) fn listed(meta: ObjectMeta) -> Option<Self> {
        let (path, size) = (meta.location, meta.size);
        let mut parts = path.as_ref().rsplit('/');
        let stem = parts.next()?.strip_suffix(EXTENSION)?;
        let day: Date = parts.next()?.parse().ok()?;
        Some(match read_name(day, stem) {
            Some((first, last, content)) => {
                Self { path, size, first, last, content: Some(content) }
            }
            None => {
                let (first, last) = Time::span_of(day);
                Self { path, size, first, last, content: None }
            }
        })
    }

    pub(super) fn day(&self) -> Date {
        self.first.civil().date()
    }
}

fn read_name(day: Date, stem: &str) -> Option<(Time, Time, Content)> {
    let [from, to, records, bytes, token] = stem.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let moment = |clock| {
        civil::Time::strptime(CLOCK, clock).ok().map(|time| Time::from_civil(day.to_datetime(time)))
    };
    let (records, bytes) = (records.parse().ok()?, bytes.parse().ok()?);
    let content = Content { records, bytes, is_fresh: token.starts_with(FRESH) };
    Some((moment(from)?, moment(to)?.plus(SECOND_US - 1), content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_case_or_punctuation_get_folders_of_their_own() {
        let folders = ["acme", "Acme", "ACME", "eu:1", "eu@1", "eu_1", "eu3a1"]
            .map(|name| domain_folder(&name.parse().unwrap()));
        assert_eq!(folders, ["acme", "~acme", "~a~c~m~e", "eu~3a1", "eu~401", "eu_1", "eu3a1"]);
    }

    #[test]
    fn any_name_gets_a_short_and_harmless_folder() {
        let folder = |name: &str| domain_folder(&name.parse().unwrap());
        assert_eq!(["..", "a/é", "%*"].map(folder), ["~_2e_~_2e_", "a~_2f_~_e9_", "~_25_~_2a_"]);
        assert_eq!(folder(&"@".repeat(64)), "~40".repeat(64));
        let [one, other] = ["1", "2"].map(|end| folder(&(".".repeat(127) + end)));
        assert!(one != other && one.len() == MAX_FOLDER, "{one}");
    }
}
