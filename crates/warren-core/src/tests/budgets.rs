//! Every operation at a size that is far over one entry's budget. [`Bench`] checks each entry on the way.

use super::*;
use crate::browse::{Browse, MessageFilter, Section};
use crate::command::{ChosenMessage, MessageAction};
use crate::effect::{Fate, Outcome};
use crate::spec::{AppliesTo, Permissions, Policy};

const MANY: usize = 20_000;

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|n| format!("q{n}"))
}

fn declare_all(bench: &mut Bench, client: Client, count: usize, exclusive: bool) {
    let declare = |name: String| Request::DeclareQueue(Box::new(QueueSpec { exclusive, ..durable_queue(&name) }));
    bench.send_all(client, names(count).map(declare));
}

fn bind_all(bench: &mut Bench, client: Client, bindings: impl Iterator<Item = BindingSpec>) {
    bench.send_all(client, bindings.map(|spec| Request::Bind(Box::new(spec))));
}

fn consume_all(bench: &mut Bench, client: Client, queues: impl Iterator<Item = String>) {
    let requests: Vec<_> = queues.map(|queue| Request::Consume(Box::new(consumer(bench.serial(), &queue)))).collect();
    bench.send_all(client, requests);
}

fn customer(number: usize) -> Table {
    table([("kind", "order".into()), ("customer", Value::I64(number as i64))])
}

fn with_headers(headers: Table) -> Request {
    let mut publish = message("amq.headers", "", "m");
    publish.content.properties = Properties { headers: Some(headers), ..Properties::default() }.encode();
    Request::Publish(publish)
}

/// Checks that ten times the size costs about ten times the steps. `run` returns the steps of what it measures.
fn assert_linear(run: impl Fn(usize) -> u64) {
    let (small, large) = (run(500), run(5000));
    assert!(large <= 13 * small, "{small} steps have become {large}");
}

#[test]
fn a_policy_is_on_every_queue_by_the_time_that_it_is_answered() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    declare_all(&mut bench, client, MANY, false);
    let definition = table([("max-length", Value::I32(1))]);
    let policy = Policy { pattern: "^q".into(), applies_to: AppliesTo::All, priority: 0, definition };
    let with_policy = |bench: &Bench| bench.machine.queues().filter(|queue| queue.policy.is_some()).count();

    let put = Administration::PutPolicy { vhost: "/".into(), name: "p".into(), policy };
    bench.offer(client, vec![Command::Administer(Box::new(put))]);
    assert!(with_policy(&bench) < MANY);
    assert_eq!(bench.await_administered(client), Ok(Change::Created));
    assert_eq!(with_policy(&bench), MANY);

    bench.administer(client, Administration::DeletePolicy { vhost: "/".into(), name: "p".into() }).unwrap();
    bench.fill(client, &format!("q{}", MANY - 1), "ab");
    assert_eq!(bench.depth(&format!("q{}", MANY - 1)), Some((2, 0)));
}

#[test]
fn deleting_a_large_vhost_leaves_nothing_of_it() {
    let mut bench = Bench::new();
    let operator = bench.connect(2);
    bench.store();
    let records = bench.storage.entries().len();
    bench.add_vhost(operator, "big");
    let client = bench.connect_to("big", 1);
    declare_all(&mut bench, client, MANY, false);
    bind_all(&mut bench, client, names(MANY).map(|name| binding("amq.topic", &name, &name)));
    consume_all(&mut bench, client, names(MANY));

    assert_eq!(bench.administer(operator, Administration::DeleteVhost("big".into())), Ok(Change::Deleted));
    bench.pass(0);
    invariants::check(&mut bench);
    assert_eq!(bench.storage.entries().len(), records);
    assert!(!bench.machine.access().has_vhost("big") && bench.machine.access().permissions("big", "guest").is_none());
}

