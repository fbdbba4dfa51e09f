//! The switch to a new version, and what that version does differently.

use std::collections::BTreeSet;

use warren_format::Convert;

use super::walk::Walk;
use super::*;
use crate::Unusable;
use crate::command::Administration;
use crate::message::take_recorded_lookups;
use crate::spec::{AppliesTo, Policy};
use crate::spec::{Permissions, VhostSpec};
use crate::storage::{ROOT_KEY, spaces};
use warren_kv::{Changes, Key, Keyspace};

/// The names that the machine asks for in a version, whether or not a client has set them.
fn names_read_in(version: Version) -> BTreeSet<String> {
    take_recorded_lookups();
    for seed in 0..8 {
        let mut walk = Walk::new(Bench::of_version(version), seed);
        (0..1000).for_each(|_| walk.step());
    }
    take_recorded_lookups().iter().map(|name| String::from_utf8_lossy(name).into()).collect()
}

fn was_read_by_the_first_release(name: &str) -> bool {
    const OTHERS: [&str; 8] = [
        "alternate-exchange",
        "hash-header",
        "hash-property",
        "x-delay",
        "x-delayed-type",
        "x-match",
        "x-priority",
        "CC",
    ];
    let of_queues = include_str!("../../../../tests/fixtures/version-1/queue-arguments.txt");
    let key = name.strip_prefix("x-").unwrap_or(name);
    OTHERS.contains(&name) || of_queues.lines().any(|line| line.split(':').next() == Some(key))
}

#[test]
fn in_version_1_the_machine_reads_no_argument_that_the_first_release_did_not() {
    let names = names_read_in(Version::V1);
    assert!(["x-match", "x-priority", "hash-header", "x-expires", "expires"].iter().all(|name| names.contains(*name)));
    let new: Vec<_> = names.iter().filter(|name| !was_read_by_the_first_release(name)).collect();
    assert!(new.is_empty(), "an older node ignores {new:?}, so read that only after the switch");
}

/// The names that only an `x-federation-upstream` exchange reads. It is the exchange that needs version 2.
const OF_UPSTREAM_EXCHANGES: [&str; 6] =
    ["x-max-hops", "x-downstream-name", "x-downstream-vhost", "x-received-from", "cluster-name", "vhost"];

/// The names that version 2 reads on a queue only to refuse them. A client that sends one must not bring the switch about.
const ONLY_REFUSED: [&str; 4] = ["x-max-age", "x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"];

/// The names that count only for a stream, and that a queue ignores or refuses. It is the stream that needs version 2.
const OF_STREAMS: [&str; 8] = [
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-initial-cluster-size",
    "x-stream-position",
    "x-stream-sql",
    "x-stream-property-filters",
    "queue-master-locator",
    "target-group-size",
];

/// The properties that name a client among a queue's publishers. They are no arguments, and change no result.
const OF_CLIENTS: [&str; 2] = ["connection_name", "product"];

#[test]
fn a_command_with_an_argument_needs_a_later_version_just_if_the_argument_is_new() {
    // The walk's keyed queues read the header `key`. It is the argument that names it which needs version 2.
    for name in names_read_in(Version::NEWEST).into_iter().filter(|name| name != "key") {
        let arguments = table([(&name, Value::I32(1))]);
        let headers = Properties { headers: Some(arguments.clone()), ..Properties::default() };
        let mut publish = message("", "q", "");
        publish.content.properties = headers.encode();
        let is_of_upstreams = OF_UPSTREAM_EXCHANGES.contains(&&*name);
        let kind = if is_of_upstreams { ExchangeKind::FederationUpstream } else { ExchangeKind::Direct };
        let exchange = ExchangeSpec { arguments: arguments.clone(), ..ExchangeSpec::durable("x", kind) };
        let target = Target::Queue("q".into());
        let requests = [
            Request::DeclareQueue(Box::new(QueueSpec { arguments: arguments.clone(), ..QueueSpec::default() })),
            Request::DeclareExchange(Box::new(exchange)),
            Request::Bind(Box::new(BindingSpec {
                source: "x".into(),
                target,
                key: "".into(),
                arguments: arguments.clone(),
            })),
            Request::Consume(Box::new(Consume { arguments: arguments.clone(), ..consumer(Serial(1), "q") })),
            Request::Publish(publish),
        ];
        let needs = requests.iter().map(Request::needs).fold(put_policy(arguments).needs(), Version::max);
        let needs_no_switch = was_read_by_the_first_release(&name)
            || ONLY_REFUSED.contains(&&*name)
            || OF_STREAMS.contains(&&*name)
            || OF_CLIENTS.contains(&&*name);
        assert_eq!(needs == Version::V1, needs_no_switch, "see `needs` for '{name}'");
    }
}

