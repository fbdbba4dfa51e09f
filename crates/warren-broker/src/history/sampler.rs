//! The task that samples this node's replicas, and keeps their histories within their share of memory.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, sleep};
use warren_core::traffic::{Flow, Meter};
use warren_core::{Machine, VhostName};
use warren_format::Convert;

use super::store::{Places, Reading};
use super::{COARSE_INTERVAL, Counts, INTERVAL, Key, Store, millis};
use crate::Broker;
use crate::reads::{List, PAGE_OBJECTS, Page, Place, Query, Row, RowSize};
use crate::replica::LocalReplica;
use crate::work::Work;

/// A sample that is taken this soon after a multiple of the interval counts as taken then.
const PUNCTUAL_MS: u64 = 250;
/// With so many, a series has only a few samples left.
const MOST_HALVINGS: u32 = 10;

/// A reading, with what it adds to a virtual host.
struct Found {
    reading: Reading,
    share: Option<(u64, Counts)>,
}

impl RowSize for Found {}

struct Sampler<'a> {
    broker: &'a Broker,
    work: Work,
    limit_bytes: usize,
    /// How often the spans were halved when memory was last short.
    halvings: u32,
}

/// Keeps this node's history. A node on which it does not run answers with empty ones.
pub async fn record(broker: &Broker) -> Infallible {
    let limit_bytes = broker.memory().plan().history_bytes();
    let mut sampler = Sampler { broker, work: Work::default(), limit_bytes, halvings: 0 };
    let mut thinned_at = Instant::now();
    loop {
        sleep(INTERVAL - Duration::from_millis(broker.now_ms() % millis(INTERVAL))).await;
        for replica in broker.local_replicas() {
            sampler.sample(&replica).await;
        }
        if thinned_at.elapsed() >= COARSE_INTERVAL {
            thinned_at = Instant::now();
            sampler.thin(0).await;
        }
        sampler.fit().await;
    }
}

/// Whether a replica is in touch with its group, and has next to all that the others have.
fn is_current(replica: &LocalReplica) -> bool {
    let own = replica.raft.status();
    let members = replica.raft.members();
    let keeps_up =
        members.iter().filter_map(|member| member.peer_status.current()).all(|other| own.keeps_up_with(other));
    keeps_up && replica.group().in_step_at().is_some_and(|at| at.elapsed() < INTERVAL)
}

impl Found {
    fn of(key: Key, counts: Counts, meter: &Meter, now_ms: u64) -> Self {
        let is_active = [Flow::Published, Flow::Delivered, Flow::Acked]
            .into_iter()
            .any(|flow| meter.per_second(flow, now_ms) > 0.0);
        Self { reading: Reading { key, counts, is_active }, share: None }
    }
}

/// A virtual host without queues adds nothing, but must be found for its series to stay.
fn read_vhosts(machine: &Machine, after: VhostName, page: &mut Page<(u64, Counts)>) -> ControlFlow<VhostName> {
    let row = |name: &VhostName| machine.vhost_number(name).map(|number| (number, Counts::default()));
    page.fill(machine.vhosts(&after).map(|spec| (spec.name.clone(), row(&spec.name))))
}

impl RowSize for (u64, Counts) {}

fn read_queues(machine: &Machine, after: u64, page: &mut Page<Found>) -> ControlFlow<u64> {
    page.fill(machine.queues_after(after).map(|(number, queue)| {
        let counts = Counts::of_queue(&queue);
        let found = (counts != Counts::default()).then(|| Found {
            share: machine.vhost_number(&queue.vhost).map(|vhost| (vhost, Counts::share_of(&queue))),
            ..Found::of(Key::Queue(number), counts, &queue.traffic, machine.now_ms())
        });
        (number, found)
    }))
}

fn read_exchanges(machine: &Machine, after: u64, page: &mut Page<Found>) -> ControlFlow<u64> {
    page.fill(machine.exchanges_after(after).map(|(number, exchange)| {
        let counts = Counts::of_exchange(&exchange);
        (number, Some(Found::of(Key::Exchange(number), counts, &exchange.traffic, machine.now_ms())))
    }))
}

