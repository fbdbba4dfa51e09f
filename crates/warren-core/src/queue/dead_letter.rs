//! Dead-lettering. A message leaves its queue and enters the next in one step of the machine, so it is atomic.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use warren_format::{convert, message};

use super::{Overflow, Slot, WhenFull};
use crate::exchange::Route;
use crate::ids::QueueId;
use crate::message::{Content, Table, Value};
use crate::{Machine, MessageId, Name, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// Where a message has died. It is kept beside the headers, because `x-death` from a client means nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// The latest first, and one for each queue and reason.
    deaths: Vec<Death>,
    /// How often the message has doubled since it was last rejected.
    doublings: u32,
}

#[derive(Clone, Debug, PartialEq)]
struct Death {
    queue: Name,
    reason: Reason,
    count: u64,
    time_s: u64,
    exchange: Name,
    routing_keys: Vec<Bytes>,
    original_expiration: Option<Bytes>,
    /// Somebody has moved the message since.
    redriven: bool,
}

convert! {
    enum Reason as message::Reason { Rejected, Expired, MaxLength, DeliveryLimit }
    struct History as message::History { deaths, doublings }
    struct Death as message::Death {
        queue, reason, count, time_s, exchange, routing_keys, original_expiration, redriven,
    }
}

impl Content {
    /// Gives a dead letter the address that it had in the queue where it last died, and names that queue.
    pub(super) fn return_to_last_death(&mut self) -> Option<Name> {
        let death = self.history.as_ref()?.deaths.first()?;
        (self.exchange, self.routing_key) = (death.exchange.clone(), death.routing_keys.first()?.clone());
        Some(death.queue.clone())
    }
}

impl History {
    fn record(&mut self, death: Death) {
        if death.reason == Reason::Rejected {
            self.doublings = 0;
        }
        let earlier =
            self.deaths.iter().position(|earlier| (&earlier.queue, earlier.reason) == (&death.queue, death.reason));
        let mut death = earlier.map_or(death, |index| self.deaths.remove(index));
        (death.count, death.redriven) = (death.count + 1, false);
        self.deaths.insert(0, death);
        self.deaths.truncate(limits::DEAD_LETTER_HOPS);
    }

    pub(super) fn mark_redriven(&mut self) {
        self.doublings = 0;
        self.deaths.iter_mut().for_each(|death| death.redriven = true);
    }

    /// The deaths since the message was last rejected or redriven. A loop among those would never end.
    fn unattended(&self) -> impl Iterator<Item = &Death> {
        self.deaths.iter().take_while(|death| death.reason != Reason::Rejected && !death.redriven)
    }

    fn header(&self) -> Value {
        Value::Array(self.deaths.iter().map(|death| Value::Table(death.header())).collect())
    }
}

impl Death {
    fn header(&self) -> Table {
        let always = [
            ("count", Value::I64(self.count as i64)),
            ("reason", self.reason.name().into()),
            ("queue", self.queue.as_str().into()),
            ("time", Value::Timestamp(self.time_s)),
            ("exchange", self.exchange.as_str().into()),
            ("routing-keys", Value::Array(self.routing_keys.iter().cloned().map(Value::String).collect())),
        ];
        let expiration = self.original_expiration.clone().map(|text| ("original-expiration", Value::String(text)));
        always.into_iter().chain(expiration).collect()
    }
}

/// The message as it leaves `queue` for its dead-letter exchange.
fn dead_letter_of(
    content: &Content,
    queue: &Name,
    reason: Reason,
    exchange: &Name,
    key: Option<&Name>,
    now_ms: u64,
) -> Content {
    let mut properties = content.decoded_properties();
    let headers = properties.headers.get_or_insert_default();
    let mut routing_keys = vec![content.routing_key.clone()];
    if let Some(Value::Array(copies)) = headers.get("CC") {
        routing_keys
            .extend(copies.iter().filter_map(Value::as_bytes).filter(|key| content.other_keys.contains(key)).cloned());
    }
    let occasions: &[&str] = if content.history.is_none() { &["first", "last"] } else { &["last"] };
    for occasion in occasions {
        for (field, text) in [("reason", reason.name()), ("queue", queue), ("exchange", &content.exchange)] {
            headers.set(&format!("x-{occasion}-death-{field}"), text.into());
        }
    }
    let mut history = content.history.clone().unwrap_or_default();
    history.record(Death {
        queue: queue.clone(),
        reason,
        count: 0,
        time_s: now_ms / 1000,
        exchange: content.exchange.clone(),
        routing_keys,
        original_expiration: properties.expiration.take(),
        redriven: false,
    });
    headers.set("x-death", history.header());
    Content {
        exchange: exchange.clone(),
        routing_key: key.map_or_else(|| content.routing_key.clone(), |key| Bytes::copy_from_slice(key.as_bytes())),
        properties: properties.encode(),
        body: content.body.clone(),
        other_keys: if key.is_some() { Vec::new() } else { content.other_keys.clone() },
        history: Some(history),
    }
}

