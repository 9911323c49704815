//! No two files of a crate import each other, apart from a module and the modules inside it.
//!
//! A name that comes through a re-export counts for the file that defines it. Test code is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const ITEMS: [&str; 7] = ["const", "enum", "fn", "static", "struct", "trait", "type"];
/// A `use` of another crate's item can look as if it led to itself.
const MAX_RE_EXPORTS: usize = 8;

/// The words of a path such as `crate::store::Bucket`, or of a module's place in its crate.
type Words = Vec<String>;

#[derive(Default)]
struct Module {
    paths: Vec<Words>,
    /// What each `use` brings in, by the name that it gets.
    uses: BTreeMap<String, Words>,
    globs: Vec<Words>,
    items: BTreeSet<String>,
}

impl Module {
    fn parse(source: &str) -> Self {
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = code.split("#[cfg(test)]\npub(crate) mod tests {").next().unwrap();
        let mut module = Self::default();
        module.scan(code.parse().unwrap(), &[], false);
        module
    }

    /// `prefix` is the path before the braces of a `use` that `tokens` stand in.
    fn scan(&mut self, tokens: TokenStream, prefix: &[String], is_in_use: bool) {
        let (mut path, mut is_use, mut previous) = (prefix.to_vec(), is_in_use, String::new());
        let (mut alias, mut colons) = (None, 0);
        let end: TokenStream = ";".parse().unwrap();
        for token in tokens.into_iter().chain(end) {
            let text =
                if let TokenTree::Group(_) = token { String::new() } else { token.to_string() };
            match token {
                TokenTree::Punct(_) if text == ":" => {}
                TokenTree::Punct(_) if text == "*" && is_use => {
                    self.globs.push(path.clone());
                }
                TokenTree::Ident(_) if text == "as" && is_use => {}
                TokenTree::Ident(_) if previous == "as" && is_use => alias = Some(text.clone()),
                TokenTree::Ident(_) if colons == 2 => path.push(text.clone()),
                TokenTree::Group(group) if is_use && group.delimiter() == Delimiter::Brace => {
                    self.scan(group.stream(), &path, true);
                    path = prefix.to_vec();
                }
                token => {
                    let ended = std::mem::replace(&mut path, prefix.to_vec());
                    if ended.len() > prefix.len() {
                        self.note(ended, is_use, alias.take());
                    }
                    match token {
                        TokenTree::Group(group) => self.scan(group.stream(), &[], false),
                        TokenTree::Ident(_) if text == "use" => is_use = true,
                        TokenTree::Ident(_) => path.push(text.clone()),
                        // `use<…>` lists what a return type captures.
                        _ => is_use &= text == ",",
                    }
                }
            }
            if ITEMS.contains(&previous.as_str()) {
                self.items.insert(text.clone());
            }
            colons = if text == ":" { colons + 1 } else { 0 };
            previous = text;
        }
    }

    fn note(&mut self, mut path: Words, is_use: bool, alias: Option<String>) {
        path.pop_if(|word| word == "self");
        if is_use && let Some(name) = alias.or(path.last().cloned()) {
            self.uses.insert(name, path.clone());
        }
        if is_use || path.len() > 1 {
            self.paths.push(path);
        }
    }
}

struct Crate(BTreeMap<Words, Module>);

