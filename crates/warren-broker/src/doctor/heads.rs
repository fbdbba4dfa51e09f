//! Reading the first message of queues that have no consumers, to tell dead letters from work that waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use warren_core::QueueName;
use warren_core::browse::Browse;
use warren_core::message::Content;

use super::rules::queues::{Head, ObservedQueue};
use crate::replica::LocalReplica;
use crate::work::Work;

/// The most queues of a group whose heads are known: those that grow, and then the longest. The rest go unreported.
const QUEUES: usize = 1000;
/// One examination reads so many heads, or so many bytes of them. The next goes on.
const READS: usize = 50;
const READ_BYTES: usize = 16 << 20;

/// The queues whose findings depend on their heads, with their numbers.
#[derive(Default)]
pub(super) struct Candidates(Vec<(u64, ObservedQueue)>);

/// The heads that were read, by the queue's number and the time at which the head was enqueued.
#[derive(Default)]
pub(super) struct Heads(BTreeMap<(u64, Option<u64>), Head>);

impl Candidates {
    pub fn add(&mut self, number: u64, queue: ObservedQueue) {
        self.0.push((number, queue));
        if self.0.len() >= 2 * QUEUES {
            self.keep_first();
        }
    }

    fn keep_first(&mut self) {
        self.0.sort_by_cached_key(|(_, queue)| Reverse((queue.is_growing(), queue.view.ready)));
        self.0.truncate(QUEUES);
    }
}

/// A message that has been redriven, or has come back to where it died, is work again.
fn head_of(queue: &QueueName, content: &Content) -> Head {
    let deaths = content.history.as_ref().map_or(&[][..], |history| history.deaths());
    match deaths.first() {
        Some(last) if !last.redriven && deaths.iter().all(|death| death.queue != *queue) => {
            Head::DeadLetter { reason: last.reason, origin: last.queue.clone() }
        }
        _ if content.amqp091_properties().expiration.is_some() => Head::Expiring,
        _ => Head::Plain,
    }
}

impl Heads {
    /// Gives each candidate with its head, if that is known by now, and forgets the heads of other queues.
    pub async fn of(
        &mut self,
        mut candidates: Candidates,
        replica: &LocalReplica,
        work: &Work,
    ) -> Vec<(ObservedQueue, Head)> {
        work.measure(|| candidates.keep_first());
        let mut known = std::mem::take(&mut self.0);
        let mut found = Vec::new();
        let mut reads = 0;
        let mut bytes = 0;
        for (number, queue) in candidates.0 {
            let key = (number, queue.view.waiting_since_ms);
            let head = match known.remove(&key) {
                Some(head) => head,
                None if reads >= READS || bytes >= READ_BYTES => continue,
                None => {
                    let (head, size) = read_head(&queue, replica, work).await;
                    reads += 1;
                    bytes += size;
                    head
                }
            };
            self.0.insert(key, head.clone());
            found.push((queue, head));
        }
        found
    }
}

/// With its size. An exclusive queue cannot be read, and its head counts as plain.
async fn read_head(queue: &ObservedQueue, replica: &LocalReplica, work: &Work) -> (Head, usize) {
    let browse = Browse { count: 1, ..Browse::new(&queue.view.vhost, &queue.view.spec.name) };
    let work = work.clone();
    let page = replica.query_disk(move |machine| work.measure(|| machine.browse(&browse))).await;
    match page.ok().and_then(|mut page| page.messages.pop()) {
        Some(first) => (head_of(&queue.view.spec.name, &first.content), first.content.body.len()),
        None => (Head::Plain, 0),
    }
}

#[cfg(test)]
mod tests {
    use warren_core::message::{DeathReason, Properties};

    use super::*;

    #[test]
    fn a_message_is_a_dead_letter_until_it_is_back_where_it_died_or_is_redriven() {
        let [work, retry, parked] = ["work", "retry", "parked"].map(QueueName::from);
        let properties = Properties { expiration: Some("5000".into()), ..Properties::default() }.encode();
        let mut content = Content { properties, ..Content::default() };
        assert_eq!(head_of(&retry, &content), Head::Expiring);
        content.record_death(&work, DeathReason::Rejected, 0);
        assert_eq!(
            head_of(&parked, &content),
            Head::DeadLetter { reason: DeathReason::Rejected, origin: work.clone() }
        );
        content.record_death(&retry, DeathReason::Expired, 0);
        assert_eq!(head_of(&work, &content), Head::Plain);
        content.history.as_mut().unwrap().mark_redriven();
        assert_eq!(head_of(&parked, &content), Head::Plain);
    }
}
