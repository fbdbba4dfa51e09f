//! Tests of the connection and channel machines.

mod harness;
mod input;
mod output;

use warren_broker::Flush;
use warren_core::Version;
use warren_core::command::{ChannelMode, Request};
use warren_core::effect::{ChannelEvent, Outcome, Reply};
use warren_socket::StateMachine;

use crate::codec::{Method, MethodId, ShortBytes};
use crate::limits;
use harness::{FRAME_MAX, Harness, delivery, pattern};

fn declare(queue: &str) -> Method {
    Method::QueueDeclare {
        reserved: 0,
        queue: queue.into(),
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments: Default::default(),
    }
}

fn channel_close(code: u16, text: &'static str, during: MethodId) -> Method {
    Method::ChannelClose { code, text: ShortBytes(text.into()), class: during.0, method: during.1 }
}

#[test]
fn a_declaration_is_answered_once_the_broker_has_replied() {
    let mut harness = Harness::new();
    harness.send(&declare("jobs\r\n"));
    let requests = harness.take_requests();
    assert!(matches!(&requests[..], [Request::DeclareQueue(spec)] if spec.name == "jobs" && spec.durable));
    assert!(harness.take_methods().is_empty());

    harness.reply(Reply::Queue { name: "jobs".into(), ready: 3, consumers: 1 });
    assert_eq!(harness.take_methods(), [Method::QueueDeclareOk { queue: "jobs".into(), messages: 3, consumers: 1 }]);
}

#[test]
fn a_reserved_queue_name_closes_the_channel() {
    let mut harness = Harness::new();
    harness.send(&declare("amq.\nmine"));
    assert!(matches!(&harness.take_requests()[..], [Request::Close]));

    harness.reply(Reply::Done);
    let text = "ACCESS_REFUSED - queue name 'amq.mine' contains reserved prefix 'amq.*'";
    assert_eq!(harness.take_methods(), [channel_close(403, text, MethodId(50, 10))]);
}

#[test]
fn a_body_in_many_frames_is_one_publish_and_a_run_of_outcomes_is_one_confirm() {
    let mut harness = Harness::new();
    harness.send(&Method::ConfirmSelect { no_wait: false });
    assert!(matches!(&harness.take_requests()[..], [Request::NoteMode(ChannelMode::Confirm)]));
    harness.reply(Reply::Done);
    assert_eq!(harness.take_methods(), [Method::ConfirmSelectOk]);

    let body: Vec<u8> = (0..3 * FRAME_MAX).map(|index| (index % 251) as u8).collect();
    for _ in 0..3 {
        harness.publish("", &body);
        let requests = harness.take_requests();
        assert!(matches!(&requests[..], [Request::Publish(publish)] if publish.content.body[..] == body[..]));
    }
    harness.emit(ChannelEvent::Published { outcome: Outcome::Routed, count: 2 });
    harness.emit(ChannelEvent::Published { outcome: Outcome::Refused, count: 1 });
    assert_eq!(
        harness.take_methods(),
        [Method::BasicAck { tag: 2, multiple: true }, Method::BasicNack { tag: 3, multiple: false, requeue: false }]
    );
}

#[test]
fn an_ack_of_an_unknown_tag_closes_the_channel_after_what_came_before() {
    let mut harness = Harness::new();
    harness.send(&Method::BasicAck { tag: 7, multiple: false });
    assert!(matches!(&harness.take_requests()[..], [Request::Close]));
    assert!(harness.take_methods().is_empty());

    harness.reply(Reply::Done);
    let text = "PRECONDITION_FAILED - unknown delivery tag 7";
    assert_eq!(harness.take_methods(), [channel_close(406, text, MethodId::ACK)]);
}

#[test]
fn when_closes_cross_the_client_is_answered_and_may_reopen_without_a_close_ok() {
    let mut harness = Harness::new();
    harness.send(&Method::BasicAck { tag: 7, multiple: false });
    harness.send(&channel_close(200, "bye", MethodId::default()));
    assert!(matches!(&harness.take_requests()[..], [Request::Close]));

    harness.reply(Reply::Done);
    assert!(matches!(&harness.take_methods()[..], [Method::ChannelClose { code: 406, .. }, Method::ChannelCloseOk]));
    harness.open_channel();
    assert_eq!(harness.connection.session().channels.len(), 2);
}

