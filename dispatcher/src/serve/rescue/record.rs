//! What the stream `tds.rescue` holds: dropped messages, and the dispatchers' marks.

use serde::{Deserialize, Serialize};
use tds_observe::unix_ms;
use tds_wire::{Death, Message, Properties, control::to_json, header, mixed, topology};

const VERSION: u32 = 1;
const OFFSET: &str = "x-stream-offset";
/// The queue of a message that is in the stream again because that queue refused it.
const ORIGIN: &str = "x-tds-origin";
/// When a message was last put back, in milliseconds since the Unix epoch.
const RESCUED: &str = "x-tds-rescued";
/// An owner knows a returned forward from a reply by its last death, which a rescue overwrites.
const KEPT: [(&str, &str); 2] = [
    (header::LAST_DEATH_QUEUE, "x-tds-earlier-death-queue"),
    (header::LAST_DEATH_REASON, "x-tds-earlier-death-reason"),
];

/// A stream has no end to find and no acknowledgement that lasts, so a mark stands for both.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    version: u32,
    pub(super) id: u64,
    /// Every message before this offset has been put back.
    pub(super) put_back_before: i64,
    /// News of how long a new probe needs to find the policy that is in force; 0 once it is mended.
    #[serde(default, rename = "doubt_ms", skip_serializing_if = "Option::is_none")]
    pub(super) time_to_detect_ms: Option<u64>,
}

pub(super) struct Dropped {
    /// As it is to be published again.
    pub(super) message: Message,
    pub(super) queue: String,
    /// Set if it shows a policy at work.
    pub(super) death: Option<Death>,
    /// When it was put back before, if it was.
    pub(super) put_back_ms: Option<i64>,
}

pub(super) enum Record {
    Mark(Mark),
    Dropped(Box<Dropped>),
    Unknown,
}

impl Mark {
    pub(super) fn new(put_back_before: i64) -> Self {
        Self { version: VERSION, id: rand::random(), put_back_before, time_to_detect_ms: None }
    }

    pub(super) fn to_message(self) -> Message {
        Message::to_queue(topology::RESCUE, Properties::persistent(), to_json(&self))
    }
}

impl Record {
    /// With its offset.
    pub(super) fn read(message: Message) -> (i64, Self) {
        let offset = message.properties.headers.integer(OFFSET).unwrap_or_default();
        if message.exchange == topology::RESCUE {
            return (
                offset,
                Dropped::read(message).map_or(Self::Unknown, |it| Self::Dropped(it.into())),
            );
        }
        let mark = serde_json::from_slice::<Mark>(&message.body).ok();
        (offset, mark.filter(|mark| mark.version == VERSION).map_or(Self::Unknown, Self::Mark))
    }
}

impl Dropped {
    fn read(mut message: Message) -> Option<Self> {
        mixed::keep_origin(&mut message);
        let headers = &mut message.properties.headers;
        let deaths: Vec<Death> = Death::all(headers).take(2).collect();
        let (death, earlier) = (deaths.first(), deaths.get(1));
        let queue = match death {
            Some(death) if death.reason == "rejected" => return None,
            Some(death) => death.queue.clone(),
            None => headers.text(ORIGIN)?.into_owned(),
        };
        let put_back_ms = headers.integer(RESCUED);
        headers.0.retain(|name, _| {
            let is_stale = [OFFSET, ORIGIN, "x-death"].contains(&name.as_str());
            !is_stale && !name.starts_with("x-last-death-") && !header::belongs_to_broker(name)
        });
        headers.set_integer(RESCUED, unix_ms().cast_signed());
        let values = [earlier.map(|it| it.queue.clone()), earlier.map(|it| it.reason.clone())];
        for ((name, kept_as), value) in KEPT.into_iter().zip(values) {
            if let Some(value) = value.or_else(|| Some(headers.text(kept_as)?.into_owned())) {
                headers.set_text(name, &value).set_text(kept_as, value);
            }
        }
        // The broker would refuse another's user_id.
        (message.properties.user_id, message.properties.expiration) = (None, None);
        // Only the tasks in tds.expired are told apart by their routing keys.
        (message.exchange, message.routing_key) = match queue == topology::EXPIRED {
            true => (queue.clone(), message.routing_key),
            false => (String::new(), queue.clone()),
        };
        let death = death.filter(|death| !death.had_expiration).cloned();
        topology::is_own(&queue).then_some(Self { message, queue, death, put_back_ms })
    }

    /// For the end of the stream, to be tried again later.
    pub(super) fn postponed(self) -> Message {
        let mut message = Message { exchange: topology::RESCUE.into(), ..self.message };
        message.properties.headers.set_text(ORIGIN, self.queue);
        message
    }
}
