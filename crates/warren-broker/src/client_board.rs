//! What only its own node knows of a connection: the bytes through its socket, its deliveries from streams, the
//! direct replies that have gone from node to node, and the empty gets that the node has answered.
//!
//! None of that passes through the log. So a list asks each node for it, once, and adds it to the machine's views.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::timeout;
use warren_core::command::{ChannelMode, ClientInfo, Protocol};
use warren_core::traffic::{ChannelStats, Count, Flow};
use warren_core::view::{ChannelView, ConnectionView, ConsumerView, SocketView, Transfer};
use warren_core::{ConnectionId, NodeId, Serial, VhostName};
use warren_format::{convert, read};
use warren_raft::GroupRef;

use crate::Broker;
use crate::audit::wall_clock_ms;
use crate::groups::Ask;
use crate::reads::Rows;

/// How long a list waits for a node that has stopped answering, and is not yet known to be down.
const ANSWER_TIME: Duration = Duration::from_millis(500);

/// One direction of a socket. It goes by the node's own clock, which is cheaper to read than the cluster's.
#[derive(Clone, Copy, Default)]
struct Direction {
    bytes: Count,
    calls: u64,
}

impl Direction {
    fn count(&mut self, bytes: usize) {
        self.bytes.add(bytes as u64, wall_clock_ms());
        self.calls += 1;
    }

    fn view(self, now_ms: u64) -> Transfer {
        Transfer { bytes: self.bytes.total(), bytes_per_second: self.bytes.per_second(now_ms), calls: self.calls }
    }
}

/// A connection's messages that the machine has not seen, also by its channels and consumers while they last.
#[derive(Clone, Default)]
pub(crate) struct OwnTraffic {
    delivered: Count,
    channels: BTreeMap<Serial, ChannelStats>,
    consumers: BTreeMap<Serial, Count>,
    /// The direct replies that it has published.
    replied: Count,
    replying_channels: BTreeMap<Serial, Count>,
}

#[derive(Default)]
struct Counts {
    received: Direction,
    sent: Direction,
    traffic: Option<Box<OwnTraffic>>,
}

/// One session's counts, which its front and its readers add to.
#[derive(Default)]
pub(crate) struct ClientCounts(Mutex<Counts>);

impl ClientCounts {
    pub fn count_received(&self, bytes: usize) {
        self.0.lock().received.count(bytes);
    }

    pub fn count_sent(&self, bytes: usize) {
        self.0.lock().sent.count(bytes);
    }

    /// `now_ms` is the cluster's time, since these are added to the machine's counts.
    pub fn count_read(&self, channel: Serial, consumer: Serial, deliveries: u64, auto_ack: bool, now_ms: u64) {
        let counts = &mut *self.0.lock();
        let traffic = counts.traffic.get_or_insert_default();
        traffic.delivered.add(deliveries, now_ms);
        traffic.channels.entry(channel).or_default().deliveries(auto_ack).add(deliveries, now_ms);
        traffic.consumers.entry(consumer).or_default().add(deliveries, now_ms);
    }

    /// Counts a direct reply that the client has published.
    pub fn count_reply(&self, channel: Serial, now_ms: u64) {
        let counts = &mut *self.0.lock();
        let traffic = counts.traffic.get_or_insert_default();
        traffic.replied.add(1, now_ms);
        traffic.replying_channels.entry(channel).or_default().add(1, now_ms);
    }

    pub fn count_empty_get(&self, channel: Serial, now_ms: u64) {
        self.0.lock().traffic.get_or_insert_default().channels.entry(channel).or_default().get_empty.add(1, now_ms);
    }

    /// Drops the count of a channel or a consumer that has ended. No two of them have the same serial.
    pub fn forget(&self, serial: Serial) {
        if let Some(traffic) = &mut self.0.lock().traffic {
            traffic.channels.remove(&serial);
            traffic.consumers.remove(&serial);
            traffic.replying_channels.remove(&serial);
        }
    }
}

/// A connection on this node whose client has said who it is.
pub(crate) struct OwnClient {
    pub id: ConnectionId,
    pub vhost: VhostName,
    pub client: ClientInfo,
    pub counts: Arc<ClientCounts>,
}

impl OwnClient {
    pub fn socket(&self) -> Option<SocketView> {
        let now_ms = wall_clock_ms();
        let Counts { received, sent, .. } = *self.counts.0.lock();
        let has_own_socket = self.client.protocol != Protocol::Grpc;
        has_own_socket.then(|| SocketView { received: received.view(now_ms), sent: sent.view(now_ms) })
    }

    fn report(&self) -> ClientReport {
        let traffic = self.counts.0.lock().traffic.clone();
        ClientReport { connection: self.id, socket: self.socket(), traffic }
    }
}

/// A node's connections.
#[derive(Default)]
pub(crate) struct ClientBoard(Mutex<BTreeMap<ConnectionId, Arc<OwnClient>>>);

impl ClientBoard {
    pub fn add(&self, client: OwnClient) {
        self.0.lock().insert(client.id, Arc::new(client));
    }

    pub fn remove(&self, id: ConnectionId) {
        self.0.lock().remove(&id);
    }

    pub fn all(&self) -> Vec<Arc<OwnClient>> {
        self.0.lock().values().cloned().collect()
    }

