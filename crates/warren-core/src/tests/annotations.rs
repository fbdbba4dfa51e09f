//! The annotations that an AMQP 1.0 receiver adds to a message that it gives back.

use super::keys::keyed;
use super::*;
use crate::message::amqp10;

const RELEASE: Settlement = Settlement::Nack { requeue: true };

pub(super) fn annotate(tag: u64, key: &str, value: i32) -> Request {
    let map = amqp10::Value::Map(vec![(amqp10::Value::symbol(key), amqp10::Value::I32(value))]);
    Request::Annotate { tag, annotations: amqp10::encode_annotations(&map).unwrap().unwrap() }
}

/// What an AMQP 0-9-1 consumer sees of the annotation `x-step`.
fn steps(deliveries: &[Delivery]) -> Vec<Option<i64>> {
    let step = |delivery: &Delivery| delivery.content.amqp091_properties().headers?.get("x-step")?.as_integer();
    deliveries.iter().map(step).collect()
}

fn get(queue: &str) -> Request {
    Request::Get { queue: queue.into(), auto_ack: false }
}

#[test]
fn an_annotated_message_keeps_its_place_and_other_queues_keep_their_copy() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for queue in ["q", "other"] {
        bench.declare(client, queue, Table::default());
        bench.bind(client, "amq.fanout", queue, "");
    }
    bench.send_all(client, ["a", "b"].map(|body| Request::Publish(message("amq.fanout", "", body))));
    for tag in [1, 2] {
        bench.send_all(client, [get("q"), annotate(tag, "x-step", tag as i32), settle(tag, RELEASE)]);
        invariants::check(&mut bench);
        bench.reload();
    }
    let (own, others) = (bench.drain(client, "q"), bench.drain(client, "other"));
    assert_eq!((bodies(&own), steps(&own)), ("ab".into(), vec![Some(2), None]));
    assert_eq!((bodies(&others), steps(&others)), ("ab".into(), vec![None, None]));
    assert!(own[0].message == others[0].message && own[0].cost > others[0].cost);

    bench.send_all(client, (3..7).map(|tag| settle(tag, Settlement::Ack)));
    invariants::check(&mut bench);
    assert_eq!(bench.machine.stored_bytes(), 0);
}

#[test]
fn a_dead_letter_takes_its_annotations_along() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "dead", Table::default());
    bench.declare(
        client,
        "q",
        table([("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())]),
    );
    bench.fill(client, "q", "a");
    bench.send_all(client, [get("q"), annotate(1, "x-step", 7), settle(1, Settlement::Reject { requeue: false })]);
    assert_eq!(steps(&bench.drain(client, "dead")), [Some(7)]);
    invariants::check(&mut bench);
}

#[test]
fn annotating_what_the_channel_does_not_hold_changes_nothing() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", table([("x-consumer-timeout", Value::I32(100))]));
    bench.fill(client, "q", "a");
    bench.send_all(client, [get("q"), Request::Annotate { tag: 1, annotations: "not a map".into() }]);
    bench.pass(200);
    bench.send_all(client, [0, 1, 2, u64::MAX].map(|tag| annotate(tag, "x-step", 1)));
    assert_eq!(steps(&bench.drain(client, "q")), [None]);

    let delete = Request::DeleteQueue { queue: "q".into(), if_unused: false, if_empty: false };
    bench.send_all(client, [delete, annotate(2, "x-step", 1), settle(2, RELEASE)]);
    invariants::check(&mut bench);
    assert_eq!((bench.call(client, Request::Barrier), bench.machine.stored_bytes()), (Ok(Reply::Done), 0));
}

#[test]
fn annotations_stop_growing_at_a_limit() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.fill(client, "q", "a");
    bench.send(client, get("q"));
    let mut size_after = |numbers: std::ops::Range<usize>| {
        bench.send_all(client, numbers.map(|number| annotate(1, &format!("x-{number:0>250}"), 1)));
        bench.machine.stored_bytes()
    };
    assert_eq!(size_after(0..600), size_after(600..700));
}

#[test]
fn an_annotated_message_keeps_its_turn_in_its_key() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", table([("x-key-header", "key".into()), ("x-key-concurrency", Value::I32(1))]));
    bench.send_all(client, ["1", "2"].map(|body| Request::Publish(keyed("k", body))));
    bench.send_all(client, [get("q"), annotate(1, "x-step", 1), settle(1, RELEASE)]);
    let again = bench.drain(client, "q");
    assert_eq!((bodies(&again), steps(&again)), ("1".into(), vec![Some(1)]));
    invariants::check(&mut bench);
}
