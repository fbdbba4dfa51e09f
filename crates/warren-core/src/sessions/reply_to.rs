//! Direct reply-to: a reply goes straight to the asking channel, on whichever node, and is never stored.
//!
//! From version 2, most replies go from node to node, and the machine sees only the rest.

use std::sync::Arc;

use warren_format::{convert, state};
use warren_ids::Serial;
use warren_message::Content;

use super::Sessions;
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::effect::{Attempt, ChannelEvent, Delivery, Reply};
use crate::error::{Cause, Error};
use crate::ids::{Caller, VhostId};
use crate::limits;
use crate::spec::ReplyAddress;

/// A channel's consumer of direct replies.
#[derive(Clone, Copy)]
pub(super) struct ReplyConsumer {
    pub consumer: Serial,
    pub secret: u64,
}

convert! {
    struct ReplyConsumer as state::ReplyConsumer { consumer, secret }
}

impl Sessions {
    pub(crate) fn consume_replies(
        &mut self,
        cx: &Context,
        caller: Caller,
        consumer: Serial,
        secret: u64,
    ) -> Result<Reply, Error> {
        let channel = &mut self.channels[caller.channel];
        match channel.reply_consumer.replace(ReplyConsumer { consumer, secret }) {
            Some(_) => Err(Cause::ReplyConsumerExists.into()),
            None if cx.behaviour().lets_replies_skip_the_log() => {
                Ok(Reply::AwaitingReplies { consumer, last_tag: channel.last_tag })
            }
            None => Ok(Reply::Done),
        }
    }

    pub(crate) fn awaits_replies(&self, vhost: VhostId, address: ReplyAddress) -> bool {
        let channel = self.channels.get(address.channel_id()).filter(|channel| channel.vhost == vhost);
        channel.and_then(|channel| channel.reply_consumer).is_some_and(|replies| replies.secret == address.secret)
    }

    pub(crate) fn deliver_reply(
        &mut self,
        cx: &mut Context,
        vhost: VhostId,
        address: ReplyAddress,
        content: &Arc<Content>,
        meta: MessageMeta,
        attempt: Option<Attempt>,
    ) {
        if !self.awaits_replies(vhost, address) {
            return;
        }
        let channel = &mut self.channels[address.channel_id()];
        let connection = &mut self.connections[channel.connection];
        let has_room = !connection.is_closing() && connection.unwritten_bytes < limits::DIRECT_REPLY_BYTES;
        let Some(replies) = channel.reply_consumer.filter(|_| has_room) else { return };
        channel.last_tag += 1;
        connection.unwritten_bytes += meta.cost();
        if cx.behaviour().counts_by_client() {
            connection.traffic.count_delivery(0, cx.now_ms);
            channel.traffic.count_delivery(0, cx.now_ms);
            channel.stats.deliver_no_ack.add(1, cx.now_ms);
        }
        let delivery = Delivery::of_reply(channel.last_tag, content.clone(), meta.cost(), attempt);
        let delivered = ChannelEvent::Delivered { consumer: replies.consumer, delivery };
        cx.outbox.send_on(channel.connection, address.channel, delivered);
    }
}
