//! The credit that consumers share: their connection's window, and their channel's prefetch.
//!
//! A consumer whose turn comes without it is blocked on whichever lacks it. When credit comes back, they are woken
//! one by one until it is used up again, so an ack costs the same however many wait.

use warren_ids::ConnectionId;

use super::consumer::ConsumerState;
use super::{SessionPart, Sessions};
use crate::behaviour::Behaviour;
use crate::context::Context;
use crate::ids::ConsumerId;
use crate::queues::{Credit, Queues};
use crate::storage::Line;
use crate::topology::Topology;

impl Sessions {
    /// Blocks a consumer whose turn has come, if its connection's window or its channel's prefetch is used up.
    pub(super) fn offer_turn(&mut self, behaviour: Behaviour, id: ConsumerId) -> Credit {
        let consumer = &self.consumers[id];
        let channel = &self.channels[consumer.channel];
        if !channel.open {
            self.consumers[id].state = ConsumerState::Full;
            return Credit::Exhausted;
        }
        let has_window = self.connections[consumer.connection].has_window();
        if has_window && channel.has_shared_credit() {
            return Credit::Available;
        }
        if has_window && behaviour.wakes_consumers_in_turn() {
            self.channels[consumer.channel].blocked_consumers.join(id);
        } else {
            self.connections[consumer.connection].blocked_consumers.join(id);
        }
        self.consumers[id].state = ConsumerState::Waiting;
        Credit::Exhausted
    }

    /// To be called when a connection or a channel has had credit back.
    pub(super) fn unblock_consumers(&mut self, cx: &Context, queues: &mut Queues, part: SessionPart) {
        let connection = match part {
            SessionPart::Connection(id) => id,
            SessionPart::Channel(id) => self.channels[id].connection,
        };
        if !cx.behaviour().wakes_consumers_in_turn() {
            return self.unblock_all(queues, connection);
        }
        self.begin_waking(queues, part);
        // Some may have been blocked there before the switch, for their channel's prefetch.
        if let SessionPart::Channel(_) = part {
            self.begin_waking(queues, SessionPart::Connection(connection));
        }
    }

    /// Offers a turn to all of the connection's blocked consumers, if it has window left.
    fn unblock_all(&mut self, queues: &mut Queues, id: ConnectionId) {
        let Some(line) = self.blocked_with_credit(SessionPart::Connection(id)) else { return };
        let mut blocked = std::mem::take(line);
        // The first to wake may use up all the credit, so each gets to be first.
        let first = blocked.pop_first();
        for consumer in blocked.iter().chain(first) {
            self.offer(queues, consumer);
        }
    }

    /// Offers a turn to the first blocked consumer, and leaves any others to [`Self::wake_consumers`].
    fn begin_waking(&mut self, queues: &mut Queues, part: SessionPart) -> Option<ConsumerId> {
        let line = self.blocked_with_credit(part)?;
        let first = line.pop_first()?;
        if !line.is_empty() {
            self.waking.join(part);
        }
        self.offer(queues, first);
        Some(first)
    }

    /// The consumers that are blocked on a connection or a channel, if it has credit now.
    fn blocked_with_credit(&mut self, part: SessionPart) -> Option<&mut Line<ConsumerId>> {
        match part {
            SessionPart::Connection(id) => {
                let connection = self.connections.get_mut(id)?;
                connection.has_window().then_some(&mut connection.blocked_consumers)
            }
            SessionPart::Channel(id) => {
                let channel = self.channels.get_mut(id)?;
                channel.has_shared_credit().then_some(&mut channel.blocked_consumers)
            }
        }
    }

    pub(crate) fn wake_consumers(&mut self, cx: &mut Context, topology: &mut Topology) {
        while !cx.budget.is_spent()
            && let Some(part) = self.waking.pop_first()
        {
            cx.budget.spend(2);
            if let Some(consumer) = self.begin_waking(&mut topology.queues, part) {
                self.serve(cx, topology, self.consumers[consumer].queue);
            }
        }
    }
}
