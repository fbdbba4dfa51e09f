//! A client that changes a queue through one node, and at once reads it through another, which may be cut off or a
//! deposed leader. The read may fail, but must never miss the change.

use std::sync::Arc;

use bytes::Bytes;
use warren_broker::{Broker, CallSession};
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Outcome};
use warren_core::message::Table;
use warren_core::spec::DeleteConditions;
use warren_core::{Error, operation};

use crate::clients::{Clients, declare, open_call, publish};
use crate::dice::{one_in, pause_ms, pick};

async fn delete(client: &mut CallSession, queue: &str) -> Result<(), Error> {
    let conditions = DeleteConditions { if_unused: false, if_empty: false };
    client.call(operation::delete_queue(queue.into(), conditions)).await.map(drop)
}

/// Lets faults come between two steps.
async fn pause() {
    pause_ms(0..pick(&[1, 50, 1500])).await;
}

impl Clients {
    /// Does one round, after deleting the queue of the round before.
    pub async fn probe_reads(&self, mut writer: CallSession) -> Result<(), Error> {
        let leftover = self.probed_queue.lock().clone();
        if let Some(queue) = leftover {
            delete(&mut writer, &queue).await?;
            *self.probed_queue.lock() = None;
        }
        let other = self.cluster.broker(pick(&self.cluster.ids()));
        let Some((broker, crashed)) = other.filter(|_| !self.is_draining()) else { return Ok(()) };
        // With a new name, no late command of an earlier round can reach it.
        let queue = format!("probed-{}", warren_raft::random());
        *self.probed_queue.lock() = Some(queue.clone());
        if let Some(Ok(Some(stale))) = crashed.run_until_cancelled(self.probe(writer, &broker, &queue)).await {
            self.ledger.lock().break_promise(format!("a stale read on node {}: {stale}", broker.node_id()));
        }
        Ok(())
    }

    /// Returns what was stale, if anything was.
    async fn probe(
        &self,
        mut writer: CallSession,
        other: &Arc<Broker>,
        queue: &str,
    ) -> Result<Option<&'static str>, Error> {
        let inspect = || operation::inspect_queue(queue.into());
        let mut reader = open_call(other, self.vhost).await?;
        declare(&mut writer, queue, true, Table::default()).await?;
        pause().await;
        let mut message = publish("", "", Bytes::new(), true);
        message.content.routing_key = queue.to_owned().into();
        writer.request(Request::Publish(message))?;
        if !matches!(writer.next().await?, ChannelEvent::Published { outcome: Outcome::Routed, .. }) {
            return Ok(None);
        }
        if one_in(2) && reader.call(inspect()).await?.ready == 0 {
            return Ok(Some("a passive declare does not count a confirmed message"));
        }
        if reader.call(operation::get(queue.into(), false)).await?.is_none() {
            return Ok(Some("a get misses a confirmed message"));
        }
        pause().await;
        delete(&mut writer, queue).await?;
        Ok(reader.call(inspect()).await.ok().map(|_| "a passive declare finds a deleted queue"))
    }
}
