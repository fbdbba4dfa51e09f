//! A node's protocol-neutral API: logins, and typed operations that it has authorised.
//!
//! A front translates its protocol to an [`admin::Admin`], a [`Publisher`], a [`Subscription`] or, if its clients have
//! channels of their own, a [`Session`]. The broker joins the machine to Raft, and owns the node's epoch, alarms,
//! credit and metrics. It must not know any wire format.

pub mod admin;
mod admission;
mod alarms;
mod call_session;
mod cgroup;
mod cluster;
mod console_login;
mod definitions;
mod duties;
mod epoch_handle;
mod fair_queue;
mod getter;
mod host;
mod import;
mod leases;
mod login;
mod machine_task;
pub mod memory;
pub mod metrics;
pub mod names;
mod own_epoch;
mod password;
mod permissions;
mod publish;
mod publisher;
pub mod rabbitmq;
pub mod resources;
mod session;
mod subscription;
mod throttle;
mod upgrade;
mod yielding;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::spec::User;
use warren_core::{Access, Error, ErrorKind, Machine, Name, NodeId};
use warren_raft::{Node, Stop};
use warren_store::Disk;

pub use alarms::Alarms;
pub use call_session::CallSession;
pub use cluster::{Build, NodeReport};
pub use getter::Getter;
pub use leases::{LeasedDelivery, PullSpec};
pub use login::{Credentials, Login};
pub use password::Hashing;
pub use publish::Incoming;
pub use publisher::{PreparedMessage, Publisher};
pub use session::{ChannelMetrics, Events, Session};
pub use subscription::{Subscription, SubscriptionSpec, SubscriptionState};
pub use warren_raft::{Flush, MemberView, Role};

use epoch_handle::EpochHandle;
use host::Host;
use memory::Memory;

/// Warren's own release number.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How long a client waits for a node that is starting, or for a new leader, before it is sent elsewhere.
const CLIENT_WAIT: Duration = Duration::from_secs(3);

/// A node's settings for the broker.
pub struct Config {
    /// Used only if this node gets to bootstrap the cluster's state.
    pub administrator: User,
    pub cluster_name: Name,
    /// For passwords that are set through this node.
    pub hashing: Hashing,
    pub max_message_bytes: u64,
    /// The node's budget of memory.
    pub memory: Arc<Memory>,
    /// Imported before the node takes clients, with where they are from.
    pub definitions: Option<(String, admin::Import)>,
    /// How long every member runs a newer build before the cluster switches to its version unasked.
    pub finish_upgrade_after: Duration,
    /// Where the machine's task runs. With a thread of its own there, no heartbeat waits for an entry or a query.
    pub machine_runtime: tokio::runtime::Handle,
}

/// One node of the broker. It serves clients only while it has an epoch, which takes a majority.
pub struct Broker {
    config: Config,
    host: Arc<Host>,
    node: Arc<Node>,
    /// The alarms of this node and of every live voter.
    alarms: watch::Sender<Alarms>,
    /// The definitions are imported.
    prepared: watch::Sender<bool>,
    stopping: watch::Sender<bool>,
    /// Held while an import is sent.
    importing: tokio::sync::Mutex<()>,
    read_turns: admin::ReadTurns,
    passwords: password::Checker,
    throttle: throttle::Throttle,
}

fn unavailable(cause: &str) -> Error {
    ErrorKind::Unavailable.because(cause)
}

impl Broker {
    /// The caller must then serve [`Self::node`]'s peers, and [`Self::run`] it.
    pub async fn start(
        config: Config,
        replication: warren_raft::Config,
        disk: Arc<dyn Disk>,
    ) -> Result<Arc<Self>, Stop> {
        let host = Arc::new(Host::new(disk.identity().node, replication.peers.newest, &config));
        let node = Node::start(replication, disk, host.clone()).await?;
        Ok(Arc::new(Self {
            prepared: watch::Sender::new(config.definitions.is_none()),
            config,
            host,
            node,
            alarms: Default::default(),
            stopping: Default::default(),
            importing: Default::default(),
            read_turns: Default::default(),
            passwords: Default::default(),
            throttle: Default::default(),
        }))
    }

    /// Does the node's own work, until it cannot go on.
    pub async fn run(&self) -> Stop {
        tokio::select! {
            biased;
            never = self.hold_epoch() => match never {},
            never = self.tick_when_due() => match never {},
            never = self.expire_dead_nodes() => match never {},
            never = self.switch_in_time() => match never {},
            () = self.host.task.failure() => Stop::Failed("the machine has panicked".into()),
            stop = self.import_definitions() => stop,
            stop = self.node.run() => stop,
        }
    }

    pub fn node_id(&self) -> NodeId {
        self.host.node
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.config.max_message_bytes
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.config.memory
    }

    /// The most steps of work in any entry that this process has applied since the switch to version 2.
    pub fn largest_entry_steps(&self) -> u64 {
        self.host.published.largest_entry_steps.load(Ordering::Relaxed)
    }

    /// The cluster's time. The machine's own stands still between entries.
    pub fn now_ms(&self) -> u64 {
        self.node.group().now_ms()
    }

    /// Whether the node votes, has caught up, has an epoch and accepts clients.
    pub fn is_ready(&self) -> bool {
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

    /// Asks the local replica as it is. That works without a majority, and may be behind. Nothing is authorised here,
    /// so it is for the broker itself and the simulator, and not for fronts.
    pub async fn query<T: Send + 'static>(&self, read: impl FnOnce(&Machine) -> T + Send + 'static) -> T {
        self.host.task.query(read).await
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
                self.node.read_barrier().await;
            }
        };
        let in_time = timeout(CLIENT_WAIT, caught_up).await;
        self.epoch_handle()?;
        in_time.map_err(|_| unavailable("the cluster has no leader"))
    }

    /// Changes virtual hosts, users, permissions or policies. The caller checks who may.
    pub(crate) async fn administer(&self, administration: Administration) -> Result<Change, Error> {
        let handle = self.epoch_handle()?;
        if self.version() < self.host.newest {
            self.switch_to(administration.needs()).await?;
        }
        handle.open_mailbox().administer(administration, self.version()).await
    }

    /// Leaves the cluster as gently as it can within four seconds. [`Self::run`] must go on meanwhile.
    pub async fn shut_down(&self) {
        const STEP: Duration = Duration::from_millis(750);
        self.stopping.send_replace(true);
        if self.node.group().leader() == Some(self.node_id()) {
            timeout(STEP, self.node.transfer_leadership(None)).await.ok();
        }
        let handle = self.host.published.epoch.borrow().clone();
        if let Some(handle) = handle {
            timeout(2 * STEP, handle.drain_clients()).await.ok();
            timeout(STEP, self.end_epoch(handle.epoch)).await.ok();
        }
        timeout(STEP, self.node.group().shut_down()).await.ok();
    }
}
