//! Transactions that are staged, and committed in steps.

use super::*;
use crate::command::ChannelMode;
use crate::error::Cause;

const MANY: u64 = 50_000;

fn commit() -> Request {
    Request::Commit { publishes: Vec::new(), settles: Vec::new() }
}

/// With a transaction that acks the one message of `in`, and publishes many to `out` through the exchange `x`.
fn with_staged(out_arguments: Table) -> (Bench, Client) {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "in", Table::default());
    bench.declare(client, "out", out_arguments);
    bench.declare_exchange(client, "x", ExchangeKind::Fanout);
    bench.bind(client, "x", "out", "");
    bench.fill(client, "in", "a");
    bench.drain(client, "in");
    bench.send_all(client, (0..MANY).map(|n| Request::StagePublish(message("x", "", &format!("{n} ")))));
    let ack = Settle { settlement: Settlement::Ack, scope: Scope::From(1), tag: 1, message: None };
    bench.send(client, Request::StageSettle(ack));
    assert_eq!([bench.depth("in"), bench.depth("out")], [Some((0, 1)), Some((0, 0))]);
    (bench, client)
}

fn delete_exchange() -> Request {
    Request::DeleteExchange { exchange: "x".into(), if_unused: false }
}

#[test]
fn a_large_commit_takes_turns_and_comes_before_its_connections_next_command() {
    let (mut bench, client) = with_staged(Table::default());
    bench.offer_all(client, [commit(), Request::Publish(message("", "out", "z"))]);
    assert!(bench.depth("out") < Some((MANY, 0)));
    bench.tick_until(|bench| bench.behind.is_empty());
    let reader = bench.connect(2);
    bench.consume(reader, "out", 0, false);
    while bench.depth("out") != Some((0, MANY + 1)) {
        bench.submit(reader, vec![Command::Refill(u64::MAX)]);
    }
    assert_eq!(bodies(&bench.deliveries(reader)), (0..MANY).map(|n| format!("{n} ")).collect::<String>() + "z");
}

#[test]
fn a_commit_that_has_begun_is_finished_whatever_happens_meanwhile() {
    let troubles: [fn(&mut Bench, Client); 3] = [
        |bench, client| bench.apply(Entry::NodeDown(client.epoch).encode()),
        |bench, _| bench.node_up(1, true),
        |bench, _| {
            let other = bench.connect(2);
            bench.send(other, delete_exchange());
        },
    ];
    for trouble in troubles {
        let (mut bench, client) = with_staged(Table::default());
        bench.offer_all(client, [commit()]);
        trouble(&mut bench, client);
        assert!(bench.depth("out") < Some((MANY, 0)));
        bench.reload();
        bench.pass(0);
        assert_eq!([bench.depth("in"), bench.depth("out")], [Some((0, 0)), Some((MANY, 0))]);
        invariants::check(&mut bench);
    }
}

#[test]
fn a_transaction_that_does_not_commit_leaves_nothing() {
    let endings: [fn(&mut Bench, Client); 2] = [
        |bench, client| bench.apply(Entry::NodeDown(client.epoch).encode()),
        |bench, client| {
            bench.send_all(client, [Request::NoteMode(ChannelMode::Transaction), commit(), Request::Close]);
        },
    ];
    for ending in endings {
        let (mut bench, client) = with_staged(Table::default());
        bench.store();
        ending(&mut bench, client);
        bench.pass(0);
        assert_eq!([bench.depth("in"), bench.depth("out")], [Some((1, 0)), Some((0, 0))]);
        invariants::check(&mut bench);
        assert!(bench.storage.entries().len() < 30);
    }
}

#[test]
fn a_full_queue_fails_the_commit_at_its_end() {
    let (mut bench, client) =
        with_staged(table([("x-max-length", Value::I32(5)), ("x-overflow", "reject-publish".into())]));
    assert_eq!(bench.call(client, commit()), Err(Cause::PartialTransaction.into()));
    assert_eq!(bench.depth("out"), Some((5, 0)));
}

#[test]
fn a_transaction_that_routes_too_far_is_refused_whole() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for n in 0..1000 {
        bench.declare(client, &n.to_string(), Table::default());
        bench.bind(client, "amq.fanout", &n.to_string(), "");
    }
    bench.send_all(client, (0..501).map(|_| Request::StagePublish(message("amq.fanout", "", "m"))));
    assert_eq!(bench.call(client, commit()), Err(Cause::TransactionRoutesTooFar.into()));
    assert_eq!(bench.machine.stored_messages(), 0);
}

