//! For when a majority is gone for good: backups, and making a new cluster of one from what is left.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::vote::RaftLeaderId;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};
use warren_format::Version;
use warren_format::file::{backup_header, backup_version};
use warren_ids::NodeId;
use warren_store::{Disk, Identity, StateDisk};

use crate::peer::frames::{join_pieces, split_into_pieces};
use crate::storage::{Applied, Log, SnapshotData, check_version, stage, too_new};
use crate::types::{Entry, LogId, Member, Vote};
use crate::{CallError, Frames, Group, random};

/// The most that is read as a header. It is above any real one, and keeps a file of another kind from being read to its
/// end.
const HEADER_BYTES: u64 = 64;
/// The limit on a piece's size. It is above any real one, and keeps a damaged length from taking more memory.
const PIECE_BYTES: u32 = 256 << 20;

impl Group {
    /// Returns the parts of a backup file that holds this node's whole state, as it is now.
    pub async fn backup(&self) -> Result<Frames, CallError> {
        let snapshot = self.raft.get_snapshot().await.map_err(CallError::from_cause)?;
        let Some(SnapshotData::Outgoing(chunks)) = snapshot.map(|snapshot| snapshot.snapshot) else {
            return Err(CallError::from_cause("this node has no state yet"));
        };
        let sized = |piece: Bytes| stream::iter([Bytes::copy_from_slice(&(piece.len() as u32).to_be_bytes()), piece]);
        // Read after the snapshot was taken, so nothing in that is newer.
        let version = self.network.disk.version();
        Ok(stream::iter([backup_header(version).into()])
            .chain(split_into_pieces(chunks, version).flat_map(sized))
            .boxed())
    }
}

/// A backup file that this build can read.
pub struct Backup {
    version: Version,
    /// They end at the first that cannot be read, which [`join_pieces`] then reports.
    pieces: Frames,
}

impl Backup {
    /// Opens a backup, reading only its header.
    pub fn open(mut file: impl BufRead + Send + 'static) -> io::Result<Self> {
        let mut header = Vec::new();
        file.by_ref().take(HEADER_BYTES).read_until(b'\n', &mut header)?;
        let version = backup_version(&String::from_utf8_lossy(&header));
        let version = version.ok_or_else(|| io::Error::other("it is not a Warren backup"))?;
        if version > Version::NEWEST {
            return Err(too_new("the backup", version, Version::NEWEST));
        }
        let next = move || {
            let mut length = [0; 4];
            file.read_exact(&mut length).ok()?;
            let mut piece = vec![0; Some(u32::from_be_bytes(length)).filter(|length| *length <= PIECE_BYTES)? as usize];
            file.read_exact(&mut piece).ok().map(|()| Bytes::from(piece))
        };
        Ok(Self { version, pieces: stream::iter(std::iter::from_fn(next)).boxed() })
    }

    /// Fills an empty disk, as the only member of a new cluster. A damaged backup changes nothing.
    pub async fn restore(self, disk: Arc<dyn Disk>, address: String) -> io::Result<()> {
        if Log::open(disk.clone())?.last().is_some() {
            return Err(io::Error::other("the data directory is not empty"));
        }
        let state = stage(&*disk, join_pieces(self.pieces)).await.map_err(io::Error::other)?;
        disk.raise_version(check_version("the backup", &*state, Version::NEWEST)?.max(self.version));
        // If this is interrupted, the node must not start as if it were new.
        disk.set_identity(Identity { rejoining: true, ..disk.identity() });
        state.make_current().await;
        Survivor::with_state(disk, state).await?.refound(address).await
    }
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

    async fn with_state(disk: Arc<dyn Disk>, state: Arc<dyn StateDisk>) -> io::Result<Self> {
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
    pub async fn refound(mut self, address: String) -> io::Result<()> {
        // First, so that no member of the old cluster ever takes this node's word again.
        let identity = Identity { cluster: Some(random()), raft_id: random(), ..self.disk.identity() };
        self.disk.set_identity(identity);
        if let Some(applied) = self.applied.filter(|applied| self.log.last().next_index() <= applied.index) {
            self.log.purge(applied).await?;
        }
        let term = self.log.read_vote().await?.map_or(0, |vote| vote.leader_id.term).max(self.term) + 1;
        let vote = Vote::new(term, identity.raft_id);
        self.log.save_vote(&vote).await?;
        let member = std::collections::BTreeMap::from([(identity.raft_id, Member { node: identity.node, address })]);
        let members = openraft::Membership::new(vec![[identity.raft_id].into()], member).map_err(io::Error::other)?;
        let log_id = LogId::new(vote.leader_id.to_committed(), self.entries);
        self.log
            .blocking_append([Entry { log_id, payload: EntryPayload::Membership(members) }])
            .await
            .map_err(io::Error::other)
    }
}
