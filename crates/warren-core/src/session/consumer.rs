//! Consumers: starting and ending them, and whose turn it is.

use std::cmp::Reverse;

use warren_format::{convert, state};

use super::Caller;
use crate::command::{Consume, ConsumerKind};
use crate::effect::{ChannelEvent, Reply};
use crate::ids::{ChannelId, ConsumerId, QueueId};
use crate::message::Table;
use crate::queue::{Arguments, Settings};
use crate::storage::{Record, Space};
use crate::upgrade::Behaviour;
use crate::{ConnectionId, Error, ErrorKind, Machine, Name, Serial, limits};

pub(crate) struct Consumer {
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
    pub standing: Standing,
    pub kind: ConsumerKind,
    /// Its own, from its arguments.
    pub timeout_ms: Option<u64>,
}

impl Record for Consumer {
    const SPACE: Space = Space::CONSUMERS;
}

/// Only consumers that may have credit stand in line, so a delivery does not cost a pass over the busy ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Not the queue's single active consumer.
    Standby,
    /// Was the single active consumer, and gives way to a higher priority once it has settled what it holds.
    Yielding,
    InLine,
    /// Its own prefetch is used up.
    Full,
    /// On its connection's waiting list.
    Waiting,
}

convert! {
    struct Consumer as state::Consumer {
        connection, channel, queue, tag, priority, prefetch, auto_ack, exclusive, arguments, unacked, standing, kind,
        timeout_ms,
    }
    enum Standing as state::Standing { Standby, Yielding, InLine, Full, Waiting }
}

impl Consumer {
    /// A pulled message has its lease instead.
    pub fn ack_timeout_ms(&self, queue: &Settings) -> Option<u64> {
        self.timeout_ms.or(queue.ack_timeout_ms).filter(|_| self.kind != ConsumerKind::Pull)
    }

    pub fn is_full(&self) -> bool {
        self.prefetch != 0 && self.unacked >= self.prefetch.into()
    }

    pub fn has_spare_credit(&self) -> bool {
        self.prefetch == 0 || 2 * self.unacked < self.prefetch.into()
    }
}

impl Machine {
    /// Sends the reply itself, because that must come before the first delivery.
    pub(crate) fn consume(&mut self, caller: Caller, consume: Consume) -> Result<(), Error> {
        let Consume { consumer: serial, queue: name, tag, prefetch, auto_ack, exclusive, arguments, kind } = consume;
        let id = ConsumerId { epoch: caller.channel.epoch, serial };
        let queue_id = self.accessible_queue(caller, &name)?;
        let (queue, resource) = (&self.queues[queue_id], self.queue_resource(caller.vhost, &name));
        let priority = arguments.get("x-priority").map_or(Ok(0), |value| {
            let unacceptable =
                || resource.invalid_argument("x-priority", format!("\"expected integer, got {}\"", value.type_name()));
            value.as_integer().ok_or_else(unacceptable)
        })?;
        let timeout_ms = Arguments::consumer_timeout_ms(resource, &arguments)?;
        let first = queue.consumers.first().map(|first| &self.consumers[*first]);
        if first.is_some_and(|first| exclusive || first.exclusive) || exclusive && queue.settings.single_active {
            return Err(ErrorKind::AccessRefused.because(format!("{resource} in exclusive use")));
        }
        if queue.consumers.len() >= limits::CONSUMERS_PER_QUEUE {
            return Err(ErrorKind::Conflict
                .because(format!("{resource} has the most consumers allowed, {}", limits::CONSUMERS_PER_QUEUE)));
        }
        if self.consumers.get(id).is_some() {
            return Err(ErrorKind::Internal.because(format!("consumer {serial} exists")));
        }
        let single_active = queue.settings.single_active;
        let consumer = Consumer {
            connection: caller.connection,
            channel: caller.channel,
            queue: queue_id,
            tag,
            priority,
            prefetch,
            auto_ack,
            exclusive,
            arguments,
            unacked: 0,
            standing: Standing::Standby,
            kind,
            timeout_ms,
        };
        self.consumers.insert(id, consumer);
        let channel = &mut self.channels[caller.channel];
        channel.consumers.insert(id);
        channel.takes_receipts |= kind != ConsumerKind::Channel;
        self.queues[queue_id].consumers.push(id);
        self.tell(caller, ChannelEvent::Replied(Reply::Done));
        if single_active {
            self.queues[queue_id].must_choose_active = true;
        } else {
            self.offer(id);
        }
        self.serve(queue_id);
        Ok(())
    }

