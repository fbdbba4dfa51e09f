//! What fences a tenant in: operator policies, quotas, topic keys, deletion protection and a token's scopes.

use super::*;
use crate::effect::News;
use crate::error::Cause;
use crate::spec::{AppliesTo, Fullness, Policy, PolicyKind, TopicPermissions, VhostLimit, VhostSpec, Wildcard};

impl Bench {
    fn limit(&mut self, client: Client, vhost: &str, limit: VhostLimit, value: Option<u64>) {
        self.administer(client, Administration::LimitVhost { vhost: vhost.into(), limit, value }).unwrap();
    }

    fn put_policy(&mut self, client: Client, kind: PolicyKind, definition: Table) -> Result<Change, Error> {
        let policy = Policy { pattern: "".into(), applies_to: AppliesTo::All, priority: 0, definition };
        self.administer(client, Administration::put_policy(kind, "/".into(), "p".into(), policy))
    }

    /// Takes what the client's node has been told of quotas: each virtual host, its fullness and its pause.
    fn quota_news(&mut self, client: Client) -> Vec<(String, Fullness, u64)> {
        let mut found = Vec::new();
        self.effects.retain(|effect| match &effect.event {
            Event::ForNode(news) if effect.connection.epoch == client.epoch => {
                if let News::Quota { vhost, fullness, pause_ms } = &**news {
                    found.push((vhost.to_string(), *fullness, *pause_ms));
                }
                false
            }
            _ => true,
        });
        found
    }
}

#[test]
fn neither_an_argument_nor_a_tenants_policy_lifts_an_operators_limit() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", table([("x-max-length", Value::I32(9)), ("x-overflow", "drop-head".into())]));
    let operators = table([("max-length", Value::I32(2)), ("overflow", "reject-publish".into())]);
    bench.put_policy(client, PolicyKind::Operator, operators).unwrap();
    bench.put_policy(client, PolicyKind::Tenant, table([("max-length", Value::I32(5))])).unwrap();
    bench.reload();
    bench.fill(client, "q", "abcdef");
    assert_eq!(bodies(&bench.drain(client, "q")), "ab");

    bench.administer(client, Administration::delete_policy(PolicyKind::Operator, "/".into(), "p".into())).unwrap();
    bench.fill(client, "q", "abcdef");
    assert_eq!(bodies(&bench.drain(client, "q")), "bcdef");
    let refused = bench.put_policy(client, PolicyKind::Operator, table([("dead-letter-exchange", "x".into())]));
    assert_eq!(refused, Err(Cause::NotOperatorPolicyKey("dead-letter-exchange".into()).into()));
}

#[test]
fn a_tenants_unlimited_deliveries_give_way_to_the_operators_limit() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.declare(client, "q", table([("x-delivery-limit", Value::I32(-1))]));
    bench.put_policy(client, PolicyKind::Tenant, table([("delivery-limit", Value::I32(-1))])).unwrap();
    bench.put_policy(client, PolicyKind::Operator, table([("delivery-limit", Value::I32(0))])).unwrap();
    bench.fill(client, "q", "a");
    let tag = bench.drain(client, "q")[0].tag;
    bench.send(client, settle(tag, Settlement::Nack { requeue: true }));
    assert_eq!(bench.depth("q"), Some((0, 0)));
}

#[test]
fn every_node_is_told_when_a_vhost_fills_and_has_room_again_and_no_message_is_refused() {
    let mut bench = Bench::new();
    let (client, elsewhere) = (bench.connect(1), bench.connect(2));
    bench.declare(client, "q", Table::default());
    bench.fill(client, "q", "a");
    let each = bench.machine.stored_bytes_in("/");
    bench.limit(client, "/", VhostLimit::MaxBytes, Some(3 * each));
    let mut after = |bodies| {
        bench.fill(client, "q", bodies);
        bench.reload();
        Vec::from_iter(bench.quota_news(elsewhere).into_iter().map(|(_, fullness, _)| fullness))
    };
    assert_eq!(
        [after("b"), after("c"), after("de"), after("f")],
        [vec![], vec![Fullness::Full], vec![], vec![Fullness::Overfull]]
    );

    bench.node_up(3, false);
    let late = bench.connect(3);
    assert_eq!(bench.quota_news(late), [("/".into(), Fullness::Overfull, 0)]);

    let held = bench.drain(client, "q");
    assert_eq!((bodies(&held), bench.quota_news(elsewhere)), ("abcdef".into(), vec![]));
    bench.send_all(client, held.iter().map(|delivery| settle(delivery.tag, Settlement::Ack)));
    assert_eq!(
        (bench.quota_news(elsewhere), bench.machine.stored_bytes_in("/")),
        (vec![("/".into(), Fullness::HasRoom, 0)], 0)
    );
}

