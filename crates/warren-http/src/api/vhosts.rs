//! Virtual hosts and their limits.

use axum::body::Body;
use axum::routing::{get, post, put};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::admin::VhostView;
use warren_broker::rabbitmq::node_name;
use warren_broker::{GroupReport, GroupState, ReplicaReport};
use warren_core::spec::{VhostLimit, VhostSpec};
use warren_core::{Name, VhostName};

use super::Routes;
use super::answer::{Answer, changed, done, merged, plainly};
use super::call::{Administrator, Call};
use super::input::{LimitValue, Loose, Off, Tags, shaped};
use super::list::{List, nameless, only};
use super::queues::depth;

pub fn routes() -> Routes {
    Routes::new()
        .route("/vhosts", get(list))
        .route("/vhosts/{vhost}", get(show).put(describe).delete(remove))
        .route(
            "/vhosts/{vhost}/deletion/protection",
            post(|call| protect(call, true)).delete(|call| protect(call, false)),
        )
        .route("/vhost-limits", get(list_limits))
        .route("/vhost-limits/{vhost}", get(list_limits))
        .route("/vhost-limits/{vhost}/{limit}", put(limit).delete(lift_limit))
}

#[derive(Default, Deserialize)]
pub struct Description {
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<Name>,
    replicas: Option<Loose<u32>>,
    protected_from_deletion: Option<Loose<bool>>,
    #[serde(default, rename = "tracing")]
    _tracing: Off,
    /// Where definitions have the same fields.
    metadata: Option<Box<Description>>,
}

impl Description {
    pub fn named(self, name: VhostName) -> VhostSpec {
        let inner = self.metadata.unwrap_or_default();
        VhostSpec {
            name,
            description: self.description.or(inner.description).unwrap_or_default(),
            tags: self.tags.or(inner.tags).unwrap_or_default().0,
            default_queue_type: self
                .default_queue_type
                .or(inner.default_queue_type)
                .filter(|kind| !matches!(kind.as_str(), "" | "undefined")),
            replicas: self.replicas.or(inner.replicas).map(|replicas| replicas.0),
            is_protected: self.protected_from_deletion.or(inner.protected_from_deletion).is_some_and(|flag| flag.0),
            ..VhostSpec::default()
        }
    }
}

pub fn definition(vhost: &VhostSpec) -> Value {
    let kind = vhost.default_queue_type.as_deref().unwrap_or("classic");
    let mut metadata = json!({ "description": vhost.description, "tags": vhost.tags, "default_queue_type": kind });
    if vhost.is_protected {
        metadata["protected_from_deletion"] = true.into();
    }
    let definition = merged(json!({ "name": vhost.name, "metadata": metadata }), metadata);
    match vhost.replicas {
        Some(replicas) => merged(definition, json!({ "replicas": replicas })),
        None => definition,
    }
}

/// The limits of a virtual host, if it has any.
pub fn limits_json(vhost: &VhostSpec) -> Option<Value> {
    let set: Vec<_> =
        VhostLimit::ALL.into_iter().filter_map(|limit| Some((limit.as_str(), vhost.limit(limit)?))).collect();
    (!set.is_empty()).then(|| set.into_iter().collect())
}

fn limits_item(vhost: &VhostSpec) -> Value {
    json!({ "vhost": vhost.name, "value": limits_json(vhost) })
}

fn vhost_json(vhost: &VhostView) -> Value {
    let state_of = |group: &GroupReport, member: &ReplicaReport| match member.is_running {
        true if group.state == GroupState::Unavailable => "stopped",
        true => "running",
        false => "nodedown",
    };
    let nodes = vhost
        .group
        .iter()
        .flat_map(|group| group.voters().map(|voter| (node_name(voter.node), state_of(group, voter))));
    let placement = json!({
        "tracing": false,
        "protected_from_deletion": vhost.spec.is_protected,
        "stored_bytes": vhost.queues.stored_bytes,
        "replicas": vhost.spec.replicas,
        "group": vhost.spec.group().0,
        "cluster_state": nodes.collect::<Value>(),
    });
    merged(merged(definition(&vhost.spec), placement), depth(&vhost.queues))
}

async fn list(call: Call) -> Answer {
    let vhosts = call.admin.vhosts()?;
    call.sampled_list(List::new(vhosts, |vhost| vhost.spec.name.clone().into(), vhost_json)).await
}

async fn show(Administrator(call): Administrator) -> Answer {
    let vhost = call.admin.vhost(&call.vhost_name()).await.map_err(plainly)?;
    call.show(call.sampled(&vhost, vhost_json(&vhost)).await?)
}

async fn describe(Administrator(call): Administrator, body: Body) -> Answer {
    let spec = call.parse::<Description>(body).await?.named(call.vhost_name());
    changed(call.admin.describe_vhost(spec).await.map_err(plainly)?)
}

async fn remove(call: Call) -> Answer {
    call.admin.delete_vhost(call.vhost_name()).await.map_err(plainly)?;
    done()
}

async fn protect(call: Call, is_protected: bool) -> Answer {
    call.admin.protect_vhost(call.vhost_name(), is_protected).await.map_err(plainly)?;
    done()
}

async fn list_limits(call: Call) -> Answer {
    let limited = only(call.admin.vhost_specs(&call.scope()?)?, |vhost| limits_json(vhost).is_some());
    call.list(limited, nameless, limits_item).await
}

async fn set_limit(call: Call, value: Option<u64>) -> Answer {
    let limit: VhostLimit = shaped(call.part("limit").as_str().into())?;
    call.admin.limit_vhost(call.vhost_name(), limit, value).await.map_err(plainly)?;
    done()
}

async fn limit(Administrator(call): Administrator, body: Body) -> Answer {
    let value = call.parse::<LimitValue>(body).await?.get();
    set_limit(call, value).await
}

async fn lift_limit(Administrator(call): Administrator) -> Answer {
    set_limit(call, None).await
}
