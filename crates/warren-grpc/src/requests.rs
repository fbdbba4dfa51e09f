//! Reading a call's requests within the memory budget.
//!
//! A request gathers as [`Chunks`] for as long as its client takes. Only when it is whole does it ask for a
//! reservation and move into one piece of memory, so a client that stalls halfway holds up nobody.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream};
use axum::http::HeaderMap;
use bytes::Bytes;
use futures::StreamExt;
use prost::{Message, Name};
use tokio::sync::Semaphore;
use tonic::Status;
use tonic::metadata::MetadataValue;
use warren_broker::memory::{Held, Memory, Reservation};
use warren_core::VhostName;

use crate::chunks::{Chunks, unreadable};

/// Each message of gRPC follows a flag for compression, and its length in four bytes.
const PREFIX_BYTES: usize = 5;
/// Up to this size, bytes need no place in the budget.
const SMALL_BYTES: usize = 16 << 10;
/// Anything larger could take more than a few milliseconds to decode, and is decoded on another thread.
const INLINE_DECODE_BYTES: usize = 128 << 10;

/// One large decode runs at a time, since it can take many times the size of its input.
static DECODER: Semaphore = Semaphore::const_new(1);

/// The requests of one call.
pub(crate) struct Requests {
    body: BodyDataStream,
    memory: Arc<Memory>,
    share: VhostName,
    max_bytes: usize,
    /// What has been read from the body beyond the request that is being gathered.
    unread: Bytes,
    /// The size of the allocation that `unread` keeps alive.
    unread_capacity: usize,
    /// The same between requests, if there is much of it: the call may not read on for a long time.
    parked: Option<Held>,
    prefix: Vec<u8>,
    gathered: Chunks,
}

/// A request that has come whole, and has not been decoded.
pub(crate) struct Encoded {
    pub chunks: Chunks,
    share: VhostName,
}

impl Requests {
    /// Reservations go by turns between users, since a request's virtual host is known only once it is decoded.
    pub fn new(memory: &Arc<Memory>, user: &str, max_bytes: usize, body: Body) -> Self {
        Self {
            body: body.into_data_stream(),
            memory: memory.clone(),
            share: VhostName::from(user),
            max_bytes,
            unread: Bytes::new(),
            unread_capacity: 0,
            parked: None,
            prefix: Vec::new(),
            gathered: Chunks::new(memory),
        }
    }

    /// Waits for the next request. It is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Encoded>, Status> {
        // Thousands of requests may be there already.
        tokio::task::coop::consume_budget().await;
        loop {
            let missing = self.missing_bytes()?;
            if missing == 0 {
                return Ok(Some(self.take_gathered()));
            }
            if self.unread.is_empty() && !self.read_more().await? {
                let is_between_requests = self.prefix.is_empty();
                return if is_between_requests { Ok(None) } else { Err(Status::internal("a request was cut short")) };
            }
            let piece = self.unread.split_to(missing.min(self.unread.len()));
            if self.prefix.len() < PREFIX_BYTES {
                self.prefix.extend_from_slice(&piece);
            } else if self.gathered.len() > SMALL_BYTES && self.memory.is_exhausted() {
                return Err(Status::resource_exhausted("this node has no memory or disk left for a large request"));
            } else {
                self.gathered.push(piece);
            }
        }
    }

    /// Waits for the request of a call that takes exactly one.
    pub async fn only(mut self) -> Result<Encoded, Status> {
        let request = self.next().await?.ok_or_else(|| Status::internal("the call has no request"))?;
        match self.next().await? {
            Some(_) => Err(Status::internal("the call has more than one request")),
            None => Ok(request),
        }
    }

    /// How much of the prefix has yet to come, or after that, how much of the request.
    fn missing_bytes(&self) -> Result<usize, Status> {
        let Some(&[compressed, length @ ..]) = self.prefix.first_chunk::<PREFIX_BYTES>() else {
            return Ok(PREFIX_BYTES - self.prefix.len());
        };
        if compressed != 0 {
            return Err(Status::internal("a request is marked as compressed, but its call has no grpc-encoding"));
        }
        let length = u32::from_be_bytes(length) as usize;
        if length > self.max_bytes {
            return Err(Status::out_of_range(format!(
                "Error, decoded message length too large: found {length} bytes, the limit is: {} bytes",
                self.max_bytes
            )));
        }
        Ok(length - self.gathered.len())
    }

    /// Returns `false` at the end of the body.
    async fn read_more(&mut self) -> Result<bool, Status> {
        if let Some(read) = self.parked.as_ref().map(|parked| parked.read(0..parked.len())) {
            self.unread = read.await.map_err(unreadable)?;
            self.parked = None;
            return Ok(true);
        }
        let Some(piece) = self.body.next().await else { return Ok(false) };
        self.unread = piece.map_err(|error| Status::unavailable(format!("cannot read the request: {error}")))?;
        self.unread_capacity = self.unread.len();
        Ok(true)
    }

    fn take_gathered(&mut self) -> Encoded {
        self.prefix.clear();
        if self.unread.len() > SMALL_BYTES {
            self.parked = Some(self.memory.hold(std::mem::take(&mut self.unread)));
        } else if self.unread_capacity > SMALL_BYTES {
            self.unread = Bytes::copy_from_slice(&self.unread);
            self.unread_capacity = self.unread.len();
        }
        let chunks = std::mem::replace(&mut self.gathered, Chunks::new(&self.memory));
        Encoded { chunks, share: self.share.clone() }
    }
}

