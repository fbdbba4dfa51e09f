//! `warren connection`, `warren consumer` and `warren queue publishers`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value as Json, json};
use warren_client::proto::{
    Channel, CloseConnectionsRequest, Connection, Consumer, GetConnectionRequest, GetTopPublishersRequest,
    ListChannelsRequest, ListConnectionsRequest, ListConsumersRequest, QueueUse, TopPublisher,
};
use warren_client::{Client, Node};

use super::output::{Report, aligned, joined, time, unless_empty};
use super::remote::diagnostics;
use super::traffic::{activity, counts_and_rates, rate, rates};
use super::values::table_json;
use super::{durations, not_found};

#[derive(Subcommand)]
pub enum ConnectionCommand {
    /// List the connections of all nodes with their rates, the busiest first.
    List {
        #[command(flatten)]
        scope: Scope,
        /// Only those of this user.
        #[arg(long, value_name = "USER")]
        of_user: Option<String>,
    },
    /// Show one connection, with its queues, channels and consumers.
    Show {
        /// As `connection list` gives it, in quotes.
        name: String,
    },
    /// Close connections, which requeues the messages that they hold.
    Close {
        /// As `connection list` gives them, each in quotes.
        #[arg(value_name = "NAME", required_unless_present = "of_user")]
        names: Vec<String>,
        /// Close all that this user has, in every virtual host.
        #[arg(long, value_name = "USER", conflicts_with = "names")]
        of_user: Option<String>,
        /// What the clients are told.
        #[arg(long, default_value = "closed from the command line")]
        reason: String,
    },
}

#[derive(Subcommand)]
pub enum ConsumerCommand {
    /// List the consumers, first those that have held a message longest.
    List {
        #[command(flatten)]
        scope: Scope,
        /// Only those of this queue.
        #[arg(long, conflicts_with = "all_vhosts")]
        queue: Option<String>,
    },
}

#[derive(Args)]
pub struct Scope {
    /// Of every virtual host that you may see, and not only that of --vhost.
    #[arg(long)]
    all_vhosts: bool,
    /// Only those with this text in the client's name, the connection's, the user's or a consumer's tag.
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    search: String,
    /// Stop after this many. The default is all.
    #[arg(long, short = 'n')]
    count: Option<usize>,
}

impl Scope {
    fn report(&self, rows: impl ExactSizeIterator<Item = Json>) -> Report {
        let total = rows.len();
        let shown = self.count.unwrap_or(total);
        Report::Rows(rows.take(shown).collect()).cut_short_if(shown < total, &format!("it has {shown} of {total}"))
    }
}

/// Gets all the items of a list that `Diagnostics` streams. If its node fails, the list starts again on another.
macro_rules! streamed {
    ($client:expr, $method:ident, $request:expr, $items:ident) => {{
        let fetch = async |node: Node, request| {
            let mut batches = node.diagnostics().$method(request).await?.into_inner();
            let mut items = Vec::new();
            while let Some(batch) = batches.message().await? {
                items.extend(batch.$items);
            }
            Ok(tonic::Response::new(items))
        };
        $client.call($request, fetch).await?
    }};
}

/// The busiest come first.
pub async fn connections(client: &Client, request: ListConnectionsRequest) -> Result<Vec<Connection>> {
    let mut found: Vec<Connection> = streamed!(client, list_connections, request, connections);
    found.sort_by(|one, other| activity(other.traffic).total_cmp(&activity(one.traffic)));
    Ok(found)
}

/// Those that have held a message longest come first, and after all that hold any the busiest.
pub async fn consumers(client: &Client, request: ListConsumersRequest) -> Result<Vec<Consumer>> {
    let mut found: Vec<Consumer> = streamed!(client, list_consumers, request, consumers);
    found.sort_by(|one, other| {
        let by_age = oldest_unacked(other).cmp(&oldest_unacked(one));
        by_age.then(activity(other.traffic).total_cmp(&activity(one.traffic)))
    });
    Ok(found)
}

pub fn oldest_unacked(consumer: &Consumer) -> Option<Duration> {
    consumer.oldest_unacked_age?.try_into().ok()
}

pub fn connection_json(connection: &Connection) -> Json {
    let Connection { name, client_name, user, vhost, node, protocol, address, tls, channels, socket, .. } = connection;
    let identity = json!({
        "name": name, "client_name": unless_empty(client_name), "user": user, "vhost": vhost, "node": node,
        "protocol": protocol, "address": address, "tls": tls, "opened": time(connection.open_time), "channels": channels,
    });
    let bytes = json!({
        "received_bytes": socket.map(|socket| socket.received_bytes), "sent_bytes": socket.map(|socket| socket.sent_bytes),
        "receive_rate": socket.map(|socket| rate(socket.receive_rate)), "send_rate": socket.map(|socket| rate(socket.send_rate)),
    });
    joined([identity, counts_and_rates(connection.traffic), bytes])
}

fn connection_row(connection: &Connection) -> Json {
    let Connection { name, client_name, user, vhost, node, protocol, channels, .. } = connection;
    let identity = json!({
        "name": name, "client": client_name, "user": user, "vhost": vhost, "node": node, "protocol": protocol,
        "channels": channels,
    });
    joined([identity, rates(connection.traffic)])
}

