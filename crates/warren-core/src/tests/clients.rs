//! Who does what: the counts of connections, channels and consumers, and what a queue knows of its clients.

use super::*;
use crate::command::{ChannelMode, ChosenMessage, ClientInfo, Ends, MessageAction, Protocol};
use crate::traffic::{Flow, Meter};
use crate::view::{ChannelView, ConnectionView, ConsumerView};
use crate::{ConnectionId, MessageId};

const REQUEUE: Settlement = Settlement::Nack { requeue: true };

fn id_of(client: Client) -> ConnectionId {
    ConnectionId { epoch: client.epoch, serial: client.connection }
}

/// Published, delivered, redelivered and acked.
fn totals(meter: Meter) -> [u64; 4] {
    [Flow::Published, Flow::Delivered, Flow::Redelivered, Flow::Acked].map(|flow| meter[flow])
}

impl Bench {
    /// A client on the host `10.0.0.HOST` that has said who it is.
    fn connect_named(&mut self, name: &str, host: u8) -> Client {
        let client = self.connect(1);
        let ends = Ends { peer: ([10, 0, 0, host], 4000).into(), local: ([10, 0, 1, 1], 5672).into(), tls: false };
        let protocol = Protocol::Amqp { mechanism: "PLAIN".into(), heartbeat_s: 0, frame_max: 0, channel_max: 0 };
        let properties = table([("connection_name", name.into())]).into();
        self.submit(client, vec![Command::SetClientInfo(Box::new(ClientInfo { ends, protocol, properties }))]);
        client
    }

    fn connection_view(&self, client: Client) -> ConnectionView {
        self.machine.connections(None).find(|(id, _)| *id == id_of(client)).unwrap().1.unwrap()
    }

    fn channel_view(&self, client: Client) -> ChannelView {
        self.machine.channels_of(id_of(client), None).next().unwrap().1.unwrap()
    }

    fn consumer_view(&self, queue: &str) -> ConsumerView {
        self.machine.consumer(self.machine.consumers_of("/", queue)[0]).unwrap()
    }

    /// The rows of the queue `q`, the largest first: each client's name, whether it is one connection, and its count.
    fn top_publishers(&self) -> Vec<(String, bool, u64)> {
        let row = |view: crate::view::PublisherView| {
            (view.client_name.unwrap_or_default().into(), view.connection.is_some(), view.traffic[Flow::Published])
        };
        let mut rows: Vec<_> = self.machine.publishers_to("/", "q").into_iter().map(row).collect();
        assert!(rows.len() <= limits::TOP_PUBLISHERS);
        rows.sort_by_key(|(.., count)| std::cmp::Reverse(*count));
        rows
    }

    fn most_returned(&self) -> Option<(MessageId, u32)> {
        self.machine.queue("/", "q").unwrap().most_returned.map(|most| (most.message, most.returns))
    }
}

/// With the queue `q`.
fn bench_with(arguments: Table) -> (Bench, Client) {
    let mut bench = Bench::new();
    let client = bench.connect_named("worker", 1);
    bench.declare(client, "q", arguments);
    (bench, client)
}

#[test]
fn each_publish_delivery_and_ack_counts_for_its_own_client() {
    let (mut bench, worker) = bench_with(Table::default());
    let publisher = bench.connect_named("publisher", 2);
    bench.consume(worker, "q", 0, false);
    bench.fill(publisher, "q", "abc");
    bench.send_all(worker, [settle(1, Settlement::Ack), settle(2, REQUEUE), settle(3, Settlement::Ack)]);
    bench.reload();
    assert_eq!(totals(bench.connection_view(publisher).traffic), [3, 0, 0, 0]);
    assert_eq!(totals(bench.channel_view(publisher).traffic), [3, 0, 0, 0]);
    assert_eq!(totals(bench.connection_view(worker).traffic), [0, 4, 1, 2]);
    assert_eq!(totals(bench.channel_view(worker).traffic), [0, 4, 1, 2]);
    assert_eq!(totals(bench.consumer_view("q").traffic), [0, 4, 1, 2]);
    assert!(bench.consumer_view("q").traffic.per_second(Flow::Acked, bench.now_ms) > 0.0);
    assert_eq!(bench.connection_view(worker).client_name().unwrap(), "worker");
    assert_eq!(bench.connection_view(worker).name(), "10.0.0.1:4000 -> 10.0.1.1:5672");
}

#[test]
fn a_connection_keeps_the_counts_of_a_channel_that_closes_in_the_same_entry() {
    let (mut bench, client) = bench_with(Table::default());
    bench.send_all(client, [Request::Publish(message("", "q", "m")), Request::Close]);
    assert_eq!(totals(bench.connection_view(client).traffic), [1, 0, 0, 0]);
}

