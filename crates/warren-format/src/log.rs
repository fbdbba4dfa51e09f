//! Raft's own values, on the disk and between nodes.

use std::collections::BTreeMap;

use bytes::Bytes;

forms! {
    /// A leader or a candidate, by its term and its Raft id.
    struct LeaderId {
        "1" term: u64,
        "2" raft_id: u64,
    }

    /// A Raft vote for a candidate in a term.
    struct Vote {
        "1" leader: LeaderId,
        /// A majority has granted it.
        "2" committed: bool,
    }

    /// The id of a log entry: the leader that appended it, and its index.
    struct LogId {
        "1" leader: LeaderId,
        "2" index: u64,
    }

    /// One entry of the Raft log.
    struct LogEntry {
        "1" id: LogId,
        "2" payload: Payload,
    }

    /// What a log entry holds: nothing, the application's data, or a new membership.
    enum Payload {
        "Blank" Blank,
        "Normal" Normal(stamped: Stamped),
        "Membership" Membership(membership: Membership),
    }

    /// The application's data in a log entry, with the leader's time.
    struct Stamped {
        "1" at_ms: u64,
        /// The encoded entry, as [`crate::command`] describes it.
        "2" data: Bytes,
    }

    /// The voters and learners of a Raft group.
    struct Membership {
        /// The Raft ids of the voters. During a change there are two sets.
        "1" voters: Vec<Vec<u64>>,
        /// The voters and the learners, by their Raft ids.
        "2" members: BTreeMap<u64, Member>,
    }

    /// A member's node number and address.
    struct Member {
        "1" node: u64,
        "2" address: String,
    }

    /// A membership, with the id of the log entry that set it.
    struct LoggedMembership {
        "1" id: Option<LogId>,
        "2" membership: Membership,
    }

    /// A state's place in the log.
    struct Applied {
        "1" id: Option<LogId>,
        "2" membership: LoggedMembership,
        /// The entries on either side of each of the latest changes of leader.
        "3" [since V2] landmarks: Vec<LogId>,
    }
}