#[test]
fn a_full_vhost_that_is_deleted_holds_back_no_later_one_of_its_name() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.add_vhost(client, "v");
    bench.limit(client, "v", VhostLimit::MaxBytes, Some(0));
    bench.administer(client, Administration::DeleteVhost("v".into())).unwrap();
    assert_eq!(bench.quota_news(client), [("v".into(), Fullness::Overfull, 0), ("v".into(), Fullness::HasRoom, 0)]);
}

#[test]
fn nodes_that_together_pass_the_rate_pause_until_it_has_caught_up() {
    let mut bench = Bench::new();
    let clients = [bench.connect(1), bench.connect(2)];
    bench.limit(clients[0], "/", VhostLimit::MaxPublishRate, Some(10));
    bench.fill(clients[0], "none", "abcde");
    assert_eq!(bench.quota_news(clients[0]), []);
    bench.fill(clients[1], "none", "abcde");
    assert_eq!(bench.quota_news(clients[0]), [("/".into(), Fullness::HasRoom, 1000)]);
    bench.limit(clients[0], "/", VhostLimit::MaxPublishRate, None);
    assert_eq!(bench.quota_news(clients[0]), [("/".into(), Fullness::HasRoom, 0)]);
}

#[test]
fn only_its_own_command_lifts_a_quota_or_the_protection() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let plain = VhostSpec { name: "v".into(), ..VhostSpec::default() };
    let fenced = VhostSpec { max_bytes: Some(7), max_publish_rate: Some(8), is_protected: true, ..plain.clone() };
    for spec in [fenced.clone(), plain] {
        bench.administer(client, Administration::PutVhost(spec)).unwrap();
    }
    assert_eq!(bench.machine.vhost("v"), Some(&fenced));
    let delete = || Administration::DeleteVhost("v".into());
    assert_eq!(bench.administer(client, delete()), Err(Cause::VhostProtected("v".into()).into()));
    bench.administer(client, Administration::ProtectVhost { vhost: "v".into(), is_protected: false }).unwrap();
    assert_eq!(bench.administer(client, delete()), Ok(Change::Deleted));
}

#[test]
fn a_marked_key_is_refused_only_on_a_topic_exchange() {
    let mut bench = Bench::new();
    for (exchange, is_refused) in [("amq.direct", false), ("amq.topic", true)] {
        let publish = Publish { unless_topic: true, ..message(exchange, "k", "m") };
        let spec = Box::new(binding(exchange, "q", "k"));
        for request in [
            Request::Publish(publish.clone()),
            Request::StagePublish(publish),
            Request::BindUnlessTopic(spec.clone()),
            Request::UnbindUnlessTopic(spec),
        ] {
            let client = bench.connect(1);
            bench.declare(client, "q", Table::default());
            bench.send(client, request);
            let answer = bench.call(client, Request::Barrier);
            assert_eq!(answer.is_err_and(|error| matches!(error.cause(), Cause::TopicRefused { .. })), is_refused);
        }
    }
}

#[test]
fn topic_permissions_go_with_their_vhost() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.add_vhost(client, "v");
    let permissions = TopicPermissions { exchange: "x".into(), write: "^{username}$".into(), read: "".into() };
    assert!(!permissions.expanded_for("a.b", "v").allow(crate::spec::Right::Write, "axb"));
    bench
        .administer(
            client,
            Administration::PutTopicPermissions { vhost: "v".into(), user: "guest".into(), permissions },
        )
        .unwrap();
    bench.reload();
    assert!(bench.machine.access().topic_rules("v", "guest").is_some());
    bench.administer(client, Administration::DeleteVhost("v".into())).unwrap();
    bench.add_vhost(client, "v");
    assert!(bench.machine.access().topic_rules("v", "guest").is_none());
}

