//! The credit, drains and pauses of consumers on AMQP 1.0 links.

use super::keys::keyed;
use super::*;
use crate::command::{LinkFlow, QueueChange};

/// A client whose one consumer is on a link.
#[derive(Clone, Copy)]
struct Receiver {
    client: Client,
    consumer: Serial,
}

impl Receiver {
    fn flow(self, delivery_count: u32, credit: u32) -> LinkFlow {
        LinkFlow { consumer: self.consumer, delivery_count, credit, drain: false, echo: false }
    }
}

impl Bench {
    /// Starts a link's consumer of `q`, on a connection of its own.
    fn receive_with(&mut self, priority: i8, auto_ack: bool) -> Receiver {
        let (client, serial) = (self.connect(1), self.serial());
        let arguments = table([("x-priority", Value::I8(priority))]);
        let consume = Consume { kind: ConsumerKind::Link, prefetch: 1, auto_ack, arguments, ..consumer(serial, "q") };
        self.call(client, Request::Consume(Box::new(consume))).unwrap();
        Receiver { client, consumer: serial }
    }

    fn receive(&mut self) -> Receiver {
        self.receive_with(0, false)
    }

    fn grant(&mut self, link: Receiver, delivery_count: u32, credit: u32) {
        self.send(link.client, Request::Flow(link.flow(delivery_count, credit)));
    }

    fn begin_drain(&mut self, link: Receiver, delivery_count: u32, credit: u32) {
        self.send(link.client, Request::Flow(LinkFlow { drain: true, ..link.flow(delivery_count, credit) }));
    }

    /// Takes the link's deliveries, as their bodies, and its reports of credit, in order. It also checks the invariants,
    /// and loads the machine anew, so that each test shows that its state is stored.
    fn seen_by(&mut self, link: Receiver) -> String {
        invariants::check(self);
        self.reload();
        let seen = self.take(link.client, |event| match event {
            ChannelEvent::Delivered { delivery, .. } => {
                Some(String::from_utf8_lossy(&delivery.content.body).into_owned())
            }
            ChannelEvent::Credit { delivery_count, credit, available, drain } => {
                let kind = if *drain { "drained" } else { "echo" };
                Some(format!("{kind}(count {delivery_count}, credit {credit}, available {available})"))
            }
            _ => None,
        });
        seen.join(" ")
    }
}

/// The queue `q` with these messages, and its publisher.
fn queue_with<const N: usize>(arguments: [(&str, Value); N], bodies: &str) -> (Bench, Client) {
    let mut bench = Bench::new();
    let publisher = bench.connect(2);
    bench.declare(publisher, "q", table(arguments));
    bench.fill(publisher, "q", bodies);
    (bench, publisher)
}

#[test]
fn only_credit_brings_messages_and_settling_gives_none() {
    let (mut bench, _) = queue_with([], "abcde");
    let link = bench.receive();
    assert_eq!(bench.seen_by(link), "");
    bench.grant(link, 0, 2);
    assert_eq!(bench.seen_by(link), "a b");
    bench.send_all(link.client, [settle(1, Settlement::Ack), Request::ChangePrefetch(10)]);
    assert_eq!(bench.seen_by(link), "");
    bench.grant(link, 2, 2);
    assert_eq!(bench.seen_by(link), "c d");
}

#[test]
fn deliveries_that_the_receiver_has_yet_to_see_count_against_its_credit() {
    let (mut bench, _) = queue_with([], "abcde");
    let link = bench.receive();
    bench.grant(link, 0, 2);
    bench.grant(link, 0, 3);
    bench.send(link.client, Request::Flow(LinkFlow { echo: true, ..link.flow(0, 1) }));
    assert_eq!(bench.seen_by(link), "a b c echo(count 3, credit 0, available 2)");
}

#[test]
fn credit_can_be_taken_back() {
    let (mut bench, publisher) = queue_with([], "");
    let link = bench.receive();
    bench.grant(link, 0, 5);
    bench.grant(link, 0, 0);
    bench.fill(publisher, "q", "a");
    assert_eq!(bench.seen_by(link), "");
}

