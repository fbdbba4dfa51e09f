//! For when a majority is gone for good: making a new cluster of one from what is left.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::vote::RaftLeaderId;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};
use warren_format::Version;
use warren_ids::NodeId;
use warren_store::{Disk, Identity, LogMeta, StateDisk};

use crate::moves::data_member;
use crate::random;
use crate::storage::{Applied, Log, check_version};
use crate::types::{Entry, LogId, Member, Stamped, Vote};

/// Whether a replica has ever had an entry or a snapshot.
pub fn has_data(disk: &dyn Disk) -> bool {
    disk.log().last_entry().is_some() || disk.log().note(LogMeta::Purged).is_some()
}

/// The disk of a stopped node, from which a cluster that has lost its majority can be recovered.
pub struct Survivor {
    disk: Arc<dyn Disk>,
    log: Log,
    applied: Option<LogId>,
    /// The other nodes of its cluster, as of its last checkpoint or its log.
    pub other_nodes: BTreeSet<NodeId>,
    /// How many entries it has. Of several survivors, the one with the highest term and then the most has most.
    pub entries: u64,
    pub term: u64,
    /// The stamp of its last entry, if that is still in its log.
    pub last_entry_at_ms: Option<u64>,
}

impl Survivor {
    pub async fn open(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let state = disk.take_state();
        check_version("the data", &*state, Version::NEWEST)?;
        Self::with_state(disk, state).await
    }

    pub(crate) async fn with_state(disk: Arc<dyn Disk>, state: Arc<dyn StateDisk>) -> io::Result<Self> {
        let (mut log, applied) = (Log::open(disk.clone())?, Applied::read(&*state)?);
        log.verify().await.map_err(|cause| io::Error::other(format!("the data is damaged: {cause}")))?;
        let last = log.last().max(applied.log_id).ok_or_else(|| io::Error::other("this node has no data"))?;
        let mut other_nodes: BTreeSet<_> = applied.membership.nodes().map(|(_, member)| member.node).collect();
        let (mut next, mut last_entry_at_ms) = (log.purged().next_index(), None);
        while next < log.last().next_index() {
            let entries = log.limited_get_log_entries(next, u64::MAX).await?;
            next = entries.last().map_or(u64::MAX, |entry| entry.log_id.index + 1);
            for entry in entries {
                match entry.payload {
                    EntryPayload::Normal(stamped) => last_entry_at_ms = Some(stamped.at_ms),
                    EntryPayload::Membership(members) => {
                        other_nodes = members.nodes().map(|(_, member)| member.node).collect()
                    }
                    EntryPayload::Blank => {}
                }
            }
        }
        other_nodes.remove(&disk.identity().node);
        Ok(Self {
            disk,
            log,
            applied: applied.log_id,
            other_nodes,
            entries: last.index + 1,
            term: last.leader_id.term,
            last_entry_at_ms,
        })
    }

    /// Makes the node the only member of a new cluster, which commits its whole log at its next start.
    /// It then also commits `entries`.
    pub async fn refound(self, address: String, entries: Vec<Bytes>) -> io::Result<()> {
        let identity = Identity { cluster: Some(random()), raft_id: random(), ..self.disk.identity() };
        self.stand_alone(identity, Member { node: identity.node, address }, entries).await
    }

    /// The same for a replica of a data group. It keeps its Raft id, by which the catalog names it until it is done.
    pub(crate) async fn refound_group(self, incarnation: u64) -> io::Result<()> {
        let identity = Identity { cluster: Some(incarnation), ..self.disk.identity() };
        self.stand_alone(identity, data_member(identity.node), Vec::new()).await
    }

    async fn stand_alone(mut self, identity: Identity, member: Member, entries: Vec<Bytes>) -> io::Result<()> {
        // First, so that no member of the old cluster ever takes this node's word again.
        self.disk.set_identity(identity);
        if let Some(applied) = self.applied.filter(|applied| self.log.last().next_index() <= applied.index) {
            self.log.purge(applied).await?;
        }
        let term = self.log.read_vote().await?.map_or(0, |vote| vote.leader_id.term).max(self.term) + 1;
        let vote = Vote::new(term, identity.raft_id);
        self.log.save_vote(&vote).await?;
        let member = std::collections::BTreeMap::from([(identity.raft_id, member)]);
        let members = openraft::Membership::new(vec![[identity.raft_id].into()], member).map_err(io::Error::other)?;
        let normal = entries.into_iter().map(|data| EntryPayload::Normal(Stamped { at_ms: 0, data }));
        let payloads = std::iter::once(EntryPayload::Membership(members)).chain(normal);
        let entry = |(index, payload)| Entry { log_id: LogId::new(vote.leader_id.to_committed(), index), payload };
        let entries: Vec<_> = (self.entries..).zip(payloads).map(entry).collect();
        self.log.blocking_append(entries).await.map_err(io::Error::other)
    }
}