pub fn consumer_json(consumer: &Consumer) -> Json {
    let Connection { name, client_name, user, vhost, node, .. } = consumer.connection.clone().unwrap_or_default();
    let state = json!({
        "vhost": vhost, "queue": consumer.queue, "consumer_tag": consumer.tag, "client_name": unless_empty(&client_name),
        "user": user, "connection": name, "node": node, "channel": consumer.channel, "prefetch": consumer.prefetch,
        "auto_ack": consumer.auto_ack, "exclusive": consumer.exclusive, "active": consumer.active,
        "unacked": consumer.unacked, "oldest_unacked_ms": oldest_unacked(consumer).map(|age| age.as_millis() as u64),
        "last_settled": time(consumer.last_settle_time),
    });
    joined([state, counts_and_rates(consumer.traffic)])
}

fn consumer_row(consumer: &Consumer) -> Json {
    let Connection { name, client_name, user, vhost, .. } = consumer.connection.clone().unwrap_or_default();
    json!({
        "queue": consumer.queue, "client": client_name, "unacked": consumer.unacked,
        "oldest": oldest_unacked(consumer).map(durations::short), "ack/s": rate(consumer.traffic.unwrap_or_default().ack_rate),
        "prefetch": consumer.prefetch, "user": user, "vhost": vhost, "tag": consumer.tag, "connection": name,
    })
}

fn channel_state(channel: &Channel) -> Json {
    let Channel { number, confirm, transactional, consumers, unacked, prefetch, unroutable, .. } = channel;
    json!({
        "channel": number, "confirm": confirm, "transactional": transactional, "consumers": consumers, "unacked": unacked,
        "prefetch": prefetch, "unroutable": unroutable,
    })
}

fn queue_use(QueueUse { queue, owner, consumers, unacked, .. }: &QueueUse) -> Json {
    json!({ "queue": queue, "owner": owner, "consumers": consumers, "unacked": unacked })
}

async fn show(client: &Client, name: String, json: bool) -> Result<Report> {
    let found = diagnostics!(client, get_connection, GetConnectionRequest { name: name.clone() });
    let request = ListChannelsRequest { connection: name.clone(), ..Default::default() };
    let channels: Vec<Channel> = streamed!(client, list_channels, request, channels);
    let consumers = consumers(client, ListConsumersRequest { connection: name, ..Default::default() }).await?;

    let connection = found.connection.unwrap_or_default();
    let traffic = if json { counts_and_rates } else { rates };
    let queues: Vec<_> = found.queues.iter().map(|used| joined([queue_use(used), traffic(used.traffic)])).collect();
    let channels: Vec<_> = channels.iter().map(|one| joined([channel_state(one), traffic(one.traffic)])).collect();
    let consumers: Vec<_> = consumers.iter().map(if json { consumer_json } else { consumer_row }).collect();
    let tables = [&[connection_row(&connection)][..], &queues, &channels, &consumers].map(aligned);
    let tables: Vec<_> = tables.into_iter().filter(|lines| !lines.is_empty()).collect();
    let more = format!("it has {} of {} queues", queues.len(), found.total_queues);
    let is_cut = (queues.len() as u64) < found.total_queues;
    let parts = json!({
        "client_properties": table_json(found.client_properties), "queues": queues, "channel_details": channels,
        "consumers": consumers,
    });
    let whole = joined([connection_json(&connection), parts]);
    Ok(Report::Text { lines: tables.join(&String::new()), whole }.cut_short_if(is_cut, &more))
}

impl ConnectionCommand {
    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        match self {
            Self::List { scope, of_user } => {
                let request = ListConnectionsRequest {
                    vhost: client.vhost().into(),
                    all_vhosts: scope.all_vhosts,
                    user: of_user.unwrap_or_default(),
                    search: scope.search.clone(),
                };
                let found = connections(client, request).await?;
                Ok(scope.report(found.iter().map(if json { connection_json } else { connection_row })))
            }
            Self::Show { name } => show(client, name, json).await,
            Self::Close { names, of_user, reason } => {
                let request = CloseConnectionsRequest { names, user: of_user.unwrap_or_default(), reason };
                let done = diagnostics!(client, close_connections, request);
                Report::One(json!({ "closed": done.closed })).print(json)?;
                match &done.missing[..] {
                    [] => Ok(Report::Nothing),
                    missing => Err(not_found(format!("no connection '{}'", missing.join("', '")))),
                }
            }
        }
    }
}

impl ConsumerCommand {
    pub async fn run(self, client: &Client, json: bool) -> Result<Report> {
        let Self::List { scope, queue } = self;
        let request = ListConsumersRequest {
            vhost: client.vhost().into(),
            all_vhosts: scope.all_vhosts,
            queue: queue.unwrap_or_default(),
            search: scope.search.clone(),
            connection: String::new(),
        };
        let found = consumers(client, request).await?;
        Ok(scope.report(found.iter().map(if json { consumer_json } else { consumer_row })))
    }
}

fn publisher_row(publisher: &TopPublisher) -> Json {
    json!({
        "client_name": unless_empty(&publisher.client_name), "user": publisher.user, "host": unless_empty(&publisher.host),
        "publish_rate": rate(publisher.publish_rate), "published": publisher.published,
        "last_published": time(publisher.last_publish_time), "connection": unless_empty(&publisher.connection),
    })
}

pub async fn top_publishers(client: &Client, name: String) -> Result<Report> {
    let found =
        diagnostics!(client, get_top_publishers, GetTopPublishersRequest { vhost: client.vhost().into(), name });
    Ok(Report::Rows(found.publishers.iter().map(publisher_row).collect()))
}
