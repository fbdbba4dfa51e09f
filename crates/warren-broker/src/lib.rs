//! A node's protocol-neutral API: logins, and typed operations that it has authorised.
//!
//! A front translates its protocol to an [`admin::Admin`], a [`Publisher`], a [`Subscription`] or, if its clients have
//! channels of their own, a [`Session`]. The broker joins the machine to Raft, and owns the node's epoch, alarms,
//! credit and metrics. It must not know any wire format.

pub mod admin;
mod admission;
mod alarms;
mod audit;
mod call_session;
mod cgroup;
mod channel_table;
mod client_board;
mod cluster;
mod console_login;
mod deferred;
mod definitions;
pub mod doctor;
mod duties;
mod epoch_handle;
mod events;
pub mod exported;
mod fair_queue;
mod getter;
mod groups;
pub mod history;
mod host;
mod import;
pub mod json_table;
mod leases;
pub mod links;
mod login;
mod machine_task;
pub mod memory;
pub mod metrics;
pub mod names;
mod own_deliveries;
mod own_epoch;
mod password;
mod permissions;
mod publish;
mod publisher;
mod quota;
pub mod rabbitmq;
mod reads;
mod replica;
mod replies;
pub mod resources;
mod seats;
mod session;
mod streams;
mod subscription;
mod throttle;
mod upgrade;
mod work;
mod yielding;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use warren_core::command::{Administration, Entry};
use warren_core::effect::Change;
use warren_core::spec::User;
use warren_core::{Access, Error, ErrorKind, GroupId, Machine, Name, NodeId};
use warren_raft::{GroupRef, Node, Stop};
use warren_store::Volume;

pub use alarms::Alarms;
pub use audit::{AuditRecord, RECENT_RECORDS};
pub use call_session::CallSession;
pub use cluster::{Build, NodeReport};
pub use getter::Getter;
pub use groups::{GroupReport, GroupState, MOST_GROUPS, Recovery, ReplicaReport, claim_entry};
pub use leases::{LeasedDelivery, PullSpec};
pub use login::{Credentials, Front, LinkRights, Login, Origin};
pub use metrics::{LinkMetrics, SessionMetrics};
pub use password::Hashing;
pub use publish::Incoming;
pub use publisher::{PreparedMessage, Publisher};
pub use session::{ChannelMetrics, Events, Session};
pub use streams::ReaderView;
pub use subscription::{Subscription, SubscriptionSpec, SubscriptionState};
pub use warren_identity as identity;
pub use warren_raft::{Flush, MemberView, Role};

use audit::Actor;
use epoch_handle::EpochHandle;
use groups::Groups;
use host::Host;
use memory::Memory;
use replica::{LocalReplica, MachineHost};

/// Warren's own release number.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How long a client waits for a node that is starting, or for a new leader, before it is sent elsewhere.
const CLIENT_WAIT: Duration = Duration::from_secs(3);

/// A node's settings for the broker.
pub struct Config {
    /// Used only if this node gets to bootstrap the cluster's state.
    pub administrator: User,
    pub cluster_name: Name,
    /// The name by which the node introduces itself to AMQP clients. Some refuse any but `RabbitMQ`.
    pub product: Name,
    /// For passwords that are set through this node.
    pub hashing: Hashing,
    /// Whose tokens are logins.
    pub issuers: identity::Issuers,
    /// Whether the common name in a client's certificate logs it in as that user.
    pub certificate_login: bool,
    pub max_message_bytes: u64,
    /// Where this node is. A group's replicas are spread over zones. Empty means none.
    pub zone: Name,
    /// The replicas of a new virtual host that asks for no number. `None` is one on every node.
    pub replicas: Option<u32>,
    /// How many data groups there may be with one number of replicas. `None` leaves it to the number of nodes.
    pub groups: Option<usize>,
    /// The node's budget of memory.
    pub memory: Arc<Memory>,
    /// Imported before the node takes clients, with where they are from.
    pub definitions: Option<(String, admin::Import)>,
    /// How long every member runs a newer build before the cluster switches to its version unasked.
    pub finish_upgrade_after: Duration,
    pub doctor: doctor::Config,
    /// Where the machines' tasks run. With threads of their own there, no heartbeat waits for an entry or a query.
    pub machine_runtime: tokio::runtime::Handle,
}

