//! Reading the history: from this node's replica, or from another's if that goes further back.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use warren_core::view::ChannelKey;
use warren_core::{ConnectionId, ExchangeName, GroupId, Machine, NodeId, QueueName, Version, VhostName};
use warren_format::{Convert, convert, history};
use warren_raft::GroupRef;

use super::{History, INTERVAL, Key, Times, millis};
use crate::groups::Ask;
use crate::host::NodeInfo;
use crate::reads::PAGE_OBJECTS;
use crate::replica::LocalReplica;
use crate::{Broker, CLIENT_WAIT};

/// A history whose latest pass is older than this is passed over for one that goes on.
const STALE: Duration = Duration::from_mins(1);
/// Another node is asked only if its history could be longer by this much.
const WORTH_ASKING: Duration = INTERVAL.saturating_mul(2);

/// What a history is asked of.
#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Group,
    /// The sum over some virtual hosts of one group.
    Vhosts(Vec<VhostName>),
    Queue(VhostName, QueueName),
    Exchange(VhostName, ExchangeName),
    Connection(ConnectionId),
    Channel(ChannelKey),
}

/// A request for the histories of some objects in one group.
#[derive(Clone)]
pub(crate) struct HistoryQuery {
    subjects: Vec<Subject>,
    times: Times,
}

/// A replica's answer: a history for each subject, and the time that its store covers.
pub(crate) struct Histories {
    histories: Vec<History>,
    since_ms: u64,
    until_ms: u64,
}

convert! {
    enum Subject as history::HistorySubject {
        Group, Vhosts(names), Queue(vhost, name), Exchange(vhost, name), Connection(id), Channel(key),
    }
    struct HistoryQuery as history::HistoryQuery { subjects, times }
    struct Histories as history::Histories { histories, since_ms, until_ms }
}

impl Subject {
    /// The series to add up. What does not exist has none.
    fn keys(&self, machine: &Machine) -> Vec<Key> {
        match self {
            Self::Group => vec![Key::Group],
            Self::Vhosts(names) => names.iter().filter_map(|name| machine.vhost_number(name)).map(Key::Vhost).collect(),
            Self::Queue(vhost, name) => Vec::from_iter(machine.queue_number(vhost, name).map(Key::Queue)),
            Self::Exchange(vhost, name) => Vec::from_iter(machine.exchange_number(vhost, name).map(Key::Exchange)),
            Self::Connection(id) => vec![Key::Connection(*id)],
            Self::Channel(key) => vec![Key::Channel(key.to_form())],
        }
    }
}

impl Histories {
    /// The lower, the better.
    fn rank(&self, now_ms: u64) -> (bool, u64) {
        (self.until_ms + millis(STALE) < now_ms, self.since_ms)
    }
}

impl LocalReplica {
    /// `None` before its first pass.
    pub(crate) async fn histories(&self, HistoryQuery { subjects, times }: HistoryQuery) -> Option<Histories> {
        let coverage = self.history.lock().coverage()?;
        let mut histories = Vec::with_capacity(subjects.len());
        for page in subjects.chunks(PAGE_OBJECTS) {
            let page = page.to_vec();
            let find = move |machine: &Machine| Vec::from_iter(page.iter().map(|subject| subject.keys(machine)));
            for keys in self.query_page(find).await {
                let mut parts = Vec::with_capacity(keys.len());
                for key in keys {
                    parts.push(self.history.lock().history(key, times));
                    tokio::task::consume_budget().await;
                }
                histories.push(History::sum(&parts, times));
            }
        }
        Some(Histories { histories, since_ms: coverage.since_ms, until_ms: coverage.until_ms })
    }
}

impl Broker {
    /// The subjects' histories in their order, from one query for each group. A group that is down has empty ones.
    pub(crate) async fn histories(&self, subjects: Vec<(GroupId, Subject)>, times: Times) -> Vec<History> {
        let groups: Vec<_> = subjects.iter().map(|(group, _)| *group).collect();
        let mut by_group = BTreeMap::<GroupId, Vec<Subject>>::new();
        for (group, subject) in subjects {
            by_group.entry(group).or_default().push(subject);
        }
        let reads = by_group.into_iter().map(|(group, subjects)| async move {
            (group, self.longest_histories(group, HistoryQuery { subjects, times }).await.into_iter())
        });
        let mut answers = BTreeMap::from_iter(join_all(reads).await);
        groups.iter().map(|group| answers.get_mut(group).and_then(Iterator::next).unwrap_or_default()).collect()
    }

    async fn longest_histories(&self, group: GroupId, query: HistoryQuery) -> Vec<History> {
        let now_ms = self.now_ms();
        let mut best = match self.local_replica(group) {
            Some(replica) => replica.histories(query.clone()).await,
            None => None,
        };
        let oldest_ms = query.times.oldest_ms();
        let ask = Ask::History(query);
        for (group, node, uptime_ms) in self.other_replicas(group) {
            let enough_ms = oldest_ms.max(now_ms.saturating_sub(uptime_ms) + millis(WORTH_ASKING));
            if best.as_ref().is_some_and(|best| best.rank(now_ms) <= (false, enough_ms)) {
                break;
            }
            if let Ok(Ok(Some(theirs))) = timeout(CLIENT_WAIT, self.ask::<Option<Histories>>(group, node, &ask)).await
                && best.as_ref().is_none_or(|best| theirs.rank(now_ms) < best.rank(now_ms))
            {
                best = Some(theirs);
            }
        }
        best.map(|best| best.histories).unwrap_or_default()
    }

    /// The other nodes that answer and have a replica of a group, each with its uptime, the longest first.
    fn other_replicas(&self, id: GroupId) -> Vec<(GroupRef, NodeId, u64)> {
        let (group, nodes): (_, Vec<_>) = match self.find_group(id) {
            Some(group) => (group, self.node.sightings(group).iter().map(|replica| replica.node).collect()),
            // In version 1 nodes cannot ask each other.
            None if id == GroupId::CATALOG && self.version() >= Version::V2 => {
                (GroupRef::CATALOG, self.catalog.group().member_nodes())
            }
            None => return Vec::new(),
        };
        let with_uptime = |node: NodeId| {
            let info = NodeInfo::of(self.node.catalog().peer_status(node).current()?)?;
            // One that has not said may have been up for any time.
            Some((group, node, if info.usage.uptime_ms == 0 { u64::MAX } else { info.usage.uptime_ms }))
        };
        let mut others: Vec<_> =
            nodes.into_iter().filter(|node| *node != self.node_id()).filter_map(with_uptime).collect();
        others.sort_by_key(|(_, _, uptime_ms)| Reverse(*uptime_ms));
        others
    }
}
