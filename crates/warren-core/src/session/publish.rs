//! Publishing: one message, or a transaction's.

use std::sync::Arc;

use super::Caller;
use crate::command::{Publish, Scope, Settle, Verdict};
use crate::effect::{ChannelEvent, Outcome, Reply};
use crate::exchange::Route;
use crate::ids::QueueId;
use crate::message::Content;
use crate::queue::{Slot, WhenFull};
use crate::traffic::Flow;
use crate::{Error, ErrorKind, Machine, limits};

impl Machine {
    pub(crate) fn publish(&mut self, caller: Caller, publish: Publish) -> Result<(), Error> {
        let route = self.route_publish(caller, &publish.content)?;
        let outcome = self.send(caller, publish, &route);
        self.outbox.send_outcome(caller.connection, caller.channel.serial, outcome);
        Ok(())
    }

    /// RabbitMQ routes a transaction's message when it is published, so it reaches a queue that is unbound by the commit.
    pub(crate) fn note_route(&mut self, caller: Caller, index: u64, content: &Content) -> Result<(), Error> {
        let route = self.route_publish(caller, content)?;
        self.budget.spend((route.steps() / 8 + route.queues.len()) as u64);
        let noted = &mut self.channels[caller.channel].noted_routes;
        // Past the limit, the commit will be refused.
        if noted.len() <= limits::TRANSACTION_ENQUEUES {
            noted.extend(route.queues.iter().map(|queue| (index, *queue)));
        }
        Ok(())
    }

    /// Everything that can fail is checked before anything is done.
    pub(crate) fn commit(
        &mut self,
        caller: Caller,
        publishes: Vec<Publish>,
        settles: &[Settle],
    ) -> Result<Reply, Error> {
        self.check_commit(caller, &publishes, settles)?;
        for settle in settles {
            // Only a tag that the transaction names twice can still be unknown, and once is enough.
            self.carry_out(caller.channel, *settle).ok();
        }
        let mut outcomes = Vec::with_capacity(publishes.len());
        for (index, publish) in (0..).zip(publishes) {
            // Routing twice costs less than keeping every route of a large transaction.
            let route = self.route_committed(caller, index, &publish.content)?;
            outcomes.push(self.send(caller, publish, &route));
        }
        self.channels[caller.channel].noted_routes = Vec::new();
        if outcomes.contains(&Outcome::Refused) {
            return Err(ErrorKind::Conflict.because("partial tx completion"));
        }
        Ok(Reply::Committed(outcomes))
    }

    fn check_commit(&self, caller: Caller, publishes: &[Publish], settles: &[Settle]) -> Result<(), Error> {
        let too_large = |what: String| Err(ErrorKind::Conflict.because(format!("transaction is too large: it {what}")));
        let (mut enqueues, mut steps, mut rejected_bytes) = (0, 0, 0);
        let noted = self.channels[caller.channel].noted_routes.len();
        for (index, publish) in (0..).zip(publishes) {
            let route = self.route_committed(caller, index, &publish.content)?;
            (enqueues, steps) = (enqueues + route.all_queues().count(), steps + route.steps());
            if enqueues.max(noted) > limits::TRANSACTION_ENQUEUES || steps > 16 * limits::TRANSACTION_ENQUEUES {
                return too_large(format!("routes to more than {} places in queues", limits::TRANSACTION_ENQUEUES));
            }
        }
        for settle in settles {
            self.check_settle(caller.channel, *settle)?;
            if settle.verdict != Verdict::Ack && matches!(settle.scope, Scope::From(_)) {
                rejected_bytes += self.unacked(caller.channel, settle.tag).map_or(0, |held| held.slot.cost());
            }
        }
        if rejected_bytes > limits::TRANSACTION_REJECTED_BYTES {
            return too_large(format!("rejects more than {} bytes one by one", limits::TRANSACTION_REJECTED_BYTES));
        }
        Ok(())
    }

    /// Where the transaction's publish at `index` goes: to the queues that match now, and those that matched then.
    fn route_committed(&self, caller: Caller, index: u64, content: &Content) -> Result<Route, Error> {
        let mut route = self.route_publish(caller, content)?;
        let noted = &self.channels[caller.channel].noted_routes;
        let own = noted[noted.partition_point(|(of, _)| *of < index)..].iter().take_while(|(of, _)| *of == index);
        route.add_queues(own.map(|(_, queue)| *queue).filter(|queue| self.queues.get(*queue).is_some()));
        Ok(route)
    }

    fn route_publish(&self, caller: Caller, content: &Content) -> Result<Route, Error> {
        let exchange = self.exchange_to_publish_to(caller.vhost, &content.exchange)?;
        let mut route = self.route(caller.vhost, exchange, content);
        if route.cut_short() {
            let exchange = self.exchange_resource(caller.vhost, &content.exchange);
            let limit = limits::BINDINGS_FOLLOWED;
            return Err(
                ErrorKind::Conflict.because(format!("routing from {exchange} follows more than {limit} bindings"))
            );
        }
        route.bad_delay.take().map_or(Ok(route), Err)
    }

    fn send(&mut self, caller: Caller, publish: Publish, route: &Route) -> Outcome {
        let Publish { content, mandatory, persistent, priority, ttl_ms, delay_ms } = publish;
        let (content, now_ms) = (Arc::new(content), self.root.now_ms);
        let slot_of = |content: &Content| Slot::new(content, persistent, priority, ttl_ms, now_ms);
        self.budget.spend(route.steps() as u64 / 8);
        self.root.traffic.count(Flow::Published, now_ms);
        for address in &route.replies {
            self.deliver_reply(caller.vhost, *address, &content, slot_of(&content));
        }
        self.keep_until_due(route, &content, slot_of(&content));
        if route.is_empty() {
            if mandatory {
                self.tell(caller, ChannelEvent::Returned(content));
            }
            return Outcome::Unroutable;
        }
        let mut outcome = Outcome::Routed;
        for (content, queues, exchange_delay_ms) in route.legs(content) {
            let due_ms = self.due_after(delay_ms.max(exchange_delay_ms));
            if !self.offer_to(queues, &content, slot_of(&content), due_ms, WhenFull::Refuse) {
                outcome = Outcome::Refused;
            }
        }
        outcome
    }

    /// Returns whether every queue has the message now, or has had it before.
    pub(crate) fn offer_to(
        &mut self,
        queues: &[QueueId],
        content: &Arc<Content>,
        slot: Slot,
        due_ms: Option<u64>,
        when_full: WhenFull,
    ) -> bool {
        let message_id = self.id_to_deduplicate(content, queues);
        let unseen: Option<Vec<_>> = (message_id.as_ref())
            .map(|message_id| queues.iter().copied().filter(|id| !self.drop_if_duplicate(*id, message_id)).collect());
        let queues = unseen.as_deref().unwrap_or(queues);
        for queue in queues {
            // Credit that came earlier in this entry may make room.
            if self.queues[*queue].refuses(slot) {
                self.serve(*queue);
            }
        }
        let refused = self.enqueue(content.clone(), slot, due_ms, queues, when_full);
        let mut lagging = 0;
        for queue in queues {
            if let Some(message_id) = message_id.as_ref().filter(|_| refused.binary_search(queue).is_err()) {
                self.remember_id(*queue, message_id);
            }
            self.serve(*queue);
            lagging += usize::from(self.queues[*queue].has_lagging_consumers());
        }
        self.outbox.outran = self.outbox.outran.max(lagging);
        let taken_by_all = refused.is_empty();
        self.dead_letter_refused(refused, content, slot);
        taken_by_all
    }
}
