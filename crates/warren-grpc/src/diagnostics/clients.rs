//! Connections, channels, consumers and publishers, from the broker's types.

use std::time::Duration;

use warren_core::command::{ChannelMode, Protocol};
use warren_core::traffic::Flow;
use warren_core::view::{self, ChannelView, ConnectionView, ConsumerView, PublisherView};
use warren_proto::{Channel, Connection, Consumer, QueueUse, SocketTraffic, TopPublisher};

use crate::convert::{address_to, time_to};
use crate::traffic::traffic_to;

/// Who a connection is, without its counts.
fn identity_to(connection: &ConnectionView) -> Connection {
    let protocol = match connection.client.protocol {
        Protocol::Amqp { .. } => "AMQP 0-9-1",
        Protocol::Amqp10 { .. } => "AMQP 1-0",
        Protocol::Grpc => "gRPC",
    };
    Connection {
        name: connection.name(),
        client_name: connection.client_name().map(String::from).unwrap_or_default(),
        user: connection.user.to_string(),
        vhost: connection.vhost.to_string(),
        node: connection.node.0,
        protocol: protocol.into(),
        address: address_to(connection.client.ends.peer),
        tls: connection.client.ends.tls,
        open_time: Some(time_to(connection.opened_at_ms)),
        channels: connection.channels as u64,
        traffic: None,
        socket: None,
    }
}

pub fn connection_to(connection: &ConnectionView, now_ms: u64) -> Connection {
    let socket = connection.socket.as_ref().map(|socket| SocketTraffic {
        received_bytes: socket.received.bytes,
        receive_rate: socket.received.bytes_per_second,
        sent_bytes: socket.sent.bytes,
        send_rate: socket.sent.bytes_per_second,
    });
    Connection { traffic: Some(traffic_to(&connection.traffic, now_ms)), socket, ..identity_to(connection) }
}

pub fn queue_use_to(queue: &view::QueueUse, now_ms: u64) -> QueueUse {
    QueueUse {
        queue: queue.queue.to_string(),
        owner: queue.is_owner,
        consumers: queue.consumers,
        unacked: queue.unacked,
        traffic: Some(traffic_to(&queue.traffic, now_ms)),
    }
}

pub fn channel_to(channel: &ChannelView, now_ms: u64) -> Channel {
    let mut unroutable = channel.stats.return_unroutable;
    unroutable.merge(channel.stats.drop_unroutable);
    Channel {
        connection: Some(identity_to(&channel.connection)),
        number: channel.number.into(),
        confirm: channel.mode == ChannelMode::Confirm,
        transactional: channel.mode == ChannelMode::Transaction,
        consumers: channel.consumers as u64,
        unacked: channel.unacked,
        prefetch: channel.prefetch,
        shared_prefetch: channel.shared_prefetch,
        traffic: Some(traffic_to(&channel.traffic, now_ms)),
        unroutable: unroutable.total(),
        unroutable_rate: unroutable.per_second(now_ms),
    }
}

pub fn consumer_to(consumer: &ConsumerView, now_ms: u64) -> Consumer {
    let age = |since_ms| Duration::from_millis(now_ms.saturating_sub(since_ms)).try_into().ok();
    Consumer {
        connection: Some(identity_to(&consumer.connection)),
        channel: consumer.channel_number.into(),
        queue: consumer.queue.to_string(),
        tag: consumer.tag.to_string(),
        prefetch: consumer.prefetch,
        unacked: consumer.unacked,
        auto_ack: consumer.auto_ack,
        exclusive: consumer.exclusive,
        active: consumer.active,
        traffic: Some(traffic_to(&consumer.traffic, now_ms)),
        oldest_unacked_age: consumer.oldest_unacked_ms.and_then(age),
        last_settle_time: consumer.last_settled_ms.map(time_to),
    }
}

pub fn publisher_to(publisher: &PublisherView, now_ms: u64) -> TopPublisher {
    TopPublisher {
        user: publisher.user.to_string(),
        connection: publisher.connection.as_ref().map(ConnectionView::name).unwrap_or_default(),
        client_name: publisher.client_name.as_deref().unwrap_or_default().into(),
        host: publisher.host.as_deref().unwrap_or_default().into(),
        published: publisher.traffic[Flow::Published],
        publish_rate: publisher.traffic.per_second(Flow::Published, now_ms),
        last_publish_time: Some(time_to(publisher.last_at_ms)),
    }
}
