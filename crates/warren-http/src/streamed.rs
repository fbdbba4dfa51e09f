//! Response bodies that are made as the client reads them, so that a long one is never whole in memory.

use std::io;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::stream::{self, BoxStream, Fuse};
use futures::{StreamExt, TryStreamExt};
use tokio::task::coop::consume_budget;

/// A body that is shorter than this is sent in one piece, with its length.
const WHOLE_BYTES: usize = 64 << 10;
/// The server queues up to 16 chunks for a slow reader, so they are small.
const CHUNK_BYTES: usize = 8 << 10;

/// Text, in pieces of any size.
pub type Text = BoxStream<'static, io::Result<Vec<u8>>>;

/// Joins pieces until there are so many bytes, or the text ends.
async fn gather(text: &mut Fuse<Text>, bytes: usize) -> io::Result<Vec<u8>> {
    let mut chunk = Vec::new();
    while chunk.len() < bytes
        && let Some(piece) = text.try_next().await?
    {
        chunk.extend_from_slice(&piece);
        consume_budget().await;
    }
    Ok(chunk)
}

async fn next_chunk(mut text: Fuse<Text>) -> io::Result<Option<(Vec<u8>, Fuse<Text>)>> {
    let chunk = gather(&mut text, CHUNK_BYTES).await?;
    Ok((!chunk.is_empty()).then_some((chunk, text)))
}

/// An error after the first chunk ends the connection, so that the client cannot take a part for the whole.
pub async fn response(content_type: &'static str, text: Text) -> io::Result<Response> {
    let mut text = text.fuse();
    let first = gather(&mut text, WHOLE_BYTES).await?;
    let body = if text.is_done() {
        Body::from(first)
    } else {
        Body::from_stream(stream::iter([Ok::<_, io::Error>(first)]).chain(stream::try_unfold(text, next_chunk)))
    };
    Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn a_long_body_is_made_only_as_it_is_read() {
        let made = Arc::new(AtomicUsize::new(0));
        let counter = made.clone();
        let pieces = stream::iter(0..1000).map(move |_| {
            counter.fetch_add(1024, Ordering::Relaxed);
            Ok(vec![b'x'; 1024])
        });
        let body = response("text/plain", pieces.boxed()).await.unwrap().into_body();
        assert_eq!(made.load(Ordering::Relaxed), WHOLE_BYTES);
        assert_eq!(axum::body::to_bytes(body, usize::MAX).await.unwrap().len(), 1000 * 1024);
    }
}
