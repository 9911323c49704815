use tds_config::PoolSettings;
use tds_wire::{Message, Properties};

use super::*;
use crate::{Output, ProbeTarget, context::Phase};

/// Takes a turn in which every look finds an empty queue, and the journal has all that was written.
fn turn(intake: &mut Intake, cx: &mut Context) -> Vec<Output> {
    intake.look(SECOND, cx);
    for output in std::mem::take(&mut cx.outputs) {
        match output {
            Output::Probe { target: ProbeTarget::Depth(queue), .. } => intake.looked(queue, None),
            other => cx.outputs.push(other),
        }
    }
    intake.tend(1, 1, cx);
    cx.changes.pool = false;
    std::mem::take(&mut cx.outputs)
}

fn start(is_open: bool) -> (Intake, Context) {
    let mut cx = Context::for_test(PoolSettings::default());
    let mut intake = Intake::new(&PoolRecord::default(), is_open, 0, cx.now);
    intake.configure(&cx);
    turn(&mut intake, &mut cx);
    (intake, cx)
}

fn deliver(intake: &mut Intake, message: Message, cx: &mut Context) -> Option<Vec<InboundKind>> {
    intake.read(&Source::Intake, &Delivery { tag: 1, redelivered: false, message }, cx)
}

fn take_marker(cx: &mut Context) -> Message {
    let Some(Output::Publish(_, mut messages)) = cx.outputs.pop() else {
        panic!("no marker was sent")
    };
    messages.remove(0)
}

#[test]
fn a_new_pools_intake_is_read_only_after_its_markers_have_come_through_the_router() {
    let (mut intake, mut cx) = start(false);
    cx.now += 5 * SECOND;
    assert!(matches!(turn(&mut intake, &mut cx)[..], [Output::BindIntake { .. }]));
    intake.bound(&mut cx);
    for _ in 0..markers::MARKER_ROUNDS {
        let marker = take_marker(&mut cx).properties.correlation_id.unwrap().parse().unwrap();
        intake.router_marker_returned(marker ^ 1, &mut cx);
        turn(&mut intake, &mut cx);
        assert_eq!(intake.prefetch(&Source::Intake), None);
        intake.router_marker_returned(marker, &mut cx);
    }
    turn(&mut intake, &mut cx);
    assert!(intake.prefetch(&Source::Intake).is_some() && !intake.is_settled(&mut cx));
}

#[test]
fn a_domain_that_floods_moves_to_the_second_intake_which_is_not_read_until_the_first_is_flushed() {
    let (mut intake, mut cx) = start(true);
    for key in ["quiet.pool.default"].into_iter().chain(["flood.pool.default"; 400]) {
        let message = Message::new(topology::TASKS, key, Properties::default(), "input");
        assert!(matches!(
            deliver(&mut intake, message, &mut cx).unwrap()[..],
            [InboundKind::Task(_)]
        ));
    }
    assert!(matches!(turn(&mut intake, &mut cx)[..], [Output::Unsubscribe(Source::Flood)]));
    assert!(turn(&mut intake, &mut cx).is_empty());
    intake.unsubscribed(&Source::Flood);
    let [Output::Divert { domains, bound: true }] = &turn(&mut intake, &mut cx)[..] else {
        panic!("nobody was moved")
    };
    assert_eq!(*domains, ["flood".parse().unwrap()]);

    intake.diverted(&mut cx);
    for _ in 0..markers::MARKER_ROUNDS {
        let marker = take_marker(&mut cx);
        assert!(turn(&mut intake, &mut cx).is_empty());
        assert!(deliver(&mut intake, marker, &mut cx).is_none());
    }
    assert!(matches!(turn(&mut intake, &mut cx)[..], [Output::Subscribe(Source::Flood, ..)]));
}

#[test]
fn a_subscription_does_not_end_while_the_broker_may_have_more_to_deliver_again() {
    let (mut intake, mut cx) = start(true);
    let message = Message::new(topology::TASKS, "a.pool.default", Properties::default(), "input");
    let large = Message { body: vec![0; 2 << 20].into(), ..message.clone() };
    let again = Delivery { tag: 1, redelivered: true, message: large };
    intake.read(&Source::Intake, &again, &mut cx);
    assert!(turn(&mut intake, &mut cx).is_empty());
    deliver(&mut intake, message, &mut cx);
    assert!(matches!(turn(&mut intake, &mut cx)[..], [Output::Subscribe(Source::Intake, _, 512)]));

    intake.read(&Source::Intake, &again, &mut cx);
    cx.phase = Phase::Releasing;
    cx.now += SECOND / 2;
    intake.note_not_reading(cx.now);
    cx.now += SECOND / 2;
    turn(&mut intake, &mut cx);
    assert_eq!(intake.prefetch(&Source::Intake), Some(512));
    cx.now += SECOND / 2;
    turn(&mut intake, &mut cx);
    assert_eq!(intake.prefetch(&Source::Intake), None);
}
