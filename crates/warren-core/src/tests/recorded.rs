//! Logs that each release has applied, with what came of them. Every later build must get the same results.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use xxhash_rust::xxh3::xxh3_64;

use super::walk::Walk;
use super::*;
use crate::ErrorKind;
use crate::command::Redrive;
use crate::effect::{Change, Outcome};

const SEEDS: u64 = 8;
const STEPS: usize = 1200;
/// The stored state is hashed after this many entries, so that a difference shows near its cause.
const STATE_INTERVAL: usize = 25;

/// Each entry with its stamp.
type Log = Vec<(u64, Bytes)>;
/// For each entry: the machine's digest, a hash of the effects, and now and then one of the stored state.
type Results = Vec<(u64, u64, Option<u64>)>;
/// Each stored value with its space and item.
type State = Vec<(u64, u128, Bytes)>;

fn folder(version: Version) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/fixtures/version-{version}"))
}

/// What a client learns from an effect, in words that do not depend on the names in the code.
fn describe(effect: &Effect) -> String {
    let content = |content: &Content| {
        let Content { exchange, routing_key, properties, body, .. } = content;
        format!("{exchange} {routing_key:x} {properties:x} {}", xxh3_64(body))
    };
    let delivery = |delivery: &Delivery| {
        let numbers = [delivery.tag, delivery.message.0, delivery.returns.into(), delivery.cost, delivery.waited_ms];
        let flags = [delivery.show_returns, delivery.auto_ack, delivery.spare_credit];
        format!("{numbers:?} {flags:?} {}", content(&delivery.content))
    };
    let outcome = |outcome: &Outcome| match outcome {
        Outcome::Routed => "routed",
        Outcome::Unroutable => "unroutable",
        Outcome::Refused => "refused",
        Outcome::Duplicate => "duplicate",
    };
    let error = |error: &Error| match error.kind() {
        ErrorKind::Invalid => "invalid",
        ErrorKind::Conflict => "conflict",
        ErrorKind::NotFound => "not found",
        ErrorKind::Locked => "locked",
        ErrorKind::Forced => "forced",
        _ => "refused",
    };
    let reply = |reply: &Reply| match reply {
        Reply::Done | Reply::AwaitingReplies { .. } => "done".into(),
        Reply::Queue { name, ready, consumers } => format!("queue {name} {ready} {consumers}"),
        Reply::Removed(count) => format!("removed {count}"),
        Reply::Redriven(done) => format!("redriven {} {} {}", done.moved, done.left, done.resume.is_some()),
        Reply::Got { delivery: got, remaining } => format!("got {} {remaining}", delivery(got)),
        Reply::Empty => "empty".into(),
        Reply::Stale(tags) => format!("stale {tags:?}"),
        Reply::Purged { removed, .. } => format!("purged {removed}"),
        Reply::Committed(outcomes) => format!("committed {:?}", Vec::from_iter(outcomes.iter().map(outcome))),
        Reply::Handled(handled) => format!("handled {:?}", handled.fates),
        Reply::Found(queue) => format!("found {:?}", queue.as_ref().map(|queue| (queue.ready, queue.consumers))),
        Reply::Bindings(found) => format!("bindings {}", found.len()),
        Reply::Reading(reading) => format!("reading {} {} {}", reading.from, reading.not_before_ms, reading.end),
    };
    let on_channel = |event: &ChannelEvent| match event {
        ChannelEvent::Published { outcome: of_each, count } => format!("published {} {count}", outcome(of_each)),
        ChannelEvent::Returned(returned) => format!("returned {}", content(returned)),
        ChannelEvent::Delivered { consumer, delivery: made } => format!("delivered {consumer} {}", delivery(made)),
        ChannelEvent::Cancelled(consumer) => format!("cancelled {consumer}"),
        ChannelEvent::Replied(answer) => reply(answer),
        ChannelEvent::Failed { error: failure, .. } => format!("failed {}", error(failure)),
        ChannelEvent::Credit { delivery_count, credit, available, drain } => {
            format!("credit {delivery_count} {credit} {available} {drain}")
        }
        ChannelEvent::Rejected(failure) => format!("rejected {}", error(failure)),
        ChannelEvent::QueueDeleted => "queue deleted".into(),
    };
    let event = match &effect.event {
        Event::Opened => "opened".into(),
        Event::Closed(reason) => format!("closed {}", reason.as_ref().map_or("", error)),
        Event::On(channel, event) => format!("{channel} {}", on_channel(event)),
        Event::Administered(Ok(Change::Created)) => "created".into(),
        Event::Administered(Ok(Change::Updated)) => "updated".into(),
        Event::Administered(Ok(Change::Deleted)) => "deleted".into(),
        Event::Administered(Ok(Change::Imported { kept })) => format!("imported {}", kept.len()),
        Event::Administered(Err(failure)) => error(failure).into(),
        Event::Behind(is_behind) => format!("behind {is_behind}"),
        Event::ConsumersLagging(queues) => format!("outran {queues}"),
        // No client is told of these, and they change no state.
        Event::ForNode(_) => return String::new(),
    };
    format!("{} {} {event}\n", effect.connection.epoch, effect.connection.serial)
}