#[test]
fn a_channel_counts_outcomes_and_deliveries_by_kind() {
    let limited = table([("x-max-length", Value::I32(3)), ("x-overflow", "reject-publish".into())]);
    let (mut bench, client) = bench_with(limited);
    let publish = |key, mandatory| Request::Publish(Publish { mandatory, ..message("", key, "m") });
    let get = |auto_ack| Request::Get { queue: "q".into(), auto_ack };
    bench.send_all(client, [publish("q", false), Request::NoteMode(ChannelMode::Confirm), publish("q", false)]);
    bench.send_all(client, [publish("q", false), publish("q", false), publish("lost", false), publish("back", true)]);
    bench.send_all(client, [get(false), get(true), Request::Written(2)]);
    bench.consume(client, "q", 0, true);
    bench.send_all(client, [get(true), Request::Written(3)]);
    bench.reload();
    let ChannelView { traffic, stats, .. } = bench.channel_view(client);
    assert_eq!(totals(traffic), [6, 3, 0, 0]);
    assert_eq!([stats.confirm, stats.drop_unroutable, stats.return_unroutable].map(|count| count.total()), [4, 1, 1]);
    let deliveries = [stats.get, stats.get_no_ack, stats.get_empty, stats.deliver, stats.deliver_no_ack];
    assert_eq!(deliveries.map(|count| count.total()), [1, 1, 1, 0, 1]);

    let unroutable = bench.machine.exchange("/", "").unwrap().unroutable;
    assert_eq!((unroutable.total, unroutable.dropped.total(), unroutable.returned.total()), (2, 1, 1));
    assert_eq!((unroutable.last_key.unwrap().as_str(), unroutable.last_at_ms), ("back", Some(bench.now_ms)));
}

#[test]
fn each_consumer_of_a_channel_knows_its_own_oldest_delivery_in_any_order_of_acks() {
    let (mut bench, client) = bench_with(Table::default());
    bench.declare(client, "other", Table::default());
    let start_ms = bench.now_ms;
    for queue in ["other", "q"] {
        bench.consume(client, queue, 0, false);
    }
    for queue in ["other", "q", "q", "q"] {
        bench.fill(client, queue, "m");
        bench.pass(10);
    }
    for (tag, oldest) in [(3, Some(10)), (2, Some(30)), (4, None)] {
        bench.send(client, settle(tag, Settlement::Ack));
        bench.reload();
        assert_eq!(bench.consumer_view("q").oldest_unacked_ms, oldest.map(|ms| start_ms + ms));
    }
    assert_eq!(bench.consumer_view("q").last_settled_ms, Some(bench.now_ms));
    let other = bench.consumer_view("other");
    assert_eq!((other.oldest_unacked_ms, other.last_settled_ms), (Some(start_ms), None));
}

#[test]
fn an_ack_timeout_is_a_return_and_no_settlement_by_the_consumer() {
    let (mut bench, client) = bench_with(table([("x-consumer-timeout", Value::I32(1000))]));
    bench.consume(client, "q", 1, false);
    bench.fill(client, "q", "m");
    bench.pass(1001);
    let consumer = bench.consumer_view("q");
    assert_eq!((consumer.oldest_unacked_ms, consumer.last_settled_ms), (Some(bench.now_ms), None));
    assert_eq!(bench.most_returned().unwrap().1, 1);
}

#[test]
fn many_light_publishers_neither_push_a_heavy_one_out_nor_keep_a_new_one_from_getting_in() {
    let (mut bench, heavy) = bench_with(Table::default());
    let light: Vec<_> = (10..110).map(|host| bench.connect_named("light", host)).collect();
    bench.fill(heavy, "q", &"m".repeat(500));
    for client in &light {
        bench.fill(*client, "q", "m");
    }
    let newcomer = bench.connect_named("newcomer", 2);
    for client in &light {
        bench.fill(newcomer, "q", "m");
        bench.fill(*client, "q", "m");
    }
    bench.reload();
    assert_eq!(bench.top_publishers()[..2], [("worker".into(), true, 500), ("newcomer".into(), true, 100)]);

    bench.pass(10_000);
    for client in &light[..limits::TOP_PUBLISHERS] {
        bench.fill(*client, "q", "m");
    }
    assert!(bench.top_publishers().iter().all(|(name, ..)| name == "light"), "the quiet ones have not given way");
}

#[test]
fn short_connections_are_summed_under_their_name_or_else_their_host() {
    for has_one_name in [true, false] {
        let (mut bench, steady) = bench_with(Table::default());
        bench.fill(steady, "q", &"m".repeat(20));
        for number in 0..100 {
            let client = bench.connect_named(&if has_one_name { "cron".into() } else { format!("job-{number}") }, 1);
            bench.fill(client, "q", "m");
            bench.submit(client, vec![Command::Close]);
        }
        let rows = bench.top_publishers();
        assert_eq!(rows[0], if has_one_name { ("cron".into(), false, 100) } else { (String::new(), false, 94) });
        assert_eq!(rows[1], ("worker".into(), true, 20));
    }
}

