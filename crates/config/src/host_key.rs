//! The key of an `http` task whose sender gave it none.

use serde::Deserialize;
use tds_wire::{MAX_TASK_KEY, truncate};
use url::Url;

use crate::PoolSettings;

impl PoolSettings {
    /// The key of a task that has this input and no `tds-key`.
    pub fn default_key(&self, input: &[u8]) -> Option<String> {
        self.keys_by_host.then(|| host_in(input)).flatten()
    }
}

/// Every other key is passed over, so that no input costs more than one reading of it.
#[derive(Deserialize)]
struct Input {
    http_request: Option<Target>,
    uri: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    uri: String,
}

/// The host of the `uri`, with its port unless that is the scheme's own.
fn host_in(input: &[u8]) -> Option<String> {
    let json = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    let Input { http_request, uri } = serde_json::from_slice(json).ok()?;
    let uri = http_request.map(|target| target.uri).or(uri)?;
    let url = Url::parse(&uri).ok()?;
    let host = url.host_str()?.trim_end_matches('.');
    let key = url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
    Some(truncate(&key, MAX_TASK_KEY as usize).to_owned())
}

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn every_spelling_of_a_host_is_one_key_and_only_in_an_http_pool() {
        let config = Config::parse("pools.hooks.builtin = { kind = 'http', allow = ['a.test'] }");
        let key = |pool: &str, input: &str| {
            config.as_ref().unwrap().pool(&pool.parse().unwrap()).default_key(input.as_bytes())
        };
        for (input, expected) in [
            (r#"{"uri": "https://me:pw@A.test.:443/x?y"}"#, Some("a.test")),
            ("\u{feff}{\"http_request\": {\"uri\": \"http://a.test\"}}\r\n", Some("a.test")),
            (r#"{"http_request": null, "uri": "http://0x7f.1:81"}"#, Some("127.0.0.1:81")),
            (r#"{"body": {"uri": "http://b.test"}, "uri": "http://a.test"}"#, Some("a.test")),
            (r#"{"uri": "/path"}"#, None),
            ("[", None),
        ] {
            assert_eq!(key("hooks", input).as_deref(), expected, "{input}");
            assert_eq!(key("render", input), None);
        }
    }
}
