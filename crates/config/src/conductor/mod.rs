//! Turns Conductor task definitions into pools.

mod definition;
mod pool;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde_json::Value;
use tds_wire::Name;

use self::{definition::Definition, pool::Pool};
use crate::{
    Config,
    error::{Error, Result, quoted},
    file,
    reader::child_path,
    root::{DEFAULT_MAX_POOLS, MOST_POOLS},
};

/// Collects definitions from any number of files.
#[derive(Debug, Default)]
pub struct Import {
    pools: BTreeMap<Name, Imported>,
    descriptive_fields: BTreeSet<&'static str>,
    skipped: Vec<String>,
    refused: Vec<String>,
}

#[derive(Debug)]
struct Imported {
    pool: Pool,
    origin: String,
}

impl Import {
    pub fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        self.add_text(path, &file::read_text(path)?)
    }

    /// Takes definitions, or lists of them, one after another. Fails only if `text` is not JSON;
    /// a definition that cannot be used goes to [`Import::refused`].
    pub fn add_text(&mut self, path: &Path, text: &str) -> Result<(), Error> {
        let documents = parse_json(text).map_err(|error| error.in_file(path))?;
        let values = documents.iter().flat_map(|document| match document {
            Value::Array(values) => values.as_slice(),
            value => std::slice::from_ref(value),
        });
        for (value, position) in values.zip(1..) {
            let mut origin =
                format!("{}, definition {position}", path.to_string_lossy().escape_debug());
            if let Some(name) = value["name"].as_str() {
                origin += &format!(" ({})", quoted(name));
            }
            if let Err(reason) = self.add(value, &origin) {
                self.refused.push(format!("{origin} is left out: {reason}"));
            }
        }
        Ok(())
    }

    fn add(&mut self, value: &Value, origin: &str) -> Result<()> {
        if value["tasks"].is_array() {
            self.skipped.push(format!("{origin} is a workflow, which has no equivalent; skipped"));
            return Ok(());
        }
        let definition = Definition::new(value)?;
        self.descriptive_fields.extend(definition.descriptive_fields());
        let pool = Pool::translate(&definition)?;
        Config::parse(&render(&[&pool]))?;
        match self.pools.get(&pool.name) {
            Some(first) if first.pool.table == pool.table => {
                self.skipped.push(format!("{origin} repeats {}; skipped", first.origin));
            }
            Some(first) => {
                return Err(Error::new(format!(
                    "its name collides with {}, which has other settings; rename one",
                    first.origin
                )));
            }
            None if self.pools.len() == MOST_POOLS => {
                return Err(Error::new(format!("tds takes at most {MOST_POOLS} pools")));
            }
            None => {
                self.pools.insert(pool.name.clone(), Imported { pool, origin: origin.to_owned() });
            }
        }
        Ok(())
    }

    /// A configuration file that [`Config::parse`] accepts.
    pub fn to_toml(&self) -> String {
        render(&self.pools.values().map(|imported| &imported.pool).collect::<Vec<_>>())
    }

    /// What has no equivalent or works differently: a line for each matter, with its pools.
    pub fn notes(&self) -> Vec<String> {
        let mut pools_by_note = BTreeMap::<&str, Vec<&str>>::new();
        for (name, imported) in &self.pools {
            for note in &imported.pool.notes {
                pools_by_note.entry(note).or_default().push(name);
            }
        }
        let notes =
            pools_by_note.iter().map(|(note, pools)| format!("{note} ({})", pools.join(", ")));
        let fields = Vec::from_iter(self.descriptive_fields.iter().copied()).join(", ");
        let descriptive = (!fields.is_empty())
            .then(|| format!("fields that only describe a task have no equivalent: {fields}"));
        self.skipped.iter().cloned().chain(notes).chain(descriptive).collect()
    }

    /// A line for each definition that is missing from the TOML, with the reason.
    pub fn refused(&self) -> &[String] {
        &self.refused
    }
}

fn parse_json(text: &str) -> Result<Vec<Value>> {
    let text = file::without_bom(text);
    let documents = serde_json::Deserializer::from_str(text).into_iter();
    match documents.collect::<Result<Vec<Value>, _>>() {
        Ok(documents) if documents.is_empty() => Err(Error::new("is empty")),
        Ok(documents) => Ok(documents),
        Err(error) => Err(Error::new(match tds_wire::json_line::advice_on(text, &error) {
            Some(advice) => format!("is not valid JSON: {error}: {advice}"),
            None => format!("is not valid JSON: {error}"),
        })),
    }
}

fn render(pools: &[&Pool]) -> String {
    let mut sections = vec!["# Imported from Conductor task definitions.\n".to_owned()];
    if pools.len() > DEFAULT_MAX_POOLS {
        sections.push(format!("max_pools = {MOST_POOLS}\n"));
    }
    sections.extend(pools.iter().map(|pool| pool.table.clone()));

    let mut groups: Vec<_> =
        pools.iter().filter_map(|pool| pool.isolation_group.as_ref()).collect();
    groups.sort();
    groups.dedup();
    // Conductor gives an isolation group one thread, unless its server is set up otherwise.
    let table = |group: &Name| format!("[{}]\nslots = 1\n", child_path("isolation_groups", group));
    sections.extend(groups.into_iter().map(table));
    sections.join("\n")
}
