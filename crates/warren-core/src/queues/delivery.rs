//! Moving messages into a queue, out of it to a consumer, and back.

use std::cell::LazyCell;
use std::sync::Arc;

use bytes::Bytes;
use warren_ids::MessageId;
use warren_message::{Content, DeathReason};
use xxhash_rust::xxh3::xxh3_64;

use super::Queues;
use super::keys::key_in;
use super::queue::{Place, Taker};
use crate::arguments::{Overflow, Return};
use crate::catalog::Catalog;
use crate::command::Settlement;
use crate::contents::MessageMeta;
use crate::context::{Budget, Context};
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::traffic::Flow;

/// What a queue that is at a `reject-publish` limit does with a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    /// For a message that has been confirmed, and so has nobody to go back to.
    Take,
}

/// Whether a consumer whose turn has come can take a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Credit {
    /// On this channel.
    Available(ChannelId),
    /// It leaves the ready consumers, until it is marked ready again.
    Exhausted,
}

/// A message that has left its queue for a consumer. The queue counts it as unacked until it is [settled](Queues::settle).
#[derive(Clone, Copy)]
pub(crate) struct Checkout {
    pub queue: QueueId,
    pub message: MessageId,
    pub meta: MessageMeta,
}

/// What one step of a queue has done.
pub(crate) enum Step {
    /// A message has become ready, or has died.
    Moved(MessageMeta),
    /// The caller must deliver the message. The consumer has left the ready ones.
    Deliver(ConsumerId, Checkout),
    /// A stream has made or dropped a chunk, and has charged for that.
    Chunk,
}

impl Queues {
    /// Adds the message to each queue that takes it, and returns the others. It delivers nothing yet.
    pub(crate) fn enqueue(
        &mut self,
        cx: &mut Context,
        content: Arc<Content>,
        meta: MessageMeta,
        due_ms: Option<u64>,
        queues: &[QueueId],
        when_full: WhenFull,
    ) -> Vec<QueueId> {
        if when_full == WhenFull::Take || !queues.iter().any(|id| self.queues[*id].refuses(meta)) {
            self.enqueue_past_limits(cx, content, meta, due_ms, queues);
            return Vec::new();
        }
        let (refusing, taking): (Vec<_>, Vec<_>) = queues.iter().partition(|id| self.queues[**id].refuses(meta));
        self.enqueue_past_limits(cx, content, meta, due_ms, &taking);
        refusing
    }

    pub(super) fn enqueue_past_limits(
        &mut self,
        cx: &mut Context,
        content: Arc<Content>,
        meta: MessageMeta,
        due_ms: Option<u64>,
        queues: &[QueueId],
    ) {
        if queues.is_empty() {
            return;
        }
        let meta = meta.for_holders(cx, &content, self.queues[queues[0]].vhost, queues.len());
        let message = self.contents.add(content.clone(), meta, queues.len() as u32, &mut cx.disk);
        let headers = LazyCell::new(|| content.routing_properties().headers);
        cx.budget.spend(queues.len() as u64);
        for id in queues {
            cx.update_digest([id.0, message.0, meta.body_size.into()]);
            let queue = &mut self.queues[*id];
            queue.traffic.count(Flow::Published, cx.now_ms);
            match (due_ms, &mut queue.stream) {
                (Some(due_ms), _) => queue.delayed.push(due_ms, message, meta, cx),
                (None, Some(stream)) => stream.append(cx, &mut self.contents, (*id).into(), message, meta),
                (None, None) => {
                    let key = queue.settings.key_header.as_ref().and_then(|header| key_in(&headers, header));
                    queue.push(cx, message, meta, key);
                }
            }
        }
    }

