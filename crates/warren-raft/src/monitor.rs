//! The peer monitor: every node keeps asking every other for its status. That one exchange, which writes nothing, is
//! how nodes find a cluster, notice a dead peer, learn of alarms, know how much log to keep, and compare their results.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use openraft::LogIdOptionExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use warren_format::{Version, convert, peer};
use warren_ids::NodeId;
use warren_store::Identity;

use crate::forms::RaftValue;
use crate::types::{LogId, Member, RaftId};
use crate::{CallError, Node, Stop};

const INTERVAL: Duration = Duration::from_millis(200);
const OUTSIDER_INTERVAL: Duration = Duration::from_secs(5);

/// What a node reports about itself when a peer asks for its status.
#[derive(Clone, Debug)]
pub struct Status {
    pub identity: Identity,
    /// It has no log, and knows of no cluster that has one.
    pub empty: bool,
    /// It is the leader, and has lately heard from a majority.
    pub leading: bool,
    /// The leader that it follows, if its own calls to that one fail.
    pub(crate) cannot_call: Option<NodeId>,
    pub term: u64,
    /// How many entries it has on disk, and has applied.
    pub logged: u64,
    pub applied: u64,
    pub log_bytes: u64,
    /// Everyone in its committed or its latest membership.
    pub(crate) members: BTreeSet<RaftId>,
    /// An index, and the application's hash after that entry.
    pub(crate) digest: Option<(u64, u64)>,
    /// The encoded `NodeInfo`, from [`crate::Application::note`].
    pub note: Bytes,
    /// The version that it writes in, and the newest that its build knows. These come from its greeting.
    pub version: Version,
    pub newest: Version,
    /// The state of its disk and which leader it follows, also from its greeting. The first release sends none.
    pub(crate) health: Option<peer::Health>,
}

convert! {
    struct Status as peer::Status {
        identity, empty, leading, cannot_call, term, logged, applied, log_bytes, members, digest, note;
        derived version, newest, health
    }
}

/// What this node's peer monitor last learnt about another node.
#[derive(Clone, Debug, Default)]
pub struct PeerStatus {
    /// Its last answer, and when that was asked for.
    pub status: Option<(Instant, Status)>,
    /// Why the latest question had no answer, and when that was asked.
    pub failure: Option<(Instant, CallError)>,
    /// Its hash differs from ours.
    differs: bool,
}

impl PeerStatus {
    /// Its status, if it answered the latest question.
    pub fn current(&self) -> Option<&Status> {
        self.status.as_ref().filter(|_| self.failure.is_none()).map(|(_, status)| status)
    }
}

/// A member's role in the Raft group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Voter,
    /// It is catching up, and will then vote.
    Learner,
}

/// One member of the cluster as this node sees it: its address, its role and its last known status.
#[derive(Clone, Debug)]
pub struct MemberView {
    pub node: NodeId,
    pub raft_id: u64,
    pub address: String,
    pub role: Role,
    /// Only what this very member answered, not a successor at its address.
    pub peer_status: PeerStatus,
}

/// Holds the latest status of every other node, and this node's own delay.
#[derive(Default)]
pub(crate) struct PeerMonitor {
    statuses: Mutex<BTreeMap<NodeId, PeerStatus>>,
    /// How long this node's disk, processor or state machine has lately kept work waiting.
    delay: Mutex<Duration>,
    hurry: Notify,
}

impl PeerMonitor {
    /// Makes the peer monitor poll the other nodes now, without waiting for its interval.
    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }

    pub fn set_delay(&self, delay: Duration) {
        *self.delay.lock() = delay;
    }
}

impl Node {
    /// Returns this node's own status, as it reports it to its peers.
    pub fn status(&self) -> Status {
        let (term, applied, members) = self.group.metrics(|metrics| {
            let members = metrics.membership_config.nodes().chain(metrics.committed_membership_config.nodes());
            (metrics.current_term, metrics.last_applied.next_index(), BTreeSet::from_iter(members.map(|(id, _)| *id)))
        });
        let (identity, digest) = (self.identity(), self.group.state.digests.lock().back().copied());
        Status {
            health: Some(self.health(&members)),
            identity,
            empty: self.group.log.last().is_none() && !identity.rejoining,
            leading: self.group.is_leading(),
            cannot_call: self.group.leader().filter(|leader| {
                self.monitor.statuses.lock().get(leader).is_some_and(|peer_status| peer_status.failure.is_some())
            }),
            term,
            logged: self.group.log.synced().next_index(),
            applied,
            log_bytes: self.group.log.live_bytes(),
            members,
            digest,
            note: self.group.application.note(),
            version: self.version(),
            newest: self.config.peers.newest,
        }
    }

    fn health(&self, members: &BTreeSet<RaftId>) -> peer::Health {
        let witnessed =
            members.iter().filter_map(|id| Some((*id, self.group.network.elections.witnessed(*id)?.to_form())));
        peer::Health {
            synced: self.group.log.synced().to_form(),
            witnessed: witnessed.collect(),
            follows: self.group.follows(),
            delay_ms: self.delay().as_millis() as u64,
            is_damaged: self.scrub_report().found_damage,
        }
    }

