//! A bound on the bytes that are under way.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// Counts bytes that are under way, and lets their source wait while they are too many. Unlike a semaphore it is asked
/// before the size of the next item is known, so that item need not be in memory while it waits. One item may
/// therefore go past the limit.
pub(crate) struct Window {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    freed: Notify,
}

/// Bytes that count against a [`Window`] until this is dropped.
pub(crate) struct WindowShare {
    window: Arc<Window>,
    bytes: usize,
}

impl Window {
    pub fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: AtomicUsize::new(0), freed: Notify::new() })
    }

    pub fn occupy(self: &Arc<Self>, bytes: usize) -> WindowShare {
        self.used_bytes.fetch_add(bytes, Ordering::SeqCst);
        WindowShare { window: self.clone(), bytes }
    }

    /// Waits until less than the limit is under way.
    pub async fn room(&self) {
        loop {
            let freed = self.freed.notified();
            if self.used_bytes.load(Ordering::SeqCst) < self.limit_bytes {
                return;
            }
            freed.await;
        }
    }
}

impl Drop for WindowShare {
    fn drop(&mut self) {
        let was_full = self.window.used_bytes.fetch_sub(self.bytes, Ordering::SeqCst) >= self.window.limit_bytes;
        if was_full {
            self.window.freed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_full_window_has_room_again_only_below_its_limit() {
        let window = Window::new(10);
        let first = window.occupy(9);
        assert!(window.room().now_or_never().is_some());

        let second = window.occupy(10);
        let mut room = pin!(window.room());
        assert!(room.as_mut().now_or_never().is_none());
        drop(first);
        assert!(room.as_mut().now_or_never().is_none());
        drop(second);
        assert!(room.now_or_never().is_some());
    }
}
