//! The benchmark over gRPC's streams, with the Rust client.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, TryStreamExt};
use serde_json::Value as Json;
use warren_client::proto::binding::Destination;
use warren_client::proto::*;
use warren_client::{Client, Consumer, Outcome, Reader, StreamStart};

use super::Driver;
use super::load::{KEY_HEADER, Load, Pacer, key_text};
use super::quiet::{Probe, QUIET_BODY, QUIET_KEY};
use crate::cli::remote::{Remote, admin};
use crate::cli::values::pair;

/// The benchmark's driver for gRPC.
pub struct Grpc<'a> {
    pub remote: &'a Remote,
    pub password: String,
}

impl Grpc<'_> {
    fn client(&self, index: usize) -> Result<Client> {
        self.remote.client_of_node(index, &self.password)
    }
}

impl Driver for Grpc<'_> {
    async fn set_up(&mut self, load: &Load) -> Result<Vec<(&'static str, Json)>> {
        let (client, vhost) = (self.client(0)?, || self.remote.vhost.clone());
        if let Some((name, kind)) = load.exchange() {
            admin!(
                client,
                declare_exchange,
                DeclareExchangeRequest { vhost: vhost(), name: name.into(), r#type: kind.into(), ..Default::default() }
            );
        }
        for name in load.queues() {
            let arguments = [
                Some(format!("x-queue-type={}", load.options.queue_type)),
                load.is_keyed().then(|| format!("x-key-header={KEY_HEADER}")),
                load.options.key_concurrency.map(|limit| format!("x-key-concurrency={limit}")),
            ];
            let arguments = arguments.iter().flatten().map(|text| pair(text)).collect::<Result<_>>()?;
            admin!(
                client,
                declare_queue,
                DeclareQueueRequest { vhost: vhost(), name: name.clone(), arguments, ..Default::default() }
            );
            if let Some((source, _)) = load.exchange() {
                let (source, destination) = (source.into(), Some(Destination::Queue(name.clone())));
                let binding =
                    Some(Binding { vhost: vhost(), source, destination, routing_key: name, ..Default::default() });
                admin!(client, create_binding, CreateBindingRequest { binding });
            }
        }
        Ok(Vec::new())
    }

    async fn tear_down(&mut self, load: &Load) -> Result<()> {
        let (client, vhost) = (self.client(0)?, || self.remote.vhost.clone());
        for name in load.queues() {
            admin!(client, delete_queue, DeleteQueueRequest { vhost: vhost(), name, ..Default::default() });
        }
        admin!(
            client,
            delete_exchange,
            DeleteExchangeRequest { vhost: vhost(), name: load.name.clone(), ..Default::default() }
        );
        Ok(())
    }

    async fn publisher(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        Ok(publish(self.client(index)?, load, index).boxed())
    }

    /// Connects a consumer, which starts on the node after that of its queue's publisher.
    async fn consumer(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        let client = self.client(index + 1)?;
        if load.options.is_stream() {
            return Ok(read(client.read_stream(load.queue(index)).from(StreamStart::First).open().await?, load).boxed());
        }
        Ok(consume(client.consume(load.queue(index), load.options.prefetch.into()), load).boxed())
    }

    async fn probe(&self, load: &Load) -> Result<impl Probe> {
        Ok(GrpcProbe {
            publisher: self.client(0)?,
            queue: load.queue(0),
            consumer: self.client(1)?.consume(load.queue(0), load.options.prefetch.into()),
            unacked: Vec::new(),
        })
    }
}

struct GrpcProbe {
    publisher: Client,
    queue: String,
    consumer: Consumer,
    unacked: Vec<warren_client::Delivery>,
}

impl Probe for GrpcProbe {
    async fn receive(&mut self) -> Result<bool> {
        let delivery = self.consumer.try_next().await?.context("the consumer was cancelled")?;
        let is_quiet = delivery.message.body == QUIET_BODY;
        self.unacked.push(delivery);
        Ok(is_quiet)
    }

    async fn ack_all(&mut self) -> Result<()> {
        self.unacked.drain(..).for_each(warren_client::Delivery::ack);
        Ok(())
    }

    async fn publish_quiet(&mut self) -> Result<()> {
        let message = Message {
            routing_key: self.queue.clone(),
            body: QUIET_BODY.into(),
            properties: Some(properties(QUIET_KEY)),
            ..Message::default()
        };
        ensure!(self.publisher.publish(message).await? == Outcome::Routed, "the broker refused a message");
        Ok(())
    }
}

fn properties(key: u32) -> Box<Properties> {
    let key = Value { kind: Some(value::Kind::StringValue(key_text(key))) };
    Box::new(Properties { headers: [(KEY_HEADER.into(), key)].into(), ..Properties::default() })
}

async fn publish(client: Client, load: Arc<Load>, index: usize) -> Result<()> {
    let template = Message {
        exchange: load.exchange().unwrap_or_default().0.into(),
        routing_key: load.queue(index),
        ..Message::default()
    };
    let (mut pacer, mut confirms, mut confirmed) = (Pacer::new(load.clone()), VecDeque::new(), 0);
    while !pacer.is_done() {
        while let Some((body, delay_ms)) = pacer.take() {
            let delay = (delay_ms > 0).then(|| Duration::from_millis(delay_ms.into()).try_into()).transpose()?;
            let properties = load.choose_key().map(properties);
            confirms.push_back(client.send(Message { body, delay, properties, ..template.clone() }).await);
        }
        let mut outcome = tokio::select! {
            Some(outcome) = OptionFuture::from(confirms.front_mut()) => Some(outcome),
            () = pacer.wake() => None,
        };
        while let Some(next) = outcome {
            ensure!(next? == Outcome::Routed, "the broker refused a message");
            confirms.pop_front();
            confirmed += 1;
            outcome = confirms.front_mut().and_then(|confirm| confirm.now_or_never());
        }
        pacer.confirm(0..=confirmed);
    }
    Ok(())
}

/// A stream's reader has no prefetch, and nothing to ack.
async fn read(mut messages: Reader, load: Arc<Load>) -> Result<()> {
    while let Some(next) = messages.try_next().await? {
        load.delivered(&next.message.body, load.now_us());
    }
    Ok(())
}

async fn consume(mut deliveries: Consumer, load: Arc<Load>) -> Result<()> {
    while let Some(first) = deliveries.try_next().await? {
        // As over AMQP, the clock is read once for all that has come together.
        let now_us = load.now_us();
        let mut next = Some(first);
        while let Some(delivery) = next {
            load.delivered(&delivery.message.body, now_us);
            delivery.ack();
            next = deliveries.try_next().now_or_never().transpose()?.flatten();
        }
    }
    Ok(())
}
