//! The nodes: starting, crashing and wiping them. Each start picks other settings, which must not change any result.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;
use warren_broker::memory::{Memory, MemoryPlan};
use warren_broker::{Broker, Credentials, Front, GroupState, Hashing, Login, Origin};
use warren_core::spec::{User, UserTag};
use warren_core::{Error, GroupId, Machine, NodeId, Version};
use warren_raft::{Peers, ScrubPace, Stop, Timeouts};

use crate::dice::pick;
use crate::disk::SimDisk;
use crate::network::{Listener, Network, Port};
use crate::platter::Platter;
use crate::upgrade::Upgrade;
use warren_kv::stored_version;

pub struct Process {
    pub broker: Arc<Broker>,
    pub disk: SimDisk,
    pub crashed: CancellationToken,
}

pub struct Node {
    pub platter: Arc<Mutex<Platter>>,
    pub process: Option<Process>,
    pub clock_offset_ms: Arc<AtomicU64>,
    /// The newest version that its build knows.
    pub newest: Version,
    /// When its disk last began to hang while the others went on.
    pub hung_at: Option<Instant>,
    /// It is being taken out of the cluster, and has not been started since.
    pub is_being_removed: bool,
}

/// The settings by which a cluster has data groups.
#[derive(Clone, Copy)]
pub struct Grouping {
    pub replicas: u32,
    pub groups: usize,
    /// A node picks one at each start, so that replicas keep moving.
    pub zones: &'static [&'static str],
}

pub struct Cluster {
    pub nodes: Mutex<BTreeMap<NodeId, Node>>,
    pub network: Arc<Mutex<Network>>,
    pub upgrade: Arc<Upgrade>,
    pub began: Instant,
    pub grouping: Option<Grouping>,
    /// The most steps that an entry took in any process that has ended.
    largest_past_entry_steps: AtomicU64,
    /// The replicas that processes have given up, counted as each ends.
    pub removed_replicas: AtomicU64,
}

pub const CLOCK_START_MS: u64 = 1_800_000_000_000;

pub async fn log_in(broker: &Broker) -> Result<Login, Error> {
    let origin = Origin { peer: ([127, 0, 0, 1], 1).into(), front: Front::Grpc };
    broker.log_in(&Credentials::Password { user: "guest".into(), password: "guest".into() }, origin).await
}

impl Cluster {
    pub fn new(size: u64, newest: Version, grouping: Option<Grouping>) -> Arc<Self> {
        let node = |id| Node {
            platter: Platter::blank(id, false),
            process: None,
            clock_offset_ms: Arc::new(CLOCK_START_MS.into()),
            newest,
            hung_at: None,
            is_being_removed: false,
        };
        let nodes = (1..=size).map(NodeId).map(|id| (id, node(id))).collect();
        Arc::new(Self {
            nodes: Mutex::new(nodes),
            network: Arc::default(),
            upgrade: Arc::default(),
            began: Instant::now(),
            grouping,
            largest_past_entry_steps: AtomicU64::new(0),
            removed_replicas: AtomicU64::new(0),
        })
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.lock().keys().copied().collect()
    }

    /// With what tells that its process has crashed.
    pub fn broker(&self, id: NodeId) -> Option<(Arc<Broker>, CancellationToken)> {
        self.nodes.lock()[&id].process.as_ref().map(|process| (process.broker.clone(), process.crashed.clone()))
    }

    pub fn all_ready(&self) -> bool {
        self.nodes.lock().values().all(|node| node.process.as_ref().is_some_and(|process| process.broker.is_ready()))
    }

    pub fn brokers(&self) -> Vec<Arc<Broker>> {
        self.ids().into_iter().filter_map(|id| Some(self.broker(id)?.0)).collect()
    }

    /// Whether every node is ready, and sees every group in one of these states.
    fn are_groups(&self, states: &[GroupState]) -> bool {
        let is_so =
            |broker: &Arc<Broker>| broker.group_reports().iter().skip(1).all(|group| states.contains(&group.state));
        self.all_ready() && self.brokers().iter().all(is_so)
    }

    /// Whether any one disk could be lost.
    pub fn is_whole(&self) -> bool {
        self.are_groups(&[GroupState::Ok, GroupState::Moving])
    }

