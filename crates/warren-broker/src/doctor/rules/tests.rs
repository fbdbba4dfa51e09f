use std::sync::Arc;
use std::time::Duration;

use warren_core::command::{ClientInfo, Ends, Protocol};
use warren_core::message::{DeathReason, Table, Value};
use warren_core::spec::{EVENT_EXCHANGE, ExchangeKind, ExchangeSpec, QueueSpec};
use warren_core::traffic::{Count, Flow, Meter};
use warren_core::view::{
    ConnectionView, ConsumerView, ExchangeView, PublisherView, QueueView, ReturnedMessage, UnroutableView,
};
use warren_core::{GroupId, MessageId, NodeId};
use warren_format::Convert;

use super::queues::{Head, ObservedQueue};
use super::*;
use crate::doctor::churn::{Churn, Churner};
use crate::doctor::cluster::Vitals;
use crate::doctor::{Diagnosis, FINDINGS_OF_A_KIND, Finding, Kind, Severity};
use crate::history::{Counts, History, Sample};
use crate::resources::Usage;
use crate::{Alarms, GroupReport, GroupState, ReplicaReport, Role};

const NOW_MS: u64 = 1_800_000_000_000;
const DAY_S: i64 = 86_400;

fn ago(seconds: u64) -> u64 {
    NOW_MS - 1000 * seconds
}

fn kinds<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Vec<Kind> {
    findings.into_iter().map(|finding| finding.kind).collect()
}

/// Counts two minutes of a flow, whose rate is given by how many seconds ago it was.
fn count(rate: impl Fn(u64) -> u64) -> Count {
    let mut count = Count::default();
    (1..=1200_u64).rev().filter(|tenths| tenths % 5 == 0).for_each(|tenths| {
        let in_second = rate(tenths.div_ceil(10));
        count.add(if tenths % 10 == 0 { in_second / 2 } else { in_second - in_second / 2 }, NOW_MS - 100 * tenths);
    });
    count
}

/// A queue that has had these rates of publishes and acks, each by how many seconds ago it was.
fn queue(consumers: u64, publishes: impl Fn(u64) -> u64, acks: impl Fn(u64) -> u64) -> ObservedQueue {
    let counts = |back: u64| {
        let published = (back + 1..=120).map(&publishes).sum();
        let acked = (back + 1..=120).map(&acks).sum();
        Counts { published, acked, ready: published - acked, ..Counts::default() }
    };
    let mut traffic = Meter::default();
    traffic.merge(Flow::Published, count(&publishes));
    traffic.merge(Flow::Acked, count(&acks));
    let now = counts(0);
    let view = QueueView {
        vhost: "/".into(),
        spec: Arc::new(QueueSpec { name: "orders".into(), ..QueueSpec::default() }),
        policy: None,
        operator_policy: None,
        ready: now.ready,
        ready_bytes: 0,
        unacked: 0,
        unacked_bytes: 0,
        persistent: 0,
        delayed: 0,
        held_letters: 0,
        held_letter_bytes: 0,
        waiting_since_ms: (0..120).rev().find(|back| counts(*back).published > now.acked).map(|back| ago(back + 1)),
        head_message_timestamp: None,
        delivery_limit: None,
        consumers,
        traffic,
        keys: None,
        stream: None,
        is_paused: false,
        most_returned: None,
    };
    let samples = (0..=60).step_by(5).map(|back| Sample { at_ms: ago(back), counts: counts(back) }).collect();
    ObservedQueue { view, past: History { samples }, now_ms: NOW_MS }
}

/// A rate that has held from so many seconds ago until so many.
fn during(from: u64, until: u64, rate: u64) -> impl Fn(u64) -> u64 {
    move |back| if back <= from && back > until { rate } else { 0 }
}

fn never(_: u64) -> u64 {
    0
}

fn backlog(queue: &ObservedQueue) -> Vec<Kind> {
    kinds(&queues::backlog(queue, &Head::Plain))
}

