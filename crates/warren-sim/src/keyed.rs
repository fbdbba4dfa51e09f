//! The clients of three keyed queues. They begin once their node is on version 2.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut};
use warren_broker::CallSession;
use warren_core::browse::{Browse, Cursor};
use warren_core::command::{Publish, Request, Scope, Settle, Settlement};
use warren_core::effect::{ChannelEvent, Delivery};
use warren_core::message::{Content, Properties, Table, Value};
use warren_core::spec::PurgeScope;
use warren_core::{Error, Machine, operation};

use crate::clients::{Clients, Job, declare, open_call, publish, start_consumer};
use crate::dice::{one_in, pause_ms, pick, within};
use crate::key_ledger::{FAIR, KEY_RATE, LIMITED, LIMITED_CONCURRENCY, NOISY_KEY, ORDERED, QUEUE_RATE, Sent};

const HEADER: &str = "key";
/// Keeps a copy of each message of [`LIMITED`], which tells when the broker enqueued it.
const COPIES: &str = "copies";

pub const CONSUMERS: [Job; 4] =
    [Job::ConsumeKeyed(ORDERED), Job::ConsumeKeyed(ORDERED), Job::ConsumeKeyed(LIMITED), Job::ConsumeKeyed(FAIR)];

/// An argument that one queue has in place of the right one, so that it breaks a promise which is still checked.
#[derive(Clone, Copy)]
pub struct WrongArgument {
    pub queue: &'static str,
    pub name: &'static str,
    /// A number if it reads as one, or else text.
    pub value: &'static str,
}

fn arguments(queue: &str, wrong: Option<WrongArgument>) -> Table {
    let mut arguments: Vec<(&str, Value)> = vec![
        ("x-key-header", HEADER.into()),
        ("x-delayed-retry-type", "all".into()),
        ("x-delayed-retry-min", Value::I32(100)),
    ];
    match queue {
        ORDERED => arguments.push(("x-key-concurrency", Value::I32(1))),
        LIMITED => arguments.extend([
            ("x-key-concurrency", Value::I32(LIMITED_CONCURRENCY as i32)),
            ("x-key-rate-limit", Value::F64(KEY_RATE)),
            ("x-rate-limit", Value::F64(QUEUE_RATE)),
        ]),
        _ => {}
    }
    if let Some(WrongArgument { name, value, .. }) = wrong.filter(|wrong| wrong.queue == queue) {
        arguments.retain(|(other, _)| *other != name);
        arguments.push((name, value.parse().map_or_else(|_| value.into(), Value::I32)));
    }
    arguments.into_iter().collect()
}

/// The keys of a transaction's messages.
fn choose_keys(queue: &str) -> Vec<u64> {
    match queue {
        ORDERED => (0..8).map(|_| within(0..3)).collect(),
        // One key meets its own rate, and many meet the queue's.
        LIMITED if one_in(2) => vec![within(0..8); 10],
        LIMITED => (0..20).map(|index| index % 8).collect(),
        // A quiet key is used only once, so its message is always first in it.
        _ => [NOISY_KEY; 12].into_iter().chain([within(NOISY_KEY + 1..u64::MAX)]).collect(),
    }
}

fn message(queue: &'static str, key: u64, number: usize) -> Publish {
    let mut body = Vec::new();
    body.put_u64(number as u64);
    let mut message = publish("", queue, body.into(), true);
    let headers = Some(Table::from_iter([(HEADER, key.to_string().as_str().into())]));
    message.content.properties = Properties { headers, ..Properties::default() }.encode();
    if queue == LIMITED {
        message.content.other_keys.push(COPIES.into());
    }
    message
}

fn number_of(content: &Content) -> usize {
    content.body.clone().get_u64() as usize
}

/// By the number of the message.
fn enqueue_times_ms(machine: &Machine, vhost: &str) -> Result<BTreeMap<usize, u64>, Error> {
    let mut times_ms = BTreeMap::new();
    let mut next = Some(Cursor::default());
    while let Some(from) = next {
        let page = machine.browse(&Browse { from, ..Browse::new(vhost, COPIES) })?;
        times_ms.extend(page.messages.iter().map(|copy| (number_of(&copy.content), copy.enqueued_at_ms)));
        next = page.next;
    }
    Ok(times_ms)
}

