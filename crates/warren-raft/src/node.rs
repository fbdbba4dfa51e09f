//! A node of the cluster: its disk, its replicas, and what it knows of its peers.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};
use warren_ids::{GroupId, NodeId};
use warren_store::{Disk, Identity, StateDisk, Volume};

use crate::clock::WallClock;
use crate::rescue::Survivor;
use crate::{Application, CallError, GroupRef, Peers, Replica, ScrubPace, ScrubReport, Service, Status, Timeouts};

/// The pause before a call to the leader is tried again.
pub(crate) const RETRY: Duration = Duration::from_millis(10);

/// A node's settings for replication.
pub struct Config {
    pub peers: Peers,
    /// The state is synced, and the log purged, each time that it has grown by this much.
    pub checkpoint_bytes: u64,
    /// The most log that is kept for a member that lags. Past that, it gets a snapshot. A node's groups share it.
    pub retention_bytes: u64,
    /// How fast a node takes in the snapshots for new replicas of data groups. Zero is no limit.
    pub move_bytes_per_second: u64,
    pub scrub: ScrubPace,
    pub wall_clock: WallClock,
}

/// Why a node cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    /// The node may set its data aside, and join as a new member.
    #[error("this node's data is of a member that was removed from the cluster")]
    Removed,
    /// The data is not as it was written. The node may get a new copy from the others.
    #[error("{0}")]
    Damaged(String),
    /// The data is whole, but disagrees with the cluster's. It may be the only good copy, and must be kept.
    #[error("{0}")]
    Disputed(String),
    #[error("{0}")]
    Failed(String),
}

