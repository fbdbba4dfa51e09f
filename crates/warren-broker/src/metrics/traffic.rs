//! What is counted as it happens: a batch at a time, so that it costs the hot path little.

use std::sync::LazyLock;

use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, default_registry};
use tokio::time::Instant;
use warren_core::command::{Command, Protocol, Request};
use warren_core::effect::{ChannelEvent, Effect, Event, Outcome, Reply};
use warren_core::traffic::Tally;

use super::registered;

/// RabbitMQ's buckets for message sizes, which its dashboard asks for by name.
pub(super) const SIZES: [f64; 8] = [1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 5e7, 1e8];
const CONFIRM_SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
const WAIT_SECONDS: [f64; 13] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 86400.0];
const ENTRY_STEPS: [f64; 9] = [16.0, 64.0, 256.0, 1024.0, 4096.0, 16_384.0, 65_536.0, 262_144.0, 1_048_576.0];

macro_rules! series {
    ($($field:ident: $kind:ident = $name:literal, $help:literal $(, $buckets:ident)?;)*) => {
        pub struct Metrics {
            $(pub $field: $kind,)*
        }

        pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
            $($field: registered(default_registry(), series!(@make $kind, $name, $help $(, $buckets)?)),)*
        });
    };
    (@make $kind:ident, $name:literal, $help:literal) => {
        $kind::new($name, $help)
    };
    (@make $kind:ident, $name:literal, $help:literal, $buckets:ident) => {
        $kind::with_opts(HistogramOpts::new($name, $help).buckets($buckets.into()))
    };
}

series! {
    connections: IntGauge = "rabbitmq_connections", "Open AMQP connections and gRPC streams";
    connections_opened: IntCounter = "rabbitmq_connections_opened_total", "Connections opened";
    connections_closed: IntCounter = "rabbitmq_connections_closed_total", "Connections closed";
    channels: IntGauge = "rabbitmq_channels", "Open channels";
    channels_opened: IntCounter = "rabbitmq_channels_opened_total", "Channels opened";
    channels_closed: IntCounter = "rabbitmq_channels_closed_total", "Channels closed";
    publishers: IntGauge = "rabbitmq_global_publishers", "Channels that have published, and senders of AMQP 1.0";
    amqp10_connections: IntGauge = "warren_amqp10_connections", "Open connections of AMQP 1.0";
    amqp10_sessions: IntGauge = "warren_amqp10_sessions", "Their sessions";
    amqp10_senders: IntGauge = "warren_amqp10_incoming_links", "Their links on which the client sends";
    amqp10_receivers: IntGauge = "warren_amqp10_outgoing_links", "Their links on which the client receives";
    queues_declared: IntCounter = "rabbitmq_queues_declared_total", "Declarations of queues, new or not";
    queues_created: IntCounter = "rabbitmq_queues_created_total", "Queues created";
    queues_deleted: IntCounter = "rabbitmq_queues_deleted_total", "Queues deleted";
    leader_changes: IntCounter = "warren_raft_leader_changes_total", "New leaders that this node has seen";
    skipped_batches: IntCounter = "warren_raft_skipped_batches_total", "Batches that came in the log before their turn";

    logins_refused: IntCounter = "warren_logins_refused_total", "Logins that have failed";
    over_user_limit: IntCounter = "warren_user_limit_refusals_total", "Connections and channels past a user's limit";
    audit_records: IntCounter = "warren_audit_records_total", "Lines written to the audit log";
    events_dropped: IntCounter = "warren_events_dropped_total", "Events that did not reach the event exchange";

    received: IntCounter = "rabbitmq_global_messages_received_total", "Messages received from publishers";
    to_confirm: IntCounter = "rabbitmq_global_messages_received_confirm_total", "Those that asked for a confirm";
    confirmed: IntCounter = "rabbitmq_global_messages_confirmed_total", "Messages confirmed to publishers";
    routed: IntCounter = "rabbitmq_global_messages_routed_total", "Messages that reached at least one queue";
    dropped: IntCounter = "rabbitmq_global_messages_unroutable_dropped_total", "Unroutable messages dropped";
    returned: IntCounter = "rabbitmq_global_messages_unroutable_returned_total", "Unroutable messages returned";
    refused: IntCounter = "warren_messages_refused_total", "Messages that a full queue refused";
    paced: IntCounter = "warren_publishes_paced_total", "Publishes that waited for a virtual host's max-publish-rate";
    deduplicated: IntCounter = "warren_messages_deduplicated_total", "Duplicates that a queue dropped";

    delivered: IntCounter = "rabbitmq_global_messages_delivered_total", "Messages delivered";
    consumed_manual: IntCounter = "rabbitmq_global_messages_delivered_consume_manual_ack_total", "To consumers that ack";
    consumed_auto: IntCounter = "rabbitmq_global_messages_delivered_consume_auto_ack_total", "To consumers with auto-ack";
    got_manual: IntCounter = "rabbitmq_global_messages_delivered_get_manual_ack_total", "To gets that ack";
    got_auto: IntCounter = "rabbitmq_global_messages_delivered_get_auto_ack_total", "To gets with auto-ack";
    got_empty: IntCounter = "rabbitmq_global_messages_get_empty_total", "Gets that found nothing";
    redelivered: IntCounter = "rabbitmq_global_messages_redelivered_total", "Deliveries marked redelivered";
    acked: IntCounter = "rabbitmq_global_messages_acknowledged_total", "Messages acked";
    overdue: IntCounter = "warren_acks_overdue_total", "Deliveries taken back after an ack timeout";
    rejected: IntCounter = "rabbitmq_global_messages_dead_lettered_rejected_total", "Messages that died by rejection";
    expired: IntCounter = "rabbitmq_global_messages_dead_lettered_expired_total", "Messages that died of a TTL";
    pushed_out: IntCounter = "rabbitmq_global_messages_dead_lettered_maxlen_total", "Messages that died of a length limit";
    given_up: IntCounter = "rabbitmq_global_messages_dead_lettered_delivery_limit_total", "Messages that died of a delivery limit";

    sizes: Histogram = "rabbitmq_message_size_bytes", "The bodies of published messages", SIZES;
    confirm_time: Histogram = "warren_confirm_seconds", "From a publish until a majority has it on disk", CONFIRM_SECONDS;
    wait_time: Histogram = "warren_queue_wait_seconds", "From a message's arrival in a queue until its delivery", WAIT_SECONDS;
    entry_steps: Histogram = "warren_entry_steps", "The work of each applied log entry, in steps", ENTRY_STEPS;
}

