//! The benchmark over AMQP.

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;
use tokio::time::Instant;
use warren_amqp::codec::{Method, ShortBytes};
use warren_core::Name;
use warren_core::message::{Properties, Table, Value};

use super::load::{Load, Pacer};
use super::wire::{Received, Wire};
use super::{Driver, per_second};
use crate::cli::remote::Remote;

const READ_BYTES: usize = 512 << 10;
const CONNECTING_AT_ONCE: usize = 64;

/// The benchmark's driver for AMQP.
pub struct Amqp<'a> {
    remote: &'a Remote,
    password: String,
    idle: Vec<Wire>,
}

impl<'a> Amqp<'a> {
    pub fn new(remote: &'a Remote, password: String) -> Self {
        Self { remote, password, idle: Vec::new() }
    }

    async fn connect(&self, load: &Load, index: usize) -> Result<Wire> {
        let addresses = &load.options.amqp;
        Wire::open(&addresses[index % addresses.len()], &self.remote.user, &self.password, &self.remote.vhost).await
    }
}

fn idle_queues(load: &Load) -> impl Iterator<Item = String> {
    (0..load.options.idle_queues).map(|index| format!("{}.idle.{index}", load.name))
}

impl Driver for Amqp<'_> {
    async fn set_up(&mut self, load: &Load) -> Result<Vec<(&'static str, Json)>> {
        let (options, mut wire) = (&load.options, self.connect(load, 0).await?);
        let (reserved, passive, durable, auto_delete, no_wait) = (0, false, true, false, true);
        let declare = |queue: String| {
            let arguments = Table::from_iter([("x-queue-type", options.queue_type.as_str().into())]);
            Method::QueueDeclare {
                reserved,
                queue: queue.into(),
                passive,
                durable,
                exclusive: false,
                auto_delete,
                no_wait,
                arguments,
            }
        };
        wire.send_all(load.queues().map(declare)).await?;
        if let Some((exchange, kind)) = load.exchange().map(|(name, kind)| (Name::from(name), kind.into())) {
            let arguments = Table::default();
            let bind = |(queue, key): (String, String)| Method::QueueBind {
                reserved,
                queue: queue.into(),
                exchange: exchange.clone(),
                key: key.into(),
                no_wait,
                arguments: Table::default(),
            };
            wire.send(&Method::ExchangeDeclare {
                reserved,
                exchange: exchange.clone(),
                kind,
                passive,
                durable,
                auto_delete,
                internal: false,
                no_wait,
                arguments,
            });
            // Near misses, with wildcards, so that matching cannot rule them out at the first word.
            let idle =
                (0..options.idle_bindings).map(|index| (load.queue(0), format!("{}.*.idle{index}.#", load.name)));
            wire.send_all(load.queues().map(|queue| (queue.clone(), queue)).chain(idle).map(bind)).await?;
        }
        let began = Instant::now();
        wire.send_all(idle_queues(load).map(declare)).await?;
        let declared = (options.idle_queues > 0)
            .then(|| ("declared_per_s", per_second(options.idle_queues.into(), began.elapsed())));
        let connecting = stream::iter(0..options.idle_connections as usize).map(|index| self.connect(load, index));
        self.idle = connecting.buffer_unordered(CONNECTING_AT_ONCE).try_collect().await?;
        Ok(Vec::from_iter(declared))
    }

    async fn tear_down(&mut self, load: &Load) -> Result<()> {
        let (reserved, if_unused, no_wait) = (0, false, true);
        let exchange = load.exchange().map(|(name, _)| Method::ExchangeDelete {
            reserved,
            exchange: name.into(),
            if_unused,
            no_wait,
        });
        let delete =
            |queue: String| Method::QueueDelete { reserved, queue: queue.into(), if_unused, if_empty: false, no_wait };
        self.connect(load, 0)
            .await?
            .send_all(exchange.into_iter().chain(load.queues().chain(idle_queues(load)).map(delete)))
            .await
    }

    async fn publisher(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        let mut wire = self.connect(&load, index).await?;
        wire.call(&Method::ConfirmSelect { no_wait: false }).await?;
        Ok(publish(wire, load, index).boxed())
    }

    /// Connects a consumer, which starts on the node after that of its queue's publisher.
    async fn consumer(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        let mut wire = self.connect(&load, index + 1).await?;
        wire.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: load.options.prefetch, global: false }).await?;
        let (queue, consumer_tag, arguments) = (load.queue(index).into(), "bench".into(), Table::default());
        wire.call(&Method::BasicConsume {
            reserved: 0,
            queue,
            consumer_tag,
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments,
        })
        .await?;
        Ok(consume(wire, load).boxed())
    }
}

fn properties(delay_ms: u16) -> bytes::Bytes {
    let headers = (delay_ms > 0).then(|| Table::from_iter([("x-deliver-after", Value::I32(delay_ms.into()))]));
    Properties { delivery_mode: Some(Properties::PERSISTENT), headers, ..Properties::default() }.encode()
}

async fn publish(mut wire: Wire, load: Arc<Load>, index: usize) -> Result<()> {
    let (exchange, routing_key) = (load.exchange().unwrap_or_default().0.into(), ShortBytes(load.queue(index).into()));
    let method = Method::BasicPublish { reserved: 0, exchange, routing_key, mandatory: false, immediate: false };
    let (mut pacer, undelayed) = (Pacer::new(load), properties(0));
    while !pacer.is_done() {
        while let Some((body, delay_ms)) = pacer.take() {
            wire.send(&method);
            wire.send_content(&if delay_ms == 0 { undelayed.clone() } else { properties(delay_ms) }, &body);
        }
        wire.flush().await?;
        tokio::select! {
            read = wire.read(READ_BYTES / 64) => read?,
            () = pacer.wake() => {}
        }
        while let Some(received) = wire.take()? {
            match received {
                Received::Method(Method::BasicAck { tag, multiple }) => {
                    pacer.confirm(if multiple { 0 } else { tag }..=tag)
                }
                Received::Method(Method::BasicNack { .. }) => bail!("the broker refused a message"),
                _ => {}
            }
        }
    }
    Ok(())
}

async fn consume(mut wire: Wire, load: Arc<Load>) -> Result<()> {
    let (mut tag, mut start, mut missing_bytes, mut now_us) = (0, None, 0, None);
    loop {
        while let Some(received) = wire.take()? {
            match received {
                Received::Method(Method::BasicDeliver { tag: next, .. }) => {
                    (tag, missing_bytes) = (next, load.options.size as usize)
                }
                Received::Body(part) => {
                    missing_bytes = missing_bytes.saturating_sub(part.len());
                    start.get_or_insert(part);
                    if let Some(start) = start.take_if(|_| missing_bytes == 0) {
                        load.delivered(&start, *now_us.get_or_insert_with(|| load.now_us()));
                        wire.send(&Method::BasicAck { tag, multiple: false });
                    }
                }
                Received::Method(_) => {}
            }
        }
        wire.flush().await?;
        wire.read(READ_BYTES).await?;
        now_us = None;
    }
}
