//! Queues, as they are declared, purged and deleted.

use warren_format::{catalog, convert};
use warren_ids::QueueName;
use warren_message::{Table, Value};

/// The type that a queue is declared with. One implementation serves both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    Classic,
    Quorum,
}

impl QueueType {
    /// The argument that holds a queue's type.
    pub(crate) const ARGUMENT: &str = "x-queue-type";

    /// The type with that name, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum].into_iter().find(|known| known.as_str() == name)
    }

    /// The name that users write.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

/// A queue as it was declared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueSpec {
    pub name: QueueName,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

impl QueueSpec {
    /// The name of the type that the arguments ask for. Until the spec has been checked, it may be any text.
    pub(crate) fn requested_type(&self) -> &str {
        let requested = self.arguments.get(QueueType::ARGUMENT).and_then(Value::as_str);
        requested.filter(|name| *name != "undefined").unwrap_or(QueueType::Classic.as_str())
    }

    /// The queue's type, which is classic unless it is declared otherwise.
    pub fn queue_type(&self) -> QueueType {
        QueueType::named(self.requested_type()).unwrap_or(QueueType::Classic)
    }

    /// Whether the queue is declared as a quorum queue.
    pub fn is_quorum(&self) -> bool {
        self.queue_type() == QueueType::Quorum
    }
}

/// The messages that a purge drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PurgeScope {
    ReadyAndDelayed,
    OnlyDelayed,
}

/// What must hold for a queue or an exchange to be deleted. The default deletes it in any case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeleteConditions {
    /// A queue must have no consumers, and an exchange must be the source of no binding.
    pub if_unused: bool,
    /// A queue must have no ready or delayed messages. An exchange ignores this.
    pub if_empty: bool,
}

convert! {
    struct QueueSpec as catalog::QueueSpec { name, durable, exclusive, auto_delete, arguments }
}
