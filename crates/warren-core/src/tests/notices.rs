//! Notices, and the event exchange.

use super::*;
use crate::effect::News;
use crate::spec::{Definitions, EVENT_EXCHANGE, OnConflict, Permissions, VhostSpec};

impl Bench {
    /// Takes each notice's action, with the node's epoch and the connection that it is put down to.
    fn notices(&mut self) -> Vec<(String, Epoch, Option<Serial>)> {
        let notice = |Effect { connection, event }| match event {
            Event::ForNode(news) => match *news {
                News::Notice { notice, by } => Some((notice.action.into(), connection.epoch, by)),
                News::Quota { .. } => None,
            },
            _ => None,
        };
        self.effects.drain(..).filter_map(notice).collect()
    }

    pub(super) fn actions(&mut self) -> Vec<String> {
        self.notices().into_iter().map(|(action, ..)| action).collect()
    }
}

#[test]
fn a_change_is_told_once_to_the_node_of_its_client_and_a_repeat_is_not() {
    let mut bench = Bench::new();
    let client = bench.connect(2);
    for _ in 0..2 {
        bench.declare(client, "q", Table::default());
        bench.bind(client, "amq.topic", "q", "k");
    }
    bench.send(client, Request::DeleteQueue { queue: "q".into(), if_unused: false, if_empty: false });
    let actions = ["queue.created", "binding.created", "queue.deleted", "binding.deleted"];
    assert_eq!(bench.notices(), actions.map(|action| (action.into(), client.epoch, Some(client.connection))));
}

#[test]
fn what_expires_or_ends_with_a_node_is_told_to_a_live_node_as_nobodys_doing() {
    let mut bench = Bench::new();
    let (lost, live) = (bench.connect(1), bench.connect(2));
    bench.declare(live, "brief", table([("x-expires", Value::I32(5))]));
    bench.send(lost, Request::DeclareQueue(Box::new(QueueSpec { exclusive: true, ..durable_queue("own") })));
    bench.notices();
    bench.apply(Entry::NodeDown(lost.epoch).encode());
    bench.pass(10);
    assert_eq!(bench.notices(), vec![("queue.deleted".into(), live.epoch, None); 2]);
}

#[test]
fn an_import_tells_only_of_what_it_changes() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let definitions = Definitions {
        vhosts: vec![VhostSpec { name: "v".into(), ..VhostSpec::default() }],
        users: vec![User { name: "ann".into(), password: None, tags: Vec::new() }],
        permissions: vec![("v".into(), "ann".into(), Permissions::all())],
        queues: vec![("v".into(), durable_queue("q"))],
        ..Definitions::default()
    };
    let import = |bench: &mut Bench| {
        bench.administer(client, Administration::Import(definitions.clone(), OnConflict::Keep)).unwrap();
        bench.actions()
    };
    assert_eq!(import(&mut bench), ["vhost.created", "user.created", "permission.created", "queue.created"]);
    assert_eq!(import(&mut bench), [""; 0]);
    bench.administer(client, Administration::DeleteUser("ann".into())).unwrap();
    assert_eq!(import(&mut bench), ["user.deleted", "user.created", "permission.created"]);
}

#[test]
fn the_event_exchange_comes_with_the_switch_and_takes_only_the_brokers_events() {
    let mut bench = Bench::of_version(Version::V1);
    assert!(bench.machine.exchange("/", EVENT_EXCHANGE).is_none());
    bench.apply(Entry::Upgrade(Version::NEWEST).encode());
    let client = bench.connect(1);
    bench.declare(client, "q", Table::default());
    assert!(!bench.machine.has_event_listeners());
    bench.bind(client, EVENT_EXCHANGE, "q", "queue.*");
    assert!(bench.machine.has_event_listeners());

    let events = [("queue.created", "a"), ("user.created", "b")];
    bench
        .submit(client, events.map(|(key, body)| Command::Announce(message(EVENT_EXCHANGE, key, body).content)).into());
    assert_eq!(bodies(&bench.drain(client, "q")), "a");
    assert!(bench.call(client, Request::Publish(message(EVENT_EXCHANGE, "queue.created", "c"))).is_err());
}
