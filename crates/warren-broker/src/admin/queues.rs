//! Listing, declaring, changing and deleting queues.

use warren_core::command::QueueChange;
use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::spec::{DeleteConditions, PurgeScope, QueueSpec};
use warren_core::view::QueueView;
use warren_core::{Error, QueueName, Resource, VhostName, operation};

use super::{Admin, ListRange, Rows, VhostScope};
use crate::names::check_new_queue;
use crate::reads::List;

impl Admin {
    pub fn queues(&self, scope: &VhostScope) -> Result<Rows<QueueView>, Error> {
        self.list(scope, List::Queues)
    }

    pub async fn queue_page(&self, vhost: &VhostName, range: ListRange) -> Result<Vec<QueueView>, Error> {
        self.list_part(vhost, List::Queues, range).await
    }

    pub async fn queue(&self, vhost: &VhostName, name: &QueueName) -> Result<QueueView, Error> {
        let found = self.find_queue(vhost, name.clone()).await?;
        found.ok_or_else(|| Cause::NotFound(Resource::queue(vhost, name)).into())
    }

    /// Declares a queue, and says whether that has created it.
    pub async fn declare_queue(&self, vhost: &VhostName, spec: QueueSpec) -> Result<Change, Error> {
        let earlier = self.find_queue(vhost, spec.name.clone()).await?;
        check_new_queue(vhost, &spec.name)?;
        self.session(vhost).await?.call(operation::declare_queue(spec)).await?;
        Ok(if earlier.is_some() { Change::Updated } else { Change::Created })
    }

    pub async fn change_queue(&self, vhost: &VhostName, change: QueueChange) -> Result<(), Error> {
        self.session(vhost).await?.call(operation::change_queue(change)).await
    }

    /// Stops a queue's deliveries. Its consumers stay, and publishes, acks and expiry go on. It may be paused already.
    pub async fn pause_queue(&self, vhost: &VhostName, name: QueueName) -> Result<(), Error> {
        self.session(vhost).await?.call(operation::pause_queue(name, true)).await
    }

    pub async fn resume_queue(&self, vhost: &VhostName, name: QueueName) -> Result<(), Error> {
        self.session(vhost).await?.call(operation::pause_queue(name, false)).await
    }

    /// Purges a queue, and returns how many messages that has removed.
    pub async fn purge_queue(&self, vhost: &VhostName, name: QueueName, scope: PurgeScope) -> Result<u64, Error> {
        self.session(vhost).await?.call(operation::purge_queue(name, scope)).await
    }

    /// Deletes a queue, and returns how many messages that has removed.
    pub async fn delete_queue(
        &self,
        vhost: &VhostName,
        name: QueueName,
        conditions: DeleteConditions,
    ) -> Result<u64, Error> {
        self.session(vhost).await?.call(operation::delete_queue(name, conditions)).await
    }

    async fn find_queue(&self, vhost: &VhostName, name: QueueName) -> Result<Option<QueueView>, Error> {
        self.find(vhost, List::Queue(name)).await
    }
}
