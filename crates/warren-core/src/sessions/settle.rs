//! Acks, rejections and requeues.

use std::collections::btree_map::Entry;

use bytes::Bytes;

use super::channel::Unacked;
use super::consumer::ConsumerState;
use super::overdue::AckTimeout;
use super::{SessionPart, Sessions};
use crate::command::{Scope, Settle, Settlement, TxSettledTags};
use crate::context::Context;
use crate::error::{Cause, Error};
use crate::ids::{ChannelId, ConsumerId};
use crate::limits;
use crate::queues::{Checkout, Queues};
use crate::topology::Topology;
use crate::traffic::Flow;

/// Requeues a message, and does not count that as its failure.
pub(super) const RETURN: Settlement = Settlement::Nack { requeue: true };

/// How a delivery ends.
#[derive(Clone, Copy)]
struct Ending {
    settlement: Settlement,
    delay_ms: Option<u64>,
    /// Only then does it count as the client's work.
    is_by_client: bool,
}

impl Sessions {
    /// The delivery under a tag, unless a settlement in progress covers it.
    pub(super) fn find_unacked(&self, cx: &Context, id: ChannelId, tag: u64) -> Option<Unacked> {
        let channel = &self.channels[id];
        if tag <= channel.decided_up_to() { None } else { channel.unacked.get(tag, &cx.disk) }
    }

    fn check_same_message(&self, cx: &Context, id: ChannelId, settle: Settle) -> Result<(), Error> {
        match (settle.message, self.find_unacked(cx, id, settle.tag)) {
            (Some(named), Some(unacked)) if named != unacked.message => {
                Err(Cause::OtherMessageUnderTag { tag: settle.tag, named, held: unacked.message }.into())
            }
            _ => Ok(()),
        }
    }

    /// What the delivery under a tag takes from a window, or nothing if there is none.
    pub(crate) fn unacked_cost(&self, cx: &Context, id: ChannelId, tag: u64) -> u64 {
        self.find_unacked(cx, id, tag).map_or(0, |unacked| unacked.meta.cost())
    }

    pub(crate) fn check_settle(&self, cx: &Context, id: ChannelId, settle: Settle) -> Result<(), Error> {
        self.check_same_message(cx, id, settle)?;
        let first = match settle.scope {
            Scope::From(first) => first,
            Scope::Multiple => settle.tag,
            Scope::Remaining => return Ok(()),
        };
        let unknown = (first..=settle.tag).find(|tag| self.find_unacked(cx, id, *tag).is_none());
        unknown.map_or(Ok(()), |tag| Err(Cause::UnknownTag(tag).into()))
    }

    /// Merges annotations into the message under a tag. One that has timed out is no longer the channel's to change.
    pub(crate) fn annotate(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        id: ChannelId,
        tag: u64,
        annotations: &Bytes,
    ) {
        let Some(unacked) = self.find_unacked(cx, id, tag).filter(|unacked| unacked.timeout != AckTimeout::Passed)
        else {
            return;
        };
        let checkout = Checkout { queue: unacked.queue, message: unacked.message, meta: unacked.meta };
        let meta = queues.annotate(cx, checkout, annotations);
        let channel = &mut self.channels[id];
        channel.unacked.discard(tag, &mut cx.disk);
        channel.unacked.insert(tag, Unacked { meta, ..unacked }, &mut cx.disk);
    }

    pub(crate) fn settle(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        settle: Settle,
    ) -> Result<(), Error> {
        match settle.scope {
            // The tags before an unknown one are settled, as if each had come by itself.
            Scope::From(_) => self.check_same_message(cx, id, settle)?,
            Scope::Multiple | Scope::Remaining => self.check_settle(cx, id, settle)?,
        }
        self.apply_settlement(cx, topology, id, settle)
    }

