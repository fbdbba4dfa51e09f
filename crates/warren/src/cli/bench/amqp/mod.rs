//! The benchmark over AMQP 0-9-1.

pub mod habits;
mod wire;

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;
use tokio::time::Instant;
use warren_amqp::codec::{Method, ShortBytes};
use warren_core::Name;
use warren_core::message::{Properties, Table, Value};

use super::load::{DELAY_HEADER, KEY_HEADER, Load, Pacer, key_text};
use super::quiet::{Probe, QUIET_BODY, QUIET_KEY};
use super::socket::{CONFIRM_READ_BYTES, DELIVERY_READ_BYTES};
use super::template::Template;
use super::{CONNECTING_AT_ONCE, Driver};
use crate::cli::remote::Remote;
use wire::{Received, Wire};

/// The benchmark's driver for AMQP 0-9-1.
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
        Wire::open(load.amqp_address(index), &self.remote.user, &self.password, &self.remote.vhost).await
    }

    async fn connect_publisher(&self, load: &Load, index: usize) -> Result<Wire> {
        let mut wire = self.connect(load, index).await?;
        wire.call(&Method::ConfirmSelect { no_wait: false }).await?;
        Ok(wire)
    }

    /// A consumer starts on the node after that of its queue's publisher.
    async fn connect_consumer(&self, load: &Load, index: usize) -> Result<Wire> {
        let mut wire = self.connect(load, index + 1).await?;
        wire.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: load.options.prefetch, global: false }).await?;
        let (queue, consumer_tag) = (load.queue(index).into(), "bench".into());
        let arguments = load.options.is_stream().then(|| ("x-stream-offset", "first".into())).into_iter().collect();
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
        Ok(wire)
    }
}

impl Driver for Amqp<'_> {
    async fn set_up(&mut self, load: &Load) -> Result<Vec<(&'static str, Json)>> {
        let (options, mut wire) = (&load.options, self.connect(load, 0).await?);
        let (reserved, passive, durable, auto_delete, no_wait) = (0, false, true, false, true);
        let declare = |queue: String| {
            let arguments = load.queue_arguments();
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
            wire.send_all(load.bindings().map(bind)).await?;
        }
        let began = Instant::now();
        wire.send_all(load.idle_queues().map(declare)).await?;
        let declared = load.declaring_figure(began.elapsed());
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
            .send_all(exchange.into_iter().chain(load.queues().chain(load.idle_queues()).map(delete)))
            .await
    }

    async fn publisher(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        Ok(publish(self.connect_publisher(&load, index).await?, load, index).boxed())
    }

    async fn consumer(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        Ok(consume(self.connect_consumer(&load, index).await?, load).boxed())
    }

    async fn probe(&self, load: &Load) -> Result<impl Probe> {
        Ok(AmqpProbe {
            publisher: self.connect_publisher(load, 0).await?,
            publish: publish_method(load, 0),
            consumer: self.connect_consumer(load, 0).await?,
            unacked_up_to: None,
        })
    }
}

struct AmqpProbe {
    publisher: Wire,
    publish: Method,
    consumer: Wire,
    unacked_up_to: Option<u64>,
}

impl Probe for AmqpProbe {
    async fn receive(&mut self) -> Result<bool> {
        // What comes before the method is the rest of a large body.
        loop {
            if let Received::Method(Method::BasicDeliver { tag, .. }) = self.consumer.next().await? {
                self.unacked_up_to = Some(tag);
                return Ok(matches!(self.consumer.next().await?, Received::Body(body) if body == QUIET_BODY));
            }
        }
    }

    async fn ack_all(&mut self) -> Result<()> {
        if let Some(tag) = self.unacked_up_to.take() {
            self.consumer.send(&Method::BasicAck { tag, multiple: true });
        }
        self.consumer.flush().await
    }

    async fn publish_quiet(&mut self) -> Result<()> {
        self.publisher.send(&self.publish);
        self.publisher.send_content(&properties(0, Some(QUIET_KEY)), QUIET_BODY);
        self.publisher.flush().await?;
        loop {
            match self.publisher.next().await? {
                Received::Method(Method::BasicAck { .. }) => return Ok(()),
                Received::Method(Method::BasicNack { .. }) => bail!("the broker refused a message"),
                _ => {}
            }
        }
    }
}

fn properties(delay_ms: u16, key: Option<u32>) -> bytes::Bytes {
    let delay = (delay_ms > 0).then(|| (DELAY_HEADER, Value::I32(delay_ms.into())));
    let key = key.map(|key| (KEY_HEADER, key_text(key).as_str().into()));
    let headers = (delay.is_some() || key.is_some()).then(|| delay.into_iter().chain(key).collect());
    Properties { delivery_mode: Some(Properties::PERSISTENT), headers, ..Properties::default() }.encode()
}

fn publish_method(load: &Load, index: usize) -> Method {
    let (exchange, routing_key) = (load.exchange().unwrap_or_default().0.into(), ShortBytes(load.queue(index).into()));
    Method::BasicPublish { reserved: 0, exchange, routing_key, mandatory: false, immediate: false }
}

async fn publish(mut wire: Wire, load: Arc<Load>, index: usize) -> Result<()> {
    let method = publish_method(&load, index);
    let mut undelayed = Template::new(load.is_keyed(), |key| properties(0, key).to_vec())?;
    let mut pacer = Pacer::new(load.clone());
    while !pacer.is_done() {
        while let Some((body, delay_ms)) = pacer.take() {
            wire.send(&method);
            match delay_ms {
                0 => wire.send_content(undelayed.with_key(load.choose_key())?, &body),
                _ => wire.send_content(&properties(delay_ms, load.choose_key()), &body),
            }
        }
        wire.flush().await?;
        tokio::select! {
            read = wire.read(CONFIRM_READ_BYTES) => read?,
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
    // An ack removes nothing from a stream and only gives credit, so its readers send one for many messages.
    let acks_together = load.options.is_stream();
    loop {
        let mut unacked_up_to = None;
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
                        if acks_together {
                            unacked_up_to = Some(tag);
                        } else {
                            wire.send(&Method::BasicAck { tag, multiple: false });
                        }
                    }
                }
                Received::Method(_) => {}
            }
        }
        if let Some(tag) = unacked_up_to {
            wire.send(&Method::BasicAck { tag, multiple: true });
        }
        wire.flush().await?;
        wire.read(DELIVERY_READ_BYTES).await?;
        now_us = None;
    }
}
