//! Tests of what comes from a client that sends much.

use bytes::BytesMut;
use warren_core::ErrorKind;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, During};
use warren_socket::{FRAMES_PER_CALL, StateMachine};

use super::harness::{Harness, pattern};
use crate::codec::{FrameKind, write_frame};

#[test]
fn a_half_sent_body_is_held_and_later_frames_wait_until_it_is_loaded() {
    let mut harness = Harness::new();
    let body = pattern(100_000);
    let frames = [Harness::publish_frames("", &body), Harness::publish_frames("", b"next")].concat();
    let mut input = BytesMut::from(&frames[..50_000]);
    assert!(harness.connection.handle_input(&mut input).is_ok());
    assert_eq!(harness.memory.usage().held_bytes, 6 * 8184);
    assert!(harness.connection.take_body_to_load().is_none());

    input.extend_from_slice(&frames[50_000..]);
    assert!(harness.connection.handle_input(&mut input).is_ok());
    assert!(harness.connection.is_busy());
    assert!(harness.take_requests().is_empty());

    harness.load_body();
    harness.send_bytes(&input);
    assert!(matches!(
        &harness.take_requests()[..],
        [Request::Publish(first), Request::Publish(second)]
            if first.content.body == body && second.content.body == "next"
    ));
    let usage = harness.memory.usage();
    assert_eq!((usage.held_bytes, usage.reserved_bytes), (0, 100_000));
    assert!(!harness.connection.has_unfinished());
}

#[test]
fn a_body_whose_channel_fails_while_it_waits_is_dropped() {
    let mut harness = Harness::new();
    harness.send_bytes(&Harness::publish_frames("", &pattern(100_000)));
    harness.emit(ChannelEvent::Failed { error: ErrorKind::NotFound.because("no exchange"), during: During::Publish });
    harness.load_body();
    assert!(harness.take_requests().is_empty());
    assert!(!harness.connection.is_busy() && !harness.connection.has_unfinished());
    assert_eq!(harness.memory.usage(), Default::default());
}

#[test]
fn a_flood_of_tiny_frames_takes_several_calls() {
    let mut harness = Harness::new();
    let mut flood = Vec::new();
    for _ in 0..=FRAMES_PER_CALL {
        write_frame(&mut flood, FrameKind::Heartbeat, 0, |_| ());
    }
    let mut input = BytesMut::from(&flood[..]);
    assert_eq!(harness.connection.handle_input(&mut input).ok(), Some(FRAMES_PER_CALL));
    assert_eq!(harness.connection.handle_input(&mut input).ok(), Some(1));
}
