//! Calls between nodes. A call is an exchange of frames, the first of which holds an [`Envelope`].

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::IgnoredAny;

use crate::encoding::decode_first;
use crate::log::{LogEntry, LogId, LoggedMembership, Member, Vote};
use crate::state::Key;
use crate::{DecodeError, Name, Version, decode, encode_into};

/// The reply to an [`Append`]: the last entry that the follower now shares with the leader.
pub type AppendReply = Result<Option<LogId>, AppendRefusal>;
/// What [`Piece::Pairs`] holds.
pub type Pairs = Vec<(Key, Bytes)>;

forms! {
    /// The first value of a call: its Raft group, the member that it is for, and what is asked.
    struct Envelope {
        "1" group: u32,
        /// The member that the call is for. Only [`Call::Status`] goes to whoever is at the address.
        "2" to: Option<Addressee>,
        "3" call: Call,
    }

    /// The versions that a frame's sender uses and knows. It follows an [`Envelope`] or a [`Status`] in the same frame.
    /// The first release sends none, and does not look there. It is always written with tags, so that builds of any two
    /// versions can read each other's.
    #[derive(Default)]
    struct Greeting {
        /// The version that the frames are written in.
        "1" version: Version,
        /// The newest that the sender's build knows.
        "2" newest: Version,
        /// The sender's health. Only the greeting after a [`Status`] has it.
        "3" [since V2] health: Option<Health>,
        /// The sender's replicas of data groups, likewise.
        "4" [since V2] replicas: BTreeMap<u32, ReplicaStatus>,
    }

    /// What a node reports about its replica of a data group.
    struct ReplicaStatus {
        /// Its note is empty, and the cluster in its identity is the group's incarnation.
        "1" status: Status,
        "2" health: Health,
        /// The nodes of the voters, by their Raft ids.
        "3" voters: BTreeMap<u64, u64>,
    }

    /// What a node tells of its disk and its leader. It is here and not in [`Status`], so that it can be sent before
    /// the switch. Nothing may depend on every node sending it.
    struct Health {
        /// Its last entry on the disk.
        "1" synced: Option<LogId>,
        /// The furthest that it has known each member's disk to be, by Raft id.
        "2" witnessed: Vec<(u64, LogId)>,
        /// The Raft id of the leader that it has lately heard from, or its own if it leads.
        "3" follows: Option<u64>,
        /// How long its disk, its processor or its state machine has lately kept work waiting.
        "4" delay_ms: u64,
        /// Its scrubber has found damage, and it will stop to heal once it can be spared.
        "5" is_damaged: bool,
        /// It is a replica of a data group, on a node whose catalog is not up to date.
        "6" lacks_catalog: bool,
    }

    /// The cluster and the member that a call is meant for. An address may have come to belong to another cluster, or
    /// to a wiped node, which must not answer for the old one.
    #[derive(Copy)]
    struct Addressee {
        "1" cluster: u64,
        "2" raft_id: u64,
    }

    /// What one node asks of another. The calls from `Propose` on go to the leader.
    enum Call {
        /// Answered by a [`Status`]. Its envelope is always of version 1, so that any build can be asked what it knows.
        "Status" Status,
        /// Followed by [`Append`]s, each answered by an [`AppendReply`].
        "Append" Append,
        /// Asks for a vote. This and `PreVote` are both answered by a [`VoteReply`].
        "Vote" Vote(request: VoteRequest),
        "PreVote" PreVote(request: VoteRequest),
        /// Asks the node to take over in a leadership transfer. Answered by `Result<(), TakeLeadRefusal>`.
        "TakeLead" TakeLead(request: TakeLead),
        /// Followed by [`Piece`]s, and answered by a [`SnapshotReply`].
        "Snapshot" Snapshot { "1" vote: Vote, "2" meta: SnapshotMeta },
        /// Followed by entries as they are. Answered by `()` when they have ended and all are applied.
        "Propose" Propose,
        /// Answered by the index that a linearizable read must wait for.
        "ReadIndex" ReadIndex,
        /// The same from a member that has this vote on its disk, and so counts towards the leader's majority.
        "ReadIndexFor" [since V2] ReadIndexFor { "1" raft_id: u64, "2" vote: Vote },
        /// Asks to be admitted to the cluster. Answered by `()`.
        "Join" Join { "1" raft_id: u64, "2" member: Member },
        /// Removes a node. This and the calls below are answered by `Result<(), String>`, whose error is a refusal.
        "Remove" Remove(node: u64),
        "HandOver" HandOver(node: Option<u64>),
        /// Commits the entry that switches the cluster to a version, if every member knows that version.
        "Switch" [since V2] Switch { "1" to: Version, "2" entry: Bytes },
        /// An encoded [`Ask`](crate::read::Ask), for any replica of a data group.
        "Ask" [since V2] Ask(request: Bytes),
    }

    /// Raft's AppendEntries request. With no entries, it is a heartbeat or a notice of a commit.
    struct Append {
        "1" vote: Vote,
        "2" previous: Option<LogId>,
        "3" entries: Vec<LogEntry>,
        "4" committed: Option<LogId>,
    }

    /// Why a follower has refused an [`Append`].
    enum AppendRefusal {
        "Conflict" Conflict(previous: LogId),
        "HigherVote" HigherVote(vote: Vote),
    }

    /// A candidate's request for a vote or a pre-vote.
    struct VoteRequest {
        "1" vote: Vote,
        "2" last: Option<LogId>,
        /// The leader has asked the candidate to take over, or a majority has found the leader gone. In a pre-vote, it
        /// asks whether the voter has found that too.
        "3" invited: bool,
    }

    /// The reply to a [`VoteRequest`].
    struct VoteReply {
        "1" vote: Vote,
        "2" granted: bool,
        "3" last: Option<LogId>,
    }

    /// A leader's request to transfer leadership to another member.
    struct TakeLead {
        "1" from: Vote,
        "2" to: u64,
        "3" last: Option<LogId>,
    }

    /// Why a member has refused a [`TakeLead`].
    enum TakeLeadRefusal {
        "VoteChanged" VoteChanged { "1" expected: Vote, "2" actual: Vote },
        "LogNotFlushed" LogNotFlushed { "1" expected: Option<LogId>, "2" actual: Option<LogId> },
    }

    /// The last log entry and the membership that a snapshot covers.
    struct SnapshotMeta {
        "1" last: Option<LogId>,
        "2" membership: LoggedMembership,
        /// Always empty. The first release needs it to be there.
        "3" name: String,
    }

    /// A part of a snapshot or a backup.
    enum Piece {
        /// Encoded [`Pairs`], with their XXH3.
        "Pairs" Pairs { "1" checksum: u64, "2" encoded: Bytes },
        /// Marks the end. Without it, the snapshot or backup is incomplete.
        "End" End { "1" pieces: u64 },
        /// Begins a backup that has data groups, each with its incarnation. Their snapshots follow the catalog's.
        /// The XXH3 of its encoding follows it in the piece, as 8 bytes with the highest first.
        "Groups" [since V2] Groups(groups: Vec<(u32, u64)>),
    }

    /// The reply to a snapshot, with the receiver's vote.
    struct SnapshotReply {
        "1" vote: Vote,
    }

    /// What a node reports about itself to another's peer monitor.
    struct Status {
        "1" identity: Identity,
        "2" empty: bool,
        "3" leading: bool,
        "4" cannot_call: Option<u64>,
        "5" term: u64,
        "6" logged: u64,
        "7" applied: u64,
        "8" log_bytes: u64,
        "9" members: Vec<u64>,
        "10" digest: Option<(u64, u64)>,
        /// An encoded [`NodeInfo`].
        "11" note: Bytes,
    }

    /// A node's number, Raft id and cluster, as its [`Status`] reports them.
    struct Identity {
        "1" node: u64,
        "2" raft_id: u64,
        "3" cluster: Option<u64>,
        "4" rejoining: bool,
    }

    /// The broker's part of a [`Status`]: the node's epoch, alarms, build and use of resources.
    struct NodeInfo {
        "1" nonce: u64,
        "2" epoch: Option<u64>,
        "3" alarms: Alarms,
        "4" newest_version: Version,
        "5" build: Name,
        "6" usage: Usage,
        "7" [since V2] zone: Name,
        /// The epochs that it holds in data groups, each with the position up to which it has had its feed.
        "8" [since V2] fed_epochs: BTreeMap<u64, u64>,
        "9" [since V2] sees_event_listeners: bool,
    }

    /// Which of a node's resource alarms are on.
    struct Alarms {
        "1" memory: bool,
        "2" disk: bool,
    }

    /// A node's memory, free disk and open files, with their limits, and its uptime.
    struct Usage {
        "1" memory_bytes: u64,
        "2" memory_limit_bytes: u64,
        "3" free_disk_bytes: u64,
        "4" free_disk_limit_bytes: u64,
        "5" files: u64,
        "6" files_limit: u64,
        "7" uptime_ms: u64,
    }
}

impl Greeting {
    /// Adds the greeting to the end of a frame.
    pub fn append_to(&self, frame: &mut Vec<u8>) {
        encode_into(frame, self, Version::NEWEST).expect("the newest version holds any value");
    }

    /// Reads a frame's greeting without decoding the value before it, which may be too new. If there is none, the
    /// sender is the first release.
    pub fn in_frame(mut frame: &[u8]) -> Result<Self, DecodeError> {
        decode_first::<IgnoredAny>(&mut frame)?;
        if frame.is_empty() { Ok(Self::default()) } else { decode(frame) }
    }
}
