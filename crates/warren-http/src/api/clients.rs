//! Connections, channels, sessions and consumers, of all nodes.

use std::net::SocketAddr;

use axum::routing::get;
use futures::TryStreamExt;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use warren_broker::admin::{ConnectionFilter, Rows};
use warren_broker::rabbitmq::node_name;
use warren_core::command::{ChannelMode, Protocol};
use warren_core::message::Table;
use warren_core::view::{ChannelView, ConnectionView, ConsumerView, SocketView};
use warren_core::{Name, UserName};

use super::answer::{Answer, Failure, done, merged};
use super::call::Call;
use super::list::{List, nameless, only};
use super::sessions::{session_json, sessions_of};
use super::tables::table_json;
use super::{Routes, stats};

pub fn routes() -> Routes {
    Routes::new()
        .route("/connections", get(list_connections))
        .route("/vhosts/{vhost}/connections", get(list_connections))
        .route("/connections/username/{user}", get(list_connections).delete(close))
        .route("/connections/{connection}", get(show_connection).delete(close))
        .route("/channels", get(list_channels))
        .route("/vhosts/{vhost}/channels", get(list_channels))
        .route("/connections/{connection}/channels", get(list_channels))
        .route("/connections/{connection}/sessions", get(list_sessions))
        .route("/connections/{connection}/consumers", get(list_consumers))
        .route("/channels/{channel}", get(show_channel))
        .route("/consumers", get(list_consumers))
        .route("/consumers/{vhost}", get(list_consumers))
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn connection_name(connection: &ConnectionView) -> Name {
    connection.name().into()
}

/// What a search finds a connection by, and also its channels and consumers.
fn search_names(connection: &ConnectionView) -> Vec<Name> {
    [connection_name(connection), connection.user.clone().into()].into_iter().chain(connection.client_name()).collect()
}

fn is_amqp10(connection: &ConnectionView) -> bool {
    matches!(connection.client.protocol, Protocol::Amqp10 { .. })
}

fn channel_name(channel: &ChannelView) -> Name {
    name_of_channel(&channel.connection, channel.number)
}

fn name_of_channel(connection: &ConnectionView, number: u16) -> Name {
    format!("{} ({number})", connection_name(connection)).into()
}

/// The fields that a connection has in common with its channels.
fn owner_json(connection: &ConnectionView) -> Value {
    json!({
        "node": node_name(connection.node),
        "vhost": connection.vhost,
        "user": connection.user,
        "user_who_performed_action": connection.user,
        "client_name": connection.client_name(),
        "state": "running",
    })
}

fn peer_json(connection: &ConnectionView) -> Value {
    let peer = canonical(connection.client.ends.peer);
    json!({ "name": connection_name(connection), "peer_host": peer.ip(), "peer_port": peer.port() })
}

fn socket_json(SocketView { received, sent }: &SocketView) -> Value {
    let bytes = [("recv_oct", received), ("send_oct", sent)]
        .into_iter()
        .flat_map(|(name, transfer)| stats::count_and_rate(name, transfer.bytes, transfer.bytes_per_second));
    merged(bytes.collect(), json!({ "recv_cnt": received.calls, "send_cnt": sent.calls }))
}

fn connection_json(connection: &ConnectionView, now_ms: u64) -> Value {
    let (client, local) = (&connection.client, canonical(connection.client.ends.local));
    let properties = table_json(&Table::try_from(client.properties.clone()).unwrap_or_default());
    let protocol = match &client.protocol {
        Protocol::Amqp { mechanism, heartbeat_s, frame_max, channel_max } => json!({
            "protocol": "AMQP 0-9-1",
            "auth_mechanism": mechanism,
            "timeout": heartbeat_s,
            "frame_max": frame_max,
            "channel_max": channel_max,
        }),
        Protocol::Amqp10 { mechanism, container_id, idle_timeout_ms, frame_max, channel_max } => json!({
            "protocol": "AMQP 1-0",
            "container_id": container_id,
            "auth_mechanism": mechanism,
            "timeout": idle_timeout_ms / 1000,
            "frame_max": frame_max,
            "channel_max": channel_max,
        }),
        Protocol::Grpc => json!({ "protocol": "gRPC" }),
    };
    let own = json!({
        "type": "network",
        "host": local.ip(),
        "port": local.port(),
        "ssl": client.ends.tls,
        "channels": connection.channels,
        "connected_at": connection.opened_at_ms,
        "user_provided_name": properties["connection_name"].as_str(),
        "client_properties": properties,
        "message_stats": stats::of_meter(&connection.traffic, stats::OF_CLIENTS, now_ms),
    });
    let socket = connection.socket.as_deref().map(socket_json).unwrap_or_default();
    [owner_json(connection), protocol, own, socket].into_iter().fold(peer_json(connection), merged)
}

fn channel_stats(channel: &ChannelView, now_ms: u64) -> Value {
    let counts = &channel.stats;
    let finer = [
        ("confirm", counts.confirm),
        ("return_unroutable", counts.return_unroutable),
        ("drop_unroutable", counts.drop_unroutable),
        ("deliver", counts.deliver),
        ("deliver_no_ack", counts.deliver_no_ack),
        ("get", counts.get),
        ("get_no_ack", counts.get_no_ack),
        ("get_empty", counts.get_empty),
    ];
    merged(stats::of_meter(&channel.traffic, stats::OF_CLIENTS, now_ms), stats::of_counts(&finer, now_ms))
}

fn channel_json(channel: &ChannelView, now_ms: u64) -> Value {
    let own = json!({
        "name": channel_name(channel),
        "number": channel.number,
        "confirm": channel.mode == ChannelMode::Confirm,
        "transactional": channel.mode == ChannelMode::Transaction,
        "consumer_count": channel.consumers,
        "messages_unacknowledged": channel.unacked,
        // The entry that shows a publish to the machine also confirms it. rabbitmqadmin requires the field.
        "messages_unconfirmed": 0,
        "prefetch_count": channel.prefetch,
        "global_prefetch_count": channel.shared_prefetch,
        "connection_details": peer_json(&channel.connection),
        "message_stats": channel_stats(channel, now_ms),
    });
    merged(own, owner_json(&channel.connection))
}

/// Names the channel that a consumer or an unacked message is on.
pub fn channel_details(connection: &ConnectionView, number: u16) -> Value {
    let details = json!({
        "name": name_of_channel(connection, number),
        "number": number,
        "connection_name": connection_name(connection),
        "node": node_name(connection.node),
        "user": connection.user,
    });
    merged(peer_json(connection), details)
}

fn consumer_json(consumer: &ConsumerView, now_ms: u64) -> Value {
    let connection = &consumer.connection;
    json!({
        "consumer_tag": consumer.tag,
        "queue": { "name": consumer.queue, "vhost": connection.vhost },
        "channel_details": channel_details(connection, consumer.channel_number),
        "ack_required": !consumer.auto_ack,
        "exclusive": consumer.exclusive,
        "prefetch_count": consumer.prefetch,
        "credit": consumer.credit,
        "messages_unacknowledged": consumer.unacked,
        "active": consumer.active,
        "activity_status": match (consumer.single_active, consumer.active) {
            (false, _) => "up",
            (true, true) => "single_active",
            (true, false) => "waiting",
        },
        // rabbitmqadmin requires a number.
        "consumer_timeout": consumer.timeout_ms.unwrap_or(0),
        "arguments": table_json(&consumer.arguments),
        "client_name": connection.client_name(),
        "oldest_unacked_age_ms": consumer.oldest_unacked_ms.map(|since_ms| now_ms.saturating_sub(since_ms)),
        "last_settled_at": consumer.last_settled_ms,
        "message_stats": stats::of_meter(&consumer.traffic, stats::OF_CONSUMERS, now_ms),
    })
}

/// Shows a queue or a channel, with its consumers.
pub async fn show_with_consumers(call: &Call, item: Value, consumers: Rows<ConsumerView>) -> Answer {
    let now_ms = call.broker().now_ms();
    call.show_with(item, "consumer_details", consumers, move |consumer| consumer_json(consumer, now_ms)).await
}

/// The name of the one connection that the path is about, which a channel's name begins with.
fn connection_in_path(call: &Call) -> Option<Name> {
    let of_channel = |channel: Name| Name::from(channel.rsplit_once(" (").map_or("", |(connection, _)| connection));
    call.optional("connection").or_else(|| call.optional("channel").map(of_channel))
}

/// Reads the one connection that the path is about, if this route has one.
async fn named_connection(call: &Call) -> Result<Option<ConnectionView>, Failure> {
    let Some(name) = connection_in_path(call) else { return Ok(None) };
    let found = call.admin.find_connection(move |connection| connection_name(connection) == name).await?;
    found.map(Some).ok_or_else(Failure::not_found)
}

/// The same on a route that has one.
pub async fn required_connection(call: &Call) -> Result<ConnectionView, Failure> {
    named_connection(call).await?.ok_or_else(Failure::not_found)
}

fn filter(call: &Call) -> Result<ConnectionFilter, Failure> {
    Ok(ConnectionFilter { user: call.optional("user").map(UserName::from), vhost: call.optional_vhost()?, text: None })
}

/// Lists the connections that the path names, or else all that the user may see.
async fn connections(call: &Call) -> Result<Rows<ConnectionView>, Failure> {
    match named_connection(call).await? {
        Some(connection) => Ok(stream::iter([Ok(connection)]).boxed()),
        None => Ok(call.admin.connections(filter(call)?)?),
    }
}

/// As in RabbitMQ, a connection of AMQP 1.0 has none. Its links are listed with its sessions.
async fn channels(call: &Call) -> Result<Rows<ChannelView>, Failure> {
    let channels = match named_connection(call).await? {
        Some(connection) => call.admin.channels_of(&connection)?,
        None => call.admin.channels(filter(call)?)?,
    };
    Ok(only(channels, |channel| !is_amqp10(&channel.connection)))
}

async fn list_connections(call: Call) -> Answer {
    let connections = connections(&call).await?;
    let now_ms = call.broker().now_ms();
    let list = List::new(connections, connection_name, move |connection| connection_json(connection, now_ms));
    call.sampled_list(list.also_found_by(search_names)).await
}

async fn show_connection(call: Call) -> Answer {
    let connection = required_connection(&call).await?;
    call.show(call.sampled(&connection, connection_json(&connection, call.broker().now_ms())).await?)
}

async fn close(call: Call) -> Answer {
    let rows = connections(&call).await?;
    let connections: Vec<ConnectionView> = rows.try_collect().await?;
    let given = call.headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()).into_owned());
    let reason = given.unwrap_or_else(|| format!("closed by {} over the management API", call.admin.user_name()));
    call.admin.close_connections(&connections, reason).await?;
    done()
}

