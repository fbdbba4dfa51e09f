//! Deleting, taking back and moving messages by their ids. A body with a misspelt field is refused.

use axum::body::Body;
use axum::routing::{delete, post};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::admin::{ChosenReport, TakeBack};
use warren_broker::rabbitmq::error_text;
use warren_core::{MessageId, QueueName};

use super::Routes;
use super::answer::{Answer, done, shown};
use super::browsing::message_id;
use super::call::Call;
use super::input::{Loose, Short};

pub fn routes() -> Routes {
    Routes::new()
        .route("/queues/{vhost}/{name}/messages/{id}", delete(remove_one))
        .route("/queues/{vhost}/{name}/messages/delete", post(remove))
        .route("/queues/{vhost}/{name}/messages/take-back", post(take_back))
        .route("/queues/{vhost}/{name}/messages/move", post(move_to_queue))
}

pub fn message_ids(given: Vec<Loose<u64>>) -> Vec<MessageId> {
    given.into_iter().map(|id| MessageId(id.0)).collect()
}

/// An empty name is none.
pub fn destination_queue(given: Option<Short>) -> Option<QueueName> {
    given.map(|name| QueueName::from(name.0)).filter(|name| !name.is_empty())
}

fn reported(report: &ChosenReport) -> Answer {
    let as_texts = |ids: &[MessageId]| ids.iter().map(MessageId::to_string).collect::<Value>();
    shown(json!({
        "done": as_texts(&report.done),
        "missing": as_texts(&report.missing),
        "left": as_texts(&report.left),
        "reason": report.reason.as_ref().map(error_text),
    }))
}

async fn remove_one(call: Call) -> Answer {
    let vhost = call.vhost()?;
    let id = message_id(&call.part("id"))?;
    call.admin.delete_messages(&vhost, call.queue(), vec![id]).await?.into_result(&vhost, &call.queue())?;
    done()
}

async fn remove(call: Call, body: Body) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Asked {
        ids: Vec<Loose<u64>>,
    }
    let vhost = call.vhost()?;
    let Asked { ids } = call.parse(body).await?;
    reported(&call.admin.delete_messages(&vhost, call.queue(), message_ids(ids)).await?)
}

async fn take_back(call: Call, body: Body) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum To {
        Requeue,
        DeadLetter,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Asked {
        ids: Vec<Loose<u64>>,
        to: Option<To>,
    }
    let vhost = call.vhost()?;
    let Asked { ids, to } = call.parse(body).await?;
    let to = match to {
        None | Some(To::Requeue) => TakeBack::Requeue,
        Some(To::DeadLetter) => TakeBack::DeadLetter,
    };
    reported(&call.admin.take_back_messages(&vhost, call.queue(), message_ids(ids), to).await?)
}

async fn move_to_queue(call: Call, body: Body) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Asked {
        ids: Vec<Loose<u64>>,
        destination: Option<Short>,
    }
    let vhost = call.vhost()?;
    let Asked { ids, destination } = call.parse(body).await?;
    reported(&call.admin.move_messages(&vhost, call.queue(), message_ids(ids), destination_queue(destination)).await?)
}