/// One node of the broker. It serves clients only while it has an epoch, which takes a majority.
pub struct Broker {
    config: Config,
    host: Arc<Host>,
    node: Arc<Node>,
    catalog: Arc<LocalReplica>,
    groups: Groups,
    /// This process has had an epoch in the catalog.
    is_warm: AtomicBool,
    /// The alarms of this node and of every live voter.
    alarms: watch::Sender<Alarms>,
    /// Those of them that have one.
    alarmed_nodes: Mutex<Vec<(NodeId, Alarms)>>,
    /// The definitions are imported.
    prepared: watch::Sender<bool>,
    stopping: watch::Sender<bool>,
    /// Held while an import is sent.
    importing: tokio::sync::Mutex<()>,

    passwords: password::Checker,
    throttle: throttle::Throttle,
    seats: seats::SeatCounts,
    links: links::Board,
    readers: streams::ReaderBoard,
    churn: Arc<doctor::ChurnBoard>,
    cluster_watch: doctor::ClusterWatch,
    clients: client_board::ClientBoard,
}

fn unavailable(cause: &str) -> Error {
    ErrorKind::Unavailable.because(cause)
}

impl Broker {
    /// The caller must then serve [`Self::node`]'s peers, and [`Self::run`] it.
    pub async fn start(
        config: Config,
        replication: warren_raft::Config,
        volume: Arc<dyn Volume>,
    ) -> Result<Arc<Self>, Stop> {
        let host = Arc::new(Host::new(volume.identity().node, replication.peers.newest, config.zone.clone()));
        let machine = MachineHost::of_catalog(&host, &config);
        let node = Node::start(replication, volume, machine.clone()).await?;
        let broker = Arc::new(Self {
            catalog: LocalReplica::new(node.catalog().clone(), machine),
            groups: Groups::default(),
            is_warm: AtomicBool::new(false),
            alarmed_nodes: Mutex::default(),
            prepared: watch::Sender::new(config.definitions.is_none()),
            config,
            host,
            node,
            alarms: Default::default(),
            stopping: Default::default(),
            importing: Default::default(),

            passwords: Default::default(),
            throttle: Default::default(),
            seats: Default::default(),
            links: Default::default(),
            readers: Default::default(),
            churn: Default::default(),
            cluster_watch: Default::default(),
            clients: Default::default(),
        });
        broker.node.set_service(Arc::<Self>::downgrade(&broker));
        if let Err(stop) = broker.start_stored_replicas().await {
            broker.node.abandon().await;
            return Err(stop);
        }
        Ok(broker)
    }

    /// Does the node's own work, until it cannot go on.
    pub async fn run(self: &Arc<Self>) -> Stop {
        tokio::select! {
            biased;
            never = self.hold_epoch() => match never {},
            never = self.tick_when_due(&self.catalog) => match never {},
            never = self.expire_dead_nodes(&self.catalog) => match never {},
            never = self.watch_cluster() => match never {},
            never = self.switch_in_time() => match never {},
            never = self.publish_events() => match never {},
            never = self.config.issuers.keep_keys_fresh() => match never {},
            () = self.catalog.machine.task.failure() => Stop::Failed("the machine has panicked".into()),
            stop = self.import_definitions() => stop,
            stop = self.node.run() => stop,
            stop = self.run_groups() => stop,
        }
    }

    pub fn node_id(&self) -> NodeId {
        self.host.node
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// The name by which the node introduces itself to AMQP clients.
    pub fn product(&self) -> &Name {
        &self.config.product
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.config.max_message_bytes
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.config.memory
    }

    /// The most steps of work in any entry that this process has applied since the switch to version 2.
    pub fn largest_entry_steps(&self) -> u64 {
        let steps = |replica: Arc<LocalReplica>| replica.published().largest_entry_steps.load(Ordering::Relaxed);
        self.local_replicas().into_iter().map(steps).max().unwrap_or(0)
    }

    /// The cluster's time. The machine's own stands still between entries.
    pub fn now_ms(&self) -> u64 {
        self.catalog.group().now_ms()
    }

    /// Whether the node accepts clients, and its replicas have caught up since it started. Another node may then stop.
    pub fn is_ready(&self) -> bool {
        self.is_serving() && self.has_caught_up_in_groups()
    }

    /// Whether the node votes in the catalog, has caught up and has an epoch there, and accepts clients.
    pub(crate) fn is_serving(&self) -> bool {
        self.epoch_handle().is_ok()
    }

    fn epoch_handle(&self) -> Result<Arc<EpochHandle>, Error> {
        if *self.stopping.borrow() {
            return Err(unavailable("this node is shutting down"));
        }
        if !*self.prepared.borrow() {
            return Err(unavailable("this node has yet to import its definitions"));
        }
        self.host
            .published
            .epoch
            .borrow()
            .clone()
            .ok_or_else(|| unavailable("this node is not in touch with a majority"))
    }

    /// Asks the replica of the catalog as it is. That works without a majority, and may be behind. Nothing is
    /// authorised here, so it is for the broker itself and the simulator, and not for fronts.
    pub async fn query<T: Send + 'static>(&self, read: impl FnOnce(&Machine) -> T + Send + 'static) -> T {
        self.catalog.query(read).await
    }

