//! What clients are given to hand back. Any node of any later release may get it, and so may one that has been
//! rolled back, so it is written in the oldest version that holds it.
//!
//! A page token is a `u128`, and a redrive's is a [`Bookmark`](crate::command::Bookmark).

use crate::{Form, Name};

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

pub fn encode(token: &impl Form) -> Vec<u8> {
    crate::encode(token, token.needs()).expect("a value fits the version that it needs")
}
