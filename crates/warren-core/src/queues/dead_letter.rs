//! Dead-lettering. A message leaves its queue and enters the next in one step of the machine, so it is atomic.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use warren_ids::MessageId;
use warren_message::{Content, DeathReason};

use super::{Queues, WhenFull};
use crate::arguments::Overflow;
use crate::catalog::{Catalog, Leg, Route};
use crate::contents::MessageMeta;
use crate::context::{Context, DigestCode};
use crate::ids::QueueId;
use crate::limits;

/// A message that a queue has turned out or away.
struct Dying {
    queue: QueueId,
    content: Arc<Content>,
    reason: DeathReason,
}

impl Queues {
    /// Disposes of a message that has been taken from its queue.
    pub(crate) fn dead_letter(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        queue: QueueId,
        message: MessageId,
        meta: MessageMeta,
        reason: DeathReason,
    ) {
        cx.update_digest([queue.0, message.0, reason.digest_code()]);
        cx.tally.count_death(reason);
        let has_found_queue = self.send_dead_letter(cx, catalog, queue, message, meta, reason);
        if !has_found_queue && self.queues[queue].holds_dead_letters(cx.behaviour()) {
            return self.hold_dead_letter(cx, queue, message, meta, reason);
        }
        self.contents.release(message, meta, &mut cx.disk);
    }

    /// Whether a message would be kept anywhere, if it were rejected now.
    pub(crate) fn would_keep_rejected(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        queue: QueueId,
        message: MessageId,
        meta: MessageMeta,
    ) -> bool {
        if self.queues[queue].holds_dead_letters(cx.behaviour()) {
            return true;
        }
        cx.budget.spend_on_copy(meta.cost());
        let content = self.contents.read(message, meta, &cx.disk);
        let Some((content, route)) = self.route_dead_letter(cx, catalog, queue, &content, DeathReason::Rejected) else {
            return false;
        };
        let meta = meta.for_copy(&content, cx.now_ms);
        let waits_in_exchange = !route.unserved.is_empty() && route.delay_ms > 0;
        waits_in_exchange || route.all_queues().any(|target| !self.queues[*target].refuses(meta))
    }

    /// Returns whether the message has found a queue to go to.
    pub(super) fn send_dead_letter(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        queue: QueueId,
        message: MessageId,
        meta: MessageMeta,
        reason: DeathReason,
    ) -> bool {
        if self.queues[queue].settings.dead_letter_exchange.is_none() {
            return false;
        }
        let content = self.contents.read(message, meta, &cx.disk);
        let mut turned_away = VecDeque::new();
        let has_found_queue = self.send_on(cx, catalog, Dying { queue, content, reason }, meta, &mut turned_away);
        self.forward(cx, catalog, turned_away, meta);
        has_found_queue
    }

    /// Dead-letters a message from those of the queues that have refused it and are `reject-publish-dlx`.
    pub(crate) fn dead_letter_refused(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        queues: Vec<QueueId>,
        content: &Arc<Content>,
        meta: MessageMeta,
    ) {
        self.forward(cx, catalog, self.turned_away(queues, content).collect(), meta);
    }

    fn turned_away(&self, queues: Vec<QueueId>, content: &Arc<Content>) -> impl Iterator<Item = Dying> {
        let forwarding =
            queues.into_iter().filter(|id| self.queues[*id].settings.overflow == Overflow::RejectPublishDlx);
        forwarding.map(|queue| Dying { queue, content: content.clone(), reason: DeathReason::MaxLength })
    }

    /// Sends each on. The queues that take a dead letter are only scheduled, so no chain of deaths recurses.
    fn forward(&mut self, cx: &mut Context, catalog: &Catalog, mut dying: VecDeque<Dying>, meta: MessageMeta) {
        while let Some(next) = dying.pop_front() {
            self.send_on(cx, catalog, next, meta, &mut dying);
        }
    }

    /// Returns whether the message has found a queue to go to. Those that turn it away add it to `dying`.
    fn send_on(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        Dying { queue, content, reason }: Dying,
        meta: MessageMeta,
        dying: &mut VecDeque<Dying>,
    ) -> bool {
        cx.budget.spend_on_copy(meta.cost());
        let Some((content, route)) = self.route_dead_letter(cx, catalog, queue, &content, reason) else { return false };
        if !self.queues[queue].holds_dead_letters(cx.behaviour()) {
            self.keep_until_due(cx, &route, &content, MessageMeta { ttl_ms: None, ..meta }, 0);
        }
        let at_least_once = self.queues[queue].settings.dead_letter_at_least_once;
        let when_full = if at_least_once { WhenFull::Take } else { WhenFull::Refuse };
        for Leg { content, queues: targets, delay_ms } in route.legs(cx, Arc::new(content)) {
            let meta = MessageMeta::new(&content, meta.persistent, meta.priority, None, cx.now_ms);
            let due_ms = cx.due_after(delay_ms);
            let refused = self.enqueue(cx, content.clone(), meta, due_ms, targets, when_full);
            dying.extend(self.turned_away(refused, &content));
            for target in targets {
                cx.budget.spend(1);
                self.schedule(*target);
            }
        }
        route.all_queues().next().is_some()
    }

    /// The message as it leaves the queue for its dead-letter exchange, and where it goes from there.
    fn route_dead_letter(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        id: QueueId,
        content: &Content,
        reason: DeathReason,
    ) -> Option<(Content, Route)> {
        let queue = &self.queues[id];
        let name = queue.settings.dead_letter_exchange.as_ref()?;
        let exchange = catalog.find_exchange(queue.vhost, name)?;
        let mut content = content.clone();
        content.record_death(&queue.spec.name, reason, cx.now_ms);
        content.exchange = name.clone();
        if let Some(key) = &queue.settings.dead_letter_key {
            content.routing_key = Bytes::copy_from_slice(key.as_bytes());
            content.other_keys.clear();
        }
        cx.prepare_to_store(&mut content);
        // Nobody is there to be refused, so past the limit of bindings it goes to the queues that were found.
        let mut route = catalog.route(cx, queue.vhost, exchange, &content);
        cx.budget.spend(route.steps() as u64 / 8);

        let history = content.history.as_mut()?;
        cx.charge_probes((route.all_queues().count() * (4 + history.unattended().count())) as u64);
        route.retain(|target| {
            let name = &self.queues[*target].spec.name;
            history.unattended().all(|death| death.queue != *name)
        });

        // Even without a loop, a chain may be long or may multiply. Past a limit it ends at the queues that keep it.
        let forwards = |target: &QueueId| self.queues[*target].settings.dead_letter_exchange.is_some();
        let doublings = history.doublings;
        history.doublings += route.all_queues().filter(|target| forwards(target)).count().next_power_of_two().ilog2();
        let multiplies =
            history.doublings > doublings && doublings > 0 && history.doublings > limits::DEAD_LETTER_DOUBLINGS;
        if multiplies || history.unattended().count() >= limits::DEAD_LETTER_HOPS {
            route.retain(|target| !forwards(target));
        }
        Some((content, route))
    }
}
