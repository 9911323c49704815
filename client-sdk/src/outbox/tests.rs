use tds_wire::pack::{self, TARGET_BYTES};

use super::{batch::MAX_TASKS, *};
use crate::Uid;

fn outbox() -> Outbox {
    Outbox::new(Duration::from_secs(3600))
}

fn line(domain: &str) -> LineKey {
    LineKey { domain: Name::new(domain).unwrap(), pool: Name::new("pool").unwrap() }
}

fn task(id: impl ToString) -> Submission {
    Submission { uid: Uid::random(), id: id.to_string(), ..Submission::default() }
}

fn push(outbox: &Outbox, domain: &str, id: impl ToString) -> Confirmation {
    outbox.push_task(line(domain), Priority::Default, ReplyTo::Nobody, &task(id))
}

fn ids(body: &[u8]) -> Vec<String> {
    pack::unpack::<Submission>(body).unwrap().into_iter().map(|task| task.id).collect()
}

fn take_all(outbox: &Outbox) -> Vec<(Sent, Content, Bytes)> {
    std::iter::from_fn(|| outbox.take()).collect()
}

#[test]
fn interleaved_domains_are_each_packed_while_their_first_task_is_unconfirmed() {
    let outbox = outbox();
    let (mut callers, mut sent) = (Vec::new(), Vec::new());
    for round in 0..4 {
        for domain in 0..100 {
            callers.push(push(&outbox, &format!("d{domain}"), round));
            sent.extend(outbox.take());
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
fn a_large_task_travels_alone() {
    let outbox = outbox();
    let large = Submission { body: vec![0; TARGET_BYTES].into(), ..task("large") };
    let _callers = [
        push(&outbox, "acme", "before"),
        outbox.push_task(line("acme"), Priority::Default, ReplyTo::Nobody, &large),
        push(&outbox, "acme", "after"),
    ];
    let packs: Vec<_> = take_all(&outbox).iter().map(|(.., body)| ids(body)).collect();
    assert_eq!(packs, [["before"], ["large"]]);
}

#[test]
fn no_task_overtakes_a_cancel_or_an_earlier_task_of_its_priority() {
    let outbox = outbox();
    let add =
        |priority, reply_to, id| outbox.push_task(line("acme"), priority, reply_to, &task(id));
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
    while let Some((sent, content, body)) = outbox.take() {
        outbox.settle(&sent, Ok(()));
        order.push(match content {
            Content::Tasks(..) => ids(&body).concat(),
            Content::Cancel { id } => format!("cancel {id}"),
        });
    }
    assert_eq!(order, ["ac", "b", "d", "e", "cancel b", "b"]);
    assert!(lock(&outbox.state).lines.is_empty());
}

#[test]
fn after_a_lost_channel_the_same_bytes_go_out_again_ahead_of_newer_tasks() {
    let outbox = outbox();
    let first = push(&outbox, "acme", 1);
    let (.., body) = outbox.take().unwrap();
    outbox.rewind(true);
    let second = push(&outbox, "acme", 2);
    let (sent, _, again) = outbox.take().unwrap();
    assert_eq!(again, body);
    outbox.settle(&sent, Ok(()));
    assert!(matches!((first.get(), second.get()), (Some(Ok(())), None)));
}

#[test]
fn a_timeout_says_whether_the_task_may_have_been_stored() {
    let outbox = outbox();
    let sent = push(&outbox, "acme", 1);
    outbox.take().unwrap();
    let held_back = push(&outbox, "acme", 2);
    assert!(!outbox.expire(outbox.timeout, String::new));
    assert!(outbox.expire(Duration::ZERO, String::new));
    assert!(matches!(sent.get(), Some(Err(Error::Unconfirmed { maybe_sent: true, .. }))));
    assert!(matches!(held_back.get(), Some(Err(Error::Unconfirmed { maybe_sent: false, .. }))));
    assert!(outbox.take().is_none());
}

#[test]
fn tasks_whose_callers_have_left_are_not_kept() {
    let outbox = outbox();
    drop(push(&outbox, "acme", 1));
    assert!(outbox.take().is_none());
    outbox.expire(outbox.timeout, String::new);
    assert!(lock(&outbox.state).lines.is_empty());
}
