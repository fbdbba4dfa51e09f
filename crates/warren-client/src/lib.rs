//! The Rust client of Warren. It moves to another node when one fails, and carries on where it was.
//!
//! ```no_run
//! use futures::StreamExt;
//! use warren_client::{Client, Message};
//!
//! # async fn work() -> Result<(), warren_client::Error> {
//! let client = Client::builder(["warren-0:50051", "warren-1:50051", "warren-2:50051"]).login("app", "secret").build()?;
//! client.declare_queue("jobs").await?;
//! client.publish(Message { routing_key: "jobs".into(), body: "resize 1.png".into(), ..Message::default() }).await?;
//!
//! let mut jobs = client.consume("jobs", 10);
//! while let Some(job) = jobs.next().await.transpose()? {
//!     println!("{:?}", job.message.body);
//!     job.ack();
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Delivery is at least once: a message whose confirm was lost with a node is published again. This crate must not
//! know the server.

mod confirm;
mod consumer;
mod error;
mod login;
mod mailbox;
mod nodes;
mod publish_codec;
mod publisher;
mod reader;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tonic::{Response, Status};

pub use confirm::Confirm;
pub use consumer::{Consumer, Delivery};
pub use error::Error;
pub use nodes::Node;
pub use reader::{Reader, ReaderBuilder, StreamMessage, StreamStart};
pub use tonic::Code;
pub use tonic::transport::{Certificate, ClientTlsConfig, Identity};
pub use warren_proto as proto;
pub use warren_proto::publish_result::Outcome;
pub use warren_proto::{Message, Properties, PublishResult};

use login::Credentials;
use nodes::Nodes;
use publisher::Publisher;

/// A client of a Warren cluster, which fails over between its nodes. Clones share their connections, and the order of
/// their publishes.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    publisher: Arc<OnceLock<Publisher>>,
}

/// The settings of a [`Client`].
#[must_use]
pub struct Builder {
    addresses: Vec<String>,
    credentials: Credentials,
    vhost: String,
    client_name: Option<String>,
    tls: Option<ClientTlsConfig>,
    patience: Duration,
}

impl Builder {
    /// Sets the user and the password. The default is `guest`, which works only on the broker's own machine.
    pub fn login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { credentials: Credentials::password(&user.into(), &password.into()), ..self }
    }

    /// Logs in with a token, for as long as that holds.
    pub fn token(self, token: impl AsRef<str>) -> Self {
        Self { credentials: Credentials::token(token.as_ref()), ..self }
    }

    /// Logs in with the token in a file, such as a pod's projected service-account token. The file is read again for
    /// each call, and publishers and consumers go on with a renewed token when the old one expires.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { credentials: Credentials::TokenFile(path.into()), ..self }
    }

    /// Logs in as the user whom the certificate in [`Self::tls`] names.
    pub fn certificate_login(self) -> Self {
        Self { credentials: Credentials::Certificate, ..self }
    }

    /// Sets the virtual host. The default is `/`.
    pub fn vhost(self, vhost: impl Into<String>) -> Self {
        Self { vhost: vhost.into(), ..self }
    }

    /// Sets the name by which operators see this client's publisher, consumers and readers. It may have 255 bytes.
    pub fn client_name(self, name: impl Into<String>) -> Self {
        Self { client_name: Some(name.into()), ..self }
    }

    /// Connects over TLS, with this configuration.
    pub fn tls(self, tls: ClientTlsConfig) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Sets how long to keep trying while no node serves, before a publish, a consumer or a call fails. The default is
    /// a minute.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Makes the client, which connects only when first used. This must be called within a tokio runtime.
    pub fn build(self) -> Result<Client, Error> {
        Ok(Client { nodes: Arc::new(Nodes::new(self)?), publisher: Arc::default() })
    }
}

impl Client {
    /// Starts to configure a client. Each address is the `host:port` of a node's gRPC listener, or of a load balancer
    /// in front of them.
    pub fn builder(addresses: impl IntoIterator<Item = impl Into<String>>) -> Builder {
        Builder {
            addresses: addresses.into_iter().map(Into::into).collect(),
            credentials: Credentials::password("guest", "guest"),
            vhost: "/".into(),
            client_name: None,
            tls: None,
            patience: Duration::from_secs(60),
        }
    }

