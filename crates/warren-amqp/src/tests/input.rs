//! Tests of what comes from a client that sends much.

use bytes::{BufMut, BytesMut};
use warren_broker::memory::{Memory, MemoryPlan};
use warren_core::ErrorKind;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, During};

use super::harness::{Harness, pattern};
use crate::codec::{FrameKind, write_frame};
use crate::connection::FRAMES_PER_CALL;
use crate::input::{Demand, Input};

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

/// Plays a client that fills every read, and returns the size of the last.
fn flood(input: &mut Input, demand: Demand) -> usize {
    let mut read = 0;
    for _ in 0..200 {
        if demand == Demand::Frames {
            drop(input.bytes.split());
        }
        if !input.prepare(demand, false) {
            break;
        }
        read = input.bytes.capacity() - input.bytes.len();
        input.bytes.put_bytes(0, read);
        input.note_read(read, demand);
    }
    read
}

#[test]
fn reads_grow_only_with_a_loan_and_shrink_when_memory_is_tight() {
    let memory = Memory::new(MemoryPlan { held_bytes: 2 << 20, ..MemoryPlan::within(0) }, None);
    let mut first = Input::new(memory.loan());
    let mut second = Input::new(memory.loan());
    assert_eq!(flood(&mut first, Demand::Frames), 256 << 10);
    assert_eq!(flood(&mut second, Demand::Frames), 16 << 10);

    first.bytes.clear();
    first.prepare(Demand::Frames, true);
    assert_eq!(first.bytes.capacity(), 2048);
    assert_eq!(flood(&mut second, Demand::Frames), 256 << 10);
}

#[test]
fn a_connection_that_cannot_handle_frames_reads_far_ahead_only_with_a_loan() {
    let cases = [(40 << 20, Demand::ReadAhead, 256), (0, Demand::ReadAhead, 16), (40 << 20, Demand::Little, 16)];
    for (held_bytes, demand, unhandled_kib) in cases {
        let memory = Memory::new(MemoryPlan { held_bytes, ..MemoryPlan::within(0) }, None);
        let mut input = Input::new(memory.loan());
        flood(&mut input, demand);
        assert_eq!(input.bytes.len(), unhandled_kib << 10);
    }
}
