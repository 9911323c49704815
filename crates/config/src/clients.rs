//! The domain key `clients`: whose result queues a domain's tasks may name.

use serde_json::json;
use tds_wire::{ClientName, topology};

use crate::{error::Result, forms::Form, reader::Field};

const OWN_NAME: &str = "{domain}";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clients {
    Any,
    /// Each entry is a client's name, or `{domain}` for the client that is named like the domain.
    Only(Vec<ClientName>),
}

impl Clients {
    pub(crate) fn form() -> Form<Self> {
        Form::new(Self::read, |clients| clients.list().map_or(json!("any"), |list| json!(list)))
    }

    fn read(field: &Field) -> Result<Self> {
        let list = |field: &Field| {
            let items = field.items().ok_or_else(|| field.expected("a list of clients, in [ ]"))?;
            items.iter().map(read_entry).collect()
        };
        Ok(field.word_or("any", list)?.map_or(Self::Any, Self::Only))
    }

    /// Whether a task of `domain` may have its result sent to `queue`. Nothing shows whose a
    /// server-named queue or a direct reply-to address is, so no list covers one.
    pub fn allow(&self, domain: &str, queue: &str) -> bool {
        let Self::Only(entries) = self else { return true };
        topology::result_client(queue).is_some_and(|client| {
            let mut names = entries.iter().map(|it| if &**it == OWN_NAME { domain } else { it });
            names.any(|name| name == client.as_str())
        })
    }

    /// `None` for any.
    pub fn list(&self) -> Option<Vec<&str>> {
        let Self::Only(entries) = self else { return None };
        Some(entries.iter().map(ClientName::as_str).collect())
    }
}

/// A misspelt placeholder would otherwise pass for a name, and shut the right client out.
fn read_entry(field: &Field) -> Result<ClientName> {
    field.parsed(format!("a client's name without braces, or {OWN_NAME:?}"), |text| {
        ClientName::new(text).ok().filter(|_| text == OWN_NAME || !text.contains(['{', '}']))
    })
}

#[cfg(test)]
mod tests {
    use crate::Config;

    const FILE: &str = r#"
        defaults.each_domain.clients = ["web", "{domain}"]
        domains.trusted.clients = "any"
        domains.mute.clients = []
    "#;

    #[test]
    fn a_list_covers_the_queues_of_its_clients_and_no_other() {
        let pool = Config::parse(FILE).unwrap().pool(&"render".parse().unwrap());
        for (domain, queue, is_allowed) in [
            ("acme", "tds.results.web", true),
            ("acme", "tds.results.acme.1", true),
            ("shop.example", "tds.results.shop%2Eexample.1", true),
            ("shop.example", "tds.results.shop.example", false),
            ("acme", "tds.results.acme2", false),
            ("acme", "tds.results.%7Bdomain%7D", false),
            ("acme", "amq.gen-abc", false),
            ("acme", "amq.rabbitmq.reply-to.abc.def", false),
            ("trusted", "amq.gen-abc", true),
            ("mute", "tds.results.mute", false),
        ] {
            assert_eq!(pool.domain(domain).clients.allow(domain, queue), is_allowed, "{queue}");
        }
    }

    #[test]
    fn a_misspelt_placeholder_or_a_lone_name_is_refused() {
        for (value, reason) in [("['{tenant}']", "without braces"), ("'web'", "a list of clients")]
        {
            let error = Config::parse(&format!("domains.acme.clients = {value}")).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
    }
}
