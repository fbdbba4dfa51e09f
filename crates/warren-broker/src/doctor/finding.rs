//! What the doctor reports.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warren_core::view::{ConnectionView, QueueView};
use warren_core::{ExchangeName, GroupId, MessageId, Name, NodeId, QueueName, UserName, VhostName};
use warren_format::{convert, doctor};

use super::words;

/// The most findings of one kind in a diagnosis. The largest are kept, and the rest are counted.
pub const FINDINGS_OF_A_KIND: usize = 20;

/// What is wrong. Findings of one severity are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    GroupDown,
    Alarm,
    NodeUnreachable,
    SlowDisk,
    LaggingReplica,
    FloodingPublisher,
    StuckWorker,
    RedeliveryLoop,
    NoConsumers,
    /// It grows as under a flooding publisher, but no one client is to blame.
    GrowingQueue,
    DeadLetters,
    UnroutablePublishes,
    ConnectionChurn,
    CertificateExpiring,
    PausedQueue,
}

/// How soon a finding needs someone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Somebody may have meant it.
    Notice,
    Warning,
    /// Clients are not served, or soon will not be.
    Critical,
}

/// What a finding is about. It has the parts that apply.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub vhost: Option<VhostName>,
    pub queue: Option<QueueName>,
    pub exchange: Option<ExchangeName>,
    /// The connection's name, by which it can be closed.
    pub connection: Option<String>,
    /// The name that the client has given itself.
    pub client_name: Option<Name>,
    pub user: Option<UserName>,
    pub consumer_tag: Option<Name>,
    pub message: Option<MessageId>,
    pub node: Option<NodeId>,
    pub group: Option<GroupId>,
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub subject: Subject,
    /// What is wrong, with the figures. It has no control characters.
    pub summary: String,
    /// What to do, with commands between backticks.
    pub advice: String,
    /// The figure by which findings of its kind are ranked, such as a count of messages.
    pub(crate) magnitude: u64,
    /// Whether the worker that it names has logged in by a token.
    pub(crate) by_token: bool,
}

/// All that the doctor has found.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// The most severe first.
    pub findings: Vec<Finding>,
    /// How many more there are of each kind that is over [`FINDINGS_OF_A_KIND`].
    pub left_out: Vec<(Kind, u64)>,
    /// The groups that are down or have not answered in time. Their queues may have findings that are missing here.
    pub unexamined: Vec<GroupId>,
}

convert! {
    enum Kind as doctor::FindingKind {
        GroupDown, Alarm, NodeUnreachable, SlowDisk, LaggingReplica, FloodingPublisher, StuckWorker, RedeliveryLoop,
        NoConsumers, GrowingQueue, DeadLetters, UnroutablePublishes, ConnectionChurn, CertificateExpiring, PausedQueue,
    }
    enum Severity as doctor::Severity { Notice, Warning, Critical }
    struct Subject as doctor::FindingSubject {
        vhost, queue, exchange, connection, client_name, user, consumer_tag, message, node, group,
    }
    struct Finding as doctor::Finding { kind, severity, subject, summary, advice, magnitude, by_token }
    struct Diagnosis as doctor::Diagnosis { findings, left_out; derived unexamined }
}

impl Kind {
    /// Its name on every front. Scripts match on these.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::GroupDown => "group_down",
            Self::Alarm => "alarm",
            Self::NodeUnreachable => "node_unreachable",
            Self::SlowDisk => "slow_disk",
            Self::LaggingReplica => "lagging_replica",
            Self::FloodingPublisher => "flooding_publisher",
            Self::StuckWorker => "stuck_worker",
            Self::RedeliveryLoop => "redelivery_loop",
            Self::NoConsumers => "no_consumers",
            Self::GrowingQueue => "growing_queue",
            Self::DeadLetters => "dead_letters",
            Self::UnroutablePublishes => "unroutable_publishes",
            Self::ConnectionChurn => "connection_churn",
            Self::CertificateExpiring => "certificate_expiring",
            Self::PausedQueue => "paused_queue",
        }
    }
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Notice => "notice",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

impl Subject {
    pub(super) fn of_queue(queue: &QueueView) -> Self {
        Self { vhost: Some(queue.vhost.clone()), queue: Some(queue.spec.name.clone()), ..Self::default() }
    }

    pub(super) fn of_node(node: NodeId) -> Self {
        Self { node: Some(node), ..Self::default() }
    }

    pub(super) fn with_client(self, connection: &ConnectionView) -> Self {
        Self {
            connection: Some(connection.name()),
            client_name: connection.client_name(),
            user: Some(connection.user.clone()),
            ..self
        }
    }
}

impl Finding {
    /// Leaves of its client what a list of consumers shows to other users.
    pub(crate) fn hide_client_name(&mut self) {
        let named = words::client(&self.subject);
        self.subject.client_name = None;
        self.summary = self.summary.replace(&named, &words::client(&self.subject));
    }
}

impl Diagnosis {
    /// It is out of order, and may be over its limit, until it is [trimmed](Self::trim).
    pub(crate) fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.findings.push(finding);
            if self.findings.len() >= 50 * FINDINGS_OF_A_KIND {
                self.trim();
            }
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.left_out.extend(other.left_out);
        self.unexamined.extend(other.unexamined);
        self.add(other.findings);
    }

    /// Puts the findings in order, and keeps the first of each kind.
    pub(crate) fn trim(&mut self) {
        self.findings.sort_by_key(|finding| (Reverse(finding.severity), finding.kind, Reverse(finding.magnitude)));
        let mut left_out = BTreeMap::<Kind, u64>::new();
        for (kind, count) in self.left_out.drain(..) {
            *left_out.entry(kind).or_default() += count;
        }
        let mut seen = BTreeMap::<Kind, usize>::new();
        for finding in std::mem::take(&mut self.findings) {
            let of_kind = seen.entry(finding.kind).or_default();
            *of_kind += 1;
            if *of_kind <= FINDINGS_OF_A_KIND {
                self.findings.push(finding);
            } else {
                *left_out.entry(finding.kind).or_default() += 1;
            }
        }
        self.left_out.extend(left_out);
    }
}