    pub fn vhost(&self) -> &str {
        &self.nodes.vhost
    }

    /// Publishes a message, and waits until a majority of nodes has it on disk.
    pub async fn publish(&self, message: Message) -> Result<Outcome, Error> {
        self.send(message).await.await
    }

    /// Like [`Self::publish`], and also tells whether the message was a duplicate.
    pub async fn publish_detailed(&self, message: Message) -> Result<PublishResult, Error> {
        self.send(message).await.detailed().await
    }

    /// Queues a message for publishing, and waits only while too many are unconfirmed. Queued messages go out in
    /// batches, in order.
    ///
    /// ```no_run
    /// # async fn work(client: warren_client::Client, messages: Vec<warren_client::Message>) -> Result<(), warren_client::Error> {
    /// let mut confirms = Vec::new();
    /// for message in messages {
    ///     confirms.push(client.send(message).await);
    /// }
    /// futures::future::try_join_all(confirms).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn send(&self, message: Message) -> Confirm {
        self.publisher.get_or_init(|| Publisher::start(self.nodes.clone())).send(message).await
    }

    /// Consumes a queue, with at most `prefetch` deliveries unacked at once.
    pub fn consume(&self, queue: impl Into<String>, prefetch: u32) -> Consumer {
        let start = proto::consume_request::Start {
            vhost: self.vhost().into(),
            queue: queue.into(),
            prefetch,
            ..Default::default()
        };
        Consumer::start(self.nodes.clone(), start)
    }

    /// Starts to configure a reader of a stream.
    ///
    /// ```no_run
    /// # async fn work(client: warren_client::Client) -> Result<(), warren_client::Error> {
    /// use futures::StreamExt;
    /// use warren_client::StreamStart;
    ///
    /// let mut events = client.read_stream("events").from(StreamStart::First).position("billing").open().await?;
    /// while let Some(event) = events.next().await.transpose()? {
    ///     println!("{}: {:?}", event.offset, event.message.body);
    ///     events.store_position().await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn read_stream(&self, stream: impl Into<String>) -> ReaderBuilder {
        ReaderBuilder::new(self.clone(), stream.into())
    }

    /// Makes or moves a stream's named position. `offset` is that of the next message to read.
    pub async fn store_position(
        &self,
        stream: impl Into<String>,
        name: impl Into<String>,
        offset: u64,
    ) -> Result<(), Error> {
        let request = proto::StorePositionRequest {
            vhost: self.vhost().into(),
            stream: stream.into(),
            name: name.into(),
            offset,
        };
        self.call(request, async |node, request| node.admin().store_position(request).await).await
    }

    /// Makes a durable queue with no arguments, unless it exists.
    pub async fn declare_queue(&self, name: impl Into<String>) -> Result<proto::Queue, Error> {
        let request =
            proto::DeclareQueueRequest { vhost: self.vhost().into(), name: name.into(), ..Default::default() };
        self.call(request, async |node, request| node.admin().declare_queue(request).await).await
    }

    /// Makes any call of the API, on one node after another while they are unavailable.
    ///
    /// ```no_run
    /// # async fn work(client: warren_client::Client) -> Result<(), warren_client::Error> {
    /// use warren_client::proto::{AckRequest, PullRequest};
    ///
    /// let pull = PullRequest { queue: "jobs".into(), max_messages: 10, ..PullRequest::default() };
    /// let pulled = client.call(pull, async |node, request| node.messaging().pull(request).await).await?;
    /// let ack_ids = pulled.deliveries.into_iter().map(|delivery| delivery.ack_id).collect();
    /// client.call(AckRequest { ack_ids, ..AckRequest::default() }, async |node, request| node.messaging().ack(request).await).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn call<Q: Clone, A, F>(&self, request: Q, call: impl Fn(Node, Q) -> F) -> Result<A, Error>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let mut tries = self.nodes.tries();
        loop {
            match call(tries.node(), request.clone()).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => tries.move_on(status.into()).await?,
            }
        }
    }
}
