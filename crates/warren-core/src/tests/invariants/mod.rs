//! What must hold of the machine between any two entries, worked out afresh from its stored forms.

mod clients;
mod keys;
mod streams;

use std::collections::{BTreeMap, BTreeSet};

use warren_format::command::{self, EpochId};
use warren_format::state::{
    self, Channel, Connection, Consumer, ConsumerState, MessageMeta, Overflow, Queue, Timeout, Trash, Unacked,
    Unrouted, space,
};
use warren_format::{Convert, Form, decode};
use warren_kv::{Keyspace, MemoryStorage, Storage};
use warren_message::Content;

use super::Bench;
use crate::browse::{Browse, Section};
use crate::contents::Contents;
use crate::limits;
use crate::machine::Machine;

/// Stores the machine's changes, and checks every invariant.
pub fn check(bench: &mut Bench) {
    bench.store();
    let records = Records::read(&bench.storage);
    let mut census = Census::new(&bench.storage);

    let deliveries = check_channels(&records, &mut census);
    check_deduplication(&records.root, &mut census);
    census
        .read::<(u64, u64)>(space::KEY_TIMERS, records.root.key_timers.as_ref().map_or(0, |timers| timers.entries.len));
    for (id, queue) in &records.queues {
        check_queue_messages(*id, queue, &mut census);
        check_queue_unacked(*id, queue, &deliveries);
        clients::check_queue(*id, queue, &deliveries, &bench.storage);
        keys::check(*id, queue, &deliveries, &records, &mut census);
        streams::check(*id, queue, &mut census);
        check_active_consumers(queue, &records);
        if !queue.is_runnable && queue.requeues_in_progress == 0 {
            check_idle_queue(queue, &bench.machine, &bench.storage);
        }
    }
    count_unrouted(&records.root, &mut census);
    count_trash(&records, &mut census);
    for (id, consumer) in &records.consumers {
        check_consumer_unacked(*id, consumer, &deliveries);
        clients::check_delivery_times(*id, consumer, &deliveries);
        check_consumer_state(*id, consumer, &records);
        check_drain(consumer, &records);
    }
    count_waiting_work(&records, &mut census);
    check_contents(&bench.machine, &mut census);
    check_copies(&mut census);
    census.check_nothing_is_left();
}

/// Checks the window before a delivery. One is made only while there is window left, so at most one overshoots it.
pub fn check_window(unwritten_before: u64) {
    assert!(unwritten_before < limits::DELIVERY_WINDOW_BYTES, "the delivery window is exceeded");
}

/// The stored root record.
pub fn root(storage: &MemoryStorage) -> state::Root {
    decode(&storage.get(Keyspace(space::ROOT).key(0)).expect("the root has been stored")).unwrap()
}

/// Every item of a keyspace, decoded.
fn scan<V: Form>(storage: &MemoryStorage, space: u64) -> impl Iterator<Item = (u128, V)> + use<V> {
    let found = storage.scan(Keyspace(space).key(0), usize::MAX);
    found.into_iter().map(|(item, bytes)| (item, decode(&bytes).unwrap()))
}

fn by_number<V: Form>(storage: &MemoryStorage, space: u64) -> BTreeMap<u64, V> {
    scan(storage, space).map(|(item, value)| (item as u64, value)).collect()
}

fn by_epoch_id<V: Form>(storage: &MemoryStorage, space: u64) -> BTreeMap<EpochId, V> {
    scan(storage, space).map(|(item, value)| (((item >> 64) as u64, item as u64), value)).collect()
}

/// The stored records that the invariants are about.
struct Records {
    root: state::Root,
    queues: BTreeMap<u64, Queue>,
    trash: BTreeMap<u64, Trash>,
    connections: BTreeMap<EpochId, Connection>,
    channels: BTreeMap<EpochId, Channel>,
    consumers: BTreeMap<EpochId, Consumer>,
}

impl Records {
    fn read(storage: &MemoryStorage) -> Self {
        Self {
            root: root(storage),
            queues: by_number(storage, space::QUEUES),
            trash: by_number(storage, space::TRASH),
            connections: by_epoch_id(storage, space::CONNECTIONS),
            channels: by_epoch_id(storage, space::CHANNELS),
            consumers: by_epoch_id(storage, space::CONSUMERS),
        }
    }
}

