//! Names and identifiers. No identifier is ever used twice.

use std::fmt;

use warren_format::{Convert, DecodeError};

/// The name of a virtual host, user, queue, exchange or policy, or a binding key or consumer tag.
pub type Name = warren_format::Name;

/// An identifier under which a record can be stored.
pub(crate) trait RecordId: Copy + Ord {
    fn to_item(self) -> u128;
    fn from_item(item: u128) -> Self;
}

macro_rules! counted_ids {
    ($($(#[$doc:meta])* $visibility:vis $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(pub u64);

        impl RecordId for $name {
            fn to_item(self) -> u128 {
                self.0.into()
            }

            fn from_item(item: u128) -> Self {
                Self(item as u64)
            }
        }

        impl Convert for $name {
            type Form = u64;

            fn to_form(&self) -> u64 {
                self.0
            }

            fn from_form(number: u64) -> Result<Self, DecodeError> {
                Ok(Self(number))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

counted_ids! {
    /// A node's number in the peer list.
    pub NodeId,
    /// One unbroken stretch of a node's service. Its connections end with it.
    pub Epoch,
    /// Numbers a connection, channel or consumer within its epoch. The node chooses it, so it need not wait for one.
    pub Serial,
    /// Grows with each message, so it is also the order within a queue. A delayed message gets a new one when it is due.
    pub MessageId,
    pub(crate) VhostId,
    pub(crate) UserId,
    pub(crate) QueueId,
    pub(crate) ExchangeId,
    pub(crate) BindingId,
    pub(crate) TrashId,
}

macro_rules! epoch_ids {
    ($($visibility:vis $name:ident,)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        $visibility struct $name {
            pub epoch: Epoch,
            pub serial: Serial,
        }

        impl RecordId for $name {
            fn to_item(self) -> u128 {
                self.epoch.to_item() << 64 | self.serial.to_item()
            }

            fn from_item(item: u128) -> Self {
                Self { epoch: Epoch::from_item(item >> 64), serial: Serial::from_item(item) }
            }
        }

        impl Convert for $name {
            type Form = (u64, u64);

            fn to_form(&self) -> Self::Form {
                (self.epoch.0, self.serial.0)
            }

            fn from_form((epoch, serial): Self::Form) -> Result<Self, DecodeError> {
                Ok(Self { epoch: Epoch(epoch), serial: Serial(serial) })
            }
        }
    )*};
}

epoch_ids! {
    pub ConnectionId,
    pub(crate) ChannelId,
    pub(crate) ConsumerId,
}

/// Hands out the numbers for records and shelves.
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
