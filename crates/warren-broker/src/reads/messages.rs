//! Reading a queue's messages, as a run of bounded queries to one replica.

use std::sync::Arc;

use warren_core::browse::{Browse, DeadLetterCounts, Lookup, Page};
use warren_core::{Error, MessageId, QueueName, VhostName};
use warren_format::Convert;

use super::{GroupReader, Outage};
use crate::Broker;
use crate::groups::Ask;
use crate::replica::LocalReplica;

impl LocalReplica {
    pub(crate) async fn browse(&self, browse: Browse) -> Result<Page, Error> {
        self.query_disk(move |machine| machine.browse(&browse)).await
    }

    pub(crate) async fn count_dead_letters(&self, browse: Browse) -> Result<DeadLetterCounts, Error> {
        self.query_disk(move |machine| machine.count_dead_letters(&browse)).await
    }

    pub(crate) async fn look_up(&self, vhost: VhostName, queue: QueueName, id: MessageId) -> Result<Lookup, Error> {
        self.query_disk(move |machine| machine.look_up(&vhost, &queue, id)).await
    }
}

/// Makes queries about the messages of one virtual host. It sees all that was committed before its first.
pub(crate) struct MessageReader(GroupReader);

impl Broker {
    pub(crate) fn message_reader(self: &Arc<Self>, vhost: &VhostName) -> MessageReader {
        MessageReader(GroupReader::new(self, self.group_of(vhost), Outage::Fail))
    }
}

impl MessageReader {
    pub async fn browse(&mut self, browse: &Browse) -> Result<Page, Error> {
        let locally = |replica: Arc<LocalReplica>| async move { replica.browse(browse.clone()).await };
        self.read(|| Ask::Browse(browse.clone()), locally).await
    }

    pub async fn count_dead_letters(&mut self, browse: &Browse) -> Result<DeadLetterCounts, Error> {
        let locally = |replica: Arc<LocalReplica>| async move { replica.count_dead_letters(browse.clone()).await };
        self.read(|| Ask::DeadLetters(browse.clone()), locally).await
    }

    pub async fn look_up(&mut self, vhost: &VhostName, queue: &QueueName, id: MessageId) -> Result<Lookup, Error> {
        let locally =
            |replica: Arc<LocalReplica>| async move { replica.look_up(vhost.clone(), queue.clone(), id).await };
        self.read(|| Ask::Message { vhost: vhost.clone(), queue: queue.clone(), id }, locally).await
    }

    async fn read<T: Convert, F: Future<Output = Result<T, Error>>>(
        &mut self,
        ask: impl Fn() -> Ask,
        locally: impl Fn(Arc<LocalReplica>) -> F,
    ) -> Result<T, Error> {
        // Otherwise this task and the machine's would wake each other while the sockets wait.
        tokio::task::yield_now().await;
        // It is a large future, which each caller's would otherwise contain.
        Box::pin(self.0.read(ask, locally)).await?
    }
}
