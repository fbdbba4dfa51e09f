//! A call's response. `h2` gets only what the client's window has room for, and the rest waits in the memory budget.
//!
//! What `h2` has got stays in memory while the socket is full. Each call may have a little of that, and more while an
//! allowance that all calls share lasts. So a client that stops reading takes speed from the others at worst.

use std::future::poll_fn;
use std::sync::Arc;

use axum::BoxError;
use axum::response::Response;
use bytes::Bytes;
use h2::SendStream;
use h2::server::SendResponse;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Server;
use crate::chunks::Chunks;

/// The most that one call has in `h2`.
pub(super) const CALL_BUFFER_BYTES: usize = 512 << 10;
/// The allowance that the calls of a node share.
pub(super) const SHARED_BUFFER_BYTES: usize = 16 << 20;
/// What a call may have in `h2` when the shared allowance is used up.
const OWN_BUFFER_BYTES: usize = 16 << 10;
/// What `h2` keeps for a piece, beside its bytes.
const PIECE_OVERHEAD_BYTES: usize = 256;

const GONE: &str = "the client has ended the call";

/// Bytes in `h2`, which count against an allowance until they are written.
struct Piece {
    bytes: Bytes,
    _allowance: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Writer<'a> {
    server: &'a Server,
    stream: SendStream<Bytes>,
    own_buffer: Arc<Semaphore>,
}

/// Sends a response. After an error, dropping the stream resets it.
pub(super) async fn send(
    server: &Server,
    mut respond: SendResponse<Bytes>,
    response: Response,
) -> Result<(), BoxError> {
    let (head, mut body) = response.into_parts();
    let is_empty = body.is_end_stream();
    let stream = respond.send_response(Response::from_parts(head, ()), is_empty)?;
    if is_empty {
        return Ok(());
    }
    let own_buffer = Arc::new(Semaphore::new(OWN_BUFFER_BYTES + PIECE_OVERHEAD_BYTES));
    let mut writer = Writer { server, stream, own_buffer };
    loop {
        let frame = tokio::select! {
            biased;
            _ = poll_fn(|context| writer.stream.poll_reset(context)) => return Err(GONE.into()),
            frame = body.frame() => frame.transpose()?,
        };
        let Some(frame) = frame else { return Ok(writer.stream.send_data(Bytes::new(), true)?) };
        match frame.into_data() {
            Ok(data) => writer.send(data).await?,
            Err(frame) => return Ok(writer.stream.send_trailers(frame.into_trailers().unwrap_or_default())?),
        }
    }
}

impl Writer<'_> {
    async fn send(&mut self, data: Bytes) -> Result<(), BoxError> {
        self.stream.reserve_capacity(data.len());
        if self.stream.capacity() >= data.len()
            && let Some(allowance) = self.shared_allowance(data.len())
        {
            return self.write(data, allowance);
        }
        let mut rest = Chunks::new(&self.server.memory);
        rest.push(data);
        while !rest.is_empty() {
            let mut len = self.wait_for_window(rest.len()).await?;
            let allowance = if let Some(shared) = self.shared_allowance(len) {
                shared
            } else {
                len = len.min(OWN_BUFFER_BYTES);
                self.own_buffer.clone().acquire_many_owned((len + PIECE_OVERHEAD_BYTES) as u32).await?
            };
            let piece = rest.take(len).await?;
            self.write(piece, allowance)?;
        }
        Ok(())
    }

    /// Waits until the client's window is open, and returns how many of the `wanted` bytes fit.
    async fn wait_for_window(&mut self, wanted: usize) -> Result<usize, BoxError> {
        self.stream.reserve_capacity(wanted);
        while self.stream.capacity() == 0 {
            let granted = poll_fn(|context| self.stream.poll_capacity(context)).await;
            granted.ok_or(GONE)??;
        }
        Ok(self.stream.capacity().clamp(1, wanted))
    }

    fn shared_allowance(&self, len: usize) -> Option<OwnedSemaphorePermit> {
        self.server.send_buffers.clone().try_acquire_many_owned((len + PIECE_OVERHEAD_BYTES) as u32).ok()
    }

    fn write(&mut self, bytes: Bytes, allowance: OwnedSemaphorePermit) -> Result<(), BoxError> {
        Ok(self.stream.send_data(Bytes::from_owner(Piece { bytes, _allowance: allowance }), false)?)
    }
}