/// Reads the paged maps, and notes each keyspace and message that it meets, so that anything left over shows.
struct Census<'a> {
    storage: &'a MemoryStorage,
    spaces: BTreeSet<u64>,
    /// Each queue or other owner, with a message that it holds.
    places: BTreeSet<(u64, u64)>,
    /// The number of holders of each content, and what the first of them knows of it.
    holders: BTreeMap<u64, (u32, MessageMeta)>,
    /// What each virtual host's streams keep by themselves.
    bytes_apart: BTreeMap<u64, u64>,
}

impl<'a> Census<'a> {
    fn new(storage: &'a MemoryStorage) -> Self {
        Self {
            storage,
            spaces: BTreeSet::new(),
            places: BTreeSet::new(),
            holders: BTreeMap::new(),
            bytes_apart: BTreeMap::new(),
        }
    }

    /// Reads a paged map that must have `len` values. Of a key that is a time, only the number is returned.
    fn read<V: Form>(&mut self, space: u64, len: u64) -> Vec<(u64, V)> {
        assert!(self.spaces.insert(space), "two paged maps share keyspace {space}");
        let found: Vec<_> = scan(self.storage, space).map(|(item, value)| (item as u64, value)).collect();
        assert_eq!(found.len() as u64, len, "the length of keyspace {space}");
        found
    }

    fn count_message(&mut self, owner: u64, message: u64, meta: &MessageMeta) {
        let message = meta.stored_as.unwrap_or(message);
        assert!(self.places.insert((owner, message)), "message {message} is in two places");
        self.holders.entry(message).or_insert_with(|| (0, meta.clone())).0 += 1;
    }

    /// Counts the messages of a paged map, and returns the size of their bodies.
    fn count_messages(&mut self, owner: u64, space: u64, len: u64) -> u64 {
        let mut bytes = 0;
        for (message, meta) in self.read::<MessageMeta>(space, len) {
            self.count_message(owner, message, &meta);
            bytes += u64::from(meta.body_size);
        }
        bytes
    }

    fn check_nothing_is_left(&self) {
        for key in self.storage.entries().keys() {
            assert!(key.space.0 < space::NUMBERED || self.spaces.contains(&key.space.0), "a paged map has leaked");
        }
    }
}

/// Checks the channels, and returns each delivery that still holds its message, with its channel.
fn check_channels(records: &Records, census: &mut Census) -> Vec<(EpochId, Unacked)> {
    let root = &records.root;
    let timeouts = census.read::<(EpochId, u64)>(space::ACK_TIMEOUTS, root.ack_timeouts.entries.len);
    let mut timeouts: BTreeSet<_> = timeouts.into_iter().map(|(_, delivery)| delivery).collect();
    let mut deliveries = Vec::new();
    for (id, channel) in &records.channels {
        let unacked = census.read::<Unacked>(channel.unacked.space, channel.unacked.len);
        let unwritten = census.read::<Unacked>(channel.unwritten.space, channel.unwritten.len);
        check_leases(channel, &unacked);
        check_sender(channel, records);
        let has_work_left = root.settling.contains(id) || !channel.leases.is_empty() || channel.closing.is_some();
        assert!(channel.open || has_work_left, "a closed channel lingers");

        let mut held = [unacked, unwritten].concat();
        held.retain(|(_, delivery)| delivery.timeout != Timeout::Passed);
        check_channel_counts(channel, &held);
        for (tag, delivery) in held {
            let has_timer = timeouts.remove(&(*id, tag));
            check_timeout(channel, tag, &delivery, has_timer);
            census.count_message(delivery.queue, delivery.message, &delivery.meta);
            deliveries.push((*id, delivery));
        }
    }
    assert!(timeouts.is_empty(), "a timeout has outlived its delivery");
    assert_eq!(root.leased, records.channels.values().map(|channel| channel.leases.len() as u64).sum::<u64>());
    deliveries
}

