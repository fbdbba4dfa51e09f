//! Who does what, as each of three nodes tells it to an operator and to a tenant.
//!
//! The virtual host has one replica, so two of the nodes must ask for all that they answer.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use warren_broker::admin::{Admin, ConnectionFilter, Import, Rows, VhostScope};
use warren_broker::{Broker, CallSession, Credentials, Front, Hashing, Origin};
use warren_core::command::{ClientInfo, Ends, Protocol, Request};
use warren_core::effect::ChannelEvent;
use warren_core::message::{Table, Value};
use warren_core::spec::{Definitions, Permissions, QueueSpec, User, UserTag, VhostSpec};
use warren_core::traffic::Flow;
use warren_core::view::ConnectionView;
use warren_core::{ErrorKind, NodeId, Version};

use crate::clients::{open_call, publish, start_consumer};
use crate::cluster::{Cluster, Grouping, log_in};
use crate::scenario::until;

const SHOP: &str = "shop";
/// More than a page of a list.
const IDLE_QUEUES: usize = 1100;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn idle_queues() -> impl Iterator<Item = String> {
    (0..IDLE_QUEUES).map(|number| format!("idle-{number:04}"))
}

fn definitions() -> Definitions {
    let queue = |name: &str, arguments| {
        (SHOP.into(), QueueSpec { name: name.into(), durable: true, arguments, ..QueueSpec::default() })
    };
    let mut queues = Vec::from_iter(idle_queues().map(|name| queue(&name, Table::default())));
    queues.push(queue("jobs", Table::default()));
    queues.push(queue("log", Table::from_iter([("x-queue-type", Value::from("stream"))])));
    let password = Some(Hashing::Sha256.hash("tenant"));
    Definitions {
        users: vec![User { name: "tenant".into(), password, tags: vec![UserTag::Management.as_str().into()] }],
        vhosts: vec![VhostSpec { name: SHOP.into(), replicas: Some(1), ..VhostSpec::default() }],
        permissions: ["guest", "tenant"].map(|user| (SHOP.into(), user.into(), Permissions::all())).into(),
        queues,
        ..Definitions::default()
    }
}

async fn connect(broker: &Arc<Broker>, name: &str) -> Outcome<CallSession> {
    let mut client = open_call(broker, SHOP).await?;
    client.session.set_client_info(ClientInfo {
        ends: Ends { peer: ([10, 0, 0, 5], 1).into(), local: ([10, 0, 0, 1], 5672).into(), tls: false },
        protocol: Protocol::Amqp { mechanism: "PLAIN".into(), heartbeat_s: 0, frame_max: 0, channel_max: 0 },
        properties: Table::from_iter([("connection_name", Value::from(name))]).into(),
    });
    Ok(client)
}

async fn send(client: &mut CallSession, queue: &'static str, count: usize) -> Outcome {
    for _ in 0..count {
        client.request(Request::Publish(publish("", queue, Bytes::new(), true)))?;
        while !matches!(client.next().await?, ChannelEvent::Published { .. }) {}
    }
    Ok(())
}

async fn all<T>(rows: Result<Rows<T>, warren_core::Error>) -> Outcome<Vec<T>> {
    Ok(rows?.try_collect().await?)
}

async fn search(admin: &Admin, text: &str) -> Outcome<Vec<ConnectionView>> {
    all(admin.connections(ConnectionFilter { text: Some(text.into()), ..ConnectionFilter::default() })).await
}

async fn check_as_operator(admin: &Admin) -> Outcome {
    let publishers = admin.top_publishers(&SHOP.into(), "jobs".into()).await?;
    let rows =
        publishers.iter().map(|it| (it.client_name.as_deref(), it.connection.is_some(), it.traffic[Flow::Published]));
    assert_eq!(Vec::from_iter(rows), [(Some("Noisy"), true, 20), (None, false, 2)]);
    let missing = admin.top_publishers(&SHOP.into(), "missing".into()).await;
    assert_eq!(missing.err().map(|error| error.kind()), Some(ErrorKind::NotFound));

    let noisy = search(admin, "nOIs").await?;
    assert_eq!(
        Vec::from_iter(noisy.iter().map(|it| it.socket.as_ref().map(|socket| socket.received.bytes))),
        [Some(700)]
    );
    let targets = all(admin.queues_of(&noisy[0])).await?;
    assert_eq!(Vec::from_iter(targets.iter().map(|it| it.queue.as_str())), ["jobs", "log"]);

    let worker = search(admin, "worker").await?.remove(0);
    let expected = Vec::from_iter(idle_queues().chain(["jobs".into()]));
    assert_eq!(Vec::from_iter(all(admin.queues_of(&worker)).await?.iter().map(|it| it.queue.to_string())), expected);
    let consumers = all(admin.consumers_of_connection(&worker)).await?;
    assert_eq!(Vec::from_iter(consumers.iter().map(|it| it.queue.to_string())), expected);

    let readers = all(admin.find_consumers(&VhostScope::Visible, "READER")).await?;
    assert_eq!(Vec::from_iter(readers.iter().map(|it| it.traffic[Flow::Delivered])), [1]);
    let id = readers[0].connection.id;
    let reader = admin.find_connection(|it| it.id == id).await?.ok_or("the reader has gone")?;
    assert_eq!(reader.traffic[Flow::Delivered], 1);
    assert_eq!(all(admin.channels_of(&reader)).await?[0].stats.deliver.total(), 1);
    Ok(())
}