fn read_clients(list: List, machine: &Machine, place: Place, page: &mut Page<Found>) -> ControlFlow<Place> {
    let listed = Query { list, vhosts: Vec::new(), place, objects: PAGE_OBJECTS }.run(machine);
    for row in listed.rows {
        let (key, meter) = match row {
            Row::Connection(connection) => (Key::Connection(connection.id), connection.traffic),
            Row::Channel(channel) => (Key::Channel(channel.key.to_form()), channel.traffic),
            _ => continue,
        };
        page.add(Some(Found::of(key, Counts::of_meter(&meter), &meter, machine.now_ms())));
    }
    listed.next.map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

impl Sampler<'_> {
    fn now_ms(&self) -> u64 {
        let now_ms = self.broker.now_ms();
        let late_ms = now_ms % millis(INTERVAL);
        if late_ms <= PUNCTUAL_MS { now_ms - late_ms } else { now_ms }
    }

    fn sum(&self, of_store: impl Fn(&Store) -> usize) -> usize {
        self.broker.local_replicas().iter().map(|replica| of_store(&replica.history.lock())).sum()
    }

    fn places(&self) -> Places {
        Places::new(self.limit_bytes, self.sum(Store::series_count))
    }

    /// Makes one pass over a replica.
    async fn sample(&self, replica: &Arc<LocalReplica>) {
        // A replica that is catching up would show the past as a burst of traffic.
        if !is_current(replica) {
            return;
        }
        let began_ms = self.now_ms();
        let applied = replica.raft.applied();
        if replica.history.lock().skip_pass(began_ms, applied) {
            return;
        }
        let work = &self.work;
        let mut places = self.places();
        let traffic = replica.query(|machine| Counts::of_meter(machine.traffic())).await;
        let mut sums = BTreeMap::new();
        let mut vhosts = work.pages(replica, VhostName::default(), read_vhosts);
        while let Some(page) = vhosts.next().await {
            sums.extend(page);
            work.rest().await;
        }
        let of_clients = |list: List| {
            work.pages(replica, Place::default(), move |machine, place, page| {
                read_clients(list.clone(), machine, place, page)
            })
        };
        let mut pages = (work.pages(replica, 0, read_queues))
            .chain(work.pages(replica, 0, read_exchanges))
            .chain(of_clients(List::Connections))
            .chain(of_clients(List::Channels));
        while let Some(page) = pages.next().await {
            let at_ms = self.now_ms();
            work.measure(|| {
                let mut store = replica.history.lock();
                for Found { reading, share } in page {
                    if let Some((vhost, share)) = share {
                        let sum: &mut Counts = sums.entry(vhost).or_default();
                        *sum = sum.plus(share);
                    }
                    store.record(at_ms, reading, &mut places);
                }
            });
            work.rest().await;
        }
        work.measure(|| {
            let counts = traffic.with_depths_of(sums.values().copied().fold(Counts::default(), Counts::plus));
            let mut store = replica.history.lock();
            store.record(began_ms, Reading { key: Key::Group, counts, is_active: true }, &mut places);
            store.record_vhosts(began_ms, sums, &mut places);
            store.end_pass(began_ms, applied);
        });
    }

    async fn thin(&self, halvings: u32) {
        let mut places = self.places();
        let now_ms = self.broker.now_ms();
        for replica in self.broker.local_replicas() {
            let mut after = None;
            loop {
                after = self.work.measure(|| replica.history.lock().thin(after, now_ms, halvings, &mut places));
                self.work.rest().await;
                if after.is_none() {
                    break;
                }
            }
        }
    }

    /// Past the limit, it halves the spans until a quarter of the memory is free.
    async fn fit(&mut self) {
        if self.sum(Store::bytes) <= self.limit_bytes {
            return;
        }
        for halvings in self.halvings.saturating_sub(1)..=MOST_HALVINGS {
            self.halvings = halvings;
            self.thin(halvings).await;
            if self.sum(Store::bytes) <= self.limit_bytes / 4 * 3 {
                break;
            }
        }
    }
}
