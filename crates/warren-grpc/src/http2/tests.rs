use axum::body::{Body, to_bytes};
use axum::routing::post;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use tokio::sync::watch;

use super::*;
use crate::chunks::test_memory;

const LARGE_BYTES: usize = 4 << 20;

/// A client and a server, joined by a pipe. `/count` answers with the size of its request, and `/wait` does too, but
/// reads nothing until the gate is open. `/large` has a large response.
struct Pair {
    client: SendRequest<Bytes>,
    server: Arc<Server>,
    gate: watch::Sender<bool>,
}

async fn count(body: Body) -> String {
    to_bytes(body, usize::MAX).await.unwrap().len().to_string()
}

async fn read(response: ResponseFuture) -> Vec<u8> {
    let mut frames = response.await.unwrap().into_body();
    let mut bytes = Vec::new();
    while let Some(data) = frames.data().await {
        let data = data.unwrap();
        frames.flow_control().release_capacity(data.len()).ok();
        bytes.extend_from_slice(&data);
    }
    bytes
}

impl Pair {
    async fn new() -> Self {
        let (gate, opened) = watch::channel(false);
        let wait = move |body: Body| {
            let mut opened = opened.clone();
            async move {
                opened.wait_for(|open| *open).await.map(drop).unwrap();
                count(body).await
            }
        };
        let large = || async { vec![7u8; LARGE_BYTES] };
        let routes = Router::new().route("/count", post(count)).route("/wait", post(wait)).route("/large", post(large));
        let server = Server::new(routes, test_memory());
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(Link::new(server.clone(), None).serve(far));
        let handshake = h2::client::Builder::new().initial_connection_window_size(1 << 30).handshake::<_, Bytes>(near);
        let (client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self { client, server, gate }
    }

    async fn call(&mut self, path: &str) -> (ResponseFuture, SendStream<Bytes>) {
        poll_fn(|context| self.client.poll_ready(context)).await.unwrap();
        let request = Request::post(format!("http://warren{path}")).body(()).unwrap();
        self.client.send_request(request, false).unwrap()
    }

    async fn assert_another_call_is_served(&mut self) {
        let (response, mut request) = self.call("/count").await;
        request.send_data(vec![0; LARGE_BYTES].into(), true).unwrap();
        assert_eq!(read(response).await, LARGE_BYTES.to_string().as_bytes());
    }
}

#[tokio::test]
async fn a_waiting_call_takes_more_tiny_frames_than_h2_would_keep() {
    const FRAMES: usize = UNREAD_FRAME_BYTES / 200;
    let mut pair = Pair::new().await;
    let (response, mut request) = pair.call("/wait").await;
    for index in 1..=FRAMES {
        request.send_data(Bytes::from_static(b"x"), index == FRAMES).unwrap();
    }
    while pair.server.memory.usage().held_bytes < FRAMES as u64 * 9 / 10 {
        // This fails if the server has ended the connection.
        poll_fn(|context| pair.client.poll_ready(context)).await.unwrap();
        tokio::task::yield_now().await;
    }
    pair.gate.send_replace(true);
    assert_eq!(read(response).await, FRAMES.to_string().as_bytes());
}

#[tokio::test]
async fn waiting_calls_get_no_more_credit_and_hold_up_no_other_call() {
    const CALLS: u64 = 12;
    let mut pair = Pair::new().await;
    let body = Bytes::from(vec![0; LARGE_BYTES]);
    let mut responses = Vec::new();
    for _ in 0..CALLS {
        let (response, mut request) = pair.call("/wait").await;
        request.send_data(body.clone(), true).unwrap();
        responses.push(response);
    }
    pair.assert_another_call_is_served().await;
    let held_by_each = pair.server.memory.usage().held_bytes / CALLS;
    assert!((1_900_000..2_100_000).contains(&held_by_each), "{held_by_each}");
    pair.gate.send_replace(true);
    for response in responses {
        assert_eq!(read(response).await, LARGE_BYTES.to_string().as_bytes());
    }
}

#[tokio::test]
async fn an_unread_response_waits_in_the_budget_and_needs_no_shared_allowance() {
    let mut pair = Pair::new().await;
    let _used_up = pair.server.send_buffers.clone().try_acquire_many_owned(outbound::SHARED_BUFFER_BYTES as u32);
    let (response, mut request) = pair.call("/large").await;
    request.send_data(Bytes::new(), true).unwrap();
    pair.assert_another_call_is_served().await;
    assert!(pair.server.memory.usage().held_bytes >= LARGE_BYTES as u64);
    assert!(read(response).await == vec![7; LARGE_BYTES]);
}
