use super::*;
use crate::command::Administration;
use crate::spec::{AppliesTo, Policy};
use crate::spec::{Permissions, VhostSpec};
use crate::{ErrorKind, MessageId, limits};

fn with_queue() -> (Bench, Client) {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    (bench, client)
}

#[test]
fn consumers_take_turns_and_a_busy_one_is_passed_over() {
    let (mut bench, publisher) = with_queue();
    let workers = [0, 0, 1].map(|prefetch| {
        let worker = bench.connect(2);
        bench.consume(worker, "q", prefetch, false);
        worker
    });
    bench.fill(publisher, "q", "abcdefg");
    assert_eq!(workers.map(|worker| bodies(&bench.deliveries(worker))), ["adf", "beg", "c"]);
}

#[test]
fn a_delivery_has_spare_credit_only_while_under_half_of_the_prefetch_is_in_use() {
    for (prefetch, spare) in [(0, 4), (1, 0), (2, 0), (3, 1), (6, 2)] {
        let (mut bench, client) = with_queue();
        bench.consume(client, "q", prefetch, false);
        bench.fill(client, "q", "abcd");
        let deliveries = bench.deliveries(client);
        assert_eq!(deliveries.iter().filter(|delivery| delivery.spare_credit).count(), spare, "prefetch {prefetch}");
    }
}

#[test]
fn unacked_deliveries_return_in_order_when_the_consumer_dies_wherever_they_are_stored() {
    for reload in [false, true] {
        let (mut bench, client) = with_queue();
        let doomed = bench.connect(2);
        bench.fill(client, "q", "abcde");
        bench.consume(doomed, "q", 3, false);
        bench.send(doomed, settle(2, Settlement::Ack));
        if reload {
            bench.reload();
        }
        bench.submit(doomed, vec![Command::Close]);
        let rest = bench.drain(client, "q");
        assert_eq!(bodies(&rest), "acde");
        assert_eq!(rest.iter().map(|delivery| delivery.returns).collect::<Vec<_>>(), [1, 1, 1, 0]);
    }
}

#[test]
fn an_auto_ack_delivery_is_gone_once_written_and_returns_otherwise() {
    let (mut bench, client) = with_queue();
    let doomed = bench.connect(2);
    bench.consume(doomed, "q", 0, true);
    bench.fill(client, "q", "abc");
    bench.send_all(doomed, [Request::Written(2), Request::Close]);
    assert_eq!(bodies(&bench.drain(client, "q")), "c");
}

#[test]
fn a_consumer_that_writes_nothing_leaves_messages_in_the_queue_until_it_does() {
    let (mut bench, client) = with_queue();
    let body = "x".repeat(limits::DELIVERY_WINDOW_BYTES as usize / 2);
    bench.consume(client, "q", 0, false);
    bench.send_all(client, (0..5).map(|_| Request::Publish(message("", "q", &body))));
    assert_eq!(bench.depth("q"), Some((3, 2)));
    let written = bench.deliveries(client)[0].cost;
    bench.submit(client, vec![Command::Refill(written)]);
    assert_eq!(bench.depth("q"), Some((2, 3)));
}

#[test]
fn a_failed_request_ends_its_channel_and_drops_those_behind_it() {
    let (mut bench, client) = with_queue();
    bench.send_all(
        client,
        [message("", "q", "a"), message("missing", "", ""), message("", "q", "b")].map(Request::Publish),
    );
    let other = bench.connect(1);
    assert_eq!(bodies(&bench.drain(other, "q")), "a");
}

#[test]
fn an_ack_that_names_another_message_than_the_replica_holds_settles_nothing() {
    let (mut bench, client) = with_queue();
    bench.fill(client, "q", "a");
    let held = bench.drain(client, "q").remove(0);
    let message = Some(MessageId(held.message.0 + 1));
    let wrong =
        Request::Settle(Settle { settlement: Settlement::Ack, scope: Scope::From(held.tag), tag: held.tag, message });
    assert_eq!(bench.call(client, wrong).unwrap_err().kind(), ErrorKind::Internal);
    assert_eq!(bench.depth("q"), Some((1, 0)));
}