fn replay(log: &Log) -> (Results, State) {
    let storage = Arc::new(MemoryStorage::default());
    let mut machine = Machine::load(storage.clone()).unwrap();
    let store = |machine: &mut Machine| -> State {
        storage.write(machine.take_changes());
        *machine = Machine::load(storage.clone()).unwrap();
        storage.entries().iter().map(|(key, value)| (key.space.0, key.item, value.clone().into())).collect()
    };
    let mut results = Results::new();
    for (index, (at_ms, entry)) in log.iter().enumerate() {
        let effects = machine.apply(*at_ms, entry, Audience::Everyone).unwrap();
        let effects: String = effects.iter().map(describe).collect();
        let state = (index % STATE_INTERVAL == 0).then(|| rmp_serde::to_vec(&store(&mut machine)).unwrap());
        results.push((machine.digest(), xxh3_64(effects.as_bytes()), state.map(|state| xxh3_64(&state))));
    }
    (results, store(&mut machine))
}

fn recordings(version: Version) -> impl Iterator<Item = (Log, Results, State)> {
    (0..SEEDS).map(move |seed| {
        let file = File::open(folder(version).join(format!("log-{seed}.gz"))).unwrap();
        rmp_serde::from_read(GzDecoder::new(file)).unwrap()
    })
}

#[test]
fn each_releases_logs_replay_to_the_same_digests_effects_and_stored_bytes() {
    let named =
        |version| recordings(version).enumerate().map(move |(seed, it)| (format!("{seed} of version {version}"), it));
    for (name, (log, recorded, final_state)) in Version::released().flat_map(named) {
        let (results, state) = replay(&log);
        assert_eq!(results.len(), recorded.len());
        for (index, (result, recorded)) in results.iter().zip(&recorded).enumerate() {
            assert_eq!(result, recorded, "the digest, effects and state after entry {index} of log {name}");
        }
        assert!(state == final_state, "the final state of log {name} differs");
    }
}

#[test]
fn the_first_releases_logs_hold_every_command_that_it_had() {
    let logs: Vec<u8> = recordings(Version::V1).flat_map(|(log, ..)| log).flat_map(|(_, entry)| entry).collect();
    let texts: BTreeSet<&[u8]> = (logs.iter().enumerate())
        .filter(|(_, byte)| (0xa1..0xc0).contains(*byte))
        .filter_map(|(at, marker)| logs.get(at + 1..at + 1 + usize::from(marker - 0xa0)))
        .collect();
    let golden = include_str!("../../../warren-format/golden/version-1.txt");
    let of_commands = golden.lines().take_while(|line| !line.starts_with("LeaderId"));
    let variants: Vec<_> = of_commands.filter_map(|line| line.split(':').next()?.split_once(' ')).collect();
    let missing: Vec<_> = variants.iter().filter(|(_, tag)| !texts.contains(tag.as_bytes())).collect();
    assert!(
        variants.len() > 90 && missing.is_empty(),
        "of {} variants, these are missing: {missing:?}",
        variants.len()
    );
}

/// Work that is too large for one entry, which no random step makes.
fn work_in_steps(bench: &mut Bench) {
    bench.node_up(1, false);
    let client = bench.connect(1);
    for queue in ["long", "longer"] {
        bench.declare(client, queue, Table::default());
    }
    bench.fill(client, "long", &"m".repeat(6000));
    let mut redrive =
        Redrive { queue: "long".into(), destination: Some("longer".into()), chosen: vec![], resume: None };
    let Ok(Reply::Redriven(first)) = bench.call(client, Request::Redrive(Box::new(redrive.clone()))) else {
        panic!("the redrive has failed");
    };
    redrive.resume = first.resume;
    bench.call(client, Request::Redrive(Box::new(redrive))).unwrap();
    bench.fill(client, "long", &"m".repeat(1000));
    bench.consume(client, "long", 0, false);
    bench.pass(1);
    bench.submit(client, vec![Command::Close]);
    bench.pass(1);
    let client = bench.connect(1);
    bench.call(client, Request::PurgeQueue("long".into())).unwrap();
    bench.apply(Entry::Upgrade(Version::NEWEST).encode());
}

#[test]
#[ignore = "makes the recordings of a release: see `make record`"]
fn record() {
    fs::create_dir_all(folder(Version::NEWEST)).unwrap();
    for seed in 0..SEEDS {
        let mut walk = Walk::new(Bench::new(), seed);
        (0..STEPS).for_each(|_| walk.step());
        if seed == SEEDS - 1 {
            work_in_steps(&mut walk.bench);
        }
        let log: Log = walk.bench.log.into_iter().map(|(at_ms, entry)| (at_ms, entry.into())).collect();
        let (results, state) = replay(&log);
        let file = File::create_new(folder(Version::NEWEST).join(format!("log-{seed}.gz"))).unwrap();
        let mut file = GzEncoder::new(file, Compression::best());
        rmp_serde::encode::write(&mut file, &(log, results, state)).unwrap();
        file.finish().unwrap();
    }
}
