//! The frames of a call. [`warren_format::peer`] has what is in them.

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use warren_format::peer::{Greeting, Pairs, Piece};
use warren_format::{Convert, DecodeError, Form, TooNew, Version, decode, encode};
use warren_kv::Key;
use warren_store::Chunk;
use xxhash_rust::xxh3::xxh3_64;

use super::{CallError, Frames};

impl From<DecodeError> for CallError {
    fn from(error: DecodeError) -> Self {
        Self::from_cause(format!("a frame does not decode: {error}"))
    }
}

impl From<TooNew> for CallError {
    fn from(error: TooNew) -> Self {
        Self::from_cause(error)
    }
}

pub(crate) fn frame(value: &impl Form, version: Version) -> Result<Bytes, CallError> {
    Ok(encode(value, version)?.into())
}

/// Encodes a frame with a greeting, which says which versions its sender uses and knows.
pub(crate) fn frame_with(greeting: Greeting, value: &impl Form) -> Result<Bytes, CallError> {
    let mut frame = encode(value, greeting.version)?;
    greeting.append_to(&mut frame);
    Ok(frame.into())
}

/// Turns the chunks of a snapshot or a backup into frames.
pub(crate) fn split_into_pieces(mut chunks: BoxStream<'static, Chunk>, version: Version) -> Frames {
    const SAME_IN_ALL: &str = "pieces are the same in every version";
    Box::pin(async_stream::stream! {
        let mut pieces = 0;
        while let Some(chunk) = chunks.next().await {
            let pairs: Pairs = chunk.into_iter().map(|(key, value)| (key.to_form(), value.into())).collect();
            let encoded = frame(&pairs, version).expect(SAME_IN_ALL);
            yield frame(&Piece::Pairs { checksum: xxh3_64(&encoded), encoded }, version).expect(SAME_IN_ALL);
            pieces += 1;
        }
        yield frame(&Piece::End { pieces }, version).expect(SAME_IN_ALL);
    })
}

/// Turns frames from [`split_into_pieces`] back into chunks.
pub(crate) fn join_pieces(
    mut frames: impl Stream<Item = Result<Bytes, CallError>> + Unpin,
) -> impl Stream<Item = Result<Chunk, CallError>> {
    async_stream::try_stream! {
        for seen in 0.. {
            let next = frames.next().await;
            match decode(&next.ok_or_else(|| CallError::from_cause("it is cut short"))??)? {
                Piece::Pairs { checksum, encoded } if checksum == xxh3_64(&encoded) => {
                    let pairs = Vec::<(Key, Bytes)>::from_bytes(&encoded)?;
                    yield pairs.into_iter().map(|(key, value)| (key, value.into())).collect();
                }
                Piece::End { pieces } if pieces == seen => break,
                _ => Err(CallError::from_cause(format!("piece {seen} is damaged")))?,
            }
        }
    }
}