async fn check_as_tenant(broker: &Arc<Broker>, others: &ConnectionView) -> Outcome {
    let credentials = Credentials::Password { user: "tenant".into(), password: "tenant".into() };
    let origin = Origin { peer: ([127, 0, 0, 1], 1).into(), front: Front::Grpc };
    let tenant = broker.admin(broker.log_in(&credentials, origin).await?);
    let publishers = tenant.top_publishers(&SHOP.into(), "jobs".into()).await?;
    assert_eq!(publishers.len(), 2);
    assert!(publishers.iter().all(|it| it.connection.is_none() && it.host.is_none() && it.client_name.is_none()));
    let consumers = all(tenant.consumers_of(&SHOP.into(), "jobs".into())).await?;
    assert_eq!(Vec::from_iter(consumers.iter().map(|it| (it.unacked, it.connection.client_name()))), [(5, None)]);
    assert!(all(tenant.find_consumers(&VhostScope::Visible, "worker")).await?.is_empty());
    assert!(search(&tenant, "worker").await?.is_empty());
    assert!(tenant.queues_of(others).is_err() && tenant.consumers_of_connection(others).is_err());
    Ok(())
}

async fn stage() -> Outcome {
    let cluster = Cluster::new(3, Version::NEWEST, Some(Grouping { replicas: 3, groups: 1, zones: &[""] }));
    for node in cluster.ids() {
        cluster.start(node).await;
    }
    until("the cluster has formed", || cluster.all_ready()).await?;
    let brokers = [1, 2, 3].map(|node| cluster.broker(NodeId(node)).expect("the node runs").0);
    let admin = brokers[0].admin(log_in(&brokers[0]).await?);
    admin.import(Import { definitions: definitions(), ..Import::default() }).await?;
    until("every group is at rest", || cluster.is_settled()).await?;

    let mut worker = connect(&brokers[1], "worker").await?;
    for queue in idle_queues().chain(["jobs".into()]) {
        start_consumer(&mut worker, &queue, 5).await?;
    }
    let mut reader = connect(&brokers[2], "reader").await?;
    start_consumer(&mut reader, "log", 5).await?;
    let mut noisy = connect(&brokers[0], "Noisy").await?;
    noisy.session.count_received(700);
    for broker in &brokers[..2] {
        send(&mut open_call(broker, SHOP).await?, "jobs", 1).await?;
    }
    send(&mut noisy, "jobs", 20).await?;
    send(&mut noisy, "log", 1).await?;
    while !matches!(reader.next().await?, ChannelEvent::Delivered { .. }) {}

    let others = search(&admin, "worker").await?.remove(0);
    for broker in &brokers {
        check_as_operator(&broker.admin(log_in(broker).await?)).await?;
        check_as_tenant(broker, &others).await?;
    }

    let (_, holders) = brokers[0].holders_of(SHOP);
    let (lost, name) = if holders.contains(&NodeId(3)) { (NodeId(2), "worker") } else { (NodeId(3), "reader") };
    cluster.crash(lost);
    let listed = search(&admin, "").await?;
    let has_bytes =
        |name: &str| listed.iter().any(|it| it.client_name().is_some_and(|own| own == name) && it.socket.is_some());
    assert!(has_bytes("Noisy") && !has_bytes(name), "only the node that is down is left out of {listed:?}");
    Ok(())
}

pub async fn run() -> Result<(), String> {
    stage().await.map_err(|error| error.to_string())
}