async fn list_channels(call: Call) -> Answer {
    let channels = channels(&call).await?;
    let now_ms = call.broker().now_ms();
    let list = List::new(channels, channel_name, move |channel| channel_json(channel, now_ms));
    call.sampled_list(list.also_found_by(|channel| search_names(&channel.connection))).await
}

async fn show_channel(call: Call) -> Answer {
    let name = call.part("channel");
    let all = channels(&call).await?;
    let mut named = only(all, move |channel| channel_name(channel) == name);
    let channel = named.try_next().await?.ok_or_else(Failure::not_found)?;
    let consumers = call.admin.consumers_on(&channel)?;
    let item = call.sampled(&channel, channel_json(&channel, call.broker().now_ms())).await?;
    show_with_consumers(&call, item, consumers).await
}

async fn list_sessions(call: Call) -> Answer {
    let connection = required_connection(&call).await?;
    if !is_amqp10(&connection) {
        return Err(Failure::bad_request("only a connection of AMQP 1.0 has sessions"));
    }
    let sessions = sessions_of(call.admin.channels_of(&connection)?).await?;
    let max_message_bytes = call.broker().max_message_bytes();
    call.list(sessions, nameless, move |session| session_json(session, max_message_bytes)).await
}

async fn list_consumers(call: Call) -> Answer {
    let consumers = match named_connection(&call).await? {
        Some(connection) => call.admin.consumers_of_connection(&connection)?,
        None => call.admin.consumers(&call.scope()?)?,
    };
    let now_ms = call.broker().now_ms();
    let list = List::new(consumers, |consumer| consumer.tag.clone(), move |consumer| consumer_json(consumer, now_ms));
    call.answer_list(list.also_found_by(|consumer| search_names(&consumer.connection))).await
}
