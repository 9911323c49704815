use tds_config::PoolSettings;
use tds_wire::Properties;

use super::*;

fn start() -> (Journal, Context) {
    let cx = Context::for_test(PoolSettings::default());
    (Journal::new(&Candidate::new(cx.pool.clone(), 1).0.recover()), cx)
}

/// A batch that stores a message, writes an entry, and then acknowledges the delivery with this tag.
fn commit(journal: &mut Journal, tag: u64, cx: &mut Context) -> u64 {
    cx.outbox.store([Message::to_queue("lane", Properties::default(), "tasks")]);
    cx.after_commit.acks.push(Receipt { source: Source::Intake, tag });
    let entries = journal.append(vec![Change::Gone(tag)], false, cx);
    journal.commit(entries, cx);
    let Some(Output::Publish(Operation::Store(batch), _)) = cx.outputs.pop() else {
        panic!("nothing was stored")
    };
    batch
}

/// Returns the entries that are sent, and the tags that can be acknowledged.
fn advance(journal: &mut Journal, cx: &mut Context) -> (Vec<Message>, Vec<u64>) {
    let tags = journal.advance(0, cx).acks.iter().map(|receipt| receipt.tag).collect();
    let entries = cx.outputs.drain(..).flat_map(|output| match output {
        Output::Publish(Operation::Journal, entries) => entries,
        other => panic!("{other:?}"),
    });
    (entries.collect(), tags)
}

fn echo(journal: &mut Journal, entry: &Message, cx: &mut Context) -> Result<(), OwnershipLost> {
    journal.read(&Delivery { tag: 1, redelivered: false, message: entry.clone() }, cx)
}

#[test]
fn batches_are_stored_then_journaled_then_acknowledged_each_in_order() {
    let (mut journal, mut cx) = start();
    let [first, second] = [1, 2].map(|tag| commit(&mut journal, tag, &mut cx));
    journal.confirmed(second, Vec::new(), &mut cx);
    assert_eq!(advance(&mut journal, &mut cx), (vec![], vec![]));

    journal.confirmed(first, Vec::new(), &mut cx);
    let (entries, tags) = advance(&mut journal, &mut cx);
    assert_eq!((entries.len(), tags), (2, vec![]));
    for (entry, tag) in entries.iter().zip(1..) {
        echo(&mut journal, entry, &mut cx).unwrap();
        assert_eq!(advance(&mut journal, &mut cx).1, [tag]);
    }
    assert!(journal.commits().is_empty());
}

#[test]
fn an_entry_that_comes_back_after_a_gap_shows_that_someone_else_had_the_journal() {
    let (mut journal, mut cx) = start();
    let [_, second] = [1, 2].map(|key| journal.append(vec![Change::Gone(key)], false, &cx));
    assert_eq!(echo(&mut journal, &second[0], &mut cx), Err(OwnershipLost));
}

#[test]
fn what_follows_acknowledgements_waits_for_them_to_travel() {
    let (mut journal, mut cx) = start();
    cx.after_commit.after_acks.push(AfterAcks::Purge(7));
    journal.commit(Vec::new(), &mut cx);
    journal.advance(10 * MILLISECOND, &mut cx);
    assert!(journal.next_after_acks(&cx).is_none());
    assert_eq!(cx.wake, cx.now + ACK_TRAVELS + 20 * MILLISECOND);
    cx.now = cx.wake;
    assert!(matches!(journal.next_after_acks(&cx), Some(AfterAcks::Purge(7))));
}

#[test]
fn a_snapshot_keeps_pace_with_other_changes_and_they_do_not_put_off_the_next() {
    let (mut journal, mut cx) = start();
    let megabyte = || vec![Change::Gone(u64::MAX); 100_000];
    journal.writer.begin_snapshot(1);
    assert_eq!(journal.begin_part(&[]), 0);
    journal.continue_snapshot(Vec::new(), Some(Cursor::Pool), &mut cx);

    for _ in 0..3 {
        journal.append(megabyte(), false, &cx);
    }
    assert_eq!(journal.begin_part(&[]), FULL_PART_BYTES);
    journal.continue_snapshot(Vec::new(), Some(Cursor::Pool), &mut cx);
    assert_eq!(journal.begin_part(&[]), 0);
    journal.continue_snapshot(Vec::new(), None, &mut cx);

    let written = journal.writer.written();
    for number in 1..=written {
        let label = crate::record::Label::Entry { owner: 1, number };
        echo(&mut journal, &label.message(&cx.pool, Default::default()), &mut cx).unwrap();
    }
    assert!(!journal.writer.wants_snapshot(2, false));
    for _ in 0..5 {
        journal.append(megabyte(), false, &cx);
    }
    assert!(journal.writer.wants_snapshot(2, false));
}
