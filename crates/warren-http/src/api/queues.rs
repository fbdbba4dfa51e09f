//! Queues.

use axum::body::Body;
use axum::routing::{delete, get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::admin::QueueTotals;
use warren_broker::rabbitmq::node_name;
use warren_core::QueueName;
use warren_core::browse::Section;
use warren_core::command::QueueChange;
use warren_core::spec::{DeleteConditions, PurgeScope, QueueSpec};
use warren_core::view::{QueueView, ReturnedMessage};

use super::answer::{Answer, changed, done, merged, plainly};
use super::call::Call;
use super::input::{Loose, Off, invalid, or, shaped};
use super::list::List;
use super::tables::{Arguments, table_json};
use super::{Routes, clients, keys, replicas, stats, streams};

pub fn routes() -> Routes {
    Routes::new()
        .route("/queues", get(list))
        .route("/queues/detailed", get(list))
        .route("/queues/{vhost}", get(list))
        .route("/queues/{vhost}/{name}", get(show).put(declare).patch(change).delete(remove))
        .route("/queues/{vhost}/{name}/contents", delete(purge))
        .route("/queues/{vhost}/{name}/pause", post(pause))
        .route("/queues/{vhost}/{name}/resume", post(resume))
}

#[derive(Deserialize)]
pub struct Declaration {
    durable: Option<Loose<bool>>,
    auto_delete: Option<Loose<bool>>,
    #[serde(default)]
    arguments: Arguments,
}

impl Declaration {
    pub fn named(self, name: QueueName, durable_by_default: bool) -> QueueSpec {
        QueueSpec {
            name,
            durable: or(self.durable, durable_by_default),
            exclusive: false,
            auto_delete: or(self.auto_delete, false),
            arguments: self.arguments.0,
        }
    }
}

/// The query of a request that deletes a queue or an exchange.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Conditions {
    if_unused: Loose<bool>,
    if_empty: Loose<bool>,
}

impl From<Conditions> for DeleteConditions {
    fn from(given: Conditions) -> Self {
        Self { if_unused: given.if_unused.0, if_empty: given.if_empty.0 }
    }
}

pub fn depth(queues: &QueueTotals) -> Value {
    json!({
        "messages": queues.ready + queues.unacked,
        "messages_ready": queues.ready,
        "messages_unacknowledged": queues.unacked,
        "messages_delayed": queues.delayed,
    })
}

pub fn definition(QueueView { vhost, spec, .. }: &QueueView) -> Value {
    json!({
        "name": spec.name,
        "vhost": vhost,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "arguments": table_json(&spec.arguments),
    })
}

fn returned_json(returned: ReturnedMessage) -> Value {
    json!({ "id": returned.message.to_string(), "returns": returned.returns, "returned_at": returned.at_ms })
}

/// Returns the function that shows a queue. Every node serves every queue, so `node` is the one that answers.
fn queue_renderer(call: &Call) -> impl Fn(&QueueView) -> Value + use<> {
    let node = node_name(call.broker().node_id());
    let now_ms = call.broker().now_ms();
    let groups = call.admin.vhost_groups();
    move |queue| {
        let state = json!({
            "type": queue.spec.queue_type().as_str(),
            "exclusive": queue.spec.exclusive,
            "internal": false,
            "node": node,
            "state": "running",
            "paused": queue.is_paused,
            "policy": queue.policy.as_ref().map(|(name, _)| name),
            "operator_policy": queue.operator_policy.as_ref().map(|(name, _)| name),
            "effective_policy_definition": table_json(&queue.effective_definition()),
            "consumers": queue.consumers,
            "messages_persistent": queue.persistent,
            "message_bytes": queue.ready_bytes + queue.unacked_bytes,
            "message_bytes_ready": queue.ready_bytes,
            "message_bytes_unacknowledged": queue.unacked_bytes,
            "messages_dlx": queue.held_letters,
            "message_bytes_dlx": queue.held_letter_bytes,
            "delivery_limit": queue.delivery_limit.map_or_else(|| json!("unlimited"), Value::from),
            "head_message_timestamp": queue.head_message_timestamp,
            "oldest_message_age_ms": queue.waiting_since_ms.map(|since_ms| now_ms.saturating_sub(since_ms)),
            "most_returned": queue.most_returned.map(returned_json),
            "message_stats": stats::of_meter(&queue.traffic, stats::OF_QUEUES, now_ms),
        });
        let mut item = merged(merged(definition(queue), depth(&QueueTotals::of(queue))), state);
        if let Some(counts) = &queue.keys {
            item["keys"] = keys::counts_json(counts);
        }
        if let Some(stream) = &queue.stream {
            item = merged(item, streams::stream_json(queue, stream));
        }
        match groups.of(&queue.vhost) {
            Some(group) if queue.spec.is_quorum() || queue.spec.is_stream() => {
                merged(item, replicas::members_json(group))
            }
            _ => item,
        }
    }
}

