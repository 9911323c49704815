//! Conductor's `kafka_request`, checked against what the pool allows.

use rdkafka::message::{Header, OwnedHeaders};
use tds_config::KafkaBuiltin;
use tds_worker::Failure;
use url::Url;

use crate::input::{Input, missing};

const DEFAULT_PORT: u16 = 9092;
const MAX_SERVERS: usize = 32;
const SERIALIZERS: &str = "org.apache.kafka.common.serialization.";

pub(super) struct Record<'a> {
    /// They are sorted, and each is written `host:port`.
    pub(super) servers: Vec<String>,
    pub(super) topic: String,
    pub(super) key: Vec<u8>,
    /// This is JSON, so a string keeps its quotes.
    pub(super) value: &'a str,
    pub(super) headers: OwnedHeaders,
}

impl<'a> Record<'a> {
    pub(super) fn read(json: &'a [u8], pool: &KafkaBuiltin) -> Result<Self, Failure> {
        let input = Input::parse(json)?.object("kafka_request")?;
        let input = input.ok_or_else(|| missing("kafka_request"))?;
        let servers = read_servers(&input.required_text("bootStrapServers")?, pool)?;
        let topic = input.required_text("topic")?;
        if !pool.topics.contains(&topic) {
            let topic = tds_wire::truncate(&topic, 300);
            let reason =
                format!("the topic {topic:?} is not allowed: it is not in the pool's topics");
            return Err(Failure::permanent(reason));
        }
        let value = input.raw("value").ok_or_else(|| missing("value"))?.get();
        let headers = input.headers()?.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value: Some(value) })
        });
        Ok(Self { servers, topic, key: read_key(&input)?, value, headers })
    }
}

/// librdkafka gets each server as it was judged, not as it was written.
fn read_servers(list: &str, pool: &KafkaBuiltin) -> Result<Vec<String>, Failure> {
    let malformed = || {
        Failure::permanent(format!(
            "bootStrapServers must be 1 to {MAX_SERVERS} of host:port, with commas between"
        ))
    };
    let mut servers = Vec::new();
    for server in list.split(',').map(str::trim).filter(|server| !server.is_empty()) {
        let url = Url::parse(&format!("kafka://{server}")).ok();
        let url = url.filter(|_| !server.contains(['@', '/', '?', '#'])).ok_or_else(malformed)?;
        let host = url.host_str().and_then(|host| url::Host::parse(host).ok());
        let host = host.filter(|_| servers.len() < MAX_SERVERS).ok_or_else(malformed)?.to_string();
        let port = url.port().unwrap_or(DEFAULT_PORT);
        // Decoding may have brought out a comma, at which librdkafka would split the name.
        if host.contains(',') || !pool.allow.permits(&host, port) {
            let reason = format!("the server {host}:{port} is not in the pool's allow list");
            return Err(Failure::permanent(reason));
        }
        servers.push(format!("{host}:{port}"));
    }
    servers.sort();
    servers.dedup();
    if servers.is_empty() { Err(malformed()) } else { Ok(servers) }
}

fn read_key(input: &Input) -> Result<Vec<u8>, Failure> {
    let key = input.as_text("key")?.unwrap_or_else(|| "null".into());
    let class: Option<String> = input.get("keySerializer", "text")?;
    let bytes = match class.as_deref().map(|class| class.trim_start_matches(SERIALIZERS)) {
        None | Some("StringSerializer") => return Ok(key.into_bytes()),
        Some("LongSerializer") => key.parse().map(|key: i64| key.to_be_bytes().to_vec()),
        Some("IntegerSerializer") => key.parse().map(|key: i32| key.to_be_bytes().to_vec()),
        Some(_) => {
            return Err(Failure::permanent(format!(
                "keySerializer must be {SERIALIZERS}StringSerializer, LongSerializer or \
                 IntegerSerializer"
            )));
        }
    };
    bytes.map_err(|cause| {
        Failure::permanent(format!("the key does not suit keySerializer: {cause}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tds_config::{BuiltinKind, Config};
    use tds_worker::FailureKind;

    use super::*;

    /// The servers and the key of a good request with `changes`.
    fn read(changes: Value) -> Result<(Vec<String>, Vec<u8>), Failure> {
        let toml = "pools.p.builtin = { kind = 'kafka', topics = ['t'], \
                    allow = ['a.test:9092', '*.b.test'] }";
        let config = Config::parse(toml).unwrap();
        let BuiltinKind::Kafka(pool) = &config.builtins["p"].kind else { unreachable!() };
        let mut request = json!({"bootStrapServers": "a.test", "topic": "t", "value": 1});
        request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let input = json!({"kafka_request": request}).to_string();
        Record::read(input.as_bytes(), pool).map(|record| (record.servers, record.key))
    }

    #[test]
    fn servers_are_spelled_one_way() {
        let (servers, _) = read(json!({"bootStrapServers": "x.b.test:1, A.test,a.test"})).unwrap();
        assert_eq!(servers, ["a.test:9092", "x.b.test:1"]);
    }

    #[test]
    fn keys_are_serialized_as_in_java() {
        let key = |key: Value, class: &str| {
            let class = format!("{SERIALIZERS}{class}Serializer");
            read(json!({"key": key, "keySerializer": class})).unwrap().1
        };
        assert_eq!(key(json!("k"), "String"), b"k");
        assert_eq!(key(Value::Null, "String"), b"null");
        assert_eq!(key(json!("258"), "Long"), [0, 0, 0, 0, 0, 0, 1, 2]);
        assert_eq!(key(json!(-1), "Integer"), [255; 4]);
    }

    #[test]
    fn a_request_outside_the_lists_or_the_format_fails_for_good() {
        for (changes, reason) in [
            (json!({"bootStrapServers": "a.test:9093"}), "a.test:9093 is not in the pool's"),
            (json!({"bootStrapServers": "a.test,c.test"}), "c.test:9092 is not in the pool's"),
            (json!({"bootStrapServers": "c.test%2Cx.b.test"}), "is not in the pool's"),
            (json!({"bootStrapServers": "c.test x.b.test"}), "host:port"),
            (json!({"bootStrapServers": "c.test@a.test"}), "host:port"),
            (json!({"bootStrapServers": " , "}), "host:port"),
            (json!({"topic": "other"}), "\"other\" is not allowed"),
            (json!({"value": null}), "has no value"),
            (json!({"key": "x", "keySerializer": "LongSerializer"}), "does not suit"),
            (json!({"keySerializer": "Avro"}), "keySerializer must be"),
        ] {
            let failure = read(changes).unwrap_err();
            assert_eq!(failure.kind(), FailureKind::Permanent);
            assert!(failure.reason().contains(reason), "{failure} lacks {reason}");
        }
    }
}
