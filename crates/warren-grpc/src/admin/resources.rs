//! The `Admin` service's resources, to and from the broker's types.

use tonic::Status;
use warren_broker::AuditRecord;
use warren_broker::admin::{Password, UserChange, VhostChange};
use warren_core::Name;
use warren_core::limits::{DESCRIPTION_BYTES, TAGS};
use warren_core::spec::{
    self, AppliesTo, BindingSpec, ExchangeKind, ExchangeSpec, Pattern, QueueSpec, Target, VhostSpec,
};
use warren_core::view::QueueView;
use warren_proto::binding::Destination;
use warren_proto::policy::AppliesTo as Scope;
use warren_proto::{
    Binding, DeclareExchangeRequest, DeclareQueueRequest, Exchange, Permissions, Policy, Queue, ReturnedMessage,
    TopicPermissions, UpdateUserRequest, UpdateVhostRequest, User, UserLimits, Vhost,
};

use super::streams::range_to;
use crate::convert::{invalid, name, optional_name, required_name, table_from, table_to, time_to};
use crate::traffic::traffic_to;

const SCOPES: [(Scope, AppliesTo); 7] = [
    (Scope::All, AppliesTo::All),
    (Scope::Unspecified, AppliesTo::All),
    (Scope::Exchanges, AppliesTo::Exchanges),
    (Scope::Queues, AppliesTo::Queues),
    (Scope::ClassicQueues, AppliesTo::ClassicQueues),
    (Scope::QuorumQueues, AppliesTo::QuorumQueues),
    (Scope::Streams, AppliesTo::Streams),
];

pub fn required<T>(field: &str, given: Option<T>) -> Result<T, Status> {
    given.ok_or_else(|| invalid(field, "is required"))
}

pub fn tags_from(field: &str, tags: &[String]) -> Result<Vec<Name>, Status> {
    if tags.len() > TAGS {
        return Err(invalid(field, format!("may be at most {TAGS}")));
    }
    tags.iter().map(|tag| required_name(field, tag)).collect()
}

fn texts(names: &[Name]) -> Vec<String> {
    names.iter().map(Name::to_string).collect()
}

pub fn queue_from(request: DeclareQueueRequest) -> Result<QueueSpec, Status> {
    Ok(QueueSpec {
        name: required_name("name", &request.name)?,
        durable: request.durable.unwrap_or(true),
        exclusive: false,
        auto_delete: request.auto_delete,
        arguments: table_from("arguments", request.arguments)?,
    })
}

/// A queue, and if a time is given its traffic as of then.
pub fn metered_queue_to(queue: QueueView, now_ms: Option<u64>) -> Queue {
    Queue { traffic: now_ms.map(|now_ms| traffic_to(&queue.traffic, now_ms)), ..queue_to(queue) }
}

pub fn queue_to(queue: QueueView) -> Queue {
    let most_returned = queue.most_returned.map(|returned| ReturnedMessage {
        id: returned.message.0,
        returns: returned.returns,
        return_time: Some(time_to(returned.at_ms)),
    });
    Queue {
        r#type: queue.spec.queue_type().as_str().into(),
        stream: range_to(&queue),
        vhost: queue.vhost.to_string(),
        name: queue.spec.name.to_string(),
        durable: queue.spec.durable,
        auto_delete: queue.spec.auto_delete,
        exclusive: queue.spec.exclusive,
        arguments: table_to(&queue.spec.arguments),
        ready: queue.ready,
        unacked: queue.unacked,
        consumers: queue.consumers,
        policy: queue.policy.map(|(name, _)| name.into()).unwrap_or_default(),
        delayed: queue.delayed,
        dead_letters_held: queue.held_letters,
        operator_policy: queue.operator_policy.map(|(name, _)| name.into()).unwrap_or_default(),
        paused: queue.is_paused,
        most_returned,
        traffic: None,
    }
}

