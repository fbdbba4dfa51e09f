//! Calls between nodes. A call is an exchange of frames, the first of which holds an [`Envelope`].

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
    struct Envelope {
        "1" group: u32,
        /// Only [`Call::Status`] goes to whoever is there.
        "2" to: Option<Addressee>,
        "3" call: Call,
    }

    /// It follows an [`Envelope`] or a [`Status`] in the same frame. The first release sends none, and does not look
    /// there. It is always written with tags, so that builds of any two versions can read each other's.
    #[derive(Default)]
    struct Greeting {
        /// The version that the frames are written in.
        "1" version: Version,
        /// The newest that the sender's build knows.
        "2" newest: Version,
        /// Only after a [`Status`].
        "3" [since V2] health: Option<Health>,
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
    }

    /// An address may have come to belong to another cluster, or to a wiped node, which must not answer for the old one.
    #[derive(Copy)]
    struct Addressee {
        "1" cluster: u64,
        "2" raft_id: u64,
    }

    /// From `Propose` on, these go to the leader.
    enum Call {
        /// Answered by a [`Status`]. Its envelope is always of version 1, so that any build can be asked what it knows.
        "Status" Status,
        /// Followed by [`Append`]s, each answered by an [`AppendReply`].
        "Append" Append,
        /// Answered by a [`VoteReply`], like the next.
        "Vote" Vote(request: VoteRequest),
        "PreVote" PreVote(request: VoteRequest),
        /// Answered by `Result<(), TakeLeadRefusal>`.
        "TakeLead" TakeLead(request: TakeLead),
        /// Followed by [`Piece`]s, and answered by a [`SnapshotReply`].
        "Snapshot" Snapshot { "1" vote: Vote, "2" meta: SnapshotMeta },
        /// Followed by entries as they are. Answered by `()` when they have ended and all are applied.
        "Propose" Propose,
        /// Answered by the index that a linearizable read must wait for.
        "ReadIndex" ReadIndex,
        /// Answered by `()`.
        "Join" Join { "1" raft_id: u64, "2" member: Member },
        /// Answered by `Result<(), String>`, like those below. The error is a refusal.
        "Remove" Remove(node: u64),
        "HandOver" HandOver(node: Option<u64>),
        /// Commits the entry that switches the cluster to a version, if every member knows that version.
        "Switch" [since V2] Switch { "1" to: Version, "2" entry: Bytes },
    }

    struct Append {
        "1" vote: Vote,
        "2" previous: Option<LogId>,
        "3" entries: Vec<LogEntry>,
        "4" committed: Option<LogId>,
    }

    enum AppendRefusal {
        "Conflict" Conflict(previous: LogId),
        "HigherVote" HigherVote(vote: Vote),
    }

    struct VoteRequest {
        "1" vote: Vote,
        "2" last: Option<LogId>,
        /// The leader has asked the candidate to take over.
        "3" invited: bool,
    }

    struct VoteReply {
        "1" vote: Vote,
        "2" granted: bool,
        "3" last: Option<LogId>,
    }

    struct TakeLead {
        "1" from: Vote,
        "2" to: u64,
        "3" last: Option<LogId>,
    }

    enum TakeLeadRefusal {
        "VoteChanged" VoteChanged { "1" expected: Vote, "2" actual: Vote },
        "LogNotFlushed" LogNotFlushed { "1" expected: Option<LogId>, "2" actual: Option<LogId> },
    }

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
        /// Without this, what came before is not the whole.
        "End" End { "1" pieces: u64 },
    }

    struct SnapshotReply {
        "1" vote: Vote,
    }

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
        /// An encoded [`Note`].
        "11" note: Bytes,
    }

    struct Identity {
        "1" node: u64,
        "2" raft_id: u64,
        "3" cluster: Option<u64>,
        "4" rejoining: bool,
    }

    struct Note {
        "1" nonce: u64,
        "2" epoch: Option<u64>,
        "3" alarms: Alarms,
        "4" newest_version: Version,
        "5" build: Name,
        "6" usage: Usage,
    }

    struct Alarms {
        "1" memory: bool,
        "2" disk: bool,
    }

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
    pub fn append_to(&self, frame: &mut Vec<u8>) {
        encode_into(frame, self, Version::NEWEST).expect("the newest version holds any value");
    }

    /// Finds it without decoding what it follows, which may be too new. Without one, the sender is the first release.
    pub fn in_frame(mut frame: &[u8]) -> Result<Self, DecodeError> {
        decode_first::<IgnoredAny>(&mut frame)?;
        if frame.is_empty() { Ok(Self::default()) } else { decode(frame) }
    }
}