/// Counts something as open until it is dropped.
pub struct Presence(&'static IntGauge, Option<&'static IntCounter>);

impl Presence {
    /// For a gauge whose churn is not counted.
    pub(super) fn of(open: &'static IntGauge) -> Self {
        Self::enter(open, None)
    }

    fn enter(open: &'static IntGauge, churn: Option<(&IntCounter, &'static IntCounter)>) -> Self {
        open.inc();
        if let Some((opened, _)) = churn {
            opened.inc();
        }
        Self(open, churn.map(|(_, closed)| closed))
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.dec();
        if let Some(closed) = self.1 {
            closed.inc();
        }
    }
}

/// Counts a connection as open until it is dropped.
pub struct ConnectionPresence {
    _among_all: Presence,
    _among_amqp10: Option<Presence>,
}

impl Metrics {
    pub(crate) fn enter_connection(&'static self, protocol: &Protocol) -> ConnectionPresence {
        ConnectionPresence {
            _among_all: Presence::enter(&self.connections, Some((&self.connections_opened, &self.connections_closed))),
            _among_amqp10: matches!(protocol, Protocol::Amqp10 { .. }).then(|| Presence::of(&self.amqp10_connections)),
        }
    }

    pub(crate) fn enter_channel(&'static self) -> Presence {
        Presence::enter(&self.channels, Some((&self.channels_opened, &self.channels_closed)))
    }

    pub(crate) fn enter_publisher(&'static self) -> Presence {
        Presence::of(&self.publishers)
    }

    /// Counts publishes as confirmed, unless they were refused.
    pub(crate) fn count_confirmed(&self, outcome: Outcome, count: u32) {
        if outcome != Outcome::Refused {
            self.confirmed.inc_by(count.into());
        }
    }