fn put_policy(definition: Table) -> Administration {
    let policy = Policy { pattern: "^none$".into(), applies_to: AppliesTo::All, priority: 0, definition };
    Administration::PutPolicy { vhost: "/".into(), name: "p".into(), policy }
}

fn quorum() -> Table {
    table([("x-queue-type", "quorum".into())])
}

fn transient(exchange: &str, key: &str, body: &str) -> Publish {
    Publish { persistent: false, ..message(exchange, key, body) }
}

fn switch(bench: &mut Bench) {
    bench.apply(Entry::Upgrade(Version::V2).encode());
}

/// A quorum and a classic queue, each with transient messages that are unacked, ready and delayed.
fn fill_with_transient(version: Version) -> Bench {
    let mut bench = Bench::of_version(version);
    let client = bench.connect(1);
    for (queue, arguments) in [("quorum", quorum()), ("classic", Table::default())] {
        bench.declare(client, queue, arguments);
        bench.bind(client, "amq.fanout", queue, "");
    }
    let delayed = Publish { delay_ms: 50, ..transient("amq.fanout", "", "d") };
    let publishes =
        [transient("amq.fanout", "", "u"), message("amq.fanout", "", "P"), transient("amq.fanout", "", "r"), delayed];
    bench.send_all(client, publishes.map(Request::Publish));
    for queue in ["quorum", "classic"] {
        bench.call(client, Request::Get { queue: queue.into(), auto_ack: false }).unwrap();
    }
    bench
}

fn left_after_a_restart(mut bench: Bench) -> [String; 2] {
    bench.reload();
    bench.node_up(1, true);
    bench.pass(100);
    invariants::check(&mut bench);
    let client = bench.connect(1);
    // What has been kept must also outlast a return to its queue.
    bench.drain(client, "quorum");
    bench.submit(client, vec![Command::Close]);
    let client = bench.connect(1);
    ["quorum", "classic"].map(|queue| bodies(&bench.drain(client, queue)))
}

#[test]
fn a_quorum_queue_keeps_transient_messages_through_a_restart() {
    let bench = fill_with_transient(Version::V2);
    assert_eq!(["quorum", "classic"].map(|name| bench.machine.queue("/", name).unwrap().persistent), [3, 1]);
    assert_eq!(left_after_a_restart(bench), ["uPrd", "P"]);
}

#[test]
fn messages_from_before_the_switch_are_kept_at_once_and_only_after_it() {
    assert_eq!(left_after_a_restart(fill_with_transient(Version::V1)), ["P", "P"]);

    let mut bench = fill_with_transient(Version::V1);
    assert!(bench.machine.restart_would_lose_more_than_in(Version::V2));
    assert!(!bench.machine.restart_would_lose_more_than_in(Version::V1));
    switch(&mut bench);
    assert!(!bench.machine.restart_would_lose_more_than_in(Version::V2));
    assert_eq!(left_after_a_restart(bench), ["uPrd", "P"]);
}

#[test]
fn a_quorum_queue_that_is_not_declared_durable_outlasts_a_restart_too() {
    for (version, left) in [(Version::V1, None), (Version::V2, Some((1, 0)))] {
        let mut bench = Bench::of_version(version);
        let client = bench.connect(1);
        let spec = QueueSpec { name: "q".into(), arguments: quorum(), ..QueueSpec::default() };
        bench.call(client, Request::DeclareQueue(Box::new(spec))).unwrap();
        assert!(!bench.machine.restart_would_lose_more_than_in(Version::V2));
        bench.fill(client, "q", "a");
        assert_eq!(bench.machine.restart_would_lose_more_than_in(Version::V2), version == Version::V1);
        bench.node_up(1, true);
        assert_eq!(bench.depth("q"), left);
    }
}

#[test]
fn a_transient_message_that_leaves_a_quorum_queue_is_transient_in_the_next() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let mut arguments = quorum();
    arguments.set("x-dead-letter-exchange", "".into());
    arguments.set("x-dead-letter-routing-key", "classic".into());
    arguments.set("x-max-length", Value::I32(1));
    bench.declare(client, "quorum", arguments);
    bench.declare(client, "classic", Table::default());
    bench.send_all(client, ["a", "b"].map(|body| Request::Publish(transient("", "quorum", body))));
    assert_eq!(bench.depth("classic"), Some((1, 0)));
    assert_eq!(left_after_a_restart(bench), ["b", ""]);
}

