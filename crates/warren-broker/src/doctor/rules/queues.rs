//! The rules about queues and exchanges.

use warren_core::QueueName;
use warren_core::message::DeathReason;
use warren_core::spec::EVENT_EXCHANGE;
use warren_core::traffic::Flow;
use warren_core::view::{ExchangeView, PublisherView, QueueView};

use super::{
    DEAD_LETTERS, DEAD_LETTERS_FOR, FLOOD_FACTOR, FLOOD_FOR, FLOOD_RATE, FLOOD_SHARE_PERCENT, NO_CONSUMERS_FOR,
    ONE_BATCH, RECENT, UNROUTABLE_PUBLISHES, UNROUTABLE_WITHIN,
};
use crate::doctor::words::{client, close_command, counted, duration, number, queue_command, quoted, vhost_option};
use crate::doctor::{Finding, Kind, Severity, Subject};
use crate::history::{Counts, History, INTERVAL, Sample, millis};

/// A queue that is no stream, as it is now and as it has been.
pub(crate) struct ObservedQueue {
    pub view: QueueView,
    /// The [`RECENT`] samples. A node that has just started has fewer, or none.
    pub past: History,
    pub now_ms: u64,
}

/// What a queue's first ready message tells of why it waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Head {
    Plain,
    /// It has a TTL of its own.
    Expiring,
    DeadLetter {
        reason: DeathReason,
        origin: QueueName,
    },
}

impl ObservedQueue {
    pub(super) fn name(&self) -> String {
        quoted(&self.view.spec.name)
    }

    fn waited_ms(&self) -> u64 {
        self.view.waiting_since_ms.map_or(0, |since_ms| self.now_ms.saturating_sub(since_ms))
    }

    /// The counts in the oldest sample that is not from before `at_ms`.
    fn first_since(&self, at_ms: u64) -> Option<Counts> {
        self.past.samples.iter().rev().find(|sample| sample.at_ms >= at_ms).map(|sample| sample.counts)
    }

    /// The acks since a time, as far as the samples show.
    pub(super) fn acks_since(&self, at_ms: u64) -> u64 {
        self.first_since(at_ms).map_or(0, |then| self.view.traffic[Flow::Acked].saturating_sub(then.acked))
    }

    /// Whether it has a setting, as an argument or by a policy.
    fn has_setting(&self, key: &str) -> bool {
        self.view.spec.arguments.get(format!("x-{key}")).is_some()
            || self.view.effective_definition().get(key).is_some()
    }

    /// Whether its messages are meant to wait, and go on by themselves, as in a queue for delayed retries.
    fn is_for_waiting(&self, head: &Head) -> bool {
        let expires = *head == Head::Expiring || self.has_setting("message-ttl");
        self.view.consumers == 0 && expires && self.has_setting("dead-letter-exchange")
    }

    /// Whether it has no consumers, and nobody gets or pulls from it either.
    fn is_deserted(&self) -> bool {
        let is_acked = self.view.traffic.per_second(Flow::Acked, self.now_ms) > 0.0
            || self.acks_since(self.now_ms.saturating_sub(millis(NO_CONSUMERS_FOR))) > 0;
        self.view.consumers == 0 && self.view.unacked == 0 && !is_acked
    }

    /// By how many messages it has grown, if it has for long enough to lack consumers.
    fn slow_growth(&self) -> Option<u64> {
        let then = self.first_since(self.view.waiting_since_ms? + millis(ONE_BATCH))?;
        let growth = self.view.ready.saturating_sub(then.ready);
        (growth > 0 && self.waited_ms() >= millis(NO_CONSUMERS_FOR)).then_some(growth)
    }

    /// The rates of publishes and of acks, if it is growing fast.
    fn fast_growth(&self) -> Option<(f64, f64)> {
        let outruns = |published: f64, acked: f64| published >= (FLOOD_RATE as f64).max(FLOOD_FACTOR as f64 * acked);
        let has_grown = |pair: &[Sample]| {
            let [newer, older] = [pair[0].counts, pair[1].counts];
            let rate = |flow| newer.total(flow).saturating_sub(older.total(flow)) as f64 / INTERVAL.as_secs_f64();
            newer.ready > older.ready && outruns(rate(Flow::Published), rate(Flow::Acked))
        };
        let intervals = (millis(FLOOD_FOR) / millis(INTERVAL)) as usize;
        let has_lasted = self.past.samples.get(..=intervals)?.windows(2).all(has_grown);
        let goes_on = self.view.ready >= self.past.samples[0].counts.ready;
        let [published, acked] =
            [Flow::Published, Flow::Acked].map(|flow| self.view.traffic.per_second(flow, self.now_ms));
        let is_growing = has_lasted && goes_on && outruns(published, acked) && self.waited_ms() >= millis(FLOOD_FOR);
        is_growing.then_some((published, acked))
    }

