//! The rules about nodes, groups and connections.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use warren_core::{GroupId, NodeId, VhostName};

use super::{
    CERTIFICATE_CRITICAL, CERTIFICATE_WARNING, CHURN_CONNECTIONS, CHURN_WITHIN, HUNG_SYNC, LAG_ENTRIES,
    SHORT_CONNECTION, SLOW_SYNC, SLOW_SYNC_WRITES,
};
use crate::doctor::churn::{Churn, Churner};
use crate::doctor::cluster::Vitals;
use crate::doctor::words::{counted, duration, mebibytes, number, printable, quoted};
use crate::doctor::{Finding, Kind, Severity, Subject};
use crate::history::millis;
use crate::resources::Usage;
use crate::{Alarms, GroupReport, GroupState, ReplicaReport};

const STATUS: &str = "`warren cluster status`";
const GROUPS: &str = "`warren cluster groups`";

/// What may be wrong with a group for a moment, as when it is new or elects a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trouble {
    NoLeader(GroupId),
    /// A voter lags, or does not run.
    Behind(GroupId, NodeId),
}

fn group_title(group: GroupId) -> String {
    if group == GroupId::CATALOG { "the catalog".into() } else { format!("group {group}") }
}

fn finding(kind: Kind, severity: Severity, subject: Subject, summary: String, advice: String) -> Finding {
    Finding { kind, severity, subject, summary, advice, magnitude: 0, by_token: false }
}

/// `silent_ms` is unknown if it has never answered this node.
pub(crate) fn unreachable(node: NodeId, address: &str, silent_ms: Option<u64>) -> Finding {
    let since = silent_ms.map(|ms| format!(" for {}", duration(ms))).unwrap_or_default();
    let summary = format!("Node {node}, at {}, has not answered{since}.", printable(address));
    let advice = format!(
        "Start it, or repair its network. {STATUS} shows the others. If it is gone for good, run `warren cluster remove {node}`."
    );
    finding(Kind::NodeUnreachable, Severity::Warning, Subject::of_node(node), summary, advice)
}

pub(crate) fn alarms(node: NodeId, alarms: Alarms, usage: Usage) -> Vec<Finding> {
    let alarm = |state: String, remedy: &str| {
        let summary = format!("Node {node} {state}. Publishers are blocked in the virtual hosts that it holds.");
        finding(
            Kind::Alarm,
            Severity::Critical,
            Subject::of_node(node),
            summary,
            format!("{remedy} {STATUS} shows when the alarm has ended."),
        )
    };
    let memory = alarms.memory.then(|| {
        let state = format!(
            "is low on memory: it uses {}, and its limit is {}",
            mebibytes(usage.memory_bytes),
            mebibytes(usage.memory_limit_bytes)
        );
        alarm(state, "Close connections that it does not need, or give it more memory.")
    });
    let disk = alarms.disk.then(|| {
        let state = format!(
            "is low on disk: it has {} free, and needs {}",
            mebibytes(usage.free_disk_bytes),
            mebibytes(usage.free_disk_limit_bytes)
        );
        alarm(state, "Consume or purge the longest queues, or give it more disk.")
    });
    memory.into_iter().chain(disk).collect()
}

fn is_behind(replica: &ReplicaReport) -> bool {
    !replica.is_running || replica.lag.is_some_and(|lag| lag > LAG_ENTRIES)
}

pub(crate) fn troubles(group: &GroupReport) -> impl Iterator<Item = Trouble> {
    let behind = group.voters().filter(|voter| is_behind(voter)).map(|voter| Trouble::Behind(group.id, voter.node));
    behind.chain(group.leader.is_none().then_some(Trouble::NoLeader(group.id)))
}

/// A node that does not answer has a finding of its own, and none for each of its replicas.
pub(crate) fn group(group: &GroupReport, has_lasted: impl Fn(Trouble) -> bool, unreachable: &[NodeId]) -> Vec<Finding> {
    let title = group_title(group.id);
    let subject = Subject { group: Some(group.id), ..Subject::default() };
    let is_leaderless = group.leader.is_none() && has_lasted(Trouble::NoLeader(group.id));
    if group.state == GroupState::Unavailable || is_leaderless {
        let running = group.voters().filter(|voter| voter.is_running).count();
        let loss = match group.id {
            GroupId::CATALOG => "The cluster serves no clients".into(),
            _ => format!("It has {}, in which no client is served", counted(group.vhosts as u64, "virtual host")),
        };
        let summary = format!(
            "There is no leader in {title}, and {running} of its {} replicas answer. {loss}.",
            group.voters().count()
        );
        let advice =
            format!("Start its nodes, or repair their network. {GROUPS} names them, and {STATUS} shows which answer.");
        return vec![Finding {
            magnitude: group.vhosts as u64,
            ..finding(Kind::GroupDown, Severity::Critical, subject, summary, advice)
        }];
    }
    let is_reported = |voter: &&ReplicaReport| {
        is_behind(voter) && has_lasted(Trouble::Behind(group.id, voter.node)) && !unreachable.contains(&voter.node)
    };
    let lagging = |&ReplicaReport { node, is_running, lag, .. }: &ReplicaReport| {
        let lag = lag.filter(|_| is_running);
        let summary = match lag {
            Some(lag) => format!("Node {node}'s replica of {title} is {} log entries behind.", number(lag)),
            None => format!("Node {node} answers, but its replica of {title} does not."),
        };
        let advice = format!(
            "Look at that node's log, disk, processor and network, and stop no other node until it has caught up. {STATUS} and {GROUPS} show how it goes."
        );
        let subject = Subject { node: Some(node), ..subject.clone() };
        Finding {
            magnitude: lag.unwrap_or(u64::MAX),
            ..finding(Kind::LaggingReplica, Severity::Warning, subject, summary, advice)
        }
    };
    group.voters().filter(is_reported).map(lagging).collect()
}

