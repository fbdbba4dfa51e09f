//! Turns at work that has many bodies in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore, SemaphorePermit};
use warren_core::VhostName;

/// How many virtual hosts may have a turn at once.
const AT_ONCE: usize = 4;

/// Each virtual host has one turn at a time, so that its slow work keeps only its own requests waiting.
pub struct Turns {
    /// Those that have a turn, or wait for one.
    by_vhost: Mutex<BTreeMap<VhostName, Weak<Mutex<()>>>>,
    places: Semaphore,
}

/// The turn ends when this is dropped.
pub struct Turn<'a> {
    _of_vhost: OwnedMutexGuard<()>,
    _place: Option<SemaphorePermit<'a>>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { by_vhost: Mutex::default(), places: Semaphore::new(AT_ONCE) }
    }
}

impl Turns {
    pub async fn take(&self, vhost: &VhostName) -> Turn<'_> {
        let of_vhost = self.lock_of(vhost).await.lock_owned().await;
        // Nothing closes the semaphore.
        Turn { _of_vhost: of_vhost, _place: self.places.acquire().await.ok() }
    }

    async fn lock_of(&self, vhost: &VhostName) -> Arc<Mutex<()>> {
        let mut by_vhost = self.by_vhost.lock().await;
        by_vhost.retain(|_, lock| lock.strong_count() > 0);
        let lock = by_vhost.get(vhost).and_then(Weak::upgrade).unwrap_or_default();
        by_vhost.insert(vhost.clone(), Arc::downgrade(&lock));
        lock
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_turn_keeps_its_own_virtual_host_waiting_and_others_only_when_all_places_are_taken() {
        let turns = Turns::default();
        let vhosts = Vec::from_iter((0..=AT_ONCE).map(|number| VhostName::from(number.to_string())));
        let mut taken = vec![turns.take(&vhosts[0]).await];
        assert!(turns.take(&vhosts[0]).now_or_never().is_none());
        taken.extend(vhosts[1..].iter().filter_map(|vhost| turns.take(vhost).now_or_never()));
        assert_eq!(taken.len(), AT_ONCE);
        taken.clear();
        assert!(turns.take(&vhosts[0]).now_or_never().is_some());
    }
}
