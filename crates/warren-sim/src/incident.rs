//! Incidents on three nodes, with what the doctor and the history must say of them.
//!
//! The virtual host of the clients has one replica, so two of the nodes must ask for all that they answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use warren_broker::admin::{Admin, Import, VhostScope};
use warren_broker::doctor::{self, Finding, Kind};
use warren_broker::history::{self, History, HistoryRange};
use warren_broker::{Broker, CallSession, Credentials, Front, Hashing, Origin, Role};
use warren_core::command::{ClientInfo, Ends, Protocol, Request, Scope, Settlement};
use warren_core::effect::ChannelEvent;
use warren_core::message::{Table, Value};
use warren_core::spec::{Definitions, DeleteConditions, Permissions, QueueSpec, User, UserTag, VhostSpec};
use warren_core::{Error, NodeId, Version};

use crate::clients::{declare, open_call, publish, settle, start_consumer};
use crate::cluster::{Cluster, Grouping, log_in};
use crate::disk::USUAL_SYNC_MS;
use crate::scenario::until;

const SHOP: &str = "shop";
/// It is on every node, and is all that the user `tenant` may see.
const OTHER: &str = "other";
const DEAD_LETTERS: usize = 300;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

struct Stage {
    cluster: Arc<Cluster>,
    /// The clients that do no harm, and stay throughout.
    healthy: JoinSet<Result<(), Error>>,
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(complaint().into()) }
}

fn kinds(findings: &[Finding]) -> Vec<Kind> {
    findings.iter().map(|finding| finding.kind).collect()
}

