//! Queues.

use axum::body::Body;
use axum::routing::{delete, get};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::node_name;
use warren_core::access::check_new_name;
use warren_core::command::{QueueChange, Request};
use warren_core::queue::QueueSpec;
use warren_core::traffic::{Flow, Meter};
use warren_core::view::{QueueView, Section};
use warren_core::{Error, Name, Resource};

use super::answer::{Answer, created, done, merged};
use super::call::Call;
use super::input::{Loose, or, parse};
use super::tables::{Arguments, table_json};
use super::{Routes, clients};

const FLOWS: [(&str, Flow); 5] = [
    ("publish", Flow::Published),
    ("deliver_get", Flow::Delivered),
    ("redeliver", Flow::Redelivered),
    ("ack", Flow::Acked),
    ("deduplicate", Flow::Deduplicated),
];

pub fn routes() -> Routes {
    Routes::new()
        .route("/queues", get(list))
        .route("/queues/{vhost}", get(list))
        .route("/queues/{vhost}/{name}", get(show).put(declare).patch(change).delete(remove))
        .route("/queues/{vhost}/{name}/contents", delete(purge))
}

#[derive(Deserialize)]
pub struct Declaration {
    durable: Option<Loose<bool>>,
    auto_delete: Option<Loose<bool>>,
    #[serde(default)]
    arguments: Arguments,
}

impl Declaration {
    pub fn named(self, name: Name, durable_by_default: bool) -> Result<QueueSpec, Error> {
        check_new_name("queue", &name)?;
        let (durable, auto_delete) = (or(self.durable, durable_by_default), or(self.auto_delete, false));
        Ok(QueueSpec { name, durable, exclusive: false, auto_delete, arguments: self.arguments.0 })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Conditions {
    pub if_unused: Loose<bool>,
    pub if_empty: Loose<bool>,
}

/// The counts and rates of some queues, or of the cluster.
pub fn message_stats<'a>(meters: impl Iterator<Item = &'a Meter> + Clone, now_ms: u64) -> Value {
    let fields = FLOWS.into_iter().flat_map(|(name, flow)| {
        let total: u64 = meters.clone().map(|meter| meter[flow]).sum();
        let rate = meters.clone().fold(0.0, |rate, meter| rate + meter.per_second(flow, now_ms));
        [(name.to_owned(), json!(total)), (format!("{name}_details"), json!({ "rate": (10.0 * rate).round() / 10.0 }))]
    });
    fields.collect()
}

pub fn depth(queues: &[QueueView]) -> Value {
    let sum = |count: fn(&QueueView) -> u64| queues.iter().map(count).sum::<u64>();
    json!({
        "messages": sum(|queue| queue.ready + queue.unacked),
        "messages_ready": sum(|queue| queue.ready),
        "messages_unacknowledged": sum(|queue| queue.unacked),
        "messages_delayed": sum(|queue| queue.delayed),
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

/// Every node has every queue, so `node` is the one that answers.
fn shower(call: &Call) -> impl Fn(&QueueView) -> Value + use<> {
    let (node, now_ms) = (node_name(call.broker().node()), call.broker().now_ms());
    move |queue| {
        let state = json!({
            "type": queue.spec.declared_type(),
            "exclusive": queue.spec.exclusive,
            "node": node,
            "state": "running",
            "policy": queue.policy.as_ref().map(|(name, _)| name),
            "effective_policy_definition": queue.policy.as_ref().map_or(json!({}), |(_, keys)| table_json(keys)),
            "consumers": queue.consumers,
            "messages_persistent": queue.persistent,
            "message_bytes": queue.ready_bytes + queue.unacked_bytes,
            "message_bytes_ready": queue.ready_bytes,
            "message_bytes_unacknowledged": queue.unacked_bytes,
            "messages_dlx": queue.held_letters,
            "message_bytes_dlx": queue.held_letter_bytes,
            "oldest_message_age_ms": queue.waiting_since_ms.map(|since_ms| now_ms.saturating_sub(since_ms)),
            "message_stats": message_stats([&queue.traffic].into_iter(), now_ms),
        });
        merged(merged(definition(queue), depth(std::slice::from_ref(queue))), state)
    }
}

async fn list(call: Call) -> Answer {
    let queues = call.gather(|machine, vhost| machine.queues_in(vhost, "").collect())?;
    call.list(queues, |queue| queue.spec.name.clone(), shower(&call)).await
}

async fn show(call: Call) -> Answer {
    let (vhost, name) = (call.vhost()?, call.part("name"));
    let (queue, consumers): (_, Vec<_>) =
        call.find(|machine| Some((machine.queue(&vhost, &name)?, machine.consumers_of(&vhost, &name).collect())))?;
    let consumers: Vec<_> = consumers.iter().map(clients::consumer_json).collect();
    call.show(merged(shower(&call)(&queue), json!({ "consumer_details": consumers })))
}

async fn declare(call: Call, body: Body) -> Answer {
    let (vhost, name) = (call.vhost()?, call.part("name"));
    if name.starts_with("amq.") {
        return Err(Resource::queue(&vhost, &name).reserved().into());
    }
    let is_new = call.read(|machine| machine.queue(&vhost, &name).is_none());
    call.request(Request::DeclareQueue(Box::new(parse::<Declaration>(body).await?.named(name, false)?))).await?;
    created(is_new)
}

async fn change(call: Call, body: Body) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Change {
        durable: Option<Loose<bool>>,
        #[serde(default)]
        arguments: Arguments,
    }
    let Change { durable, arguments } = parse(body).await?;
    let change = QueueChange { queue: call.part("name"), durable: durable.map(|flag| flag.0), arguments: arguments.0 };
    call.request(Request::ChangeQueue(Box::new(change))).await.and(done())
}

async fn remove(call: Call) -> Answer {
    let (vhost, queue, Conditions { if_unused, if_empty }) = (call.vhost()?, call.part("name"), call.query()?);
    call.find(|machine| machine.queue(&vhost, &queue))?;
    call.request(Request::DeleteQueue { queue, if_unused: if_unused.0, if_empty: if_empty.0 }).await.and(done())
}

async fn purge(call: Call) -> Answer {
    #[derive(Deserialize)]
    struct Only {
        state: Option<Section>,
    }
    let request = match call.query::<Only>()?.state {
        None => Request::PurgeQueue(call.part("name")),
        Some(Section::Delayed) => Request::PurgeDelayed(call.part("name")),
        Some(Section::Ready) => return Err(super::input::invalid("state: may only be 'delayed'").into()),
    };
    call.request(request).await.and(done())
}
