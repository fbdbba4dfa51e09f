//! The benchmark over gRPC's streams, with the Rust client.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, TryStreamExt};
use serde_json::Value as Json;
use warren_client::proto::binding::Destination;
use warren_client::proto::*;
use warren_client::{Client, Consumer, Outcome};

use super::Driver;
use super::load::{Load, Pacer};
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
            let arguments = [pair(&format!("x-queue-type={}", load.options.queue_type))?].into();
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
            DeleteExchangeRequest { vhost: vhost(), name: load.name.clone(), if_unused: false }
        );
        Ok(())
    }

    async fn publisher(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        Ok(publish(self.client(index)?, load, index).boxed())
    }

    /// Connects a consumer, which starts on the node after that of its queue's publisher.
    async fn consumer(&self, load: Arc<Load>, index: usize) -> Result<BoxFuture<'static, Result<()>>> {
        Ok(consume(self.client(index + 1)?.consume(load.queue(index), load.options.prefetch.into()), load).boxed())
    }
}

async fn publish(client: Client, load: Arc<Load>, index: usize) -> Result<()> {
    let template = Message {
        exchange: load.exchange().unwrap_or_default().0.into(),
        routing_key: load.queue(index),
        ..Message::default()
    };
    let (mut pacer, mut confirms, mut confirmed) = (Pacer::new(load), VecDeque::new(), 0);
    while !pacer.is_done() {
        while let Some((body, delay_ms)) = pacer.take() {
            let delay = (delay_ms > 0).then(|| Duration::from_millis(delay_ms.into()).try_into()).transpose()?;
            confirms.push_back(client.send(Message { body, delay, ..template.clone() }).await);
        }
        let mut outcome = tokio::select! {
            Some(outcome) = OptionFuture::from(confirms.front_mut()) => Some(outcome),
            () = pacer.wake() => None,
        };
        while let Some(next) = outcome {
            ensure!(next? == Outcome::Routed, "the broker refused a message");
            confirms.pop_front();
            confirmed += 1;
            outcome = confirms.front_mut().and_then(|confirm| tokio::task::unconstrained(confirm).now_or_never());
        }
        pacer.confirm(0..=confirmed);
    }
    Ok(())
}

async fn consume(mut deliveries: Consumer, load: Arc<Load>) -> Result<()> {
    while let Some(delivery) = deliveries.try_next().await? {
        load.delivered(&delivery.message.body, load.now_us());
        delivery.ack();
    }
    Ok(())
}
