//! Admitting submissions to the log. Only a few megabytes are under way at once, so a quiet client never waits behind
//! more. The rest wait here, and go in a [fair order](FairQueue).
//!
//! This shares the log's bytes. The work that they cause is known only to the machine, which shares that itself, and
//! reports the connections that are behind.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use warren_core::command::{Command, Submission};
use warren_core::{Serial, Version, VhostName};
use warren_raft::{Flush, Proposer};

use crate::fair_queue::{FairQueue, Place};
use crate::memory::Reservation;

/// Nothing more is admitted while this much is under way. It keeps the proposer's full batches in flight.
const UNDER_WAY_BYTES: usize = 6 << 20;

/// Small parcels may go past that limit by this much, so that they wait for one large message and not for the next too.
const EXPRESS_BYTES: usize = 256 << 10;
const EXPRESS_PARCEL_BYTES: usize = 16 << 10;
/// The longest rest after a parcel that has filled the limit alone.
const LONGEST_REST: Duration = Duration::from_millis(500);

/// How far one connection's submissions have come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    /// How many of them the machine has taken.
    pub applied: u64,
    /// Whether some of their commands still wait in the machine for their turn.
    pub is_behind: bool,
}

/// One connection's way into the log.
pub(crate) struct Flow {
    pub serial: Serial,
    pub progress: watch::Sender<Progress>,
    waiting: Mutex<Waiting>,
}

/// A flow's parcels that have yet to be admitted.
#[derive(Default)]
struct Waiting {
    count: usize,
    last_place: Place,
}

impl Flow {
    pub fn new(serial: Serial) -> Arc<Self> {
        Arc::new(Self { serial, progress: Default::default(), waiting: Mutex::default() })
    }
}

/// Some commands of one connection, on their way to the log.
pub(crate) struct Parcel {
    pub flow: Arc<Flow>,
    pub commands: Vec<Command>,
    /// About their size.
    pub bytes: usize,
    pub flush: Flush,
    pub version: Version,
    /// The memory for its large bodies, which is given back once it is applied.
    pub reservations: Vec<Reservation>,
}

/// A parcel that is in a batch.
struct UnderWay {
    sequence: u64,
    bytes: usize,
    /// When it was admitted, if it fills the limit alone.
    alone_since: Option<Instant>,
    flow: Arc<Flow>,
    _reservations: Vec<Reservation>,
}

/// The gate before one epoch's proposer.
pub(crate) struct Admission {
    proposer: Arc<Proposer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It is empty unless the limit is reached, or there is a rest.
    waiting: FairQueue<Parcel>,
    under_way: VecDeque<UnderWay>,
    under_way_bytes: usize,
    /// What has gone past the limit since that was reached.
    express_bytes: usize,
    /// Whether parcels that fill the limit alone must wait. Every node has yet to store the last one, and others
    /// would have to wait for that and for the next together.
    is_resting: bool,
    /// The connections that are behind, also those whose client has gone.
    behind: BTreeSet<Serial>,
    has_ended: bool,
}

impl State {
    fn has_room_for(&self, bytes: usize) -> bool {
        self.under_way_bytes < UNDER_WAY_BYTES && !(self.is_resting && bytes >= UNDER_WAY_BYTES)
    }

    /// A rest is for the sake of smaller parcels, so it never holds up those whose turn comes after a large one.
    fn can_admit_next(&self) -> bool {
        self.under_way_bytes < UNDER_WAY_BYTES && (!self.is_resting || self.waiting.has_smaller_than(UNDER_WAY_BYTES))
    }
}

impl Admission {
    pub fn new(proposer: Arc<Proposer>) -> Arc<Self> {
        Arc::new(Self { proposer, state: Mutex::default() })
    }

    /// Submits a parcel now or in its turn. Those of one flow keep their order.
    pub fn submit(&self, vhost: &VhostName, parcel: Parcel) {
        let mut state = self.state.lock();
        if state.has_ended {
            return;
        }
        let flow = parcel.flow.clone();
        let mut waiting = flow.waiting.lock();
        if waiting.count == 0 && state.has_room_for(parcel.bytes) {
            return self.admit(&mut state, parcel);
        }
        if waiting.count == 0 && parcel.bytes <= EXPRESS_PARCEL_BYTES && state.express_bytes < EXPRESS_BYTES {
            state.express_bytes += parcel.bytes;
            return self.admit(&mut state, parcel);
        }
        waiting.count += 1;
        waiting.last_place = state.waiting.push(vhost, waiting.last_place, parcel.bytes, parcel);
    }

    fn admit(&self, state: &mut State, Parcel { flow, commands, bytes, flush, version, reservations }: Parcel) {
        let (sequence, bytes) = self.proposer.submit(flush, bytes, |batch| {
            Submission::append(batch, flow.serial, &commands, version)
                .expect("a command waits for the version that it needs")
        });
        state.under_way_bytes += bytes;
        let alone_since = (bytes >= UNDER_WAY_BYTES).then(Instant::now);
        state.under_way.push_back(UnderWay { sequence, bytes, alone_since, flow, _reservations: reservations });
    }

    /// Notes that the batches up to `sequence` are applied, and admits what there now is room for.
    pub fn mark_applied(self: &Arc<Self>, sequence: u64) {
        let mut state = self.state.lock();
        while let Some(done) = state.under_way.pop_front_if(|parcel| parcel.sequence <= sequence) {
            state.under_way_bytes -= done.bytes;
            done.flow.progress.send_modify(|progress| progress.applied += 1);
            let has_held_others_up = || state.under_way.iter().any(|other| other.flow.serial != done.flow.serial);
            if let Some(since) = done.alone_since.filter(|_| has_held_others_up()) {
                state.is_resting = true;
                tokio::spawn(self.clone().rest(since.elapsed().min(LONGEST_REST)));
            }
        }
        if state.under_way_bytes < UNDER_WAY_BYTES {
            state.express_bytes = 0;
        }
        self.admit_waiting(&mut state);
    }

