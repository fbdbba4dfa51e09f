//! The peer monitor: every node keeps asking every other for its status. That one exchange, which writes nothing, is
//! how nodes find a cluster and its groups' leaders, notice a dead peer, learn of alarms, know how much log to keep,
//! and compare their results.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use warren_format::Convert;
use warren_format::peer::{Greeting, ReplicaStatus};
use warren_ids::{GroupId, NodeId};

use crate::peer::Report;
use crate::peer::frames::frame_with;
use crate::{CallError, Node, Stop};

const INTERVAL: Duration = Duration::from_millis(200);
const OUTSIDER_INTERVAL: Duration = Duration::from_secs(5);
/// The pauses between the polls of a node whose connection has just broken. A process that is ending may still accept
/// a connection, and what it has sent may be read after the first refusal.
const PAUSES_AFTER_BREAK_MS: [u64; 6] = [2, 4, 8, 16, 32, 64];

impl Node {
    /// The answer to a peer's monitor.
    pub(crate) fn report(&self) -> Result<Bytes, CallError> {
        let of_replica = |(group, status): (GroupId, crate::Status)| {
            let (health, voters) = (status.health.clone()?, status.voters.to_form());
            Some((group.0, ReplicaStatus { status: status.to_form(), health, voters }))
        };
        let replicas = self.data_replicas().into_iter().map(|replica| (replica.id, replica.status()));
        let status = self.catalog.status();
        let greeting = Greeting {
            version: status.version,
            newest: status.newest,
            health: status.health.clone(),
            replicas: replicas.filter_map(of_replica).collect(),
        };
        frame_with(greeting, &status.to_form())
    }

    /// Whether a node is only in the settings, while this one votes in a cluster that works without it. Such a node
    /// may not exist at all, as when the settings leave room to grow.
    fn is_outsider(&self, node: NodeId) -> bool {
        let catalog = &self.catalog.group;
        // After a long time without a leader, the members that a node knows may no longer be the cluster.
        let is_in_step = catalog.in_step_at().is_some_and(|at| at.elapsed() < self.timeouts().node);
        !catalog.member_nodes().contains(&node) && catalog.is_settled_voter() && is_in_step
    }

