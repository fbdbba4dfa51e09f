//! Work that gathers for a task. Unlike a channel, it lets a caller add to the last item, so that a batch is made
//! in place and the task is woken once for all of it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// The items that the task has yet to take.
pub(crate) struct Mailbox<T> {
    state: Mutex<State<T>>,
    changed: Notify,
}

struct State<T> {
    items: Vec<T>,
    is_closed: bool,
}

/// The owner's end. Dropping it closes the mailbox, and what is there can still be taken.
pub(crate) struct Sender<T>(Arc<Mailbox<T>>);

/// The task's end. Dropping it closes the mailbox, and drops what is there.
pub(crate) struct Receiver<T>(Arc<Mailbox<T>>);

pub(crate) fn open<T>() -> (Sender<T>, Receiver<T>) {
    let state = Mutex::new(State { items: Vec::new(), is_closed: false });
    let mailbox = Arc::new(Mailbox { state, changed: Notify::new() });
    (Sender(mailbox.clone()), Receiver(mailbox))
}

impl<T> Mailbox<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `add` push an item or extend the last, unless the mailbox is closed.
    pub fn add<R>(&self, add: impl FnOnce(&mut Vec<T>) -> R) -> Option<R> {
        let mut state = self.lock();
        if state.is_closed {
            return None;
        }
        let was_empty = state.items.is_empty();
        let added = add(&mut state.items);
        drop(state);
        if was_empty {
            self.changed.notify_one();
        }
        Some(added)
    }
}

impl<T> fmt::Debug for Mailbox<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Mailbox").finish_non_exhaustive()
    }
}

impl<T> Sender<T> {
    /// A clone of this does not keep the mailbox open.
    pub fn mailbox(&self) -> &Arc<Mailbox<T>> {
        &self.0
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_one();
    }
}

impl<T> Receiver<T> {
    pub fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }

    /// Waits for items, and takes them all. `None` once the mailbox is closed and empty. It is cancel-safe.
    pub async fn take(&mut self) -> Option<Vec<T>> {
        loop {
            {
                let mut state = self.0.lock();
                if !state.items.is_empty() {
                    return Some(std::mem::take(&mut state.items));
                }
                if state.is_closed {
                    return None;
                }
            }
            self.0.changed.notified().await;
        }
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        let untaken = std::mem::take(&mut state.items);
        // Dropping an item may wake another task, which must not find the mailbox locked.
        drop(state);
        drop(untaken);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn what_came_before_the_close_is_taken_and_nothing_after() {
        let (sender, mut receiver) = open();
        let mailbox = sender.mailbox().clone();
        assert_eq!(receiver.take().now_or_never(), None);
        mailbox.add(|items| items.push(1));
        mailbox.add(|items| items.push(2));
        drop(sender);
        assert_eq!(mailbox.add(|items| items.push(3)), None);
        assert_eq!(receiver.take().now_or_never(), Some(Some(vec![1, 2])));
        assert_eq!(receiver.take().now_or_never(), Some(None));
    }

    #[test]
    fn nothing_is_kept_for_a_task_that_has_ended() {
        let (sender, receiver) = open();
        let item = Arc::new(());
        sender.mailbox().add(|items| items.push(item.clone()));
        drop(receiver);
        assert_eq!(sender.mailbox().add(|items| items.push(item.clone())), None);
        assert_eq!(Arc::strong_count(&item), 1);
    }
}