#[test]
fn the_delivery_count_wraps_around() {
    let (mut bench, publisher) = queue_with([], "");
    let link = bench.receive();
    bench.begin_drain(link, 0, u32::MAX);
    assert_eq!(bench.seen_by(link), format!("drained(count {}, credit 0, available 0)", u32::MAX));
    bench.fill(publisher, "q", "abcd");
    bench.grant(link, u32::MAX, 2);
    bench.begin_drain(link, u32::MAX, 3);
    assert_eq!(bench.seen_by(link), "a b c drained(count 2, credit 0, available 1)");
}

#[test]
fn a_link_of_higher_priority_is_served_while_it_has_credit() {
    let (mut bench, publisher) = queue_with([], "");
    let (low, high) = (bench.receive(), bench.receive_with(5, false));
    bench.grant(low, 0, 10);
    bench.grant(high, 0, 2);
    bench.fill(publisher, "q", "abc");
    assert_eq!((bench.seen_by(high), bench.seen_by(low)), ("a b".into(), "c".into()));
}

#[test]
fn a_settled_link_uses_credit_too_and_keeps_its_messages_until_they_are_written() {
    let (mut bench, _) = queue_with([], "abc");
    let link = bench.receive_with(0, true);
    bench.grant(link, 0, 2);
    bench.send(link.client, Request::Written(1));
    assert_eq!((bench.seen_by(link), bench.depth("q")), ("a b".into(), Some((1, 1))));
}

#[test]
fn a_drain_delivers_what_is_there_and_uses_up_the_rest() {
    let (mut bench, publisher) = queue_with([], "abc");
    let link = bench.receive();
    bench.begin_drain(link, 0, 2);
    assert_eq!(bench.seen_by(link), "a b drained(count 2, credit 0, available 1)");
    bench.send(link.client, Request::Flow(LinkFlow { drain: true, echo: true, ..link.flow(2, 8) }));
    bench.fill(publisher, "q", "d");
    assert_eq!(bench.seen_by(link), "c drained(count 10, credit 0, available 0)");
    bench.begin_drain(link, 10, 0);
    assert_eq!(bench.seen_by(link), "drained(count 10, credit 0, available 1)");
}

#[test]
fn a_drain_outlasts_the_budget_and_the_window() {
    const MANY: usize = 20_000;
    let (mut bench, _) = queue_with([], &"m".repeat(MANY));
    let link = bench.receive();
    bench.begin_drain(link, 0, 1_000_000);
    bench.pass(0);
    let mut seen = vec![bench.seen_by(link)];
    while bench.depth("q").is_some_and(|(ready, _)| ready > 0) {
        assert!(seen.len() < 10 && !seen.concat().contains("drained"));
        bench.submit(link.client, vec![Command::Refill(u64::MAX)]);
        bench.pass(0);
        seen.push(bench.seen_by(link));
    }
    assert!(seen.len() > 2);
    assert!(seen.join(" ") == "m ".repeat(MANY) + "drained(count 1000000, credit 0, available 0)");
}

#[test]
fn a_paused_link_gets_nothing_and_its_drain_waits_while_there_are_messages() {
    let (mut bench, _) = queue_with([], "ab");
    let link = bench.receive();
    bench.send(link.client, Request::Pause(true));
    bench.begin_drain(link, 0, 5);
    assert_eq!(bench.seen_by(link), "");
    bench.send(link.client, Request::Pause(false));
    assert_eq!(bench.seen_by(link), "a b drained(count 5, credit 0, available 0)");
}

