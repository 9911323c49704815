use tds_wire::{
    DomainName, Priority,
    mixed::{self, Shard},
    pack::{self, TARGET_BYTES},
};

use super::{batch::MAX_TASKS, *};
use crate::Uid;

const USUAL: Class =
    Class { priority: Priority::Default, reply_to: ReplyTo::Nobody, at_most_once: false };

fn outbox() -> Outbox {
    Outbox::new(Duration::from_secs(3600))
}

fn line(domain: &str) -> LineKey {
    LineKey { domain: DomainName::new(domain).unwrap(), pool: Name::new("pool").unwrap() }
}

fn task(id: impl ToString) -> Submission {
    Submission { uid: Uid::random(), id: id.to_string(), ..Submission::default() }
}

fn push(outbox: &Outbox, domain: &str, id: impl ToString) -> Confirmation {
    outbox.push_task(line(domain), USUAL, &task(id))
}

fn ids(body: &[u8]) -> Vec<String> {
    pack::unpack::<Submission>(body).unwrap().into_iter().map(|task| task.id).collect()
}

fn take_all(outbox: &Outbox) -> Vec<(Sent, Bytes)> {
    std::iter::from_fn(|| outbox.take(|_| true)).collect()
}

#[test]
fn interleaved_domains_are_each_packed_while_their_first_task_is_unconfirmed() {
    let outbox = outbox();
    let (mut callers, mut sent) = (Vec::new(), Vec::new());
    for round in 0..4 {
        for domain in 0..100 {
            callers.push(push(&outbox, &format!("d{domain}"), round));
            sent.extend(outbox.take(|_| true));
        }
    }
    assert_eq!(sent.len(), 100);
    sent.iter().for_each(|(sent, ..)| outbox.settle(sent, Ok(())));
    let packs: Vec<_> = take_all(&outbox).iter().map(|(.., body)| ids(body)).collect();
    assert_eq!(packs, vec![["1", "2", "3"]; 100]);
}

#[test]
fn a_flood_is_cut_into_packs_and_another_domain_takes_the_next_turn() {
    let outbox = outbox();
    let _flood: Vec<_> = (0..20 * MAX_TASKS).map(|id| push(&outbox, "noisy", id)).collect();
    let _quiet = push(&outbox, "quiet", "q");
    let sizes: Vec<_> = take_all(&outbox).iter().map(|(.., body)| ids(body).len()).collect();
    assert_eq!(sizes, [MAX_TASKS, 1, MAX_TASKS, MAX_TASKS, MAX_TASKS]);
}

#[test]
fn a_pool_with_no_room_keeps_its_turn_and_holds_up_no_other() {
    let outbox = outbox();
    let sound = LineKey { pool: Name::new("sound").unwrap(), ..line("acme") };
    let _callers =
        [push(&outbox, "acme", "held"), outbox.push_task(sound.clone(), USUAL, &task("free"))];
    let take_sound = || outbox.take(|pool| *pool == sound.pool).map(|(.., body)| ids(&body));
    assert_eq!([take_sound(), take_sound()], [Some(vec!["free".to_owned()]), None]);
    assert_eq!(ids(&take_all(&outbox)[0].1), ["held"]);
}

#[test]
fn a_large_task_travels_alone() {
    let outbox = outbox();
    let large = Submission { body: vec![0; TARGET_BYTES].into(), ..task("large") };
    let _callers = [
        push(&outbox, "acme", "before"),
        outbox.push_task(line("acme"), USUAL, &large),
        push(&outbox, "acme", "after"),
    ];
    let packs: Vec<_> = take_all(&outbox).iter().map(|(.., body)| ids(body)).collect();
    assert_eq!(packs, [["before"], ["large"]]);
}