    /// Whether it is growing, which puts it first in line to have its head read.
    pub fn is_growing(&self) -> bool {
        self.slow_growth().is_some() || self.fast_growth().is_some()
    }

    /// Whether its findings depend on its head, which takes a read of the disk.
    pub fn needs_head(&self) -> bool {
        let may_pile_up = self.view.ready >= DEAD_LETTERS && self.waited_ms() >= millis(DEAD_LETTERS_FOR);
        let is_suspect = self.view.consumers == 0 && !self.view.is_paused && (may_pile_up || self.is_growing());
        is_suspect && !self.is_for_waiting(&Head::Plain)
    }

    fn finding(&self, kind: Kind, magnitude: u64, summary: String, advice: String) -> Finding {
        Finding {
            kind,
            severity: Severity::Warning,
            subject: Subject::of_queue(&self.view),
            summary,
            advice,
            magnitude,
            by_token: false,
        }
    }

    fn command(&self, verb: &str) -> String {
        queue_command(verb, &Subject::of_queue(&self.view), "")
    }
}

/// Why a queue's messages wait, if that is wrong. The head may be given as plain if the queue does not need it.
pub(crate) fn backlog(queue: &ObservedQueue, head: &Head) -> Vec<Finding> {
    if queue.view.is_paused {
        return Vec::from_iter(paused(queue));
    }
    if queue.view.ready == 0 || queue.is_for_waiting(head) {
        return Vec::new();
    }
    match head {
        Head::DeadLetter { reason, origin } => Vec::from_iter(dead_letters(queue, *reason, origin)),
        Head::Plain | Head::Expiring => no_consumers(queue).into_iter().chain(growing(queue)).collect(),
    }
}

fn paused(queue: &ObservedQueue) -> Option<Finding> {
    let held = Some(queue.view.ready + queue.view.delayed).filter(|held| *held > 0)?;
    let summary = format!("Queue {} is paused, and holds {}.", queue.name(), counted(held, "message"));
    let advice = format!("Resume its deliveries with {}.", queue.command("resume"));
    Some(Finding { severity: Severity::Notice, ..queue.finding(Kind::PausedQueue, held, summary, advice) })
}

fn dead_letters(queue: &ObservedQueue, reason: DeathReason, origin: &QueueName) -> Option<Finding> {
    let ready = queue.view.ready;
    if ready < DEAD_LETTERS || queue.waited_ms() < millis(DEAD_LETTERS_FOR) || !queue.is_deserted() {
        return None;
    }
    let cause = match reason {
        DeathReason::Rejected => "was rejected",
        DeathReason::Expired => "expired",
        DeathReason::MaxLength => "met the length limit",
        DeathReason::DeliveryLimit => "met the delivery limit",
    };
    let summary = format!(
        "Queue {} holds {}, and has no consumers. The oldest {cause} in queue {}, {} ago.",
        queue.name(),
        counted(ready, "dead letter"),
        quoted(origin),
        duration(queue.waited_ms())
    );
    let advice = format!(
        "See why they died with {}. Once the cause is fixed, send them back with {}.",
        queue.command("dead-letters"),
        queue.command("redrive")
    );
    Some(queue.finding(Kind::DeadLetters, ready, summary, advice))
}

fn no_consumers(queue: &ObservedQueue) -> Option<Finding> {
    let growth = queue.slow_growth().filter(|_| queue.is_deserted())?;
    let summary = format!(
        "Queue {} has no consumers, and has grown by {} to {} within a minute. The oldest has waited {}.",
        queue.name(),
        number(growth),
        counted(queue.view.ready, "message"),
        duration(queue.waited_ms())
    );
    let advice = format!(
        "Start its workers. If nothing is meant to read it, unbind or delete it. {} shows what is in it.",
        queue.command("browse")
    );
    Some(queue.finding(Kind::NoConsumers, queue.view.ready, summary, advice))
}

