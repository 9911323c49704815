//! Reads the names of pools, queues, topics and hosts.

use tds_wire::Name;

use crate::{error::Result, reader::Field};

impl Field<'_> {
    pub(crate) fn check_pool_name(&self, name: &Name) -> Result<()> {
        if name.is_unrouted_pool() {
            return Err(
                self.error(format!("{name} is reserved for dead letters that have no pool"))
            );
        }
        Ok(())
    }

    pub(crate) fn pool_name(&self) -> Result<Name> {
        let name = self.name()?;
        self.check_pool_name(&name).map(|()| name)
    }

    pub(crate) fn short_text(&self) -> Result<String> {
        self.parsed("text of 1 to 255 bytes with no control character", |text| {
            ((1..=255).contains(&text.len()) && !text.contains(char::is_control))
                .then(|| text.to_owned())
        })
    }

    /// A queue that belongs to someone other than tds.
    pub(crate) fn foreign_queue(&self) -> Result<String> {
        let queue = self.short_text()?;
        if queue.starts_with("tds.") {
            return Err(self.expected("a queue outside tds.*, which are tds's own"));
        }
        Ok(queue)
    }

    pub(crate) fn topic(&self) -> Result<String> {
        self.parsed("a topic of 1 to 249 of the characters A-Z a-z 0-9 . _ -", |text| {
            is_made_of(text, 249, b"._-").then(|| text.to_owned())
        })
    }

    /// Its error quotes nothing, because what is written here by mistake is often
    /// `user:password@host`.
    pub(crate) fn address(&self) -> Result<String> {
        let address = self.as_str().filter(|text| is_made_of(text, 300, b"._-:[]*"));
        address.map(str::to_owned).ok_or_else(|| {
            self.error("must be one \"host\" or \"host:port\", with no scheme, user or path")
        })
    }
}

fn is_made_of(text: &str, max_len: usize, punctuation: &[u8]) -> bool {
    (1..=max_len).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}