#[test]
fn a_deleted_queues_bindings_are_unseen_and_unfollowed_while_they_are_swept() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare_exchange(client, "ring", ExchangeKind::ConsistentHash);
    for queue in ["doomed", "left"] {
        bench.declare(client, queue, Table::default());
        bench.bind(client, "ring", queue, "1");
    }
    bind_all(&mut bench, client, names(MANY).map(|key| binding("amq.direct", "doomed", &key)));

    bench.send(client, Request::DeleteQueue { queue: "doomed".into(), if_unused: false, if_empty: false });
    bench.reload();
    assert_eq!(bench.machine.bindings_in("/", 0).count(), 1);
    let keys = names(20).map(|key| message("ring", &key, "m")).chain([message("amq.direct", "q0", "m")]);
    bench.send_all(client, keys.map(Request::Publish));
    assert_eq!(bench.depth("left"), Some((20, 0)));
    assert!(bench.pass(0) > 0, "the sweep was over already");
    bench.store();
    assert!(bench.storage.entries().len() < 100);
}

#[test]
fn a_deleted_exchanges_name_is_free_at_once_and_its_bindings_are_swept() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.declare_exchange(client, "x", ExchangeKind::Topic);
    bind_all(&mut bench, client, names(MANY).map(|key| binding("x", "q", &key)));

    bench.call(client, Request::DeleteExchange { exchange: "x".into(), if_unused: false }).unwrap();
    bench.declare_exchange(client, "x", ExchangeKind::Topic);
    bench.reload();
    bench.send(client, Request::Publish(message("x", "q0", "m")));
    assert_eq!((bench.depth("q"), bench.machine.bindings_in("/", 0).count()), (Some((0, 0)), 0));
    assert!(bench.pass(0) > 0, "the sweep was over already");
    bench.store();
    assert!(bench.storage.entries().len() < 30);
}

#[test]
fn a_leaving_clients_consumers_get_nothing_while_they_are_ended() {
    for by_channel in [true, false] {
        let mut bench = Bench::new();
        let (leaver, other) = (bench.connect(1), bench.connect(2));
        declare_all(&mut bench, other, 3, false);
        consume_all(&mut bench, leaver, (0..3 * MANY).map(|n| format!("q{}", n / MANY)));
        let leave = if by_channel { Command::On(leaver.channel, Request::Close) } else { Command::Close };
        bench.submit(leaver, vec![leave]);
        bench.reload();
        bench.fill(other, "q2", "a");
        assert!(bench.pass(0) > 0, "the sweep was over already");
        assert_eq!((bench.deliveries(leaver).len(), bench.depth("q2")), (0, Some((1, 0))));
        assert_eq!(bench.machine.queues().map(|queue| queue.consumers).sum::<u64>(), 0);
        invariants::check(&mut bench);
    }
}

#[test]
fn a_close_is_answered_once_the_exclusive_queues_are_gone() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    declare_all(&mut bench, client, MANY, true);
    bench.effects.clear();
    bench.submit(client, vec![Command::Close]);
    assert!(bench.tick_until(|bench| bench.effects.iter().any(|effect| effect.event == Event::Closed(None))) > 0);
    assert_eq!(bench.machine.queues().count(), 0);
}

#[test]
fn a_lost_nodes_many_connections_give_back_what_they_hold() {
    let mut bench = Bench::new();
    let publisher = bench.connect(2);
    bench.declare(publisher, "q", Table::default());
    bench.fill(publisher, "q", &"m".repeat(5000));
    for _ in 0..5000 {
        let client = bench.connect(1);
        bench.consume(client, "q", 1, false);
        bench.effects.clear();
    }
    bench.apply(Entry::NodeDown(bench.machine.epoch_of(NodeId(1)).unwrap().epoch).encode());
    assert!(bench.tick_until(|bench| bench.depth("q") == Some((5000, 0))) > 0);
}

#[test]
fn taking_read_access_away_has_cancelled_every_consumer_by_its_answer() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    consume_all(&mut bench, client, (0..MANY).map(|_| "q".into()));
    let permissions = Permissions { read: "^other$".into(), ..Permissions::all() };
    bench
        .administer(client, Administration::PutPermissions { vhost: "/".into(), user: "guest".into(), permissions })
        .unwrap();
    assert_eq!(bench.machine.queue("/", "q").unwrap().consumers, 0);
}