    pub fn reports(&self, choice: ClientChoice) -> Vec<ClientReport> {
        let chosen = match choice {
            ClientChoice::Only(id) => Vec::from_iter(self.0.lock().get(&id).cloned()),
            ClientChoice::All | ClientChoice::Reading => self.all(),
        };
        let is_wanted = |report: &ClientReport| choice != ClientChoice::Reading || report.traffic.is_some();
        chosen.iter().map(|client| client.report()).filter(is_wanted).collect()
    }
}

/// Which of a node's connections are asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClientChoice {
    All,
    /// Those that have read from a stream, had an empty get, or had or sent a direct reply from node to node.
    Reading,
    Only(ConnectionId),
}

/// What a node tells of one of its connections.
pub(crate) struct ClientReport {
    connection: ConnectionId,
    socket: Option<SocketView>,
    traffic: Option<Box<OwnTraffic>>,
}

convert! {
    enum ClientChoice as read::ClientChoice { All, Reading, Only(connection) }
    struct ClientReport as read::ClientReport { connection, socket, traffic }
    struct OwnTraffic as read::OwnTraffic { delivered, channels, consumers, replied, replying_channels }
}

/// The reports of some nodes, by connection.
pub(crate) struct ClientReports(BTreeMap<ConnectionId, ClientReport>);

impl ClientReports {
    pub fn of(reports: impl IntoIterator<Item = ClientReport>) -> Self {
        Self(reports.into_iter().map(|report| (report.connection, report)).collect())
    }

    pub fn complete(&self, view: &mut impl ClientView) {
        if let Some(report) = self.0.get(&view.connection().id) {
            view.add(report);
        }
    }
}

/// A view to which its connection's node has something to add.
pub(crate) trait ClientView: Send + 'static {
    fn connection(&self) -> &ConnectionView;

    fn add(&mut self, report: &ClientReport);

    /// Whether it is worth asking for the report.
    fn may_lack_counts(&self) -> bool {
        true
    }
}

impl ClientView for ConnectionView {
    fn connection(&self) -> &ConnectionView {
        self
    }

    fn add(&mut self, report: &ClientReport) {
        self.socket = report.socket.map(Box::new);
        if let Some(traffic) = &report.traffic {
            self.traffic.merge(Flow::Delivered, traffic.delivered);
            self.traffic.merge(Flow::Published, traffic.replied);
        }
    }
}

impl ClientView for ChannelView {
    fn connection(&self) -> &ConnectionView {
        &self.connection
    }

    fn add(&mut self, report: &ClientReport) {
        let Some(traffic) = &report.traffic else { return };
        if let Some(replied) = traffic.replying_channels.get(&self.key.serial()) {
            self.traffic.merge(Flow::Published, *replied);
            if self.mode == ChannelMode::Confirm || self.connection.client.protocol == Protocol::Grpc {
                self.stats.confirm.merge(*replied);
            }
        }
        let Some(read) = traffic.channels.get(&self.key.serial()) else { return };
        self.stats.get_empty.merge(read.get_empty);
        self.stats.deliver.merge(read.deliver);
        self.stats.deliver_no_ack.merge(read.deliver_no_ack);
        self.traffic.merge(Flow::Delivered, read.deliver);
        self.traffic.merge(Flow::Delivered, read.deliver_no_ack);
    }
}

impl ClientView for ConsumerView {
    fn connection(&self) -> &ConnectionView {
        &self.connection
    }

    fn add(&mut self, report: &ClientReport) {
        if let Some(read) = report.traffic.as_ref().and_then(|traffic| traffic.consumers.get(&self.key.serial())) {
            self.traffic.merge(Flow::Delivered, *read);
        }
    }

    fn may_lack_counts(&self) -> bool {
        self.is_reader
    }
}

impl Broker {
    /// Asks one node, or all. Those that do not answer are left out, and those that are known to be down cost nothing.
    pub(crate) async fn client_reports(&self, only: Option<NodeId>, choice: ClientChoice) -> ClientReports {
        let me = self.node_id();
        let is_asked = |node: NodeId| only.is_none_or(|only| only == node);
        let mut others = self.members();
        others.retain(|member| member.node != me && is_asked(member.node) && member.peer_status.current().is_some());
        let ask = Ask::Clients(choice);
        let calls = others
            .iter()
            .map(|member| timeout(ANSWER_TIME, self.ask::<Vec<ClientReport>>(GroupRef::CATALOG, member.node, &ask)));
        let answers = join_all(calls).await.into_iter().flatten().flatten();
        let own = is_asked(me).then(|| self.clients.reports(choice));
        ClientReports::of(answers.chain(own).flatten())
    }

    /// Adds to a list what the nodes know. They are asked when the first row needs that.
    pub(crate) fn with_client_reports<V: ClientView>(
        self: &Arc<Self>,
        mut rows: Rows<V>,
        choice: ClientChoice,
    ) -> Rows<V> {
        let broker = self.clone();
        let completed = async_stream::try_stream! {
            let mut reports = None;
            while let Some(mut view) = rows.try_next().await? {
                if reports.is_none() && view.may_lack_counts() {
                    let only = matches!(choice, ClientChoice::Only(_)).then_some(view.connection().node);
                    reports = Some(broker.client_reports(only, choice).await);
                }
                if let Some(reports) = &reports {
                    reports.complete(&mut view);
                }
                yield view;
            }
        };
        completed.boxed()
    }
}
