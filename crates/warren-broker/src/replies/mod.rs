//! Direct replies on their way from node to node, without the log.
//!
//! That way is only an *attempt*. The log takes any reply that is unusual, is refused or gets no answer in time, and
//! the caller's node drops the second copy if both arrive.
//!
//! | Module | Job |
//! | --- | --- |
//! | `session/replying.rs` | Which replies are attempted, and what becomes of them |
//! | `send` | Reaching the caller's node |
//! | `inbox` | Taking replies there |

mod inbox;
mod send;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;
use warren_core::effect::Attempt;
use warren_core::message::Content;
use warren_core::{Epoch, NodeId, Serial, VhostName};
use warren_format::{convert, read};

pub(crate) use inbox::{Inbox, SeenAttempts};

/// A reply, as it goes to the caller's node.
pub(crate) struct DirectReply {
    /// The three parts of its address.
    pub epoch: Epoch,
    pub channel: Serial,
    pub secret: u64,
    /// The replier's.
    pub vhost: VhostName,
    pub content: Arc<Content>,
    pub attempt: Attempt,
    /// The group's position with the replier's last publish through the log. The reply must not overtake that.
    pub after: u64,
}

convert! {
    struct DirectReply as read::DirectReply { epoch, channel, secret, vhost, content, attempt, after }
}

/// Where one epoch's replies go.
#[derive(Default)]
pub(crate) struct ReplyRoutes {
    /// The epoch's own channels that consume replies.
    inboxes: Mutex<BTreeMap<Serial, Weak<Inbox>>>,
    /// The group's live epochs, as last looked up.
    nodes: Mutex<Vec<(NodeId, Epoch)>>,
    /// The epochs whose node has not answered, each with the time until which its replies take the log.
    silent: Mutex<BTreeMap<Epoch, Instant>>,
}
