//! Direct reply-to: a reply goes straight to the asking channel, on whichever node, and is never stored.

use std::fmt;
use std::sync::Arc;

use warren_format::{convert, state};

use super::Caller;
use crate::effect::{ChannelEvent, Delivery, Event};
use crate::ids::{ChannelId, VhostId};
use crate::message::Content;
use crate::queue::Slot;
use crate::{Epoch, Error, ErrorKind, Machine, MessageId, Serial, limits};

/// The pseudo-queue that a client consumes from, and names in `reply_to`.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[derive(Clone, Copy)]
pub(crate) struct ReplyConsumer {
    pub consumer: Serial,
    pub secret: u64,
}

convert! {
    struct ReplyConsumer as state::ReplyConsumer { consumer, secret }
}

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

    fn channel_id(self) -> ChannelId {
        ChannelId { epoch: self.epoch, serial: self.channel }
    }
}

impl fmt::Display for ReplyAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{REPLY_TO}.{:x}-{:x}-{:016x}", self.epoch.0, self.channel.0, self.secret)
    }
}

impl Machine {
    pub(crate) fn consume_replies(&mut self, caller: Caller, consumer: Serial, secret: u64) -> Result<(), Error> {
        match self.channels[caller.channel].reply_consumer.replace(ReplyConsumer { consumer, secret }) {
            Some(_) => Err(ErrorKind::Conflict.because("reply consumer already set")),
            None => Ok(()),
        }
    }

    pub(crate) fn awaits_replies(&self, vhost: VhostId, address: ReplyAddress) -> bool {
        let channel = self.channels.get(address.channel_id()).filter(|channel| channel.vhost == vhost);
        channel.and_then(|channel| channel.reply_consumer).is_some_and(|replies| replies.secret == address.secret)
    }

    pub(crate) fn deliver_reply(&mut self, vhost: VhostId, address: ReplyAddress, content: &Arc<Content>, slot: Slot) {
        if !self.awaits_replies(vhost, address) {
            return;
        }
        let channel = &mut self.channels[address.channel_id()];
        let connection = &mut self.connections[channel.connection];
        let Some(replies) = channel.reply_consumer.filter(|_| connection.unwritten_bytes < limits::DIRECT_REPLY_BYTES)
        else {
            return;
        };
        channel.last_tag += 1;
        connection.unwritten_bytes += slot.cost();
        let delivery = Delivery {
            tag: channel.last_tag,
            message: MessageId::default(),
            content: content.clone(),
            returns: 0,
            show_returns: false,
            auto_ack: true,
            spare_credit: true,
            cost: slot.cost(),
            waited_ms: 0,
        };
        let delivered = ChannelEvent::Delivered { consumer: replies.consumer, delivery };
        self.outbox.send(channel.connection, Event::On(address.channel, delivered));
    }
}