    /// Moves one message, if any is due to become ready or to leave the queue. Otherwise sets the queue's timer.
    /// `offer_turn` is called for one ready consumer after another, until one has credit.
    pub(crate) fn advance(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        id: QueueId,
        mut offer_turn: impl FnMut(ConsumerId) -> Credit,
    ) -> Option<Step> {
        let now_ms = cx.now_ms;
        let queue = self.queues.get_mut(id).filter(|queue| !queue.is_requeueing())?;
        let due_ms = queue.delayed.next_due_ms(&mut cx.disk);
        if due_ms.is_some_and(|due_ms| due_ms <= now_ms) {
            return self.release_delayed(cx, id).map(Step::Moved);
        }
        if queue.stream.is_some() {
            return self.advance_stream(cx, id, due_ms);
        }
        let expiry = queue.backlog.next_expiry(queue.settings.message_ttl_ms, &mut cx.disk);
        // A message that expires just now, as with a TTL of zero, may still go to a consumer that is ready.
        let has_expired = expiry.is_some_and(|(at_ms, _)| at_ms < now_ms);
        if let Some(place) = if has_expired { None } else { queue.next_to_deliver(cx) } {
            if queue.has_expired_unseen(cx, place) {
                return Some(Step::Moved(self.drop_ready(cx, catalog, id, place, DeathReason::Expired)));
            }
            while let Some(consumer) = queue.ready_consumers.pop_first() {
                if let Credit::Available(channel) = offer_turn(consumer) {
                    return Some(Step::Deliver(consumer, self.check_out(cx, id, place, (channel, Some(consumer)))));
                }
                cx.charge(1);
            }
        }
        let overflows = queue.settings.overflow == Overflow::DropHead && queue.exceeds_limit(0, 0);
        let oldest = if overflows { queue.backlog.head(&mut cx.disk) } else { None };
        let (lane, reason) = match (expiry, oldest) {
            (Some((at_ms, lane)), _) if at_ms <= now_ms => (lane, DeathReason::Expired),
            (_, Some(lane)) => (lane, DeathReason::MaxLength),
            _ => {
                let times = [expiry.map(|(at_ms, _)| at_ms), queue.unused_at_ms(), due_ms, queue.rate_allows_at_ms(cx)];
                let wake_at_ms = times.into_iter().flatten().min()?;
                if queue.wake_at_ms.is_none_or(|set_ms| wake_at_ms < set_ms) {
                    self.timers.set(id, &mut queue.wake_at_ms, Some(wake_at_ms));
                }
                return None;
            }
        };
        Some(Step::Moved(self.drop_ready(cx, catalog, id, Place::HeadOf(lane), reason)))
    }

    /// Whether a consumer with credit would get nothing now, however much work the queue did. It is for a queue that
    /// has [advanced](Self::advance) as far as it can.
    pub(crate) fn has_nothing_to_deliver(&mut self, cx: &mut Context, id: QueueId) -> bool {
        let Some(queue) = self.queues.get_mut(id) else { return true };
        let has_work_left = queue.is_requeueing() || queue.keys.as_ref().is_some_and(|keys| keys.is_unfinished());
        !has_work_left && queue.next_to_deliver(cx).is_none()
    }

    /// To be called after a run of [`Self::advance`].
    pub(crate) fn end_turn(&mut self, cx: &mut Context, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(id) {
            queue.waiting_since_ms = queue.backlog.waiting_since_ms(&mut cx.disk).unwrap_or(0);
            queue.head_timestamp_s = queue.backlog.head_timestamp_s(&mut cx.disk).unwrap_or(0);
        }
    }

    /// Makes the first delayed message ready. A retry takes its old place, and any other joins the back of the queue.
    fn release_delayed(&mut self, cx: &mut Context, id: QueueId) -> Option<MessageMeta> {
        let (mut message, mut meta) = self.queues[id].delayed.pop(&mut cx.disk)?;
        let key = self.key_of(cx, id, message, meta);
        if meta.returns == 0 {
            meta.stored_as = Some(message);
            meta.enqueued_at_ms = cx.now_ms;
            message = self.contents.next_id();
        } else {
            self.release_key(cx, id, message, meta);
        }
        self.push_due(cx, id, message, meta, key);
        Some(meta)
    }

    fn drop_ready(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        id: QueueId,
        place: Place,
        reason: DeathReason,
    ) -> MessageMeta {
        let (message, meta) = self.queues[id].take(cx, place, None);
        self.dead_letter(cx, catalog, id, message, meta, reason);
        meta
    }

    /// Takes the next message that has not expired, for a get on the channel.
    pub(crate) fn check_out_next(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        id: QueueId,
        channel: ChannelId,
    ) -> Option<Checkout> {
        let mut allowance = Budget::SWEEP;
        while !allowance.is_spent() && !self.queues[id].is_requeueing() {
            let queue = &mut self.queues[id];
            let expiry = queue.backlog.next_expiry(queue.settings.message_ttl_ms, &mut cx.disk);
            let expired = match expiry.filter(|(at_ms, _)| *at_ms <= cx.now_ms) {
                Some((_, lane)) => Place::HeadOf(lane),
                None => match queue.next_to_deliver(cx)? {
                    place if queue.has_expired_unseen(cx, place) => place,
                    place => return Some(self.check_out(cx, id, place, (channel, None))),
                },
            };
            allowance.spend_on_copy(self.drop_ready(cx, catalog, id, expired, DeathReason::Expired).cost());
            cx.budget.spend(1);
        }
        None
    }

