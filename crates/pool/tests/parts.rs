//! The owner's parts stay apart: each could be read, tested and changed without the others.

use std::{fs, path::Path};

const PARTS: [&str; 15] = [
    "backlogs",
    "cancellations",
    "claims",
    "copies",
    "domains",
    "endings",
    "intake",
    "interruptions",
    "journal",
    "lifecycle",
    "per_key",
    "schedules",
    "scheduling",
    "tasks",
    "workers",
];

/// Whether the source has a path that begins with the module, in an import or elsewhere.
fn uses(source: &str, module: &str) -> bool {
    let is_name = |it: char| it.is_alphanumeric() || it == '_';
    source.match_indices(&format!("{module}::")).any(|(at, _)| {
        let before = &source[..at];
        before.ends_with("crate::") || !before.ends_with(|it| is_name(it) || it == ':')
    })
}

#[test]
fn no_part_uses_another_or_the_owner() {
    assert!(uses("use crate::{keys::Table, tasks::State};", "tasks"));
    for part in PARTS {
        for file in
            fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part)).unwrap()
        {
            let path = file.unwrap().path();
            let source = fs::read_to_string(&path).unwrap();
            // The lifecycle has no state, so all may use it.
            let others = PARTS.into_iter().filter(|&it| it != part && it != "lifecycle");
            for other in others.chain(["owner"]) {
                assert!(!uses(&source, other), "{} uses {other}", path.display());
            }
        }
    }
}
