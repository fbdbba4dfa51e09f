//! Consumers: starting and ending them, and whose turn it is.

use std::cmp::Reverse;

use warren_format::{convert, state};
use warren_ids::{ConnectionId, Name, Serial};
use warren_kv::Keyspace;
use warren_message::Table;

use super::delivery_times::DeliveryTimes;
use super::link_credit::LinkCredit;
use super::review::may_read;
use super::{Departure, Sessions};
use crate::arguments::{ConsumerArguments, Settings};
use crate::command::{Consume, ConsumerKind};
use crate::context::Context;
use crate::effect::{ChannelEvent, Reply};
use crate::error::{Cause, Error};
use crate::ids::{Caller, ChannelId, ConsumerId, QueueId};
use crate::limits;
use crate::notice::Notice;
use crate::queues::Queues;
use crate::storage::{Record, spaces};
use crate::topology::Topology;
use crate::traffic::Meter;

/// A channel's subscription to a queue.
pub(super) struct Consumer {
    pub connection: ConnectionId,
    pub channel: ChannelId,
    pub queue: QueueId,
    pub tag: Name,
    pub priority: i64,
    pub prefetch: u32,
    pub auto_ack: bool,
    pub exclusive: bool,
    pub arguments: Table,
    pub unacked: u64,
    pub state: ConsumerState,
    pub kind: ConsumerKind,
    /// Its own ack timeout, from its arguments.
    pub timeout_ms: Option<u64>,
    pub link: LinkCredit,
    pub traffic: Meter,
    pub delivery_times: DeliveryTimes,
    pub last_settled_ms: Option<u64>,
}

impl Record for Consumer {
    const SPACE: Keyspace = spaces::CONSUMERS;
}

/// Whether a consumer may be given a message. Only those that may have credit are among their queue's ready consumers,
/// so a delivery does not cost a pass over the busy ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConsumerState {
    /// Not the queue's single active consumer.
    Standby,
    /// Was the single active consumer, and gives way to a higher priority once it has settled what it holds.
    Yielding,
    Ready,
    /// Its own prefetch or credit is used up, or its channel has closed.
    Full,
    /// Among its connection's or its channel's blocked consumers.
    Waiting,
    /// It reads a stream, and so is never given anything by the machine.
    Reading,
}

convert! {
    struct Consumer as state::Consumer {
        connection, channel, queue, tag, priority, prefetch, auto_ack, exclusive, arguments, unacked, state, kind,
        timeout_ms, link, traffic, delivery_times, last_settled_ms,
    }
    enum ConsumerState as state::ConsumerState { Standby, Yielding, Ready, Full, Waiting, Reading }
}

impl Consumer {
    /// The ack timeout of its deliveries. A pulled message has its lease instead.
    pub fn ack_timeout_ms(&self, queue: &Settings) -> Option<u64> {
        self.timeout_ms.or(queue.ack_timeout_ms).filter(|_| self.kind != ConsumerKind::Pull)
    }

    /// A pull is one call, and no consumer to its client.
    fn notice(&self, cx: &mut Context, topology: &Topology, action: &'static str) {
        let Some(queue) = topology.queues.get(self.queue).filter(|_| self.kind != ConsumerKind::Pull) else { return };
        let notice = Notice::new(action)
            .text("vhost", &topology.catalog.vhost(queue.vhost()).name)
            .text("queue", &queue.spec().name)
            .text("consumer_tag", &self.tag)
            .flag("exclusive", self.exclusive)
            .flag("ack_required", !self.auto_ack)
            .number("prefetch_count", self.prefetch.into());
        cx.outbox.notice(notice.table("arguments", &self.arguments));
    }

    pub fn is_reader(&self) -> bool {
        self.state == ConsumerState::Reading
    }

    pub fn is_full(&self) -> bool {
        match self.kind {
            ConsumerKind::Link => self.link.credit == 0,
            _ => self.prefetch != 0 && self.unacked >= self.prefetch.into(),
        }
    }

    /// Whether it would be given a message if it had credit. Only a queue with a single active consumer has others.
    pub fn is_active(&self) -> bool {
        !matches!(self.state, ConsumerState::Standby | ConsumerState::Yielding)
    }

    pub fn has_spare_credit(&self) -> bool {
        self.prefetch == 0 || 2 * self.unacked < self.prefetch.into()
    }
}