#[test]
fn no_task_overtakes_a_cancel_or_an_earlier_task_of_its_priority() {
    let outbox = outbox();
    let add = |priority, reply_to, id| {
        outbox.push_task(line("acme"), Class { priority, reply_to, ..USUAL }, &task(id))
    };
    let _callers = [
        add(Priority::Low, ReplyTo::Nobody, "a"),
        add(Priority::High, ReplyTo::Nobody, "b"),
        add(Priority::Low, ReplyTo::Nobody, "c"),
        add(Priority::Low, ReplyTo::Handles, "d"),
        add(Priority::Low, ReplyTo::Nobody, "e"),
        outbox.push_cancel(line("acme"), "b"),
        add(Priority::High, ReplyTo::Nobody, "b"),
    ];
    let mut order = Vec::new();
    while let Some((sent, body)) = outbox.take(|_| true) {
        outbox.settle(&sent, Ok(()));
        order.push(match sent.kind {
            Kind::Own(_, Content::Cancel { id }) => format!("cancel {id}"),
            _ => ids(&body).concat(),
        });
    }
    assert_eq!(order, ["ac", "b", "d", "e", "cancel b", "b"]);
    assert!(lock(&outbox.state).lines.is_empty());
}

#[test]
fn after_a_lost_channel_the_same_bytes_go_out_again_ahead_of_newer_tasks() {
    let outbox = outbox();
    let first = push(&outbox, "acme", 1);
    let (.., body) = outbox.take(|_| true).unwrap();
    outbox.rewind(true);
    let second = push(&outbox, "acme", 2);
    let (sent, again) = outbox.take(|_| true).unwrap();
    assert_eq!(again, body);
    outbox.settle(&sent, Ok(()));
    assert!(matches!((first.get(), second.get()), (Some(Ok(())), None)));
}

#[test]
fn a_timeout_says_whether_the_task_may_have_been_stored() {
    let outbox = outbox();
    let sent = push(&outbox, "acme", 1);
    outbox.take(|_| true).unwrap();
    let held_back = push(&outbox, "acme", 2);
    assert!(!outbox.expire(outbox.timeout, String::new));
    assert!(outbox.expire(Duration::ZERO, String::new));
    assert!(matches!(sent.get(), Some(Err(Error::Unconfirmed { maybe_sent: true, .. }))));
    assert!(matches!(held_back.get(), Some(Err(Error::Unconfirmed { maybe_sent: false, .. }))));
    assert!(outbox.take(|_| true).is_none());
}

#[test]
fn tasks_whose_callers_have_left_are_not_kept() {
    let outbox = outbox();
    drop(push(&outbox, "acme", 1));
    assert!(outbox.take(|_| true).is_none());
    outbox.expire(outbox.timeout, String::new);
    assert!(lock(&outbox.state).lines.is_empty());
}

fn mixing_outbox() -> Outbox {
    let outbox = outbox();
    outbox.set_mixing(true);
    outbox
}

/// Each domain in a message, with its ids.
fn contents((sent, body): &(Sent, Bytes)) -> Vec<String> {
    let describe =
        |key: &str, pack| format!("{} {}", &key[..key.find('.').unwrap()], ids(pack).concat());
    match &sent.kind {
        Kind::Own(route, Content::Tasks(..)) => vec![describe(&route.to_string(), body)],
        Kind::Own(route, Content::Cancel { id }) => vec![format!("{} cancel {id}", route.domain)],
        Kind::Mixed(_) => {
            let parts = mixed::parts(body).unwrap();
            parts
                .iter()
                .map(|part| {
                    format!(
                        "{} {}",
                        Route::domain_of(&part.routing_key).unwrap(),
                        ids(&part.pack).concat()
                    )
                })
                .collect()
        }
    }
}

fn take_back(outbox: &Outbox, (sent, _): &(Sent, Bytes)) -> Shard {
    let Kind::Mixed(group) = sent.kind else { panic!("{sent:?} is not mixed") };
    outbox.take_back(sent, group);
    group.shard
}

