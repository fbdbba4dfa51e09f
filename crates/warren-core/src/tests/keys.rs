//! Keyed queues and rates.

use super::*;
use crate::browse::{Browse, Cursor};
use crate::command::{PurgeKey, QueueChange};
use crate::view::{KeyChoice, KeyState};

pub(super) fn keyed(key: &str, body: &str) -> Publish {
    let mut publish = message("", "q", body);
    let headers = Some(table([("key", key.into())]));
    publish.content.properties = Properties { headers, ..Properties::default() }.encode();
    publish
}

/// The queue `q`, keyed by the header `key`, with a client.
fn keyed_queue<const N: usize>(arguments: [(&str, Value); N]) -> (Bench, Client) {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", arguments.into_iter().chain([("x-key-header", "key".into())]).collect());
    (bench, client)
}

impl Bench {
    /// Each word is a message, whose key is its first letter.
    fn fill_keyed(&mut self, client: Client, words: &str) {
        self.send_all(client, words.split(' ').map(|word| Request::Publish(keyed(&word[..1], word))));
    }

    fn change(&mut self, client: Client, key: &str, value: Value) {
        let change = QueueChange { queue: "q".into(), durable: None, arguments: table([(key, value)]) };
        self.call(client, Request::ChangeQueue(Box::new(change))).unwrap();
    }

    fn purge_key(&mut self, client: Client, key: &str) -> u64 {
        let mut purge = PurgeKey { queue: "q".into(), key: key.into(), resume: None };
        let mut total = 0;
        loop {
            let reply = self.call(client, Request::PurgeKey(Box::new(purge.clone())));
            let Ok(Reply::Purged { removed, resume }) = reply else { panic!("{reply:?}") };
            (total, purge.resume) = (total + removed, resume);
            if resume.is_none() {
                return total;
            }
        }
    }

    /// Publishes so many messages, with the keys that `key_of` gives their numbers.
    fn flood(&mut self, client: Client, count: usize, key_of: impl Fn(usize) -> String) {
        for start in (0..count).step_by(1000) {
            let publishes =
                (start..count.min(start + 1000)).map(|number| Request::Publish(keyed(&key_of(number), "n")));
            self.send_all(client, publishes);
        }
    }
}

const ONE_AT_A_TIME: (&str, Value) = ("x-key-concurrency", Value::I32(1));

#[test]
fn keys_take_turns_and_messages_without_a_key_share_one_with_no_limit() {
    let (mut bench, client) = keyed_queue([("x-key-concurrency", Value::I32(2))]);
    bench.fill_keyed(client, "a1 a2 a3 b1");
    bench.fill(client, "q", "xyz");
    assert_eq!(bodies(&bench.drain(client, "q")), "a1b1xa2yz");
}

#[test]
fn a_quiet_keys_message_is_next_and_costs_the_same_behind_any_backlog() {
    let steps_behind = |count| {
        let (mut bench, client) = keyed_queue([]);
        bench.flood(client, count, |_| "noisy".into());
        bench.consume(client, "q", 1, false);
        bench.reload();
        let before = bench.work;
        bench.fill_keyed(client, "quiet");
        bench.send(client, settle(1, Settlement::Ack));
        assert_eq!(bodies(&bench.deliveries(client)), "nquiet");
        bench.work - before
    };
    assert_eq!(steps_behind(10), steps_behind(20_000));
}

#[test]
fn blocked_keys_are_never_looked_at_and_do_not_slow_publishers() {
    let steps_beside = |keys: usize| {
        let (mut bench, client) = keyed_queue([ONE_AT_A_TIME]);
        bench.consume(client, "q", 0, false);
        bench.flood(client, 2 * keys, |number| (number % keys).to_string());
        bench.pass(1);
        assert_eq!(bench.machine.queue("/", "q").unwrap().keys.unwrap().blocked, keys as u64);
        bench.effects.clear();
        TOUCHES.set(0);
        bench.fill_keyed(client, "free");
        assert!(bench.effects.iter().all(|effect| !matches!(effect.event, Event::ConsumersLagging { .. })));
        assert_eq!(bodies(&bench.deliveries(client)), "free");
        TOUCHES.get()
    };
    assert_eq!(steps_beside(10), steps_beside(3000));
}

