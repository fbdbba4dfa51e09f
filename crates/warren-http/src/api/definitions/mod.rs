//! Definitions in RabbitMQ's format: exporting them, and importing them all or nothing.

mod reading;

use axum::body::Body;
use axum::routing::get;
use serde_json::{Value, json};
use warren_broker::VERSION;
use warren_broker::admin::{ClusterExport, Export};
use warren_broker::rabbitmq::{self, error_text};
use warren_core::ErrorKind;
use warren_core::spec::VhostSpec;

use super::answer::{Answer, Failure, done, merged, off_thread, shown};
use super::call::Administrator;
use super::{Routes, bindings, exchanges, input, policies, queues, users, vhosts};
pub use reading::read;

/// An import is one log entry.
const DEFINITIONS_BYTES: usize = 64 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .route("/definitions", get(export).post(import))
        .route("/definitions/{vhost}", get(export).post(import))
}

fn limits_definition(vhost: &VhostSpec) -> Option<Value> {
    let value = vhosts::limits_json(vhost)?;
    Some(json!({ "vhost": vhost.name, "component": "vhost-limits", "name": "limits", "value": value }))
}

/// The sections whose items each belong to a virtual host.
fn vhost_sections(export: &Export) -> Value {
    let mut sections: [(&str, Vec<Value>); 5] = [
        ("parameters", export.vhosts.iter().filter_map(limits_definition).collect()),
        ("policies", export.policies.iter().map(policies::definition).collect()),
        ("queues", export.queues.iter().map(queues::definition).collect()),
        ("exchanges", export.exchanges.iter().map(exchanges::definition).collect()),
        ("bindings", export.bindings.iter().map(bindings::definition).collect()),
    ];
    // So that the export of one virtual host can be imported into another.
    if export.cluster.is_none() {
        for item in sections.iter_mut().flat_map(|(_, items)| items).filter_map(Value::as_object_mut) {
            item.shift_remove("vhost");
        }
    }
    sections.into_iter().collect()
}

fn cluster_sections(cluster: &ClusterExport, specs: &[VhostSpec]) -> Value {
    json!({
        "users": cluster.users.iter().map(users::definition).collect::<Value>(),
        "vhosts": specs.iter().map(vhosts::definition).collect::<Value>(),
        "permissions": cluster.permissions.iter().map(users::permissions_json).collect::<Value>(),
        "topic_permissions": [],
        "global_parameters": policies::parameters_json(&cluster.parameters),
    })
}

fn export_json(export: &Export) -> Value {
    let head = json!({
        "rabbit_version": rabbitmq::VERSION,
        "rabbitmq_version": rabbitmq::VERSION,
        "product_name": "Warren",
        "product_version": VERSION,
    });
    let cluster = export.cluster.as_ref().map(|cluster| cluster_sections(cluster, &export.vhosts));
    merged(merged(head, cluster.unwrap_or_default()), vhost_sections(export))
}

async fn export(Administrator(call): Administrator) -> Answer {
    let export = call.admin.export(&call.scope()?).await?;
    off_thread(move || shown(export_json(&export))).await
}

async fn import(Administrator(call): Administrator, body: Body) -> Answer {
    let vhost = call.optional_vhost()?;
    let text = input::read(body, DEFINITIONS_BYTES).await?;
    let import = off_thread(move || Ok(read(&text, vhost)?)).await?;
    match call.admin.import(import).await {
        Ok(()) => done(),
        Err(error) if error.kind() == ErrorKind::Unavailable => Err(error.into()),
        Err(error) => Err(Failure::bad_request(error_text(&error))),
    }
}
