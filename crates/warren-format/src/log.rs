//! Raft's own values, on the disk and between nodes.

use std::collections::BTreeMap;

use bytes::Bytes;

forms! {
    struct LeaderId {
        "1" term: u64,
        "2" raft_id: u64,
    }

    struct Vote {
        "1" leader: LeaderId,
        /// A majority has granted it.
        "2" committed: bool,
    }

    struct LogId {
        "1" leader: LeaderId,
        "2" index: u64,
    }

    struct LogEntry {
        "1" id: LogId,
        "2" payload: Payload,
    }

    enum Payload {
        "Blank" Blank,
        "Normal" Normal(stamped: Stamped),
        "Membership" Membership(membership: Membership),
    }

    struct Stamped {
        "1" at_ms: u64,
        /// As [`crate::command`] describes.
        "2" data: Bytes,
    }

    struct Membership {
        /// The Raft ids of the voters. During a change there are two sets.
        "1" voters: Vec<Vec<u64>>,
        /// The voters and the learners, by their Raft ids.
        "2" members: BTreeMap<u64, Member>,
    }

    struct Member {
        "1" node: u64,
        "2" address: String,
    }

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
