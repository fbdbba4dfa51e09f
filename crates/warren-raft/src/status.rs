//! What replicas tell each other through the peer monitor, and what one makes of the others' reports.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use openraft::LogIdOptionExt;
use tokio::time::Instant;
use warren_format::{Version, convert, peer};
use warren_ids::NodeId;
use warren_store::Identity;

use crate::forms::RaftValue;
use crate::group::CAUGHT_UP_ENTRIES;
use crate::types::{LogId, Member, RaftId};
use crate::{CallError, Replica, SyncWaits};

/// What a node reports about one of its replicas. That of the catalog also stands for the node itself.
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
    /// The voters in its committed or its latest membership, by Raft id. Only a replica of a data group tells them.
    pub voters: BTreeMap<u64, NodeId>,
    /// The most that this node knew any replica of the group to have applied when it asked. Its own status has none.
    pub(crate) furthest_when_asked: Option<u64>,
}

convert! {
    struct Status as peer::Status {
        identity, empty, leading, cannot_call, term, logged, applied, log_bytes, members, digest, note;
        derived version, newest, health, voters, furthest_when_asked
    }
}

impl Status {
    /// The term and the index of its last entry on the disk. Of several replicas, that with the highest has most.
    pub fn last_synced(&self) -> Option<(u64, u64)> {
        self.health.as_ref()?.synced.as_ref().map(|last| (last.leader.term, last.index))
    }

    /// The entries by which a replica that answers is behind, if the most that any has applied by now is `furthest`.
    ///
    /// An answer is older than this node's own status, so it is held only against what was known before it was given.
    /// A leader has every entry, and so is never behind.
    pub fn lag(&self, furthest: u64) -> u64 {
        let known = self.furthest_when_asked.map_or(furthest, |known| known.min(furthest));
        if self.leading { 0 } else { known.saturating_sub(self.applied) }
    }

    /// Whether it lacks next to nothing of what another replica has applied.
    pub fn keeps_up_with(&self, other: &Self) -> bool {
        self.applied > 0 && self.applied + CAUGHT_UP_ENTRIES >= other.applied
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
    /// How many entries this node had applied at that question.
    own_applied: u64,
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

impl Replica {
    /// Returns this replica's own status, as the node reports it to its peers.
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
                // The leader's node may have answered just before it made its replica.
                let failure = self.statuses.lock().get(leader).and_then(|peer_status| peer_status.failure.clone());
                failure.is_some_and(|(_, error)| error != CallError::NoReplica)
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
            voters: if self.is_catalog() { BTreeMap::new() } else { self.group.possible_voters() },
            furthest_when_asked: None,
        }
    }

    /// How many entries of the log it has applied.
    pub fn applied(&self) -> u64 {
        self.group.metrics(|metrics| metrics.last_applied.next_index())
    }

    /// How its log's writes have lately waited for the disk.
    pub fn sync_waits(&self) -> SyncWaits {
        self.group.log.sync_waits()
    }

    fn health(&self, members: &BTreeSet<RaftId>) -> peer::Health {
        let witnessed =
            members.iter().filter_map(|id| Some((*id, self.group.network.elections.witnessed(*id)?.to_form())));
        peer::Health {
            synced: self.group.log.synced().to_form(),
            witnessed: witnessed.collect(),
            follows: self.group.follows(),
            delay_ms: self.delay().as_millis() as u64,
            is_damaged: self.shared.scrubbed.lock().found_damage,
            lacks_catalog: self.lacks_catalog(),
        }
    }

    /// How long this node's disk, processor or state machine has lately kept work waiting.
    pub fn delay(&self) -> Duration {
        *self.delay.lock()
    }

    /// Returns what the peer monitor last learnt about a node. For this node itself, the status is always current.
    pub fn peer_status(&self, node: NodeId) -> PeerStatus {
        if node == self.identity().node {
            return PeerStatus { status: Some((Instant::now(), self.status())), ..PeerStatus::default() };
        }
        self.statuses.lock().get(&node).cloned().unwrap_or_default()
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
                address: self.group.network.address_of(member),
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
        let status = self.config.peers.status(&self.group.network.address_of(member)).await.ok()?;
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

    /// Takes in what another node has said of its replica, or why it has said nothing.
    pub(crate) fn observe(&self, node: NodeId, asked_at: Instant, answer: Result<Status, CallError>) {
        let applied = self.applied();
        let before = self.statuses.lock().get(&node).map_or(0, |known| known.own_applied);
        if let Ok(status) = &answer {
            let keeps_up = applied >= status.applied || applied > before;
            if status.leading && status.members.contains(&self.identity().raft_id) && keeps_up {
                self.group.contact.mark_in_step(asked_at);
            }
            self.compare_disks(status);
        }
        self.record(node, asked_at, answer, applied);
    }

    pub(crate) fn forget(&self, node: NodeId) {
        self.statuses.lock().remove(&node);
    }

    /// Lets the replica take part once every node that may be its witness has been asked. An empty replica knows no
    /// members, so for it those are `possible_members`.
    pub(crate) fn check_witnesses_asked(&self, possible_members: &[NodeId]) {
        let mut nodes = self.group.member_nodes();
        if nodes.is_empty() {
            nodes.extend(possible_members);
        }
        let (me, statuses) = (self.identity().node, self.statuses.lock());
        if nodes.iter().all(|node| *node == me || statuses.contains_key(node)) {
            self.group.network.elections.mark_witnesses_asked();
        }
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

    fn record(&self, node: NodeId, asked_at: Instant, answer: Result<Status, CallError>, own_applied: u64) {
        let mut statuses = self.statuses.lock();
        let peer_status = statuses.entry(node).or_default();
        peer_status.own_applied = own_applied;
        match answer {
            Ok(status) => {
                if self.is_catalog() && peer_status.current().is_none() {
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
                    tracing::error!(%node, group = %self.id, "peer's results differ from this node's");
                }
                peer_status.differs = differs;
                (peer_status.status, peer_status.failure) = (Some((asked_at, status)), None);
            }
            Err(error) => {
                if self.is_catalog() && peer_status.failure.as_ref().is_none_or(|(_, known)| *known != error) {
                    tracing::warn!(%node, %error, "peer is unreachable");
                }
                (peer_status.failure, peer_status.differs) = (Some((asked_at, error)), false);
            }
        }
    }

    /// Whether this node's results differ from the majority's. Such a node must not serve. But the majority may be the
    /// side that is wrong, so it keeps its data.
    pub(crate) fn is_outvoted(&self) -> bool {
        if !self.statuses.lock().values().any(|peer_status| peer_status.differs) {
            return false;
        }
        let voters = self.voters();
        2 * voters.iter().filter(|voter| voter.peer_status.differs).count() > voters.len()
    }
}