fn connection() -> ConnectionView {
    let ends = Ends { peer: ([10, 0, 0, 5], 40_000).into(), local: ([10, 0, 0, 1], 5672).into(), tls: false };
    let protocol = Protocol::Amqp10 {
        mechanism: "PLAIN".into(),
        container_id: "billing".into(),
        idle_timeout_ms: 0,
        frame_max: 0,
        channel_max: 0,
    };
    ConnectionView {
        id: Convert::from_form((1, 1)).unwrap(),
        node: NodeId(1),
        vhost: "/".into(),
        user: "app".into(),
        client: Arc::new(ClientInfo { ends, protocol, properties: Default::default() }),
        opened_at_ms: 0,
        channels: 1,
        by_token: false,
        traffic: Meter::default(),
        socket: None,
    }
}

fn worker(holding_s: u64, settled_s: Option<u64>) -> ConsumerView {
    ConsumerView {
        connection: connection(),
        channel_number: 1,
        queue: "orders".into(),
        tag: "w".into(),
        arguments: Table::default(),
        prefetch: 10,
        unacked: 10,
        auto_ack: false,
        exclusive: false,
        single_active: false,
        active: true,
        timeout_ms: None,
        credit: None,
        key: Convert::from_form((1, 2)).unwrap(),
        is_reader: false,
        traffic: Meter::default(),
        oldest_unacked_ms: Some(ago(holding_s)),
        last_settled_ms: settled_s.map(ago),
    }
}

fn publisher(rate: u64) -> PublisherView {
    let mut traffic = Meter::default();
    traffic.merge(Flow::Published, count(|_| rate));
    PublisherView {
        user: "app".into(),
        by_token: false,
        connection: Some(connection()),
        host: None,
        client_name: None,
        traffic,
        last_at_ms: NOW_MS,
    }
}

#[test]
fn a_healthy_queue_has_no_finding() {
    for (state, queue) in [
        ("idle", queue(0, never, never)),
        ("busy", queue(2, |_| 1000, |_| 1000)),
        ("draining", queue(2, during(120, 100, 5000), during(100, 0, 100))),
        ("draining while fed", queue(2, |back| if back > 100 { 5000 } else { 100 }, during(100, 0, 200))),
        ("just declared", queue(0, during(6, 0, 1000), never)),
        ("given one batch", queue(0, during(40, 35, 1000), never)),
        ("no longer fed", queue(0, during(120, 65, 5), never)),
        ("polled", queue(0, |_| 5, |back| if back == 12 { 20 } else { 0 })),
        ("a flood that has ended", queue(1, during(60, 5, 1000), during(60, 0, 10))),
    ] {
        assert_eq!(backlog(&queue), [], "{state}");
    }
}

#[test]
fn a_queue_whose_messages_expire_into_another_needs_no_consumers() {
    let mut retries = queue(0, |_| 100, never);
    let arguments = Table::from_iter([("x-dead-letter-exchange", Value::from("work"))]);
    retries.view.spec = Arc::new(QueueSpec { arguments, ..QueueSpec::default() });
    assert!(retries.needs_head());
    assert_eq!(backlog(&retries), [Kind::NoConsumers, Kind::GrowingQueue]);
    assert_eq!(queues::backlog(&retries, &Head::Expiring), []);
    retries.view.policy = Some(("retries".into(), Table::from_iter([("message-ttl", Value::I32(600_000))])));
    assert!(!retries.needs_head());
    assert_eq!(backlog(&retries), []);
}

#[test]
fn a_growing_queue_lacks_consumers_once_its_oldest_message_has_waited() {
    assert_eq!(backlog(&queue(0, during(15, 0, 2), never)), []);
    let found = queues::backlog(&queue(0, during(30, 0, 2), never), &Head::Plain);
    assert_eq!(kinds(&found), [Kind::NoConsumers]);
    assert_eq!(
        found[0].summary,
        "Queue 'orders' has no consumers, and has grown by 40 to 60 messages within a minute. The oldest has waited 30 seconds."
    );
    assert_eq!(backlog(&queue(1, during(30, 0, 2), never)), []);
}

