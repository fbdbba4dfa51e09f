//! Messages whose queue is not there at the moment that they are routed, and which RabbitMQ keeps all the same.

use super::*;
use crate::command::QueueChange;
use crate::effect::Outcome;

fn at_least_once(exchange: &str, more: Table) -> Table {
    let mut arguments =
        table([("x-dead-letter-strategy", "at-least-once".into()), ("x-dead-letter-exchange", exchange.into())]);
    arguments.0.extend(more.0);
    arguments
}

fn to_dead() -> Table {
    at_least_once("", table([("x-dead-letter-routing-key", "dead".into())]))
}

fn reject_all(bench: &mut Bench, client: Client, queue: &str) {
    for delivery in bench.drain(client, queue) {
        bench.send(client, settle(delivery.tag, Settlement::Reject { requeue: false }));
    }
}

fn held(bench: &mut Bench, queue: &str) -> u64 {
    invariants::check(bench);
    bench.machine.queue("/", queue).unwrap().held_letters
}

#[test]
fn a_dead_letter_waits_through_a_restart_for_its_exchange_its_queue_and_its_binding() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "work", at_least_once("graves", Table::default()));
    bench.fill(client, "work", "abc");
    bench.send(client, Request::Publish(Publish { persistent: false, ..message("", "work", "t") }));
    reject_all(&mut bench, client, "work");
    assert_eq!((held(&mut bench, "work"), bench.machine.next_deadline_ms()), (4, None));

    bench.reload();
    bench.node_up(1, true);
    let client = bench.connect(1);
    bench.declare_exchange(client, "graves", ExchangeKind::Direct);
    bench.declare(client, "dead", Table::default());
    bench.pass(1000);
    assert_eq!(held(&mut bench, "work"), 3);

    bench.bind(client, "graves", "dead", "work");
    bench.pass(1000);
    assert_eq!(held(&mut bench, "work"), 0);
    let dead = bench.drain(client, "dead");
    assert_eq!(bodies(&dead), "abc");
    let headers = dead[0].content.amqp091_properties().headers.unwrap();
    assert_eq!(headers.get("x-first-death-reason"), Some(&"rejected".into()));
}

#[test]
fn dead_letters_that_still_have_no_queue_hold_up_no_others_and_many_go_in_steps() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "work", at_least_once("amq.direct", table([("x-message-ttl", Value::I32(0))])));
    bench.bind(client, "amq.topic", "work", "#");
    let keys = ["never", "soon"].into_iter().cycle().take(20_000);
    bench.send_all(client, keys.map(|key| Request::Publish(message("amq.topic", key, "m"))));
    bench.pass(1);
    assert_eq!(held(&mut bench, "work"), 20_000);

    bench.declare(client, "dead", Table::default());
    bench.bind(client, "amq.direct", "dead", "soon");
    bench.reload();
    assert!(bench.pass(0) > 5);
    bench.pass(60_000);
    assert_eq!((held(&mut bench, "work"), bench.depth("dead")), (10_000, Some((10_000, 0))));
    assert_eq!(bench.machine.next_deadline_ms(), None);
}

#[test]
fn held_dead_letters_count_against_a_length_limit_and_go_with_the_queue_but_not_with_a_purge() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let mut arguments = to_dead();
    arguments.set("x-max-length", Value::I32(2));
    arguments.set("x-overflow", "reject-publish".into());
    bench.declare(client, "work", arguments);
    bench.fill(client, "work", "ab");
    reject_all(&mut bench, client, "work");
    bench.effects.clear();
    bench.fill(client, "work", "c");
    let refused = bench
        .take(client, |event| matches!(event, ChannelEvent::Published { outcome: Outcome::Refused, .. }).then_some(()));
    assert_eq!(refused.len(), 1);
    assert_eq!(bench.call(client, Request::PurgeQueue("work".into())), Ok(Reply::Removed(0)));

    let delete = |if_empty| Request::DeleteQueue { queue: "work".into(), if_unused: false, if_empty };
    assert!(bench.call(client, delete(true)).is_err());
    let client = bench.connect(1);
    assert_eq!(bench.call(client, delete(false)), Ok(Reply::Removed(2)));
    bench.pass(0);
    assert_eq!(bench.machine.stored_messages(), 0);
}