#[test]
fn no_token_gets_into_a_vhost_that_is_being_deleted() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    bench.add_vhost(client, "v");
    let inside = bench.connect_to("v", 1);
    bench.send_all(inside, (0..20_000).map(|n| Request::DeclareQueue(Box::new(durable_queue(&n.to_string())))));
    bench.offer(client, vec![Command::Administer(Box::new(Administration::DeleteVhost("v".into())))]);
    assert!(bench.machine.vhost("v").is_some());
    let late = Client { connection: bench.serial(), ..client };
    bench.offer(
        late,
        vec![Command::Open { vhost: "v".into(), user: "pod".into(), by_token: true, for_management: false }],
    );
    let answer = bench.effects.iter().find(|effect| effect.connection.serial == late.connection).unwrap();
    assert_eq!(answer.event, Event::Closed(Some(Cause::ConnectToUnknownVhost("v".into()).into())));
}

#[test]
fn a_tokens_consumers_answer_to_its_scopes_and_not_to_a_stored_user_of_its_name() {
    let mut bench = Bench::new();
    let stored = bench.connect(1);
    let client = Client { connection: bench.serial(), channel: bench.serial(), ..stored };
    let open = Command::Open { vhost: "/".into(), user: "guest".into(), by_token: true, for_management: false };
    bench.submit(client, vec![open, Command::OpenChannel(client.channel, 1)]);
    for queue in ["kept", "lost"] {
        bench.declare(client, queue, Table::default());
        bench.consume(client, queue, 0, false);
    }
    let consumers = |bench: &Bench| ["kept", "lost"].map(|queue| bench.machine.queue("/", queue).unwrap().consumers);
    bench.administer(stored, Administration::DeletePermissions { vhost: "/".into(), user: "guest".into() }).unwrap();
    assert_eq!(consumers(&bench), [1, 1]);
    let readable = vec![Wildcard::between(vec!["k".into(), String::new()])];
    bench.administer(client, Administration::RestrictConsumers(readable)).unwrap();
    assert_eq!(consumers(&bench), [1, 0]);
}

#[test]
fn a_connection_for_management_is_neither_refused_by_the_limit_nor_counted() {
    let mut bench = Bench::new();
    let operator = bench.connect(1);
    let limit = Administration::LimitVhost { vhost: "/".into(), limit: VhostLimit::MaxConnections, value: Some(2) };
    bench.administer(operator, limit).unwrap();
    let open = |bench: &mut Bench, for_management| {
        let client = Client { connection: bench.serial(), ..operator };
        let open = Command::Open { vhost: "/".into(), user: "guest".into(), by_token: false, for_management };
        bench.submit(client, vec![open]);
        (client, bench.effects.pop().unwrap().event == Event::Opened)
    };
    let (manager, _) = open(&mut bench, true);
    bench.reload();
    assert_eq!([false, false, true].map(|for_management| open(&mut bench, for_management).1), [true, false, true]);
    bench.submit(manager, vec![Command::Close]);
    assert!(!open(&mut bench, false).1);
}

#[test]
fn an_update_keeps_the_fields_that_it_leaves_out_and_creates_nothing() {
    let mut bench = Bench::new();
    let client = bench.connect(1);
    let password = Some(crate::spec::PasswordHash::Sha256(vec![7; 36].into()));
    let user = User { name: "ann".into(), password: password.clone(), tags: vec!["management".into()] };
    let retagged = User { password: None, tags: vec!["monitoring".into()], ..user.clone() };
    let retag = Administration::UpdateUser { user: retagged, keeps_password: true, keeps_tags: false };
    assert_eq!(bench.administer(client, retag.clone()), Err(Cause::UnknownUser("ann".into()).into()));
    bench.administer(client, Administration::PutUser(user)).unwrap();
    bench.administer(client, retag).unwrap();
    let ann = bench.machine.access().user("ann").unwrap();
    assert!(ann.password == password && ann.tags == ["monitoring"]);

    let spec =
        VhostSpec { name: "shop".into(), description: "Orders".into(), max_queues: Some(5), ..Default::default() };
    let tagged = VhostSpec { name: "shop".into(), tags: vec!["live".into()], ..VhostSpec::default() };
    let tag = Administration::UpdateVhost {
        spec: tagged,
        keeps_description: true,
        keeps_tags: false,
        keeps_queue_type: true,
    };
    assert_eq!(bench.administer(client, tag.clone()), Err(Cause::UnknownVhost("shop".into()).into()));
    bench.administer(client, Administration::PutVhost(spec.clone())).unwrap();
    bench.administer(client, tag).unwrap();
    assert_eq!(bench.machine.access().vhost("shop"), Some(&VhostSpec { tags: vec!["live".into()], ..spec }));
}
