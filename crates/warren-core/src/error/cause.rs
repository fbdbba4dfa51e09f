//! Every reason for which the machine refuses something, with its text and its kind.

use warren_ids::{GroupId, MessageId, Name, NodeId, Serial, UserName, VhostName};
use warren_message::Value;

use super::{Error, ErrorKind, Resource, Setting};
use crate::limits;

/// What exactly was wrong. Clients match on many of these texts, so change one only with a reason.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    // Queues and exchanges.
    #[error("no {0}")]
    NotFound(Resource),
    #[error("{kind} name '{name}' contains reserved prefix 'amq.*'", kind = .0.kind, name = .0.name)]
    ReservedName(Resource),
    #[error(
        "cannot obtain exclusive access to locked {0}. It could be originally declared on another connection \
         or the exclusive property value does not match that of the original declaration."
    )]
    Locked(Resource),
    #[error("{0} in use")]
    InUse(Resource),
    #[error("{0} not empty")]
    NotEmpty(Resource),
    #[error("{0} is full")]
    Full(Resource),
    #[error(
        "cannot declare queue '{name}': queue limit in vhost '{vhost}' ({limit}) is reached",
        name = .queue.name,
        vhost = .queue.vhost
    )]
    QueueLimit { queue: Resource, limit: u64 },
    #[error("invalid arg '{argument}' for {resource}: {problem}")]
    InvalidArgument { resource: Resource, argument: Name, problem: Problem },
    #[error("invalid type for arg '{argument}' in {owner}: expected text, got {kind}", kind = .value.kind())]
    ExchangeNameNotText { owner: Resource, argument: &'static str, value: Value },
    #[error("inequivalent arg '{argument}' for {resource}: received {received} but current is {current}")]
    Inequivalent { resource: Resource, argument: Name, received: Setting, current: Setting },
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("deletion of system {0} not allowed")]
    SystemExchange(Resource),
    #[error("{fault} exchange type '{0}'", fault = invalid_or_unknown(.0))]
    UnknownExchangeType(Name),
    #[error("Invalid argument, 'x-delayed-type' must be an existing exchange type")]
    UnknownDelayedType,
    #[error(
        "Invalid x-match field value '{0}' ({kind}); expected all, any, all-with-x, or any-with-x",
        kind = .0.kind()
    )]
    InvalidMatchMode(Value),
    #[error("hash-header and hash-property are mutually exclusive")]
    HashByHeaderAndProperty,
    #[error("Unsupported property: {0}")]
    UnknownHashProperty(Value),
    #[error("The binding key must be an integer: '{0}'")]
    HashWeightNotInteger(Name),
    #[error("The binding key must be greater than 0")]
    HashWeightNotPositive,
    #[error("The binding key must be at most {max}", max = limits::HASH_WEIGHT)]
    HashWeightTooLarge,
    #[error("Non empty binding '{0}' key not permitted")]
    RandomBindingKey(Name),
    #[error("only queues can be bound to an x-local-random exchange")]
    RandomBindingToExchange,
    #[error(
        "{0} has too many bindings with that destination and key to list: over {count}, or over {bytes} bytes of arguments",
        count = limits::FOUND_BINDINGS,
        bytes = limits::FOUND_BINDINGS_BYTES
    )]
    TooManyBindingsFound(Resource),

    // Publishing.
    #[error("cannot publish to internal {0}")]
    InternalExchange(Resource),
    #[error("routing from {0} follows more than {max} bindings", max = limits::BINDINGS_FOLLOWED)]
    TooManyBindingsFollowed(Resource),
    #[error("invalid {header} '{value}': a delay must be 0 to {max} whole milliseconds", max = limits::DURATION_MS)]
    InvalidDelay { header: &'static str, value: Value },
    #[error(
        "invalid key for {queue}: the header '{header}' must be text or an integer of up to {max} bytes, and is {found}",
        max = limits::KEY_BYTES
    )]
    InvalidKey { queue: Resource, header: Name, found: String },
    #[error("{0} has no keys: give it x-key-header")]
    NotKeyed(Resource),
    #[error("invalid expiration '{text}': {problem}")]
    InvalidExpiration { text: String, problem: Problem },
    #[error("invalid message: the header '{header}' must be a list, not {kind}", kind = .value.kind())]
    RoutingKeysNotList { header: &'static str, value: Value },
    #[error("{right} access to topic '{key}' in {exchange} refused for user '{user}'")]
    TopicRefused { right: &'static str, key: String, exchange: Resource, user: UserName },
    #[error("partial tx completion")]
    PartialTransaction,
    #[error(
        "transaction is too large: it routes to more than {max} places in queues",
        max = limits::TRANSACTION_ENQUEUES
    )]
    TransactionRoutesTooFar,
    #[error(
        "transaction is too large: it rejects more than {max} bytes one by one",
        max = limits::TRANSACTION_REJECTED_BYTES
    )]
    TransactionRejectsTooMuch,

    // Consuming and settling.
    #[error("{0} in exclusive use")]
    InExclusiveUse(Resource),
    #[error("{0} has the most consumers allowed, {max}", max = limits::CONSUMERS_PER_QUEUE)]
    ConsumerLimit(Resource),
    #[error("consumer {0} exists")]
    ConsumerExists(Serial),
    #[error("reply consumer already set")]
    ReplyConsumerExists,
    #[error("unknown delivery tag {0}")]
    UnknownTag(u64),
    #[error("delivery tag {tag} names message {named} on this node but {held} in the cluster")]
    OtherMessageUnderTag { tag: u64, named: MessageId, held: MessageId },
    #[error(
        "cannot recover more than {max} deliveries in a transaction: commit or roll back first",
        max = limits::RECOVER_IN_TRANSACTION
    )]
    RecoverTooLarge,
    #[error("the channel is still in use")]
    ChannelInUse,
    #[error("the channel already stands for a link")]
    AlreadyAttached,
    #[error("{max} deliveries are on lease already: ack some, or let them expire", max = limits::LEASED_DELIVERIES)]
    LeaseLimit,
    #[error("the destination is the queue itself")]
    RedriveToSource,
    #[error("message {0} is no dead letter")]
    NotDeadLetter(MessageId),
    #[error("message {0} is not held by a consumer: it is in its queue")]
    NotHeld(MessageId),
    #[error("{0} has no dead-letter exchange, so the message would be lost: delete it, or move it to another queue")]
    CannotDeadLetter(Resource),
    #[error("the dead-letter exchange of {0} leads to no queue with room, so the message would be lost")]
    DeadLetterUnroutable(Resource),

    // Streams.
    #[error("invalid property '{property}' for {stream}: a stream is durable, shared and named by its client")]
    InvalidStreamProperty { stream: Resource, property: &'static str },
    #[error("{0} is not a stream")]
    NotStream(Resource),
    #[error("{operation} not supported by stream {stream}")]
    NotForStream { stream: Resource, operation: &'static str },
    #[error("{0} is a stream, from which nothing can be taken: read it with ReadStream")]
    NeedsReadStream(Resource),
    #[error("consumer prefetch count is not set for stream {0}")]
    NoPrefetch(Resource),
    #[error("offset {offset} is past the end of {stream}, whose next offset is {next}")]
    PositionPastEnd { stream: Resource, offset: u64, next: u64 },
    #[error("{0} has the most positions allowed, {max}: delete one first", max = limits::STREAM_POSITIONS)]
    PositionLimit(Resource),

    // Connections.
    #[error("vhost {0} not found")]
    ConnectToUnknownVhost(VhostName),
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    ConnectionRefused { vhost: VhostName, user: UserName },
    #[error("access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached")]
    ConnectionLimit { vhost: VhostName, user: UserName, limit: u64 },
    #[error("vhost '{0}' is deleted")]
    VhostDeleted(VhostName),
    #[error("user '{0}' is deleted")]
    UserDeleted(UserName),
    #[error("{0}")]
    ClosedByOperator(String),
    #[error("the token has expired")]
    TokenExpired,

    // Administration.
    #[error("no vhost '{0}'")]
    UnknownVhost(VhostName),
    #[error("no user '{0}'")]
    UnknownUser(UserName),
    #[error("no policy '{0}'")]
    UnknownPolicy(Name),
    #[error("no global parameter '{0}'")]
    UnknownParameter(Name),
    #[error("user '{user}' has no permissions in vhost '{vhost}'")]
    NoPermissions { vhost: VhostName, user: UserName },
    #[error("user '{user}' has no such topic permissions in vhost '{vhost}'")]
    NoTopicPermissions { vhost: VhostName, user: UserName },
    #[error("a user may have topic permissions on at most {} exchanges of a vhost", limits::TOPIC_PERMISSIONS)]
    TooManyTopicPermissions,
    #[error("vhost '{0}' is protected from deletion: lift the protection first")]
    VhostProtected(VhostName),
    #[error("max-publish-rate must be at least 1: to stop all publishing, set max-bytes to 0")]
    NoPublishRate,
    #[error("'{0}' is not a limit that an operator policy can set")]
    NotOperatorPolicyKey(Name),
    #[error("user '{0}' is the last administrator: make another first")]
    LastAdministrator(UserName),
    #[error("the name of a {0} must have 1 to {max} bytes", max = limits::NAME_BYTES)]
    NameLength(&'static str),
    #[error("there may be at most {max} tags", max = limits::TAGS)]
    TooManyTags,
    #[error("a description may have at most {max} bytes", max = limits::DESCRIPTION_BYTES)]
    DescriptionTooLong,
    #[error("unsupported default queue type '{0}'")]
    UnknownDefaultQueueType(Name),
    #[error("global parameters may take at most {max} bytes in all", max = limits::PARAMETER_BYTES)]
    ParametersTooLarge,
    #[error("the value of a shovel or an upstream may have at most {} bytes", limits::LINK_PARAMETER_BYTES)]
    LinkTooLarge,
    #[error("a vhost may have at most {} shovels, upstreams and upstream sets", limits::LINK_PARAMETERS)]
    TooManyLinks,
    #[error("component '{0}' is not one of shovel, federation-upstream and federation-upstream-set")]
    UnknownComponent(Name),
    #[error("no {component} '{name}' in vhost '{vhost}'")]
    UnknownLink { vhost: VhostName, component: &'static str, name: Name },
    #[error("a pattern may have at most {max} bytes", max = limits::PATTERN_BYTES)]
    PatternTooLong,
    #[error("'{pattern}' is not a regular expression: {why}")]
    InvalidPattern { pattern: String, why: String },
    #[error("no policy provided")]
    EmptyPolicy,
    #[error("'{0}' is not a recognised policy setting")]
    UnknownPolicyKey(Name),
    #[error("cannot specify federation-upstream, federation-upstream-set or federation-upstream-pattern together")]
    SeveralUpstreamKeys,
    #[error("invalid value for policy key '{key}': {problem}")]
    InvalidPolicyValue { key: Name, problem: Problem },

    // Groups.
    #[error("replicas must be at least 1")]
    NoReplicas,
    #[error("replicas must be odd: {0} outlast the loss of no more nodes than {fewer}", fewer = .0 - 1)]
    EvenReplicas(u32),
    #[error("replicas may be at most the number of nodes: {replicas} is more than {nodes}")]
    MoreReplicasThanNodes { replicas: u64, nodes: usize },
    #[error("the replicas of vhost '{0}' cannot be changed: make another vhost, and move its clients there")]
    ReplicasFixed(VhostName),
    #[error("no group {0}")]
    UnknownGroup(GroupId),
    #[error("group {0} has virtual hosts")]
    GroupInUse(GroupId),
    #[error("a cluster can make at most {} groups in its life", GroupId::LAST)]
    GroupNumbersSpent,
    #[error("node {0} is leaving the cluster")]
    NodeLeaving(NodeId),
    #[error("the placement of the groups has changed meanwhile")]
    PlacementChanged,

    /// An error from another node's replica, in plain words and as the fronts that imitate RabbitMQ word it.
    #[error("{text}")]
    Relayed { kind: ErrorKind, text: String, front_text: String },
    /// An error in one item of a larger request.
    #[error("{item}: {error}")]
    Within { item: String, error: Error },
    /// An error from a layer above the machine.
    #[error("{text}")]
    Other { kind: ErrorKind, text: String },
}

impl Cause {
    /// The class of the cause. It enters the digest, so it must never change.
    pub(super) fn kind(&self) -> ErrorKind {
        match self {
            Self::QueueLimit { .. }
            | Self::InUse(_)
            | Self::NotEmpty(_)
            | Self::Full(_)
            | Self::Inequivalent { .. }
            | Self::TooManyBindingsFollowed(_)
            | Self::TooManyBindingsFound(_)
            | Self::PartialTransaction
            | Self::TransactionRoutesTooFar
            | Self::TransactionRejectsTooMuch
            | Self::ConsumerLimit(_)
            | Self::NotStream(_)
            | Self::NoPrefetch(_)
            | Self::PositionLimit(_)
            | Self::ReplyConsumerExists
            | Self::UnknownTag(_)
            | Self::RecoverTooLarge
            | Self::NotDeadLetter(_)
            | Self::NotHeld(_)
            | Self::CannotDeadLetter(_)
            | Self::DeadLetterUnroutable(_)
            | Self::ReplicasFixed(_)
            | Self::GroupInUse(_)
            | Self::GroupNumbersSpent
            | Self::VhostProtected(_)
            | Self::LastAdministrator(_) => ErrorKind::Conflict,
            Self::InvalidArgument { .. }
            | Self::ExchangeNameNotText { .. }
            | Self::UnknownExchangeType(_)
            | Self::UnknownDelayedType
            | Self::InvalidMatchMode(_)
            | Self::HashByHeaderAndProperty
            | Self::UnknownHashProperty(_)
            | Self::HashWeightNotInteger(_)
            | Self::HashWeightNotPositive
            | Self::HashWeightTooLarge
            | Self::RandomBindingKey(_)
            | Self::RandomBindingToExchange
            | Self::SeveralUpstreamKeys
            | Self::InvalidDelay { .. }
            | Self::InvalidKey { .. }
            | Self::NotKeyed(_)
            | Self::InvalidStreamProperty { .. }
            | Self::PositionPastEnd { .. }
            | Self::InvalidExpiration { .. }
            | Self::RoutingKeysNotList { .. }
            | Self::RedriveToSource
            | Self::NameLength(_)
            | Self::TooManyTags
            | Self::DescriptionTooLong
            | Self::UnknownDefaultQueueType(_)
            | Self::ParametersTooLarge
            | Self::LinkTooLarge
            | Self::TooManyLinks
            | Self::UnknownComponent(_)
            | Self::PatternTooLong
            | Self::InvalidPattern { .. }
            | Self::EmptyPolicy
            | Self::UnknownPolicyKey(_)
            | Self::NotOperatorPolicyKey(_)
            | Self::TooManyTopicPermissions
            | Self::NoPublishRate
            | Self::NoReplicas
            | Self::EvenReplicas(_)
            | Self::MoreReplicasThanNodes { .. }
            | Self::InvalidPolicyValue { .. } => ErrorKind::Invalid,
            Self::NotFound(_)
            | Self::UnknownVhost(_)
            | Self::UnknownUser(_)
            | Self::UnknownPolicy(_)
            | Self::UnknownParameter(_)
            | Self::UnknownLink { .. }
            | Self::UnknownGroup(_)
            | Self::NoTopicPermissions { .. }
            | Self::NoPermissions { .. } => ErrorKind::NotFound,
            Self::ReservedName(_)
            | Self::DefaultExchange
            | Self::SystemExchange(_)
            | Self::InternalExchange(_)
            | Self::TopicRefused { .. }
            | Self::InExclusiveUse(_) => ErrorKind::AccessRefused,
            Self::Locked(_) => ErrorKind::Locked,
            Self::NotForStream { .. } | Self::NeedsReadStream(_) => ErrorKind::Unsupported,
            Self::ConnectToUnknownVhost(_) | Self::ConnectionRefused { .. } => ErrorKind::NotAllowed,
            Self::VhostDeleted(_) | Self::UserDeleted(_) | Self::ClosedByOperator(_) | Self::TokenExpired => {
                ErrorKind::Forced
            }
            Self::LeaseLimit | Self::ConnectionLimit { .. } => ErrorKind::Exhausted,
            Self::ConsumerExists(_)
            | Self::OtherMessageUnderTag { .. }
            | Self::ChannelInUse
            | Self::AlreadyAttached => ErrorKind::Internal,
            Self::Within { error, .. } => error.kind(),
            Self::NodeLeaving(_) | Self::PlacementChanged => ErrorKind::Unavailable,
            Self::Relayed { kind, .. } | Self::Other { kind, .. } => *kind,
        }
    }
}

/// What is wrong with the value of an argument, a policy key or a property.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("expected an integer, got {kind}", kind = .0.kind())]
    NotInteger(Value),
    #[error("expected text, got {kind}", kind = .0.kind())]
    NotText(Value),
    #[error("expected a boolean, got {kind}", kind = .0.kind())]
    NotFlag(Value),
    #[error("it is not an integer")]
    NotDigits,
    #[error("{value} is less than {min}")]
    TooSmall { value: i128, min: i64 },
    #[error("{value} is more than {max}")]
    TooLarge { value: i128, max: i64 },
    #[error("'{value}' is not an integer from {min} to {max} milliseconds")]
    NotMilliseconds { value: Value, min: u64, max: u64 },
    #[error("'{0}' is not a number from 1 to {max}", max = limits::RETRY_MULTIPLIER)]
    NotMultiplier(Value),
    #[error("'{value}' is not one of {list}", list = in_words(.choices))]
    NotOneOf { value: String, choices: &'static [&'static str] },
    #[error("unsupported queue version '{0}'")]
    UnknownQueueVersion(Value),
    #[error("it is longer than {max} bytes", max = limits::NAME_BYTES)]
    NameTooLong,
    #[error("'{0}' is not an age: give a whole number above zero and one of Y, M, D, h, m and s, such as 7D")]
    NotAge(Value),
    #[error("give first, last, next, an offset from 0, a timestamp, or an age in Y, M, D, h, m or s, such as 5m")]
    NotOffset,
    #[error("a stream does not take it")]
    NotForStreams,
    #[error("it is only for streams")]
    OnlyForStreams,
    #[error("it is missing")]
    Missing,
    #[error("{0}")]
    NotPattern(String),
    #[error("it needs x-dead-letter-exchange")]
    NoDeadLetterExchange,
    #[error("it is missing, and the delayed-retry-type needs it")]
    RetryMinMissing,
    #[error("it is less than delayed-retry-min")]
    RetryMaxBelowMin,
    #[error("'{0}' is not a number above zero")]
    NotRate(Value),
    #[error("it needs x-key-header")]
    NoKeyHeader,
    #[error("it cannot be combined with x-max-priority")]
    KeysWithPriorities,
    #[error("it cannot be changed")]
    Unchangeable,
}

fn invalid_or_unknown(name: &str) -> &'static str {
    if name.is_empty() { "invalid" } else { "unknown" }
}

/// Lists choices as "a, b and c".
fn in_words(choices: &[&str]) -> String {
    match choices {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => choices.concat(),
    }
}