#[test]
fn a_change_to_the_queue_sends_its_held_dead_letters_on_or_lets_them_go() {
    let changes = [(("x-dead-letter-routing-key", "other"), 1), (("x-dead-letter-strategy", "at-most-once"), 0)];
    for ((key, value), arrived) in changes {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare(client, "other", Table::default());
        bench.declare(client, "work", to_dead());
        bench.fill(client, "work", "a");
        reject_all(&mut bench, client, "work");
        let change = QueueChange { queue: "work".into(), durable: None, arguments: table([(key, value.into())]) };
        bench.call(client, Request::ChangeQueue(Box::new(change))).unwrap();
        assert_eq!((held(&mut bench, "work"), bench.machine.stored_messages()), (0, arrived));
    }
}

#[test]
fn version_1_and_at_most_once_drop_a_dead_letter_that_has_no_queue() {
    for (version, arguments) in
        [(Version::V1, to_dead()), (Version::V2, table([("x-dead-letter-exchange", "none".into())]))]
    {
        let mut bench = Bench::of_version(version);
        let client = bench.connect(1);
        bench.declare(client, "work", arguments);
        bench.fill(client, "work", "a");
        reject_all(&mut bench, client, "work");
        assert_eq!(bench.machine.stored_messages(), 0);
    }
}

#[test]
fn a_delayed_message_reaches_a_queue_that_is_bound_before_it_is_due_even_a_full_one() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let arguments = table([("x-delayed-type", "direct".into())]);
    let exchange = ExchangeSpec { arguments, ..ExchangeSpec::durable("later", ExchangeKind::Delayed) };
    bench.call(client, Request::DeclareExchange(Box::new(exchange))).unwrap();
    for key in ["bound", "never"] {
        let mut publish = message("later", key, "a");
        publish.content.properties =
            Properties { headers: Some(table([("x-delay", Value::I32(500))])), ..Properties::default() }.encode();
        bench.send(client, Request::Publish(publish));
    }
    bench.reload();
    bench.declare(client, "q", table([("x-max-length", Value::I32(0)), ("x-overflow", "reject-publish".into())]));
    bench.bind(client, "later", "q", "bound");
    bench.pass(500);
    assert_eq!((bench.depth("q"), bench.machine.unrouted_messages()), (Some((0, 0)), 2));

    bench.pass(1);
    invariants::check(&mut bench);
    assert_eq!((bench.machine.stored_messages(), bench.machine.unrouted_messages()), (1, 0));
    let headers = bench.drain(client, "q")[0].content.amqp091_properties().headers.unwrap();
    assert_eq!(headers.get("x-delay"), Some(&Value::I64(-500)));
}

#[test]
fn a_message_that_waits_in_its_exchange_keeps_a_longer_delay_of_its_own() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let arguments = table([("x-delayed-type", "direct".into())]);
    let exchange = ExchangeSpec { arguments, ..ExchangeSpec::durable("later", ExchangeKind::Delayed) };
    bench.call(client, Request::DeclareExchange(Box::new(exchange))).unwrap();
    let mut publish = Publish { delay_ms: 400, ..message("later", "k", "a") };
    publish.content.properties =
        Properties { headers: Some(table([("x-delay", Value::I32(50))])), ..Properties::default() }.encode();
    bench.send(client, Request::Publish(publish));
    bench.declare(client, "q", Table::default());
    bench.bind(client, "later", "q", "k");
    bench.pass(400);
    assert_eq!(bench.depth("q"), Some((0, 0)));
    bench.pass(1);
    assert_eq!(bench.depth("q"), Some((1, 0)));
}
