//! What a replica of a data group keeps for the nodes that have clients in it.
//!
//! Every replica works out the effects for every epoch, and keeps them until that epoch's node has had them. So a node
//! whose source is lost goes on from the same position at any other, and its clients notice only a pause.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use warren_core::effect::{ChannelEvent, Effect, Event};
use warren_core::traffic::Tally;
use warren_core::{Epoch, Machine, Version};
use warren_format::{Convert, convert, feed};

use crate::memory::{Held, Memory};
use crate::rabbitmq::error_text;
use crate::reads::RowSize;

/// A read ends with the entry that reaches this size.
const READ_BYTES: usize = 1 << 20;
/// About the memory of a large notice.
const NEWS_BYTES: usize = 4 << 10;
/// How long a reader waits before it is told of entries that had nothing for it. It must keep up with those too, or a
/// replica that starts from a later position could not tell that it has missed nothing.
const PROGRESS_DELAY: Duration = Duration::from_millis(100);

/// What a reader of a feed gets next.
#[derive(Debug)]
pub(crate) enum Fed {
    /// All that the epoch gets up to a position.
    Entries {
        entries: Vec<FedEntry>,
        up_to: u64,
    },
    Ended,
    /// This replica lacks some of what the reader needs, since it has started from a later position.
    Gap,
}

/// What one entry has done for one epoch.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FedEntry {
    pub position: u64,
    /// The epoch's last applied batch.
    pub sequence: u64,
    pub tally: Tally,
    pub effects: Vec<Effect>,
    /// While it is packed: the effects whose content is left out, each with an earlier one that has the same.
    repeats: Vec<(usize, usize)>,
}

convert! {
    enum Fed as feed::Fed { Entries { entries, up_to }, Ended, Gap }
    struct FedEntry as feed::FedEntry { position, sequence, tally, effects, repeats }
}

impl FedEntry {
    /// Makes it ready to be encoded. A message that goes to many consumers is then in it once.
    pub fn pack(&mut self) {
        let mut first_uses = BTreeMap::new();
        for (index, Effect { event, .. }) in self.effects.iter_mut().enumerate() {
            event.errors_mut().iter_mut().for_each(|error| error.relay(error_text));
            let Some(content) = event.content_mut() else { continue };
            let first = *first_uses.entry(Arc::as_ptr(content)).or_insert(index);
            if first != index {
                *content = Arc::default();
                self.repeats.push((index, first));
            }
        }
    }

    /// Puts back the contents that [`Self::pack`] has left out.
    pub fn unpack(&mut self) {
        for (index, first) in std::mem::take(&mut self.repeats) {
            if let Ok([repeat, first]) = self.effects.get_disjoint_mut([index, first])
                && let Some((repeat, first)) = repeat.event.content_mut().zip(first.event.content_mut())
            {
                *repeat = first.clone();
            }
        }
    }

    /// About the memory that it keeps in use.
    fn bytes(&mut self) -> usize {
        let contents = self.effects.iter_mut().filter_map(|effect| effect.event.content_mut());
        let content_bytes: usize = contents.map(|content| content.body.len() + content.envelope_size()).sum();
        let news = self.effects.iter().filter(|effect| matches!(effect.event, Event::ForNode(_))).count();
        let replies = self.effects.iter().map(|effect| match &effect.event {
            Event::On(_, ChannelEvent::Replied(reply)) => reply.copied_bytes(),
            _ => 0,
        });
        let carried = content_bytes + replies.sum::<usize>() + news * NEWS_BYTES;
        size_of::<Self>() + self.effects.len() * size_of::<Effect>() + carried
    }
}

/// An entry that counts against the node's share for feeds, until it is dropped.
struct Counted {
    entry: FedEntry,
    bytes: usize,
    total_bytes: Arc<AtomicUsize>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[derive(Clone)]
enum Kept {
    Whole(Arc<Counted>),
    /// Encoded, and so free to move to the spool.
    Packed(Held),
}

impl Kept {
    fn bytes(&self) -> usize {
        match self {
            Self::Whole(counted) => counted.bytes,
            Self::Packed(held) => held.len(),
        }
    }

    async fn into_entry(self) -> io::Result<FedEntry> {
        match self {
            Self::Whole(counted) => Ok(counted.entry.clone()),
            Self::Packed(held) => FedEntry::from_bytes(&held.read(0..held.len()).await?).map_err(io::Error::other),
        }
    }
}

/// What is kept for one epoch.
struct Feed {
    /// Everything after this position is in `kept`.
    whole_after: u64,
    kept: VecDeque<(u64, Kept)>,
    /// Wakes the readers, also when it is dropped.
    grown: watch::Sender<()>,
}

/// The feeds of one replica.
pub(crate) struct Feeds {
    state: Mutex<State>,
    /// The machine's position, for readers to wait on.
    moved: watch::Sender<u64>,
    memory: Arc<Memory>,
    total_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct State {
    /// One for each live epoch.
    feeds: BTreeMap<Epoch, Feed>,
    position: u64,
    last_epoch: Epoch,
}

/// What a reader finds.
enum Found {
    Kept {
        kept: Vec<Kept>,
        up_to: u64,
        grown: watch::Receiver<()>,
    },
    Final(Fed),
    /// This replica has yet to apply the start of the epoch.
    NotYet {
        position: u64,
    },
}

impl State {
    fn follow_epochs(&mut self, machine: &Machine) {
        let live: Vec<_> = machine.epochs().filter(|(_, latest)| latest.live).map(|(_, latest)| latest.epoch).collect();
        self.feeds.retain(|epoch, _| live.contains(epoch));
        for epoch in live {
            let new = || Feed { whole_after: machine.position(), kept: VecDeque::new(), grown: Default::default() };
            self.feeds.entry(epoch).or_insert_with(new);
        }
        self.last_epoch = machine.last_epoch();
    }