impl Sessions {
    /// Starts a consumer. It sends the reply itself, because that must come before the first delivery.
    pub(crate) fn consume(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        caller: Caller,
        consume: Consume,
    ) -> Result<(), Error> {
        let queue_id = topology.accessible_queue(caller, &consume.queue)?;
        let reading = self.plan_reading(cx, topology, caller, queue_id, &consume)?;
        let Consume { consumer: serial, queue: name, tag, prefetch, auto_ack, exclusive, arguments, kind } = consume;
        let id = ConsumerId { epoch: caller.channel.epoch, serial };
        let queue = &topology.queues[queue_id];
        let resource = topology.queue_resource(caller.vhost, &name);
        let ConsumerArguments { priority, timeout_ms } =
            ConsumerArguments::read(&resource, &arguments, cx.behaviour())?;
        let single_active = queue.settings().single_active;
        let first = queue.consumers().first().map(|first| &self.consumers[first]);
        if first.is_some_and(|first| exclusive || first.exclusive) || exclusive && single_active {
            return Err(Cause::InExclusiveUse(resource).into());
        }
        if queue.consumers().len() >= limits::CONSUMERS_PER_QUEUE {
            return Err(Cause::ConsumerLimit(resource).into());
        }
        if self.consumers.get(id).is_some() {
            return Err(Cause::ConsumerExists(serial).into());
        }
        let may_be_active = !cx.behaviour().budgets_all_work() || first.is_none_or(|first| priority > first.priority);
        cx.charge(8);
        let consumer = Consumer {
            connection: caller.connection,
            channel: caller.channel,
            queue: queue_id,
            tag,
            priority,
            prefetch: if matches!(kind, ConsumerKind::Link | ConsumerKind::Reader) { 0 } else { prefetch },
            auto_ack,
            exclusive,
            arguments,
            unacked: 0,
            state: if reading.is_some() { ConsumerState::Reading } else { ConsumerState::Standby },
            kind,
            timeout_ms: timeout_ms.filter(|_| reading.is_none()),
            link: LinkCredit::default(),
            traffic: Meter::default(),
            delivery_times: DeliveryTimes::default(),
            last_settled_ms: None,
        };
        consumer.notice(cx, topology, "consumer.created");
        self.consumers.insert(id, consumer);
        let channel = &mut self.channels[caller.channel];
        channel.consumers.insert(id);
        channel.takes_receipts |= matches!(kind, ConsumerKind::Subscription | ConsumerKind::Pull);
        topology.queues.add_consumer(queue_id, id, may_be_active);
        let reply = reading.map_or(Reply::Done, |reading| Reply::Reading(Box::new(reading)));
        cx.outbox.send_on(caller.connection, caller.channel.serial, ChannelEvent::Replied(reply));
        // The front has checked this, but the request may since have waited through a change of permissions.
        let connection = &self.connections[caller.connection];
        if cx.behaviour().budgets_all_work() && !may_read(cx, topology, connection, queue_id) {
            self.revoke_consumer(cx, topology, id);
            return Ok(());
        }
        if !single_active && reading.is_none() {
            self.offer(&mut topology.queues, id);
        }
        self.serve(cx, topology, queue_id);
        Ok(())
    }

    pub(crate) fn cancel(&mut self, cx: &mut Context, topology: &mut Topology, caller: Caller, serial: Serial) {
        let id = ConsumerId { epoch: caller.channel.epoch, serial };
        let channel = &mut self.channels[caller.channel];
        channel.reply_consumer.take_if(|replies| replies.consumer == serial);
        if channel.consumers.remove(&id) {
            self.end_consumer(cx, topology, id, Departure::Chosen);
        }
    }

    /// Ends a consumer, and with the last one an auto-delete queue. Its unacked deliveries stay with its channel.
    pub(super) fn end_consumer(
        &mut self,
        cx: &mut Context,
        topology: &mut Topology,
        id: ConsumerId,
        departure: Departure,
    ) {
        let Some(consumer) = self.forget_consumer(cx, topology, id) else { return };
        topology.queues.remove_consumer(cx, consumer.queue, id);
        let queue = &topology.queues[consumer.queue];
        // The consumer did not choose to leave, and the loss of a node must not cost a confirmed message.
        let is_spared = departure == Departure::NodeLost && queue.has_durable_messages(cx.behaviour());
        if queue.consumers().is_empty() && queue.spec().auto_delete && consumer.kind != ConsumerKind::Pull && !is_spared
        {
            self.delete_queue(cx, topology, consumer.queue);
        } else {
            topology.queues.schedule(consumer.queue);
        }
    }

