//! The rules about a queue's consumers.

use std::time::Duration;

use warren_core::view::{ConsumerView, HolderView, QueueView, ReturnedMessage};

use super::queues::ObservedQueue;
use super::{LIKE_PEERS_FACTOR, LOOP_RETURNS, LOOP_WITHIN, OUTPACED_AT_LEAST, OUTPACED_DIVISOR, PEER_ACKS};
use crate::doctor::words::{client, close_command, counted, duration, number, queue_command, quoted};
use crate::doctor::{Finding, Kind, Severity, Subject};
use crate::history::millis;

/// Since when a consumer has held messages and settled none.
fn silent_since_ms(consumer: &ConsumerView) -> Option<u64> {
    let oldest_ms = consumer.oldest_unacked_ms.filter(|_| consumer.unacked > 0)?;
    Some(oldest_ms.max(consumer.last_settled_ms.unwrap_or(0)))
}

/// Judges those of a queue's consumers that hold messages, which are all in `busy`.
pub(crate) fn stuck(queue: &ObservedQueue, busy: &[ConsumerView], stuck_after: Duration) -> Vec<Finding> {
    let peers = queue.view.consumers.saturating_sub(1);
    let judge = |worker: &ConsumerView| {
        let since_ms = silent_since_ms(worker)?;
        let silent_ms = queue.now_ms.saturating_sub(since_ms);
        let peer_acks = queue.acks_since(since_ms);
        let is_outpaced = peers > 0 && peer_acks >= PEER_ACKS * peers;
        let patience = if is_outpaced {
            (stuck_after / OUTPACED_DIVISOR).max(OUTPACED_AT_LEAST).min(stuck_after)
        } else if busy.len() > 1 {
            stuck_after * LIKE_PEERS_FACTOR
        } else {
            stuck_after
        };
        (silent_ms >= millis(patience))
            .then(|| stuck_worker(queue, worker, silent_ms, is_outpaced.then_some(peer_acks)))
    };
    busy.iter().filter_map(judge).collect()
}

fn stuck_worker(queue: &ObservedQueue, worker: &ConsumerView, silent_ms: u64, peer_acks: Option<u64>) -> Finding {
    let subject = Subject { consumer_tag: Some(worker.tag.clone()), ..Subject::of_queue(&queue.view) };
    let subject = subject.with_client(&worker.connection);
    let peers =
        peer_acks.map(|acks| format!(" The queue's other workers have finished at least {} meanwhile.", number(acks)));
    let summary = format!(
        "Worker {} holds {} of queue {}, and has settled none for {}.{}",
        client(&subject),
        counted(worker.unacked, "message"),
        queue.name(),
        duration(silent_ms),
        peers.unwrap_or_default()
    );
    let advice = format!(
        "See what it holds with {}. Give one message to another worker with {}, or all of them with {}.",
        queue_command("browse", &subject, "--unacked"),
        queue_command("take-back", &subject, "ID"),
        close_command(&subject).unwrap_or_default()
    );
    Finding {
        kind: Kind::StuckWorker,
        severity: Severity::Warning,
        subject,
        summary,
        advice,
        magnitude: silent_ms,
        by_token: worker.connection.by_token,
    }
}

/// The message that keeps coming back to a queue, if one does.
pub(crate) fn looping_message(queue: &QueueView, now_ms: u64) -> Option<&ReturnedMessage> {
    let loops = |returned: &&ReturnedMessage| {
        returned.returns >= LOOP_RETURNS && returned.at_ms + millis(LOOP_WITHIN) >= now_ms
    };
    queue.most_returned.as_ref().filter(loops)
}

pub(crate) fn redelivery_loop(queue: &QueueView, holder: Option<HolderView>, now_ms: u64) -> Option<Finding> {
    let &ReturnedMessage { message, returns, .. } = looping_message(queue, now_ms)?;
    let mut subject = Subject { message: Some(message), ..Subject::of_queue(queue) };
    let mut summary = format!(
        "Message {message} has come back to queue {} {}.",
        quoted(&queue.spec.name),
        counted(returns.into(), "time")
    );
    let mut by_token = false;
    if let Some(HolderView { connection: Some(connection), consumer_tag, .. }) = holder {
        subject = Subject { consumer_tag, ..subject.with_client(&connection) };
        by_token = connection.by_token;
        summary += &format!(" Worker {} has it now.", client(&subject));
    }
    let mut advice = format!(
        "Look at it with {}, and remove it with {}. {} stops all deliveries meanwhile.",
        queue_command("browse", &subject, "--unacked"),
        queue_command("delete-message", &subject, &message.to_string()),
        queue_command("pause", &subject, "")
    );
    if queue.delivery_limit.is_none() {
        advice += " A delivery limit on the queue would end such loops.";
    }
    Some(Finding {
        kind: Kind::RedeliveryLoop,
        severity: Severity::Warning,
        subject,
        summary,
        advice,
        magnitude: returns.into(),
        by_token,
    })
}