/// Its magnitude is the rate of publishes, which [`flooding`] reads.
fn growing(queue: &ObservedQueue) -> Option<Finding> {
    let (published, acked) = queue.fast_growth()?;
    let summary = format!(
        "Queue {} gets {} a second and its consumers finish {}, so it has grown to {}.",
        queue.name(),
        counted(published.round() as u64, "message"),
        number(acked.round() as u64),
        counted(queue.view.ready, "message")
    );
    let advice = "Add workers, or slow its publishers down.".into();
    Some(queue.finding(Kind::GrowingQueue, published.round() as u64, summary, advice))
}

/// What takes the place of a growing queue's finding, if the first of its publishers is the cause.
pub(crate) fn flooding(growing: &Finding, publishers: &[PublisherView], now_ms: u64) -> Option<Finding> {
    let publisher = publishers.first()?;
    let rate = |publisher: &PublisherView| publisher.traffic.per_second(Flow::Published, now_ms);
    // The list lacks dead letters and the slowest publishers, and the finding is a moment older.
    let whole = publishers.iter().map(rate).sum::<f64>().max(growing.magnitude as f64);
    let percent = (100.0 * rate(publisher) / whole).round() as u64;
    if percent < FLOOD_SHARE_PERCENT {
        return None;
    }
    let subject = Subject {
        user: Some(publisher.user.clone()),
        client_name: publisher.client_name.clone(),
        ..growing.subject.clone()
    };
    let subject = match &publisher.connection {
        Some(connection) => subject.with_client(connection),
        None => subject,
    };
    let summary = format!(
        "Publisher {} floods queue {}, and sends {percent}% of its messages. {}",
        client(&subject),
        quoted(subject.queue.as_deref().unwrap_or_default()),
        growing.summary
    );
    let close =
        close_command(&subject).map(|command| format!(" To cut it off now, run {command}.")).unwrap_or_default();
    let advice = format!("Slow that client down, or add workers if the load is real.{close}");
    Some(Finding { kind: Kind::FloodingPublisher, subject, summary, advice, ..growing.clone() })
}

/// Whether an exchange has had an unroutable publish lately. Nobody need bind all of the broker's own events.
pub(crate) fn has_unroutable(exchange: &ExchangeView, now_ms: u64) -> bool {
    let is_recent = exchange.unroutable.last_at_ms.is_some_and(|at_ms| at_ms + millis(UNROUTABLE_WITHIN) >= now_ms);
    is_recent && exchange.spec.name != EVENT_EXCHANGE
}

pub(crate) fn unroutable(exchange: &ExchangeView, past: &History, now_ms: u64) -> Option<Finding> {
    let total = exchange.unroutable.total;
    let is_old_enough = |sample: &&Sample| sample.at_ms + millis(RECENT) <= now_ms;
    let recent = total.saturating_sub(past.samples.iter().find(is_old_enough).map_or(0, |then| then.counts.unroutable));
    if !has_unroutable(exchange, now_ms) || recent < UNROUTABLE_PUBLISHES {
        return None;
    }
    let name = &exchange.spec.name;
    let subject = Subject { vhost: Some(exchange.vhost.clone()), exchange: Some(name.clone()), ..Subject::default() };
    let (title, remedy) = match name.is_empty() {
        true => (
            "The default exchange".into(),
            format!("declare a queue of that name. `warren queue list{}`", vhost_option(&subject)),
        ),
        false => (
            format!("Exchange {}", quoted(name)),
            format!("bind a queue for it. `warren binding list{}`", vhost_option(&subject)),
        ),
    };
    let summary = format!(
        "{title} has found no queue for {}, which were dropped or returned. The last had the routing key {}, {} ago.",
        counted(total, "message"),
        quoted(exchange.unroutable.last_key.as_deref().unwrap_or_default()),
        duration(now_ms.saturating_sub(exchange.unroutable.last_at_ms?))
    );
    let advice = format!("Correct the publisher's routing key, or {remedy} shows what there is.");
    Some(Finding {
        kind: Kind::UnroutablePublishes,
        severity: Severity::Warning,
        subject,
        summary,
        advice,
        magnitude: recent,
        by_token: false,
    })
}
