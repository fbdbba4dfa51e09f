//! A queue's unacked messages: finding them on the channels that hold them, and taking one away.
//!
//! No index leads from a message to its delivery, since every delivery would pay for it. A queue only knows which
//! channels hold any of its messages.

use warren_ids::{Epoch, MessageId, Serial};

use super::Sessions;
use super::channel::{Channel, Unacked};
use super::overdue::AckTimeout;
use crate::command::{Settlement, Spot};
use crate::contents::MessageMeta;
use crate::context::Context;
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::queues::{Checkout, Holder};
use crate::storage::Disk;
use crate::topology::Topology;

const FIRST_CHANNEL: ChannelId = ChannelId { epoch: Epoch(0), serial: Serial(0) };

/// A message that a channel holds.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub holder: Holder,
    pub tag: u64,
    pub meta: MessageMeta,
}

impl Held {
    pub fn spot(&self) -> Spot {
        let ChannelId { epoch, serial } = self.holder.channel;
        Spot::Held { epoch, channel: serial, tag: self.tag }
    }
}

/// What a look at the newest deliveries has found.
pub(crate) struct NewestHeld {
    pub held: Vec<Held>,
    /// How many values it has read, or has sought.
    pub reads: u64,
    /// Whether these are all of the queue's unacked messages.
    pub is_complete: bool,
}

impl Channel {
    fn delivery_count(&self) -> u64 {
        self.unacked.len() + self.unwritten.len()
    }

    /// Up to `limit` deliveries from any queue, from a tag on.
    fn deliveries_from(&self, disk: &Disk, tag: u64, limit: usize) -> Vec<(u64, Unacked)> {
        let mut deliveries = self.unacked.range(tag, limit, disk);
        deliveries.extend(self.unwritten.range(tag, limit, disk));
        deliveries.sort_unstable_by_key(|(tag, _)| *tag);
        deliveries.truncate(limit);
        deliveries
    }

    /// Whether a settlement in progress has made an end of the delivery. One that it requeues can still be taken.
    fn has_finished(&self, tag: u64) -> bool {
        let covering = self.settlements.get(self.settlements.partition_point(|(last, _)| *last < tag));
        covering.is_some_and(|(_, settlement)| {
            !matches!(settlement, Settlement::Nack { requeue: true } | Settlement::Reject { requeue: true })
        })
    }

    /// The message of a delivery, if that is from the queue and the channel still holds it.
    fn held(&self, id: ChannelId, queue: QueueId, (tag, unacked): (u64, Unacked)) -> Option<Held> {
        if unacked.queue != queue || unacked.timeout == AckTimeout::Passed || self.has_finished(tag) {
            return None;
        }
        let holder = Holder {
            message: unacked.message,
            channel: id,
            consumer: unacked.consumer.map(|serial| ConsumerId { epoch: id.epoch, serial }),
            since_ms: unacked.delivered_at_ms,
            retry_at_ms: None,
        };
        Some(Held { holder, tag, meta: unacked.meta })
    }
}

impl Sessions {
    /// The channels that hold messages of the queue, from one on.
    fn holders_of(&self, queue: QueueId, from: ChannelId) -> impl Iterator<Item = (ChannelId, &Channel)> {
        let of_queue = self.holders.range((queue, from)..).take_while(move |(other, _)| *other == queue);
        of_queue.map(|(_, id)| (*id, &self.channels[*id]))
    }

    /// Looks at up to `limit` deliveries, from a channel and a tag on. Returns the queue's, and where to go on.
    pub(crate) fn list_held(
        &self,
        disk: &Disk,
        queue: QueueId,
        (from_channel, from_tag): (ChannelId, u64),
        limit: usize,
    ) -> (Vec<Held>, Option<(ChannelId, u64)>) {
        let mut found = Vec::new();
        let mut left = limit;
        for (id, channel) in self.holders_of(queue, from_channel) {
            let mut deliveries = channel.deliveries_from(disk, if id == from_channel { from_tag } else { 0 }, left + 1);
            let next = deliveries.get(left).map(|(tag, _)| (id, *tag));
            deliveries.truncate(left);
            left -= deliveries.len();
            found.extend(deliveries.into_iter().filter_map(|delivery| channel.held(id, queue, delivery)));
            if next.is_some() {
                return (found, next);
            }
        }
        (found, None)
    }

    /// Looks at up to `limit` deliveries. If there are more, each channel gets its share, and that goes to its newest:
    /// a message that is older than those stays long enough for a search to say where it is.
    pub(crate) fn newest_held(&self, disk: &Disk, queue: QueueId, limit: usize) -> NewestHeld {
        let mut channels = Vec::from_iter(self.holders_of(queue, FIRST_CHANNEL).take(limit + 1));
        let is_complete = channels.iter().map(|(_, channel)| channel.delivery_count()).sum::<u64>() <= limit as u64;
        channels.truncate(limit);
        let share = if is_complete { limit } else { limit / channels.len() };
        let mut newest = NewestHeld { held: Vec::new(), reads: 0, is_complete };
        for (id, channel) in channels {
            let has_more = channel.delivery_count() > share as u64;
            let from_tag = if has_more { (channel.last_tag + 1).saturating_sub(share as u64) } else { 0 };
            let deliveries = channel.deliveries_from(disk, from_tag, share);
            newest.reads += 2 + deliveries.len() as u64;
            newest.held.extend(deliveries.into_iter().filter_map(|delivery| channel.held(id, queue, delivery)));
        }
        newest
    }

    /// The message, if the channel holds it from the queue under this tag.
    pub(crate) fn find_held(
        &self,
        disk: &Disk,
        queue: QueueId,
        message: MessageId,
        (id, tag): (ChannelId, u64),
    ) -> Option<Held> {
        let channel = self.channels.get(id)?;
        let unacked = channel.unacked.get(tag, disk).or_else(|| channel.unwritten.get(tag, disk))?;
        channel.held(id, queue, (tag, unacked)).filter(|held| held.holder.message == message)
    }

    /// Takes a message that has just been [found](Self::find_held) from its channel, and gives back the credit for it.
    ///
    /// Its tag stays behind as after an ack timeout, so that settling it is no error. A lease just ends, since a stale
    /// receipt is none either, and so does a delivery with auto-ack, which nobody settles.
    pub(crate) fn take_held(&mut self, cx: &mut Context, topology: &mut Topology, id: ChannelId, tag: u64) {
        let channel = &mut self.channels[id];
        let is_leased = channel.leases.remove(&tag).is_some();
        let is_unwritten = channel.unwritten.get(tag, &cx.disk).is_some();
        let deliveries = if is_unwritten { &mut channel.unwritten } else { &mut channel.unacked };
        let Some(unacked) = deliveries.remove(tag, &mut cx.disk) else { return };
        if !is_leased && !is_unwritten {
            deliveries.insert(tag, Unacked { timeout: AckTimeout::Passed, ..unacked }, &mut cx.disk);
        }
        if let AckTimeout::At(due) = unacked.timeout {
            self.ack_timeouts.0.cancel(due, &mut cx.disk);
        }
        self.return_credit(cx, topology, id, unacked, None);
        topology
            .queues
            .take_unacked(cx, Checkout { queue: unacked.queue, message: unacked.message, meta: unacked.meta });
        if is_leased {
            self.leased -= 1;
            self.review_leases(cx, topology, id);
        }
    }
}