    async fn rest(self: Arc<Self>, duration: Duration) {
        sleep(duration).await;
        let mut state = self.state.lock();
        state.is_resting = false;
        self.admit_waiting(&mut state);
    }

    fn admit_waiting(&self, state: &mut State) {
        while state.can_admit_next()
            && let Some(parcel) = state.waiting.pop()
        {
            parcel.flow.waiting.lock().count -= 1;
            self.admit(state, parcel);
        }
    }

    pub fn mark_behind(&self, connection: Serial, is_behind: bool) {
        let behind = &mut self.state.lock().behind;
        if is_behind {
            behind.insert(connection);
        } else {
            behind.remove(&connection);
        }
    }

    /// Whether a submission would go into a batch at once.
    pub fn has_room(&self) -> bool {
        self.state.lock().under_way_bytes < UNDER_WAY_BYTES
    }

    /// Whether a batch has yet to be seen applied.
    pub fn is_waiting(&self) -> bool {
        !self.state.lock().under_way.is_empty()
    }

    /// Whether the machine has done all that has been submitted.
    pub fn is_idle(&self) -> bool {
        let state = self.state.lock();
        state.under_way.is_empty() && state.waiting.next_bytes().is_none() && state.behind.is_empty()
    }

    /// Drops all that waits, and gives its memory back. Nothing more of the epoch will be applied.
    pub fn end(&self) {
        *self.state.lock() = State { has_ended: true, ..State::default() };
    }
}

#[cfg(test)]
mod tests {
    use warren_core::command::{Publish, Request};
    use warren_core::message::Content;

    use super::*;

    fn parcel(flow: &Arc<Flow>, bytes: usize) -> Parcel {
        let content = Content { body: vec![0; bytes].into(), ..Content::default() };
        let commands = vec![Command::On(Serial(1), Request::Publish(Publish { content, ..Publish::default() }))];
        Parcel {
            flow: flow.clone(),
            commands,
            bytes,
            flush: Flush::Now,
            version: Version::NEWEST,
            reservations: Vec::new(),
        }
    }

    #[test]
    fn a_quiet_connection_waits_only_for_what_is_under_way_and_not_for_a_flood() {
        let admission = Admission::new(Proposer::new(|_| vec![0]));
        let (flood, quiet, vhost) = (Flow::new(Serial(1)), Flow::new(Serial(2)), "/".into());
        for _ in 0..5 {
            admission.submit(&vhost, parcel(&flood, UNDER_WAY_BYTES));
        }
        admission.submit(&vhost, parcel(&quiet, 2 * EXPRESS_PARCEL_BYTES));
        assert!(!admission.has_room());

        admission.mark_applied(1);
        admission.mark_applied(2);
        assert_eq!([&flood, &quiet].map(|flow| flow.progress.borrow().applied), [1, 1]);
        (3..=6).for_each(|sequence| admission.mark_applied(sequence));
        assert_eq!(flood.progress.borrow().applied, 5);
        assert!(admission.is_idle());
    }

    #[tokio::test(start_paused = true)]
    async fn very_large_parcels_rest_after_one_that_has_held_others_up() {
        let admission = Admission::new(Proposer::new(|_| vec![0]));
        let (flood, quiet, vhost) = (Flow::new(Serial(1)), Flow::new(Serial(2)), "/".into());
        (0..2).for_each(|_| admission.submit(&vhost, parcel(&flood, UNDER_WAY_BYTES)));
        admission.submit(&vhost, parcel(&quiet, 100));
        sleep(LONGEST_REST).await;
        admission.mark_applied(1);
        admission.submit(&vhost, parcel(&quiet, 1 << 20));
        admission.mark_applied(3);
        assert_eq!([&flood, &quiet].map(|flow| flow.progress.borrow().applied), [1, 2]);
        assert!(!admission.is_idle());

        sleep(2 * LONGEST_REST).await;
        assert_eq!(flood.waiting.lock().count, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_rest_holds_up_no_smaller_parcel() {
        let admission = Admission::new(Proposer::new(|_| vec![0]));
        let (flood, quiet, vhost) = (Flow::new(Serial(1)), Flow::new(Serial(2)), "/".into());
        for bytes in [UNDER_WAY_BYTES, UNDER_WAY_BYTES, 1 << 20] {
            admission.submit(&vhost, parcel(&flood, bytes));
        }
        admission.submit(&vhost, parcel(&quiet, 100));
        sleep(LONGEST_REST).await;
        admission.mark_applied(1);
        admission.mark_applied(3);
        assert_eq!(flood.waiting.lock().count, 0);
    }

    #[test]
    fn a_few_small_parcels_go_past_the_limit_but_never_past_their_own_flow() {
        let admission = Admission::new(Proposer::new(|_| vec![0]));
        let (flood, quiet, vhost) = (Flow::new(Serial(1)), Flow::new(Serial(2)), "/".into());
        for bytes in [UNDER_WAY_BYTES, UNDER_WAY_BYTES, 100] {
            admission.submit(&vhost, parcel(&flood, bytes));
        }
        let fitting = EXPRESS_BYTES / EXPRESS_PARCEL_BYTES;
        (0..=fitting).for_each(|_| admission.submit(&vhost, parcel(&quiet, EXPRESS_PARCEL_BYTES)));
        assert_eq!([&flood, &quiet].map(|flow| flow.waiting.lock().count), [2, 1]);
    }
}
