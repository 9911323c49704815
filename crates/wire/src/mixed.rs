//! Mixed packs: the small packs of many domains in one message, for one pool.
//!
//! They go to the exchange [`topology::MIXED`], and the permission to write there is what lets a
//! client act for every domain. Nothing in a message can claim that right.
//!
//! A domain that floods has its messages led to the second intake. A mixed pack would take its
//! tasks past those, and so out of order. So domains fall into shards, a pack's routing key names
//! the shard that it keeps to, and the broker returns it while a domain of that shard floods.

use std::fmt;

use bytes::Bytes;

use crate::{
    Death, DomainName, Message,
    pack::{self, BrokenPack, MAX_RECORDS},
    topology,
};

/// More would mean fewer bystanders for a flood, and more messages while it lasts.
const SHARDS: u8 = 16;

/// Matches the routing key of every mixed pack.
pub const ANY_KEY: &str = "*.*.*";

/// Marks a mixed pack that a dispatcher has published again, and whose deaths are therefore gone.
const PUBLISHED_AGAIN: &str = "x-tds-mixed";

/// What one domain would have sent to [`topology::TASKS`] in a message of its own.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Part {
    #[prost(string, tag = "1")]
    pub routing_key: String,
    /// A pack of [`crate::record::Submission`].
    #[prost(bytes = "bytes", tag = "2")]
    pub pack: Bytes,
}

/// The domains that a mixed pack may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shard {
    All,
    Numbered(u8),
}

impl Shard {
    /// Clients in any language must agree on this, so it is a plain sum of the name's bytes.
    pub fn of(domain: &str) -> Self {
        Self::Numbered(domain.bytes().fold(0, u8::wrapping_add) % SHARDS)
    }

    /// The broker names a returned message only by its key, so each pack has a `serial` of its own.
    pub fn routing_key(self, pool: &str, serial: u64) -> String {
        format!("{self}.{pool}.{serial}")
    }
}

/// No domain is spelt with a tilde, so such a key never passes for a domain's.
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("~all"),
            Self::Numbered(number) => write!(f, "~{number}"),
        }
    }
}

/// The keys that bind a pool's intake to [`topology::MIXED_POOLS`] while these domains flood.
pub fn bindings(pool: &str, flooding: &[DomainName]) -> Vec<String> {
    if flooding.is_empty() {
        return vec![topology::intake_binding(pool)];
    }
    shard_bindings(pool, |shard| flooding.iter().all(|domain| Shard::of(domain) != shard))
}

/// Every key that [`bindings`] can give.
pub fn all_bindings(pool: &str) -> Vec<String> {
    [bindings(pool, &[]), shard_bindings(pool, |_| true)].concat()
}

fn shard_bindings(pool: &str, is_open: impl Fn(Shard) -> bool) -> Vec<String> {
    let open = (0..SHARDS).map(Shard::Numbered).filter(|shard| is_open(*shard));
    open.map(|shard| format!("{shard}.{pool}.*")).collect()
}

/// Whether the broker took this message through [`topology::MIXED`], be it before it expired.
pub fn is_mixed(message: &Message) -> bool {
    if ![topology::EXPIRED, topology::RESCUE].contains(&message.exchange.as_str()) {
        return message.exchange == topology::MIXED;
    }
    let headers = &message.properties.headers;
    match Death::all(headers).find(|death| death.queue != topology::EXPIRED) {
        Some(death) => death.exchange == topology::MIXED,
        // What has died in no other queue was published by a dispatcher.
        None => headers.contains(PUBLISHED_AGAIN),
    }
}

/// Keeps the answer of [`is_mixed`] for a message that a dispatcher will publish without its deaths.
pub fn keep_origin(message: &mut Message) {
    match is_mixed(message) {
        true => _ = message.properties.headers.set_integer(PUBLISHED_AGAIN, 1),
        false => _ = message.properties.headers.0.remove(PUBLISHED_AGAIN),
    }
}