/// A message that a queue has turned out or away.
struct Dying {
    queue: QueueId,
    content: Arc<Content>,
    reason: Reason,
}

impl Machine {
    /// Disposes of a message that has been taken from its queue.
    pub(crate) fn dead_letter(&mut self, queue: QueueId, message: MessageId, slot: Slot, reason: Reason) {
        self.witness([queue.0, message.0, reason.digest_code()]);
        self.tally.dead_lettered[reason as usize] += 1;
        if !self.send_dead_letter(queue, message, slot, reason) && self.holds_dead_letters(queue) {
            return self.hold_dead_letter(queue, message, slot, reason);
        }
        self.root.contents.release(message, slot, &mut self.disk);
    }

    /// Returns whether the message has found a queue to go to.
    pub(super) fn send_dead_letter(&mut self, queue: QueueId, message: MessageId, slot: Slot, reason: Reason) -> bool {
        if self.queues[queue].settings.dead_letter_exchange.is_none() {
            return false;
        }
        let (content, mut turned_away) = (self.root.contents.read(message, slot, &self.disk), VecDeque::new());
        let has_found_queue = self.send_on(Dying { queue, content, reason }, slot, &mut turned_away);
        self.forward(turned_away, slot);
        has_found_queue
    }

    pub(crate) fn dead_letter_refused(&mut self, queues: Vec<QueueId>, content: &Arc<Content>, slot: Slot) {
        self.forward(self.turned_away(queues, content).collect(), slot);
    }

    fn turned_away(&self, queues: Vec<QueueId>, content: &Arc<Content>) -> impl Iterator<Item = Dying> {
        let forwarding =
            queues.into_iter().filter(|id| self.queues[*id].settings.overflow == Overflow::RejectPublishDlx);
        forwarding.map(|queue| Dying { queue, content: content.clone(), reason: Reason::MaxLength })
    }

    /// The queues that take a dead letter are only scheduled, so no chain of deaths recurses.
    fn forward(&mut self, mut dying: VecDeque<Dying>, slot: Slot) {
        while let Some(next) = dying.pop_front() {
            self.send_on(next, slot, &mut dying);
        }
    }

    /// Returns whether the message has found a queue to go to. Those that turn it away add it to `dying`.
    fn send_on(&mut self, Dying { queue, content, reason }: Dying, slot: Slot, dying: &mut VecDeque<Dying>) -> bool {
        self.budget.spend_on_copy(slot);
        let Some((content, route)) = self.route_dead_letter(queue, &content, reason) else { return false };
        if !self.holds_dead_letters(queue) {
            self.keep_until_due(&route, &content, Slot { ttl_ms: None, ..slot });
        }
        let at_least_once = self.queues[queue].settings.dead_letter_at_least_once;
        let when_full = if at_least_once { WhenFull::Take } else { WhenFull::Refuse };
        for (content, targets, delay_ms) in route.legs(Arc::new(content)) {
            let slot = Slot::new(&content, slot.persistent, slot.priority, None, self.root.now_ms);
            let refused = self.enqueue(content.clone(), slot, self.due_after(delay_ms), targets, when_full);
            dying.extend(self.turned_away(refused, &content));
            for target in targets {
                self.budget.spend(1);
                self.schedule(*target);
            }
        }
        route.all_queues().next().is_some()
    }

    fn route_dead_letter(&mut self, id: QueueId, content: &Content, reason: Reason) -> Option<(Content, Route)> {
        let queue = &self.queues[id];
        let (name, key) = (queue.settings.dead_letter_exchange.as_ref()?, queue.settings.dead_letter_key.as_ref());
        let exchange = *self.vhosts[queue.vhost].exchanges.get(name)?;
        let mut content = dead_letter_of(content, &queue.spec.name, reason, name, key, self.root.now_ms);
        // Nobody is there to be refused, so past the limit of bindings it goes to the queues that were found.
        let mut route = self.route(queue.vhost, exchange, &content);
        self.budget.spend(route.steps() as u64 / 8);

        let history = content.history.as_mut()?;
        route.retain(|target| history.unattended().all(|death| death.queue != self.queues[*target].spec.name));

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
