use std::time::Duration;

use tds_scheduler::SECOND;
use tds_wire::{Delivery, Message, QueueState, header, record::Task};

use super::*;
use crate::{Operation, Output, context::Event, lifecycle::News};

const QUEUE: WorkerQueueId = WorkerQueueId { group: 0, index: PLAIN };

/// Three tasks that have been forwarded to one plain worker, and their messages.
fn start(settings: PoolSettings) -> (Workers, Context, Vec<Message>) {
    let (mut workers, mut cx) = (Workers::default(), Context::for_test(settings));
    workers.configure(&cx);
    look(&mut workers, 0, 1, &mut cx);
    for key in 0..3 {
        workers.forward((key, &Task::default()), QUEUE, None, false, &mut cx);
    }
    workers.send_all(&mut cx);
    let Some(Output::Publish(Operation::Forward(_, number), messages)) = cx.outputs.pop() else {
        panic!("nothing was forwarded")
    };
    assert_eq!(workers.record(0), None);
    assert_eq!(workers.confirm(QUEUE, number, &mut cx), [0, 1, 2]);
    (workers, cx, messages)
}

fn look(workers: &mut Workers, ready: u32, consumers: u32, cx: &mut Context) {
    workers.queue_mut(QUEUE).ask_look(cx.now);
    workers.looked(QUEUE, Some(QueueState { ready, consumers, ..QueueState::default() }), true, cx);
}

fn taken(workers: &Workers, cx: &Context) -> [bool; 3] {
    [0, 1, 2].map(|task| workers.progress(task, cx.now).is_some())
}

#[test]
fn a_queues_depth_and_a_workers_reply_each_show_which_tasks_have_been_taken() {
    let (mut workers, mut cx, _) = start(PoolSettings::default());
    look(&mut workers, 2, 1, &mut cx);
    assert_eq!(taken(&workers, &cx), [true, false, false]);
    let (ticket, _) = workers.ticket_and_age(2, cx.now);
    assert_eq!(
        workers.hear_from(
            "worker",
            &tds_wire::record::Outcome { ticket, ..Default::default() },
            &mut cx
        ),
        Some(2)
    );
    assert_eq!(taken(&workers, &cx), [true; 3]);

    workers.finish(2, Some(SECOND), cx.now);
    assert_eq!(
        workers.hear_from(
            "worker",
            &tds_wire::record::Outcome { ticket, ..Default::default() },
            &mut cx
        ),
        None
    );
    assert_eq!(workers.check(), [0, 1]);
}

#[test]
fn a_timeout_counts_from_when_a_worker_was_known_to_have_the_task() {
    let timeout = Some(Duration::from_secs(10));
    let (mut workers, mut cx, _) = start(PoolSettings { timeout, ..PoolSettings::default() });
    cx.now += 60 * SECOND;
    look(&mut workers, 2, 1, &mut cx);
    cx.now += 10 * SECOND;
    assert!(workers.timeout(0, &cx).is_none());
    cx.now += 1;
    assert_eq!([0, 1].map(|task| workers.timeout(task, &cx).is_some()), [true, false]);
    workers.note_cut_off(cx.now);
    assert!(workers.timeout(0, &cx).is_none());
}

#[test]
fn a_forward_that_expires_is_unstarted_and_one_that_a_worker_drops_is_interrupted() {
    let (mut workers, mut cx, messages) = start(PoolSettings::default());
    let mut news = |mut message: Message, reason| {
        let headers = &mut message.properties.headers;
        headers.set_text(header::LAST_DEATH_QUEUE, &message.routing_key);
        headers.set_text(header::LAST_DEATH_REASON, reason);
        workers.read_returned(&message, &mut cx).unwrap()
    };
    assert!(matches!(news(messages[0].clone(), "delivery_limit")[..], [(0, News::Interrupted)]));
    assert!(matches!(news(messages[1].clone(), "expired")[..], [(1, News::Unstarted)]));
    assert!(workers.read_returned(&messages[2], &mut cx).is_none());
}

#[test]
fn a_cancelled_task_is_recalled_at_its_domains_cost_if_a_look_finds_it_still_queued() {
    let (mut workers, mut cx, messages) = start(PoolSettings::default());
    workers.recall_if_still_queued(1, 7);
    workers.finish(1, None, cx.now);
    look(&mut workers, 2, 1, &mut cx);
    assert!(matches!(cx.events.pop_front(), Some(Event::RecallCaused(7, _))));
    workers.begin_recalls(&mut cx);
    assert!(matches!(cx.outputs[..], [Output::Recall(QUEUE, _)]) && workers.is_recalling(0));

    let deliver =
        |message: &Message| Delivery { tag: 1, redelivered: false, message: message.clone() };
    assert_eq!(
        workers.read_recalled(QUEUE, messages[1..].iter().map(deliver).collect(), &mut cx),
        [2]
    );
    assert!(workers.are_settled());
}

#[test]
fn a_queue_that_stays_without_messages_and_workers_has_lost_its_tasks() {
    let (mut workers, mut cx, _) = start(PoolSettings::default());
    for _ in 0..3 {
        assert_eq!(cx.events.pop_front(), None);
        cx.now += 31 * SECOND;
        look(&mut workers, 0, 0, &mut cx);
    }
    assert_eq!(cx.events, [Event::WorkerQueueLost(QUEUE)]);
    assert!(workers.tasks_lost_with(QUEUE).eq(0..3));
}

#[test]
fn forwards_that_wait_for_the_journal_can_be_dropped_and_sent_ones_cannot() {
    let (mut workers, mut cx, _) = start(PoolSettings::default());
    for key in 3..5 {
        workers.forward((key, &Task::default()), QUEUE, None, true, &mut cx);
    }
    assert!(workers.drop_unsent_with(2).is_empty());
    assert_eq!(workers.drop_unsent_with(4), [3, 4]);
    workers.send_all(&mut cx);
    assert!(cx.outputs.is_empty() && workers.are_settled());
}