    /// Whether it is whole, and nothing is being moved.
    pub fn is_settled(&self) -> bool {
        let has_leaving_node = |broker: &Arc<Broker>| broker.node_reports().iter().any(|node| node.is_leaving);
        self.are_groups(&[GroupState::Ok]) && !self.brokers().iter().any(has_leaving_node)
    }

    /// Asks the machine that holds a virtual host, on a node that has it.
    pub async fn query_vhost<T: Send + 'static>(
        &self,
        vhost: &str,
        read: impl FnOnce(&Machine) -> T + Send + 'static,
    ) -> Result<T, String> {
        let broker = self.broker(pick(&self.ids())).ok_or("a node is down")?.0;
        broker.catch_up().await.map_err(|error| error.to_string())?;
        let group = broker.group_of(vhost);
        let leader = self.leader_of(group).and_then(|node| self.broker(node)).ok_or("a group has no leader")?.0;
        leader.query_group(group, read).await.ok_or("a leader has no replica".into())
    }

    pub fn leader_of(&self, group: GroupId) -> Option<NodeId> {
        if group == GroupId::CATALOG {
            return self.leader();
        }
        let leads = |broker: &Arc<Broker>| {
            broker.group_reports().iter().any(|report| report.id == group && report.leader == Some(broker.node_id()))
        };
        self.brokers().into_iter().find(leads).map(|broker| broker.node_id())
    }

    /// The time from which no running node's disk hangs. It may lie ahead.
    pub fn disks_work_from(&self) -> Instant {
        let nodes = self.nodes.lock();
        let running = nodes.values().filter_map(|node| node.process.as_ref());
        running.map(|process| process.disk.hangs_until()).fold(self.began, Instant::max)
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.ids()
            .into_iter()
            .find(|id| self.broker(*id).is_some_and(|(broker, _)| broker.node().catalog().group().is_leading()))
    }

    /// The most steps that any entry has taken on any node, from version 2 on.
    pub fn largest_entry_steps(&self) -> u64 {
        let running = self.ids().into_iter().filter_map(|id| self.broker(id));
        let past = self.largest_past_entry_steps.load(Ordering::Relaxed);
        running.map(|(broker, _)| broker.largest_entry_steps()).fold(past, u64::max)
    }

    pub fn with_node<T>(&self, id: NodeId, change: impl FnOnce(&mut Node) -> T) -> T {
        change(self.nodes.lock().get_mut(&id).expect("the node exists"))
    }

    /// Does nothing to a node that runs, or whose data is too new for its build.
    pub async fn start(self: &Arc<Self>, id: NodeId) {
        self.try_start(id).await.unwrap_or_else(|stop| panic!("node {id} does not start: {stop}"));
    }

    pub async fn try_start(self: &Arc<Self>, id: NodeId) -> Result<(), Stop> {
        if self.broker(id).is_some() {
            return Ok(());
        }
        let (platter, offset_ms, newest) =
            self.with_node(id, |node| (node.platter.clone(), node.clock_offset_ms.clone(), node.newest));
        {
            let platter = platter.lock();
            assert!(
                platter.replicas.values().all(|stored| stored_version(&*stored.state) <= platter.version),
                "node {id} has data that is newer than it says"
            );
            if platter.version > newest {
                return Ok(());
            }
            if newest == Version::NEWEST {
                self.upgrade.note_new_build_on(platter.catalog().identity.raft_id);
            }
        }
        self.with_node(id, |node| node.is_being_removed = false);
        let disk = SimDisk::mount(platter.clone(), self.upgrade.clone());
        let (crashed, began) = (CancellationToken::new(), self.began);
        let transport = Arc::new(Port {
            network: self.network.clone(),
            node: id,
            crashed: crashed.clone(),
            upgrade: self.upgrade.clone(),
        });
        let replication = warren_raft::Config {
            peers: Peers {
                addresses: self.ids().into_iter().map(|id| (id, id.to_string())).collect(),
                transport,
                newest,
                timeouts: Timeouts::default(),
            },
            checkpoint_bytes: pick(&[2_000, 50_000, 32 << 20]),
            retention_bytes: pick(&[0, 0, 1 << 30]),
            move_bytes_per_second: pick(&[0, 50_000, 64 << 20]),
            scrub: ScrubPace { bytes_per_second: 1 << 20, pause: Duration::from_secs(10) },
            wall_clock: Arc::new(move || offset_ms.load(Ordering::Relaxed) + began.elapsed().as_millis() as u64),
        };
        let plan = MemoryPlan { unstored_bytes: pick(&[0, 5_000, 16 << 20]), ..MemoryPlan::within(1 << 30) };
        // With so little, feeds keep their entries packed.
        let plan = MemoryPlan { held_bytes: pick(&[20_000, plan.held_bytes, plan.held_bytes]), ..plan };
        let config = warren_broker::Config {
            administrator: User {
                name: "guest".into(),
                password: Some(Hashing::Sha256.hash("guest")),
                tags: vec![UserTag::Administrator.as_str().into()],
            },
            cluster_name: "simulated".into(),
            product: "Warren".into(),
            hashing: Hashing::Sha256,
            issuers: Default::default(),
            certificate_login: false,
            max_message_bytes: 1 << 20,
            zone: self.grouping.map_or("", |grouping| pick(grouping.zones)).into(),
            replicas: self.grouping.map(|grouping| grouping.replicas),
            groups: self.grouping.map(|grouping| grouping.groups),
            definitions: None,
            memory: Memory::new(plan, None),
            finish_upgrade_after: Duration::from_secs(pick(&[2, 3600, 3600, 3600, 3600, 3600])),
            doctor: Default::default(),
            machine_runtime: tokio::runtime::Handle::current(),
        };
        let span = tracing::info_span!("node", %id);
        let started = Broker::start(config, replication, Arc::new(disk.clone())).instrument(span.clone()).await;
        let broker = started?;
        self.network
            .lock()
            .listeners
            .insert(id, Listener { replica: broker.node().clone(), crashed: crashed.clone(), platter });
        self.with_node(id, |node| {
            node.process = Some(Process { broker: broker.clone(), disk, crashed: crashed.clone() })
        });
        let cluster = self.clone();
        let run = async move {
            let stop = tokio::select! {
                biased;
                () = crashed.cancelled() => None,
                stop = broker.run() => Some(stop),
            };
            match stop {
                None => {}
                Some(Stop::Removed) => cluster.wipe(id, true),
                // It was rolled back just as the cluster switched.
                Some(Stop::Failed(cause)) if newest < Version::NEWEST && cause.contains("upgrade Warren") => {
                    cluster.crash(id)
                }
                // Raft is stopped on purpose at the end of a shutdown.
                Some(Stop::Failed(cause)) => assert!(cause.contains("stopped"), "node {id} has failed: {cause}"),
                Some(Stop::Damaged(cause) | Stop::Disputed(cause)) => panic!("node {id} has given up: {cause}"),
            }
            broker.node().abandon().await;
        };
        tokio::spawn(run.instrument(span));
        Ok(())
    }

    /// Does nothing to a node that is down.
    pub fn with_disk(&self, id: NodeId, change: impl FnOnce(&SimDisk)) {
        self.with_node(id, |node| node.process.as_ref().map(|process| change(&process.disk)));
    }

    pub async fn start_all(self: &Arc<Self>) {
        for id in self.ids() {
            self.start(id).await;
        }
    }

    /// As in a power cut.
    pub fn crash(&self, id: NodeId) {
        self.network.lock().listeners.remove(&id);
        if let Some(process) = self.with_node(id, |node| node.process.take()) {
            self.largest_past_entry_steps.fetch_max(process.broker.largest_entry_steps(), Ordering::Relaxed);
            self.removed_replicas.fetch_add(process.disk.removed_replicas(), Ordering::Relaxed);
            process.crashed.cancel();
            process.disk.crash();
        }
    }

    pub async fn shut_down(&self, id: NodeId) {
        if let Some((broker, _)) = self.broker(id) {
            broker.shut_down().await;
        }
        self.crash(id);
    }

    pub fn wipe(&self, id: NodeId, knows_of_cluster: bool) {
        self.crash(id);
        self.with_node(id, |node| node.platter = Platter::blank(id, knows_of_cluster));
    }
}