#[test]
fn a_flood_is_blamed_on_a_publisher_only_if_that_sends_most_of_it() {
    let found = queues::backlog(&queue(1, during(15, 0, 500), during(15, 0, 10)), &Head::Plain);
    assert_eq!(kinds(&found), [Kind::GrowingQueue]);
    assert_eq!(queues::flooding(&found[0], &[publisher(260), publisher(240)], NOW_MS), None);
    assert_eq!(queues::flooding(&found[0], &[publisher(100)], NOW_MS), None);
    let flood = queues::flooding(&found[0], &[publisher(450), publisher(50)], NOW_MS).unwrap();
    assert_eq!((flood.kind, flood.subject.client_name.as_deref()), (Kind::FloodingPublisher, Some("billing")));
    assert!(flood.summary.contains("90%") && flood.summary.contains("7,350 messages"), "{}", flood.summary);
    assert!(flood.advice.contains("`warren connection close '10.0.0.5:40000 -> 10.0.0.1:5672'`"), "{}", flood.advice);
}

#[test]
fn dead_letters_are_reported_as_such_and_not_as_a_lack_of_consumers() {
    let head = Head::DeadLetter { reason: DeathReason::Rejected, origin: "work".into() };
    let found = queues::backlog(&queue(0, during(30, 0, 10), never), &head);
    assert_eq!(kinds(&found), [Kind::DeadLetters]);
    assert!(found[0].summary.contains("300 dead letters") && found[0].summary.contains("rejected in queue 'work'"));
    assert_eq!(queues::backlog(&queue(0, during(30, 27, 1), never), &head), []);
}

#[test]
fn a_paused_queue_is_reported_only_as_that_and_only_while_it_holds_messages() {
    for (mut queue, expected) in [(queue(0, |_| 100, never), &[Kind::PausedQueue][..]), (queue(1, never, never), &[])] {
        queue.view.is_paused = true;
        assert_eq!(backlog(&queue), expected);
    }
}

#[test]
fn a_worker_is_blamed_sooner_beside_quick_peers_and_later_beside_slow_ones() {
    let stuck =
        |queue: &ObservedQueue, busy: &[ConsumerView]| workers::stuck(queue, busy, Duration::from_mins(5)).len();
    let quick = queue(2, |_| 10, |_| 10);
    assert_eq!([29, 30].map(|held_s| stuck(&quick, &[worker(held_s, None), worker(0, Some(0))])), [0, 1]);
    let alone = queue(1, never, never);
    assert_eq!([299, 300].map(|held_s| stuck(&alone, &[worker(held_s, Some(400))])), [0, 1]);
    assert_eq!(stuck(&alone, &[worker(3000, Some(5))]), 0, "it works through a long prefetch");
    let slow = queue(2, |back| u64::from(back == 20), |back| u64::from(back == 20));
    assert_eq!([899, 900].map(|held_s| stuck(&slow, &[worker(held_s, None), worker(20, Some(20))])), [0, 1]);
}

#[test]
fn a_message_loops_while_it_keeps_coming_back() {
    let found = |returns, at_ms| {
        let most_returned = Some(ReturnedMessage { message: MessageId(7), returns, at_ms });
        workers::redelivery_loop(&QueueView { most_returned, ..queue(1, never, never).view }, None, NOW_MS)
    };
    assert_eq!([found(9, ago(0)), found(500, ago(31))], [None, None]);
    let looping = found(10, ago(1)).unwrap();
    assert_eq!(looping.subject.message, Some(MessageId(7)));
    assert!(looping.advice.contains("`warren queue delete-message orders 7`"), "{}", looping.advice);
}

#[test]
fn unroutable_publishes_are_reported_while_several_are_recent() {
    let found = |name: &str, total, last_s, a_minute_ago| {
        let exchange = ExchangeView {
            vhost: "/".into(),
            spec: ExchangeSpec { name: name.into(), ..ExchangeSpec::durable("", ExchangeKind::Topic) },
            policy: None,
            policy_definition: Table::default(),
            traffic: Meter::default(),
            unroutable: UnroutableView {
                total,
                last_key: Some("ordr".into()),
                last_at_ms: Some(ago(last_s)),
                ..UnroutableView::default()
            },
        };
        let samples = vec![Sample { at_ms: ago(60), counts: Counts { unroutable: a_minute_ago, ..Counts::default() } }];
        queues::unroutable(&exchange, &History { samples }, NOW_MS)
    };
    assert!(found("shop", 5, 1, 0).unwrap().summary.contains("routing key 'ordr'"));
    assert_eq!(
        [found("shop", 900, 31, 0), found("shop", 900, 1, 899), found(EVENT_EXCHANGE, 900, 1, 0)],
        [None, None, None]
    );
}