impl Stop {
    pub(crate) fn from_cause(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// Why a change to the cluster's members, leader or version has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    /// The change was not made, for a reason that trying again will not remove. The text comes from the leader.
    #[error("{0}")]
    Refused(String),
    /// No answer has come. The change may have been made, and may be tried again.
    #[error(transparent)]
    Unconfirmed(#[from] CallError),
}

/// What a node's replicas have in common.
pub(crate) struct NodeShared {
    pub config: Arc<Config>,
    /// The other nodes in the settings or the catalog's membership.
    pub addresses: Mutex<BTreeMap<NodeId, String>>,
    /// Makes the peer monitor poll the other nodes now.
    pub hurry: Notify,
    /// When the peer monitor last had evidence that each node's process had ended.
    pub gone_at: watch::Sender<BTreeMap<NodeId, Instant>>,
    pub scrubbed: Mutex<ScrubReport>,
    /// Held while a new replica of a data group gets its snapshot.
    pub moving_in: tokio::sync::Mutex<()>,
    /// With that of the catalog.
    pub replica_count: AtomicU64,
    /// Counts the times that all replicas were to make a checkpoint together.
    pub checkpoint_round: AtomicU64,
    began: Instant,
}

impl NodeShared {
    pub fn address_of(&self, node: NodeId) -> Option<String> {
        self.addresses.lock().get(&node).cloned()
    }

    /// See [`Node::beat`].
    pub async fn beat(&self, period: Duration) -> Duration {
        let periods = self.began.elapsed().as_nanos() / period.as_nanos() + 1;
        let due = self.began + Duration::from_nanos((periods * period.as_nanos()) as u64);
        sleep_until(due).await;
        due.elapsed()
    }
}

/// This process as a member of the cluster. It monitors the other nodes, and holds its [`Replica`]s.
pub struct Node {
    pub(crate) shared: Arc<NodeShared>,
    pub(crate) catalog: Arc<Replica>,
    volume: Arc<dyn Volume>,
    data_replicas: Mutex<BTreeMap<GroupId, Arc<Replica>>>,
    /// The replicas of data groups that each other node has just reported.
    pub(crate) sightings: Mutex<BTreeMap<NodeId, BTreeMap<GroupId, Arc<Status>>>>,
    pub(crate) service: OnceLock<Weak<dyn Service>>,
    pub(crate) refusal_logged_at: Mutex<Option<Instant>>,
}

impl Node {
    /// Starts the replica of the catalog. The caller must then start those [on the disk](Self::take_stored_replicas),
    /// [`Self::serve`] the peers, and [`Self::run`] the rest.
    pub async fn start(
        config: Config,
        volume: Arc<dyn Volume>,
        application: Arc<dyn Application>,
    ) -> Result<Arc<Self>, Stop> {
        let shared = Arc::new(NodeShared {
            config: Arc::new(config),
            addresses: Mutex::default(),
            hurry: Notify::new(),
            gone_at: Default::default(),
            scrubbed: Mutex::default(),
            moving_in: Default::default(),
            replica_count: AtomicU64::new(1),
            checkpoint_round: AtomicU64::new(0),
            began: Instant::now(),
        });
        let state = volume.take_state();
        let catalog = Replica::start(GroupId::CATALOG, shared.clone(), volume.clone(), state, application).await?;
        *shared.addresses.lock() = catalog.other_nodes();
        Ok(Arc::new(Self {
            shared,
            catalog,
            volume,
            data_replicas: Mutex::default(),
            sightings: Mutex::default(),
            service: OnceLock::new(),
            refusal_logged_at: Mutex::default(),
        }))
    }

    /// Does the work of the node and of its replica of the catalog, until it cannot go on.
    pub async fn run(&self) -> Stop {
        tokio::select! {
            biased;
            stop = self.catalog.run() => stop,
            stop = self.catalog.join_or_bootstrap() => stop,
            stop = self.watch_peers() => stop,
            stop = self.scrub() => stop,
            never = self.reclaim_logs() => match never {},
            never = self.call_checkpoints() => match never {},
        }
    }

    pub fn catalog(&self) -> &Arc<Replica> {
        &self.catalog
    }

    pub fn timeouts(&self) -> Timeouts {
        self.catalog.timeouts()
    }

    pub fn identity(&self) -> Identity {
        self.catalog.identity()
    }

    /// Sleeps until the next whole multiple of `period`, and returns how late it has woken. All that polls does so on
    /// this beat, so an idle node wakes no more often for having many groups.
    pub async fn beat(&self, period: Duration) -> Duration {
        self.shared.beat(period).await
    }

    /// Has the peer monitor ask the other nodes now.
    pub fn hurry_monitor(&self) {
        self.shared.hurry.notify_waiters();
    }

    pub(crate) fn replica(&self, group: GroupId) -> Option<Arc<Replica>> {
        match group {
            GroupId::CATALOG => Some(self.catalog.clone()),
            data => self.data_replicas.lock().get(&data).cloned(),
        }
    }

    pub(crate) fn data_replicas(&self) -> Vec<Arc<Replica>> {
        self.data_replicas.lock().values().cloned().collect()
    }

    /// With that of the catalog first.
    pub(crate) fn replicas(&self) -> Vec<Arc<Replica>> {
        std::iter::once(self.catalog.clone()).chain(self.data_replicas()).collect()
    }

    fn change_replicas(&self, change: impl FnOnce(&mut BTreeMap<GroupId, Arc<Replica>>)) {
        let mut replicas = self.data_replicas.lock();
        change(&mut replicas);
        self.shared.replica_count.store(1 + replicas.len() as u64, Ordering::Relaxed);
    }

    /// The replicas of data groups that the disk had at the start. They can be taken once.
    pub fn take_stored_replicas(&self) -> Vec<(GroupId, Arc<dyn Disk>)> {
        self.volume.take_groups()
    }

    /// Makes the disk for an empty replica.
    pub async fn make_replica(&self, group: GroupRef, raft_id: u64) -> Arc<dyn Disk> {
        self.volume.add_group(group.id, raft_id, group.incarnation).await
    }

    /// Starts a replica of a data group. The caller must [run](Replica::run) it.
    pub async fn start_replica(
        &self,
        group: GroupId,
        disk: Arc<dyn Disk>,
        application: Arc<dyn Application>,
    ) -> Result<Arc<Replica>, Stop> {
        let state = disk.take_state();
        self.start_with_state(group, disk, state, application).await
    }

    async fn start_with_state(
        &self,
        group: GroupId,
        disk: Arc<dyn Disk>,
        state: Arc<dyn StateDisk>,
        application: Arc<dyn Application>,
    ) -> Result<Arc<Replica>, Stop> {
        let replica = Replica::start(group, self.shared.clone(), disk, state, application).await?;
        self.change_replicas(|replicas| drop(replicas.insert(group, replica.clone())));
        self.hurry_monitor();
        Ok(replica)
    }

    /// Stops a replica that is no longer run, and returns its state.
    async fn stop_replica(&self, replica: &Replica) -> Arc<dyn StateDisk> {
        self.change_replicas(|replicas| drop(replicas.remove(&replica.id)));
        replica.group.close().await
    }

    /// Deletes a replica that the other members have replaced. It must no longer be run.
    pub async fn delete_replica(&self, replica: &Replica) {
        self.stop_replica(replica).await;
        self.volume.remove_group(replica.id).await;
    }

    /// Gives up a replica that may have what no other has, and keeps a copy of it. It must no longer be run.
    pub async fn set_replica_aside(&self, replica: &Replica) {
        replica.group.checkpoint().await;
        self.volume.copy_group_aside(replica.id, &*self.stop_replica(replica).await).await;
        self.volume.remove_group(replica.id).await;
    }

    /// Makes a replica the only member of a new incarnation of its group. It must no longer be run.
    pub async fn recover_replica(
        &self,
        replica: &Replica,
        incarnation: u64,
        application: Arc<dyn Application>,
    ) -> Result<Arc<Replica>, Stop> {
        replica.group.checkpoint().await;
        let state = self.stop_replica(replica).await;
        let survivor = Survivor::with_state(replica.disk.clone(), state.clone()).await.map_err(Stop::from_cause)?;
        survivor.refound_group(incarnation).await.map_err(Stop::from_cause)?;
        self.start_with_state(replica.id, replica.disk.clone(), state, application).await
    }

    /// Stops Raft in every group, after saving what the next start would otherwise replay.
    pub async fn shut_down(&self) {
        join_all(self.replicas().iter().map(|replica| replica.group.shut_down())).await;
    }

    /// Stops Raft in every group at once.
    pub async fn abandon(&self) {
        join_all(self.replicas().iter().map(|replica| replica.group.abandon())).await;
    }
}
