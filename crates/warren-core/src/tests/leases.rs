use super::*;

#[test]
fn a_batch_that_is_sent_again_or_early_is_applied_once_and_in_order() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    let last = bench.machine.epoch_of(NodeId(1)).unwrap().sequence;
    for (sequence, body) in [(2, "b"), (1, "a"), (1, "a"), (2, "b"), (1, "a"), (3, "c")] {
        let publish = Command::On(client.channel, Request::Publish(message("", "q", body)));
        bench.apply(bench.batch(client.epoch, last + sequence, client.connection, vec![publish]));
    }
    assert_eq!(bodies(&bench.drain(client, "q")), "abc");
}

#[test]
fn a_batch_that_skips_a_number_is_reported_and_changes_the_digest_but_a_repeat_does_neither() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let (last, digest) = (bench.machine.epoch_of(NodeId(1)).unwrap().sequence, bench.machine.digest());
    bench.apply(bench.batch(client.epoch, last, client.connection, Vec::new()));
    assert_eq!((bench.machine.skipped_batch(), bench.machine.digest()), (None, digest));

    bench.apply(bench.batch(client.epoch, last + 2, client.connection, Vec::new()));
    let skipped = crate::SkippedBatch { epoch: client.epoch, expected: last + 1, found: last + 2 };
    assert_eq!(bench.machine.skipped_batch(), Some(skipped));
    assert_ne!(bench.machine.digest(), digest);
}

#[test]
fn node_down_requeues_deliveries_deletes_exclusive_queues_and_silences_the_epoch() {
    let mut bench = Bench::new();
    let (survivor, doomed) = (bench.connect(1), bench.connect(2));
    bench.declare(survivor, "q", Table::default());
    bench
        .call(
            doomed,
            Request::DeclareQueue(Box::new(QueueSpec { name: "own".into(), exclusive: true, ..QueueSpec::default() })),
        )
        .unwrap();
    bench.consume(doomed, "q", 0, false);
    bench.fill(survivor, "q", "ab");
    bench.consume(survivor, "q", 0, false);

    bench.apply(Entry::NodeDown(doomed.epoch).encode());
    bench.send_all(doomed, [settle(1, Settlement::Ack), Request::Publish(message("", "q", "late"))]);

    let redelivered = bench.deliveries(survivor);
    assert_eq!((bodies(&redelivered).as_str(), redelivered[0].returns), ("ab", 1));
    assert_eq!((bench.depth("q"), bench.depth("own")), (Some((0, 2)), None));
}

#[test]
fn a_repeated_node_up_or_an_old_node_down_does_nothing() {
    let mut bench = Bench::new();
    let old = bench.machine.epoch_of(NodeId(1)).unwrap().epoch;
    bench.node_up(1, false);
    let (lease, repeat) = (bench.machine.epoch_of(NodeId(1)), bench.log.last().unwrap().1.clone());
    bench.apply(repeat);
    bench.apply(Entry::NodeDown(old).encode());
    assert_eq!(bench.machine.epoch_of(NodeId(1)), lease);
}

#[test]
fn a_restart_of_the_whole_broker_drops_what_is_transient_even_if_unacked() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench
        .call(client, Request::DeclareQueue(Box::new(QueueSpec { name: "scratch".into(), ..QueueSpec::default() })))
        .unwrap();
    bench.fill(client, "scratch", "x");
    for (body, persistent) in [("a", true), ("b", false), ("c", true), ("d", false)] {
        bench.send(client, Request::Publish(Publish { persistent, ..message("", "q", body) }));
    }
    bench.consume(client, "q", 2, false);

    bench.node_up(1, false);
    assert_eq!((bench.depth("q"), bench.depth("scratch")), (Some((4, 0)), Some((1, 0))));
    let client = bench.connect(1);
    bench.consume(client, "q", 2, false);
    bench.node_up(2, true);

    let client = bench.connect(2);
    assert_eq!((bodies(&bench.drain(client, "q")).as_str(), bench.depth("scratch")), ("ac", None));
    assert_eq!(bench.machine.stored_messages(), 2);
}

#[test]
fn a_claim_of_a_restart_is_refused_if_an_epoch_has_opened_since() {
    let mut bench = Bench::new();
    let (seen, replaces) = (bench.machine.last_epoch(), bench.machine.epoch_of(NodeId(1)).map(|lease| lease.epoch));
    bench.node_up(2, false);
    bench.apply(Entry::NodeUp(NodeUp { node: NodeId(1), nonce: 7, replaces, all_cold_since: Some(seen) }).encode());
    assert!(bench.machine.epochs().all(|(_, lease)| lease.live && lease.nonce == 0));
}

#[test]
fn the_loss_of_a_node_deletes_a_durable_auto_delete_queue_only_if_that_loses_nothing() {
    for (bodies, left) in [("", None), ("ab", Some((2, 0)))] {
        let mut bench = Bench::new();
        let doomed = bench.connect(2);
        let spec = QueueSpec { name: "q".into(), durable: true, auto_delete: true, ..QueueSpec::default() };
        bench.call(doomed, Request::DeclareQueue(Box::new(spec))).unwrap();
        bench.consume(doomed, "q", 1, false);
        bench.fill(doomed, "q", bodies);
        bench.apply(Entry::NodeDown(doomed.epoch).encode());
        assert_eq!(bench.depth("q"), left);
    }
}