    /// Counts the publishes among some commands, and returns how many there are.
    pub(crate) fn count_publishes(&self, commands: &[Command]) -> u64 {
        let publishes = commands.iter().flat_map(|command| match command {
            Command::On(_, Request::Publish(publish) | Request::StagePublish(publish)) => std::slice::from_ref(publish),
            Command::On(_, Request::Commit { publishes, .. }) => publishes,
            _ => &[],
        });
        let mut sizes = None;
        for publish in publishes {
            sizes.get_or_insert_with(|| self.sizes.local()).observe(publish.content.body.len() as f64);
        }
        let Some(sizes) = sizes else { return 0 };
        let count = sizes.get_sample_count();
        self.received.inc_by(count);
        count
    }

    pub(crate) fn count_confirm_time(&self, publishes: u64, since: Instant) {
        if publishes > 0 {
            let times = self.confirm_time.local();
            let seconds = since.elapsed().as_secs_f64();
            for _ in 0..publishes {
                times.observe(seconds);
            }
        }
    }

    /// Counts the deliveries of a stream's reader, which come from no entry.
    pub(crate) fn count_read(&self, count: u64, auto_ack: bool) {
        self.delivered.inc_by(count);
        if auto_ack { &self.consumed_auto } else { &self.consumed_manual }.inc_by(count);
    }

    /// Counts this node's part of an applied entry.
    pub(crate) fn count_entry(&self, tally: Tally, effects: &[Effect]) {
        let mut routed = 0;
        let mut unroutable = 0;
        let mut refused = 0;
        let mut returned = 0;
        let mut got_empty = 0;
        let mut redelivered = 0;
        // Each holds the deliveries with manual ack, and then those with auto-ack.
        let mut consumed = [0; 2];
        let mut got = [0; 2];
        let mut waits = None;
        let mut count_outcome = |outcome, count| match outcome {
            Outcome::Routed | Outcome::Duplicate => routed += count,
            Outcome::Unroutable => unroutable += count,
            Outcome::Refused => refused += count,
        };
        for effect in effects {
            let Event::On(_, event) = &effect.event else { continue };
            match event {
                ChannelEvent::Published { outcome, count } => count_outcome(*outcome, u64::from(*count)),
                ChannelEvent::Replied(Reply::Committed(outcomes)) => {
                    outcomes.iter().for_each(|one| count_outcome(*one, 1))
                }
                ChannelEvent::Returned(_) => returned += 1,
                ChannelEvent::Replied(Reply::Empty) => got_empty += 1,
                ChannelEvent::Delivered { delivery, .. } | ChannelEvent::Replied(Reply::Got { delivery, .. }) => {
                    let by_ack = if matches!(event, ChannelEvent::Replied(_)) { &mut got } else { &mut consumed };
                    by_ack[usize::from(delivery.auto_ack)] += 1;
                    redelivered += u64::from(delivery.returns > 0);
                    waits.get_or_insert_with(|| self.wait_time.local()).observe(delivery.waited_ms as f64 / 1000.0);
                }
                _ => {}
            }
        }
        let dropped = u64::saturating_sub(unroutable, returned);
        let counts = [
            (&self.routed, routed),
            (&self.refused, refused),
            (&self.dropped, dropped),
            (&self.returned, returned),
            (&self.delivered, consumed.iter().chain(&got).sum()),
            (&self.consumed_manual, consumed[0]),
            (&self.consumed_auto, consumed[1]),
            (&self.got_manual, got[0]),
            (&self.got_auto, got[1]),
            (&self.got_empty, got_empty),
            (&self.redelivered, redelivered),
            (&self.queues_declared, tally.queues_declared),
            (&self.queues_created, tally.queues_created),
            (&self.queues_deleted, tally.queues_deleted),
            (&self.acked, tally.acked),
            (&self.overdue, tally.overdue),
            (&self.deduplicated, tally.deduplicated),
            (&self.rejected, tally.dead_rejected),
            (&self.expired, tally.dead_expired),
            (&self.pushed_out, tally.dead_of_max_length),
            (&self.given_up, tally.dead_of_delivery_limit),
        ];
        for (counter, count) in counts {
            if count > 0 {
                counter.inc_by(count);
            }
        }
    }
}