async fn list(call: Call) -> Answer {
    let queues = call.admin.queues(&call.scope()?)?;
    call.sampled_list(List::new(queues, |queue| queue.spec.name.clone().into(), queue_renderer(&call))).await
}

async fn show(call: Call) -> Answer {
    let vhost = call.vhost_name();
    let queue = call.admin.queue(&vhost, &call.queue()).await.map_err(plainly)?;
    let consumers = call.admin.consumers_of(&vhost, call.queue()).map_err(plainly)?;
    let item = queue_renderer(&call)(&queue);
    let mut item = call.sampled(&queue, item).await?;
    if queue.spec.is_stream() {
        item["readers"] = streams::readers_by_node(&call).await?;
    }
    clients::show_with_consumers(&call, item, consumers).await
}

async fn declare(call: Call, body: Body) -> Answer {
    /// Fields that a queue is shown with, and that this route cannot set.
    #[derive(Deserialize)]
    struct Shown {
        #[serde(default, rename = "exclusive")]
        _exclusive: Off,
        #[serde(rename = "type")]
        kind: Option<String>,
    }
    let vhost = call.vhost()?;
    let body: Value = call.parse(body).await?;
    let Shown { kind, .. } = shaped(body.clone())?;
    let default_kind = call.admin.vhost_spec(&vhost)?.default_queue_type;
    let declared_kind = body["arguments"]["x-queue-type"].as_str().or(default_kind.as_deref());
    // Libraries send "classic" when they are told nothing, so that asks for no type.
    if kind.as_deref().is_some_and(|kind| matches!(kind, "quorum" | "stream") && Some(kind) != declared_kind) {
        return Err(invalid("type: a queue's type is set by x-queue-type in its arguments").into());
    }
    let spec = shaped::<Declaration>(body)?.named(call.queue(), false);
    changed(call.admin.declare_queue(&vhost, spec).await?)
}

async fn change(call: Call, body: Body) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Change {
        durable: Option<Loose<bool>>,
        #[serde(default)]
        arguments: Arguments,
    }
    let Change { durable, arguments } = call.parse(body).await?;
    let change = QueueChange { queue: call.queue(), durable: durable.map(|flag| flag.0), arguments: arguments.0 };
    call.admin.change_queue(&call.vhost()?, change).await?;
    done()
}

async fn remove(call: Call) -> Answer {
    let vhost = call.vhost()?;
    let conditions = DeleteConditions::from(call.query::<Conditions>()?);
    call.admin.queue(&vhost, &call.queue()).await.map_err(plainly)?;
    call.admin.delete_queue(&vhost, call.queue(), conditions).await?;
    done()
}

async fn pause(call: Call) -> Answer {
    call.admin.pause_queue(&call.vhost()?, call.queue()).await?;
    done()
}

async fn resume(call: Call) -> Answer {
    call.admin.resume_queue(&call.vhost()?, call.queue()).await?;
    done()
}

async fn purge(call: Call) -> Answer {
    #[derive(Deserialize)]
    struct Only {
        state: Option<Section>,
        key: Option<String>,
    }
    let Only { state, key } = call.query()?;
    // To ignore it would drop every other key's messages too.
    if key.is_some() {
        return Err(invalid("key: one key is purged at the queue's /keys, not at its /contents").into());
    }
    let scope = match state {
        None => PurgeScope::ReadyAndDelayed,
        Some(Section::Delayed) => PurgeScope::OnlyDelayed,
        Some(Section::Ready | Section::Unacked) => return Err(invalid("state: may only be 'delayed'").into()),
    };
    call.admin.purge_queue(&call.vhost()?, call.queue(), scope).await?;
    done()
}
