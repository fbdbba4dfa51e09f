//! From an exchange to the queues that a message reaches.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::headers::Headers;
use super::{Destination, Exchange, ExchangeKind, consistent_hash};
use crate::ids::{ExchangeId, QueueId, VhostId};
use crate::message::{Content, Properties, Value};
use crate::queue::delay_ms;
use crate::{Error, Machine, ReplyAddress, limits};

const DELAY_HEADER: &str = "x-delay";

#[derive(Default)]
pub(crate) struct Route {
    /// Sorted, and each once.
    pub queues: Vec<QueueId>,
    /// Likewise: the queues that are reached only through an exchange that delays the message.
    pub late: Vec<QueueId>,
    pub delay_ms: u64,
    /// The exchanges that delay the message, if they have no queue for it now.
    pub unserved: Vec<ExchangeId>,
    /// The message came to such an exchange with an `x-delay` that is no delay, and has passed it at once.
    pub bad_delay: Option<Error>,
    pub replies: BTreeSet<ReplyAddress>,
    /// Exchanges that are reached and not yet asked.
    onward: Vec<ExchangeId>,
    steps: usize,
}

impl Route {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.late.is_empty() && self.replies.is_empty()
    }

    pub fn all_queues(&self) -> impl Iterator<Item = &QueueId> {
        self.queues.iter().chain(&self.late)
    }

    pub fn retain(&mut self, wanted: impl Fn(&QueueId) -> bool) {
        self.queues.retain(&wanted);
        self.late.retain(&wanted);
    }

    /// Adds queues that get the message at once.
    pub fn add_queues(&mut self, queues: impl IntoIterator<Item = QueueId>) {
        self.queues.extend(queues);
        for queues in [&mut self.queues, &mut self.late] {
            queues.sort_unstable();
            queues.dedup();
        }
        self.late.retain(|queue| self.queues.binary_search(queue).is_err());
    }

    /// With its `x-delay` made negative, as in RabbitMQ's plugin, so that it is not delayed again when it is passed on.
    pub fn as_delayed(&self, content: &Content) -> Arc<Content> {
        let mut properties = content.decoded_properties();
        properties.headers.get_or_insert_default().set(DELAY_HEADER, Value::I64(-self.delay_ms.cast_signed()));
        Arc::new(Content { properties: properties.encode(), ..content.clone() })
    }

    /// The message for each group of queues, with its delay.
    pub fn legs(&self, content: Arc<Content>) -> impl Iterator<Item = (Arc<Content>, &[QueueId], u64)> {
        let late = (!self.late.is_empty()).then(|| (self.as_delayed(&content), &self.late[..], self.delay_ms));
        (!self.queues.is_empty()).then_some((content, &self.queues[..], 0)).into_iter().chain(late)
    }

    /// Whether a delaying exchange holds the message back.
    fn is_delayed(&mut self, properties: &Properties) -> bool {
        let header = properties.headers.as_ref().and_then(|headers| headers.get(DELAY_HEADER));
        let negative = |value: &Value| value.to_string().parse::<i64>().is_ok_and(i64::is_negative);
        match header.filter(|value| !negative(value)).map(|value| delay_ms(DELAY_HEADER, value)) {
            Some(Ok(ms)) => self.delay_ms = ms,
            Some(Err(error)) => self.bad_delay = Some(error),
            None => {}
        }
        self.delay_ms > 0
    }

    /// The work that it took to find.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Whether routing stopped at its limit.
    pub fn cut_short(&self) -> bool {
        self.steps > limits::BINDINGS_FOLLOWED
    }

    fn follow(&mut self, destinations: impl IntoIterator<Item = Destination>) {
        for destination in destinations {
            self.steps += 1;
            match destination {
                _ if self.cut_short() => return,
                Destination::Queue(id) => self.queues.push(id),
                Destination::Exchange(id) => self.onward.push(id),
            }
        }
    }

    fn follow_key(&mut self, exchange: &Exchange, key: &str) {
        self.follow(exchange.outgoing_by_key.get(key).into_iter().flatten().map(|(destination, _)| *destination));
    }
}

/// A key that is not UTF-8 equals no name and no binding key.
fn text_keys(content: &Content) -> impl Iterator<Item = &str> {
    content.routing_keys().filter_map(|key| str::from_utf8(key).ok())
}

impl Machine {
    pub(crate) fn route(&self, vhost: VhostId, first: ExchangeId, content: &Content) -> Route {
        let mut route = Route::default();
        if content.exchange.is_empty() {
            for key in text_keys(content) {
                route.queues.extend(self.vhosts[vhost].queues.get(key));
                route.replies.extend(ReplyAddress::parse(key));
            }
        } else {
            self.walk(vhost, first, content, &mut route);
        }
        route.add_queues([]);
        route
    }

    /// Asks each exchange once, so a cycle ends. Those that delay the message are asked after all the others.
    fn walk(&self, vhost: VhostId, first: ExchangeId, content: &Content, route: &mut Route) {
        let properties = LazyCell::new(|| content.decoded_properties());
        let headers = LazyCell::new(|| Headers::of(&properties));
        let ask = |exchange: &Exchange, route: &mut Route| {
            let reached = |route: &Route| route.queues.len() + route.onward.len();
            let before = reached(route);
            route.steps += 1 + content.other_keys.len();
            match exchange.spec.routing() {
                ExchangeKind::Direct => text_keys(content).for_each(|key| route.follow_key(exchange, key)),
                ExchangeKind::Fanout | ExchangeKind::Delayed => route.follow(exchange.outgoing.values().copied()),
                ExchangeKind::Topic => {
                    for key in content.routing_keys() {
                        for pattern in exchange.patterns.matching(key, &mut route.steps) {
                            route.follow_key(exchange, pattern);
                        }
                    }
                }
                ExchangeKind::Headers => {
                    for binding in exchange.outgoing.keys().map(|id| &self.bindings[*id]) {
                        route.steps += binding.arguments.0.len();
                        if !route.cut_short() && headers.satisfy(&binding.arguments) {
                            route.follow([binding.destination]);
                        }
                    }
                }
                ExchangeKind::ConsistentHash => {
                    route.steps += exchange.outgoing.len();
                    let bindings: Vec<_> = exchange.outgoing.keys().map(|id| &self.bindings[*id]).collect();
                    let hash = consistent_hash::hash(&exchange.spec.arguments, &content.routing_key, &properties);
                    route.follow(consistent_hash::choose(hash, &bindings));
                }
            }
            if reached(route) == before {
                route
                    .onward
                    .extend(exchange.alternate.as_ref().and_then(|name| self.vhosts[vhost].exchanges.get(name)));
            }
        };
        let (mut next, mut asked, mut delaying, mut prompt) = (Some(first), BTreeSet::new(), Vec::new(), None);
        while let Some(id) = next.filter(|_| !route.cut_short()) {
            let exchange = &self.exchanges[id];
            if exchange.spec.kind == ExchangeKind::Delayed && prompt.is_none() && route.is_delayed(&properties) {
                delaying.push(id);
                route.unserved.push(id);
            } else {
                ask(exchange, route);
            }
            let onward = std::iter::from_fn(|| route.onward.pop()).find(|id| *id != first && asked.insert(*id));
            next = onward.or_else(|| delaying.pop().inspect(|_| _ = prompt.get_or_insert(route.queues.len())));
        }
        route.late = prompt.map(|prompt| route.queues.split_off(prompt)).unwrap_or_default();
        if !route.late.is_empty() {
            route.unserved.clear();
        }
    }
}