    pub(crate) fn cancel(&mut self, caller: Caller, serial: Serial) {
        let id = ConsumerId { epoch: caller.channel.epoch, serial };
        let channel = &mut self.channels[caller.channel];
        channel.reply_consumer.take_if(|replies| replies.consumer == serial);
        if channel.consumers.remove(&id) {
            self.end_consumer(id);
        }
    }

    pub(crate) fn change_prefetch(&mut self, channel: ChannelId, prefetch: u32) {
        self.channels[channel].prefetch = prefetch;
        for id in self.channels[channel].consumers.clone() {
            let consumer = &mut self.consumers[id];
            consumer.prefetch = prefetch;
            match (consumer.standing, consumer.is_full()) {
                (Standing::Full, false) => self.offer(id),
                (Standing::InLine | Standing::Waiting, true) => {
                    self.withdraw(id);
                    self.consumers[id].standing = Standing::Full;
                }
                _ => {}
            }
        }
    }

    /// Puts the consumer at the back of its queue's line, unless its prefetch is used up.
    pub(crate) fn offer(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.get_mut(id).filter(|consumer| consumer.standing != Standing::InLine) else {
            return;
        };
        if consumer.is_full() {
            consumer.standing = Standing::Full;
            return;
        }
        consumer.standing = Standing::InLine;
        let queue = consumer.queue;
        self.queues[queue].line_up(consumer.priority, id);
        self.schedule(queue);
    }

    /// Its unacked deliveries stay with its channel.
    pub(crate) fn end_consumer(&mut self, id: ConsumerId) {
        let Some(consumer) = self.forget_consumer(id) else { return };
        let node_was_lost = self.live_lease(id.epoch).is_none();
        let queue = &mut self.queues[consumer.queue];
        queue.consumers.retain(|other| *other != id);
        queue.used_at_ms = self.root.now_ms;
        queue.must_choose_active = queue.settings.single_active;
        // The consumer did not choose to leave, and the loss of a node must not cost a confirmed message.
        let behaviour = Behaviour::of(self.root.version);
        let holds_any = match behaviour.keeps_transient_messages(&queue.spec) {
            true => queue.waiting() + queue.unacked > 0,
            false => queue.unacked > 0 || queue.has_waiting(true),
        };
        let spared = node_was_lost && behaviour.is_durable(&queue.spec) && holds_any;
        if queue.consumers.is_empty() && queue.spec.auto_delete && consumer.kind != ConsumerKind::Pull && !spared {
            return self.delete_queue(consumer.queue);
        }
        self.schedule(consumer.queue);
    }

    /// The single active consumer is the oldest of those with the highest priority.
    pub(crate) fn choose_active(&mut self, queue: QueueId) {
        self.budget.spend(self.queues[queue].consumers.len() as u64 / 8);
        let consumers = || self.queues[queue].consumers.iter().map(|id| (*id, &self.consumers[*id]));
        let Some((best, _)) = consumers().min_by_key(|(_, consumer)| Reverse(consumer.priority)) else { return };
        match consumers().find(|(_, consumer)| consumer.standing != Standing::Standby) {
            Some((active, consumer)) if active == best && consumer.standing != Standing::Yielding => return,
            Some((active, _)) if active != best => {
                self.withdraw(active);
                let consumer = &mut self.consumers[active];
                if consumer.unacked > 0 {
                    consumer.standing = Standing::Yielding;
                    return;
                }
            }
            _ => {}
        }
        self.offer(best);
    }

    /// Takes the consumer out of the line or the waiting list that it is in.
    fn withdraw(&mut self, id: ConsumerId) {
        let consumer = &mut self.consumers[id];
        match std::mem::replace(&mut consumer.standing, Standing::Standby) {
            Standing::InLine => self.queues[consumer.queue].line.retain(|(_, other)| *other != id),
            Standing::Waiting => {
                let connection = self.connections.get_mut(consumer.connection);
                connection.into_iter().for_each(|connection| connection.waiting.retain(|other| *other != id));
            }
            Standing::Standby | Standing::Yielding | Standing::Full => {}
        }
    }

    /// Removes the consumer from everything but its queue's list of consumers.
    pub(crate) fn forget_consumer(&mut self, id: ConsumerId) -> Option<Consumer> {
        self.withdraw(id);
        let consumer = self.consumers.remove(id, &mut self.disk)?;
        self.channels[consumer.channel].consumers.remove(&id);
        Some(consumer)
    }
}
