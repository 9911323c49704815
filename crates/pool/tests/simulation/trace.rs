//! A hash of all that the owners in one run did. A change that only moves code must keep it.
//!
//! `TRACES=FILE` appends a line for each run to that file.

use std::{
    fs::File,
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
};

use tds_pool::Output;
use tds_scheduler::Micros;
use tds_wire::status::{Observation, PoolStatus};

#[derive(Debug, Default)]
pub(crate) struct Trace(DefaultHasher);

impl Trace {
    pub(crate) fn turn(&mut self, wake: Micros, outputs: &[Output], observations: &[Observation]) {
        (wake, format!("{observations:?}")).hash(&mut self.0);
        for output in outputs.iter().filter(|it| !matches!(it, Output::Index(_))) {
            let Output::Publish(operation, messages) = output else {
                format!("{output:?}").hash(&mut self.0);
                continue;
            };
            format!("{operation:?}").hash(&mut self.0);
            for it in messages {
                (&it.exchange, &it.routing_key, it.properties.encode().unwrap(), &it.body)
                    .hash(&mut self.0);
            }
        }
    }

    pub(crate) fn status(&mut self, status: &PoolStatus) {
        format!("{status:?}").hash(&mut self.0);
    }
}

impl PartialEq for Trace {
    fn eq(&self, other: &Self) -> bool {
        self.0.finish() == other.0.finish()
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let Some(path) = std::env::var_os("TRACES") else { return };
        let test = std::thread::current();
        let line = format!("{} {:016x}\n", test.name().unwrap(), self.0.finish());
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        file.write_all(line.as_bytes()).unwrap();
    }
}
