//! A message's content, as a publish carries it and as the state keeps it.

use bytes::Bytes;

use crate::Name;

/// The entries of an AMQP 0-9-1 field table, with no length before them.
pub type Table = Bytes;

forms! {
    struct Content {
        "1" exchange: Name,
        "2" routing_key: Bytes,
        /// As in an AMQP 0-9-1 content header, from the flags on.
        "3" properties: Bytes,
        "4" body: Bytes,
        "5" other_keys: Vec<Bytes>,
        "6" history: Option<Box<History>>,
    }

    struct History {
        "1" deaths: Vec<Death>,
        "2" doublings: u32,
    }

    struct Death {
        "1" queue: Name,
        "2" reason: Reason,
        "3" count: u64,
        "4" time_s: u64,
        "5" exchange: Name,
        "6" routing_keys: Vec<Bytes>,
        "7" original_expiration: Option<Bytes>,
        "8" redriven: bool,
    }

    enum Reason {
        "Rejected" Rejected,
        "Expired" Expired,
        "MaxLength" MaxLength,
        "DeliveryLimit" DeliveryLimit,
    }
}