/// Checks that an AMQP 1.0 link whose target is gone has been told, or is about to be.
fn check_sender(channel: &Channel, records: &Records) {
    let sender =
        channel.attached.as_ref().filter(|link| channel.open && link.attachment.role == command::LinkRole::Sender);
    if let Some(queue) = sender.and_then(|link| link.queue) {
        assert!(
            records.queues.contains_key(&queue) || records.root.deleted_targets.contains(&queue),
            "a sender is astray"
        );
    }
}

fn check_leases(channel: &Channel, unacked: &[(u64, Unacked)]) {
    assert!(channel.leases.is_empty() || channel.leases.keys().eq(unacked.iter().map(|(tag, _)| tag)));
    assert_eq!(channel.wake_at_ms, channel.leases.values().min().copied());
}

fn check_channel_counts(channel: &Channel, held: &[(u64, Unacked)]) {
    let mut holds = BTreeMap::<u64, u64>::new();
    for (tag, delivery) in held {
        assert!(*tag <= channel.last_tag);
        *holds.entry(delivery.queue).or_default() += 1;
    }
    assert_eq!(holds, channel.holds);
    assert_eq!(channel.prefetched, held.iter().filter(|(_, delivery)| delivery.consumer.is_some()).count() as u64);
}

/// Checks that a delivery has a timer if it has a timeout. One that is being settled may have lost its timer.
fn check_timeout(channel: &Channel, tag: u64, delivery: &Unacked, has_timer: bool) {
    let has_timeout = delivery.timeout != Timeout::Never;
    let is_being_settled = tag <= channel.settlements.last().map_or(0, |(last, _)| *last);
    assert!(has_timer == has_timeout || !has_timer && is_being_settled, "a timeout is astray");
}

fn check_deduplication(root: &state::Root, census: &mut Census) {
    for (_, fingerprint) in census.read::<u128>(space::DEDUP_ENDINGS, root.dedup.entries.len) {
        let entry = census.storage.get(Keyspace(space::DEDUP_ENTRIES).key(fingerprint));
        assert!(entry.is_some(), "an id is never forgotten");
    }
}

/// Counts a queue's ready messages, delayed messages and held dead letters, and checks the sizes that it has noted.
fn check_queue_messages(id: u64, queue: &Queue, census: &mut Census) {
    for lane in &queue.backlog.lanes {
        let bytes = census.count_messages(id, lane.messages.space, lane.messages.len);
        assert_eq!(lane.bytes, bytes);
    }
    for group in &queue.delayed.groups {
        let bytes = census.count_messages(id, group.messages.space, group.messages.len);
        assert_eq!(group.bytes, bytes);
    }
    for group in queue.held_letters.iter().flat_map(|held| &held.groups) {
        census.count_messages(id, group.messages.space, group.messages.len);
    }
}

fn check_queue_unacked(id: u64, queue: &Queue, deliveries: &[(EpochId, Unacked)]) {
    let own = deliveries.iter().filter(|(_, delivery)| delivery.queue == id);
    let sizes: Vec<u64> = own.map(|(_, delivery)| delivery.meta.body_size.into()).collect();
    assert_eq!(queue.unacked, sizes.len() as u64);
    assert_eq!(queue.unacked_bytes, sizes.iter().sum::<u64>());
}

fn check_active_consumers(queue: &Queue, records: &Records) {
    let active = queue.consumers.iter().filter(|id| records.consumers[*id].state != ConsumerState::Standby).count();
    let expected = if queue.settings.single_active { queue.consumers.len().min(1) } else { queue.consumers.len() };
    let is_about_to_choose = queue.must_choose_active && queue.is_runnable;
    assert!(active == expected || active < expected && is_about_to_choose);
}

