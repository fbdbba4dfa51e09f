//! How much a row of a list copies from the machine, so that a page of large rows has fewer of them.

use bytes::Bytes;
use warren_core::message::{Table, Value};
use warren_core::spec::{Permissions, User, VhostSpec};
use warren_core::view::{ChannelView, ConnectionView, ConsumerView, ExchangeView, QueueView};

use super::{BindingView, PermissionsView, PolicyView, VhostView};

/// An item of a paged list.
pub(crate) trait Row: Send + 'static {
    /// Roughly the memory that it does not share with the machine, beside its own fields.
    fn copied_bytes(&self) -> usize {
        0
    }
}

fn table_bytes(table: &Table) -> usize {
    table.0.iter().map(|(_, value)| size_of::<Bytes>() + value_bytes(value)).sum()
}

fn value_bytes(value: &Value) -> usize {
    let inner = match value {
        Value::Array(items) => items.iter().map(value_bytes).sum(),
        Value::Table(table) => table_bytes(table),
        _ => 0,
    };
    size_of::<Value>() + inner
}

impl Row for u64 {}

impl Row for User {}

impl Row for ConnectionView {}

impl Row for ChannelView {}

impl Row for ConsumerView {
    fn copied_bytes(&self) -> usize {
        table_bytes(&self.arguments)
    }
}

impl Row for QueueView {
    fn copied_bytes(&self) -> usize {
        self.policy.as_ref().map_or(0, |(_, definition)| table_bytes(definition))
    }
}

impl Row for ExchangeView {
    fn copied_bytes(&self) -> usize {
        table_bytes(&self.spec.arguments)
    }
}

impl Row for BindingView {
    fn copied_bytes(&self) -> usize {
        table_bytes(&self.spec.arguments)
    }
}

impl Row for PolicyView {
    fn copied_bytes(&self) -> usize {
        self.policy.pattern.as_str().len() + table_bytes(&self.policy.definition)
    }
}

impl Row for PermissionsView {
    fn copied_bytes(&self) -> usize {
        let Permissions { configure, write, read } = &self.permissions;
        configure.as_str().len() + write.as_str().len() + read.as_str().len()
    }
}

impl Row for VhostSpec {
    fn copied_bytes(&self) -> usize {
        self.description.len()
    }
}

impl Row for VhostView {
    fn copied_bytes(&self) -> usize {
        self.spec.copied_bytes()
    }
}