pub fn exchange_from(request: DeclareExchangeRequest) -> Result<ExchangeSpec, Status> {
    let kind: Name = name("type", &request.r#type)?;
    Ok(ExchangeSpec {
        name: required_name("name", &request.name)?,
        kind: match kind.as_str() {
            "" => ExchangeKind::Direct,
            kind => kind.parse().map_err(|error| invalid("type", error))?,
        },
        durable: request.durable.unwrap_or(true),
        auto_delete: request.auto_delete,
        internal: request.internal,
        arguments: table_from("arguments", request.arguments)?,
    })
}

pub fn exchange_to(vhost: &str, spec: &ExchangeSpec) -> Exchange {
    let &ExchangeSpec { ref name, kind, durable, auto_delete, internal, ref arguments } = spec;
    Exchange {
        vhost: vhost.into(),
        name: name.to_string(),
        r#type: kind.to_string(),
        durable,
        auto_delete,
        internal,
        arguments: table_to(arguments),
        traffic: None,
    }
}

pub fn binding_from(binding: Binding) -> Result<BindingSpec, Status> {
    let target = match required("binding.destination", binding.destination)? {
        Destination::Queue(queue) => Target::Queue(required_name("binding.queue", &queue)?),
        Destination::Exchange(exchange) => Target::Exchange(required_name("binding.exchange", &exchange)?),
    };
    Ok(BindingSpec {
        source: required_name("binding.source", &binding.source)?,
        target,
        key: name("binding.routing_key", &binding.routing_key)?,
        arguments: table_from("binding.arguments", binding.arguments)?,
    })
}

pub fn binding_to(vhost: &str, spec: &BindingSpec) -> Binding {
    let destination = Some(match &spec.target {
        Target::Queue(name) => Destination::Queue(name.to_string()),
        Target::Exchange(name) => Destination::Exchange(name.to_string()),
    });
    Binding {
        vhost: vhost.into(),
        source: spec.source.to_string(),
        destination,
        routing_key: spec.key.to_string(),
        arguments: table_to(&spec.arguments),
    }
}

fn description_from(field: &str, text: String) -> Result<String, Status> {
    if text.len() > DESCRIPTION_BYTES {
        return Err(invalid(field, format!("may have at most {DESCRIPTION_BYTES} bytes")));
    }
    Ok(text)
}

pub fn vhost_change_from(request: UpdateVhostRequest) -> Result<VhostChange, Status> {
    Ok(VhostChange {
        description: request.description.map(|text| description_from("description", text)).transpose()?,
        tags: request.tags.map(|given| tags_from("tags", &given.tags)).transpose()?,
        default_queue_type: request
            .default_queue_type
            .map(|kind| optional_name("default_queue_type", &kind))
            .transpose()?,
    })
}

pub fn vhost_from(vhost: Vhost) -> Result<VhostSpec, Status> {
    let description = description_from("vhost.description", vhost.description)?;
    Ok(VhostSpec {
        name: required_name("vhost.name", &vhost.name)?,
        tags: tags_from("vhost.tags", &vhost.tags)?,
        default_queue_type: optional_name("vhost.default_queue_type", &vhost.default_queue_type)?,
        description,
        max_connections: vhost.max_connections,
        max_queues: vhost.max_queues,
        replicas: vhost.replicas,
        home: None,
        max_bytes: vhost.max_bytes,
        max_publish_rate: vhost.max_publish_rate,
        is_protected: vhost.protected_from_deletion,
    })
}

pub fn vhost_to(spec: &VhostSpec) -> Vhost {
    Vhost {
        name: spec.name.to_string(),
        description: spec.description.clone(),
        tags: texts(&spec.tags),
        default_queue_type: spec.default_queue_type.as_deref().unwrap_or_default().into(),
        max_connections: spec.max_connections,
        max_queues: spec.max_queues,
        replicas: spec.replicas,
        group: spec.group().0,
        max_bytes: spec.max_bytes,
        max_publish_rate: spec.max_publish_rate,
        protected_from_deletion: spec.is_protected,
    }
}

pub fn user_change_from(request: UpdateUserRequest) -> Result<UserChange, Status> {
    Ok(UserChange {
        password: request.password.map(Password::Plain),
        tags: request.tags.map(|given| tags_from("tags", &given.tags)).transpose()?,
    })
}

pub fn user_to(user: &spec::User) -> User {
    User { name: user.name.to_string(), tags: texts(&user.tags) }
}

fn pattern_from(field: &str, source: String) -> Result<Pattern, Status> {
    let pattern = Pattern::from(source);
    pattern.check().map(|()| pattern).map_err(|error| invalid(field, error))
}

pub fn permissions_from(given: Permissions) -> Result<spec::Permissions, Status> {
    Ok(spec::Permissions {
        configure: pattern_from("permissions.configure", given.configure)?,
        write: pattern_from("permissions.write", given.write)?,
        read: pattern_from("permissions.read", given.read)?,
    })
}

pub fn permissions_to(
    vhost: &str,
    user: &str,
    spec::Permissions { configure, write, read }: &spec::Permissions,
) -> Permissions {
    Permissions {
        vhost: vhost.into(),
        user: user.into(),
        configure: configure.as_str().into(),
        write: write.as_str().into(),
        read: read.as_str().into(),
    }
}

pub fn topic_permissions_from(given: &TopicPermissions) -> Result<spec::TopicPermissions, Status> {
    Ok(spec::TopicPermissions {
        exchange: required_name("topic_permissions.exchange", &given.exchange)?,
        write: given.write.as_str().into(),
        read: given.read.as_str().into(),
    })
}

pub fn topic_permissions_to(vhost: &str, user: &str, given: &spec::TopicPermissions) -> TopicPermissions {
    TopicPermissions {
        vhost: vhost.into(),
        user: user.into(),
        exchange: given.exchange.to_string(),
        write: given.write.as_str().into(),
        read: given.read.as_str().into(),
    }
}

/// The one of `known` that has the given name.
pub fn limit_from<L: Copy>(given: &str, known: &[L], name_of: fn(L) -> &'static str) -> Result<L, Status> {
    known.iter().copied().find(|limit| name_of(*limit) == given).ok_or_else(|| {
        let names: Vec<_> = known.iter().copied().map(name_of).collect();
        invalid("limit", format!("must be one of {}", names.join(", ")))
    })
}

pub fn user_limits_to(user: &str, limits: spec::UserLimits) -> UserLimits {
    UserLimits { user: user.into(), max_connections: limits.max_connections, max_channels: limits.max_channels }
}

pub fn audit_record_to(record: AuditRecord) -> warren_proto::AuditRecord {
    warren_proto::AuditRecord {
        time: Some((std::time::UNIX_EPOCH + std::time::Duration::from_millis(record.at_ms)).into()),
        node: record.node.0,
        action: record.action.into(),
        user: record.user.to_string(),
        address: record.from.map(|address| address.to_string()).unwrap_or_default(),
        front: record.front.into(),
        vhost: record.vhost.into(),
        name: record.name.into(),
        details: record.details,
    }
}

pub fn policy_from(given: Policy) -> Result<spec::Policy, Status> {
    let scope = SCOPES.into_iter().find(|(scope, _)| i32::from(*scope) == given.applies_to);
    Ok(spec::Policy {
        pattern: pattern_from("policy.pattern", given.pattern)?,
        applies_to: scope.ok_or_else(|| invalid("policy.applies_to", "is unknown"))?.1,
        priority: given.priority,
        definition: table_from("policy.definition", given.definition)?,
    })
}

pub fn policy_to(vhost: &str, name: &str, policy: &spec::Policy) -> Policy {
    Policy {
        vhost: vhost.into(),
        name: name.into(),
        pattern: policy.pattern.as_str().into(),
        applies_to: SCOPES.into_iter().find(|(_, own)| *own == policy.applies_to).map_or(0, |(scope, _)| scope.into()),
        priority: policy.priority,
        definition: table_to(&policy.definition),
    }
}