#[test]
fn thousands_of_domains_take_a_few_messages_and_the_first_wait_for_nothing() {
    let outbox = mixing_outbox();
    let (mut callers, mut sent) = (Vec::new(), Vec::new());
    for domain in 0..2500 {
        callers.push(push(&outbox, &format!("d{domain}"), "x"));
        sent.extend(take_all(&outbox));
    }
    assert_eq!(sent.iter().map(contents).collect::<Vec<_>>(), [["d0 x"], ["d1 x"]]);
    outbox.settle(&sent[0].0, Ok(()));
    let mixed = take_all(&outbox);
    assert_eq!(mixed.iter().map(|it| contents(it).len()).collect::<Vec<_>>(), [1000, 1000, 498]);
    mixed.iter().chain(&sent[1..]).for_each(|(sent, _)| outbox.settle(sent, Ok(())));
    assert!(callers.iter().all(|caller| matches!(caller.get(), Some(Ok(())))));
    assert!(lock(&outbox.state).lines.is_empty());
}

#[test]
fn a_flood_stays_out_of_mixed_packs_and_does_not_hold_them_up() {
    let outbox = mixing_outbox();
    let _flood: Vec<_> = (0..20 * MAX_TASKS).map(|id| push(&outbox, "noisy", id)).collect();
    let flood = take_all(&outbox);
    assert!(
        flood.len() == LINE_WINDOW && flood.iter().all(|(it, _)| matches!(it.kind, Kind::Own(..)))
    );
    let _quiet = [push(&outbox, "a", 1), push(&outbox, "b", 2)];
    assert_eq!(take_all(&outbox).iter().map(contents).collect::<Vec<_>>(), [["a 1", "b 2"]]);
}

#[test]
fn a_returned_pack_goes_again_by_shard_and_then_by_domain_and_nothing_overtakes_it() {
    let outbox = mixing_outbox();
    // These fall into one shard.
    let _callers = [push(&outbox, "ab", 1), push(&outbox, "ba", 2), push(&outbox, "c", 3)];
    let all = take_all(&outbox).remove(0);
    let _later = [outbox.push_cancel(line("ab"), "1"), push(&outbox, "ab", 4)];
    assert!(take_all(&outbox).is_empty());

    assert_eq!(take_back(&outbox, &all), Shard::All);
    let by_shard = take_all(&outbox);
    assert_eq!(contents(&by_shard[0]), ["ab 1", "ba 2", "c 3"]);
    assert_eq!(take_back(&outbox, &by_shard[0]), Shard::of("ab"));
    let alone: Vec<_> = take_all(&outbox).iter().flat_map(contents).collect();
    assert_eq!(alone, ["ab 1", "ba 2", "c 3", "ab cancel 1"]);
}

#[test]
fn once_mixing_is_off_a_lost_mixed_pack_goes_again_as_its_parts() {
    let outbox = mixing_outbox();
    let _callers = [push(&outbox, "a", 1), push(&outbox, "b", 2)];
    assert_eq!(take_all(&outbox).len(), 1);
    outbox.set_mixing(false);
    outbox.rewind(true);
    let mut again: Vec<_> = take_all(&outbox).iter().map(contents).collect();
    again.sort();
    assert_eq!(again, [["a 1"], ["b 2"]]);
}

#[test]
fn an_at_most_once_task_goes_again_only_if_the_broker_surely_lacks_it() {
    let outbox = outbox();
    let once = outbox.push_task(line("acme"), Class { at_most_once: true, ..USUAL }, &task("once"));
    let _next = push(&outbox, "acme", "next");
    for (maybe_stored, again) in [(false, "once"), (true, "next")] {
        take_all(&outbox);
        outbox.rewind(maybe_stored);
        assert_eq!(ids(&take_all(&outbox)[0].1), [again]);
    }
    assert!(matches!(once.get(), Some(Err(Error::Unconfirmed { maybe_sent: true, .. }))));
}
