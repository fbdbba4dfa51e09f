//! A call's incoming frames. They are taken from `h2` at once, and the client gets credit as the call reads them.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use h2::{FlowControl, RecvStream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use warren_broker::memory::Memory;

use super::Link;
use crate::chunks::Chunks;

/// The most that a call reads at a time.
const PIECE_BYTES: usize = 128 << 10;

/// What has come and has not been read. The call's window bounds it.
pub(super) struct Inbox {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    unread: Chunks,
    /// Set once no more can come.
    end: Option<io::Result<()>>,
}

impl Inbox {
    pub fn new(memory: &Arc<Memory>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State { unread: Chunks::new(memory), end: None }), changed: Notify::new() })
    }

    /// Takes frames as they come. They are copied, because each keeps the connection's read buffer alive.
    pub async fn receive(&self, mut frames: RecvStream, link: &Link) -> Infallible {
        let end = loop {
            match frames.data().await {
                Some(Ok(data)) => self.state.lock().unread.extend(&data),
                Some(Err(error)) => break Err(io::Error::other(error)),
                None => break Ok(()),
            }
            link.mark_heard();
            self.changed.notify_one();
        };
        self.state.lock().end = Some(end);
        self.changed.notify_one();
        std::future::pending().await
    }

    /// The request's body, which reads from here.
    pub fn body(self: &Arc<Self>, credit: FlowControl) -> Body {
        Body::from_stream(futures::stream::try_unfold(Reader { inbox: self.clone(), credit }, Reader::next))
    }
}

struct Reader {
    inbox: Arc<Inbox>,
    credit: FlowControl,
}

impl Reader {
    async fn next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let read = loop {
            {
                let mut state = self.inbox.state.lock();
                if !state.unread.is_empty() {
                    break state.unread.take(PIECE_BYTES);
                }
                if let Some(end) = state.end.take() {
                    return end.map(|()| None);
                }
            }
            self.inbox.changed.notified().await;
        };
        let piece = read.await?;
        // This fails only on a stream that has ended, and so needs no credit.
        self.credit.release_capacity(piece.len()).ok();
        Ok(Some((piece, self)))
    }
}