    /// Cancels a queue's consumers, deletes it, and tells the AMQP 1.0 links that send to it.
    pub(crate) fn delete_queue(&mut self, cx: &mut Context, topology: &mut Topology, id: QueueId) {
        let Some(queue) = topology.queues.get(id) else { return };
        if let Some(owner) = queue.owner().and_then(|owner| self.connections.get_mut(owner)) {
            owner.exclusive_queues.remove(&id);
        }
        for consumer_id in topology.queues.take_consumers(id).iter() {
            let Some(consumer) = self.forget_consumer(cx, topology, consumer_id) else { continue };
            cx.outbox.send_on(
                consumer.connection,
                consumer.channel.serial,
                ChannelEvent::Cancelled(consumer_id.serial),
            );
        }
        topology.remove_queue(cx, id);
        self.tell_senders(cx, id);
    }

    pub(crate) fn change_prefetch(&mut self, cx: &mut Context, queues: &mut Queues, channel: ChannelId, prefetch: u32) {
        self.channels[channel].prefetch = prefetch;
        for id in self.channels[channel].consumers.clone() {
            cx.charge(1);
            let consumer = &mut self.consumers[id];
            if consumer.kind != ConsumerKind::Link {
                consumer.prefetch = prefetch;
                self.review_fullness(queues, id);
            }
        }
    }

    /// To be called when the consumer's prefetch or credit has been set anew.
    pub(super) fn review_fullness(&mut self, queues: &mut Queues, id: ConsumerId) {
        let consumer = &self.consumers[id];
        match (consumer.state, consumer.is_full()) {
            (ConsumerState::Full, false) => self.offer(queues, id),
            (ConsumerState::Ready | ConsumerState::Waiting, true) => {
                self.withdraw(queues, id);
                self.consumers[id].state = ConsumerState::Full;
            }
            _ => {}
        }
    }

    /// Puts the consumer behind its queue's other ready consumers, unless it is full.
    pub(super) fn offer(&mut self, queues: &mut Queues, id: ConsumerId) {
        let Some(consumer) = self.consumers.get_mut(id).filter(|consumer| consumer.state != ConsumerState::Ready)
        else {
            return;
        };
        if consumer.is_full() {
            consumer.state = ConsumerState::Full;
            return;
        }
        consumer.state = ConsumerState::Ready;
        let queue = consumer.queue;
        queues.mark_ready(queue, consumer.priority, id);
        queues.schedule(queue);
    }

    /// Chooses the single active consumer: the oldest of those with the highest priority.
    pub(super) fn choose_active(&mut self, cx: &mut Context, queues: &mut Queues, queue: QueueId) {
        cx.budget.spend(queues[queue].consumers().len() as u64 / 8);
        let consumers = || queues[queue].consumers().iter().map(|id| (id, &self.consumers[id]));
        let Some((best, _)) = consumers().min_by_key(|(_, consumer)| Reverse(consumer.priority)) else { return };
        let active = consumers().find(|(_, consumer)| consumer.state != ConsumerState::Standby);
        match active {
            Some((active, consumer)) if active == best && consumer.state != ConsumerState::Yielding => return,
            Some((active, _)) if active != best => {
                self.withdraw(queues, active);
                self.end_drain(cx, queues, active);
                let consumer = &mut self.consumers[active];
                if consumer.unacked > 0 {
                    consumer.state = ConsumerState::Yielding;
                    return;
                }
            }
            _ => {}
        }
        self.offer(queues, best);
    }

    /// Takes the consumer out of the ready or the blocked consumers.
    fn withdraw(&mut self, queues: &mut Queues, id: ConsumerId) {
        let consumer = &mut self.consumers[id];
        match std::mem::replace(&mut consumer.state, ConsumerState::Standby) {
            ConsumerState::Ready => queues.mark_unready(consumer.queue, consumer.priority, id),
            ConsumerState::Waiting => {
                self.channels[consumer.channel].blocked_consumers.leave(id);
                if let Some(connection) = self.connections.get_mut(consumer.connection) {
                    connection.blocked_consumers.leave(id);
                }
            }
            ConsumerState::Standby | ConsumerState::Yielding | ConsumerState::Full | ConsumerState::Reading => {}
        }
    }

    /// Removes the consumer from everything but its queue's list of consumers.
    fn forget_consumer(&mut self, cx: &mut Context, topology: &mut Topology, id: ConsumerId) -> Option<Consumer> {
        cx.charge(3);
        self.withdraw(&mut topology.queues, id);
        let consumer = self.consumers.remove(id, &mut cx.disk)?;
        consumer.notice(cx, topology, "consumer.deleted");
        self.drains.remove(consumer.queue, id);
        self.channels[consumer.channel].consumers.remove(&id);
        Some(consumer)
    }
}
