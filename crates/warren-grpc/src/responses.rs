//! Responses that are encoded already, and wait in the memory budget until their client reads them.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use tokio::sync::mpsc;
use tonic::Status;

use crate::chunks::{Chunks, unreadable};

/// How much of a response is read into memory at a time.
const PIECE_BYTES: usize = 128 << 10;

/// Takes a call's responses, each with its prefix, and then any error.
pub(crate) type Responses = mpsc::Sender<Result<Chunks, Status>>;

fn write_prefix(out: &mut Chunks, len: usize) {
    out.extend(&[0]);
    out.extend(&(len as u32).to_be_bytes());
}

/// Puts gRPC's prefix before an encoded message.
pub(crate) fn framed(message: Chunks) -> Chunks {
    let mut out = Chunks::new(message.memory());
    write_prefix(&mut out, message.len());
    out.append(message);
    out
}

/// Adds a message, with its prefix.
pub(crate) fn write_framed(out: &mut Chunks, message: &impl Message) {
    let encoded = message.encode_to_vec();
    write_prefix(out, encoded.len());
    out.push(encoded.into());
}

/// The HTTP response that carries these responses. Its status is their first error, or else OK.
pub(crate) fn respond(responses: impl Stream<Item = Result<Chunks, Status>> + Send + 'static) -> Response {
    let writer = Writer { responses: responses.boxed(), current: None };
    let mut response = Response::new(Body::new(StreamBody::new(stream::unfold(Some(writer), next_frame))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

struct Writer {
    responses: BoxStream<'static, Result<Chunks, Status>>,
    current: Option<Chunks>,
}

impl Writer {
    async fn next_piece(&mut self) -> Result<Option<Bytes>, Status> {
        loop {
            if let Some(current) = self.current.as_mut().filter(|current| !current.is_empty()) {
                return current.take(PIECE_BYTES).await.map(Some).map_err(unreadable);
            }
            self.current = self.responses.next().await.transpose()?;
            if self.current.is_none() {
                return Ok(None);
            }
        }
    }
}

/// There is no writer once the trailers have gone.
async fn next_frame(writer: Option<Writer>) -> Option<(Result<Frame<Bytes>, Status>, Option<Writer>)> {
    let mut writer = writer?;
    let status = match writer.next_piece().await {
        Ok(Some(piece)) => return Some((Ok(Frame::data(piece)), Some(writer))),
        Ok(None) => Status::ok(""),
        Err(status) => status,
    };
    let mut trailers = HeaderMap::new();
    let written = status.add_header(&mut trailers);
    Some((written.map(|()| Frame::trailers(trailers)), None))
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;
    use crate::chunks::test_memory;

    #[tokio::test]
    async fn a_response_goes_in_pieces_and_an_error_follows_it_as_trailers() {
        let mut large = Chunks::new(&test_memory());
        large.push(vec![9; 3 * PIECE_BYTES].into());
        let mut body = respond(stream::iter([Ok(framed(large)), Err(Status::not_found("gone"))])).into_body();
        let mut bytes = Vec::new();
        let trailers = loop {
            match body.frame().await.unwrap().unwrap().into_data() {
                Ok(piece) => {
                    assert!(piece.len() <= PIECE_BYTES);
                    bytes.extend_from_slice(&piece);
                }
                Err(frame) => break frame.into_trailers().unwrap(),
            }
        };
        assert_eq!(bytes[..6], [0, 0, 6, 0, 0, 9]);
        assert_eq!(bytes.len(), 5 + 3 * PIECE_BYTES);
        assert_eq!(Status::from_header_map(&trailers).unwrap().code(), tonic::Code::NotFound);
    }
}