#[test]
fn headers_bindings_cost_in_proportion_to_bind_and_nothing_to_pass_by() {
    assert_linear(|count| {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare(client, "q", Table::default());
        let bindings = (0..count).map(|n| BindingSpec { arguments: customer(n), ..binding("amq.headers", "q", "") });
        bind_all(&mut bench, client, bindings);
        bench.send_all(client, (0..2 * count).map(|n| with_headers(customer(n))));
        assert_eq!(bench.depth("q"), Some((count as u64, 0)));
        bench.work
    });
}

#[test]
fn the_index_of_headers_bindings_finds_what_trying_each_does() {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    let depths = |version| {
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        let values =
            [Value::Void, Value::I8(1), Value::I64(1), Value::I32(2), "1".into(), Value::F32(0.5), Value::F64(0.5)];
        let headers = |rng: &mut rand::rngs::StdRng| -> Table {
            let entry = |rng: &mut rand::rngs::StdRng| {
                (*["a", "b", "c", "x-d"].choose(rng).unwrap(), values.choose(rng).unwrap().clone())
            };
            (0..rng.random_range(0..4)).map(|_| entry(rng)).collect()
        };
        let mut bench = Bench::of_version(version);
        let client = bench.connect(1);
        declare_all(&mut bench, client, 300, false);
        for (index, queue) in names(300).enumerate() {
            let mut arguments = headers(&mut rng);
            arguments.set("x-match", ["all", "any", "all-with-x", "any-with-x"][index % 4].into());
            let spec = Box::new(BindingSpec { arguments, ..binding("amq.headers", &queue, "") });
            bench.send(client, Request::Bind(spec.clone()));
            if index % 7 == 0 {
                bench.send(client, Request::Unbind(spec));
            }
        }
        bench.send_all(client, (0..500).map(|_| with_headers(headers(&mut rng))));
        Vec::from_iter(bench.machine.queues().map(|queue| queue.ready))
    };
    let tried = depths(Version::V1);
    assert!(tried.iter().collect::<BTreeSet<_>>().len() > 20);
    assert_eq!(depths(Version::NEWEST), tried);
}

#[test]
fn an_ack_under_a_shared_prefetch_costs_the_same_however_many_consumers_wait_and_each_has_its_turn() {
    assert_linear(|count| {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        declare_all(&mut bench, client, count, false);
        bench.send(client, Request::SharePrefetch(1));
        consume_all(&mut bench, client, names(count));
        bench
            .send_all(client, names(count).chain(names(count)).map(|queue| Request::Publish(message("", &queue, "m"))));
        for tag in 1..=count as u64 {
            bench.submit(
                client,
                vec![Command::Refill(u64::MAX), Command::On(client.channel, settle(tag, Settlement::Ack))],
            );
        }
        let unserved = bench.machine.queues().filter(|queue| queue.ready == 2).count();
        assert_eq!(unserved, 0);
        bench.work
    });
}

#[test]
fn consumers_of_a_single_active_queue_cost_in_proportion() {
    assert_linear(|count| {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare(client, "q", table([("x-single-active-consumer", Value::Bool(true))]));
        consume_all(&mut bench, client, (0..count).map(|_| "q".into()));
        bench.work
    });
}