#[test]
fn single_calls_are_summed_under_their_user() {
    let (mut bench, _) = bench_with(Table::default());
    for node in [1, 2, 1] {
        let call = bench.connect(node);
        bench.fill(call, "q", "m");
        bench.reload();
    }
    assert_eq!(bench.top_publishers(), [(String::new(), false, 3)]);
    assert_eq!(bench.machine.publishers_to("/", "q")[0].user, "guest");
}

#[test]
fn a_queue_shows_the_message_that_has_come_back_most_until_that_leaves() {
    for leave in [settle(5, Settlement::Ack), settle(5, Settlement::Reject { requeue: false })] {
        let (mut bench, client) = bench_with(Table::default());
        bench.consume(client, "q", 0, false);
        bench.fill(client, "q", "pm");
        let poison = bench.deliveries(client)[0].message;
        for tag in [1, 3, 4, 2] {
            bench.send(client, settle(tag, REQUEUE));
        }
        bench.send(client, settle(6, Settlement::Ack));
        bench.reload();
        assert_eq!(bench.most_returned(), Some((poison, 3)));
        bench.send(client, leave);
        assert_eq!(bench.most_returned(), None);
    }
}

#[test]
fn a_message_that_has_stopped_coming_back_gives_way_and_a_purge_clears_it() {
    let (mut bench, client) = bench_with(Table::default());
    bench.consume(client, "q", 0, false);
    bench.fill(client, "q", "ab");
    let second = bench.deliveries(client)[1].message;
    for tag in [1, 3] {
        bench.send(client, settle(tag, REQUEUE));
    }
    bench.pass(61_000);
    bench.send(client, settle(2, REQUEUE));
    assert_eq!(bench.most_returned(), Some((second, 1)));
    bench.submit(client, vec![Command::Close]);
    assert_eq!(bench.most_returned().unwrap().1, 3);
    let operator = bench.connect(1);
    bench.call(operator, Request::PurgeQueue("q".into())).unwrap();
    assert_eq!(bench.most_returned(), None);
}

#[test]
fn a_connection_shows_the_queues_that_it_reads_owns_or_publishes_to() {
    let (mut bench, client) = bench_with(Table::default());
    let other = bench.connect_named("other", 2);
    let owned = QueueSpec { name: "owned".into(), exclusive: true, ..QueueSpec::default() };
    bench.call(client, Request::DeclareQueue(Box::new(owned))).unwrap();
    for queue in ["target", "unused"] {
        bench.declare(client, queue, Table::default());
        bench.consume(other, queue, 0, false);
    }
    bench.consume(client, "q", 0, false);
    bench.fill(other, "q", "ab");
    bench.fill(client, "target", "abc");
    let uses = bench.machine.queue_uses("/", id_of(client), "").filter_map(|(.., found)| found);
    let rows =
        uses.map(|it| (it.queue.to_string(), it.is_owner, it.consumers, it.unacked, it.traffic[Flow::Published]));
    let expected = [("owned".into(), true, 0, 0, 0), ("q".into(), false, 1, 2, 0), ("target".into(), false, 0, 0, 3)];
    assert_eq!(Vec::from_iter(rows), expected);
}

#[test]
fn counting_begins_with_the_switch_and_passes_over_deliveries_from_before_it() {
    let mut bench = Bench::of_version(Version::V1);
    let client = bench.connect_named("worker", 1);
    bench.declare(client, "q", Table::default());
    bench.consume(client, "q", 0, false);
    bench.fill(client, "q", "a");
    assert_eq!(totals(bench.connection_view(client).traffic), [0; 4]);
    assert!(bench.top_publishers().is_empty());
    bench.apply(Entry::Upgrade(Version::NEWEST).encode());
    bench.fill(client, "q", "b");
    bench.send(client, settle(1, Settlement::Ack));
    assert_eq!(totals(bench.connection_view(client).traffic), [1, 1, 0, 1]);
    assert_eq!(bench.consumer_view("q").oldest_unacked_ms, Some(bench.now_ms));
}

#[test]
fn deleting_a_delivery_with_auto_ack_leaves_its_channels_count_of_unacked_as_it_was() {
    let (mut bench, worker) = bench_with(Table::default());
    bench.fill(worker, "q", "ab");
    bench.send_all(worker, [true, false].map(|auto_ack| Request::Get { queue: "q".into(), auto_ack }));
    bench.handle_chosen(MessageAction::Delete, vec![ChosenMessage { id: MessageId(1), hint: None }]).unwrap();
    assert_eq!((bench.depth("q"), bench.channel_view(worker).unacked), (Some((0, 1)), 1));
    invariants::check(&mut bench);
}