    fn find(&self, epoch: Epoch, after: u64) -> Found {
        let feed = match self.feeds.get(&epoch) {
            None if epoch > self.last_epoch => return Found::NotYet { position: self.position },
            None => return Found::Final(Fed::Ended),
            Some(feed) if after < feed.whole_after => return Found::Final(Fed::Gap),
            Some(feed) => feed,
        };
        let (mut kept, mut bytes, mut up_to) = (Vec::new(), 0, self.position);
        for (position, entry) in feed.kept.range(feed.kept.partition_point(|(position, _)| *position <= after)..) {
            if bytes >= READ_BYTES {
                up_to = position - 1;
                break;
            }
            bytes += entry.bytes();
            kept.push(entry.clone());
        }
        Found::Kept { kept, up_to, grown: feed.grown.subscribe() }
    }
}

impl Feeds {
    /// `total_bytes` is shared by all of a node's replicas.
    pub fn new(memory: Arc<Memory>, total_bytes: Arc<AtomicUsize>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), moved: Default::default(), memory, total_bytes })
    }

    /// Forgets all that is kept, because the machine has been loaded anew.
    pub fn start_over(&self, machine: &Machine) {
        let mut state = State { position: machine.position(), ..State::default() };
        state.follow_epochs(machine);
        *self.state.lock() = state;
        self.moved.send_replace(machine.position());
    }

    /// Keeps the effects of the entry that the machine has just applied.
    pub fn record(&self, machine: &Machine, effects: Vec<Effect>) {
        let position = machine.position();
        let mut entries = BTreeMap::<Epoch, FedEntry>::new();
        // A batch's node must learn that it is applied, even if nothing comes of it.
        let has_news = machine.feed_ack().is_some() || machine.tally() != Tally::default();
        if let Some(epoch) = machine.tallied_by().filter(|_| has_news) {
            entries.entry(epoch).or_default().tally = machine.tally();
        }
        for effect in effects {
            entries.entry(effect.connection.epoch).or_default().effects.push(effect);
        }
        let keep = |(epoch, entry)| {
            let (_, latest) = machine.epochs().find(|(_, latest)| latest.live && latest.epoch == epoch)?;
            Some((epoch, self.keep(FedEntry { position, sequence: latest.sequence, ..entry })))
        };
        let kept: Vec<_> = entries.into_iter().filter_map(keep).collect();

        let mut state = self.state.lock();
        state.position = position;
        if machine.feed_ack().is_none() {
            state.follow_epochs(machine);
        }
        for (epoch, entry) in kept {
            if let Some(feed) = state.feeds.get_mut(&epoch) {
                feed.kept.push_back((position, entry));
                feed.grown.send_replace(());
            }
        }
        drop(state);
        self.moved.send_replace(position);
        if let Some(ack) = machine.feed_ack() {
            self.acknowledge(ack.epoch, ack.up_to);
        }
    }

    fn keep(&self, mut entry: FedEntry) -> Kept {
        let bytes = entry.bytes();
        if self.total_bytes.load(Ordering::Relaxed) + bytes <= self.memory.plan().feed_bytes() {
            self.total_bytes.fetch_add(bytes, Ordering::Relaxed);
            return Kept::Whole(Arc::new(Counted { entry, bytes, total_bytes: self.total_bytes.clone() }));
        }
        entry.pack();
        let encoded = entry.to_bytes(Version::NEWEST).expect("the newest version holds any value");
        Kept::Packed(self.memory.hold(encoded.into()))
    }

    /// The position up to which the epoch's node must follow its feed, to have all that this replica has made for it.
    pub fn last_position(&self, epoch: Epoch) -> Option<u64> {
        let state = self.state.lock();
        let feed = state.feeds.get(&epoch)?;
        Some(feed.kept.back().map_or(feed.whole_after, |(position, _)| *position))
    }

    /// Drops what the epoch's node has had.
    pub fn acknowledge(&self, epoch: Epoch, up_to: u64) {
        if let Some(feed) = self.state.lock().feeds.get_mut(&epoch) {
            feed.whole_after = feed.whole_after.max(up_to);
            while feed.kept.pop_front_if(|(position, _)| *position <= up_to).is_some() {}
        }
    }

    /// Waits for what comes after a position. Its entries may be packed. The error is that of the spool.
    pub async fn read(&self, epoch: Epoch, after: u64) -> io::Result<Fed> {
        let mut moved = self.moved.subscribe();
        let mut is_progress_due = false;
        loop {
            let found = self.state.lock().find(epoch, after);
            match found {
                Found::Final(fed) => return Ok(fed),
                Found::NotYet { position } => drop(moved.wait_for(|now| *now != position).await),
                Found::Kept { kept, up_to, .. } if !kept.is_empty() || is_progress_due => {
                    let mut entries = Vec::with_capacity(kept.len());
                    for entry in kept {
                        entries.push(entry.into_entry().await?);
                    }
                    return Ok(Fed::Entries { entries, up_to });
                }
                Found::Kept { mut grown, .. } => {
                    let others_entries = async {
                        drop(moved.wait_for(|now| *now > after).await);
                        tokio::time::sleep(PROGRESS_DELAY).await;
                    };
                    tokio::select! {
                        biased;
                        _ = grown.changed() => {}
                        () = others_entries => is_progress_due = true,
                    }
                }
            }
        }
    }
}