/// Checks that a queue which is not going to run has nothing to do before its timer.
fn check_idle_queue(queue: &Queue, machine: &Machine, storage: &MemoryStorage) {
    let ready: u64 = queue.backlog.lanes.iter().map(|lane| lane.messages.len).sum();
    if let Some(at_ms) = keys::deliverable_at_ms(queue, storage)
        .filter(|_| ready > 0 && !queue.ready_consumers.is_empty() && !queue.is_paused)
    {
        let wakes_in_time = queue.wake_at_ms.is_some_and(|wake_ms| wake_ms <= at_ms);
        assert!(wakes_in_time, "a message waits beside a consumer with credit");
    }

    let delayed =
        machine.browse(&Browse { section: Section::Delayed, count: 1, ..Browse::new("/", &queue.spec.name) }).ok();
    if let Some(due_ms) = delayed.and_then(|page| page.messages.first()?.due_at_ms()) {
        assert!(queue.wake_at_ms.is_some_and(|at_ms| at_ms <= due_ms), "a delayed message would be late");
    }

    let is_over_limit = queue.settings.max_length.is_some_and(|limit| ready > limit);
    assert!(!is_over_limit || queue.settings.overflow != Overflow::DropHead, "a queue is over its limit");
    assert!(ready == 0 || queue.settings.message_ttl_ms.is_none() || queue.wake_at_ms.is_some(), "no timer is set");
}

fn count_unrouted(root: &state::Root, census: &mut Census) {
    let len = root.unrouted.as_ref().map_or(0, |unrouted| unrouted.entries.len);
    for (number, unrouted) in census.read::<Unrouted>(space::UNROUTED, len) {
        // Each is an owner of its own, with a number that no queue has.
        census.count_message(u64::MAX - number, unrouted.message, &unrouted.meta);
    }
}

fn count_trash(records: &Records, census: &mut Census) {
    for (id, trash) in &records.trash {
        match trash {
            Trash::Ready(messages) => _ = census.count_messages(*id, messages.space, messages.len),
            Trash::Delayed(messages) | Trash::Retries(_, messages) => {
                census.count_messages(*id, messages.space, messages.len);
            }
            Trash::Lines(lines) => keys::count_lines(lines, census),
            Trash::Holds(holds) => drop(census.read::<state::KeyHold>(holds.space, holds.len)),
            Trash::Stream(stream) => {
                streams::count(*id, stream, census);
                streams::count_positions(stream, census);
            }
        }
    }
}

/// Reads the commands that wait, the transactions and the imports, and checks that each has an owner.
fn count_waiting_work(records: &Records, census: &mut Census) {
    let root = &records.root;
    let lines = by_epoch_id::<state::CommandLine>(census.storage, space::COMMAND_LINES);
    for state::CommandLine { commands } in lines.values() {
        census.read::<command::Command>(commands.values.space, commands.values.len);
    }
    let mut turns: Vec<_> = root.connection_turns.values().flatten().collect();
    turns.sort();
    assert!(turns.into_iter().eq(lines.keys()), "a connection that is behind has no turn, or two");

    let transactions = by_number::<state::Transaction>(census.storage, space::TRANSACTIONS);
    for state::Transaction { settles, publishes, remainder, .. } in transactions.values() {
        census.read::<command::Settle>(settles.values.space, settles.values.len);
        census.read::<state::StagedPublish>(publishes.values.space, publishes.values.len);
        census.read::<state::StagedPublish>(remainder.values.space, remainder.values.len);
    }
    let open = records.channels.values().filter_map(|channel| channel.transaction);
    let committing = records.connections.values().filter_map(|connection| connection.commit);
    let mut owned: Vec<_> = open.chain(committing).chain(root.abandoned_transactions.clone()).collect();
    owned.sort();
    assert!(owned.iter().eq(transactions.keys()), "a transaction has no owner, or two");

    for import in by_epoch_id::<state::Import>(census.storage, space::IMPORTS).values() {
        census.read::<warren_format::catalog::Definitions>(import.parts.space, import.parts.len);
        assert!(!import.is_committed || !root.jobs.is_empty(), "a committed import has no job");
    }
}

fn check_consumer_unacked((_, serial): EpochId, consumer: &Consumer, deliveries: &[(EpochId, Unacked)]) {
    let on_channel = deliveries.iter().filter(|(channel, _)| *channel == consumer.channel);
    let unacked = on_channel.filter(|(_, delivery)| delivery.consumer == Some(serial)).count();
    assert_eq!(consumer.unacked, unacked as u64);
    assert!(consumer.prefetch == 0 || consumer.unacked <= u64::from(consumer.prefetch), "a prefetch is exceeded");
}

