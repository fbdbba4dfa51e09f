//! How messages get into a stream, what they take there, and that every way of reading finds them.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use warren_kv::Changes;

use super::*;
use crate::browse::{Browse, Cursor};
use crate::command::Redrive;
use crate::stream::{StoredRead, StreamBatch, StreamRead};

/// Streams that `amq.fanout` reaches. The first is `s`.
fn with_fanout(streams: usize, arguments: Table) -> (Bench, Client) {
    let (mut bench, client) = with_stream(arguments.clone());
    bench.bind(client, "amq.fanout", "s", "");
    for name in (1..streams).map(|number| number.to_string()) {
        let declare = Request::DeclareQueue(Box::new(stream_spec(&name, arguments.clone())));
        bench.send_all(client, [declare, Request::Bind(Box::new(binding("amq.fanout", &name, "")))]);
    }
    (bench, client)
}

fn copy_of(storage: &MemoryStorage) -> MemoryStorage {
    let copy = MemoryStorage::default();
    let written = storage.entries().iter().map(|(key, value)| (*key, value.clone())).collect();
    copy.write(Changes { written, ..Changes::default() });
    copy
}

#[test]
fn delays_dead_letters_redrives_and_transactions_append_in_their_turn_and_duplicates_do_not() {
    let (mut bench, client) =
        with_stream(table([("x-deduplication-window", Value::I32(5000)), ("x-max-length-bytes", Value::I32(1))]));
    let dead_letters = table([("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "s".into())]);
    bench.declare(client, "q", dead_letters);
    bench.fill(client, "q", "bc");
    let mut once = message("", "s", "a");
    once.content.properties = Properties { message_id: Some("1".into()), ..Properties::default() }.encode();
    let redrive = Redrive { queue: "q".into(), destination: Some("s".into()), chosen: vec![], resume: None };
    bench.send_all(
        client,
        [
            Request::Publish(Publish { delay_ms: 100, ..message("", "s", "late") }),
            Request::Publish(once.clone()),
            Request::Publish(once),
            Request::Get { queue: "q".into(), auto_ack: false },
            settle(1, Settlement::Reject { requeue: false }),
            Request::Redrive(Box::new(redrive)),
            Request::Commit { publishes: vec![message("", "s", "d")], settles: vec![] },
        ],
    );
    assert_eq!(Vec::from_iter(bench.machine.grown_streams()), [bench.stream("s").id]);
    bench.apply(Entry::Tick.encode());
    assert_eq!(bench.machine.grown_streams().count(), 0);
    bench.reload();
    bench.pass(101);
    assert_eq!(bench.replay("s"), ["a", "b", "c", "d", "late"]);
    assert_eq!(bench.machine.stored_messages(), 0);
    invariants::check(&mut bench);
}

#[test]
fn transient_and_expiring_messages_outlast_a_restart() {
    let (mut bench, client) = with_stream(Table::default());
    let fleeting = |body, delay_ms| Publish { persistent: false, ttl_ms: Some(1), delay_ms, ..message("", "s", body) };
    bench.send_all(client, [fleeting("a", 0), fleeting("b", 50)].map(Request::Publish));
    bench.reload();
    bench.node_up(1, true);
    bench.pass(1000);
    assert_eq!(bench.replay("s"), ["a", "b"]);
}

#[test]
fn a_large_message_to_many_streams_is_stored_once_until_the_last_drops_it() {
    const BYTES: usize = 1 << 20;
    let (mut bench, client) = with_fanout(300, table([("x-max-age", "1s".into())]));
    bench.send(client, Request::Publish(message("amq.fanout", "", &numbered(0, BYTES))));
    bench.pass(0);
    assert!(bench.machine.unstored_bytes() < 2 * BYTES);
    bench.reload();
    assert!(bench.storage.entries().values().map(Vec::len).sum::<usize>() < 2 * BYTES);
    bench.delete_stream("s");
    assert_eq!(bench.replay("299"), ["0"]);
    invariants::check(&mut bench);
    bench.pass(1000);
    assert_eq!((bench.machine.stored_messages(), bench.machine.stored_bytes()), (0, 0));
}

#[test]
fn an_append_neither_loads_nor_rewrites_what_is_stored() {
    let (mut bench, client) = with_stream(Table::default());
    bench.append(client, 0..100, 1000);
    bench.reload();
    bench.append(client, 100..101, 1000);
    assert!(bench.machine.unstored_bytes() < 5000);
    assert!(bench.machine.take_changes().written.iter().map(|(_, value)| value.len()).sum::<usize>() < 5000);
}

#[test]
fn a_tail_that_has_had_no_turn_is_read_a_little_at_a_time() {
    let (mut bench, client) = with_fanout(4, table([(SEGMENT, Value::I32(1))]));
    bench.declare(client, "q", table([("x-dead-letter-exchange", "amq.fanout".into())]));
    bench.send_all(client, (0..40).map(|number| Request::Publish(message("", "q", &numbered(number, 300_000)))));
    bench.drain(client, "q");
    let all =
        Settle { settlement: Settlement::Reject { requeue: false }, scope: Scope::From(1), tag: 40, message: None };
    bench.offer_all(client, [Request::Settle(all)]);
    bench.reload();
    let view = bench.stream("s");
    assert!(view.next == 40 && view.chunks < 39, "{view:?}");
    assert_eq!(bench.machine.read_stream_slowly(view.id, 38).messages.len(), 1);
    assert_eq!(bench.replay("s"), Vec::from_iter((0..40).map(|number| number.to_string())));
}

/// Checks a batch against the size of each message so far.
fn check_batch(batch: &StreamBatch, first: u64, sizes: &[usize]) {
    assert_eq!(batch.first, first);
    assert!(!batch.messages.is_empty() || first >= batch.end, "a batch is empty");
    for (message, offset) in batch.messages.iter().zip(first..) {
        assert!(offset < batch.end && message.content.body == numbered(offset, sizes[offset as usize]));
    }
    let but_last: usize = batch.messages.iter().rev().skip(1).map(|message| message.content.body.len()).sum();
    assert!(but_last < limits::CHUNK_BYTES as usize);
}

fn check_pages(bench: &Bench, from: u64, sizes: &[usize]) {
    let mut offset = from.max(bench.range().start);
    let mut next = Some(Cursor::at(from.into()));
    while let Some(from) = next {
        let page = bench.machine.browse(&Browse { from, count: 7, ..Browse::new("/", "s") }).unwrap();
        assert!(page.messages.len() == 7 || page.next.is_none());
        for browsed in page.messages {
            assert!(browsed.offset == Some(offset) && browsed.content.body == numbered(offset, sizes[offset as usize]));
            offset += 1;
        }
        next = page.next;
    }
    assert_eq!(offset, bench.range().end.max(from));
}

#[test]
fn every_read_gives_the_right_messages_or_none_from_an_older_or_a_newer_state() {
    // Found and missed, in an older state and in a newer one.
    let mut outcomes = BTreeSet::new();
    for (seed, segment) in [(0, 500), (1, 1 << 20)] {
        println!("seed {seed}");
        let mut rng = StdRng::seed_from_u64(seed);
        let limits = table([(SEGMENT, Value::I32(segment)), ("x-max-length-bytes", Value::I32(400_000))]);
        let (mut bench, client) = with_fanout(5, limits);
        let id = bench.stream("s").id;
        let mut sizes = Vec::new();
        let mut older = MemoryStorage::default();
        let mut waiting: Vec<(u64, StoredRead)> = Vec::new();
        for _ in 0..250 {
            // The large ones that go to all five streams stay shared.
            let bytes = if rng.random_ratio(1, 8) { 60_000 } else { rng.random_range(0..300) };
            let exchange = if rng.random() { "amq.fanout" } else { "" };
            let publish = message(exchange, "s", &numbered(sizes.len() as u64, bytes));
            bench.send(client, Request::Publish(Publish { delay_ms: rng.random_range(0..2), ..publish }));
            bench.pass(2);
            sizes.push(bytes);
            if rng.random_ratio(1, 8) {
                older = copy_of(&bench.storage);
                bench.reload();
                for (first, stored) in waiting.drain(..) {
                    let found = stored.run(&*bench.storage);
                    outcomes.insert(("newer", found.inspect(|batch| check_batch(batch, first, &sizes)).is_some()));
                }
                check_pages(&bench, rng.random_range(0..sizes.len() as u64 + 2), &sizes);
            }
            let from = rng.random_range(bench.range().start.saturating_sub(3)..bench.range().end + 2);
            let first = from.max(bench.range().start);
            let slow = bench.machine.read_stream_slowly(id, from);
            check_batch(&slow, first, &sizes);
            assert_eq!(slow.end, sizes.len() as u64);
            match [(); 2].map(|()| bench.machine.read_stream(id, from)) {
                [StreamRead::Stored(now), StreamRead::Stored(later)] => {
                    let found = now.run(&older);
                    outcomes.insert(("older", found.inspect(|batch| check_batch(batch, first, &sizes)).is_some()));
                    waiting.push((first, later));
                }
                [ready, _] => assert!(matches!(ready, StreamRead::Ready(batch) if batch == slow)),
            }
        }
        assert!(bench.machine.read_stream_slowly(id, u64::MAX).messages.is_empty());
        invariants::check(&mut bench);
    }
    assert_eq!(outcomes.len(), 4, "{outcomes:?}");
}