#[test]
fn a_transaction_that_fails_does_nothing() {
    let (mut bench, client) = with_queue();
    bench.fill(client, "q", "a");
    let tag = bench.drain(client, "q")[0].tag;
    let settles = vec![Settle { settlement: Settlement::Ack, scope: Scope::From(tag), tag, message: None }];
    let commit = Request::Commit { publishes: vec![message("", "q", "b"), message("missing", "", "")], settles };
    assert_eq!(bench.call(client, commit).unwrap_err().kind(), ErrorKind::NotFound);
    let other = bench.connect(1);
    assert_eq!(bodies(&bench.drain(other, "q")), "a");
}

#[test]
fn a_message_that_is_acked_before_the_next_store_is_never_written() {
    let (mut bench, client) = with_queue();
    bench.consume(client, "q", 0, false);
    bench.store();
    let keys_before: Vec<_> = bench.storage.entries().keys().copied().collect();
    bench.fill(client, "q", "a");
    bench.send(client, settle(1, Settlement::Ack));
    let changes = bench.machine.take_changes();
    assert!(changes.removed.is_empty() && changes.written.iter().all(|(key, _)| keys_before.contains(key)));
}

#[test]
fn time_does_not_go_back_with_a_stamp_or_across_a_reload() {
    let (mut bench, client) = with_queue();
    let latest_ms = bench.now_ms;
    bench.reload();
    bench.now_ms -= 500_000;
    bench.send(client, Request::Barrier);
    assert_eq!(bench.machine.now_ms(), latest_ms);
}

fn administer(bench: &mut Bench, client: Client, change: Administration) -> Result<(), Error> {
    bench.submit(client, vec![Command::Administer(Box::new(change))]);
    match bench.effects.iter().rev().find(|effect| matches!(effect.event, Event::Administered(_))) {
        Some(Effect { event: Event::Administered(result), .. }) => result.clone().map(drop),
        _ => panic!("no answer"),
    }
}

fn put_policy(name: &str, pattern: &str, priority: i64, definition: Table) -> Administration {
    let policy = Policy { pattern: pattern.into(), applies_to: AppliesTo::Queues, priority, definition };
    Administration::PutPolicy { vhost: "/".into(), name: name.into(), policy }
}

#[test]
fn the_policy_with_the_highest_priority_acts_on_a_live_queue_until_it_is_deleted() {
    let (mut bench, client) = with_queue();
    bench.fill(client, "q", "abcde");
    administer(&mut bench, client, put_policy("high", r"^(?!amq\.).*", 2, table([("max-length", Value::I8(3))])))
        .unwrap();
    administer(&mut bench, client, put_policy("low", "q", 1, table([("max-length", Value::I8(1))]))).unwrap();
    assert_eq!(bench.depth("q"), Some((3, 0)));
    administer(&mut bench, client, Administration::DeletePolicy { vhost: "/".into(), name: "high".into() }).unwrap();
    assert_eq!(bodies(&bench.drain(client, "q")), "e");
}

#[test]
fn a_policy_with_a_bad_pattern_key_or_value_is_refused_by_name() {
    let (mut bench, client) = with_queue();
    for (pattern, key, value, named) in
        [("(", "expires", 5, "("), ("q", "ha-mode", 5, "ha-mode"), ("q", "expires", 0, "expires")]
    {
        let error =
            administer(&mut bench, client, put_policy("p", pattern, 0, table([(key, Value::I8(value))]))).unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(named), "{error}");
    }
}