    /// Polls the other nodes for their status. Returns only if this node's results differ from the majority's.
    pub(crate) async fn watch_peers(&self) -> Stop {
        let (mut watchers, mut watched) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            let others = self.catalog.other_nodes();
            watchers.extend(others.keys().filter(|node| watched.insert(**node)).map(|node| self.watch(*node)));
            *self.shared.addresses.lock() = others;
            if let Some(replica) = self.replicas().into_iter().find(|replica| replica.is_outvoted()) {
                let of_group = if replica.is_catalog() { String::new() } else { format!(" in group {}", replica.id) };
                return Stop::Disputed(format!("this replica's results differ from those of the majority{of_group}"));
            }
            self.check_witnesses_asked();
            tokio::select! {
                biased;
                Some(node) = watchers.next() => watched.retain(|other| *other != node),
                _ = self.shared.beat(INTERVAL) => {}
            }
        }
    }

    /// Monitors one node. Returns its number once it is no longer of interest.
    async fn watch(&self, node: NodeId) -> NodeId {
        let poll_now = Notify::new();
        tokio::select! {
            biased;
            () = self.keep_polling(node, &poll_now) => {}
            never = self.watch_connection(node, &poll_now) => match never {},
        }
        self.forget(node);
        node
    }

    /// Has a node polled as soon as the connection to it breaks, whether or not any group has traffic.
    async fn watch_connection(&self, node: NodeId, poll_now: &Notify) -> Infallible {
        loop {
            self.shared.beat(INTERVAL).await;
            let answers = self.catalog.statuses.lock().get(&node).is_some_and(|known| known.current().is_some());
            let Some(address) = self.shared.address_of(node).filter(|_| answers) else { continue };
            self.shared.config.peers.idle_call(&address).await;
            for pause_ms in PAUSES_AFTER_BREAK_MS {
                poll_now.notify_one();
                sleep(Duration::from_millis(pause_ms)).await;
            }
        }
    }

    /// Polls one node for as long as it is of interest.
    async fn keep_polling(&self, node: NodeId, poll_now: &Notify) {
        while let Some(address) = self.shared.address_of(node) {
            let asked_at = Instant::now();
            let furthest = self.furthest_applied();
            let mut answer = self.shared.config.peers.report(&address).await;
            if let Ok(Report { node, replicas }) = &mut answer {
                node.furthest_when_asked = furthest.get(&GroupId::CATALOG).copied();
                for (group, status) in replicas {
                    status.furthest_when_asked = Some(furthest.get(group).copied().unwrap_or(0));
                }
            }
            if answer.is_err() && self.is_outsider(node) {
                self.forget(node);
                // A data group may still count it as a member.
                self.observe_replicas(node, asked_at, Ok(BTreeMap::new()));
                while self.is_outsider(node) && asked_at.elapsed() < OUTSIDER_INTERVAL {
                    sleep(INTERVAL).await;
                }
                continue;
            }
            let (status, replicas) = match answer.and_then(|report| self.check_peer(node, report)) {
                Ok(Report { node, replicas }) => (Ok(node), Ok(replicas)),
                Err(error) => (Err(error.clone()), Err(error)),
            };
            self.note_if_gone(node, asked_at, &status);
            self.catalog.observe(node, asked_at, status);
            self.observe_replicas(node, asked_at, replicas);
            self.check_witnesses_asked();
            let pause = if self.catalog.group.leader().is_some() { INTERVAL } else { INTERVAL / 4 };
            tokio::select! {
                biased;
                _ = self.shared.beat(pause) => {}
                () = self.shared.hurry.notified() => {}
                () = poll_now.notified() => {}
            }
        }
    }

    /// Records evidence that a node's process has ended: its port refuses connections, or it has had a new disk.
    fn note_if_gone(&self, node: NodeId, asked_at: Instant, answer: &Result<crate::Status, CallError>) {
        let known_id = || Some(self.catalog.statuses.lock().get(&node)?.status.as_ref()?.1.identity.raft_id);
        let at = match answer {
            Err(CallError::Refused) => asked_at,
            Ok(status) if known_id().is_some_and(|id| id != status.identity.raft_id) => Instant::now(),
            _ => return,
        };
        self.shared.gone_at.send_modify(|gone_at| {
            gone_at.insert(node, at);
        });
    }

    /// The most entries that any replica of each group is known to have applied.
    fn furthest_applied(&self) -> BTreeMap<GroupId, u64> {
        let mut furthest = BTreeMap::new();
        let mut note = |group: GroupId, applied: u64| {
            let known = furthest.entry(group).or_insert(0);
            *known = applied.max(*known);
        };
        for replica in self.replicas() {
            note(replica.id, replica.applied());
        }
        for status in self.catalog.statuses.lock().values().filter_map(|peer_status| peer_status.current()) {
            note(GroupId::CATALOG, status.applied);
        }
        for (group, status) in self.sightings.lock().values().flatten() {
            note(*group, status.applied);
        }
        furthest
    }

    fn observe_replicas(
        &self,
        node: NodeId,
        asked_at: Instant,
        answer: Result<BTreeMap<GroupId, crate::Status>, CallError>,
    ) {
        let absence = answer.as_ref().err().cloned().unwrap_or(CallError::NoReplica);
        let theirs = answer.unwrap_or_default();
        for replica in self.data_replicas() {
            let is_same_group = |status: &&crate::Status| status.identity.cluster == replica.identity().cluster;
            let status = theirs.get(&replica.id).filter(is_same_group).cloned();
            replica.observe(node, asked_at, status.ok_or_else(|| absence.clone()));
        }
        let theirs = theirs.into_iter().map(|(group, status)| (group, Arc::new(status)));
        self.sightings.lock().insert(node, theirs.collect());
    }

    fn forget(&self, node: NodeId) {
        self.sightings.lock().remove(&node);
        self.replicas().iter().for_each(|replica| replica.forget(node));
    }

    fn check_witnesses_asked(&self) {
        self.catalog.check_witnesses_asked(&[]);
        let mut starting = self.data_replicas();
        starting.retain(|replica| !replica.group.network.elections.has_asked_witnesses());
        if !starting.is_empty() {
            let nodes = self.catalog.group.member_nodes();
            let nodes_of_interest = self.shared.addresses.lock().clone();
            for replica in starting {
                // A member that this node has no address of cannot be asked.
                for node in
                    replica.group.member_nodes().into_iter().filter(|node| !nodes_of_interest.contains_key(node))
                {
                    replica.observe(node, Instant::now(), Err(CallError::NoReplica));
                }
                replica.check_witnesses_asked(&nodes);
            }
        }
    }

    fn check_peer(&self, node: NodeId, report: Report) -> Result<Report, CallError> {
        let status = &report.node;
        let ours = self.identity().cluster.filter(|_| self.catalog.group.log.last().is_some());
        if status.identity.node != node {
            return Err(CallError::from_cause(format!("node {} answers at its address", status.identity.node)));
        }
        if status.logged > 0 && ours.is_some_and(|ours| status.identity.cluster != Some(ours)) {
            return Err(CallError::from_cause(
                "it belongs to another cluster: empty the data directory of the one that should join",
            ));
        }
        self.catalog.check_peer_version(status)?;
        Ok(report)
    }
}
