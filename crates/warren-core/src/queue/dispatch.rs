//! Moving messages into a queue, and out of it: to a consumer, or to their death.

use std::sync::Arc;

use super::backlog::LaneIndex;
use super::dead_letter::Reason;
use super::{Budget, Overflow, Slot};
use crate::effect::{ChannelEvent, Delivery, Event, Reply};
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::message::Content;
use crate::session::{Caller, Held, Standing, Timeout};
use crate::traffic::Flow;
use crate::{Error, Machine, Serial};

/// How a message is handed to a channel.
struct Terms {
    /// The consumer whose prefetch it counts against.
    consumer: Option<Serial>,
    auto_ack: bool,
    spare_credit: bool,
    timeout_ms: Option<u64>,
}

/// What a queue that is at a `reject-publish` limit does with a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    /// For a message that has been confirmed, and so has nobody to go back to.
    Take,
}

impl Machine {
    /// Adds the message to each queue that takes it, and returns the others. It delivers nothing yet.
    pub(crate) fn enqueue(
        &mut self,
        content: Arc<Content>,
        slot: Slot,
        due_ms: Option<u64>,
        queues: &[QueueId],
        when_full: WhenFull,
    ) -> Vec<QueueId> {
        if when_full == WhenFull::Take || !queues.iter().any(|id| self.queues[*id].refuses(slot)) {
            self.enqueue_past_limits(content, slot, due_ms, queues);
            return Vec::new();
        }
        let (refusing, taking): (Vec<_>, Vec<_>) = queues.iter().partition(|id| self.queues[**id].refuses(slot));
        self.enqueue_past_limits(content, slot, due_ms, &taking);
        refusing
    }

    pub(crate) fn enqueue_past_limits(
        &mut self,
        content: Arc<Content>,
        slot: Slot,
        due_ms: Option<u64>,
        queues: &[QueueId],
    ) {
        if queues.is_empty() {
            return;
        }
        let slot = Slot { shared: queues.len() > 1, ..slot };
        let message = self.root.contents.add(content, slot, queues.len() as u32, &mut self.disk);
        self.budget.spend(queues.len() as u64);
        for id in queues {
            self.witness([id.0, message.0, slot.body_size.into()]);
            let queue = &mut self.queues[*id];
            queue.traffic.count(Flow::Published, self.root.now_ms);
            queue.push(message, slot, due_ms, &mut self.root.ids, &mut self.disk);
        }
    }

    /// Gives the queue one turn. If that is not enough, it goes on the agenda.
    pub(crate) fn serve(&mut self, id: QueueId) {
        if self.budget.is_spent() {
            return self.schedule(id);
        }
        if self.queues.get_mut(id).is_some_and(|queue| std::mem::take(&mut queue.must_choose_active)) {
            self.choose_active(id);
        }
        let mut turn = Budget::TURN;
        while let Some(moved) = self.advance(id) {
            turn.spend_on(moved);
            self.budget.spend_on(moved);
            if turn.is_spent() || self.budget.is_spent() {
                self.schedule(id);
                break;
            }
        }
        if let Some(queue) = self.queues.get_mut(id) {
            queue.waiting_since_ms = queue.backlog.waiting_since_ms(&mut self.disk).unwrap_or(0);
        }
    }

    /// Moves one message, if any is due to become ready or to leave the queue. Otherwise sets the queue's timer.
    fn advance(&mut self, id: QueueId) -> Option<Slot> {
        let now_ms = self.root.now_ms;
        let queue = self.queues.get_mut(id).filter(|queue| queue.pauses == 0)?;
        let due_ms = queue.delayed.next_due_ms(&mut self.disk);
        if due_ms.is_some_and(|due_ms| due_ms <= now_ms) {
            return self.release_delayed(id);
        }
        let expiry = queue.backlog.next_expiry(queue.settings.message_ttl_ms, &mut self.disk);
        // A message that expires just now, as with a TTL of zero, may still go to a consumer that is ready.
        let overdue = expiry.is_some_and(|(at_ms, _)| at_ms < now_ms);
        let head = queue.backlog.head(&mut self.disk);
        let overflows = queue.settings.overflow == Overflow::DropHead && queue.exceeds_limit(0, 0);
        let wake_at_ms = expiry.map(|(at_ms, _)| at_ms).into_iter().chain(queue.unused_at_ms()).chain(due_ms).min();
        if let Some(lane) = head.filter(|_| !overdue && !queue.line.is_empty())
            && let Some(consumer) = self.next_consumer(id)
        {
            return Some(self.deliver(id, lane, consumer));
        }
        match (expiry, head) {
            (Some((at_ms, lane)), _) if at_ms <= now_ms => Some(self.drop_head(id, lane, Reason::Expired)),
            (_, Some(lane)) if overflows => Some(self.drop_head(id, lane, Reason::MaxLength)),
            _ => {
                self.set_timer(id, wake_at_ms?);
                None
            }
        }
    }

    fn drop_head(&mut self, id: QueueId, lane: LaneIndex, reason: Reason) -> Slot {
        let (message, slot) = self.queues[id].backlog.pop(lane, &mut self.disk);
        self.dead_letter(id, message, slot, reason);
        slot
    }