    /// How long this node's disk, processor or state machine has lately kept work waiting.
    pub fn delay(&self) -> Duration {
        *self.monitor.delay.lock()
    }

    /// Returns what the peer monitor last learnt about a node. For this node itself, the status is always current.
    pub fn peer_status(&self, node: NodeId) -> PeerStatus {
        if node == self.identity().node {
            return PeerStatus { status: Some((Instant::now(), self.status())), ..PeerStatus::default() };
        }
        self.monitor.statuses.lock().get(&node).cloned().unwrap_or_default()
    }

    /// Returns every voter and learner in the latest membership, ordered by node number.
    pub fn members(&self) -> Vec<MemberView> {
        let (membership, leader) =
            self.group.metrics(|metrics| (metrics.membership_config.clone(), metrics.current_leader));
        let views = membership.nodes().map(|(id, member)| {
            let mut peer_status = self.peer_status(member.node);
            peer_status.status.take_if(|(_, status)| status.identity.raft_id != *id);
            let role = match membership.voter_ids().any(|voter| voter == *id) {
                true if leader == Some(*id) => Role::Leader,
                true => Role::Voter,
                false => Role::Learner,
            };
            MemberView {
                node: member.node,
                raft_id: *id,
                address: self.config.peers.address_of(member).into(),
                role,
                peer_status,
            }
        });
        let mut views: Vec<_> = views.collect();
        views.sort_by_key(|view| view.node);
        views
    }

    pub(crate) fn voters(&self) -> Vec<MemberView> {
        self.members().into_iter().filter(|member| member.role != Role::Learner).collect()
    }

    /// Asks one member now. `None` if it does not answer, or if a successor does at its address.
    async fn poll(&self, id: RaftId, member: &Member) -> Option<Status> {
        if id == self.identity().raft_id {
            return Some(self.status());
        }
        let status = self.config.peers.status(self.config.peers.address_of(member)).await.ok()?;
        (status.identity.raft_id == id).then_some(status)
    }

    /// Asks every voter and learner now.
    pub(crate) async fn poll_members(&self) -> Vec<(NodeId, Option<Status>)> {
        let membership = self.group.metrics(|metrics| metrics.membership_config.clone());
        join_all(membership.nodes().map(async |(id, member)| (member.node, self.poll(*id, member).await))).await
    }

    /// Asks every voter now. Returns the answers, if a majority gave one.
    pub async fn poll_voters(&self) -> Option<Vec<Status>> {
        let membership = self.group.metrics(|metrics| metrics.membership_config.clone());
        let answers =
            join_all(membership.voter_ids().map(async |id| self.poll(id, membership.get_node(&id)?).await)).await;
        let (voters, statuses) = (answers.len(), answers.into_iter().flatten().collect::<Vec<_>>());
        (2 * statuses.len() > voters).then_some(statuses)
    }

    /// Whether a node is only in the settings, while this one votes in a cluster that works without it. Such a node
    /// may not exist at all, as when the settings leave room to grow.
    fn is_outsider(&self, node: NodeId) -> bool {
        let is_member =
            self.group.metrics(|metrics| metrics.membership_config.nodes().any(|(_, member)| member.node == node));
        // After a long time without a leader, the members that a node knows may no longer be the cluster.
        let is_in_step = self.group.in_step_at().is_some_and(|at| at.elapsed() < self.timeouts().node);
        !is_member && self.group.is_settled_voter() && is_in_step
    }

    /// The other nodes in the settings or the membership.
    pub(crate) fn other_nodes(&self) -> BTreeMap<NodeId, String> {
        let membership = self.group.metrics(|metrics| metrics.membership_config.clone());
        let mut nodes: BTreeMap<_, _> =
            membership.nodes().map(|(_, member)| (member.node, member.address.clone())).collect();
        nodes.extend(self.config.peers.addresses.clone());
        nodes.remove(&self.identity().node);
        nodes
    }