impl Clients {
    async fn declare_keyed(&self, client: &mut CallSession, queue: &str) -> Result<(), Error> {
        declare(client, queue, true, arguments(queue, self.wrong_argument)).await
    }

    /// Sends one transaction at a time, and never sends one again.
    pub async fn publish_keyed(&self, mut client: CallSession) -> Result<(), Error> {
        declare(&mut client, COPIES, true, Table::default()).await?;
        for queue in [ORDERED, LIMITED, FAIR] {
            self.declare_keyed(&mut client, queue).await?;
        }
        while !self.is_draining() {
            let queue = pick(&[ORDERED, LIMITED, FAIR]);
            let transaction = self.keyed.lock().begin_transaction();
            let note_and_compose = |key| message(queue, key, self.keyed.lock().sent(Sent { queue, key, transaction }));
            let publishes = choose_keys(queue).into_iter().map(note_and_compose).collect();
            client.request(Request::Commit { publishes, settles: Vec::new() })?;
            while !matches!(client.next().await?, ChannelEvent::Replied(_)) {}
            self.keyed.lock().confirmed(transaction);
            pause_ms(0..2000).await;
        }
        Ok(())
    }

    /// Reads the copies into the ledger, and purges them. The cluster must be calm, and the publisher done.
    pub async fn collect_enqueue_times(&self) -> Result<(), String> {
        if self.keyed.lock().is_empty() {
            return Ok(());
        }
        let vhost = self.vhost;
        let times_ms = self.cluster.query_vhost(vhost, move |machine| enqueue_times_ms(machine, vhost)).await?;
        self.keyed.lock().enqueued_at_ms = times_ms.map_err(|error| error.to_string())?;
        let (broker, _) = self.cluster.broker(pick(&self.cluster.ids())).ok_or("a node is down")?;
        let purge = operation::purge_queue(COPIES.into(), PurgeScope::ReadyAndDelayed);
        let purged = async { open_call(&broker, vhost).await?.call(purge).await };
        purged.await.map(drop).map_err(|error| error.to_string())
    }

    pub async fn consume_keyed(&self, mut client: CallSession, queue: &'static str) -> Result<(), Error> {
        self.declare_keyed(&mut client, queue).await?;
        // With a prefetch of 1, each delivery was chosen after the settlement of the one before it.
        start_consumer(&mut client, queue, if queue == FAIR { 1 } else { pick(&[0, 5, 20]) }).await?;
        let mut held = VecDeque::new();
        let mut last_settled_at = 0;
        let mut noisy_chosen_after = Vec::new();
        loop {
            tokio::select! {
                biased;
                event = client.next() => {
                    let ChannelEvent::Delivered { delivery, .. } = event? else { continue };
                    client.session.refill(delivery.cost);
                    let number = number_of(&delivery.content);
                    let mut ledger = self.keyed.lock();
                    match ledger.delivered(number, &delivery) {
                        Sent { queue: FAIR, key: NOISY_KEY, .. } => noisy_chosen_after.push(last_settled_at),
                        // One that has come back may have been with another consumer meanwhile.
                        Sent { queue: FAIR, .. } if delivery.returns == 0 => ledger.came_behind(number, &noisy_chosen_after),
                        _ => {}
                    }
                    held.push_back(delivery);
                }
                () = pause_ms(0..100), if !held.is_empty() => {
                    if !self.is_draining() && one_in(100) {
                        return Ok(());
                    }
                    for delivery in held.drain(..within(1..held.len() as u64 + 1) as usize) {
                        let settlement = match within(0..10) {
                            0 | 1 if !self.is_draining() => Settlement::Nack { requeue: true },
                            2 => Settlement::Reject { requeue: false },
                            _ => Settlement::Ack,
                        };
                        let is_final = !matches!(settlement, Settlement::Nack { .. });
                        last_settled_at = self.keyed.lock().settled(number_of(&delivery.content), delivery.returns, is_final);
                        let Delivery { tag, message, .. } = delivery;
                        client.request(Request::Settle(Settle { settlement, scope: Scope::From(tag), tag, message: Some(message) }))?;
                    }
                }
            }
        }
    }
}