/// What a user who may not see the nodes is told of a group that is down.
pub(crate) fn vhost_down(vhost: VhostName) -> Finding {
    let summary =
        format!("Virtual host {} serves no clients, because most of its nodes do not answer.", quoted(&vhost));
    let subject = Subject { vhost: Some(vhost), ..Subject::default() };
    finding(Kind::GroupDown, Severity::Critical, subject, summary, "Tell the cluster's operator.".into())
}

pub(crate) fn slow_disk(vitals: &Vitals) -> Option<Finding> {
    let &Vitals { node, writes, waited_ms, waiting_ms, .. } = vitals;
    let (severity, magnitude, summary) = if waiting_ms >= millis(HUNG_SYNC) {
        let summary = format!("Node {node}'s disk hangs: a write has waited for {}.", duration(waiting_ms));
        (Severity::Critical, waiting_ms, summary)
    } else if writes >= SLOW_SYNC_WRITES && waited_ms / writes >= millis(SLOW_SYNC) {
        let mean_ms = waited_ms / writes;
        let summary = format!(
            "Node {node}'s disk is slow: its last {} took {} ms each.",
            counted(writes, "write"),
            number(mean_ms)
        );
        (Severity::Warning, mean_ms, summary)
    } else {
        return None;
    };
    let advice = format!(
        "Look for another load on that disk, or a limit on its operations. Confirms wait once most of a group's disks are slow. {STATUS} shows whether the node falls behind."
    );
    Some(Finding { magnitude, ..finding(Kind::SlowDisk, severity, Subject::of_node(node), summary, advice) })
}

pub(crate) fn certificates(vitals: &Vitals, now_ms: u64) -> Vec<Finding> {
    let node = vitals.node;
    let expiring = |severity, summary| {
        let advice = "Put a valid one in that file. The node uses it for new connections, with no restart.".into();
        finding(Kind::CertificateExpiring, severity, Subject::of_node(node), summary, advice)
    };
    let judge = |(file, end_s): &(String, i64)| {
        let end_ms = u64::try_from(*end_s).unwrap_or(0).saturating_mul(1000);
        let left_ms = Some(end_ms.saturating_sub(now_ms)).filter(|left_ms| *left_ms <= millis(CERTIFICATE_WARNING))?;
        let end = match left_ms {
            0 => format!("expired {} ago", duration(now_ms - end_ms)),
            _ => format!("expires in {}", duration(left_ms)),
        };
        let severity = if left_ms <= millis(CERTIFICATE_CRITICAL) { Severity::Critical } else { Severity::Warning };
        let summary = format!("A certificate in {} on node {node} {end}.", quoted(file));
        Some(Finding { magnitude: u64::MAX - end_ms, ..expiring(severity, summary) })
    };
    match &vitals.certificates {
        Ok(files) => files.iter().filter_map(judge).collect(),
        Err(error) => {
            vec![expiring(Severity::Warning, format!("Node {node} cannot read a certificate: {}.", printable(error)))]
        }
    }
}

/// Adds up what the nodes have counted, since a client behind a load balancer reaches them all.
pub(crate) fn churn<'a>(counted_by_nodes: impl Iterator<Item = &'a Churn>) -> Vec<Finding> {
    let mut sums = BTreeMap::<&Churner, Churn>::new();
    for churn in counted_by_nodes {
        match sums.entry(&churn.churner) {
            Entry::Vacant(first) => drop(first.insert(churn.clone())),
            Entry::Occupied(mut sum) => sum.get_mut().connections += churn.connections,
        }
    }
    let report = |Churn { churner, client_name, connections }: Churn| {
        let name = client_name.as_ref().map(|name| format!(" {}", quoted(name))).unwrap_or_default();
        let summary = format!(
            "Client{name} at {} (user {}) has had {} in {}, none of which lasted {}.",
            churner.host,
            quoted(&churner.user),
            counted(connections, "connection"),
            duration(millis(CHURN_WITHIN)),
            duration(millis(SHORT_CONNECTION))
        );
        let advice =
            "Have it keep one connection open. If it already means to, its log should say what closes them.".into();
        let subject =
            Subject { vhost: Some(churner.vhost), user: Some(churner.user), client_name, ..Subject::default() };
        Finding {
            magnitude: connections,
            ..finding(Kind::ConnectionChurn, Severity::Warning, subject, summary, advice)
        }
    };
    sums.into_values().filter(|sum| sum.connections >= CHURN_CONNECTIONS).map(report).collect()
}