    /// Polls the other nodes for their status. Returns only if this node's results differ from the majority's.
    pub(crate) async fn watch_peers(&self) -> Stop {
        let (mut watchers, mut watched) = (FuturesUnordered::new(), BTreeSet::new());
        let mut look_again = tokio::time::interval(INTERVAL);
        look_again.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(node) = watchers.next() => watched.retain(|other| *other != node),
                _ = look_again.tick() => {
                    let new = self.other_nodes().into_keys().filter(|node| watched.insert(*node));
                    watchers.extend(new.map(|node| self.watch(node)));
                    if self.is_outvoted() {
                        return Stop::Disputed("this replica's results differ from those of the majority".into());
                    }
                    self.check_witnesses_asked();
                }
            }
        }
    }

    /// Keeps polling one node. Returns its number once it is no longer of interest.
    async fn watch(&self, node: NodeId) -> NodeId {
        let mut applied = 0;
        while let Some(address) = self.other_nodes().remove(&node) {
            let asked_at = Instant::now();
            let answer = self.config.peers.status(&address).await;
            if answer.is_err() && self.is_outsider(node) {
                self.monitor.statuses.lock().remove(&node);
                while self.is_outsider(node) && asked_at.elapsed() < OUTSIDER_INTERVAL {
                    sleep(INTERVAL).await;
                }
                continue;
            }
            let answer = answer.and_then(|status| self.check_peer(node, status));
            let applied_before =
                std::mem::replace(&mut applied, self.group.metrics(|metrics| metrics.last_applied.next_index()));
            if let Ok(status) = &answer
                && status.leading
                && status.members.contains(&self.identity().raft_id)
                && (applied >= status.applied || applied > applied_before)
            {
                self.group.contact.mark_in_step(asked_at);
            }
            if let Ok(status) = &answer {
                self.compare_disks(status);
            }
            self.record(node, asked_at, answer);
            self.check_witnesses_asked();
            let pause = if self.group.leader().is_some() { INTERVAL } else { INTERVAL / 4 };
            timeout(pause, self.monitor.hurry.notified()).await.ok();
        }
        self.monitor.statuses.lock().remove(&node);
        node
    }

    /// Remembers how far the peer's disk is, and takes its word of how far this node's has been.
    fn compare_disks(&self, peer: &Status) {
        let (Some(health), elections) = (&peer.health, &self.group.network.elections) else { return };
        if peer.identity.cluster != self.identity().cluster {
            return;
        }
        if let Some(Ok(synced)) = health.synced.clone().map(LogId::from_form) {
            elections.witness(peer.identity.raft_id, synced);
        }
        let own = health.witnessed.iter().find(|(id, _)| *id == self.identity().raft_id);
        if let Some(Ok(synced)) = own.map(|(_, synced)| LogId::from_form(synced.clone())) {
            elections.hear_witness(synced);
        }
    }

    fn check_witnesses_asked(&self) {
        let (me, membership) = (self.identity().node, self.group.metrics(|metrics| metrics.membership_config.clone()));
        let statuses = self.monitor.statuses.lock();
        if membership.nodes().all(|(_, member)| member.node == me || statuses.contains_key(&member.node)) {
            self.group.network.elections.mark_witnesses_asked();
        }
    }

    fn check_peer(&self, node: NodeId, status: Status) -> Result<Status, CallError> {
        let ours = self.identity().cluster.filter(|_| self.group.log.last().is_some());
        if status.identity.node != node {
            return Err(CallError::from_cause(format!("node {} answers at its address", status.identity.node)));
        }
        if status.logged > 0 && ours.is_some_and(|ours| status.identity.cluster != Some(ours)) {
            return Err(CallError::from_cause(
                "it belongs to another cluster: empty the data directory of the one that should join",
            ));
        }
        self.check_peer_version(&status)?;
        Ok(status)
    }

    fn record(&self, node: NodeId, asked_at: Instant, answer: Result<Status, CallError>) {
        let mut statuses = self.monitor.statuses.lock();
        let peer_status = statuses.entry(node).or_default();
        match answer {
            Ok(status) => {
                if peer_status.current().is_none() {
                    tracing::info!(%node, "peer is reachable");
                }
                // A peer that is ahead can be compared with only by its answer before.
                let earlier = peer_status.status.as_ref().filter(|(_, earlier)| earlier.identity == status.identity);
                let claims = [status.digest, earlier.and_then(|(_, earlier)| earlier.digest)];
                let digests = self.group.state.digests.lock();
                let ours = |index| {
                    digests.binary_search_by_key(&index, |(index, _)| *index).ok().map(|found| digests[found].1)
                };
                let differs = claims
                    .into_iter()
                    .flatten()
                    .find_map(|(index, theirs)| Some(ours(index)? != theirs))
                    .unwrap_or(false);
                if differs && !peer_status.differs {
                    tracing::error!(%node, "peer's results differ from this node's");
                }
                peer_status.differs = differs;
                (peer_status.status, peer_status.failure) = (Some((asked_at, status)), None);
            }
            Err(error) => {
                if peer_status.failure.as_ref().is_none_or(|(_, known)| *known != error) {
                    tracing::warn!(%node, %error, "peer is unreachable");
                }
                (peer_status.failure, peer_status.differs) = (Some((asked_at, error)), false);
            }
        }
    }

    /// Whether this node's results differ from the majority's. Such a node must not serve. But the majority may be the
    /// side that is wrong, so it keeps its data.
    fn is_outvoted(&self) -> bool {
        if !self.monitor.statuses.lock().values().any(|peer_status| peer_status.differs) {
            return false;
        }
        let voters = self.voters();
        2 * voters.iter().filter(|voter| voter.peer_status.differs).count() > voters.len()
    }
}
