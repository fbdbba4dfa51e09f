//! The overview, and the cluster's name and version.

use axum::body::Body;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::rabbitmq::{self, node_name};
use warren_broker::{Role, VERSION};
use warren_core::Name;

use super::answer::{Answer, done, shown};
use super::call::{Administrator, Call};
use super::features::exchange_types;
use super::input::Loose;
use super::queues::depth;
use super::{Routes, stats};

pub fn routes() -> Routes {
    Routes::new()
        .route("/overview", get(overview))
        .route("/cluster-name", get(show_name).put(rename))
        .route("/cluster/finish-upgrade", post(finish_upgrade))
}

/// Shows the overview, whose totals are of what the user may see.
async fn overview(call: Call) -> Answer {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Asked {
        disable_stats: Loose<bool>,
    }
    let Asked { disable_stats } = call.query()?;
    let overview = call.admin.overview().await?;
    let cluster_tags =
        overview.cluster_tags.as_ref().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
    let node = node_name(call.broker().node_id());
    let listeners = call.api.site.listeners.iter().map(|(protocol, address)| {
        json!({ "node": node, "protocol": protocol, "ip_address": address.ip(), "port": address.port() })
    });
    let item = json!({
        "cluster_name": overview.cluster_name,
        "cluster_tags": cluster_tags.unwrap_or_else(|| json!({})),
        "node": node,
        "node_tags": {},
        "product_name": "Warren",
        "product_version": VERSION,
        "warren_version": VERSION,
        "cluster_version": call.broker().version().0,
        "rollback_possible": call.broker().can_roll_back(),
        "rabbitmq_version": rabbitmq::VERSION,
        "management_version": rabbitmq::VERSION,
        "erlang_version": "none",
        "erlang_full_version": "none",
        "rates_mode": "basic",
        "disable_stats": disable_stats.0,
        "enable_queue_totals": true,
        "default_queue_type": "classic",
        "is_op_policy_updating_enabled": true,
        "exchange_types": exchange_types(),
        "statistics_db_event_queue": 0,
        "listeners": listeners.collect::<Value>(),
        "message_stats": stats::of_totals(&overview.traffic, stats::OF_QUEUES),
        "queue_totals": depth(&overview.queues),
        "object_totals": {
            "connections": overview.connections,
            "channels": overview.channels,
            "exchanges": overview.exchanges,
            "queues": overview.queues.queues,
            "consumers": overview.queues.consumers,
        },
        "churn_rates": {
            "connection_created": overview.churn.connections_opened,
            "connection_closed": overview.churn.connections_closed,
            "channel_created": overview.churn.channels_opened,
            "channel_closed": overview.churn.channels_closed,
            "queue_declared": overview.churn.queues_declared,
            "queue_created": overview.churn.queues_created,
            "queue_deleted": overview.churn.queues_deleted,
        },
    });
    call.show(call.sampled(&overview, item).await?)
}

async fn show_name(call: Call) -> Answer {
    shown(json!({ "name": call.admin.cluster_name()? }))
}

async fn rename(Administrator(call): Administrator, body: Body) -> Answer {
    #[derive(Deserialize)]
    struct Named {
        name: Name,
    }
    let Named { name } = call.parse(body).await?;
    call.admin.name_cluster(name).await?;
    done()
}

async fn finish_upgrade(call: Call) -> Answer {
    call.admin.finish_upgrade().await?;
    done()
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Leader => "leader",
        Role::Voter => "voter",
        Role::Learner => "learner",
    }
}