#[test]
fn a_message_reaches_the_queues_of_its_publish_and_not_those_of_the_commit() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for queue in ["then", "now"] {
        bench.declare(client, queue, Table::default());
    }
    bench.bind(client, "amq.direct", "then", "key");
    bench.send_all(
        client,
        [message("amq.direct", "other", "a"), message("amq.direct", "key", "b")].map(Request::StagePublish),
    );
    bench.call(client, Request::Unbind(Box::new(binding("amq.direct", "then", "key")))).unwrap();
    bench.bind(client, "amq.direct", "now", "key");
    bench.reload();
    bench.call(client, commit()).unwrap();
    assert_eq!(["then", "now"].map(|queue| bodies(&bench.drain(client, queue))), ["b", ""]);
}

#[test]
fn a_message_outlasts_its_exchange_and_finds_a_queue_that_has_replaced_its_own() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare_exchange(client, "x", ExchangeKind::Fanout);
    for queue in ["bound", "replaced"] {
        bench.declare(client, queue, Table::default());
    }
    bench.bind(client, "x", "bound", "");
    bench.send_all(client, [message("x", "", "a"), message("", "replaced", "b")].map(Request::StagePublish));
    bench.send(client, delete_exchange());
    bench.send(client, Request::DeleteQueue { queue: "replaced".into(), if_unused: false, if_empty: false });
    bench.declare(client, "replaced", Table::default());
    bench.call(client, commit()).unwrap();
    assert_eq!(["bound", "replaced"].map(|queue| bodies(&bench.drain(client, queue))), ["a", "b"]);
}

#[test]
fn a_delayed_message_that_had_no_queue_waits_in_its_exchange_from_the_commit() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let arguments = table([("x-delayed-type", "fanout".into())]);
    let exchange = ExchangeSpec { arguments, ..ExchangeSpec::durable("x", ExchangeKind::Delayed) };
    bench.call(client, Request::DeclareExchange(Box::new(exchange))).unwrap();
    let mut publish = message("x", "", "a");
    let headers = Some(table([("x-delay", Value::I32(50))]));
    publish.content.properties = Properties { headers, ..Properties::default() }.encode();
    bench.send(client, Request::StagePublish(publish));
    bench.reload();
    bench.call(client, commit()).unwrap();
    bench.declare(client, "q", Table::default());
    bench.bind(client, "x", "q", "");
    bench.pass(51);
    assert_eq!(bodies(&bench.drain(client, "q")), "a");
}

#[test]
fn a_direct_reply_names_its_attempt_from_node_to_node_if_it_has_had_one() {
    let mut bench = Bench::new();
    let [asker, answerer] = [1, 2].map(|node| bench.connect(node));
    let consumer = bench.serial();
    let started = bench.call(asker, Request::ConsumeReplies { consumer, secret: 7 });
    assert_eq!(started, Ok(crate::effect::Reply::AwaitingReplies { consumer, last_tag: 0 }));
    let address = crate::spec::ReplyAddress { epoch: asker.epoch, channel: asker.channel, secret: 7 }.to_string();
    for attempt in [0, 9] {
        bench.send(answerer, Request::Publish(crate::command::Publish { attempt, ..message("", &address, "a") }));
    }
    let attempts = bench.deliveries(asker).into_iter().map(|it| it.attempt.map(|it| (it.replier.epoch, it.number)));
    assert_eq!(Vec::from_iter(attempts), [None, Some((answerer.epoch, 9))]);
}

#[test]
fn a_direct_reply_is_delivered_at_the_commit() {
    let mut bench = Bench::new();
    let asker = bench.connect(1);
    let answerer = bench.connect(2);
    let consumer = bench.serial();
    bench.call(asker, Request::ConsumeReplies { consumer, secret: 7 }).unwrap();
    let address = crate::spec::ReplyAddress { epoch: asker.epoch, channel: asker.channel, secret: 7 };
    bench.send(answerer, Request::StagePublish(message("", &address.to_string(), "a")));
    assert_eq!(bodies(&bench.deliveries(asker)), "");
    bench.call(answerer, commit()).unwrap();
    assert_eq!(bodies(&bench.deliveries(asker)), "a");
}