#[test]
fn a_large_body_is_read_once_for_its_deliveries_and_an_entry_delivers_few() {
    let mut bench = Bench::new();
    let publisher = bench.connect(1);
    declare_all(&mut bench, publisher, 20, false);
    bind_all(&mut bench, publisher, names(20).map(|name| binding("amq.fanout", &name, "")));
    bench.send(publisher, Request::Publish(message("amq.fanout", "", &"m".repeat(16 << 20))));
    bench.reload();
    let readers: Vec<_> = names(20).map(|queue| (bench.connect(1), queue)).collect();
    let sequence = bench.machine.epoch_of(NodeId(1)).unwrap().sequence + 1;
    let mut entry = Entry::Batch { epoch: publisher.epoch, sequence, fed: 0 }.encode();
    for (reader, queue) in &readers {
        let get = Command::On(reader.channel, Request::Get { queue: queue.as_str().into(), auto_ack: false });
        Submission::append(&mut entry, reader.connection, &[get], Version::NEWEST).unwrap();
    }
    bench.effects.clear();
    bench.apply(entry);
    let contents = |bench: &Bench| -> Vec<_> {
        let content = |effect: &Effect| match &effect.event {
            Event::On(_, ChannelEvent::Replied(Reply::Got { delivery, .. })) => Some(Arc::as_ptr(&delivery.content)),
            _ => None,
        };
        bench.effects.iter().filter_map(content).collect()
    };
    assert!(contents(&bench).len() <= 3);
    bench.pass(0);
    assert_eq!((contents(&bench).len(), BTreeSet::from_iter(contents(&bench)).len()), (20, 1));
}

#[test]
fn remembered_ids_count_as_live_data() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", table([("x-max-length", Value::I32(0)), ("x-deduplication-window", Value::I32(1000))]));
    bench.send_all(
        client,
        names(MANY).map(|id| {
            let mut publish = message("", "q", "m");
            publish.content.properties = Properties { message_id: Some(id.into()), ..Properties::default() }.encode();
            Request::Publish(publish)
        }),
    );
    bench.store();
    let stored: usize = bench.storage.entries().values().map(|value| 28 + value.len()).sum();
    assert!((stored / 2..2 * stored).contains(&(bench.machine.live_bytes() as usize)));
    bench.pass(2000);
    assert!(bench.machine.live_bytes() < 10_000);
}

#[test]
fn a_queue_that_is_declared_during_a_close_is_not_deleted_by_it() {
    let mut bench = Bench::new();
    let (leaver, other) = (bench.connect(1), bench.connect(2));
    let declare =
        |name: String| Request::DeclareQueue(Box::new(QueueSpec { auto_delete: true, ..durable_queue(&name) }));
    bench.send_all(leaver, names(MANY).map(declare));
    consume_all(&mut bench, leaver, names(MANY));
    let last = format!("q{}", MANY - 1);

    bench.call(leaver, Request::Close).unwrap();
    bench.call(other, declare(last.clone())).unwrap();
    bench.fill(other, &last, "a");
    assert!(bench.pass(0) > 0, "the sweep was over already");
    assert_eq!((bench.machine.queues().count(), bench.depth(&last)), (1, Some((1, 0))));
    invariants::check(&mut bench);
}

#[test]
fn an_exchange_that_is_declared_during_a_sweep_is_not_deleted_by_it() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let spec = ExchangeSpec { auto_delete: true, ..ExchangeSpec::durable("x", ExchangeKind::Direct) };
    let declare = || Request::DeclareExchange(Box::new(spec.clone()));
    bench.call(client, declare()).unwrap();
    bench.declare(client, "q", Table::default());
    bind_all(&mut bench, client, names(MANY).map(|key| binding("x", "q", &key)));

    bench.send(client, Request::DeleteQueue { queue: "q".into(), if_unused: false, if_empty: false });
    bench.call(client, declare()).unwrap();
    assert!(bench.pass(0) > 0, "the sweep was over already");
    assert_eq!(bench.call(client, Request::InspectExchange("x".into())), Ok(Reply::Done));
}

#[test]
fn a_large_message_with_no_time_to_live_reaches_every_ready_consumer() {
    let mut bench = Bench::new();
    let publisher = bench.connect(1);
    for queue in names(50) {
        bench.declare(publisher, &queue, table([("x-message-ttl", Value::I32(0))]));
        bench.bind(publisher, "amq.fanout", &queue, "");
        let reader = bench.connect(2);
        bench.consume(reader, &queue, 1, false);
    }
    bench.send(publisher, Request::Publish(message("amq.fanout", "", &"m".repeat(1 << 20))));
    assert!(names(50).all(|queue| bench.depth(&queue) == Some((0, 1))));
}