    fn check_out(&mut self, cx: &mut Context, id: QueueId, place: Place, taker: Taker) -> Checkout {
        let queue = &mut self.queues[id];
        let (message, meta) = queue.take(cx, place, Some(taker));
        queue.unacked += 1;
        queue.unacked_bytes += u64::from(meta.body_size);
        queue.unacked_persistent += u64::from(meta.persistent);
        cx.count(Flow::Delivered, &mut queue.traffic);
        if meta.returns > 0 {
            cx.count(Flow::Redelivered, &mut queue.traffic);
        }
        Checkout { queue: id, message, meta }
    }

    /// Merges annotations into a message that is checked out, and returns what its holder must know of it from now on.
    /// It keeps its id, and so its place. Other queues keep the content that they had.
    pub(crate) fn annotate(
        &mut self,
        cx: &mut Context,
        Checkout { queue: id, message, meta }: Checkout,
        annotations: &Bytes,
    ) -> MessageMeta {
        let Some(queue) = self.queues.get(id) else { return meta };
        cx.charge(4 + (annotations.len() as u64 + u64::from(meta.envelope_size)) / 64);
        cx.charge_bytes(meta.cost());
        let earlier = self.contents.read(message, meta, &cx.disk);
        let mut content = Content::clone(&earlier);
        content.merge_annotations(annotations);
        if content.annotations == earlier.annotations {
            return meta;
        }
        cx.update_digest([id.0, message.0, xxh3_64(annotations)]);
        self.contents.replace(cx, message, meta, queue.vhost, content)
    }

    /// Ends a checkout: the message is gone, comes back or dies. If it comes back, `delay_ms` takes the place of the
    /// queue's own backoff.
    pub(crate) fn settle(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        Checkout { queue: id, message, mut meta }: Checkout,
        settlement: Settlement,
        delay_ms: Option<u64>,
    ) {
        let Some(queue) = self.queues.get_mut(id) else { return self.contents.release(message, meta, &mut cx.disk) };
        queue.end_checkout(meta);
        // It is noted again below, if it stays.
        queue.forget_returns(message);
        let is_keyed = queue.keys.is_some();
        let (requeue, cause) = match settlement {
            Settlement::Nack { requeue } => (requeue, Return::Returned),
            Settlement::Reject { requeue } => (requeue, Return::Failed),
            Settlement::Ack => {
                cx.count(Flow::Acked, &mut queue.traffic);
                cx.tally.acked += 1;
                if is_keyed {
                    self.release_key(cx, id, message, meta);
                }
                return self.contents.release(message, meta, &mut cx.disk);
            }
        };
        let is_transient = !meta.persistent && !cx.behaviour().keeps_transient_messages(&queue.spec);
        if is_transient && message <= self.restarted_after {
            self.release_key(cx, id, message, meta);
            return self.contents.release(message, meta, &mut cx.disk);
        }
        meta.returns = meta.returns.saturating_add(1);
        if matches!(cause, Return::Failed) && cx.behaviour().counts_failures() {
            meta.failures = meta.failures.saturating_add(1);
        }
        if !requeue || queue.settings.delivery_limit.is_some_and(|limit| u64::from(meta.returns) > limit) {
            let reason = if requeue { DeathReason::DeliveryLimit } else { DeathReason::Rejected };
            self.release_key(cx, id, message, meta);
            return self.dead_letter(cx, catalog, id, message, meta, reason);
        }
        queue.note_return(cx, message, meta.returns);
        let backoff_ms = queue.settings.retry.map_or(0, |retry| retry.delay_ms(cause, meta.returns));
        let key = self.key_of(cx, id, message, meta);
        if let Some(due_ms) = cx.due_after(delay_ms.unwrap_or(backoff_ms)) {
            let queue = &mut self.queues[id];
            if let Some(keys) = &mut queue.keys {
                keys.await_retry(cx, &queue.settings, key, message, &mut meta, due_ms);
            }
            queue.delayed.push(due_ms, message, meta, cx);
        } else {
            self.release_key(cx, id, message, meta);
            self.queues[id].push(cx, message, meta, key);
        }
        self.schedule(id);
    }
}
