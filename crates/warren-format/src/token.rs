//! What clients are given to hand back. Any node of any later release may get it, and so may one that has been
//! rolled back, so it is always written in version 1.
//!
//! A page token is a `u128`, or among unacked messages a pair of them, and a redrive's is a
//! [`Bookmark`](crate::command::Bookmark).

use crate::{Form, Name, Version};

forms! {
    /// What an `ack_id` names.
    struct Receipt {
        "1" queue: Name,
        "2" epoch: u64,
        "3" channel: u64,
        "4" tag: u64,
        "5" message: u64,
    }
}

/// Encodes a token, always in version 1.
pub fn encode(token: &impl Form) -> Vec<u8> {
    crate::encode(token, Version::V1).expect("a token has nothing of a later version")
}
