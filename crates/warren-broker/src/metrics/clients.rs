//! The series of single connections, channels and consumers, which only `/metrics/detailed` has.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use warren_core::command::{ClientInfo, Protocol};
use warren_core::traffic::Flow;
use warren_core::view::{ChannelView, ConnectionView, ConsumerView, SocketView};
use warren_core::{ConnectionId, NodeId, Serial};

use super::detailed_name;
use super::rows::RowWriter;
use crate::Broker;
use crate::client_board::{ClientChoice, ClientReports, OwnClient};
use crate::reads::{List, PAGE_OBJECTS, Place, Query, Row};
use crate::replica::LocalReplica;

/// The rows of a group's list whose connections this node reports: its own, and if it leads the group, those of the
/// nodes that have no replica, and so cannot.
pub(super) fn reported_pages(
    replica: Arc<LocalReplica>,
    me: NodeId,
    is_leading: bool,
    list: List,
) -> BoxStream<'static, Vec<Row>> {
    let members = replica.group().member_nodes();
    let is_reported = move |row: &Row| {
        connection_of(row).is_some_and(|view| view.node == me || is_leading && !members.contains(&view.node))
    };
    let pages = async_stream::stream! {
        let mut next = Some(Place::default());
        while let Some(place) = next {
            let query = Query { list: list.clone(), vhosts: Vec::new(), place, objects: PAGE_OBJECTS };
            let mut page = replica.list(query).await;
            page.rows.retain(&is_reported);
            yield page.rows;
            next = page.next;
            tokio::task::yield_now().await;
        }
    };
    pages.boxed()
}

fn connection_of(row: &Row) -> Option<&ConnectionView> {
    match row {
        Row::Connection(view) => Some(view),
        Row::Channel(view) => Some(&view.connection),
        Row::Consumer(view) => Some(&view.connection),
        _ => None,
    }
}

#[derive(Clone, Copy)]
enum Reading {
    Socket(fn(&SocketView) -> u64),
    Connection(fn(&ConnectionView) -> u64),
    Channel(fn(&ChannelView) -> u64),
    /// Also takes the time.
    Consumer(fn(&ConsumerView, u64) -> f64),
}

/// A series' name, its help and its value. It is a counter if its name says so.
type Known = (&'static str, &'static str, Reading);

const FAMILIES: [(&str, &[Known]); 6] = [
    (
        "connection_coarse_metrics",
        &[
            (
                "rabbitmq_connection_incoming_bytes_total",
                "Bytes received",
                Reading::Socket(|socket| socket.received.bytes),
            ),
            ("rabbitmq_connection_outgoing_bytes_total", "Bytes sent", Reading::Socket(|socket| socket.sent.bytes)),
        ],
    ),
    (
        "connection_metrics",
        &[
            (
                "rabbitmq_connection_incoming_packets_total",
                "Reads from the socket",
                Reading::Socket(|socket| socket.received.calls),
            ),
            (
                "rabbitmq_connection_outgoing_packets_total",
                "Writes to the socket",
                Reading::Socket(|socket| socket.sent.calls),
            ),
            ("rabbitmq_connection_channels", "Open channels", Reading::Connection(|view| view.channels as u64)),
        ],
    ),
    (
        "channel_metrics",
        &[
            ("rabbitmq_channel_consumers", "Consumers", Reading::Channel(|view| view.consumers as u64)),
            ("rabbitmq_channel_messages_unacked", "Deliveries that it holds", Reading::Channel(|view| view.unacked)),
            (
                "rabbitmq_consumer_prefetch",
                "Its limit for each consumer",
                Reading::Channel(|view| view.prefetch.into()),
            ),
            ("rabbitmq_channel_prefetch", "Its global limit", Reading::Channel(|view| view.shared_prefetch.into())),
        ],
    ),
    (
        "channel_exchange_metrics",
        &[
            (
                "rabbitmq_channel_messages_published_total",
                "Publishes",
                Reading::Channel(|view| view.traffic[Flow::Published]),
            ),
            (
                "rabbitmq_channel_messages_confirmed_total",
                "Publishes confirmed",
                Reading::Channel(|view| view.stats.confirm.total()),
            ),
            (
                "rabbitmq_channel_messages_unroutable_returned_total",
                "Unroutable messages returned",
                Reading::Channel(|view| view.stats.return_unroutable.total()),
            ),
            (
                "rabbitmq_channel_messages_unroutable_dropped_total",
                "Unroutable messages dropped",
                Reading::Channel(|view| view.stats.drop_unroutable.total()),
            ),
        ],
    ),
    (
        "channel_queue_metrics",
        &[
            ("rabbitmq_channel_get_ack_total", "Gets that ack", Reading::Channel(|view| view.stats.get.total())),
            (
                "rabbitmq_channel_get_total",
                "Gets with auto-ack",
                Reading::Channel(|view| view.stats.get_no_ack.total()),
            ),
            (
                "rabbitmq_channel_get_empty_total",
                "Gets that found nothing",
                Reading::Channel(|view| view.stats.get_empty.total()),
            ),
            (
                "rabbitmq_channel_messages_delivered_ack_total",
                "Deliveries to consumers that ack",
                Reading::Channel(|view| view.stats.deliver.total()),
            ),
            (
                "rabbitmq_channel_messages_delivered_total",
                "Deliveries to consumers with auto-ack",
                Reading::Channel(|view| view.stats.deliver_no_ack.total()),
            ),
            (
                "rabbitmq_channel_messages_redelivered_total",
                "Deliveries marked redelivered",
                Reading::Channel(|view| view.traffic[Flow::Redelivered]),
            ),
            (
                "rabbitmq_channel_messages_acked_total",
                "Messages acked",
                Reading::Channel(|view| view.traffic[Flow::Acked]),
            ),
        ],
    ),
    (
        "consumer_metrics",
        &[
            (
                "warren_consumer_messages_unacked",
                "Deliveries that it holds",
                Reading::Consumer(|view, _| view.unacked as f64),
            ),
            (
                "warren_consumer_oldest_unacked_age_seconds",
                "How long it has held the oldest of them",
                Reading::Consumer(oldest_unacked_age_s),
            ),
            (
                "warren_consumer_messages_acked_total",
                "Messages acked",
                Reading::Consumer(|view, _| view.traffic[Flow::Acked] as f64),
            ),
        ],
    ),
];