#[test]
fn a_retry_blocks_its_key_until_it_is_due_or_purged_and_a_dead_letter_frees_it() {
    let retry = [("x-delayed-retry-type", "failed".into()), ("x-delayed-retry-min", Value::I32(100)), ONE_AT_A_TIME];
    let (mut bench, client) = keyed_queue(retry);
    bench.consume(client, "q", 0, false);
    bench.fill_keyed(client, "a1 a2 a3 a4");
    bench.send(client, settle(1, Settlement::Reject { requeue: true }));
    bench.reload();
    let [key] = &bench.machine.keys("/", "q", &KeyChoice::Blocked, 5, 0).unwrap()[..] else { panic!() };
    assert_eq!((key.ready, key.state, key.holders[0].retry_at_ms), (3, KeyState::Blocked, Some(bench.now_ms + 101)));
    bench.pass(101);
    bench.send_all(client, [settle(2, Settlement::Reject { requeue: false }), Request::InspectQueue("q".into())]);
    bench.send_all(client, [settle(3, Settlement::Reject { requeue: true }), Request::PurgeDelayed("q".into())]);
    bench.pass(0);
    assert_eq!(bodies(&bench.deliveries(client)), "a1a1a2a3");
}

#[test]
fn a_message_that_has_expired_behind_a_blocked_key_is_not_delivered() {
    let (mut bench, client) = keyed_queue([ONE_AT_A_TIME]);
    bench.fill_keyed(client, "a1 a2");
    assert_eq!(bodies(&bench.drain(client, "q")), "a1");
    bench.send(client, Request::Publish(Publish { ttl_ms: Some(5), ..keyed("b", "b1") }));
    bench.fill_keyed(client, "b2");
    bench.pass(10);
    assert_eq!(bodies(&bench.drain(client, "q")), "b2");
}

#[test]
fn a_key_is_remembered_for_its_rate_while_it_is_empty_and_then_forgotten() {
    let (mut bench, client) = keyed_queue([("x-key-rate-limit", Value::Decimal { scale: 1, digits: 5 })]);
    bench.consume(client, "q", 0, false);
    bench.fill_keyed(client, "a1");
    bench.send(client, settle(1, Settlement::Ack));
    bench.fill_keyed(client, "a2 b1");
    bench.pass(1999);
    assert_eq!(bodies(&bench.deliveries(client)), "a1b1");
    bench.pass(1);
    assert_eq!(bodies(&bench.deliveries(client)), "a2");
    bench.send_all(client, [settle(2, Settlement::Ack), settle(3, Settlement::Ack)]);
    bench.pass(3000);
    invariants::check(&mut bench);
    assert_eq!(invariants::root(&bench.storage).key_timers.unwrap().entries.len, 0);
}

#[test]
fn a_queues_rate_allows_one_seconds_burst_and_a_higher_one_takes_effect_at_once() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", table([("x-rate-limit", Value::F64(2.5))]));
    bench.consume(client, "q", 0, false);
    bench.pass(60_000);
    bench.fill(client, "q", "abcdefg");
    let after = |bench: &mut Bench, ms| (bench.pass(ms), bodies(&bench.deliveries(client))).1;
    assert_eq!([0, 399, 1, 400].map(|ms| after(&mut bench, ms)), ["ab", "", "c", "d"]);
    bench.change(client, "x-rate-limit", Value::F64(0.001));
    bench.pass(1000);
    bench.change(client, "x-rate-limit", Value::I32(100));
    assert_eq!(after(&mut bench, 0), "efg");
}

