use super::*;
use crate::limits;

/// Turns each message out as soon as it comes.
fn passing_to(exchange: &str, key: &str, overflow: &str) -> Table {
    let onward = [("x-dead-letter-exchange", exchange.into()), ("x-dead-letter-routing-key", key.into())];
    onward.into_iter().chain([("x-max-length", Value::I8(0)), ("x-overflow", overflow.into())]).collect()
}

#[test]
fn a_chain_of_queues_passes_a_message_on_up_to_the_limit_without_recursing() {
    for (length, arrives) in [(limits::DEAD_LETTER_HOPS, 1), (limits::DEAD_LETTER_HOPS + 1, 0)] {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        for n in 0..length {
            bench.declare(client, &n.to_string(), passing_to("", &(n + 1).to_string(), "drop-head"));
        }
        bench.declare(client, &length.to_string(), Table::default());
        bench.fill(client, "0", "a");
        bench.pass(0);
        assert_eq!(bench.machine.stored_messages(), arrives);
        assert_eq!(bench.depth(&length.to_string()), Some((arrives, 0)));
    }
}

#[test]
fn queues_that_all_dead_letter_into_each_other_come_to_rest() {
    for overflow in ["drop-head", "reject-publish-dlx"] {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        for n in 0..14 {
            bench.declare(client, &n.to_string(), passing_to("amq.fanout", "", overflow));
            bench.bind(client, "amq.fanout", &n.to_string(), "");
        }
        bench.fill(client, "0", "a");
        assert!(bench.pass(0) < 20);
        assert_eq!(bench.machine.stored_messages(), 0);
    }
}

#[test]
fn a_long_chain_with_an_audit_queue_at_each_step_loses_nothing() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "audit", Table::default());
    bench.bind(client, "amq.topic", "audit", "#");
    for n in 0..=40 {
        let arguments =
            if n < 40 { passing_to("amq.topic", &(n + 1).to_string(), "drop-head") } else { Table::default() };
        bench.declare(client, &n.to_string(), arguments);
        bench.bind(client, "amq.topic", &n.to_string(), &n.to_string());
    }
    bench.fill(client, "0", "a");
    bench.pass(0);
    assert_eq!((bench.depth("40"), bench.depth("audit")), (Some((1, 0)), Some((40, 0))));
}

#[test]
fn only_an_at_least_once_dead_letter_enters_a_full_queue() {
    for (strategy, kept) in [("at-most-once", 0), ("at-least-once", 1)] {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare(client, "full", table([("x-max-length", Value::I8(0)), ("x-overflow", "reject-publish".into())]));
        let mut arguments = passing_to("", "full", "drop-head");
        arguments.set("x-dead-letter-strategy", strategy.into());
        bench.declare(client, "q", arguments);
        bench.fill(client, "q", "a");
        assert_eq!(bench.depth("full"), Some((kept, 0)));
    }
}

#[test]
fn a_low_priority_message_expires_on_time_behind_an_urgent_one() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "dead", Table::default());
    let arguments = [
        ("x-max-priority", Value::I8(5)),
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", "dead".into()),
    ];
    bench.declare(client, "q", table(arguments));
    bench.send(client, Request::Publish(Publish { priority: 5, ..message("", "q", "u") }));
    bench.send(client, Request::Publish(Publish { ttl_ms: Some(50), ..message("", "q", "e") }));
    bench.pass(49);
    assert_eq!(bench.depth("dead"), Some((0, 0)));
    bench.pass(1);
    assert_eq!([bodies(&bench.drain(client, "q")), bodies(&bench.drain(client, "dead"))], ["u", "e"]);
}