#[test]
fn a_vhost_needs_permissions_shares_nothing_and_takes_its_connections_with_it() {
    let (mut bench, admin) = with_queue();
    administer(&mut bench, admin, Administration::PutVhost(VhostSpec { name: "other".into(), ..VhostSpec::default() }))
        .unwrap();
    let open = |bench: &mut Bench| {
        let client = Client { connection: bench.serial(), channel: bench.serial(), ..admin };
        bench.submit(
            client,
            vec![
                Command::Open { vhost: "other".into(), user: "guest".into(), by_token: false, for_management: false },
                Command::OpenChannel(client.channel, 1),
            ],
        );
        (client, bench.effects.pop().unwrap().event)
    };
    assert!(matches!(open(&mut bench).1, Event::Closed(Some(ref error)) if error.kind() == ErrorKind::NotAllowed));
    let grant =
        Administration::PutPermissions { vhost: "other".into(), user: "guest".into(), permissions: Permissions::all() };
    administer(&mut bench, admin, grant).unwrap();
    let (client, _) = open(&mut bench);
    bench.declare(client, "q", Table::default());
    bench.fill(client, "q", "a");
    assert_eq!((bench.depth("q"), bench.machine.stored_messages()), (Some((0, 0)), 1));

    administer(&mut bench, admin, Administration::DeleteVhost("other".into())).unwrap();
    let forced =
        |effect: &Effect| matches!(&effect.event, Event::Closed(Some(error)) if error.kind() == ErrorKind::Forced);
    assert!(bench.effects.iter().any(|effect| effect.connection.serial == client.connection && forced(effect)));
    assert_eq!(bench.machine.stored_messages(), 0);
}

#[test]
fn losing_the_right_to_read_a_queue_cancels_the_consumers_of_that_queue_alone() {
    let (mut bench, client) = with_queue();
    bench.declare(client, "kept", Table::default());
    ["q", "kept"].into_iter().for_each(|queue| bench.consume(client, queue, 0, true));
    let permissions = Permissions { read: "^kept$".into(), ..Permissions::all() };
    administer(
        &mut bench,
        client,
        Administration::PutPermissions { vhost: "/".into(), user: "guest".into(), permissions },
    )
    .unwrap();
    assert_eq!(bench.take(client, |event| matches!(event, ChannelEvent::Cancelled(_)).then_some(())).len(), 1);
    bench.fill(client, "q", "a");
    bench.fill(client, "kept", "b");
    assert_eq!(bodies(&bench.deliveries(client)), "b");
}

#[test]
fn the_last_administrator_cannot_be_deleted_or_lose_the_tag() {
    let (mut bench, client) = with_queue();
    let password = Some(crate::spec::PasswordHash::Sha256("hash".into()));
    let administrator = |name: &str| {
        Administration::PutUser(User {
            name: name.into(),
            password: password.clone(),
            tags: vec!["administrator".into()],
        })
    };
    administer(&mut bench, client, administrator("first")).unwrap();
    for change in [
        Administration::DeleteUser("first".into()),
        Administration::PutUserTags { user: "first".into(), tags: Vec::new() },
    ] {
        assert!(administer(&mut bench, client, change).unwrap_err().to_string().contains("last administrator"));
    }
    administer(&mut bench, client, administrator("second")).unwrap();
    administer(&mut bench, client, Administration::PutUserTags { user: "first".into(), tags: Vec::new() }).unwrap();
    assert_eq!(bench.machine.access().user("first").unwrap().password, password);
}

#[test]
fn a_publisher_learns_how_many_queues_have_consumers_that_it_has_outrun() {
    let mut bench = Bench::new();
    let (publisher, worker) = (bench.connect(1), bench.connect(2));
    for (queue, prefetch) in [("slow", Some(1)), ("slow too", Some(1)), ("fast", Some(0)), ("unattended", None)] {
        bench.declare(publisher, queue, Table::default());
        bench.bind(publisher, "amq.fanout", queue, "");
        prefetch.into_iter().for_each(|prefetch| bench.consume(worker, queue, prefetch, false));
    }
    let mut publish = |count| {
        bench.send_all(publisher, (0..count).map(|_| Request::Publish(message("amq.fanout", "", "m"))));
        let signs = bench.effects.drain(..).filter(|effect| matches!(effect.event, Event::ConsumersLagging(_)));
        signs.map(|effect| (effect.connection.serial, effect.event)).collect::<Vec<_>>()
    };
    assert_eq!(publish(limits::LAGGING_MESSAGES + 1), []);
    assert_eq!(publish(2), [(publisher.connection, Event::ConsumersLagging(2))]);
}
