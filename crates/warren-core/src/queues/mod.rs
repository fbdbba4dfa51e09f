//! Queues, and all that happens to a message between its arrival and its end.
//!
//! One implementation has the features of RabbitMQ's classic and quorum queues together. It knows consumers only by
//! their ids: whoever serves a queue says which of them have credit.

mod backlog;
mod browse;
mod chosen;
mod consumers;
mod dead_letter;
mod deduplication;
mod delayed;
mod delivery;
mod held_letters;
mod keys;
mod publishers;
mod queue;
mod ready_consumers;
mod redrive;
mod returns;
mod streams;
#[cfg(test)]
mod tests;
mod trash;
mod unrouted;

use std::collections::{BTreeSet, VecDeque};
use std::ops::Index;
use std::sync::Arc;

use warren_format::Convert;
use warren_ids::{ConnectionId, MessageId};

pub(crate) use backlog::Listed;
use deduplication::DedupIndex;
pub(crate) use delivery::{Checkout, Credit, Step, WhenFull};
use held_letters::HoldingQueues;
pub(crate) use keys::Holder;
use keys::Upkeep;
pub(crate) use publishers::{CountedPublisher, Publisher, PublisherOrigin};
pub(crate) use queue::Queue;
use trash::Trash;
use unrouted::Unrouted;

use crate::arguments::Settings;
use crate::catalog::QueuePolicies;
use crate::contents::Contents;
use crate::context::Context;
use crate::ids::{QueueId, TrashId, VhostId};
use crate::spec::{PurgeScope, QueueSpec};
use crate::storage::{Encoder, Loader, Records, spaces};
use crate::stream::Stream;
use crate::timers::{TimerIndex, Timers};

/// Every queue. A content is released just when its last holder lets go, and a queue that has work to do is either
/// runnable or has a timer.
pub(crate) struct Queues {
    queues: Records<QueueId, Queue>,
    contents: Contents,
    trash: Records<TrashId, Trash>,
    dedup: DedupIndex,
    upkeep: Upkeep,
    /// Missing until there has been one.
    unrouted: Option<TimerIndex<Unrouted>>,
    /// The queues with work left over, in their turn.
    runnable: VecDeque<QueueId>,
    /// The last message from before the whole broker last restarted.
    restarted_after: MessageId,

    // These are derived from the records.
    timers: Timers<QueueId>,
    holding: HoldingQueues,
    urgent_trash: BTreeSet<TrashId>,
}

/// The messages of a queue that are dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Selection {
    All,
    Transient,
}

impl Selection {
    fn includes(self, persistent: bool) -> bool {
        self == Self::All || !persistent
    }
}

impl Index<QueueId> for Queues {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id]
    }
}