#[test]
fn a_consumer_that_has_waited_through_a_revocation_gets_nothing() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.fill(client, "q", "a");
    let permissions = Permissions { read: "^other$".into(), ..Permissions::all() };
    let revoke = Administration::PutPermissions { vhost: "/".into(), user: "guest".into(), permissions };
    bench.administer(client, revoke).unwrap();
    consume_all(&mut bench, client, names(1).map(|_| "q".into()));
    assert_eq!((bench.machine.queue("/", "q").unwrap().consumers, bench.depth("q")), (0, Some((1, 0))));
}

#[test]
fn a_shared_prefetch_goes_round_many_consumers_and_to_the_best_of_a_few() {
    for (count, priority, expected) in [(200, 0, 200), (3, 1, 1)] {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        bench.declare(client, "q", Table::default());
        bench.send(client, Request::SharePrefetch(10));
        consume_all(&mut bench, client, (1..count).map(|_| "q".into()));
        let arguments = table([("x-priority", Value::I32(priority))]);
        let last = Consume { arguments, ..consumer(bench.serial(), "q") };
        bench.send(client, Request::Consume(Box::new(last)));
        bench.fill(client, "q", &"m".repeat(200));
        for tag in (10..200).step_by(10) {
            let ack = Settle { settlement: Settlement::Ack, scope: Scope::Multiple, tag, message: None };
            bench.send(client, Request::Settle(ack));
        }
        let served = |effect: &Effect| match effect.event {
            Event::On(_, ChannelEvent::Delivered { consumer, .. }) => Some(consumer),
            _ => None,
        };
        assert_eq!(BTreeSet::from_iter(bench.effects.iter().filter_map(served)).len(), expected);
    }
}

#[test]
fn a_consumer_of_an_empty_queue_keeps_its_turn_while_others_wait_to_be_woken() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    bench.declare(client, "now", table([("x-message-ttl", Value::I32(0))]));
    bench.send(client, Request::SharePrefetch(10));
    consume_all(&mut bench, client, names(100).map(|_| "q".into()).chain(["now".into()]));
    bench.fill(client, "q", &"m".repeat(11));
    let ack = Request::Settle(Settle { settlement: Settlement::Ack, scope: Scope::Multiple, tag: 10, message: None });
    let publish = |body| Request::Publish(message("", "now", body));
    bench.send_all(client, [ack, publish("a"), publish("b")]);
    assert_eq!(bench.depth("now"), Some((0, 2)));
}

#[test]
fn a_publish_to_very_many_queues_goes_in_steps_and_is_answered_when_all_have_it() {
    for (last_length, expected) in [(2, Outcome::Routed), (0, Outcome::Refused)] {
        let mut bench = Bench::new();
        let client = bench.connect(1);
        declare_all(&mut bench, client, 2 * MANY, false);
        let limit = [("x-max-length", Value::I32(last_length)), ("x-overflow", "reject-publish".into())];
        bench.declare(client, "last", table(limit));
        let queues = names(2 * MANY).chain(["last".into()]);
        bind_all(&mut bench, client, queues.map(|name| binding("amq.fanout", &name, "")));
        let outcome = |bench: &Bench| {
            bench.effects.iter().find_map(|effect| match effect.event {
                Event::On(_, ChannelEvent::Published { outcome, .. }) => Some(outcome),
                _ => None,
            })
        };
        let reached = |bench: &Bench| bench.machine.queues().filter(|queue| queue.ready > 0).count();

        let next = format!("q{}", 2 * MANY - 1);
        bench.offer_all(client, [message("amq.fanout", "", "a"), message("", &next, "b")].map(Request::Publish));
        assert!(reached(&bench) < 2 * MANY && outcome(&bench).is_none());
        bench.reload();
        bench.tick_until(|bench| outcome(bench).is_some());
        assert_eq!((reached(&bench), outcome(&bench)), (2 * MANY + last_length as usize / 2, Some(expected)));
        bench.pass(0);
        invariants::check(&mut bench);
        assert_eq!(bodies(&bench.drain(client, &next)), "ab");
    }
}

