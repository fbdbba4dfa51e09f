//! A queue with every extension at once: deduplication, delays, backoff, ack timeouts, changes and redrives.
//!
//! Its publisher sends again all that is unconfirmed. Whatever happens, each message must be acked exactly once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use warren_broker::CallSession;
use warren_core::command::{Publish, QueueChange, Redrive, Request, Scope, Settle, Settlement};
use warren_core::effect::ChannelEvent;
use warren_core::message::{Properties, Table, Value};
use warren_core::traffic::Flow;
use warren_core::view::QueueView;
use warren_core::{Error, limits, operation};

use crate::clients::{Clients, declare, publish, start_consumer};
use crate::dice::{one_in, pause_ms, pick, within};

pub const ONCE: &str = "once";
/// Takes its dead letters, until they are redriven.
const PARKED: &str = "parked";

#[derive(Default)]
pub struct OnceLedger {
    /// By message id: its delay, and the earliest time at which it may be delivered.
    sent: Vec<(u64, Instant)>,
    unconfirmed: BTreeSet<usize>,
    deliveries: BTreeMap<usize, u32>,
}

impl OnceLedger {
    pub fn is_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// To be called once every queue is empty.
    pub fn audit(&self, queue: Option<QueueView>) -> Result<(), String> {
        let acked = queue.map_or(0, |queue| queue.traffic[Flow::Acked]) as usize;
        match (self.sent.len(), self.deliveries.len()) {
            (sent, delivered) if sent == delivered && sent == acked => Ok(()),
            (sent, delivered) => Err(format!("of {sent} deduplicated messages, {delivered} came, in {acked} copies")),
        }
    }
}

pub async fn declare_queues(client: &mut CallSession) -> Result<(), Error> {
    let arguments = [
        ("x-deduplication-window", Value::U64(limits::DEDUPLICATION_WINDOW_MS)),
        ("x-delayed-retry-type", "all".into()),
        ("x-delayed-retry-min", Value::I32(20)),
        ("x-consumer-timeout", Value::I32(1500)),
        ("x-delivery-limit", Value::I32(3)),
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", PARKED.into()),
    ];
    declare(client, PARKED, true, Table::default()).await?;
    declare(client, ONCE, true, arguments.into_iter().collect()).await
}

fn message(id: usize, delay_ms: u64) -> Request {
    let mut message = Publish { delay_ms, ..publish("", ONCE, id.to_string().into(), true) };
    message.content.properties =
        Properties { message_id: Some(id.to_string().into()), ..Properties::default() }.encode();
    Request::Publish(message)
}

impl Clients {
    pub async fn publish_once(&self, mut client: CallSession) -> Result<(), Error> {
        let mut awaited: VecDeque<_> = self.once.lock().unconfirmed.iter().copied().collect();
        awaited.iter().try_for_each(|id| client.request(message(*id, self.once.lock().sent[*id].0)))?;
        while !(self.is_draining() && awaited.is_empty()) {
            tokio::select! {
                biased;
                event = client.next() => if let ChannelEvent::Published { count, .. } = event? {
                    awaited.drain(..count as usize).for_each(|id| _ = self.once.lock().unconfirmed.remove(&id));
                },
                () = pause_ms(0..200), if awaited.len() < 10 && !self.is_draining() => {
                    let (mut ledger, delay_ms) = (self.once.lock(), pick(&[0, 0, 50, 3000]));
                    let id = ledger.sent.len();
                    ledger.sent.push((delay_ms, Instant::now() + Duration::from_millis(delay_ms)));
                    ledger.unconfirmed.insert(id);
                    awaited.push_back(id);
                    client.request(message(id, delay_ms))?;
                }
            }
        }
        Ok(())
    }

    pub async fn consume_once(&self, mut client: CallSession) -> Result<(), Error> {
        start_consumer(&mut client, ONCE, 5).await?;
        loop {
            let ChannelEvent::Delivered { delivery, .. } = client.next().await? else { continue };
            client.session.refill(delivery.cost);
            let id: usize = String::from_utf8_lossy(&delivery.content.body).parse().expect("the body is the id");
            *self.once.lock().deliveries.entry(id).or_default() += 1;
            // In a storm, clocks jump.
            if self.gentle && Instant::now() < self.once.lock().sent[id].1 {
                self.ledger.lock().break_promise(format!("the delayed message {id} came early"));
            }
            let settlement = match within(0..8) {
                0 if !self.is_draining() => continue,
                1 | 2 if !self.is_draining() => Settlement::Nack { requeue: one_in(2) },
                _ => Settlement::Ack,
            };
            let (tag, message) = (delivery.tag, Some(delivery.message));
            client.request(Request::Settle(Settle { settlement, scope: Scope::From(tag), tag, message }))?;
        }
    }

    /// Changes the queue, moves its dead letters back, and gets in the way of the consumers.
    pub async fn operate(&self, mut client: CallSession) -> Result<(), Error> {
        pause_ms(0..1500).await;
        let arguments = Table::from_iter([("x-delayed-retry-min", Value::I32(pick(&[0, 20, 200])))]);
        client.call(operation::change_queue(QueueChange { queue: ONCE.into(), durable: None, arguments })).await?;
        let mut redrive = Redrive { queue: PARKED.into(), destination: None, chosen: Vec::new(), resume: None };
        while let Some(resume) = client.call(operation::redrive(redrive.clone())).await?.resume {
            redrive.resume = Some(resume);
        }
        self.disturb_consumers(&mut client).await
    }
}