impl Queues {
    pub fn load(loader: &Loader) -> Self {
        let queues: Records<QueueId, Queue> = Records::load(&loader.disk);
        let trash: Records<TrashId, Trash> = Records::load(&loader.disk);
        let mut holding = HoldingQueues::default();
        for (id, queue) in queues.iter() {
            holding.insert(id, queue);
        }
        Self {
            timers: Timers::new(queues.iter().filter_map(|(id, queue)| Some((queue.wake_at_ms?, id)))),
            holding,
            upkeep: Upkeep::load(loader, &queues),
            queues,
            contents: loader.field(|root| &root.contents),
            urgent_trash: trash.ids_where(Trash::is_urgent).into_iter().collect(),
            trash,
            dedup: loader.field(|root| &root.dedup),
            unrouted: loader.field(|root| &root.unrouted),
            runnable: loader.field(|root| &root.runnable_queues),
            restarted_after: loader.field(|root| &root.restarted_after),
        }
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.queues.store(encoder);
        self.contents.store(encoder);
        self.trash.store(encoder);
        self.dedup.store(encoder);
        self.upkeep.store(encoder);
        if let Some(unrouted) = &mut self.unrouted {
            unrouted.store(encoder);
        }
        encoder.root.contents = self.contents.to_form();
        encoder.root.dedup = self.dedup.to_form();
        encoder.root.unrouted = self.unrouted.to_form();
        encoder.root.runnable_queues = self.runnable.to_form();
        encoder.root.restarted_after = self.restarted_after.to_form();
    }

    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(id)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter()
    }

    /// The queues whose ids are above `last`, oldest first.
    pub fn iter_after(&self, last: u64) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.after(QueueId(last))
    }

    /// How many records, remembered ids and idle keys it has in the state, beside the messages.
    pub fn record_count(&self) -> u64 {
        self.queues.len() as u64 + self.dedup.len() + self.upkeep.idle_keys()
    }

    pub fn ids_where(&self, wanted: impl Fn(&Queue) -> bool) -> Vec<QueueId> {
        self.queues.ids_where(wanted)
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Takes one of the virtual hosts whose stored bytes have changed.
    pub fn take_changed_vhost(&mut self) -> Option<VhostId> {
        self.contents.take_changed_vhost()
    }

    /// Whether earlier entries have left work undone.
    pub fn is_busy(&self) -> bool {
        !self.runnable.is_empty() || self.trash.len() > 0 || self.upkeep.is_busy()
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        let unrouted_ms = self.unrouted.as_ref().and_then(TimerIndex::next_ms);
        [
            self.timers.next_ms(),
            self.dedup.next_ending_ms(),
            self.holding.next_retry_ms(),
            unrouted_ms,
            self.upkeep.next_deadline_ms(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn create(
        &mut self,
        cx: &mut Context,
        vhost: VhostId,
        owner: Option<ConnectionId>,
        spec: QueueSpec,
        policies: QueuePolicies,
    ) -> QueueId {
        let id = QueueId(cx.ids.next());
        let stream = spec.is_stream().then(|| Box::new(Stream::new(cx, vhost)));
        self.queues.insert(id, Queue { stream, ..Queue::new(vhost, owner, spec.into(), cx.now_ms) });
        self.configure(cx, id, policies);
        self.digest(cx, id);
        self.note_topology_change(cx, vhost);
        id
    }

    /// Gives the queue another spec, and remembers the one that it had.
    pub fn change_spec(&mut self, cx: &mut Context, id: QueueId, spec: QueueSpec, policies: QueuePolicies) {
        let queue = &mut self.queues[id];
        queue.earlier_spec = Some(std::mem::replace(&mut queue.spec, Arc::new(spec)));
        self.configure(cx, id, policies);
        self.digest(cx, id);
    }

    /// Works out the queue's settings from its arguments and its policies.
    pub fn configure(&mut self, cx: &mut Context, id: QueueId, policies: QueuePolicies) {
        let queue = &self.queues[id];
        let no_policy = Default::default();
        let both = [policies.tenants, policies.operators];
        let [tenants, operators] = both.map(|found| found.map_or(&no_policy, |(_, policy)| &policy.definition));
        let settings = Settings::combine(&queue.spec, tenants, operators, cx.version);
        let [policy, operator_policy] = both.map(|found| found.map(|(name, _)| name.clone()));
        if settings == queue.settings && policy == queue.policy && operator_policy == queue.operator_policy {
            return;
        }
        let queue = &mut self.queues[id];
        if settings.expires_ms != queue.settings.expires_ms {
            queue.used_at_ms = cx.now_ms;
        }
        let earlier = std::mem::replace(&mut queue.settings, settings);
        queue.policy = policy;
        queue.operator_policy = operator_policy;
        self.follow_key_settings(cx, id, &earlier);
        self.digest(cx, id);
        self.note_topology_change(cx, self.queues[id].vhost);
        self.schedule(id);
    }

    pub fn digest(&self, cx: &mut Context, id: QueueId) {
        cx.digest_record(spaces::QUEUES, id.0, self.get(id).map(|queue| &queue.spec));
        cx.digest_record(spaces::QUEUES, id.0, self.get(id).map(|queue| &queue.settings));
    }

    /// Finds the first queue from `item` on, and has it stored again.
    pub fn rewrite_first_from(&mut self, item: u128) -> Option<QueueId> {
        self.queues.rewrite_first_from(item)
    }

    /// Starts the time of its `x-expires` again.
    pub fn mark_used(&mut self, cx: &Context, id: QueueId) {
        self.queues[id].used_at_ms = cx.now_ms;
    }

    /// Stops the queue's deliveries, or lets them go on. Returns whether that is a change.
    pub fn set_paused(&mut self, cx: &mut Context, id: QueueId, is_paused: bool) -> bool {
        if std::mem::replace(&mut self.queues[id].is_paused, is_paused) == is_paused {
            return false;
        }
        cx.update_digest([spaces::QUEUES.0, id.0, is_paused.into()]);
        self.mark_used(cx, id);
        true
    }

    /// Returns how many messages it has dropped. Held dead letters stay, as in RabbitMQ: they are on their way out.
    pub fn purge(&mut self, cx: &mut Context, id: QueueId, scope: PurgeScope) -> u64 {
        let queue = &mut self.queues[id];
        let before = queue.waiting();
        let ready = match scope {
            PurgeScope::ReadyAndDelayed => queue.backlog.take(Selection::All),
            PurgeScope::OnlyDelayed => Vec::new(),
        };
        let delayed = queue.delayed.take(Selection::All);
        let removed = before - queue.waiting();
        self.throw_away(cx, id, ready, delayed);
        removed
    }

    /// Removes a queue that has no consumers. Its unacked messages are dropped when their channels settle them.
    pub fn remove(&mut self, cx: &mut Context, id: QueueId) {
        self.drop_held_letters(cx, id, Selection::All);
        self.drop_keys(cx, id);
        let Some(mut queue) = self.queues.remove(id, &mut cx.disk) else { return };
        self.timers.set(id, &mut queue.wake_at_ms, None);
        self.digest(cx, id);
        cx.tally.queues_deleted += 1;
        self.throw_away(cx, id, queue.backlog.take(Selection::All), queue.delayed.take(Selection::All));
        if let Some(stream) = queue.stream {
            self.add_trash(cx, Trash::Stream(stream));
        }
    }

    /// Notes that the whole broker has restarted. A transient message from before is dropped when it comes back.
    pub fn mark_restart(&mut self) {
        self.restarted_after = self.contents.last_id();
    }

    /// Has message ids go on from this number. No message must have had a higher one.
    pub fn begin_ids_after(&mut self, base: u64) {
        self.contents.begin_ids_after(base);
    }

    /// Drops the transient messages that wait in queues, after a restart of the whole broker.
    pub fn drop_transient(&mut self, cx: &mut Context) {
        for id in self.ids_where(|queue| queue.has_waiting(false) || queue.settings.expires_ms.is_some()) {
            let queue = &mut self.queues[id];
            // Nobody could use the queue while the broker was down, so that time does not count against it.
            queue.used_at_ms = cx.now_ms;
            if !cx.behaviour().keeps_transient_messages(&queue.spec) {
                let ready = queue.backlog.take(Selection::Transient);
                let delayed = queue.delayed.take(Selection::Transient);
                self.throw_away(cx, id, ready, delayed);
                self.drop_held_letters(cx, id, Selection::Transient);
            }
            self.schedule(id);
        }
    }

    /// Has the queue served at the end of this entry, or of a later one.
    pub fn schedule(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(id).filter(|queue| !queue.is_runnable) {
            queue.is_runnable = true;
            self.runnable.push_back(id);
        }
    }

    /// Takes the queue whose turn it is. It may have been deleted since it was scheduled.
    pub fn next_runnable(&mut self) -> Option<QueueId> {
        let id = self.runnable.pop_front()?;
        if let Some(queue) = self.queues.get_mut(id) {
            queue.is_runnable = false;
        }
        Some(id)
    }

    /// Clears the first timer, if it is due, and returns its queue.
    pub fn take_due_timer(&mut self, now_ms: u64) -> Option<QueueId> {
        let id = self.timers.first_due(now_ms)?;
        self.timers.set(id, &mut self.queues[id].wake_at_ms, None);
        Some(id)
    }
}
