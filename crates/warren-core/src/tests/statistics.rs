//! What views show of a queue's first message, and of an exchange's traffic.

use super::*;
use crate::view::ExchangeView;

fn stamped(timestamp: Option<u64>, priority: u8) -> Request {
    let mut publish = Publish { priority, ..message("", "q", "m") };
    publish.content.properties = Properties { timestamp, ..Properties::default() }.encode();
    Request::Publish(publish)
}

#[test]
fn a_queue_shows_the_timestamp_of_the_message_that_is_next() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", table([("x-max-priority", Value::I32(1))]));
    let head = |bench: &Bench| bench.machine.queue("/", "q").unwrap().head_message_timestamp;
    bench.send_all(client, [stamped(Some(10), 0), stamped(None, 0), stamped(Some(20), 1)]);
    for expected in [Some(20), Some(10), None] {
        bench.reload();
        assert_eq!(head(&bench), expected);
        bench.call(client, Request::Get { queue: "q".into(), auto_ack: false }).unwrap();
    }
    bench.send(client, settle(2, Settlement::Nack { requeue: true }));
    assert_eq!(head(&bench), Some(10));
    bench.call(client, Request::PurgeQueue("q".into())).unwrap();
    assert_eq!(head(&bench), None);
}

#[test]
fn an_exchange_counts_each_publish_once_and_once_for_each_queue() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for queue in ["a", "b"] {
        bench.declare(client, queue, Table::default());
        bench.bind(client, "amq.direct", queue, "both");
    }
    let publishes = || ["both", "neither"].map(|key| message("amq.direct", key, "m"));
    let counts = |bench: &mut Bench| {
        bench.reload();
        let traffic = bench.machine.exchange("/", "amq.direct").unwrap().traffic;
        (traffic[ExchangeView::PUBLISH_IN], traffic[ExchangeView::PUBLISH_OUT])
    };
    bench.send_all(client, publishes().map(Request::Publish));
    bench.send_all(client, publishes().map(Request::StagePublish));
    assert_eq!(counts(&mut bench), (2, 2));
    bench.call(client, Request::Commit { publishes: Vec::new(), settles: Vec::new() }).unwrap();
    assert_eq!(counts(&mut bench), (4, 4));
}