#[test]
fn a_paused_links_drain_ends_once_the_messages_are_gone() {
    for removal in [Request::PurgeQueue("q".into()), Request::Get { queue: "q".into(), auto_ack: true }] {
        let (mut bench, other) = queue_with([], "a");
        let link = bench.receive();
        bench.send(link.client, Request::Pause(true));
        bench.begin_drain(link, 0, 5);
        assert_eq!(bench.seen_by(link), "");
        bench.send(other, removal);
        assert_eq!(bench.seen_by(link), "drained(count 5, credit 0, available 0)");
    }
}

#[test]
fn the_drains_of_a_queue_with_the_most_consumers_end_over_several_entries() {
    let (mut bench, other) = queue_with([], "a");
    let client = bench.connect(1);
    let mut requests = vec![Request::Pause(true)];
    for _ in 0..limits::CONSUMERS_PER_QUEUE {
        let link = Receiver { client, consumer: bench.serial() };
        requests.push(Request::Consume(Box::new(Consume { kind: ConsumerKind::Link, ..consumer(link.consumer, "q") })));
        requests.push(Request::Flow(LinkFlow { drain: true, ..link.flow(0, 1) }));
    }
    bench.send_all(client, requests);
    let ended = |bench: &Bench| {
        bench.effects.iter().filter(|effect| matches!(effect.event, Event::On(_, ChannelEvent::Credit { .. }))).count()
    };
    assert_eq!(ended(&bench), 0);
    bench.send(other, Request::PurgeQueue("q".into()));
    assert!(ended(&bench) < limits::CONSUMERS_PER_QUEUE);
    bench.reload();
    bench.pass(0);
    assert_eq!(ended(&bench), limits::CONSUMERS_PER_QUEUE);
}

#[test]
fn a_flow_without_drain_calls_a_drain_off() {
    let (mut bench, _) = queue_with([], "a");
    let link = bench.receive();
    bench.send(link.client, Request::Pause(true));
    bench.begin_drain(link, 0, 5);
    bench.grant(link, 0, 5);
    bench.send(link.client, Request::Pause(false));
    assert_eq!(bench.seen_by(link), "a");
}

#[test]
fn a_single_active_link_stays_active_without_credit_and_a_waiting_one_drains_at_once() {
    let (mut bench, _) = queue_with([("x-single-active-consumer", Value::Bool(true))], "ab");
    let (first, second) = (bench.receive(), bench.receive());
    bench.begin_drain(second, 0, 5);
    bench.grant(second, 5, 1);
    assert_eq!(bench.seen_by(second), "drained(count 5, credit 0, available 0)");
    bench.send(first.client, Request::Close);
    assert_eq!(bench.seen_by(second), "a");
}

#[test]
fn a_drain_ends_when_its_link_gives_way_to_a_higher_priority() {
    let (mut bench, _) = queue_with([("x-single-active-consumer", Value::Bool(true))], "a");
    let link = bench.receive();
    bench.send(link.client, Request::Pause(true));
    bench.begin_drain(link, 0, 5);
    bench.receive_with(1, false);
    assert_eq!(bench.seen_by(link), "drained(count 5, credit 0, available 0)");
}

#[test]
fn a_drain_does_not_wait_for_a_rate() {
    let (mut bench, _) = queue_with([("x-rate-limit", Value::I32(1))], "abc");
    let link = bench.receive();
    bench.begin_drain(link, 0, 5);
    bench.pass(5000);
    assert_eq!(bench.seen_by(link), "a drained(count 5, credit 0, available 2)");
}

#[test]
fn a_drain_does_not_wait_for_a_blocked_key_whose_ack_is_urgent() {
    let (mut bench, publisher) = queue_with([("x-key-header", "key".into()), ("x-key-concurrency", Value::I32(1))], "");
    let link = bench.receive();
    bench.grant(link, 0, 1);
    bench.send_all(publisher, ["a1", "b1", "b2"].map(|body| Request::Publish(keyed(&body[..1], body))));
    bench.begin_drain(link, 1, 5);
    let spare: Vec<_> = bench.deliveries(link.client).iter().map(|delivery| delivery.spare_credit).collect();
    assert_eq!((spare, bench.seen_by(link)), (vec![true, false], "drained(count 6, credit 0, available 1)".into()));
}

