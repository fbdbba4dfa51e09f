//! The nodes that a client knows, and moving from one to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::Stream;
use tokio::time::{Instant, sleep};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use warren_proto::admin_client::AdminClient;
use warren_proto::cluster_client::ClusterClient;
use warren_proto::definitions_client::DefinitionsClient;
use warren_proto::diagnostics_client::DiagnosticsClient;
use warren_proto::links_client::LinksClient;
use warren_proto::messaging_client::MessagingClient;
use warren_proto::{PublishRequest, PublishResponse};

use crate::login::{Credentials, Login};
use crate::publish_codec::PublishCodec;
use crate::{Builder, Error};

/// The keepalive interval. A node that is frozen or cut off is left within twice this.
const KEEPALIVE: Duration = Duration::from_secs(3);
/// A try that has lasted this long has worked, though its stream was quiet. It is longer than a try takes to fail.
const SETTLED: Duration = Duration::from_secs(10);
/// The pause between two rounds of all the nodes.
const PAUSE: Duration = Duration::from_millis(100);
/// The limit on a response's size. It is above the largest message that a broker can be set to take.
const RESPONSE_BYTES: usize = 128 << 20;
/// The largest window that HTTP/2 has. Each call's own window bounds the memory, and with a small one for the whole
/// connection, a few readers whose messages are not taken would stop every other call.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

/// One node's services, with the login on every call.
#[derive(Clone)]
pub struct Node(InterceptedService<Channel, Login>);

impl Node {
    pub fn messaging(self) -> MessagingClient<InterceptedService<Channel, Login>> {
        MessagingClient::new(self.0).max_decoding_message_size(RESPONSE_BYTES)
    }

    pub fn admin(self) -> AdminClient<InterceptedService<Channel, Login>> {
        AdminClient::new(self.0).max_decoding_message_size(RESPONSE_BYTES)
    }

    pub fn cluster(self) -> ClusterClient<InterceptedService<Channel, Login>> {
        ClusterClient::new(self.0).max_decoding_message_size(RESPONSE_BYTES)
    }

    pub fn definitions(self) -> DefinitionsClient<InterceptedService<Channel, Login>> {
        DefinitionsClient::new(self.0).max_decoding_message_size(RESPONSE_BYTES)
    }

    pub fn diagnostics(self) -> DiagnosticsClient<InterceptedService<Channel, Login>> {
        DiagnosticsClient::new(self.0).max_decoding_message_size(RESPONSE_BYTES)
    }

    pub fn links(self) -> LinksClient<InterceptedService<Channel, Login>> {
        LinksClient::new(self.0).max_decoding_message_size(RESPONSE_BYTES)
    }

    /// Calls `PublishStream` with requests that the caller keeps.
    pub(crate) async fn publish_stream(
        self,
        requests: impl Stream<Item = Arc<PublishRequest>> + Send + 'static,
    ) -> Result<Streaming<PublishResponse>, Status> {
        let mut grpc = Grpc::new(self.0).max_decoding_message_size(RESPONSE_BYTES);
        grpc.ready().await.map_err(|error| Status::unknown(format!("Service was not ready: {error}")))?;
        let path = PathAndQuery::from_static("/warren.v1.Messaging/PublishStream");
        Ok(grpc.streaming(Request::new(requests), path, PublishCodec).await?.into_inner())
    }
}

/// The nodes that a client may call, and which of them it uses now.
pub(crate) struct Nodes {
    pub vhost: String,
    all: Vec<Node>,
    addresses: Vec<String>,
    /// Where the next call starts.
    current: AtomicUsize,
    patience: Duration,
    credentials: Credentials,
}

impl Nodes {
    pub fn new(builder: Builder) -> Result<Self, Error> {
        let Builder { addresses, credentials, vhost, client_name, tls, patience } = builder;
        let login = Login::new(credentials.clone(), client_name)?;
        let node = |address: &String| {
            let endpoint = match &tls {
                Some(tls) => Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls.clone())?,
                None => Endpoint::from_shared(format!("http://{address}"))?,
            };
            let endpoint = endpoint
                .max_frame_size(1 << 20)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .connect_timeout(KEEPALIVE)
                .http2_keep_alive_interval(KEEPALIVE)
                .keep_alive_timeout(KEEPALIVE);
            Ok(Node(InterceptedService::new(endpoint.connect_lazy(), login.clone())))
        };
        let unusable = |address, error: tonic::transport::Error| {
            Error::new(Code::InvalidArgument, format!("cannot use {address:?}: {error:?}"))
        };
        let all: Vec<_> = addresses
            .iter()
            .map(|address| node(address).map_err(|error| unusable(address, error)))
            .collect::<Result<_, _>>()?;
        if all.is_empty() {
            return Err(Error::new(Code::InvalidArgument, "a client needs at least one address"));
        }
        Ok(Self { vhost, all, addresses, current: AtomicUsize::new(0), patience, credentials })
    }

    /// What the token's file holds now, if there is one.
    fn token_in_file(&self) -> Option<AsciiMetadataValue> {
        matches!(self.credentials, Credentials::TokenFile(_)).then(|| self.credentials.header().ok()?).flatten()
    }

    pub fn tries(&self) -> Tries<'_> {
        Tries {
            nodes: self,
            index: self.current.load(Ordering::Relaxed),
            failing: None,
            began: Instant::now(),
            token: self.token_in_file(),
        }
    }
}

/// The retry state of one operation, which tries one node after another.
pub(crate) struct Tries<'a> {
    nodes: &'a Nodes,
    index: usize,
    /// When tries began to fail, and how many have.
    failing: Option<(Instant, usize)>,
    /// When the present try began.
    began: Instant,
    /// What the token's file held then.
    token: Option<AsciiMetadataValue>,
}

impl Tries<'_> {
    pub fn node(&self) -> Node {
        self.nodes.all[self.index].clone()
    }

    /// Records that the node has answered, so that the time allowed for retries starts over.
    pub fn succeed(&mut self) {
        self.failing = None;
    }

    /// Goes on to the next node, or gives the error back if that is of no use. Every node is tried at least once.
    pub async fn move_on(&mut self, error: Error) -> Result<(), Error> {
        if self.began.elapsed() > SETTLED {
            self.succeed();
        }
        self.began = Instant::now();
        // A stream ends with the token that it began with, and goes on with the next.
        let earlier_token = std::mem::replace(&mut self.token, self.nodes.token_in_file());
        if error.code() == Code::Unauthenticated && self.token != earlier_token {
            return Ok(());
        }
        let (since, failures) = self.failing.get_or_insert((Instant::now(), 0));
        *failures += 1;
        let (nodes, round_ended) = (self.nodes, *failures % self.nodes.all.len() == 0);
        if !error.is_transient() || round_ended && since.elapsed() >= nodes.patience {
            self.failing = None;
            let tried = nodes.addresses.join(", ");
            return Err(if error.is_transient() {
                Error::new(error.code(), format!("{error} (tried {tried})"))
            } else {
                error
            });
        }
        self.index = (self.index + 1) % nodes.all.len();
        nodes.current.store(self.index, Ordering::Relaxed);
        if round_ended {
            sleep(PAUSE).await;
        }
        Ok(())
    }
}
