//! Who uses which queue: a queue's top publishers, and a connection's queues. RabbitMQ has no such routes.

use axum::routing::get;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use warren_core::VhostName;
use warren_core::view::{ConnectionView, PublisherView, QueueUse};

use super::answer::{Answer, plainly};
use super::call::Call;
use super::clients::required_connection;
use super::{Routes, stats};

pub fn routes() -> Routes {
    Routes::new()
        .route("/queues/{vhost}/{name}/publishers", get(list_publishers))
        .route("/connections/{connection}/queues", get(list_queues))
}

fn publisher_json(publisher: &PublisherView, now_ms: u64) -> Value {
    json!({
        "user": publisher.user,
        "client_name": publisher.client_name,
        "peer_host": publisher.host,
        "connection_name": publisher.connection.as_ref().map(ConnectionView::name),
        "last_published_at": publisher.last_at_ms,
        "message_stats": stats::of_meter(&publisher.traffic, &[stats::PUBLISH], now_ms),
    })
}

fn queue_json(queue: &QueueUse, vhost: &VhostName, now_ms: u64) -> Value {
    json!({
        "name": queue.queue,
        "vhost": vhost,
        "exclusive": queue.is_owner,
        "consumers": queue.consumers,
        "messages_unacknowledged": queue.unacked,
        "message_stats": stats::of_meter(&queue.traffic, stats::OF_CLIENTS, now_ms),
    })
}

async fn list_publishers(call: Call) -> Answer {
    let publishers = call.admin.top_publishers(&call.vhost()?, call.queue()).await.map_err(plainly)?;
    let now_ms = call.broker().now_ms();
    let rows = stream::iter(publishers).map(Ok).boxed();
    call.list(rows, |one| one.client_name.clone().unwrap_or_default(), move |one| publisher_json(one, now_ms)).await
}

async fn list_queues(call: Call) -> Answer {
    let connection = required_connection(&call).await?;
    let queues = call.admin.queues_of(&connection)?;
    let vhost = connection.vhost;
    let now_ms = call.broker().now_ms();
    call.list(queues, |queue| queue.queue.clone().into(), move |queue| queue_json(queue, &vhost, now_ms)).await
}