fn definitions() -> Definitions {
    let queue = |vhost: &str, name: &str, arguments: &[(&'static str, Value)]| {
        let arguments = arguments.iter().cloned().collect();
        (vhost.into(), QueueSpec { name: name.into(), durable: true, arguments, ..QueueSpec::default() })
    };
    let dying_into =
        |queue: &'static str| [("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", queue.into())];
    let vhost =
        |name: &str, replicas| VhostSpec { name: name.into(), replicas: Some(replicas), ..VhostSpec::default() };
    let grant = |vhost: &str, user: &str| (vhost.into(), user.into(), Permissions::all());
    let user = |name: &str| User {
        name: name.into(),
        password: Some(Hashing::Sha256.hash(name)),
        tags: vec![UserTag::Management.as_str().into()],
    };
    Definitions {
        users: vec![user("tenant"), user("colleague")],
        vhosts: vec![vhost(SHOP, 1), vhost(OTHER, 3)],
        permissions: vec![
            grant(SHOP, "guest"),
            grant(OTHER, "guest"),
            grant(OTHER, "tenant"),
            grant(SHOP, "colleague"),
        ],
        queues: vec![
            queue(SHOP, "jobs", &[]),
            queue(SHOP, "events", &[]),
            queue(SHOP, "invoices", &[]),
            queue(SHOP, "parked", &[]),
            queue(SHOP, "payments", &dying_into("parked")),
            queue(SHOP, "retries", &[&dying_into("jobs")[..], &[("x-message-ttl", Value::I32(3_600_000))]].concat()),
            queue(SHOP, "log", &[("x-queue-type", "stream".into())]),
            queue(OTHER, "mail", &[]),
        ],
        ..Definitions::default()
    }
}

fn send(client: &mut CallSession, queue: &'static str, count: usize) -> Result<(), Error> {
    (0..count).try_for_each(|_| client.request(Request::Publish(publish("", queue, Bytes::new(), true))))
}

/// Publishes so many messages to each queue ten times a second.
async fn feed(mut client: CallSession, queues: &[&'static str], count: usize) -> Result<(), Error> {
    let mut ticks = tokio::time::interval(Duration::from_millis(100));
    loop {
        tokio::select! {
            biased;
            _ = ticks.tick() => queues.iter().try_for_each(|queue| send(&mut client, queue, count))?,
            event = client.next() => drop(event?),
        }
    }
}

/// With no settlement, it keeps what it gets.
async fn work(
    mut client: CallSession,
    queue: &str,
    pause_ms: u64,
    settlement: Option<Settlement>,
) -> Result<(), Error> {
    start_consumer(&mut client, queue, 5).await?;
    loop {
        if let (ChannelEvent::Delivered { delivery, .. }, Some(settlement)) = (client.next().await?, settlement) {
            client.session.refill(delivery.cost);
            sleep(Duration::from_millis(pause_ms)).await;
            settle(&mut client, &delivery, settlement, Scope::From(delivery.tag))?;
        }
    }
}

impl Stage {
    fn broker(&self, node: u64) -> Arc<Broker> {
        self.cluster.broker(NodeId(node)).expect("the node runs").0
    }

    /// Starts a node with the tasks that only this scenario needs.
    async fn start(&self, node: NodeId) {
        self.cluster.start(node).await;
        let (broker, crashed) = self.cluster.broker(node).expect("it has just started");
        let observe = async move { tokio::join!(history::record(&broker), doctor::watch(&broker)) };
        tokio::spawn(crashed.run_until_cancelled_owned(observe));
    }

    async fn admin(&self, node: u64, user: &'static str) -> Outcome<Admin> {
        let broker = self.broker(node);
        let credentials = Credentials::Password { user: user.into(), password: user.into() };
        let origin = Origin { peer: ([127, 0, 0, 1], 1).into(), front: Front::Grpc };
        Ok(broker.admin(broker.log_in_without_majority(&credentials, origin).await?))
    }

    async fn connect(&self, node: u64, vhost: &str, name: &str) -> Outcome<CallSession> {
        let mut client = open_call(&self.broker(node), vhost).await?;
        let ends = Ends { peer: ([10, 0, 0, 5], 1).into(), local: ([10, 0, 0, 1], 5672).into(), tls: false };
        let protocol = Protocol::Amqp10 {
            mechanism: "PLAIN".into(),
            container_id: name.into(),
            idle_timeout_ms: 0,
            frame_max: 0,
            channel_max: 0,
        };
        client.session.set_client_info(ClientInfo { ends, protocol, properties: Bytes::new() });
        Ok(client)
    }

    /// Waits until the doctor finds just these kinds, and returns the findings.
    async fn expect(&self, node: u64, expected: &[Kind], within_s: u64) -> Outcome<Vec<Finding>> {
        let admin = self.admin(node, "guest").await?;
        let deadline = Instant::now() + Duration::from_secs(within_s);
        loop {
            let diagnosis = admin.diagnose(&VhostScope::Visible).await?;
            if kinds(&diagnosis.findings) == expected {
                return Ok(diagnosis.findings);
            }
            ensure(Instant::now() < deadline, || format!("node {node} finds not {expected:?}, but {diagnosis:#?}"))?;
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn be_healthy(&mut self) -> Outcome {
        let producer = self.connect(1, SHOP, "producer").await?;
        self.healthy.spawn(feed(producer, &["jobs", "retries", "log"], 1));
        self.healthy.spawn(work(self.connect(2, SHOP, "quick").await?, "jobs", 1, Some(Settlement::Ack)));
        self.healthy.spawn(feed(self.connect(2, OTHER, "mailer").await?, &["mail"], 2));
        self.healthy.spawn(work(self.connect(2, OTHER, "postman").await?, "mail", 1, Some(Settlement::Ack)));
        let mut importer = self.connect(3, SHOP, "importer").await?;
        send(&mut importer, "events", 300)?;
        importer.next().await?;
        self.healthy.spawn(work(self.connect(3, SHOP, "indexer").await?, "events", 100, Some(Settlement::Ack)));
        for second in 0..45 {
            let node = 1 + second % 3;
            self.expect(node, &[], 0).await?;
            let groups = self.broker(node).group_reports();
            let mut leaders = groups.iter().flat_map(|group| &group.members).filter(|one| one.role == Role::Leader);
            ensure(leaders.all(|leader| leader.lag == Some(0)), || format!("a leader lags: {groups:?}"))?;
            sleep(Duration::from_millis(1013)).await;
        }
        Ok(())
    }

    async fn four_culprits(&self) -> Outcome {
        let mut culprits = JoinSet::new();
        culprits.spawn(feed(self.connect(1, SHOP, "noisy").await?, &["events"], 20));
        culprits.spawn(work(self.connect(2, SHOP, "stuck").await?, "jobs", 0, None));
        let requeue = Some(Settlement::Nack { requeue: true });
        culprits.spawn(work(self.connect(3, SHOP, "choking").await?, "invoices", 100, requeue));
        let reject = Some(Settlement::Reject { requeue: false });
        culprits.spawn(work(self.connect(1, SHOP, "strict").await?, "payments", 1, reject));
        let mut client = self.connect(1, SHOP, "once").await?;
        send(&mut client, "invoices", 1)?;
        send(&mut client, "payments", DEAD_LETTERS)?;
        client.next().await?;

        self.expect(1, &[Kind::FloodingPublisher, Kind::RedeliveryLoop, Kind::DeadLetters], 16).await?;
        for node in 1..=3 {
            let all = [Kind::FloodingPublisher, Kind::StuckWorker, Kind::RedeliveryLoop, Kind::DeadLetters];
            let findings = self.expect(node, &all, 25).await?;
            let named = findings.iter().map(|one| (one.subject.queue.as_deref(), one.subject.client_name.as_deref()));
            let culprits =
                [("events", Some("noisy")), ("jobs", Some("stuck")), ("invoices", Some("choking")), ("parked", None)];
            ensure(named.eq(culprits.map(|(queue, client)| (Some(queue), client))), || format!("{findings:#?}"))?;
            let tenants = self.admin(node, "tenant").await?.diagnose(&VhostScope::Visible).await?;
            ensure(tenants.findings.is_empty(), || format!("another tenant is told {tenants:#?}"))?;
            let told = self.admin(node, "colleague").await?.diagnose(&VhostScope::Visible).await?.findings;
            let text = format!("{told:#?}");
            let names_client = ["noisy", "stuck", "choking"].iter().any(|name| text.contains(name));
            ensure(kinds(&told) == all && !names_client, || format!("another user is told {text}"))?;
        }
        self.check_histories().await?;

        culprits.shutdown().await;
        let admin = self.admin(1, "guest").await?;
        for queue in ["invoices", "parked"] {
            admin.delete_queue(&SHOP.into(), queue.into(), DeleteConditions::default()).await?;
            declare(&mut client, queue, true, Table::default()).await?;
        }
        self.expect(2, &[], 7).await?;
        let afresh = admin.queue_histories(&[(SHOP.into(), "parked".into())], HistoryRange::new(60, 5)?).await?;
        ensure(afresh[0].average(|counts| counts.ready) == Some(0.0), || format!("it has not begun afresh: {afresh:?}"))
    }

    async fn check_histories(&self) -> Outcome {
        let has_rate = |history: &History, rate: f64| {
            let is_near =
                history.average_rate(|counts| counts.published).is_some_and(|found| (found / rate - 1.0).abs() < 0.05);
            ensure(is_near, || format!("the rate is not {rate} in {history:?}"))
        };
        let range = HistoryRange::new(20, 5)?;
        let queues = [(SHOP, "events"), (OTHER, "mail"), (SHOP, "parked"), (SHOP, "missing")];
        let queues = queues.map(|(vhost, queue)| (vhost.into(), queue.into()));
        for node in 1..=3 {
            let admin = self.admin(node, "guest").await?;
            let histories = admin.queue_histories(&queues, range).await?;
            has_rate(&histories[0], 200.0)?;
            has_rate(&histories[1], 20.0)?;
            let is_parked = histories[2].average(|counts| counts.ready) == Some(DEAD_LETTERS as f64);
            ensure(is_parked && histories[3].samples.is_empty(), || format!("{histories:?}"))?;
            has_rate(&admin.overview_history(range).await?, 250.0)?;
            has_rate(&admin.vhost_histories(&[SHOP.into()], range).await?[0], 230.0)?;
            has_rate(&admin.exchange_histories(&[(SHOP.into(), "".into())], range).await?[0], 230.0)?;
            let noisy = [admin
                .find_connection(|one| one.client_name().is_some_and(|name| name == "noisy"))
                .await?
                .ok_or("it has gone")?];
            has_rate(&admin.connection_histories(&noisy, range).await?[0], 200.0)?;
            let channels: Vec<_> = futures::TryStreamExt::try_collect(admin.channels_of(&noisy[0])?).await?;
            has_rate(&admin.channel_histories(&channels, range).await?[0], 200.0)?;

            let tenant = self.admin(node, "tenant").await?;
            has_rate(&tenant.overview_history(range).await?, 20.0)?;
            let is_kept_out = tenant.queue_histories(&queues, range).await.is_err()
                && tenant.vhost_histories(&[SHOP.into()], range).await.is_err()
                && tenant.connection_histories(&noisy, range).await.is_err();
            ensure(is_kept_out, || "a tenant reads another's history".into())?;
        }
        Ok(())
    }

    async fn careless_clients(&self) -> Outcome {
        let mut culprits = JoinSet::new();
        culprits.spawn(feed(self.connect(1, SHOP, "lonely").await?, &["invoices", "misspelt"], 1));
        for count in 0..100 {
            drop(self.connect(1 + count % 3, SHOP, "cron").await?);
            sleep(Duration::from_millis(100)).await;
        }
        self.expect(3, &[Kind::NoConsumers, Kind::UnroutablePublishes, Kind::ConnectionChurn], 15).await?;
        culprits.shutdown().await;
        self.expect(3, &[], 70).await.map(drop)
    }

    async fn failing_nodes(&mut self) -> Outcome {
        let (_, holders) = self.broker(1).holders_of(SHOP);
        let spare = NodeId(if holders.contains(&NodeId(3)) { 1 } else { 3 });
        // A simulated sync also covers the writes that come during it, so those wait half of this on average.
        self.cluster.with_disk(spare, |disk| disk.set_sync_time(800..900));
        let slow = self.expect(2, &[Kind::SlowDisk], 30).await?;
        ensure(slow[0].subject.node == Some(spare), || format!("{slow:?}"))?;
        self.cluster.with_disk(spare, |disk| disk.set_sync_time(USUAL_SYNC_MS));
        self.expect(2, &[], 25).await?;

        self.healthy.shutdown().await;
        self.cluster.crash(spare);
        self.expect(2, &[Kind::NodeUnreachable], 5).await?;
        self.start(spare).await;
        self.expect(2, &[], 15).await?;
        sleep(3 * history::INTERVAL).await;
        let range = HistoryRange::new(120, 5)?;
        let mail = self.admin(spare.0, "guest").await?.queue_histories(&[(OTHER.into(), "mail".into())], range).await?;
        ensure(mail[0].samples.len() + 1 >= range.samples(), || format!("a restart has cut it short: {mail:?}"))?;

        let tenant = self.admin(2, "tenant").await?;
        self.cluster.crash(NodeId(1));
        self.cluster.crash(NodeId(3));
        sleep(history::INTERVAL).await;
        let told = tenant.diagnose(&VhostScope::Visible).await?.findings;
        ensure(kinds(&told) == [Kind::GroupDown] && told[0].subject.vhost == Some(OTHER.into()), || {
            format!("{told:?}")
        })?;
        let found = self.admin(2, "guest").await?.diagnose(&VhostScope::Visible).await?.findings;
        ensure(kinds(&found).starts_with(&[Kind::GroupDown]), || format!("{found:?}"))
    }
}

async fn stage_all() -> Outcome {
    let cluster = Cluster::new(3, Version::NEWEST, Some(Grouping { replicas: 3, groups: 1, zones: &[""] }));
    let mut stage = Stage { cluster: cluster.clone(), healthy: JoinSet::new() };
    for node in cluster.ids() {
        stage.start(node).await;
    }
    until("the cluster has formed", || cluster.all_ready()).await?;
    let broker = stage.broker(1);
    broker.admin(log_in(&broker).await?).import(Import { definitions: definitions(), ..Import::default() }).await?;
    until("every group is at rest", || cluster.is_settled()).await?;
    stage.be_healthy().await?;
    stage.four_culprits().await?;
    stage.careless_clients().await?;
    stage.failing_nodes().await
}

pub async fn run() -> Result<(), String> {
    stage_all().await.map_err(|error| error.to_string())
}