impl Encoded {
    /// Bytes that wait outside any reservation, and later ask for one in the turn of `share`.
    pub fn hold(memory: &Arc<Memory>, share: VhostName, bytes: Bytes) -> Self {
        let mut chunks = Chunks::new(memory);
        chunks.push(bytes);
        Self { chunks, share }
    }

    /// Waits for room to have the request in memory. A small one needs none.
    pub fn reserve(&self) -> impl Future<Output = Option<Reservation>> + Send + use<> {
        let len = self.chunks.len();
        let reserve = (len > SMALL_BYTES).then(|| self.chunks.memory().reserve(&self.share, len));
        futures::future::OptionFuture::from(reserve)
    }

    /// Waits for room, and decodes the request. The reservation must not be kept while waiting for a client.
    pub async fn decode<T: Name + Default + 'static>(self) -> Result<(T, Option<Reservation>), Status> {
        let reservation = self.reserve().await;
        let bytes = self.chunks.join().await.map_err(unreadable)?;
        let request = decode_with(bytes, |bytes| {
            warren_proto::check_field_count::<T>(&bytes)?;
            parse::<T>(bytes)
        });
        Ok((request.await?, reservation))
    }
}

/// Refuses a call whose requests are compressed, and tells its client what to send instead.
pub(crate) fn check_encoding(headers: &HeaderMap) -> Result<(), Status> {
    let Some(encoding) = headers.get("grpc-encoding").filter(|encoding| *encoding != "identity") else { return Ok(()) };
    let mut status = Status::unimplemented(format!("grpc-encoding {encoding:?} is not supported"));
    status.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("identity"));
    Err(status)
}

pub(crate) fn parse<T: Message + Default>(bytes: Bytes) -> Result<T, Status> {
    T::decode(bytes).map_err(|error| Status::internal(error.to_string()))
}

/// Runs `decode`, on another thread if its input is large.
pub(crate) async fn decode_with<T: Send + 'static>(
    bytes: Bytes,
    decode: impl FnOnce(Bytes) -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    if bytes.len() <= INLINE_DECODE_BYTES {
        return decode(bytes);
    }
    let turn = DECODER.acquire().await;
    let decoding = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        decode(bytes)
    });
    decoding.await.map_err(|_| Status::unavailable("the node is stopping"))?
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{FutureExt, stream};
    use tonic::Code;
    use warren_proto::AckRequest;

    use super::*;
    use crate::chunks::test_memory;

    const MAX_BYTES: usize = 1 << 20;

    fn prefixed(request: &AckRequest) -> Vec<u8> {
        [&[0][..], &(request.encoded_len() as u32).to_be_bytes()[..], &request.encode_to_vec()[..]].concat()
    }

    fn request_of(bytes: usize) -> AckRequest {
        AckRequest { vhost: "v".repeat(bytes), ..AckRequest::default() }
    }

    fn pieces(bytes: &[u8], size: usize) -> impl futures::Stream<Item = Result<Bytes, Infallible>> + use<> {
        stream::iter(Vec::from_iter(bytes.chunks(size).map(|piece| Ok(Bytes::copy_from_slice(piece)))))
    }

    #[tokio::test]
    async fn requests_are_the_same_however_their_bytes_are_cut() {
        let sent = [0, 3, 200_000, 0].map(request_of);
        let bytes: Vec<u8> = sent.iter().flat_map(prefixed).collect();
        for size in [1, 7, 50_000, bytes.len()] {
            let mut requests = Requests::new(&test_memory(), "u", MAX_BYTES, Body::from_stream(pieces(&bytes, size)));
            for expected in &sent {
                let next = requests.next().await.unwrap().unwrap();
                let (request, reservation) = next.decode::<AckRequest>().await.unwrap();
                assert!(request == *expected);
                assert_eq!(reservation.is_some(), expected.vhost.len() > SMALL_BYTES);
            }
            assert!(requests.next().await.unwrap().is_none());
        }
    }

    #[tokio::test]
    async fn half_a_request_is_held_and_reserves_nothing() {
        let memory = test_memory();
        let half = pieces(&prefixed(&request_of(500_000))[..250_000], 1000).chain(stream::pending());
        let mut requests = Requests::new(&memory, "u", MAX_BYTES, Body::from_stream(half));
        assert!(requests.next().now_or_never().is_none());
        assert!(memory.usage().held_bytes > 200_000);
        assert_eq!(memory.usage().reserved_bytes, 0);
    }

    #[tokio::test]
    async fn a_single_request_must_be_there_whole_alone_plain_and_within_the_limit() {
        let cases: [(&[u8], Code); 6] = [
            (&[], Code::Internal),
            (&[0, 0], Code::Internal),
            (&[0, 0, 0, 0, 2, 8], Code::Internal),
            (&[0; 10], Code::Internal),
            (&[1, 0, 0, 0, 0], Code::Internal),
            (&[0, 0, 16, 0, 1], Code::OutOfRange),
        ];
        for (bytes, code) in cases {
            let only = Requests::new(&test_memory(), "u", MAX_BYTES, Body::from(bytes.to_vec())).only().await;
            assert_eq!(only.err().map(|status| status.code()), Some(code), "{bytes:?}");
        }
    }
}
