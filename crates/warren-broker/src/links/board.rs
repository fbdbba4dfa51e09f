//! How the links on this node are doing.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use warren_core::notice::Notice;
use warren_core::{Name, NodeId, VhostName};
use warren_format::{convert, read};

use super::{Link, Uri, Work};
use crate::Broker;
use crate::audit::{Actor, wall_clock_ms};
use crate::groups::Ask;

/// A far broker chooses most of a reason's text.
const REASON_BYTES: usize = 1000;

/// A shovel, or the federation of an exchange or a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkKind {
    Shovel,
    Exchange,
    Queue,
}

/// Whether a link moves messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Starting,
    Running,
    /// It cannot reach one of its ends, or holds a message that it cannot deliver. It keeps trying.
    Stuck,
}

/// Where a link takes messages from, or where it puts them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinkEnd {
    /// Without credentials.
    pub uri: String,
    pub queue: Option<Name>,
    pub exchange: Option<Name>,
    pub key: Option<Name>,
}

/// How one link is doing.
#[derive(Clone, Debug)]
pub struct LinkStatus {
    pub vhost: VhostName,
    pub kind: LinkKind,
    /// A shovel's name, or a digest of what a federation link joins.
    pub id: Name,
    /// That of the shovel, or of the federated exchange or queue.
    pub name: Name,
    /// Empty for a shovel.
    pub upstream: Name,
    pub node: NodeId,
    pub state: LinkState,
    /// Why it is stuck.
    pub reason: String,
    /// When it came into its state.
    pub since_ms: u64,
    pub source: LinkEnd,
    pub destination: LinkEnd,
    /// The messages that its destination has confirmed since it began on this node.
    pub forwarded: u64,
    /// Those that it has taken, and that are not yet confirmed.
    pub pending: u64,
    /// Those that a shovel has yet to move before it deletes itself.
    pub remaining: Option<u64>,
}

convert! {
    enum LinkKind as read::LinkKind { Shovel, Exchange, Queue }
    enum LinkState as read::LinkState { Starting, Running, Stuck }
    struct LinkEnd as read::LinkEnd { uri, queue, exchange, key }
    struct LinkStatus as read::LinkStatus {
        vhost, kind, id, name, upstream, node, state, reason, since_ms, source, destination, forwarded, pending,
        remaining,
    }
}

impl LinkKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::Exchange => "exchange",
            Self::Queue => "queue",
        }
    }
}

impl LinkState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stuck => "stuck",
        }
    }
}

impl LinkEnd {
    pub(super) fn at(uri: &Uri) -> Self {
        Self { uri: uri.shown.clone(), ..Self::default() }
    }
}

impl LinkStatus {
    pub(crate) fn starting(link: &Link, node: NodeId) -> Self {
        let here = LinkEnd::at(&Uri::local(&link.vhost));
        let (kind, name, upstream, (source, destination)) = match &link.work {
            Work::Shovel { shovel, .. } => (LinkKind::Shovel, link.id.clone(), Name::default(), shovel.ends()),
            Work::Exchange(spec, upstream) => {
                let name = Name::from(spec.name.clone());
                let exchange = upstream.exchange.clone().or(Some(name.clone()));
                let source = LinkEnd { exchange, ..LinkEnd::at(&upstream.uris[0]) };
                let destination = LinkEnd { exchange: Some(name.clone()), ..here };
                (LinkKind::Exchange, name, upstream.name.clone(), (source, destination))
            }
            Work::Queue(spec, upstream) => {
                let name = Name::from(spec.name.clone());
                let queue = upstream.queue.clone().or(Some(name.clone()));
                let source = LinkEnd { queue, ..LinkEnd::at(&upstream.uris[0]) };
                let destination = LinkEnd { queue: Some(name.clone()), ..here };
                (LinkKind::Queue, name, upstream.name.clone(), (source, destination))
            }
        };
        Self {
            vhost: link.vhost.clone(),
            kind,
            id: link.id.clone(),
            name,
            upstream,
            node,
            state: LinkState::Starting,
            reason: String::new(),
            since_ms: wall_clock_ms(),
            source,
            destination,
            forwarded: 0,
            pending: 0,
            remaining: None,
        }
    }

    /// Its state in RabbitMQ's word for it.
    pub fn rabbitmq_state(&self) -> &'static str {
        match (self.state, self.kind) {
            (LinkState::Stuck, LinkKind::Shovel) => "terminated",
            (LinkState::Stuck, _) => "error",
            (state, _) => state.as_str(),
        }
    }

    /// An event about it, under the action for its kind.
    fn notice(&self, of_shovel: &'static str, of_federation: &'static str) -> Notice {
        match self.kind {
            LinkKind::Shovel => Notice::about(of_shovel, &self.vhost, &self.name).text("type", "dynamic"),
            kind => Notice::about(of_federation, &self.vhost, &self.name)
                .text("type", kind.as_str())
                .text(kind.as_str(), &self.name)
                .text("upstream", &self.upstream)
                .text("uri", &self.source.uri)
                .text("id", &self.id),
        }
    }
}