    pub(crate) fn apply_settlement(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        settle: Settle,
    ) -> Result<(), Error> {
        let Scope::From(first) = settle.scope else {
            self.decide_up_to(cx, topology, id, settle.tag, settle.settlement);
            return Ok(());
        };
        let decided = self.channels[id].decided_up_to();
        for tag in first..=settle.tag {
            let unacked = if tag > decided { self.channels[id].unacked.remove(tag, &mut cx.disk) } else { None };
            self.finish_delivery(cx, topology, id, unacked.ok_or(Cause::UnknownTag(tag))?, settle.settlement);
        }
        Ok(())
    }

    pub(super) fn requeue_all(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        settlement: Settlement,
    ) {
        self.decide_up_to(cx, topology, id, self.channels[id].last_tag, settlement);
    }

    /// Requeues every unacked delivery but those that an open transaction has settled.
    pub(crate) fn recover(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        spared: &TxSettledTags,
    ) -> Result<(), Error> {
        let channel = &mut self.channels[id];
        if *spared == TxSettledTags::default() {
            self.requeue_all(cx, topology, id, RETURN);
            return Ok(());
        }
        if channel.unacked.len() > limits::RECOVER_IN_TRANSACTION {
            return Err(Cause::RecoverTooLarge.into());
        }
        cx.budget.spend(channel.unacked.len());
        let up_to = spared.up_to.max(channel.decided_up_to());
        for (tag, unacked) in std::iter::from_fn(|| channel.unacked.pop_first(&mut cx.disk)).collect::<Vec<_>>() {
            if tag <= up_to || spared.tags.contains(&tag) {
                self.channels[id].unacked.insert(tag, unacked, &mut cx.disk);
            } else {
                self.finish_delivery(cx, topology, id, unacked, RETURN);
            }
        }
        Ok(())
    }

    /// Acks the auto-ack deliveries up to this tag, which have been written to the client.
    pub(crate) fn release_written(&mut self, cx: &mut Context, topology: &mut Topology, id: ChannelId, tag: u64) {
        while let Some((_, unacked)) = self.channels[id].unwritten.pop_first_up_to(tag, &mut cx.disk) {
            self.finish_without_client(cx, topology, id, unacked, Settlement::Ack);
        }
    }

    /// Settles all tags up to this one. A channel may hold millions, so this does
    /// what the entry's budget allows, and leaves the rest to sweeps.
    fn decide_up_to(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        tag: u64,
        settlement: Settlement,
    ) {
        let channel = &mut self.channels[id];
        let sweeping = !channel.settlements.is_empty();
        let tag = tag.clamp(channel.decided_up_to(), channel.last_tag);
        if !sweeping || tag > channel.decided_up_to() {
            channel.settlements.push_back((tag, settlement));
        }
        if !sweeping {
            if cx.within_sweep_budget(|cx| self.follow_settlements(cx, topology, id)) {
                return;
            }
            self.settling.push_back(id);
        }
        let channel = &mut self.channels[id];
        if matches!(settlement, Settlement::Nack { requeue: true } | Settlement::Reject { requeue: true }) {
            cx.budget.spend(channel.holds.len() as u64);
            for &queue in channel.holds.keys() {
                if !channel.paused.contains(&queue) {
                    channel.paused.insert(queue);
                    topology.queues.begin_requeue(queue);
                }
            }
        }
    }

    pub(crate) fn sweep_settlements(&mut self, cx: &mut Context, topology: &mut Topology) {
        while !cx.budget.is_spent()
            && let Some(id) = self.settling.pop_front()
        {
            if !self.follow_settlements(cx, topology, id) {
                self.settling.push_back(id);
            }
        }
    }

