//! Telling a publisher that its message was a duplicate.

use super::*;
use crate::effect::Outcome;

const WINDOW: (&str, Value) = ("x-deduplication-window", Value::I32(60_000));

impl Bench {
    /// Publishes a message to `amq.fanout`, always with the same id.
    fn publish_again(&mut self, client: Client) -> Outcome {
        let mut publish = message("amq.fanout", "", "m");
        publish.content.properties = Properties { message_id: Some("id".into()), ..Properties::default() }.encode();
        self.send(client, Request::Publish(publish));
        let outcome = |event: &ChannelEvent| match event {
            ChannelEvent::Published { outcome, .. } => Some(*outcome),
            _ => None,
        };
        self.take(client, outcome).pop().unwrap()
    }

    fn add_to_fanout(&mut self, client: Client, queue: &str, arguments: Table) {
        self.declare(client, queue, arguments);
        self.bind(client, "amq.fanout", queue, "");
    }
}

#[test]
fn a_publish_is_a_duplicate_only_if_every_queue_has_dropped_it() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.add_to_fanout(client, "first", table([WINDOW]));
    assert_eq!([(); 2].map(|()| bench.publish_again(client)), [Outcome::Routed, Outcome::Duplicate]);
    bench.add_to_fanout(client, "second", table([WINDOW]));
    assert_eq!([(); 2].map(|()| bench.publish_again(client)), [Outcome::Routed, Outcome::Duplicate]);
    bench.add_to_fanout(client, "plain", Table::default());
    assert_eq!([(); 2].map(|()| bench.publish_again(client)), [Outcome::Routed; 2]);
}

#[test]
fn version_1_calls_a_duplicate_routed() {
    let mut bench = Bench::of_version(Version::V1);
    let client = bench.connect(1);
    bench.add_to_fanout(client, "q", table([WINDOW]));
    assert_eq!([(); 2].map(|()| bench.publish_again(client)), [Outcome::Routed; 2]);
    assert_eq!(bench.depth("q"), Some((1, 0)));
}

#[test]
fn a_publish_that_goes_in_steps_is_a_duplicate_only_if_it_is_one_in_each() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let requests = (0..=limits::QUEUES_AT_ONCE).flat_map(|number| {
        let spec = QueueSpec { arguments: table([WINDOW]), ..durable_queue(&format!("q{number}")) };
        let binding = binding("amq.fanout", &spec.name, "");
        [Request::DeclareQueue(Box::new(spec)), Request::Bind(Box::new(binding))]
    });
    bench.send_all(client, requests);
    assert_eq!([(); 2].map(|()| bench.publish_again(client)), [Outcome::Routed, Outcome::Duplicate]);
    bench.add_to_fanout(client, "last", table([WINDOW]));
    assert_eq!(bench.publish_again(client), Outcome::Routed);
}
