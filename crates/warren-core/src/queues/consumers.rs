//! What a queue keeps of its consumers: who they are, and whose turn it is.

use super::Queues;
use crate::context::Context;
use crate::ids::{ConsumerId, QueueId};
use crate::storage::Line;

impl Queues {
    /// `may_be_active` is false if an older consumer is known to have as high a priority.
    pub(crate) fn add_consumer(&mut self, id: QueueId, consumer: ConsumerId, may_be_active: bool) {
        let queue = &mut self.queues[id];
        queue.consumers.join(consumer);
        queue.must_choose_active |= queue.settings.single_active && may_be_active;
    }

    /// Removes a consumer that is no longer among the ready ones.
    pub(crate) fn remove_consumer(&mut self, cx: &Context, id: QueueId, consumer: ConsumerId) {
        let queue = &mut self.queues[id];
        queue.consumers.leave(consumer);
        queue.used_at_ms = cx.now_ms;
        queue.must_choose_active = queue.settings.single_active;
    }

    /// Removes all consumers at once, and returns them.
    pub(crate) fn take_consumers(&mut self, id: QueueId) -> Line<ConsumerId> {
        let queue = &mut self.queues[id];
        queue.ready_consumers = Default::default();
        std::mem::take(&mut queue.consumers)
    }

    /// Puts a consumer that may have credit behind the others of its priority.
    pub(crate) fn mark_ready(&mut self, id: QueueId, priority: i64, consumer: ConsumerId) {
        self.queues[id].ready_consumers.join(priority, consumer);
    }

    pub(crate) fn mark_unready(&mut self, id: QueueId, priority: i64, consumer: ConsumerId) {
        self.queues[id].ready_consumers.leave(priority, consumer);
    }

    /// Returns whether the queue's single active consumer must be chosen now, and takes that as done.
    pub(crate) fn begin_choice_of_active(&mut self, id: QueueId) -> bool {
        let Some(queue) = self.queues.get_mut(id) else { return false };
        std::mem::take(&mut queue.must_choose_active)
    }

    /// Stops deliveries until [`Self::end_requeue`], so that the messages of a large requeue keep their place.
    pub(crate) fn begin_requeue(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(id) {
            queue.requeues_in_progress += 1;
        }
    }

    pub(crate) fn end_requeue(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(id) {
            queue.requeues_in_progress -= 1;
        }
        self.schedule(id);
    }
}