#[test]
fn a_replica_is_reported_once_its_trouble_has_lasted_unless_its_node_is() {
    let replica =
        |node, role, lag: Option<u64>| ReplicaReport { node: NodeId(node), role, is_running: lag.is_some(), lag };
    let members = vec![
        replica(1, Role::Leader, Some(0)),
        replica(2, Role::Voter, Some(LAG_ENTRIES + 1)),
        replica(3, Role::Voter, None),
        replica(4, Role::Learner, Some(1 << 20)),
    ];
    let group = GroupReport {
        id: GroupId(1),
        replicas: 3,
        vhosts: 2,
        leader: Some(NodeId(1)),
        state: GroupState::Degraded,
        members,
    };
    assert_eq!(nodes::troubles(&group).count(), 2);
    assert_eq!(nodes::group(&group, |_| false, &[]), []);
    let found = nodes::group(&group, |_| true, &[NodeId(3)]);
    assert_eq!((kinds(&found), found[0].subject.node), (vec![Kind::LaggingReplica], Some(NodeId(2))));
    let down = GroupReport { leader: None, state: GroupState::Unavailable, ..group };
    assert_eq!(kinds(&nodes::group(&down, |_| false, &[])), [Kind::GroupDown]);
}

#[test]
fn a_node_is_judged_by_its_disk_its_certificates_and_its_alarms() {
    let vitals = |writes, waited_ms, waiting_ms| Vitals {
        node: NodeId(1),
        writes,
        waited_ms,
        waiting_ms,
        certificates: Ok(Vec::new()),
        churn: Vec::new(),
    };
    let severity = |vitals: Vitals| nodes::slow_disk(&vitals).map(|finding| finding.severity);
    let disks =
        [vitals(0, 0, 0), vitals(1, 2000, 0), vitals(9000, 30_000, 900), vitals(20, 5000, 0), vitals(0, 0, 5000)];
    assert_eq!(disks.map(severity), [None, None, None, Some(Severity::Warning), Some(Severity::Critical)]);

    let files = [15, 13, 2, -3].map(|days| (format!("{days}.pem"), (NOW_MS / 1000).cast_signed() + days * DAY_S));
    let found = nodes::certificates(&Vitals { certificates: Ok(files.into()), ..vitals(0, 0, 0) }, NOW_MS);
    assert_eq!(
        Vec::from_iter(found.iter().map(|finding| finding.severity)),
        [Severity::Warning, Severity::Critical, Severity::Critical]
    );
    assert_eq!(found[2].summary, "A certificate in '-3.pem' on node 1 expired 3 days ago.");

    let alarms = |disk| kinds(&nodes::alarms(NodeId(1), Alarms { memory: false, disk }, Usage::default()));
    assert_eq!([alarms(false), alarms(true)], [vec![], vec![Kind::Alarm]]);
}

#[test]
fn churn_adds_up_over_nodes_but_not_over_clients() {
    let from = |host: &str| Churn {
        churner: Churner { vhost: "/".into(), user: "app".into(), by_token: false, host: host.into() },
        client_name: None,
        connections: CHURN_CONNECTIONS / 2,
    };
    assert_eq!(nodes::churn([from("a"), from("b")].iter()), []);
    assert_eq!(kinds(&nodes::churn([from("a"), from("b"), from("a")].iter())), [Kind::ConnectionChurn]);
}

#[test]
fn a_diagnosis_keeps_the_largest_of_each_kind_and_counts_the_rest() {
    let one = queues::backlog(&queue(0, |_| 2, never), &Head::Plain).remove(0);
    let mut diagnosis = Diagnosis::default();
    for _ in 0..2 {
        let mut part = Diagnosis::default();
        part.add((1..=1500).map(|magnitude| Finding { magnitude, ..one.clone() }));
        diagnosis.merge(part);
    }
    diagnosis.add([nodes::vhost_down("/".into())]);
    diagnosis.trim();
    assert_eq!(diagnosis.findings.len(), 1 + FINDINGS_OF_A_KIND);
    assert_eq!((diagnosis.findings[0].kind, diagnosis.findings[1].magnitude), (Kind::GroupDown, 1500));
    assert_eq!(diagnosis.left_out, [(Kind::NoConsumers, 3000 - FINDINGS_OF_A_KIND as u64)]);
}
