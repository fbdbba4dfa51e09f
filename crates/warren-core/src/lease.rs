//! Node leases: which epoch of each node is live, and what ends with it.

use warren_format::{convert, state};

use crate::command::NodeUp;
use crate::queue::Queue;
use crate::upgrade::Behaviour;
use crate::{ConnectionId, Epoch, Machine, Serial};

/// A node's latest epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub epoch: Epoch,
    /// Names the process that opened the epoch.
    pub nonce: u64,
    pub live: bool,
    /// The epoch's last applied batch. The first is 1.
    pub sequence: u64,
    /// How much of the next batch has been applied. If any has, the node must send it again.
    pub commands_done: u64,
}

convert! {
    struct Lease as state::Lease { epoch, nonce, live, sequence, commands_done }
}

impl Machine {
    pub(crate) fn node_up(&mut self, up: &NodeUp) {
        let latest = self.root.leases.get(&up.node).map(|lease| lease.epoch);
        if latest != up.replaces || up.all_cold_since.is_some_and(|epoch| epoch != self.root.last_epoch) {
            return;
        }
        if up.all_cold_since.is_some() {
            self.restart();
        }
        if let Some(epoch) = latest {
            self.end_epoch(epoch);
        }
        self.root.last_epoch.0 += 1;
        self.root.leases.insert(
            up.node,
            Lease { epoch: self.root.last_epoch, nonce: up.nonce, live: true, sequence: 0, commands_done: 0 },
        );
    }

    pub(crate) fn live_lease(&mut self, epoch: Epoch) -> Option<&mut Lease> {
        self.root.leases.values_mut().find(|lease| lease.live && lease.epoch == epoch)
    }

    pub(crate) fn end_epoch(&mut self, epoch: Epoch) {
        let Some(lease) = self.live_lease(epoch) else { return };
        lease.live = false;
        let all = ConnectionId { epoch, serial: Serial(0) }..=ConnectionId { epoch, serial: Serial(u64::MAX) };
        for connection in self.connections.range(all).map(|(id, _)| id).collect::<Vec<_>>() {
            self.close_connection(connection, None);
        }
    }

    /// The whole broker has restarted: every epoch ends, and whatever is transient is dropped.
    fn restart(&mut self) {
        self.root.restarted_after = self.root.contents.last_id();
        let behaviour = Behaviour::of(self.root.version);
        for queue in self.queues.ids_where(|queue| !behaviour.is_durable(&queue.spec)) {
            self.delete_queue(queue);
        }
        for exchange in self.exchanges.ids_where(|exchange| !exchange.spec.durable) {
            self.delete_exchange(exchange);
        }
        for epoch in self.root.leases.values().map(|lease| lease.epoch).collect::<Vec<_>>() {
            self.end_epoch(epoch);
        }
        let affected = |queue: &Queue| queue.has_waiting(false) || queue.settings.expires_ms.is_some();
        for id in self.queues.ids_where(affected) {
            let queue = &mut self.queues[id];
            // Nobody could use the queue while the broker was down, so that time does not count against it.
            queue.used_at_ms = self.root.now_ms;
            if !behaviour.keeps_transient_messages(&queue.spec) {
                let (ready, delayed) = (queue.backlog.take_transient(), queue.delayed.take(|persistent| !persistent));
                self.throw_away(ready, delayed);
                self.drop_held_letters(id, |persistent| !persistent);
            }
            self.schedule(id);
        }
    }
}