/// One link's place on the board.
struct Slot {
    status: Mutex<LinkStatus>,
    restart: Notify,
}

/// The links that run on this node.
#[derive(Default)]
pub(crate) struct Board(Mutex<BTreeMap<(VhostName, Name), Arc<Slot>>>);

impl Board {
    /// Those in one virtual host, or in all.
    pub fn statuses(&self, vhost: Option<&VhostName>) -> Vec<LinkStatus> {
        let slots = self.0.lock();
        let wanted = slots.iter().filter(|((own, _), _)| vhost.is_none_or(|vhost| own == vhost));
        wanted.map(|(_, slot)| slot.status.lock().clone()).collect()
    }

    /// Restarts the link if it runs here. Returns whether it is one of federation, which only its node knows of.
    pub fn restart(&self, vhost: VhostName, id: Name) -> bool {
        let slots = self.0.lock();
        let Some(slot) = slots.get(&(vhost, id)) else { return false };
        slot.restart.notify_one();
        slot.status.lock().kind != LinkKind::Shovel
    }
}

impl Broker {
    /// The links of all nodes that answer, in one virtual host or in all.
    pub(crate) async fn link_statuses(&self, vhost: Option<&VhostName>) -> Vec<LinkStatus> {
        let elsewhere: Vec<Vec<LinkStatus>> = self.ask_other_nodes(&Ask::Links(vhost.cloned())).await;
        elsewhere.into_iter().flatten().chain(self.links.statuses(vhost)).collect()
    }
}

/// Shows a link in lists, metrics, events and the log, until it is dropped.
pub struct Reporter {
    broker: Arc<Broker>,
    slot: Arc<Slot>,
}

impl Reporter {
    pub fn new(broker: Arc<Broker>, link: &Link) -> Self {
        let status = LinkStatus::starting(link, broker.node_id());
        let slot = Arc::new(Slot { status: Mutex::new(status), restart: Notify::new() });
        broker.links.0.lock().insert((link.vhost.clone(), link.id.clone()), slot.clone());
        let reporter = Self { broker, slot };
        reporter.announce(&reporter.slot.status.lock());
        reporter
    }

    /// Waits until an operator asks for a restart.
    pub async fn restart_asked(&self) {
        self.slot.restart.notified().await;
    }

    /// Shows the link as starting again, perhaps with other settings. Its count goes on.
    pub fn start_again(&self, link: &Link) {
        let mut status = self.slot.status.lock();
        *status = LinkStatus { forwarded: status.forwarded, ..LinkStatus::starting(link, status.node) };
        self.announce(&status);
    }

    /// Only a change is logged, so a link that fails in the same way again and again is logged once.
    pub fn set_state(&self, state: LinkState, reason: &str) {
        let reason = &reason[..reason.floor_char_boundary(REASON_BYTES)];
        let mut status = self.slot.status.lock();
        if (status.state, status.reason.as_str()) == (state, reason) {
            return;
        }
        if status.state != state {
            status.since_ms = wall_clock_ms();
        }
        (status.state, status.reason) = (state, reason.into());
        let (vhost, kind, name) = (status.vhost.as_str(), status.kind.as_str(), status.name.as_str());
        let upstream = Some(status.upstream.as_str()).filter(|upstream| !upstream.is_empty());
        match state {
            LinkState::Stuck => tracing::warn!(vhost, kind, name, upstream, reason, "a link is stuck"),
            _ => tracing::info!(vhost, kind, name, upstream, "a link is {}", state.as_str()),
        }
        self.announce(&status);
    }

    /// Shows which of its alternatives the source is.
    pub fn set_source(&self, uri: &Uri) {
        self.slot.status.lock().source.uri.clone_from(&uri.shown);
    }

    pub fn set_destination(&self, uri: &Uri) {
        self.slot.status.lock().destination.uri.clone_from(&uri.shown);
    }

    pub fn count(&self, newly_forwarded: u64, pending: u64, remaining: Option<u64>) {
        let mut status = self.slot.status.lock();
        status.forwarded += newly_forwarded;
        (status.pending, status.remaining) = (pending, remaining);
    }

    fn announce(&self, status: &LinkStatus) {
        let notice = status.notice("shovel.worker.status", "federation.link.status");
        let notice = notice.text("status", status.rabbitmq_state()).text("reason", &status.reason);
        self.broker.host.audit.events.push(&Actor::default(), notice);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let status = self.slot.status.lock().clone();
        let key = (status.vhost.clone(), status.id.clone());
        let mut slots = self.broker.links.0.lock();
        // Its successor may have the place already.
        if slots.get(&key).is_some_and(|slot| Arc::ptr_eq(slot, &self.slot)) {
            slots.remove(&key);
            let notice = status.notice("shovel.worker.removed", "federation.link.removed");
            self.broker.host.audit.events.push(&Actor::default(), notice);
        }
    }
}