#[test]
fn a_drain_waits_for_a_queue_that_is_still_reading_its_keys() {
    const MANY: usize = 5000;
    let (mut bench, publisher) = queue_with([], &"m".repeat(MANY));
    let link = bench.receive();
    let change = QueueChange { queue: "q".into(), durable: None, arguments: table([("x-key-header", "key".into())]) };
    bench.send(publisher, Request::ChangeQueue(Box::new(change)));
    bench.begin_drain(link, 0, 10_000);
    bench.pass(0);
    assert!(bench.seen_by(link) == "m ".repeat(MANY) + "drained(count 10000, credit 0, available 0)");
}

#[test]
fn a_flow_is_ignored_unless_it_names_a_link_of_its_own_channel() {
    let (mut bench, other) = queue_with([], "ab");
    let link = bench.receive();
    bench.consume(other, "q", 1, false);
    for consumer in [link.consumer, Serial(bench.last_serial), Serial(999)] {
        bench.begin_drain(Receiver { client: other, consumer }, 0, 5);
    }
    assert_eq!((bench.seen_by(Receiver { client: other, ..link }), bench.seen_by(link)), ("a".into(), "".into()));
    assert_eq!(bench.call(other, Request::Barrier), Ok(Reply::Done));
}

#[test]
fn an_overdue_delivery_goes_back_and_gives_no_credit() {
    let (mut bench, _) = queue_with([("x-consumer-timeout", Value::I32(100))], "a");
    let link = bench.receive();
    bench.grant(link, 0, 1);
    bench.pass(200);
    assert_eq!((bench.seen_by(link), bench.depth("q")), ("a".into(), Some((1, 0))));
    bench.send(link.client, settle(1, Settlement::Ack));
    bench.grant(link, 1, 1);
    assert_eq!(bench.seen_by(link), "a");
}

#[test]
fn a_draining_link_is_cancelled_when_its_user_may_no_longer_read() {
    let (mut bench, _) = queue_with([], "a");
    let link = bench.receive();
    bench.send(link.client, Request::Pause(true));
    bench.begin_drain(link, 0, 5);
    let permissions = crate::spec::Permissions { read: "".into(), ..crate::spec::Permissions::all() };
    let change = Administration::PutPermissions { vhost: "/".into(), user: "guest".into(), permissions };
    bench.administer(link.client, change).unwrap();
    bench.send_all(link.client, [Request::Pause(false), Request::PurgeQueue("q".into())]);
    assert_eq!(bench.take(link.client, |event| matches!(event, ChannelEvent::Cancelled(_)).then_some(())).len(), 1);
    assert_eq!(bench.seen_by(link), "");
}

#[test]
fn rejects_and_lost_consumers_are_failures_and_every_return_counts_toward_the_limit() {
    let (mut bench, _) = queue_with([("x-delivery-limit", Value::I32(3))], "a");
    let (lost, link) = (bench.receive_with(1, false), bench.receive());
    bench.grant(link, 0, 10);
    bench.send(link.client, settle(1, Settlement::Nack { requeue: true }));
    bench.grant(lost, 0, 1);
    bench.send(link.client, settle(2, Settlement::Reject { requeue: true }));
    bench.reload();
    bench.send(lost.client, Request::Close);
    bench.send(link.client, settle(3, Settlement::Nack { requeue: true }));
    let counts: Vec<_> = bench.deliveries(link.client).iter().map(|made| (made.returns, made.failures)).collect();
    assert_eq!((counts, bench.depth("q")), (vec![(0, 0), (1, 0), (3, 2)], Some((0, 0))));
}

#[test]
fn the_digest_covers_credit() {
    let digest_after = |credit| {
        let (mut bench, _) = queue_with([], "");
        let link = bench.receive();
        bench.grant(link, 0, credit);
        bench.machine.digest()
    };
    assert_ne!(digest_after(1), digest_after(2));
}