#[test]
fn an_auto_delete_quorum_queue_with_transient_messages_outlasts_its_consumers_node() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let spec =
        QueueSpec { name: "q".into(), durable: true, auto_delete: true, arguments: quorum(), ..QueueSpec::default() };
    bench.call(client, Request::DeclareQueue(Box::new(spec))).unwrap();
    bench.consume(client, "q", 0, false);
    bench.send(client, Request::Publish(Publish { delay_ms: 50, ..transient("", "q", "a") }));
    bench.apply(Entry::NodeDown(client.epoch).encode());
    bench.pass(100);
    assert_eq!(bench.depth("q"), Some((1, 0)));
}

/// MessagePack's markers of a map.
fn is_tagged(value: &[u8]) -> bool {
    matches!(value[0], 0x80..=0x8f | 0xde)
}

#[test]
fn the_migration_goes_in_steps_outlasts_a_reload_and_rewrites_the_whole_catalog() {
    let mut bench = Bench::of_version(Version::V1);
    let client = bench.connect(1);
    for number in 0..3000 {
        bench.declare(client, &number.to_string(), Table::default());
        bench.bind(client, "amq.direct", &number.to_string(), "key");
    }
    bench.fill(client, "7", "ab");
    bench.store();
    let untagged = |bench: &Bench, spaces: std::ops::RangeInclusive<Keyspace>| {
        bench.storage.entries().iter().filter(|(key, value)| spaces.contains(&key.space) && !is_tagged(value)).count()
    };
    let catalog = spaces::VHOSTS..=spaces::BINDINGS;
    assert_eq!(untagged(&bench, catalog.clone()), 6008);

    switch(&mut bench);
    bench.apply(Entry::Tick.encode());
    bench.reload();
    assert!((4000..6000).contains(&untagged(&bench, catalog.clone())), "one entry does a part");
    assert_eq!(bodies(&bench.drain(client, "7")), "ab");
    assert!(bench.pass(0) > 0);
    bench.store();
    assert_eq!(untagged(&bench, catalog), 0);
    assert_eq!(untagged(&bench, spaces::CONTENTS..=spaces::CONTENTS), 2, "messages stay as they were written");
    assert_eq!(bench.machine.next_deadline_ms(), None);
}

#[test]
fn replicas_whose_catalogs_differ_have_different_digests_whether_that_began_before_the_switch_or_after() {
    let user = |name: &str| User { name: name.into(), password: None, tags: Vec::new() };
    let administer = |change| Command::Administer(Box::new(change));
    let changes = |client: Client, word: &str| {
        let arguments = table([("note", word.into())]);
        let target = Target::Exchange("amq.topic".into());
        let permissions = Permissions { read: word.into(), ..Permissions::all() };
        let request = |request| Command::On(client.channel, request);
        [
            administer(Administration::PutVhost(VhostSpec { name: word.into(), ..VhostSpec::default() })),
            administer(Administration::PutUser(user(word))),
            administer(Administration::PutPermissions { vhost: "/".into(), user: "guest".into(), permissions }),
            administer(put_policy(table([("dead-letter-exchange", word.into())]))),
            request(Request::DeclareQueue(Box::new(QueueSpec { name: "q".into(), arguments, ..QueueSpec::default() }))),
            request(Request::DeclareExchange(Box::new(ExchangeSpec::durable(word, ExchangeKind::Topic)))),
            request(Request::Bind(Box::new(BindingSpec {
                source: "amq.direct".into(),
                target,
                key: word.into(),
                arguments: Table::default(),
            }))),
        ]
    };
    for version in [Version::V1, Version::V2] {
        for index in 0..7 {
            let [first, same, other] = ["one", "one", "two"].map(|word| {
                let mut bench = Bench::of_version(version);
                let client = bench.connect(1);
                bench.submit(client, vec![changes(client, word)[index].clone()]);
                switch(&mut bench);
                bench.pass(0);
                bench.machine.digest()
            });
            assert!(first == same && first != other, "change {index} in version {version}");
        }
    }
}

#[test]
fn a_state_or_a_switch_that_is_too_new_is_refused_by_its_version_and_not_called_damaged() {
    let (mut bench, next) = (Bench::new(), Version(Version::NEWEST.0 + 1));
    let refused = bench.machine.apply(0, &Entry::Upgrade(next).encode(), Audience::Nobody);
    assert!(matches!(refused, Err(Unusable::Version(version)) if version == next));

    let written =
        vec![(Key::VERSION, next.to_bytes(Version::V1).unwrap()), (ROOT_KEY, b"\xc1 of no known form".into())];
    bench.storage.write(Changes { written, ..Changes::default() });
    let refusal = Machine::load(bench.storage.clone()).err().unwrap().to_string();
    assert!(refusal.contains(&format!("version {next}")) && refusal.ends_with("upgrade Warren"), "{refusal}");
}
