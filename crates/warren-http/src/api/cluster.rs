//! The overview, the nodes, and the cluster's name and version.

use axum::body::Body;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::metrics::METRICS;
use warren_broker::{Broker, NodeReport, RABBITMQ_VERSION, Role, VERSION, node_name};
use warren_core::Name;
use warren_core::command::Administration;

use super::answer::{Answer, Failure, done, merged, shown};
use super::call::{Administrator, Call};
use super::input::parse;
use super::queues::{depth, message_stats};
use super::{Routes, clients};

pub fn routes() -> Routes {
    Routes::new()
        .route("/overview", get(overview))
        .route("/cluster-name", get(show_name).put(rename))
        .route("/cluster/finish-upgrade", post(finish_upgrade))
        .route("/nodes", get(list_nodes))
        .route("/nodes/{name}", get(show_node))
}

/// The totals are of what the user may see.
async fn overview(call: Call) -> Answer {
    let (node, now_ms) = (node_name(call.broker().node()), call.broker().now_ms());
    let (queues, connections) =
        (call.gather(|machine, vhost| machine.queues_in(vhost, "").collect())?, clients::connections(&call)?);
    let exchanges = call.gather(|machine, vhost| vec![1 + machine.exchanges_in(vhost, "").count()])?;
    let (cluster_name, traffic) = call.read(|machine| (machine.cluster_name().cloned(), *machine.traffic()));
    let stats = match call.sees_all() {
        true => message_stats([&traffic].into_iter(), now_ms),
        false => message_stats(queues.iter().map(|queue| &queue.traffic), now_ms),
    };
    let listeners = call.api.site.listeners.iter().map(|(protocol, address)| {
        json!({ "node": node, "protocol": protocol, "ip_address": address.ip(), "port": address.port() })
    });
    call.show(json!({
        "cluster_name": cluster_name,
        "node": node,
        "product_name": "Warren",
        "product_version": VERSION,
        "warren_version": VERSION,
        "cluster_version": call.broker().version().0,
        "rollback_possible": call.broker().can_roll_back(),
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "none",
        "erlang_full_version": "none",
        "rates_mode": "basic",
        "statistics_db_event_queue": 0,
        "listeners": listeners.collect::<Value>(),
        "message_stats": stats,
        "queue_totals": depth(&queues),
        "object_totals": {
            "connections": connections.len(),
            "channels": connections.iter().map(|connection| connection.channels).sum::<usize>(),
            "exchanges": exchanges.iter().sum::<usize>(),
            "queues": queues.len(),
            "consumers": queues.iter().map(|queue| queue.consumers).sum::<u64>(),
        },
        "churn_rates": {
            "connection_created": METRICS.connections_opened.get(),
            "connection_closed": METRICS.connections_closed.get(),
            "channel_created": METRICS.channels_opened.get(),
            "channel_closed": METRICS.channels_closed.get(),
            "queue_declared": METRICS.queues_declared.get(),
            "queue_created": METRICS.queues_created.get(),
            "queue_deleted": METRICS.queues_deleted.get(),
        },
    }))
}

async fn show_name(call: Call) -> Answer {
    shown(json!({ "name": call.read(|machine| machine.cluster_name().cloned()) }))
}

async fn rename(Administrator(call): Administrator, body: Body) -> Answer {
    #[derive(Deserialize)]
    struct Named {
        name: Name,
    }
    call.administer(Administration::NameCluster(parse::<Named>(body).await?.name)).await.and(done())
}

async fn finish_upgrade(Administrator(call): Administrator) -> Answer {
    call.broker().finish_upgrade().await?;
    done()
}

fn node_json(report: NodeReport, broker: &Broker) -> Value {
    let member = json!({
        "name": node_name(report.node),
        "type": "disc",
        "running": report.running.is_some(),
        "role": match report.role {
            Role::Leader => "leader",
            Role::Voter => "voter",
            Role::Learner => "learner",
        },
        "lag": report.lag,
        "address": report.address,
        "partitions": [],
        "warren_version": report.build.as_ref().map(|build| &build.release),
        "newest_version": report.build.as_ref().map(|build| build.newest_version.0),
        "cluster_version": broker.version().0,
        "rollback_possible": broker.can_roll_back(),
    });
    let Some((usage, alarms)) = report.running else { return member };
    let process = json!({
        "uptime": usage.uptime_ms,
        "mem_used": usage.memory_bytes,
        "mem_limit": usage.memory_limit_bytes,
        "mem_alarm": alarms.memory,
        "disk_free": usage.free_disk_bytes,
        "disk_free_limit": usage.free_disk_limit_bytes,
        "disk_free_alarm": alarms.disk,
        "fd_used": usage.files,
        "fd_total": usage.files_limit,
    });
    merged(member, process)
}

async fn list_nodes(call: Call) -> Answer {
    call.require("monitoring")?;
    call.list_values(call.broker().node_reports().into_iter().map(|report| node_json(report, call.broker())).collect())
        .await
}

async fn show_node(call: Call) -> Answer {
    call.require("monitoring")?;
    let named = call.broker().node_reports().into_iter().find(|report| node_name(report.node) == call.part("name"));
    call.show(node_json(named.ok_or_else(Failure::not_found)?, call.broker()))
}