#[test]
fn in_version_1_a_transaction_commits_as_one_request_without_what_was_rolled_back() {
    let mut harness = Harness::new();
    harness.connection.session().version = Version::V1;
    harness.send(&Method::TxSelect);
    harness.publish("", b"undone");
    harness.send(&Method::TxRollback);
    harness.reply(Reply::Done);
    harness.reply(Reply::Done);
    assert_eq!(harness.take_methods(), [Method::TxSelectOk, Method::TxRollbackOk]);
    harness.take_requests();

    harness.publish("orders", b"first");
    harness.publish("orders", b"second");
    assert!(matches!(&harness.take_requests()[..], [Request::CheckExchange(_)]));

    harness.send(&Method::TxCommit);
    let requests = harness.take_requests();
    let [Request::Commit { publishes, settles }] = &requests[..] else { panic!("no commit in {requests:?}") };
    let bodies: Vec<&[u8]> = publishes.iter().map(|publish| &publish.content.body[..]).collect();
    assert_eq!(bodies, ["first".as_bytes(), "second".as_bytes()]);
    assert!(settles.is_empty());
    harness.reply(Reply::Committed(vec![Outcome::Routed; 2]));
    assert_eq!(harness.take_methods(), [Method::TxCommitOk]);
}

/// A transactional channel that has got the delivery with tag 1.
fn in_transaction(version: Version) -> Harness {
    let mut harness = Harness::new();
    harness.connection.session().version = version;
    harness.send(&Method::TxSelect);
    harness.reply(Reply::Done);
    harness.send(&Method::BasicGet { reserved: 0, queue: "jobs".into(), no_ack: false });
    harness.reply(Reply::Got { delivery: delivery(1, &pattern(10), false), remaining: 0 });
    harness.take_requests();
    harness.take_methods();
    harness
}

#[test]
fn from_version_2_a_transaction_is_staged_and_its_commit_is_empty() {
    let mut harness = in_transaction(Version::V2);
    harness.publish("orders", &pattern(20_000));
    assert!(harness.connection.session().last_flush == Some(Flush::Deferred));
    assert_eq!(harness.connection.session().reservations.len(), 1);
    harness.send(&Method::BasicAck { tag: 1, multiple: false });
    harness.send(&Method::TxCommit);
    let requests = harness.take_requests();
    let [Request::StagePublish(publish), Request::StageSettle(settle), Request::Commit { publishes, settles }] =
        &requests[..]
    else {
        panic!("not staged: {requests:?}")
    };
    assert_eq!(publish.content.body, pattern(20_000));
    assert_eq!(settle.tag, 1);
    assert!(publishes.is_empty() && settles.is_empty());
    assert!(!harness.connection.has_unfinished());

    harness.emit(ChannelEvent::Published { outcome: Outcome::Routed, count: 1 });
    assert!(harness.take_methods().is_empty());
}

#[test]
fn a_staged_transaction_refuses_a_second_ack_of_one_tag() {
    let mut harness = in_transaction(Version::V2);
    harness.send(&Method::BasicAck { tag: 1, multiple: false });
    harness.send(&Method::BasicAck { tag: 1, multiple: false });
    assert!(matches!(&harness.take_requests()[..], [Request::StageSettle(_), Request::Close]));
}

#[test]
fn a_staged_transaction_is_still_limited_in_size() {
    let mut harness = in_transaction(Version::V2);
    let body = vec![0; 1 << 20];
    for _ in 1..limits::TRANSACTION_BYTES >> 20 {
        harness.publish("", &body);
        assert!(matches!(&harness.take_requests()[..], [Request::StagePublish(_)]));
        harness.connection.session().reservations.clear();
    }
    harness.publish("", &body);
    assert!(matches!(&harness.take_requests()[..], [Request::Close]));
    assert_eq!(harness.memory.usage().reserved_bytes, 0);
}

#[test]
fn a_transaction_that_began_in_version_1_ends_so_and_the_next_is_staged() {
    let mut harness = in_transaction(Version::V1);
    harness.send(&Method::BasicAck { tag: 1, multiple: false });
    harness.connection.session().version = Version::V2;
    harness.publish("", &pattern(20_000));
    assert_eq!(harness.memory.usage().reserved_bytes, 0);
    harness.send(&Method::TxCommit);
    harness.publish("", b"next");
    assert!(matches!(
        &harness.take_requests()[..],
        [
            Request::CheckSettle(_),
            Request::CheckExchange(_),
            Request::Commit { publishes, settles },
            Request::StagePublish(_),
        ] if publishes.len() == 1 && settles.len() == 1
    ));
}
