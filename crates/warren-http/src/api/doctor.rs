//! The doctor's findings. RabbitMQ has no such route.

use axum::routing::get;
use serde_json::{Value, json};
use warren_broker::doctor::{Finding, Subject};
use warren_broker::rabbitmq::node_name;

use super::Routes;
use super::answer::Answer;
use super::call::Call;

pub fn routes() -> Routes {
    Routes::new().route("/doctor", get(diagnose)).route("/doctor/{vhost}", get(diagnose))
}

fn subject_json(subject: &Subject) -> Value {
    json!({
        "vhost": subject.vhost,
        "queue": subject.queue,
        "exchange": subject.exchange,
        "connection": subject.connection,
        "client_name": subject.client_name,
        "user": subject.user,
        "consumer_tag": subject.consumer_tag,
        "message_id": subject.message.map(|id| id.to_string()),
        "node": subject.node.map(node_name),
        "group": subject.group.map(|group| group.0),
    })
}

fn finding_json(finding: &Finding) -> Value {
    json!({
        "kind": finding.kind.as_str(),
        "severity": finding.severity.as_str(),
        "summary": finding.summary,
        "advice": finding.advice,
        "subject": subject_json(&finding.subject),
    })
}

async fn diagnose(call: Call) -> Answer {
    let diagnosis = call.admin.diagnose(&call.scope()?).await?;
    call.show(json!({
        "findings": diagnosis.findings.iter().map(finding_json).collect::<Value>(),
        "left_out": diagnosis.left_out.iter().map(|&(kind, count)| (kind.as_str(), count)).collect::<Value>(),
        "unexamined_groups": diagnosis.unexamined.iter().map(|group| group.0).collect::<Value>(),
    }))
}
