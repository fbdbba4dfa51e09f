//! What must hold of what the machine remembers about its clients.

use warren_format::command::EpochId;
use warren_format::state::{Consumer, MessageMeta, Queue, Unacked};
use warren_kv::MemoryStorage;

use super::scan;
use crate::limits;

/// Checks that a queue keeps to its number of publishers, and still has the message that it shows as most returned.
pub fn check_queue(id: u64, queue: &Queue, deliveries: &[(EpochId, Unacked)], storage: &MemoryStorage) {
    assert!(queue.publishers.earlier.len() < limits::TOP_PUBLISHERS);
    let Some(most) = &queue.most_returned else { return };
    let ready = queue.backlog.lanes.iter().map(|lane| lane.messages.space);
    let delayed = queue.delayed.groups.iter().map(|group| group.messages.space);
    let mut waiting = ready.chain(delayed).flat_map(|space| scan::<MessageMeta>(storage, space));
    let is_unacked = deliveries.iter().any(|(_, delivery)| delivery.queue == id && delivery.message == most.message);
    assert!(is_unacked || waiting.any(|(item, _)| item as u64 == most.message), "the most returned message is gone");
}

/// Checks that a consumer's spans count just those of its deliveries that have a time.
pub fn check_delivery_times((_, serial): EpochId, consumer: &Consumer, deliveries: &[(EpochId, Unacked)]) {
    let own = deliveries.iter().filter(|(channel, it)| *channel == consumer.channel && it.consumer == Some(serial));
    let times: Vec<_> = own.map(|(_, delivery)| delivery.delivered_at_ms).filter(|at_ms| *at_ms > 0).collect();
    let spans = &consumer.delivery_times.spans;
    for span in spans {
        let within = times.iter().filter(|at_ms| (span.first_ms..=span.last_ms).contains(at_ms));
        assert!(span.unacked > 0 && span.unacked == within.count() as u64, "a span has lost count");
    }
    assert_eq!(spans.iter().map(|span| span.unacked).sum::<u64>(), times.len() as u64);
}