#[test]
fn a_backlog_is_indexed_reviewed_listed_and_purged_in_steps() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.flood(client, 12_000, |number| if number % 2 == 0 { "big".into() } else { (number / 4).to_string() });
    let counts = |bench: &Bench| bench.machine.queue("/", "q").unwrap().keys.unwrap();
    bench.change(client, "x-key-header", "key".into());
    assert!(counts(&bench).is_indexing);
    bench.tick_until(|bench| !counts(bench).is_indexing);
    bench.change(client, "x-key-concurrency", Value::I32(1));
    bench.consume(client, "q", 0, false);
    bench.pass(0);
    assert_eq!((bench.deliveries(client).len(), counts(&bench).blocked), (3001, 3001));
    invariants::check(&mut bench);

    let largest = bench.machine.keys("/", "q", &KeyChoice::Largest, 2, 0).unwrap();
    assert_eq!((largest[0].key.as_deref(), largest[0].ready, largest[1].ready), (Some("big"), 5999, 1));
    let browse = |from| {
        bench.machine.browse(&Browse { key: Some("big".into()), from, count: 2, ..Browse::new("/", "q") }).unwrap()
    };
    let first = browse(Cursor::default());
    let ids = [&first, &browse(first.next.unwrap())].map(|page| page.messages[0].id.0);
    assert_eq!(ids[1] - ids[0], 4);

    bench.send(client, Request::Publish(Publish { delay_ms: 500, ..keyed("big", "late") }));
    assert_eq!((bench.purge_key(client, "big"), bench.depth("q")), (6000, Some((3000, 3001))));
    bench.change(client, "x-key-concurrency", Value::I32(2));
    bench.pass(0);
    assert_eq!(bench.deliveries(client).len(), 3000);
    invariants::check(&mut bench);
}

#[test]
fn a_key_that_is_neither_text_nor_an_integer_is_refused_and_an_integer_is_its_digits() {
    let (mut bench, client) = keyed_queue([ONE_AT_A_TIME]);
    let with = |key: Value| {
        let mut publish = message("", "q", "m");
        publish.content.properties =
            Properties { headers: Some(table([("key", key)])), ..Properties::default() }.encode();
        Request::Publish(publish)
    };
    bench.send_all(client, [Value::I8(7), Value::U64(7), "7".into()].map(with));
    for key in [Value::Void, Value::F64(7.0), Value::Binary("7".into()), "k".repeat(256).as_str().into()] {
        let other = bench.connect(1);
        assert!(bench.call(other, with(key)).unwrap_err().to_string().contains("header 'key'"));
    }
    assert_eq!((bench.drain(client, "q").len(), bench.depth("q")), (1, Some((2, 1))));
}

#[test]
fn a_message_from_before_the_header_blocks_its_key_once_it_waits_for_a_retry() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(
        client,
        "q",
        table([("x-delayed-retry-type", "all".into()), ("x-delayed-retry-min", Value::I32(100))]),
    );
    bench.fill_keyed(client, "a1");
    bench.drain(client, "q");
    bench.set_policy(client, "q", table([("key-header", "key".into()), ("key-concurrency", Value::I32(1))])).unwrap();
    bench.fill_keyed(client, "a2");
    bench.send(client, settle(1, Settlement::Nack { requeue: true }));
    invariants::check(&mut bench);
    assert_eq!(bodies(&bench.drain(client, "q")), "");
    bench.pass(101);
    assert_eq!(bodies(&bench.drain(client, "q")), "a1");
}

#[test]
fn a_purged_retry_frees_its_key_before_older_trash_is_gone() {
    let (mut bench, client) =
        keyed_queue([("x-delayed-retry-type", "all".into()), ("x-delayed-retry-min", Value::I32(100)), ONE_AT_A_TIME]);
    bench.declare(client, "other", Table::default());
    for _ in 0..20 {
        bench.fill(client, "other", &"x".repeat(1000));
    }
    bench.fill_keyed(client, "a1 a2");
    bench.drain(client, "q");
    bench.send(client, settle(1, Settlement::Nack { requeue: true }));
    bench.send_all(client, [Request::PurgeQueue("other".into()), Request::PurgeDelayed("q".into())]);
    assert_eq!(bodies(&bench.drain(client, "q")), "a2");
    assert!(bench.machine.stored_messages() > 1000);
}
