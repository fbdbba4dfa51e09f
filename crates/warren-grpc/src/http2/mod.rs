//! The HTTP/2 server, on the `h2` crate.
//!
//! tonic's own server gives a client credit for each frame as it is read. A call that has to wait could then only
//! leave its frames in `h2`, where they are outside the memory budget, use up the connection's window, and end the
//! connection if they are many. Here frames are always read, and the credit is what waits.

mod authority;
mod inbound;
mod outbound;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use bytes::Bytes;
use h2::server::{Builder, Connection, SendResponse};
use h2::{Ping, PingPong, RecvStream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};
use tower::ServiceExt;
use warren_broker::identity::TOKEN_BYTES;
use warren_broker::memory::Memory;
use warren_net::{Client, Listener};

const CALLS_PER_CONNECTION: u32 = 1024;
/// How far a client may send ahead on one call. It is just under 2 MiB, so that the sum fits in a window.
const CALL_WINDOW_BYTES: u32 = 2_000_000;
/// It covers every call's window, so that calls which wait never hold up the others.
const CONNECTION_WINDOW_BYTES: u32 = CALLS_PER_CONNECTION * CALL_WINDOW_BYTES;
/// The connection's window until one of its calls has logged in.
const STRANGER_WINDOW_BYTES: u32 = 1 << 20;
/// Each connection has a read buffer that can grow to a frame's size.
const FRAME_BYTES: u32 = 128 << 10;
/// The longest token fits, beside the other headers.
const HEADER_BYTES: u32 = (8 << 10) + TOKEN_BYTES as u32;
/// `h2` counts each small unread frame as up to 256 bytes, and ends a connection that passes this. Frames are unread
/// only until their call's task has its next turn.
const UNREAD_FRAME_BYTES: usize = 128 << 20;
/// A consumer whose host has vanished gets its deliveries requeued within twice this.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// What all connections share.
struct Server {
    routes: Router,
    memory: Arc<Memory>,
    send_buffers: Arc<Semaphore>,
}

/// What the calls of one connection share.
struct Link {
    server: Arc<Server>,
    /// When the client last began a call or sent data.
    heard_at: Mutex<Instant>,
    /// `None` where there is no socket, as in tests.
    client: Option<Client>,
}

impl Server {
    fn new(routes: Router, memory: Arc<Memory>) -> Arc<Self> {
        Arc::new(Self { routes, memory, send_buffers: Arc::new(Semaphore::new(outbound::SHARED_BUFFER_BYTES)) })
    }
}

/// Accepts connections, and serves each in a task of its own.
pub(crate) async fn serve(mut listener: Listener, routes: Router, memory: Arc<Memory>) -> Infallible {
    let server = Server::new(routes, memory);
    loop {
        let (socket, peer) = listener.accept().await;
        let link = Link::new(server.clone(), Some(socket.client().clone()));
        tokio::spawn(async move {
            if let Err(error) = link.serve(socket).await {
                tracing::debug!(%peer, %error, "a gRPC connection failed");
            }
        });
    }
}

impl Link {
    fn new(server: Arc<Server>, client: Option<Client>) -> Arc<Self> {
        Arc::new(Self { server, heard_at: Mutex::new(Instant::now()), client })
    }

    fn mark_heard(&self) {
        *self.heard_at.lock() = Instant::now();
    }

    async fn serve<S: AsyncRead + AsyncWrite + Unpin>(self: Arc<Self>, socket: S) -> Result<(), h2::Error> {
        let handshake = Builder::new()
            .max_concurrent_streams(CALLS_PER_CONNECTION)
            .initial_window_size(CALL_WINDOW_BYTES)
            .initial_connection_window_size(STRANGER_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_header_list_size(HEADER_BYTES)
            .data_frame_budget(UNREAD_FRAME_BYTES)
            .max_send_buffer_size(outbound::CALL_BUFFER_BYTES)
            .handshake::<_, Bytes>(authority::AnyAuthority::new(socket));
        let mut connection = handshake.await?;
        let pings = connection.ping_pong().expect("it is taken once");
        tokio::select! {
            biased;
            ended = self.accept_calls(connection) => ended,
            () = self.wait_until_silent(pings) => Ok(()),
        }
    }

    /// Reads and writes the socket, and starts a task for each call.
    async fn accept_calls<S: AsyncRead + AsyncWrite + Unpin>(
        self: &Arc<Self>,
        mut connection: Connection<S, Bytes>,
    ) -> Result<(), h2::Error> {
        let memory = &self.server.memory;
        let mut room = pin!(memory.room());
        let mut is_stranger = true;
        loop {
            let accepted = poll_fn(|context| {
                // Clients may send faster than the disk takes what is over the budget.
                ready!(room.as_mut().poll(context));
                room.set(memory.room());
                if is_stranger && self.client.as_ref().is_none_or(|client| client.activity.is_logged_in()) {
                    is_stranger = false;
                    connection.set_target_window_size(CONNECTION_WINDOW_BYTES);
                }
                connection.poll_accept(context)
            });
            let Some((request, respond)) = accepted.await.transpose()? else { return Ok(()) };
            self.mark_heard();
            tokio::spawn(self.clone().serve_call(request, respond));
        }
    }

    /// Pings a quiet client, and returns if it does not answer.
    async fn wait_until_silent(&self, mut pings: PingPong) {
        loop {
            let due = *self.heard_at.lock() + KEEPALIVE;
            if Instant::now() < due {
                sleep_until(due).await;
            } else if let Ok(Ok(_)) = timeout(KEEPALIVE, pings.ping(Ping::opaque())).await {
                self.mark_heard();
            } else {
                return;
            }
        }
    }

    /// Serves one call, until its response is sent or its client has gone.
    async fn serve_call(self: Arc<Self>, request: Request<RecvStream>, mut respond: SendResponse<Bytes>) {
        let (mut head, mut frames) = request.into_parts();
        if let Some(client) = &self.client {
            head.extensions.insert(client.clone());
        }
        let inbox = inbound::Inbox::new(&self.server.memory);
        let request = Request::from_parts(head, inbox.body(frames.flow_control().clone()));
        let server = &self.server;
        let answer = async move {
            let Ok(response) = tokio::select! {
                biased;
                response = server.routes.clone().oneshot(request) => response,
                _ = poll_fn(|context| respond.poll_reset(context)) => return,
            };
            if let Err(error) = outbound::send(server, respond, response).await {
                tracing::debug!(%error, "a gRPC response was cut short");
            }
        };
        tokio::select! {
            biased;
            never = inbox.receive(frames, &self) => match never {},
            () = answer => {}
        }
    }
}
