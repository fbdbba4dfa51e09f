//! The delivery tags of a channel that has had a reader, or a consumer of direct replies.
//!
//! A client sees one sequence of tags on a channel, but the machine numbers only what comes from queues. So from
//! then on, the node numbers all deliveries, and turns the client's tags back into the machine's.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use warren_core::command::{Scope, Settle, TxSettledTags};
use warren_core::error::Cause;
use warren_core::{Error, Serial};

/// One channel's tags.
pub(super) struct Tags {
    /// Up to here, the client's tags are the machine's.
    base: u64,
    /// Whether any of those may still be unacked.
    has_older: bool,
    last: u64,
    /// The unacked deliveries from queues, each with the machine's tag.
    from_queues: BTreeMap<u64, u64>,
    /// Those from streams, each with its reader.
    from_readers: BTreeMap<u64, Serial>,
    /// The auto-ack deliveries from queues that have yet to be written, each with the machine's tag.
    unwritten: VecDeque<(u64, u64)>,
    /// The settlements of an open transaction.
    staged: Vec<Settle>,
}

impl Tags {
    pub fn after(last_tag: u64) -> Self {
        Self {
            base: last_tag,
            has_older: last_tag > 0,
            last: last_tag,
            from_queues: BTreeMap::new(),
            from_readers: BTreeMap::new(),
            unwritten: VecDeque::new(),
            staged: Vec::new(),
        }
    }

    pub fn unacked_from_readers(&self) -> usize {
        self.from_readers.len()
    }

    /// Numbers a delivery of which the machine keeps nothing. It has a `reader` if that gets credit for its settlement.
    pub fn add_own(&mut self, reader: Option<Serial>) -> u64 {
        self.last += 1;
        self.from_readers.extend(reader.map(|reader| (self.last, reader)));
        self.last
    }

    /// Numbers a delivery from a queue.
    pub fn add_from_queue(&mut self, machines_tag: u64, auto_ack: bool) -> u64 {
        self.last += 1;
        if auto_ack {
            self.unwritten.push_back((self.last, machines_tag));
        } else {
            self.from_queues.insert(self.last, machines_tag);
        }
        self.last
    }

    /// The machine's tag up to which auto-ack deliveries have been written, if it is to be told.
    pub fn written(&mut self, tag: u64) -> Option<u64> {
        let written = std::iter::from_fn(|| self.unwritten.pop_front_if(|(own, _)| *own <= tag));
        written.last().map(|(_, machines_tag)| machines_tag).or((tag <= self.base).then_some(tag))
    }

    /// The machine's part in a settlement, which is of one tag or of all up to one.
    pub fn translate(&self, settle: Settle) -> Result<Option<Settle>, Error> {
        if settle.tag <= self.base {
            return Ok(Some(settle));
        }
        let is_readers = self.from_readers.contains_key(&settle.tag);
        Ok(match (settle.scope, self.from_queues.get(&settle.tag)) {
            (Scope::From(_), Some(&tag)) => Some(Settle { scope: Scope::From(tag), tag, ..settle }),
            (_, Some(&tag)) => Some(Settle { tag, ..settle }),
            (Scope::From(_) | Scope::Multiple, None) if !is_readers => return Err(Cause::UnknownTag(settle.tag).into()),
            (Scope::From(_), None) => None,
            (_, None) => self.machines_tag_up_to(settle.tag).map(|tag| Settle {
                scope: Scope::Remaining,
                tag,
                message: None,
                ..settle
            }),
        })
    }

    /// The highest of the machine's tags that may be unacked, among the deliveries up to `tag`.
    fn machines_tag_up_to(&self, tag: u64) -> Option<u64> {
        let newer = self.from_queues.range(..=tag).next_back().map(|(_, machines_tag)| *machines_tag);
        newer.or(self.has_older.then_some(self.base.min(tag)))
    }

    /// Forgets the deliveries that a settlement covers, and calls `give_credit` for each that was a reader's.
    pub fn settle(&mut self, settle: Settle, give_credit: impl FnMut(Serial)) {
        let first = if matches!(settle.scope, Scope::From(_)) { settle.tag } else { 0 };
        self.has_older &= first > 0 || settle.tag < self.base;
        self.from_queues.extract_if(first..=settle.tag, |_, _| true).for_each(drop);
        self.from_readers.extract_if(first..=settle.tag, |_, _| true).map(|(_, reader)| reader).for_each(give_credit);
    }

    /// Keeps a settlement until its transaction ends.
    pub fn stage(&mut self, settle: Settle) {
        self.staged.push(settle);
    }

    pub fn take_staged(&mut self) -> Vec<Settle> {
        std::mem::take(&mut self.staged)
    }

    /// Forgets all deliveries but the `spared`, and returns those in the machine's tags.
    pub fn recover(&mut self, spared: &TxSettledTags, give_credit: impl FnMut(Serial)) -> TxSettledTags {
        let machines_tag = |tag: &u64| if *tag <= self.base { Some(*tag) } else { self.from_queues.get(tag).copied() };
        let translated = TxSettledTags {
            up_to: self.machines_tag_up_to(spared.up_to).unwrap_or(0),
            tags: spared.tags.iter().filter_map(machines_tag).collect(),
        };
        let later = (Bound::Excluded(spared.up_to), Bound::Unbounded);
        self.from_queues.extract_if(later, |tag, _| !spared.tags.contains(tag)).for_each(drop);
        let recovered = self.from_readers.extract_if(later, |tag, _| !spared.tags.contains(tag));
        recovered.map(|(_, reader)| reader).for_each(give_credit);
        translated
    }
}
