//! What nodes tell each other for a diagnosis. All of it is since version 2.

use crate::Name;

forms! {
    /// The findings in some virtual hosts, and how many more there are of each kind.
    struct Diagnosis {
        "1" findings: Vec<Finding>,
        "2" left_out: Vec<(FindingKind, u64)>,
    }

    /// One thing that is wrong.
    struct Finding {
        "1" kind: FindingKind,
        "2" severity: Severity,
        "3" subject: FindingSubject,
        "4" summary: String,
        "5" advice: String,
        "6" magnitude: u64,
        "7" by_token: bool,
    }

    /// What is wrong.
    enum FindingKind {
        "GroupDown" GroupDown,
        "Alarm" Alarm,
        "NodeUnreachable" NodeUnreachable,
        "SlowDisk" SlowDisk,
        "LaggingReplica" LaggingReplica,
        "FloodingPublisher" FloodingPublisher,
        "StuckWorker" StuckWorker,
        "RedeliveryLoop" RedeliveryLoop,
        "NoConsumers" NoConsumers,
        "GrowingQueue" GrowingQueue,
        "DeadLetters" DeadLetters,
        "UnroutablePublishes" UnroutablePublishes,
        "ConnectionChurn" ConnectionChurn,
        "CertificateExpiring" CertificateExpiring,
        "PausedQueue" PausedQueue,
    }

    /// How soon a finding needs someone.
    enum Severity {
        "Notice" Notice,
        "Warning" Warning,
        "Critical" Critical,
    }

    /// What a finding is about.
    struct FindingSubject {
        "1" vhost: Option<Name>,
        "2" queue: Option<Name>,
        "3" exchange: Option<Name>,
        "4" connection: Option<String>,
        "5" client_name: Option<Name>,
        "6" user: Option<Name>,
        "7" consumer_tag: Option<Name>,
        "8" message: Option<u64>,
        "9" node: Option<u64>,
        "10" group: Option<u32>,
    }

    /// How a node's writes wait for its disk, when its certificates end, and which of its clients churn.
    struct Vitals {
        "1" node: u64,
        "2" writes: u64,
        "3" waited_ms: u64,
        "4" waiting_ms: u64,
        "5" certificates: Result<Vec<(String, i64)>, String>,
        "6" churn: Vec<Churn>,
    }

    /// A client's recent short-lived connections.
    struct Churn {
        "1" churner: Churner,
        "2" client_name: Option<Name>,
        "3" connections: u64,
    }

    /// What those connections have in common.
    struct Churner {
        "1" vhost: Name,
        "2" user: Name,
        "3" by_token: bool,
        "4" host: String,
    }
}
