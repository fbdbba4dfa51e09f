//! Delayed messages for which their exchange has no queue yet. RabbitMQ's plugin routes a message when it is due, so a
//! queue that is bound by then gets it. Here only those that would otherwise be lost wait for that.

use std::sync::Arc;

use warren_format::{convert, state};

use super::Route;
use crate::ids::ExchangeId;
use crate::message::Content;
use crate::queue::{Slot, WhenFull};
use crate::storage::{Space, Timetable, Weighed};
use crate::upgrade::Behaviour;
use crate::{Machine, MessageId};

#[derive(Clone, Copy)]
pub(crate) struct Unrouted {
    exchange: ExchangeId,
    pub message: MessageId,
    pub slot: Slot,
}

convert! {
    struct Unrouted as state::Unrouted { exchange, message, slot }
}

impl Weighed for Unrouted {}

impl Machine {
    pub(crate) fn keep_until_due(&mut self, route: &Route, content: &Content, slot: Slot) {
        if route.unserved.is_empty() || !Behaviour::of(self.root.version).waits_for_missing_queues() {
            return;
        }
        let Some(due_ms) = self.due_after(route.delay_ms) else { return };
        let content = route.as_delayed(content);
        let slot = Slot::new(&content, slot.persistent, slot.priority, slot.ttl_ms, self.root.now_ms);
        let slot = Slot { shared: route.unserved.len() > 1, ..slot };
        let message = self.root.contents.add(content, slot, route.unserved.len() as u32, &mut self.disk);
        for &exchange in &route.unserved {
            self.budget.spend(1);
            self.witness([exchange.0, message.0, due_ms]);
            let unrouted = self.root.unrouted.get_or_insert_with(|| Timetable::new(Space::UNROUTED));
            unrouted.add(due_ms, Unrouted { exchange, message, slot }, &mut self.disk);
        }
    }

    /// Routes those that are due. One that reaches no queue even now is dropped.
    pub(crate) fn route_due_messages(&mut self) {
        while !self.budget.is_spent()
            && let Some(unrouted) = &mut self.root.unrouted
            && let Some(Unrouted { exchange, message, slot }) = unrouted.pop_due(self.root.now_ms, &mut self.disk)
        {
            self.budget.spend(1);
            let dropped_by_restart = !slot.persistent && message <= self.root.restarted_after;
            if let Some(vhost) =
                self.exchanges.get(exchange).map(|exchange| exchange.vhost).filter(|_| !dropped_by_restart)
            {
                let content: Arc<Content> = self.root.contents.read(message, slot, &self.disk);
                let route = self.route(vhost, exchange, &content);
                self.budget.spend(route.steps() as u64 / 8);
                self.budget.spend_on_copy(slot);
                let due = Slot::new(&content, slot.persistent, slot.priority, slot.ttl_ms, self.root.now_ms);
                self.offer_to(&route.queues, &content, due, None, WhenFull::Take);
            }
            self.root.contents.release(message, slot, &mut self.disk);
        }
    }
}