/// Checks that a consumer's state agrees with its credit, and with the lists that it is on.
fn check_consumer_state(id: EpochId, consumer: &Consumer, records: &Records) {
    let connection = &records.connections[&consumer.connection];
    let channel = &records.channels[&consumer.channel];
    let queue = &records.queues[&consumer.queue];

    assert_eq!(consumer.state == ConsumerState::Reading, queue.stream.is_some());
    let turns = queue.ready_consumers.iter().filter(|(_, other)| *other == id).count();
    assert_eq!(turns, usize::from(consumer.state == ConsumerState::Ready));
    let blocked =
        [&connection.blocked_consumers, &channel.blocked_consumers].into_iter().filter(|line| line.contains(&id));
    assert_eq!(blocked.count(), usize::from(consumer.state == ConsumerState::Waiting));

    let is_full = match consumer.kind {
        command::ConsumerKind::Link => consumer.link.credit == 0,
        _ => consumer.prefetch != 0 && consumer.unacked >= u64::from(consumer.prefetch),
    };
    assert!(consumer.state != ConsumerState::Ready || !is_full, "a full consumer is ready");
    assert!(consumer.state != ConsumerState::Full || is_full);

    let has_window = connection.unwritten_bytes < limits::DELIVERY_WINDOW_BYTES;
    let has_shared_credit = channel.shared_prefetch == 0 || channel.prefetched < u64::from(channel.shared_prefetch);
    let has_credit = has_window && has_shared_credit && !channel.is_paused;
    assert!(consumer.state != ConsumerState::Waiting || !has_credit, "a consumer waits for credit that it has");
}

/// Checks that a drain goes on only while its queue has work left, or has a message that it waits to be given.
fn check_drain(consumer: &Consumer, records: &Records) {
    if !consumer.link.is_draining {
        return;
    }
    let queue = &records.queues[&consumer.queue];
    let is_indexing = queue.keys.as_ref().is_some_and(|keys| keys.unindexed_from.or(keys.unreviewed_from).is_some());
    let has_work_left = queue.is_runnable || queue.requeues_in_progress > 0 || is_indexing;
    let waits_for_message =
        consumer.state == ConsumerState::Waiting && !queue.backlog.lanes.is_empty() && !queue.is_paused;
    assert!(consumer.link.credit > 0 && (has_work_left || waits_for_message), "a drain never ends");
}

/// Checks that exactly the contents which have a holder are stored, and that their size is known.
fn check_contents(machine: &Machine, census: &mut Census) {
    let mut stored = Vec::new();
    for (message, form) in census.read::<<Content as Convert>::Form>(space::CONTENTS, machine.stored_messages()) {
        Content::from_form(form).unwrap();
        stored.push(message);
    }
    assert!(stored.iter().eq(census.holders.keys()), "a content is missing, or is held by nobody");

    let mut by_vhost = census.bytes_apart.clone();
    by_vhost.retain(|_, bytes| *bytes > 0);
    let mut bytes = by_vhost.values().sum();
    for (holders, meta) in census.holders.values() {
        let size = u64::from(meta.body_size) + u64::from(meta.envelope_size);
        *by_vhost.entry(meta.vhost).or_default() += size + u64::from(*holders) * Contents::HOLDER_BYTES;
        let cost = size + limits::DELIVERY_OVERHEAD_BYTES;
        bytes += cost + u64::from(*holders) * Contents::HOLDER_BYTES;
    }
    assert_eq!(machine.stored_bytes(), bytes);
    by_vhost.remove(&0);
    assert_eq!(root(census.storage).contents.bytes_by_vhost, by_vhost);
}

/// Checks that each shared content has the number of its holders stored, and that any other has one holder.
fn check_copies(census: &mut Census) {
    let shared = census.holders.iter().filter(|(_, (_, meta))| meta.shared);
    let shared: Vec<_> = shared.map(|(message, (holders, _))| (*message, *holders)).collect();
    assert_eq!(census.read::<u32>(space::COPIES, shared.len() as u64), shared);
    assert!(census.holders.values().all(|(holders, meta)| meta.shared || *holders == 1));
}
