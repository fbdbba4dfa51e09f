//! Acks, rejections and requeues.

use std::collections::btree_map::Entry;

use super::{Held, Standing, Timeout};
use crate::command::{Scope, Settle, Spared, Verdict};
use crate::ids::{ChannelId, ConsumerId};
use crate::queue::dead_letter::Reason;
use crate::traffic::Flow;
use crate::upgrade::Behaviour;
use crate::{Error, ErrorKind, Machine, limits};

/// Requeues a message, and does not count that as its failure.
pub(super) const RETURN: Verdict = Verdict::Nack { requeue: true };

impl Settle {
    pub fn unknown_tag(tag: u64) -> Error {
        ErrorKind::Conflict.because(format!("unknown delivery tag {tag}"))
    }
}

impl Machine {
    pub(crate) fn unacked(&self, id: ChannelId, tag: u64) -> Option<Held> {
        let channel = &self.channels[id];
        if tag <= channel.decided_up_to() { None } else { channel.unacked.get(tag, &self.disk) }
    }

    fn check_same_message(&self, id: ChannelId, settle: Settle) -> Result<(), Error> {
        match (settle.message, self.unacked(id, settle.tag)) {
            (Some(named), Some(held)) if named != held.message => Err(ErrorKind::Internal.because(format!(
                "delivery tag {} names message {named} on this node but {} in the cluster",
                settle.tag, held.message
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_settle(&self, id: ChannelId, settle: Settle) -> Result<(), Error> {
        self.check_same_message(id, settle)?;
        let first = match settle.scope {
            Scope::From(first) => first,
            Scope::Multiple => settle.tag,
            Scope::Remaining => return Ok(()),
        };
        let unknown = (first..=settle.tag).find(|tag| self.unacked(id, *tag).is_none());
        unknown.map_or(Ok(()), |tag| Err(Settle::unknown_tag(tag)))
    }

    pub(crate) fn settle(&mut self, id: ChannelId, settle: Settle) -> Result<(), Error> {
        match settle.scope {
            // The tags before an unknown one are settled, as if each had come by itself.
            Scope::From(_) => self.check_same_message(id, settle)?,
            Scope::Multiple | Scope::Remaining => self.check_settle(id, settle)?,
        }
        self.carry_out(id, settle)
    }

    pub(crate) fn carry_out(&mut self, id: ChannelId, settle: Settle) -> Result<(), Error> {
        let Scope::From(first) = settle.scope else {
            self.decide_up_to(id, settle.tag, settle.verdict);
            return Ok(());
        };
        let decided = self.channels[id].decided_up_to();
        for tag in first..=settle.tag {
            let held = (tag > decided).then(|| self.channels[id].unacked.remove(tag, &mut self.disk));
            self.conclude(id, held.flatten().ok_or_else(|| Settle::unknown_tag(tag))?, settle.verdict);
        }
        Ok(())
    }

    pub(crate) fn requeue_all(&mut self, id: ChannelId, verdict: Verdict) {
        self.decide_up_to(id, self.channels[id].last_tag, verdict);
    }

    /// Requeues every unacked delivery but those that an open transaction has settled.
    pub(crate) fn recover(&mut self, id: ChannelId, spared: &Spared) -> Result<(), Error> {
        let channel = &mut self.channels[id];
        if *spared == Spared::default() {
            self.requeue_all(id, RETURN);
            return Ok(());
        }
        if channel.unacked.len() > limits::RECOVER_IN_TRANSACTION {
            let limit = limits::RECOVER_IN_TRANSACTION;
            let text =
                format!("cannot recover more than {limit} deliveries in a transaction: commit or roll back first");
            return Err(ErrorKind::Conflict.because(text));
        }
        self.budget.spend(channel.unacked.len());
        let up_to = spared.up_to.max(channel.decided_up_to());
        for (tag, held) in std::iter::from_fn(|| channel.unacked.pop_first(&mut self.disk)).collect::<Vec<_>>() {
            if tag <= up_to || spared.tags.contains(&tag) {
                self.channels[id].unacked.insert(tag, held, &mut self.disk);
            } else {
                self.conclude(id, held, RETURN);
            }
        }
        Ok(())
    }

    pub(crate) fn release_written(&mut self, id: ChannelId, tag: u64) {
        while let Some((_, held)) = self.channels[id].unwritten.pop_first_up_to(tag, &mut self.disk) {
            self.conclude(id, held, Verdict::Ack);
        }
    }

    /// A channel may hold millions, so this does what the entry's budget allows, and leaves the rest to sweeps.
    fn decide_up_to(&mut self, id: ChannelId, tag: u64, verdict: Verdict) {
        let channel = &mut self.channels[id];
        let sweeping = !channel.verdicts.is_empty();
        let tag = tag.clamp(channel.decided_up_to(), channel.last_tag);
        if !sweeping || tag > channel.decided_up_to() {
            channel.verdicts.push_back((tag, verdict));
        }
        if !sweeping {
            if self.within_sweep_budget(|machine| machine.follow_verdicts(id)) {
                return;
            }
            self.root.settling.push_back(id);
        }
        let channel = &mut self.channels[id];
        if matches!(verdict, Verdict::Nack { requeue: true } | Verdict::Reject { requeue: true }) {
            self.budget.spend(channel.holds.len() as u64);
            for queue in channel.holds.keys().filter(|queue| channel.paused.insert(**queue)) {
                self.queues.get_mut(*queue).into_iter().for_each(|queue| queue.pauses += 1);
            }
        }
    }

    pub(crate) fn sweep_settlements(&mut self) {
        while !self.budget.is_spent()
            && let Some(id) = self.root.settling.pop_front()
        {
            if !self.follow_verdicts(id) {
                self.root.settling.push_back(id);
            }
        }
    }

    /// Returns whether all of them have been carried out.
    fn follow_verdicts(&mut self, id: ChannelId) -> bool {
        loop {
            let channel = &mut self.channels[id];
            let Some(&(last, verdict)) = channel.verdicts.front() else { break };
            if self.budget.is_spent() && !channel.unacked.is_empty() {
                return false;
            }
            match channel.unacked.pop_first_up_to(last, &mut self.disk) {
                Some((_, held)) => {
                    self.budget.spend(1);
                    self.conclude(id, held, verdict);
                }
                None => drop(channel.verdicts.pop_front()),
            }
        }
        for id in std::mem::take(&mut self.channels[id].paused) {
            self.queues.get_mut(id).into_iter().for_each(|queue| queue.pauses -= 1);
            self.schedule(id);
        }
        if !self.channels[id].open {
            self.channels.remove(id, &mut self.disk);
        }
        true
    }

    pub(crate) fn conclude(&mut self, id: ChannelId, held: Held, verdict: Verdict) {
        self.conclude_after(id, held, verdict, None);
    }

    /// If the verdict is to requeue, `delay_ms` takes the place of the queue's own backoff.
    pub(crate) fn conclude_after(&mut self, id: ChannelId, held: Held, verdict: Verdict, delay_ms: Option<u64>) {
        match held.timeout {
            Timeout::Never => {}
            Timeout::At(due) => self.root.ack_timeouts.0.cancel(due, &mut self.disk),
            Timeout::Passed => return,
        }
        self.witness([held.queue.0, held.message.0, u64::from(verdict == Verdict::Ack)]);
        self.return_credit(id, held);
        let Held { queue: queue_id, message, mut slot, .. } = held;
        let Some(queue) = self.queues.get_mut(queue_id) else {
            return self.root.contents.release(message, slot, &mut self.disk);
        };
        let dropped_by_restart = !slot.persistent
            && message <= self.root.restarted_after
            && !Behaviour::of(self.root.version).keeps_transient_messages(&queue.spec);
        queue.unacked -= 1;
        queue.unacked_bytes -= u64::from(slot.body_size);
        queue.unacked_persistent -= u64::from(slot.persistent);
        match verdict {
            Verdict::Nack { requeue } | Verdict::Reject { requeue } if !dropped_by_restart => {
                slot.returns = slot.returns.saturating_add(1);
                if !requeue {
                    self.dead_letter(queue_id, message, slot, Reason::Rejected);
                } else if queue.settings.delivery_limit.is_some_and(|limit| u64::from(slot.returns) > limit) {
                    self.dead_letter(queue_id, message, slot, Reason::DeliveryLimit);
                } else {
                    let backoff_ms = queue.settings.retry.map_or(0, |retry| retry.delay_ms(verdict, slot.returns));
                    let due_ms = self.due_after(delay_ms.unwrap_or(backoff_ms));
                    self.queues[queue_id].push(message, slot, due_ms, &mut self.root.ids, &mut self.disk);
                    self.schedule(queue_id);
                }
            }
            _ => {
                if verdict == Verdict::Ack {
                    queue.traffic.count(Flow::Acked, self.root.now_ms);
                    self.root.traffic.count(Flow::Acked, self.root.now_ms);
                    self.tally.acked += 1;
                }
                self.root.contents.release(message, slot, &mut self.disk);
            }
        }
    }

    fn return_credit(&mut self, id: ChannelId, held: Held) {
        let channel = &mut self.channels[id];
        if let Entry::Occupied(mut count) = channel.holds.entry(held.queue) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        let Some(serial) = held.consumer else { return };
        let had_shared_credit = channel.has_shared_credit();
        channel.prefetched -= 1;
        if !had_shared_credit {
            let connection = channel.connection;
            self.wake_waiting(connection);
        }
        let consumer_id = ConsumerId { epoch: id.epoch, serial };
        // The consumer may have been cancelled since.
        let Some(consumer) = self.consumers.get_mut(consumer_id).filter(|consumer| consumer.channel == id) else {
            return;
        };
        consumer.unacked = consumer.unacked.saturating_sub(1);
        match consumer.standing {
            Standing::Full => self.offer(consumer_id),
            Standing::Yielding if consumer.unacked == 0 => self.choose_active(held.queue),
            _ => {}
        }
    }
}
