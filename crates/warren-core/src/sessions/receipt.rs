//! Deliveries that any connection may settle, by their receipt, and leases that outlive their connection and node.
//!
//! A leased delivery stays on the channel that it was made on, which has left its connection. A channel and a tag
//! never name a second delivery, so a stale receipt settles nothing.

use super::Sessions;
use super::overdue::AckTimeout;
use super::settle::RETURN;
use crate::command::{ReceiptAction, Receipts, Settlement};
use crate::context::{Budget, Context};
use crate::effect::Reply;
use crate::error::{Cause, Error};
use crate::ids::{Caller, ChannelId};
use crate::limits;
use crate::topology::Topology;

impl Sessions {
    /// Takes the channel off its connection, and puts each of its deliveries on lease.
    pub(crate) fn lease_out(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        caller: Caller,
        lease_ms: u64,
    ) -> Result<(), Error> {
        let channel = &mut self.channels[caller.channel];
        let count = channel.unacked.len();
        if !channel.takes_receipts
            || !channel.consumers.is_empty()
            || channel.attached.is_some()
            || !channel.settlements.is_empty()
            || !channel.unwritten.is_empty()
        {
            return Err(Cause::ChannelInUse.into());
        }
        if self.leased + count > limits::LEASED_DELIVERIES {
            return Err(Cause::LeaseLimit.into());
        }
        cx.charge(count);
        let until_ms = cx.now_ms.saturating_add(lease_ms);
        let tags = (1..=channel.last_tag.min(limits::LEASED_DELIVERIES))
            .filter(|tag| channel.unacked.get(*tag, &cx.disk).is_some());
        channel.leases = tags.map(|tag| (tag, until_ms)).collect();
        channel.open = false;
        self.leased += channel.leases.len() as u64;
        self.connections[caller.connection].channels.remove(&caller.channel);
        self.abandon_transaction(caller.channel);
        self.review_leases(cx, topology, caller.channel);
        Ok(())
    }

    pub(crate) fn settle_by_receipt(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        caller: Caller,
        receipts: &Receipts,
    ) -> Reply {
        let id = ChannelId { epoch: receipts.epoch, serial: receipts.channel };
        // The caller's permission was checked for the queue of this name, so that is the only one that it may touch.
        let queue = topology.catalog.find_queue(caller.vhost, &receipts.queue);
        let now_ms = cx.now_ms;
        let mut stale = Vec::new();
        cx.budget.spend(receipts.deliveries.len() as u64);
        for &(tag, message) in &receipts.deliveries {
            let channel = self.channels.get(id).filter(|channel| channel.takes_receipts);
            let expired =
                channel.and_then(|channel| channel.leases.get(&tag)).is_some_and(|until_ms| *until_ms <= now_ms);
            let unacked = channel
                .and_then(|_| self.find_unacked(cx, id, tag))
                .filter(|unacked| Some(unacked.queue) == queue && unacked.message == message);
            match (unacked.filter(|_| !expired), receipts.action) {
                (None, _) => stale.push(tag),
                (Some(unacked), _) if unacked.timeout == AckTimeout::Passed => {
                    stale.push(tag);
                    self.end_delivery(cx, topology, id, tag, Settlement::Ack, None);
                }
                (Some(_), ReceiptAction::Settle(settlement)) => {
                    self.end_delivery(cx, topology, id, tag, settlement, None)
                }
                (Some(_), ReceiptAction::Retry { delay_ms }) => {
                    self.end_delivery(cx, topology, id, tag, RETURN, Some(delay_ms))
                }
                (Some(_), ReceiptAction::Extend { lease_ms }) => {
                    self.channels[id]
                        .leases
                        .entry(tag)
                        .and_modify(|until_ms| *until_ms = now_ms.saturating_add(lease_ms));
                }
            }
        }
        if self.channels.get(id).is_some_and(|channel| channel.wake_at_ms.is_some()) {
            self.review_leases(cx, topology, id);
        }
        Reply::Stale(stale)
    }

    fn end_delivery(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ChannelId,
        tag: u64,
        settlement: Settlement,
        delay_ms: Option<u64>,
    ) {
        let channel = &mut self.channels[id];
        self.leased -= u64::from(channel.leases.remove(&tag).is_some());
        if let Some(unacked) = channel.unacked.remove(tag, &mut cx.disk) {
            self.finish_delivery_after(cx, topology, id, unacked, settlement, delay_ms);
        }
    }

    /// Sets the channel's timer for its first lease to end, or closes it if it has none left.
    pub(super) fn review_leases(&mut self, cx: &mut Context, topology: &mut Topology, id: ChannelId) {
        let channel = &mut self.channels[id];
        cx.charge_probes(channel.leases.len() as u64);
        let next_ms = channel.leases.values().min().copied();
        self.lease_timers.set(id, &mut channel.wake_at_ms, next_ms);
        if next_ms.is_none() {
            self.requeue_all(cx, topology, id, RETURN);
        }
    }

    pub(crate) fn expire_leases(&mut self, cx: &mut Context, topology: &mut Topology) {
        let now_ms = cx.now_ms;
        let mut allowance = Budget::SWEEP;
        while let Some(id) = self.lease_timers.first_due(now_ms).filter(|_| !allowance.is_spent() && cx.may_go_on()) {
            let expired = self.channels[id].leases.iter().filter(|(_, until_ms)| **until_ms <= now_ms);
            for tag in expired.map(|(tag, _)| *tag).collect::<Vec<_>>() {
                if !cx.may_go_on() {
                    break;
                }
                // Its delivery limit may dead-letter it.
                allowance.spend_on_copy(self.unacked_cost(cx, id, tag));
                self.end_delivery(cx, topology, id, tag, RETURN, None);
            }
            allowance.spend(1);
            self.review_leases(cx, topology, id);
        }
    }
}
