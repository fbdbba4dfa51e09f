//! Imports that are staged in parts, and carried out in steps.

use super::*;
use crate::error::Cause;
use crate::spec::{AppliesTo, Definitions, OnConflict, PasswordHash, Permissions, Policy, VhostLimit, VhostSpec};

const MANY: usize = 3000;

fn user(name: &str, tags: &[&str]) -> User {
    let tags = tags.iter().map(|tag| (*tag).into()).collect();
    User { name: name.into(), password: Some(PasswordHash::Sha256("hash".into())), tags }
}

/// A virtual host `new` with many of everything.
fn large() -> Definitions {
    let names = || (0..MANY).map(|n| format!("n{n}"));
    let policy = |n: usize| {
        let definition = table([("max-length", Value::I32(9))]);
        let policy = Policy { pattern: format!("{n}$").into(), applies_to: AppliesTo::All, priority: 0, definition };
        ("new".into(), format!("p{n}").into(), policy)
    };
    Definitions {
        vhosts: vec![VhostSpec { name: "new".into(), ..VhostSpec::default() }],
        users: names().map(|name| user(&name, &[])).collect(),
        permissions: names().map(|name| ("new".into(), name.into(), Permissions::all())).collect(),
        policies: (0..10).map(policy).collect(),
        exchanges: vec![("new".into(), ExchangeSpec::durable("x", ExchangeKind::Topic))],
        queues: names().map(|name| ("new".into(), durable_queue(&name))).collect(),
        bindings: names().map(|name| ("new".into(), binding("x", &name, &name))).collect(),
        ..Definitions::default()
    }
}

fn stage(bench: &mut Bench, client: Client, definitions: Definitions) -> Result<(), Error> {
    for (number, part) in definitions.into_parts().enumerate() {
        if number % 7 == 1 {
            bench.reload();
        }
        bench.administer(client, Administration::StageImport(part, OnConflict::Refuse))?;
    }
    Ok(())
}

fn finish() -> Administration {
    Administration::Import(Definitions::default(), OnConflict::Refuse)
}

/// The users, the queues that have a policy, and the bindings.
fn counts(bench: &Bench) -> [usize; 3] {
    let with_policy = bench.machine.queues().filter(|queue| queue.policy.is_some()).count();
    [bench.machine.access().permissions_in("new", "").count(), with_policy, bench.machine.bindings_in("new", 0).count()]
}

#[test]
fn nothing_shows_until_the_last_part_and_then_all_comes_even_if_the_node_is_lost() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    stage(&mut bench, client, large()).unwrap();
    assert!(!bench.machine.access().has_vhost("new"));
    bench.offer(client, vec![Command::Administer(Box::new(finish())), Command::Close]);
    bench.apply(Entry::NodeDown(client.epoch).encode());
    assert_ne!(counts(&bench), [MANY; 3]);
    invariants::check(&mut bench);
    bench.await_administered(client).unwrap();
    assert_eq!(counts(&bench), [MANY; 3]);
    invariants::check(&mut bench);
}

#[test]
fn a_bad_last_item_or_a_sender_that_leaves_changes_nothing() {
    let mut bench = Bench::new();
    let (refused, leaving, lost) = (bench.connect(1), bench.connect(1), bench.connect(2));
    let mut bad = large();
    bad.bindings.push(("new".into(), binding("x", "missing", "")));
    let error = stage(&mut bench, refused, bad).unwrap_err();
    assert_eq!(error.to_string(), "binding from 'x': no queue 'missing' in vhost 'new'");
    for client in [leaving, lost] {
        stage(&mut bench, client, large()).unwrap();
    }
    bench.submit(leaving, vec![Command::Close]);
    bench.apply(Entry::NodeDown(lost.epoch).encode());
    invariants::check(&mut bench);
    assert!(bench.storage.entries().len() < 20);
}

#[test]
fn a_name_that_an_import_has_passed_can_be_declared_only_as_the_import_has_it() {
    let mut bench = Bench::new();
    let importer = bench.connect(1);
    let definitions = |queue| Definitions { queues: vec![("/".into(), queue)], ..Definitions::default() };
    let transient = QueueSpec { durable: false, ..durable_queue("q") };
    let exchanges = vec![("/".into(), ExchangeSpec::durable("x", ExchangeKind::Topic))];
    stage(&mut bench, importer, Definitions { exchanges, ..definitions(durable_queue("q")) }).unwrap();
    bench.reload();

    let other_exchange = Request::DeclareExchange(Box::new(ExchangeSpec::durable("x", ExchangeKind::Fanout)));
    for request in [Request::DeclareQueue(Box::new(transient.clone())), other_exchange] {
        let client = bench.connect(2);
        assert!(matches!(bench.call(client, request).unwrap_err().cause(), Cause::Inequivalent { .. }));
    }
    let client = bench.connect(2);
    assert!(stage(&mut bench, client, definitions(transient)).is_err());
    bench.declare(client, "q", Table::default());
    bench.administer(importer, finish()).unwrap();
}

#[test]
fn limits_that_span_parts_hold() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let limits = vec![("new".into(), VhostLimit::MaxQueues, Some(MANY as u64 - 1))];
    let error = stage(&mut bench, client, Definitions { limits, ..large() }).unwrap_err();
    assert!(matches!(error.cause(), Cause::QueueLimit { .. }));

    let administrators: Vec<_> = (0..1000).map(|n| format!("a{n}")).collect();
    let with_tags = |tags| Definitions {
        users: administrators.iter().map(|name| user(name, tags)).collect(),
        ..Definitions::default()
    };
    stage(&mut bench, client, with_tags(&["administrator"])).unwrap();
    bench.administer(client, finish()).unwrap();
    let error = stage(&mut bench, client, with_tags(&[])).unwrap_err();
    assert_eq!(error.to_string(), "user 'a999': user 'a999' is the last administrator: make another first");
}

#[test]
fn imported_policies_reach_the_present_queues_in_one_pass() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    stage(&mut bench, client, Definitions { policies: Vec::new(), ..large() }).unwrap();
    bench.administer(client, finish()).unwrap();
    let before = bench.work;
    stage(&mut bench, client, Definitions { policies: large().policies, ..Definitions::default() }).unwrap();
    bench.administer(client, finish()).unwrap();
    assert_eq!(counts(&bench), [MANY; 3]);
    assert!(bench.work - before < 30 * MANY as u64, "{}", bench.work - before);
}
