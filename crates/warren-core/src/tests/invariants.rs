//! What must hold of the machine between any two entries, worked out afresh from its stored state.

use std::collections::{BTreeMap, BTreeSet};

use warren_format::Convert;

use super::*;
use crate::queue::{Slot, Trash};
use crate::session::{Held, Standing, Timeout};
use crate::storage::{Space, Storage};
use crate::{MessageId, limits};

/// Counts the spaces that it reads, so that anything left over shows.
struct Reader<'a> {
    storage: &'a MemoryStorage,
    read: BTreeSet<Space>,
}

impl Reader<'_> {
    fn all<V: Convert>(&mut self, space: Space, len: u64) -> Vec<(u64, V)> {
        assert!(self.read.insert(space), "two shelves share {space:?}");
        let found = self.storage.scan(space.key(0), usize::MAX);
        assert_eq!(found.len() as u64, len, "the length of {space:?}");
        found.into_iter().map(|(key, bytes)| (key as u64, V::from_bytes(&bytes).unwrap())).collect()
    }
}

pub fn check(bench: &mut Bench) {
    bench.store();
    let (machine, mut reader) = (&bench.machine, Reader { storage: &bench.storage, read: BTreeSet::new() });
    let (mut places, mut holders) = (BTreeSet::new(), BTreeMap::<MessageId, (u32, Slot)>::new());
    let mut place = |queue, message, slot: Slot| {
        let message = slot.stored_as.unwrap_or(message);
        assert!(places.insert((queue, message)), "message {message} is in two places");
        holders.entry(message).or_insert((0, slot)).0 += 1;
    };

    let timeouts =
        reader.all::<(crate::ids::ChannelId, u64)>(Space::ACK_TIMEOUTS, machine.root.ack_timeouts.0.entries.len());
    let (mut held, mut timeouts) =
        (Vec::new(), timeouts.into_iter().map(|(_, delivery)| delivery).collect::<BTreeSet<_>>());
    for (id, channel) in machine.channels.iter() {
        let shelves =
            [&channel.unacked, &channel.unwritten].map(|shelf| reader.all::<Held>(shelf.space(), shelf.len()));
        let (mut holds, mut own) = (BTreeMap::new(), shelves.concat());
        own.retain(|(_, one)| one.timeout != Timeout::Passed);
        for (tag, one) in &own {
            assert!(*tag <= channel.last_tag);
            let timed = timeouts.remove(&(id, *tag));
            assert!(
                timed == (one.timeout != Timeout::Never) || !timed && *tag <= channel.decided_up_to(),
                "a timeout is astray"
            );
            *holds.entry(one.queue).or_insert(0) += 1;
            place(one.queue.0, one.message, one.slot);
        }
        assert_eq!(holds, channel.holds);
        assert_eq!(channel.prefetched, own.iter().filter(|(_, one)| one.consumer.is_some()).count() as u64);
        assert!(
            channel.open || machine.root.settling.contains(&id) || !channel.leases.is_empty(),
            "a closed channel lingers"
        );
        assert!(channel.leases.is_empty() || channel.leases.keys().eq(shelves[0].iter().map(|(tag, _)| tag)));
        assert_eq!(channel.wake_at_ms, channel.leases.values().min().copied());
        held.extend(own.into_iter().map(|(_, one)| (id, one)));
    }
    assert!(timeouts.is_empty(), "a timeout has outlived its delivery");
    let seen = reader.all::<u128>(Space::SEEN_ENDINGS, machine.root.seen.taken.len());
    assert!(seen.iter().all(|(_, id)| bench.storage.get(Space::SEEN.key(*id)).is_some()), "an id is never forgotten");
    assert_eq!(
        machine.root.leased,
        machine.channels.iter().map(|(_, channel)| channel.leases.len() as u64).sum::<u64>()
    );
    for (id, queue) in machine.queues.iter() {
        let ready: Vec<_> =
            queue.backlog.shelves().flat_map(|shelf| reader.all::<Slot>(shelf.space(), shelf.len())).collect();
        ready.iter().for_each(|(message, slot)| place(id.0, MessageId(*message), *slot));
        assert_eq!(queue.backlog.bytes(), ready.iter().map(|(_, slot)| u64::from(slot.body_size)).sum::<u64>());
        let delayed: Vec<_> =
            queue.delayed.shelves().flat_map(|shelf| reader.all::<Slot>(shelf.space(), shelf.len())).collect();
        delayed.iter().for_each(|(message, slot)| place(id.0, MessageId(*message), *slot));
        assert_eq!(queue.delayed.bytes(), delayed.iter().map(|(_, slot)| u64::from(slot.body_size)).sum::<u64>());
        for shelf in queue.held_letters.iter().flat_map(|held| held.shelves()) {
            let letters = reader.all::<Slot>(shelf.space(), shelf.len());
            letters.into_iter().for_each(|(message, slot)| place(id.0, MessageId(message), slot));
        }
        let unacked = || held.iter().filter(|(_, one)| one.queue == id).map(|(_, one)| u64::from(one.slot.body_size));
        assert_eq!((queue.unacked, queue.unacked_bytes), (unacked().count() as u64, unacked().sum()));
        if !queue.on_agenda && queue.pauses == 0 {
            assert!(ready.is_empty() || queue.line.is_empty(), "a message waits beside a consumer with credit");
            let first_due_ms = machine
                .browse("/", &queue.spec.name, crate::view::Section::Delayed, 0, 1)
                .ok()
                .and_then(|page| page.messages.first()?.due_at_ms);
            assert!(
                first_due_ms.is_none_or(|due_ms| queue.wake_at_ms.is_some_and(|at_ms| at_ms <= due_ms)),
                "a delayed message would be late"
            );
            let over = queue.settings.max_length.is_some_and(|limit| ready.len() as u64 > limit);
            assert!(!over || queue.settings.overflow != crate::queue::Overflow::DropHead, "a queue is over its limit");
            assert!(
                ready.is_empty() || queue.settings.message_ttl_ms.is_none() || queue.wake_at_ms.is_some(),
                "no timer is set"
            );
        }
        let active = queue.consumers.iter().filter(|id| machine.consumers[**id].standing != Standing::Standby).count();
        let expected = if queue.settings.single_active { queue.consumers.len().min(1) } else { queue.consumers.len() };
        assert!(active == expected || active < expected && queue.must_choose_active && queue.on_agenda);
    }
    for (number, unrouted) in reader.all::<crate::exchange::Unrouted>(Space::UNROUTED, machine.unrouted_messages()) {
        place(u64::MAX - number, unrouted.message, unrouted.slot);
    }
    for (id, trash) in machine.trash.iter() {
        let (space, len) = match trash {
            Trash::Ready(slots) => (slots.space(), slots.len()),
            Trash::Delayed(slots) => (slots.space(), slots.len()),
        };
        reader.all(space, len).into_iter().for_each(|(message, slot)| place(id.0, MessageId(message), slot));
    }

    for (id, consumer) in machine.consumers.iter() {
        let unacked = held
            .iter()
            .filter(|(channel, one)| *channel == consumer.channel && one.consumer == Some(id.serial))
            .count();
        assert_eq!(consumer.unacked, unacked as u64);
        assert!(consumer.prefetch == 0 || consumer.unacked <= consumer.prefetch.into(), "a prefetch is exceeded");
        let (connection, line) = (&machine.connections[consumer.connection], &machine.queues[consumer.queue].line);
        assert_eq!(
            line.iter().filter(|(_, other)| *other == id).count(),
            usize::from(consumer.standing == Standing::InLine)
        );
        assert_eq!(connection.waiting.contains(&id), consumer.standing == Standing::Waiting);
        assert!(consumer.standing != Standing::Full || consumer.is_full());
        let has_credit = connection.has_window() && machine.channels[consumer.channel].has_shared_credit();
        assert!(consumer.standing != Standing::Waiting || !has_credit, "a consumer waits for credit that it has");
    }

    let contents: BTreeMap<_, Content> = reader.all(Space::CONTENTS, machine.stored_messages()).into_iter().collect();
    assert!(contents.keys().eq(holders.keys().map(|message| &message.0)), "a content is missing, or is held by nobody");
    assert_eq!(
        machine.stored_bytes(),
        holders
            .values()
            .map(|(count, slot)| slot.cost() + u64::from(*count) * crate::queue::Contents::HOLDER_BYTES)
            .sum::<u64>()
    );
    let shared: Vec<_> =
        holders.iter().filter(|(_, (_, slot))| slot.shared).map(|(message, (count, _))| (message.0, *count)).collect();
    assert_eq!(reader.all::<u32>(Space::COPIES, shared.len() as u64), shared);
    assert!(holders.values().all(|(count, slot)| slot.shared || *count == 1));
    let read = reader.read;
    assert!(
        bench.storage.entries().keys().all(|key| key.space < Space::numbered(0) || read.contains(&key.space)),
        "a shelf has leaked"
    );
}

/// A delivery is made only while there is window left, so at most one overshoots it.
pub fn check_window(unwritten_before: u64) {
    assert!(unwritten_before < limits::DELIVERY_WINDOW_BYTES, "the delivery window is exceeded");
}