    /// The same for this node's replica of any group, if it has one.
    pub async fn query_group<T: Send + 'static>(
        &self,
        group: GroupId,
        read: impl FnOnce(&Machine) -> T + Send + 'static,
    ) -> Option<T> {
        Some(self.local_replica(group)?.query(read).await)
    }

    /// The users and their permissions, as of the last entry that this node has applied.
    pub(crate) fn access(&self) -> Access {
        self.host.published.access.lock().clone()
    }

    /// `None` until this node has joined a cluster.
    pub fn cluster_name(&self) -> Option<Name> {
        self.host.published.access.lock().cluster_name().cloned()
    }

    /// Waits until [`Self::query`] shows everything that was done before this call, on any node.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let caught_up = async {
            if !*self.stopping.borrow() {
                self.prepared.subscribe().wait_for(|prepared| *prepared).await.ok();
                self.host.published.epoch.subscribe().wait_for(Option::is_some).await.ok();
                self.catalog.raft.read_barrier().await;
            }
        };
        let in_time = timeout(CLIENT_WAIT, caught_up).await;
        self.epoch_handle()?;
        in_time.map_err(|_| unavailable("the cluster has no leader"))
    }

    /// Makes a change in the catalog, and waits until the data groups have it too. The caller checks who may.
    pub(crate) async fn administer(&self, actor: &Actor, administration: Administration) -> Result<Change, Error> {
        let handle = self.epoch_handle()?;
        if self.version() < self.host.newest {
            self.switch_to(administration.needs()).await?;
        }
        if deferred::concerns_connections(&administration) {
            self.apply_deferred().await;
        }
        let before = self.placement();
        let change = handle.open_mailbox_for(actor).administer(administration, self.version()).await?;
        self.await_mirrors(&before).await?;
        Ok(change)
    }

    /// Changes a group's policies or connections. The caller checks who may.
    pub(crate) async fn administer_in(
        &self,
        actor: &Actor,
        group: GroupId,
        administration: Administration,
    ) -> Result<Change, Error> {
        if group == GroupId::CATALOG {
            return self.administer(actor, administration).await;
        }
        self.epoch_handle()?;
        self.epoch_in(group).await?.open_mailbox_for(actor).administer(administration, self.version()).await
    }

    /// Leaves the cluster as gently as it can within four seconds. [`Self::run`] must go on meanwhile.
    pub async fn shut_down(&self) {
        const STEP: Duration = Duration::from_millis(750);
        self.stopping.send_replace(true);
        let mut led = self.local_replicas();
        led.retain(|replica| replica.group().leader() == Some(self.node_id()));
        timeout(STEP, join_all(led.iter().map(|replica| replica.raft.transfer_leadership(None)))).await.ok();

        let own = self.host.published.epoch.borrow().clone().map(|handle| (GroupRef::CATALOG, handle));
        let gateways: Vec<_> = self.host.gateways.lock().values().cloned().collect();
        let held: Vec<_> =
            gateways.iter().filter_map(|gateway| Some((gateway.group, gateway.epoch()?))).chain(own).collect();
        timeout(2 * STEP, join_all(held.iter().map(|(_, handle)| handle.drain_clients()))).await.ok();
        let ends =
            held.iter().map(|(group, handle)| self.node.propose_to(*group, Entry::NodeDown(handle.epoch).encode()));
        timeout(STEP, join_all(ends)).await.ok();
        timeout(STEP, self.node.shut_down()).await.ok();
    }
}
