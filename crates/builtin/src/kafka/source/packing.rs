//! Puts the small tasks of one batch into packs, because the broker's cost is for each message.

use std::collections::HashMap;

use tds_wire::{
    Message, Properties, header,
    pack::{self, Pack},
    record::{Submission, Uid},
    topology,
};

/// A larger input is worth a message of its own.
const MOST_PACKED_BYTES: usize = 32 << 10;

/// A message to send, and the places in the batch of the records that it stands for.
pub(super) type Packed = (Message, Vec<usize>);

/// Tasks with one routing key keep their order.
pub(super) fn pack_all(batch: &[&Message]) -> Vec<Packed> {
    let mut groups: Vec<(Pack, Vec<usize>)> = Vec::new();
    let mut open: HashMap<&str, usize> = HashMap::new();
    for (place, message) in batch.iter().enumerate() {
        let key = message.routing_key.as_str();
        let Some(task) = as_record(message) else {
            open.remove(key);
            groups.push((Pack::default(), vec![place]));
            continue;
        };
        let has_room = |group: &usize| groups[*group].0.has_room_for(pack::size_of(&task));
        let group = open.get(key).copied().filter(has_room).unwrap_or_else(|| {
            groups.push(Default::default());
            groups.len() - 1
        });
        open.insert(key, group);
        groups[group].0.push(&task);
        groups[group].1.push(place);
    }
    let finish = |(mut pack, places): (Pack, Vec<usize>)| {
        let first = batch[places[0]];
        if places.len() == 1 {
            return (first.clone(), places);
        }
        let reply_to = first.properties.reply_to.clone();
        let properties = Properties { reply_to, ..pack::properties() };
        (Message::new(&first.exchange, &first.routing_key, properties, pack.finish()), places)
    };
    groups.into_iter().map(finish).collect()
}

/// `None` for a rejection, and for a task that cannot be in a pack or gains nothing there.
fn as_record(Message { exchange, properties, body, .. }: &Message) -> Option<Submission> {
    let may_be_packed = exchange == topology::SOURCES
        && body.len() <= MOST_PACKED_BYTES
        && !properties.headers.contains(header::RETURN_TO);
    may_be_packed.then_some(())?;
    Some(Submission {
        uid: Uid::random(),
        id: properties.correlation_id.clone()?,
        properties: properties.encode().ok()?,
        body: body.clone(),
        packed_result: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_task_passes_a_large_one_with_its_routing_key() {
        let large = MOST_PACKED_BYTES + 1;
        let batch =
            [("a", 1), ("b", 1), ("a", 1), ("a", large), ("a", 1), ("b", 1)].map(|(key, size)| {
                let properties =
                    Properties { correlation_id: Some("id".into()), ..Properties::default() };
                Message::new(topology::SOURCES, key, properties, vec![0; size])
            });
        let packed = pack_all(&batch.each_ref());
        let shape =
            packed.iter().map(|(sent, places)| (pack::is_pack(&sent.properties), &places[..]));
        let expected = [(true, &[0, 2][..]), (true, &[1, 5]), (false, &[3]), (false, &[4])];
        assert_eq!(shape.collect::<Vec<_>>(), expected);
    }
}
