//! Work on very many messages takes many entries, and other queues are served in between.

use super::*;

const MANY: u64 = 150_000;

fn with_backlog(arguments: Table) -> (Bench, Client) {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "big", arguments);
    bench.send_all(client, (0..MANY).map(|n| Request::Publish(message("", "big", &format!("{n} ")))));
    bench.reload();
    (bench, client)
}

fn assert_others_are_served_meanwhile(bench: &mut Bench) {
    let other = bench.connect(2);
    bench.declare(other, "small", Table::default());
    bench.consume(other, "small", 0, false);
    bench.fill(other, "small", "a");
    assert_eq!(bodies(&bench.deliveries(other)), "a");
    bench.send(other, settle(1, Settlement::Ack));
    assert!(bench.pass(0) > 0, "the sweep was over already");
}

fn hold_everything(bench: &mut Bench, client: Client) {
    bench.consume(client, "big", 0, false);
    while bench.depth("big") != Some((0, MANY)) {
        bench.submit(client, vec![Command::Refill(u64::MAX)]);
    }
    bench.deliveries(client);
    bench.store();
}

#[test]
fn a_purge_or_a_deletion_shows_at_once_and_is_swept_in_steps() {
    for request in [
        Request::PurgeQueue("big".into()),
        Request::DeleteQueue { queue: "big".into(), if_unused: false, if_empty: false },
    ] {
        let (mut bench, client) = with_backlog(Table::default());
        assert_eq!(bench.call(client, request), Ok(Reply::Removed(MANY)));
        assert_eq!(bench.depth("big").unwrap_or_default(), (0, 0));
        assert_others_are_served_meanwhile(&mut bench);
        bench.store();
        assert!(bench.machine.stored_messages() == 0 && bench.storage.entries().len() < 30);
    }
}

#[test]
fn a_mass_expiry_is_swept_in_steps() {
    let (mut bench, _) = with_backlog(table([("x-message-ttl", Value::I32(1000))]));
    assert_eq!(bench.pass(999), 0);
    bench.now_ms += 1;
    assert_others_are_served_meanwhile(&mut bench);
    assert_eq!(bench.depth("big"), Some((0, 0)));
}

#[test]
fn a_large_requeue_is_swept_in_steps_and_keeps_the_order() {
    let (mut bench, doomed) = with_backlog(Table::default());
    hold_everything(&mut bench, doomed);
    let survivor = bench.connect(2);
    bench.fill(survivor, "big", "z");
    bench.consume(survivor, "big", 0, false);
    bench.submit(doomed, vec![Command::Close]);
    assert_others_are_served_meanwhile(&mut bench);
    while bench.depth("big") != Some((0, MANY + 1)) {
        bench.submit(survivor, vec![Command::Refill(u64::MAX)]);
    }
    assert_eq!(bodies(&bench.deliveries(survivor)), (0..MANY).map(|n| format!("{n} ")).collect::<String>() + "z");
}

#[test]
fn a_large_ack_is_final_at_once_even_if_its_channel_then_ends() {
    let (mut bench, client) = with_backlog(Table::default());
    hold_everything(&mut bench, client);
    let ack = Settle { settlement: Settlement::Ack, scope: Scope::Multiple, tag: MANY - 1, message: None };
    bench.send(client, Request::Settle(ack));
    assert!(
        bench.call(client, settle(MANY - 2, Settlement::Ack)).unwrap_err().to_string().contains("unknown delivery tag")
    );
    bench.pass(0);
    assert_eq!(bench.depth("big"), Some((1, 0)));
}

#[test]
fn memory_holds_only_a_window_of_a_stored_backlog() {
    let (mut bench, client) = with_backlog(Table::default());
    assert_eq!(bench.machine.unstored_bytes(), 0);
    bench.consume(client, "big", 10, false);
    assert!(bench.machine.unstored_bytes() < 10_000, "{}", bench.machine.unstored_bytes());
}

#[test]
fn a_batch_that_fans_out_widely_takes_several_entries_and_each_message_arrives_once() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    for n in 0..1000 {
        bench.declare(client, &n.to_string(), Table::default());
        bench.bind(client, "amq.fanout", &n.to_string(), "");
    }
    assert!(bench.send_all(client, (0..300).map(|n| Request::Publish(message("amq.fanout", "", &n.to_string())))) > 1);
    assert_eq!(bodies(&bench.drain(client, "999")), (0..300).map(|n| n.to_string()).collect::<String>());
}

#[test]
fn a_burst_of_rejections_of_large_messages_takes_several_entries() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "dead", Table::default());
    bench.declare(
        client,
        "q",
        table([("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())]),
    );
    let body = "x".repeat(8 << 20);
    for _ in 0..8 {
        bench.send(client, Request::Publish(message("", "q", &body)));
    }
    let held = bench.drain(client, "q");
    assert!(
        bench.send_all(client, held.iter().map(|held| settle(held.tag, Settlement::Reject { requeue: false }))) > 1
    );
    assert_eq!(bench.depth("dead"), Some((8, 0)));
}
