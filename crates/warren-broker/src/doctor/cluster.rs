//! Observing the nodes and the groups: from the peer monitor, and from what each node says when it is asked.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use warren_core::{NodeId, Version};
use warren_format::{convert, doctor};
use warren_raft::SyncWaits;

use super::churn::{Churn, Churner};
use super::rules::TROUBLE_FOR;
use super::rules::nodes::{self, Trouble};
use super::{FRESH_FOR, Finding};
use crate::groups::Ask;
use crate::history::millis;
use crate::host::NodeInfo;
use crate::{Broker, GroupReport};

const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(10);

/// Each file with its earliest end in seconds since 1970, or why one cannot be read.
type Certificates = Result<Vec<(String, i64)>, String>;

/// What only a node itself knows of its health.
pub(crate) struct Vitals {
    pub node: NodeId,
    /// These three are the [`SyncWaits`] of all its logs.
    pub writes: u64,
    pub waited_ms: u64,
    pub waiting_ms: u64,
    pub certificates: Certificates,
    pub churn: Vec<Churn>,
}

convert! {
    struct Vitals as doctor::Vitals { node, writes, waited_ms, waiting_ms, certificates, churn }
}

/// What a node remembers of the cluster between diagnoses.
#[derive(Default)]
pub(crate) struct ClusterWatch {
    /// The troubles that it has seen at both of its last two looks.
    lasting: Mutex<BTreeSet<Trouble>>,
    /// Its own, as it last read them.
    certificates: Mutex<Option<Certificates>>,
    /// Those of all nodes, and when they came.
    vitals: tokio::sync::Mutex<Option<(Instant, Arc<Vec<Vitals>>)>>,
}

/// Keeps up what a diagnosis cannot see at once. Where this does not run, lags and certificates go unreported.
pub async fn watch(broker: &Broker) -> Infallible {
    tokio::select! {
        biased;
        never = watch_troubles(broker) => never,
        never = watch_certificates(broker) => never,
    }
}

/// A diagnosis does not read the files itself, because they may be on a disk that hangs.
async fn watch_certificates(broker: &Broker) -> Infallible {
    let Some(read) = broker.config.doctor.certificates else { return std::future::pending().await };
    loop {
        if let Ok(ends) = tokio::task::spawn_blocking(read).await {
            let named = |(file, end_s): (PathBuf, i64)| (file.display().to_string(), end_s);
            let certificates =
                ends.map(|ends| ends.into_iter().map(named).collect()).map_err(|error| error.to_string());
            *broker.cluster_watch.certificates.lock() = Some(certificates);
        }
        broker.node.beat(CERTIFICATE_INTERVAL).await;
    }
}

async fn watch_troubles(broker: &Broker) -> Infallible {
    let mut before = BTreeSet::new();
    loop {
        broker.node.beat(TROUBLE_FOR).await;
        let now: BTreeSet<_> = broker.group_reports().iter().flat_map(nodes::troubles).collect();
        *broker.cluster_watch.lasting.lock() = &now & &before;
        before = now;
    }
}

impl Broker {
    pub(crate) fn own_vitals(&self) -> Vitals {
        let replicas = self.local_replicas();
        let syncs =
            replicas.iter().map(|replica| replica.raft.sync_waits()).fold(SyncWaits::default(), SyncWaits::plus);
        Vitals {
            node: self.node_id(),
            writes: syncs.writes,
            waited_ms: millis(syncs.waited),
            waiting_ms: millis(syncs.waiting),
            certificates: self.cluster_watch.certificates.lock().clone().unwrap_or(Ok(Vec::new())),
            churn: self.churn.recent(),
        }
    }

    /// Those of this node, and of the others that answer.
    async fn all_vitals(&self) -> Arc<Vec<Vitals>> {
        let mut known = self.cluster_watch.vitals.lock().await;
        if let Some((_, vitals)) = known.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return vitals.clone();
        }
        // In version 1 nodes cannot ask each other.
        let mut vitals =
            if self.version() >= Version::V2 { self.ask_other_nodes(&Ask::Vitals).await } else { Vec::new() };
        vitals.push(self.own_vitals());
        vitals.sort_by_key(|vitals| vitals.node);
        known.insert((Instant::now(), Arc::new(vitals))).1.clone()
    }

    /// The findings about nodes and groups.
    pub(crate) async fn node_findings(&self, groups: &[GroupReport]) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut unreachable = Vec::new();
        for member in self.members() {
            let answer = member.peer_status.status.as_ref();
            if let Some(alarms) = self.alarms_of(&member) {
                let usage = answer.and_then(|(_, status)| NodeInfo::of(status)).map(|info| info.usage);
                findings.extend(nodes::alarms(member.node, alarms, usage.unwrap_or_default()));
            } else {
                let silent_ms = answer.map(|(asked_at, _)| millis(asked_at.elapsed()));
                findings.push(nodes::unreachable(member.node, &member.address, silent_ms));
                unreachable.push(member.node);
            }
        }
        let lasting = self.cluster_watch.lasting.lock().clone();
        for group in groups {
            findings.extend(nodes::group(group, |trouble| lasting.contains(&trouble), &unreachable));
        }
        for vitals in self.all_vitals().await.iter() {
            findings.extend(nodes::slow_disk(vitals));
            findings.extend(nodes::certificates(vitals, self.now_ms()));
        }
        findings
    }

    /// The findings about those churning clients that `is_shown` lets through.
    pub(crate) async fn churn_findings(&self, is_shown: impl Fn(&Churner) -> bool) -> Vec<Finding> {
        let vitals = self.all_vitals().await;
        nodes::churn(vitals.iter().flat_map(|vitals| &vitals.churn).filter(|churn| is_shown(&churn.churner)))
    }
}