    /// Takes the next consumer with credit out of the line. Those before it go to wait for credit.
    fn next_consumer(&mut self, id: QueueId) -> Option<ConsumerId> {
        loop {
            let (_, consumer_id) = self.queues[id].line.pop_front()?;
            let consumer = &self.consumers[consumer_id];
            if self.connections[consumer.connection].has_window() && self.channels[consumer.channel].has_shared_credit()
            {
                return Some(consumer_id);
            }
            self.connections[consumer.connection].waiting.push(consumer_id);
            self.consumers[consumer_id].standing = Standing::Waiting;
        }
    }

    fn deliver(&mut self, id: QueueId, lane: LaneIndex, consumer_id: ConsumerId) -> Slot {
        let consumer = &mut self.consumers[consumer_id];
        consumer.unacked += u64::from(!consumer.auto_ack);
        if consumer.is_full() {
            consumer.standing = Standing::Full;
        } else {
            self.queues[id].line_up(consumer.priority, consumer_id);
        }
        let (connection, channel, auto_ack) = (consumer.connection, consumer.channel, consumer.auto_ack);
        let timeout_ms = consumer.ack_timeout_ms(&self.queues[id].settings);
        let spare_credit = consumer.has_spare_credit() && self.channels[channel].shared_prefetch == 0;
        let terms = Terms { consumer: (!auto_ack).then_some(consumer_id.serial), auto_ack, spare_credit, timeout_ms };
        let (slot, delivery) = self.hand_over(id, lane, channel, terms);
        if let Some(delivery) = delivery {
            let delivered = ChannelEvent::Delivered { consumer: consumer_id.serial, delivery };
            self.outbox.send(connection, Event::On(channel.serial, delivered));
        }
        slot
    }

    pub(crate) fn get(&mut self, caller: Caller, name: &str, auto_ack: bool) -> Result<Reply, Error> {
        let id = self.accessible_queue(caller, name)?;
        let now_ms = self.root.now_ms;
        self.queues[id].used_at_ms = now_ms;
        // Delayed messages may have come due just now.
        if self.queues[id].delayed.len() > 0 {
            self.serve(id);
        }
        let (mut allowance, mut reply) = (Budget::SWEEP, Reply::Empty);
        while !allowance.is_spent() && self.queues[id].pauses == 0 {
            let queue = &mut self.queues[id];
            let expiry = queue.backlog.next_expiry(queue.settings.message_ttl_ms, &mut self.disk);
            if let Some((_, lane)) = expiry.filter(|(at_ms, _)| *at_ms <= now_ms) {
                allowance.spend_on_copy(self.drop_head(id, lane, Reason::Expired));
                self.budget.spend(1);
                continue;
            }
            let terms =
                Terms { consumer: None, auto_ack, spare_credit: true, timeout_ms: queue.settings.ack_timeout_ms };
            if let Some(lane) = queue.backlog.head(&mut self.disk)
                && let (_, Some(delivery)) = self.hand_over(id, lane, caller.channel, terms)
            {
                reply = Reply::Got { delivery, remaining: self.queues[id].backlog.len() };
            }
            break;
        }
        // The new head may expire sooner than the timer is set for.
        self.serve(id);
        Ok(reply)
    }

    /// Moves the lane's head to the channel. There is a delivery only on the replica that must write it.
    fn hand_over(
        &mut self,
        id: QueueId,
        lane: LaneIndex,
        channel_id: ChannelId,
        Terms { consumer, auto_ack, spare_credit, timeout_ms }: Terms,
    ) -> (Slot, Option<Delivery>) {
        let (queue, channel) = (&mut self.queues[id], &mut self.channels[channel_id]);
        let (message, slot) = queue.backlog.pop(lane, &mut self.disk);
        queue.unacked += 1;
        queue.unacked_bytes += u64::from(slot.body_size);
        queue.unacked_persistent += u64::from(slot.persistent);
        let now_ms = self.root.now_ms;
        for traffic in [&mut queue.traffic, &mut self.root.traffic] {
            traffic.count(Flow::Delivered, now_ms);
            if slot.returns > 0 {
                traffic.count(Flow::Redelivered, now_ms);
            }
        }
        channel.last_tag += 1;
        channel.prefetched += u64::from(consumer.is_some());
        *channel.holds.entry(id).or_default() += 1;
        let timeout = timeout_ms.filter(|_| !auto_ack).map_or(Timeout::Never, |ms| {
            Timeout::At(self.root.ack_timeouts.0.add(now_ms + ms + 1, (channel_id, channel.last_tag), &mut self.disk))
        });
        let shelf = if auto_ack { &mut channel.unwritten } else { &mut channel.unacked };
        shelf.insert(channel.last_tag, Held { queue: id, consumer, message, slot, timeout }, &mut self.disk);
        self.connections[channel.connection].unwritten_bytes += slot.cost();
        let tag = channel.last_tag;
        let delivery = self.outbox.wants(channel.connection).then(|| Delivery {
            tag,
            message,
            content: self.root.contents.read(message, slot, &self.disk),
            returns: slot.returns,
            show_returns: queue.settings.show_returns,
            auto_ack,
            spare_credit,
            cost: slot.cost(),
            waited_ms: now_ms - slot.enqueued_at_ms,
        });
        self.witness([channel_id.serial.0, tag, message.0]);
        (slot, delivery)
    }
}
