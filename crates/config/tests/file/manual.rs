//! The manual's examples work as printed.

use std::path::Path;

use tds_config::conductor::Import;

use crate::config;

fn blocks(page: &str, language: &str) -> Vec<String> {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(page);
    let text = std::fs::read_to_string(page).unwrap();
    let blocks: Vec<String> = text
        .split("```")
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn every_example_of_the_reference_loads() {
    for block in blocks("configuration.md", "toml") {
        config(&block);
    }
}

#[test]
fn the_import_example_gives_the_output_shown() {
    let mut import = Import::default();
    import.add_text(Path::new("tasks.json"), &blocks("conductor.md", "json")[0]).unwrap();
    assert_eq!(import.to_toml(), blocks("conductor.md", "toml")[0]);
}