/// The parts are slices of `body`. Together they hold no more tasks than one pack may.
pub fn parts(body: &Bytes) -> Result<Vec<Part>, BrokenPack> {
    let parts: Vec<Part> = pack::unpack_shared(body)?;
    match parts.iter().map(|part| pack::count(&part.pack)).sum() {
        ..=MAX_RECORDS => Ok(parts),
        _ => Err(BrokenPack::TooMany),
    }
}

/// Calls `read` with the message that each part stands for.
pub fn for_each_part(message: &Message, mut read: impl FnMut(&Message)) -> Result<(), BrokenPack> {
    let parts = parts(&message.body)?;
    let mut own = Message { exchange: topology::TASKS.into(), ..message.clone() };
    for Part { routing_key, pack } in parts {
        (own.routing_key, own.body) = (routing_key, pack);
        read(&own);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use amq_protocol::types::FieldTable;

    use super::*;
    use crate::{Value, pack::Pack};

    /// A message that came by `exchange`, and died in those queues after those exchanges.
    fn arrived(exchange: &str, deaths: &[(&str, &str)]) -> Message {
        let entry = |&(queue, exchange): &(&str, &str)| {
            let mut table = FieldTable::default();
            for (name, text) in [("queue", queue), ("exchange", exchange), ("reason", "expired")] {
                table.insert(name.into(), Value::LongString(text.into()));
            }
            Value::FieldTable(table)
        };
        let mut message = Message::new(exchange, "~all.a.1", pack::properties(), "");
        let deaths: Vec<_> = deaths.iter().map(entry).collect();
        message.properties.headers.set("x-death", Value::FieldArray(deaths.into()));
        message
    }

    #[test]
    fn only_the_exchange_makes_a_pack_mixed() {
        use topology::{EXPIRED, MIXED, TASKS};
        assert!(is_mixed(&arrived(MIXED, &[])));
        assert!(is_mixed(&arrived(EXPIRED, &[("tds.intake.a", MIXED)])));
        for mut claimed in [
            arrived(TASKS, &[("tds.intake.a", MIXED)]),
            arrived(EXPIRED, &[("tds.intake.a", TASKS), ("tds.results.a", MIXED)]),
        ] {
            claimed.properties.headers.set_integer(PUBLISHED_AGAIN, 1);
            assert!(!is_mixed(&claimed), "{claimed:?}");
        }
    }

    #[test]
    fn the_origin_outlasts_a_rescue_and_a_false_one_does_not() {
        use topology::{EXPIRED, MIXED, RESCUE, TASKS};
        for (exchange, stays_mixed) in [(MIXED, true), (TASKS, false)] {
            let mut message = arrived(RESCUE, &[(EXPIRED, EXPIRED), ("tds.intake.a", exchange)]);
            message.properties.headers.set_integer(PUBLISHED_AGAIN, 1);
            keep_origin(&mut message);
            message.properties.headers.0.remove("x-death");
            message.exchange = EXPIRED.into();
            assert_eq!(is_mixed(&message), stays_mixed);
        }
    }

    #[test]
    fn a_flood_closes_its_own_shard_and_the_key_for_all() {
        assert_eq!(bindings("p", &[]), ["*.p.*"]);
        assert_eq!(Shard::of("acme").routing_key("p", 9), "~6.p.9");
        let open = bindings("p", &["acme".parse().unwrap()]);
        let closed: Vec<_> =
            all_bindings("p").into_iter().filter(|it| !open.contains(it)).collect();
        assert_eq!(closed, ["*.p.*", "~6.p.*"]);
    }

    #[test]
    fn the_parts_share_one_limit_on_records() {
        let part = Part { pack: [&[1], &[0; 3000][..]].concat().into(), ..Part::default() };
        let mut pack = Pack::default();
        pack.push(&part);
        assert_eq!(parts(&pack.clone().finish()), Ok(vec![part.clone()]));
        pack.push(&part);
        assert_eq!(parts(&pack.finish()), Err(BrokenPack::TooMany));
    }
}
