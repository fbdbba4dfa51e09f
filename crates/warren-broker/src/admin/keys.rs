//! The keys of a keyed queue. They come from its messages, so seeing them takes the right to read it.

use warren_core::command::PurgeKey;
use warren_core::view::{KeyChoice, KeyView};
use warren_core::{Error, ErrorKind, Name, QueueName, VhostName, limits, operation};

use super::Admin;
use crate::reads::KeyQuery;

impl Admin {
    /// Up to `count` keys, those with the most ready messages first.
    pub async fn keys(
        &self,
        vhost: VhostName,
        queue: QueueName,
        choice: KeyChoice,
        count: usize,
    ) -> Result<Vec<KeyView>, Error> {
        self.check_may_read(&vhost, &queue)?;
        let mut keys =
            self.broker.keys(KeyQuery { vhost, queue, choice, count: count.min(limits::LISTED_KEYS) }).await?;
        for holder in keys.iter_mut().flat_map(|key| &mut key.holders) {
            self.hide_if_other(holder);
        }
        Ok(keys)
    }

    /// Drops the ready and delayed messages that a key has now, and returns how many. Its unacked ones stay.
    pub async fn purge_key(&self, vhost: &VhostName, queue: QueueName, key: Name) -> Result<u64, Error> {
        if key.len() > limits::KEY_BYTES {
            return Err(ErrorKind::Invalid.because(format!("key: may have at most {} bytes", limits::KEY_BYTES)));
        }
        let mut session = self.session(vhost).await?;
        let mut purge = PurgeKey { queue, key, resume: None };
        let mut total = 0;
        loop {
            let (removed, resume) = session.call(operation::purge_key(purge.clone())).await?;
            total += removed;
            if resume.is_none() {
                return Ok(total);
            }
            purge.resume = resume;
        }
    }
}
