//! The identifiers that the machine gives out. None is ever used twice.

use warren_format::{Convert, DecodeError};
use warren_ids::{ConnectionId, Epoch, Serial, epoch_ids, numbered_ids};

numbered_ids! {
    pub(crate) VhostId,
    pub(crate) UserId,
    pub(crate) QueueId,
    pub(crate) ExchangeId,
    pub(crate) BindingId,
    pub(crate) TrashId,
    pub(crate) TransactionId,
    pub(crate) LinkId,
    pub(crate) KeyId,
    /// Names a stream within its group. One that is deleted and declared again has another.
    pub StreamId,
}

epoch_ids! {
    pub(crate) ChannelId,
    pub(crate) ConsumerId,
}

/// An identifier under which a record can be stored.
pub(crate) trait RecordId: Copy + Ord + std::hash::Hash {
    fn to_item(self) -> u128;
    fn from_item(item: u128) -> Self;
}

macro_rules! record_ids {
    (numbered: $($numbered:ident),*; within_epoch: $($within_epoch:ident),*) => {
        $(impl RecordId for $numbered {
            fn to_item(self) -> u128 {
                self.0.into()
            }

            fn from_item(item: u128) -> Self {
                Self(item as u64)
            }
        })*
        $(impl RecordId for $within_epoch {
            fn to_item(self) -> u128 {
                u128::from(self.epoch.0) << 64 | u128::from(self.serial.0)
            }

            fn from_item(item: u128) -> Self {
                Self { epoch: Epoch((item >> 64) as u64), serial: Serial(item as u64) }
            }
        })*
    };
}

record_ids! {
    numbered: VhostId, UserId, QueueId, ExchangeId, BindingId, TrashId, TransactionId, LinkId;
    within_epoch: ConnectionId, ChannelId, ConsumerId
}

/// Stands for the connection of work that comes from none. Epochs start at 1.
pub(crate) const NOBODY: ConnectionId = ConnectionId { epoch: Epoch(0), serial: Serial(0) };

/// Where a request came from.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub connection: ConnectionId,
    pub channel: ChannelId,
    pub vhost: VhostId,
}

impl Caller {
    /// For work that comes from no connection, and so owns no exclusive queue.
    pub fn nobody(vhost: VhostId) -> Self {
        Self { connection: NOBODY, channel: ChannelId { epoch: NOBODY.epoch, serial: NOBODY.serial }, vhost }
    }
}

/// Hands out the numbers for records and keyspaces.
#[derive(Debug, Default)]
pub(crate) struct Counter(u64);

impl Counter {
    pub fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}

impl Convert for Counter {
    type Form = u64;

    fn to_form(&self) -> u64 {
        self.0
    }

    fn from_form(last: u64) -> Result<Self, DecodeError> {
        Ok(Self(last))
    }
}
