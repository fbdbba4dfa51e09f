//! The addresses of direct reply-to.

use std::fmt;

use warren_ids::{Epoch, Serial};

use crate::ids::ChannelId;

/// The pseudo-queue that a client consumes from, and names in `reply_to`.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// The routing key that reaches one channel's reply consumer. The secret keeps it from being guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplyAddress {
    pub epoch: Epoch,
    pub channel: Serial,
    pub secret: u64,
}

impl ReplyAddress {
    pub fn parse(key: &str) -> Option<Self> {
        let mut numbers =
            key.strip_prefix(REPLY_TO)?.strip_prefix('.')?.split('-').map(|n| u64::from_str_radix(n, 16).ok());
        let address =
            Self { epoch: Epoch(numbers.next()??), channel: Serial(numbers.next()??), secret: numbers.next()?? };
        numbers.next().is_none().then_some(address)
    }

    pub(crate) fn channel_id(self) -> ChannelId {
        ChannelId { epoch: self.epoch, serial: self.channel }
    }
}

impl fmt::Display for ReplyAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{REPLY_TO}.{:x}-{:x}-{:016x}", self.epoch.0, self.channel.0, self.secret)
    }
}