#[test]
fn a_publish_that_is_part_sent_is_finished_when_its_node_is_lost() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    declare_all(&mut bench, client, 2 * MANY, false);
    bind_all(&mut bench, client, names(2 * MANY).map(|name| binding("amq.fanout", &name, "")));
    bench.offer_all(client, [Request::Publish(message("amq.fanout", "", "a"))]);
    assert!(bench.machine.queues().any(|queue| queue.ready == 0));
    bench.apply(Entry::NodeDown(client.epoch).encode());
    bench.pass(0);
    assert!(bench.machine.queues().all(|queue| queue.ready == 1));
    invariants::check(&mut bench);
}

#[test]
fn a_message_among_very_many_is_found_by_a_hint_and_one_that_loops_needs_none() {
    let mut bench = Bench::new();
    let hoarder = bench.connect(1);
    let worker = bench.connect(1);
    bench.declare(hoarder, "q", Table::default());
    bench.fill(hoarder, "q", &"m".repeat(MANY));
    bench.send_all(hoarder, (0..MANY).map(|_| Request::Get { queue: "q".into(), auto_ack: false }));
    bench.send_all(hoarder, (0..MANY).map(|_| Request::Publish(Publish { delay_ms: 9000, ..message("", "q", "d") })));
    bench.consume(worker, "q", 1, false);
    bench.fill(hoarder, "q", "p");
    bench.reload();
    let [held, delayed, looping] = [MANY / 2, 2 * MANY, 2 * MANY + 1].map(|id| crate::MessageId(id as u64));

    let unhinted = [held, delayed, looping].map(|id| ChosenMessage { id, hint: None });
    let fates = bench.handle_chosen(MessageAction::Delete, unhinted.into()).unwrap().fates;
    assert_eq!(fates, [Fate::Unseen, Fate::Unseen, Fate::Done]);

    let hinted = [(held, Section::Unacked), (delayed, Section::Delayed)].map(|(id, section)| {
        let filter = MessageFilter { ids: [id].into(), ..MessageFilter::default() };
        let pages = bench.pages(Browse { section, filter, ..Browse::new("/", "q") });
        assert!(pages.iter().all(|page| page.examined <= 4096));
        ChosenMessage { id, hint: pages.iter().find_map(|page| Some(page.messages.first()?.spot)) }
    });
    assert_eq!(bench.handle_chosen(MessageAction::Delete, hinted.into()).unwrap().fates, [Fate::Done; 2]);
    invariants::check(&mut bench);
}

#[test]
fn the_messages_of_very_many_channels_are_listed_and_dead_lettered_in_steps() {
    const CHANNELS: usize = 5000;
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "dead", Table::default());
    bench.declare(
        client,
        "q",
        table([("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", "dead".into())]),
    );
    let body = "m".repeat(8000);
    bench.send_all(client, (0..CHANNELS).map(|_| Request::Publish(message("", "q", &body))));
    let gets = (0..CHANNELS).flat_map(|_| {
        let channel = bench.serial();
        [Command::OpenChannel(channel, 2), Command::On(channel, Request::Get { queue: "q".into(), auto_ack: false })]
    });
    let gets = Vec::from_iter(gets);
    bench.submit(client, gets);

    let held = bench.search("q", Section::Unacked, MessageFilter::default());
    let mut chosen = Vec::from_iter(held.iter().map(|held| ChosenMessage { id: held.id, hint: Some(held.spot) }));
    while !chosen.is_empty() {
        let fates = bench.handle_chosen(MessageAction::DeadLetter, chosen.clone()).unwrap().fates;
        assert!(fates.len() < limits::CHOSEN_AT_ONCE && fates.iter().all(|fate| *fate == Fate::Done));
        chosen.drain(..fates.len());
    }
    assert_eq!((bench.depth("q"), bench.depth("dead")), (Some((0, 0)), Some((CHANNELS as u64, 0))));
    invariants::check(&mut bench);
}
