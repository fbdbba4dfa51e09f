//! What a node asks of another's history, and what it gets. All of it is since version 2.

use crate::Name;
use crate::command::EpochId;

forms! {
    /// A request for the histories of some objects in one group.
    struct HistoryQuery {
        "1" subjects: Vec<HistorySubject>,
        "2" times: Times,
    }

    /// What a history is of.
    enum HistorySubject {
        "Group" Group,
        "Vhosts" Vhosts(names: Vec<Name>),
        "Queue" Queue(vhost: Name, name: Name),
        "Exchange" Exchange(vhost: Name, name: Name),
        "Connection" Connection(id: EpochId),
        "Channel" Channel(key: EpochId),
    }

    /// The times of the samples that are asked for.
    struct Times {
        "1" newest_ms: u64,
        "2" incr_ms: u64,
        "3" count: u64,
    }

    /// The samples of each subject, and the time that the replica's history covers.
    struct Histories {
        "1" histories: Vec<Samples>,
        "2" since_ms: u64,
        "3" until_ms: u64,
    }

    /// One object's samples, newest first.
    struct Samples {
        "1" samples: Vec<TimedCounts>,
    }

    /// One sample.
    struct TimedCounts {
        "1" at_ms: u64,
        "2" counts: Counts,
    }

    /// An object's depths and totals.
    struct Counts {
        "1" ready: u64,
        "2" unacked: u64,
        "3" delayed: u64,
        "4" published: u64,
        "5" delivered: u64,
        "6" redelivered: u64,
        "7" acked: u64,
        "8" deduplicated: u64,
        "9" unroutable: u64,
    }
}
