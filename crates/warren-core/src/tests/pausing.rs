//! Pausing a queue's deliveries.

use super::*;
use crate::ErrorKind;
use crate::command::LinkFlow;

fn pause(is_paused: bool) -> Request {
    Request::PauseQueue { queue: "q".into(), is_paused }
}

#[test]
fn a_paused_queue_keeps_its_consumers_and_takes_publishes_and_acks_but_delivers_nothing() {
    let (mut bench, client) = with_queue(Table::default());
    bench.consume(client, "q", 2, false);
    bench.fill(client, "q", "ab");
    bench.deliveries(client);
    bench.call(client, pause(true)).unwrap();
    bench.fill(client, "q", "c");
    bench.send_all(client, [settle(1, Settlement::Ack), settle(2, Settlement::Nack { requeue: true })]);
    assert!(bench.drain(client, "q").is_empty() && bench.deliveries(client).is_empty());
    let view = bench.machine.queue("/", "q").unwrap();
    assert_eq!((view.is_paused, view.consumers, view.ready, view.unacked), (true, 1, 2, 0));
    invariants::check(&mut bench);

    bench.call(client, pause(false)).unwrap();
    assert_eq!(bodies(&bench.deliveries(client)), "bc");
}

#[test]
fn a_pause_outlasts_a_restart_and_a_redeclare_and_only_a_change_is_told() {
    let (mut bench, client) = with_queue(Table::default());
    bench.actions();
    bench.send_all(client, [pause(false), pause(true), pause(true)]);
    assert_eq!(bench.actions(), ["queue.paused"]);
    bench.reload();
    bench.node_up(1, true);
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    assert!(bench.machine.queue("/", "q").unwrap().is_paused);
    bench.actions();
    bench.send(client, pause(false));
    assert_eq!(bench.actions(), ["queue.resumed"]);
}

#[test]
fn a_paused_queues_messages_expire_but_the_queue_does_not_until_it_is_resumed() {
    let (mut bench, client) = with_queue(table([("x-message-ttl", Value::I32(50)), ("x-expires", Value::I32(100))]));
    bench.call(client, pause(true)).unwrap();
    bench.fill(client, "q", "a");
    bench.pass(1000);
    assert_eq!(bench.depth("q"), Some((0, 0)));
    bench.call(client, pause(false)).unwrap();
    bench.pass(99);
    assert!(bench.depth("q").is_some());
    bench.pass(1);
    assert_eq!(bench.depth("q"), None);
}

#[test]
fn a_pause_ends_a_drain_that_waits_and_any_that_begins() {
    let (mut bench, client) = with_queue(Table::default());
    let link = Consume { kind: ConsumerKind::Link, ..consumer(bench.serial(), "q") };
    let consumer = link.consumer;
    let drain =
        |delivery_count| Request::Flow(LinkFlow { consumer, delivery_count, credit: 5, drain: true, echo: false });
    let ends = |bench: &mut Bench| {
        bench.take(client, |event| matches!(event, ChannelEvent::Credit { .. }).then_some(())).len()
    };
    bench.fill(client, "q", "a");
    bench.send_all(client, [Request::Consume(Box::new(link)), Request::Pause(true), drain(0)]);
    assert_eq!(ends(&mut bench), 0);
    bench.send(client, pause(true));
    assert_eq!(ends(&mut bench), 1);
    bench.send_all(client, [Request::Pause(false), drain(5)]);
    assert_eq!((ends(&mut bench), bench.depth("q")), (1, Some((1, 0))));
}

#[test]
fn publishers_are_not_slowed_for_the_consumers_of_a_paused_queue() {
    let (mut bench, client) = with_queue(Table::default());
    bench.consume(client, "q", 1, false);
    bench.call(client, pause(true)).unwrap();
    bench.fill(client, "q", &"m".repeat(2 * limits::LAGGING_MESSAGES as usize));
    assert!(!bench.effects.iter().any(|effect| matches!(effect.event, Event::ConsumersLagging(_))));
}

#[test]
fn a_stream_cannot_be_paused() {
    let (mut bench, client) = with_queue(table([("x-queue-type", "stream".into())]));
    assert_eq!(bench.call(client, pause(true)).unwrap_err().kind(), ErrorKind::Unsupported);
}