    /// Applies the channel's settlements in progress. Returns whether all are done.
    fn follow_settlements(&mut self, cx: &mut Context, topology: &mut Topology, id: ChannelId) -> bool {
        loop {
            let channel = &mut self.channels[id];
            let Some(&(last, settlement)) = channel.settlements.front() else { break };
            if cx.budget.is_spent() && !channel.unacked.is_empty() {
                return false;
            }
            match channel.unacked.pop_first_up_to(last, &mut cx.disk) {
                Some((_, unacked)) => {
                    cx.budget.spend(1);
                    self.finish_delivery(cx, topology, id, unacked, settlement);
                }
                None => drop(channel.settlements.pop_front()),
            }
        }
        for queue in std::mem::take(&mut self.channels[id].paused) {
            cx.charge(1);
            topology.queues.end_requeue(queue);
        }
        if !self.channels[id].open && self.channels[id].closing.is_none() {
            self.channels.remove(id, &mut cx.disk);
        }
        true
    }

    pub(super) fn finish_delivery(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        unacked: Unacked,
        settlement: Settlement,
    ) {
        self.finish_delivery_after(cx, topology, id, unacked, settlement, None);
    }

    /// If the settlement is to requeue, `delay_ms` takes the place of the queue's own backoff.
    pub(super) fn finish_delivery_after(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        unacked: Unacked,
        settlement: Settlement,
        delay_ms: Option<u64>,
    ) {
        self.finish(cx, topology, id, unacked, Ending { settlement, delay_ms, is_by_client: true });
    }

    /// Ends a delivery that its client has not settled: one with auto-ack, or one that is taken back.
    pub(super) fn finish_without_client(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        unacked: Unacked,
        settlement: Settlement,
    ) {
        self.finish(cx, topology, id, unacked, Ending { settlement, delay_ms: None, is_by_client: false });
    }

    fn finish(&mut self, cx: &mut Context, topology: &mut Topology, id: ChannelId, unacked: Unacked, ending: Ending) {
        let Ending { settlement, delay_ms, is_by_client } = ending;
        cx.charge(1);
        match unacked.timeout {
            AckTimeout::Never => {}
            AckTimeout::At(due) => self.ack_timeouts.0.cancel(due, &mut cx.disk),
            AckTimeout::Passed => return,
        }
        cx.update_digest([unacked.queue.0, unacked.message.0, u64::from(settlement == Settlement::Ack)]);
        let by_client = is_by_client.then_some(settlement);
        if by_client == Some(Settlement::Ack) {
            self.count_ack(cx, id);
        }
        self.return_credit(cx, topology, id, unacked, by_client);
        let checkout = Checkout { queue: unacked.queue, message: unacked.message, meta: unacked.meta };
        topology.queues.settle(cx, &topology.catalog, checkout, settlement, delay_ms);
    }

    /// `by_client` is how the client has settled the delivery, if it has.
    pub(super) fn return_credit(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        unacked: Unacked,
        by_client: Option<Settlement>,
    ) {
        let channel = &mut self.channels[id];
        if let Entry::Occupied(mut count) = channel.holds.entry(unacked.queue) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                self.holders.remove(&(unacked.queue, id));
            }
        }
        let Some(serial) = unacked.consumer else { return };
        let had_shared_credit = channel.has_shared_credit();
        channel.prefetched -= 1;
        if !had_shared_credit {
            self.unblock_consumers(cx, &mut topology.queues, SessionPart::Channel(id));
        }
        let consumer_id = ConsumerId { epoch: id.epoch, serial };
        // The consumer may have been cancelled since.
        let Some(consumer) = self.consumers.get_mut(consumer_id).filter(|consumer| consumer.channel == id) else {
            return;
        };
        consumer.unacked = consumer.unacked.saturating_sub(1);
        consumer.delivery_times.remove(unacked.delivered_at_ms);
        if by_client.is_some() && cx.behaviour().counts_by_client() {
            consumer.last_settled_ms = Some(cx.now_ms);
            if by_client == Some(Settlement::Ack) {
                consumer.traffic.count(Flow::Acked, cx.now_ms);
            }
        }
        match consumer.state {
            ConsumerState::Full => self.offer(&mut topology.queues, consumer_id),
            ConsumerState::Yielding if consumer.unacked == 0 => {
                self.choose_active(cx, &mut topology.queues, unacked.queue)
            }
            _ => {}
        }
    }
}