impl Crate {
    /// Takes each file's path below `src`, with its text.
    fn parse<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let module = |(file, source): (&str, &str)| {
            let mut place: Words =
                file.trim_end_matches(".rs").split('/').map(Into::into).collect();
            place.pop_if(|name| ["lib", "main", "mod"].contains(&name.as_str()));
            (place, Module::parse(source))
        };
        Self(files.into_iter().map(module).collect())
    }

    /// The module that defines what `path` names in `module`. For another crate's item, it is the
    /// last module on the way there.
    fn resolve(&self, module: &[String], path: &[String], re_exports: usize) -> Words {
        let (Some((word, rest)), Some(names)) = (path.split_first(), self.0.get(module)) else {
            return module.to_vec();
        };
        let child = [module, &path[..1]].concat();
        let follow =
            |used: &[String], rest| self.resolve(module, &[used, rest].concat(), re_exports + 1);
        match word.as_str() {
            "crate" => self.resolve(&[], rest, re_exports),
            "self" => self.resolve(module, rest, re_exports),
            "super" => self.resolve(&module[..module.len().saturating_sub(1)], rest, re_exports),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest, re_exports),
            _ if re_exports == MAX_RE_EXPORTS || names.items.contains(word) => module.to_vec(),
            _ => match names.uses.get(word) {
                Some(used) => follow(used, rest),
                None => (names.globs.iter().map(|glob| follow(glob, &path[..1])))
                    .find(|found| self.0.get(found).is_some_and(|it| it.items.contains(word)))
                    .unwrap_or(module.to_vec()),
            },
        }
    }

    fn mutual_imports(&self) -> Vec<String> {
        let imports_of = |(module, names): (&Words, &Module)| {
            let imported = names.paths.iter().map(|path| self.resolve(module, path, 0));
            imported.map(|imported| (module.clone(), imported)).collect::<Vec<_>>()
        };
        let imports: BTreeSet<(Words, Words)> = self.0.iter().flat_map(imports_of).collect();
        let pairs = imports.iter().filter(|(one, other)| {
            one < other
                && !other.starts_with(one)
                && imports.contains(&(other.clone(), one.clone()))
        });
        pairs.map(|(one, other)| format!("{} and {}", one.join("::"), other.join("::"))).collect()
    }
}

/// Each Rust file below `folder` that is no test, by its path there.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for path in entries(folder) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.is_dir() && name != "tests" {
            let below = sources(&path).into_iter();
            found.extend(below.map(|(file, source)| (format!("{name}/{file}"), source)));
        } else if name.ends_with(".rs") && name != "tests.rs" {
            found.push((name.to_owned(), fs::read_to_string(&path).unwrap()));
        }
    }
    found
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn no_two_files_of_a_crate_import_each_other() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folders = ["", "crates", "tools"].into_iter().flat_map(|it| entries(&workspace.join(it)));
    let packages: Vec<_> = folders.filter(|folder| folder.join("Cargo.toml").exists()).collect();
    assert!(packages.len() > 10, "{packages:?}");
    let mut pairs = Vec::new();
    for package in packages {
        let files = sources(&package.join("src"));
        let files = files.iter().map(|(file, source)| (file.as_str(), source.as_str()));
        let name = package.strip_prefix(workspace).unwrap().display();
        pairs.extend(Crate::parse(files).mutual_imports().iter().map(|it| format!("{name}: {it}")));
    }
    assert!(pairs.is_empty(), "these import each other:\n{}", pairs.join("\n"));
}

#[test]
fn an_import_is_seen_in_every_form() {
    let lib = "mod a; mod b; pub use a::A as Renamed; pub use b::*;";
    let b = "pub use self::inner::Inner; use crate::Renamed; pub struct B;";
    let inner = "use crate::{a::A, b::B}; pub struct Inner;";
    for (a, pairs) in [
        ("use crate::b::B;", vec!["a and b"]),
        ("use crate::{B};", vec!["a and b"]),
        ("use super::b::{self};", vec!["a and b"]),
        ("fn f(_: crate::b::Inner) {}", vec!["a and b::inner"]),
        ("use crate::b as c; fn f() { c::Inner::new() }", vec!["a and b", "a and b::inner"]),
        ("// use crate::b::B;\nuse other::B;", vec![]),
    ] {
        let source = format!("{a}\npub struct A;");
        let files = [("lib.rs", lib), ("a.rs", &source), ("b/mod.rs", b), ("b/inner.rs", inner)];
        assert_eq!(Crate::parse(files).mutual_imports(), pairs, "{a}");
    }
}
