//! Tests of the connection and channel machines.

mod harness;

use warren_core::command::{ChannelMode, Request};
use warren_core::effect::{ChannelEvent, Outcome, Reply};

use crate::codec::{Method, MethodId, ShortBytes};
use harness::{FRAME_MAX, Harness};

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
fn a_transaction_commits_as_one_request_without_what_was_rolled_back() {
    let mut harness = Harness::new();
    harness.send(&Method::TxSelect);
    harness.publish("", b"undone");
    harness.send(&Method::TxRollback);
    harness.reply(Reply::Done);
    harness.reply(Reply::Done);
    assert_eq!(harness.take_methods(), [Method::TxSelectOk, Method::TxRollbackOk]);
    harness.take_requests();

    harness.publish("orders", b"first");
    harness.publish("orders", b"second");
    assert!(matches!(
        &harness.take_requests()[..],
        [Request::CheckExchange(_), Request::NoteRoute { index: 0, .. }, Request::NoteRoute { index: 1, .. }]
    ));

    harness.send(&Method::TxCommit);
    let requests = harness.take_requests();
    let [Request::Commit { publishes, settles }] = &requests[..] else { panic!("no commit in {requests:?}") };
    let bodies: Vec<&[u8]> = publishes.iter().map(|publish| &publish.content.body[..]).collect();
    assert_eq!(bodies, ["first".as_bytes(), "second".as_bytes()]);
    assert!(settles.is_empty());
    harness.reply(Reply::Committed(vec![Outcome::Routed; 2]));
    assert_eq!(harness.take_methods(), [Method::TxCommitOk]);
}
