//! What the ports that speak HTTP, or gRPC over it, have in common.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::serve::IncomingStream;

use crate::{Client, Listener, Socket};

impl axum::serve::Listener for Listener {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        Self::accept(self).await
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.address()
    }
}

impl Connected<IncomingStream<'_, Listener>> for Client {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().client().clone()
    }
}

/// A layer that keeps a socket from counting as idle while one of its requests is handled.
pub async fn count_request(request: Request, next: Next) -> Response {
    let extensions = request.extensions();
    let client =
        extensions.get::<Client>().or(extensions.get::<ConnectInfo<Client>>().map(|ConnectInfo(client)| client));
    let _under_way = client.map(|client| client.activity.begin_request());
    next.run(request).await
}

/// Serves until the future is dropped. Handlers can extract `ConnectInfo<Client>`.
pub async fn serve_http(listener: Listener, routes: Router) -> io::Result<()> {
    axum::serve(listener, routes.layer(from_fn(count_request)).into_make_service_with_connect_info::<Client>()).await
}