fn oldest_unacked_age_s(consumer: &ConsumerView, now_ms: u64) -> f64 {
    consumer.oldest_unacked_ms.map_or(0, |at_ms| now_ms.saturating_sub(at_ms)) as f64 / 1000.0
}

/// Stands where RabbitMQ has a process id. No other connection, channel or consumer ever has the same.
fn id_label(connection: ConnectionId, serial: Serial) -> String {
    format!("{}.{serial}", connection.epoch)
}

/// One name with a series for each connection, channel or consumer. Each takes its own pass over them.
pub(super) struct ClientSeries {
    rows: RowWriter,
    reading: Reading,
    /// With none it has all.
    vhosts: BTreeSet<String>,
}

impl ClientSeries {
    pub fn detailed(families: &[String], vhosts: &[String]) -> Vec<Self> {
        let wanted = FAMILIES.into_iter().filter(|(own, _)| families.iter().any(|family| family == own));
        let series = |&(name, help, reading): &Known| {
            let rows = match name.ends_with("_total") {
                true => RowWriter::counter(detailed_name(name), help),
                false => RowWriter::gauge(detailed_name(name), help),
            };
            Self { rows, reading, vhosts: vhosts.iter().cloned().collect() }
        };
        wanted.flat_map(|(_, known)| known).map(series).collect()
    }

    /// The text, a page at a time.
    pub fn text(mut self, broker: Arc<Broker>) -> BoxStream<'static, String> {
        let text = async_stream::stream! {
            let list = match self.reading {
                Reading::Socket(read) => {
                    let clients = broker.clients.all();
                    for page in clients.chunks(PAGE_OBJECTS) {
                        yield self.write_sockets(page, read);
                        tokio::task::yield_now().await;
                    }
                    return;
                }
                Reading::Connection(_) => List::Connections,
                Reading::Channel(_) => List::Channels,
                Reading::Consumer(_) => List::AllConsumers,
            };
            let readers = ClientReports::of(broker.clients.reports(ClientChoice::Reading));
            for replica in broker.local_replicas() {
                let is_leading = replica.group().is_leading();
                let mut pages = reported_pages(replica.clone(), broker.node_id(), is_leading, list.clone());
                while let Some(rows) = pages.next().await {
                    yield self.write_page(rows, &readers, replica.group().now_ms());
                }
            }
        };
        text.boxed()
    }

    fn write_sockets(&mut self, clients: &[Arc<OwnClient>], read: fn(&SocketView) -> u64) -> String {
        let mut text = String::new();
        for own in clients {
            if let Some(socket) = own.socket() {
                let id = id_label(own.id, own.id.serial);
                self.write(&mut text, (own.id, &own.vhost, &own.client), &[("channel", &id)], read(&socket) as f64);
            }
        }
        text
    }

    fn write_page(&mut self, rows: Vec<Row>, readers: &ClientReports, now_ms: u64) -> String {
        fn owner(view: &ConnectionView) -> (ConnectionId, &str, &ClientInfo) {
            (view.id, &view.vhost, &view.client)
        }
        // As in RabbitMQ, a connection of AMQP 1.0 has no channels.
        let has_channels = |view: &ConnectionView| !matches!(view.client.protocol, Protocol::Amqp10 { .. });
        let mut text = String::new();
        for row in rows {
            match (self.reading, row) {
                (Reading::Connection(read), Row::Connection(view)) if has_channels(&view) => {
                    let id = id_label(view.id, view.id.serial);
                    self.write(&mut text, owner(&view), &[("channel", &id)], read(&view) as f64);
                }
                (Reading::Channel(read), Row::Channel(mut view)) if has_channels(&view.connection) => {
                    readers.complete(&mut view);
                    let id = id_label(view.connection.id, view.key.serial());
                    self.write(&mut text, owner(&view.connection), &[("channel", &id)], read(&view) as f64);
                }
                (Reading::Consumer(read), Row::Consumer(view)) => {
                    let id = id_label(view.connection.id, view.key.serial());
                    let labels = [("consumer", id.as_str()), ("queue", view.queue.as_str())];
                    self.write(&mut text, owner(&view.connection), &labels, read(&view, now_ms));
                }
                _ => {}
            }
        }
        text
    }

    fn write(
        &mut self,
        text: &mut String,
        (id, vhost, client): (ConnectionId, &str, &ClientInfo),
        own_labels: &[(&str, &str)],
        value: f64,
    ) {
        if !self.vhosts.is_empty() && !self.vhosts.contains(vhost) {
            return;
        }
        let client_name = client.client_name().unwrap_or_default();
        let connection = client.connection_name(id);
        let labels = [("client", client_name.as_str()), ("connection", connection.as_str()), ("vhost", vhost)];
        self.rows.write(text, &[own_labels, &labels].concat(), value);
    }
}
