//! Observing the queues, consumers and exchanges of one group, on a node that has a replica of it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, timeout};
use warren_core::browse::Lookup;
use warren_core::view::{ConsumerKey, ConsumerView, ExchangeView, HolderView, QueueView};
use warren_core::{GroupId, Machine, QueueName, VhostName};

use super::heads::{Candidates, Heads};
use super::rules::RECENT;
use super::rules::queues::{self, Head, ObservedQueue};
use super::rules::workers;
use super::{Diagnosis, FRESH_FOR, Finding};
use crate::groups::{Ask, Source};
use crate::history::{History, INTERVAL, Key, millis};
use crate::reads::{Page, RowSize};
use crate::replica::LocalReplica;
use crate::work::Work;
use crate::{Broker, CLIENT_WAIT};

/// An examination that was much work is used again for longer, up to this.
const STALE_AFTER: Duration = Duration::from_secs(30);
/// One examination looks for the holders of so many looping messages, which takes reads of the disk.
const LOOKUPS: usize = 20;

/// Each virtual host has a diagnosis of its own, so that one's findings do not crowd out another's.
type ByVhost = BTreeMap<VhostName, Diagnosis>;

/// What a replica remembers between examinations.
#[derive(Default)]
pub(crate) struct Examiner {
    findings: ByVhost,
    fresh_until: Option<Instant>,
    heads: Heads,
}

/// One look at all of a replica.
struct Examination {
    replica: Arc<LocalReplica>,
    stuck_after: Duration,
    work: Work,
    findings: ByVhost,
    candidates: Candidates,
    lookups_left: usize,
}

/// A view, with its object's number.
struct Numbered<V>(u64, V);

impl<V: RowSize> RowSize for Numbered<V> {
    fn copied_bytes(&self) -> usize {
        self.1.copied_bytes()
    }
}

/// The queues whose consumers have yet to be read, and those that are left of the queue before.
type Unread = (Vec<(VhostName, QueueName)>, Vec<ConsumerKey>);

/// Keeps the queues that hold messages. What a stream holds waits for nobody.
fn read_queues(machine: &Machine, after: u64, page: &mut Page<Numbered<QueueView>>) -> ControlFlow<u64> {
    page.fill(machine.queues_after(after).map(|(number, queue)| {
        let is_kept = queue.stream.is_none() && queue.ready + queue.unacked + queue.delayed > 0;
        (number, is_kept.then_some(Numbered(number, queue)))
    }))
}

/// Keeps the consumers that hold messages.
fn read_busy(machine: &Machine, (mut queues, mut keys): Unread, page: &mut Page<ConsumerView>) -> ControlFlow<Unread> {
    while !page.is_full() {
        if let Some(key) = keys.pop() {
            page.add(machine.consumer(key).filter(|consumer| consumer.unacked > 0));
        } else if let Some((vhost, queue)) = queues.pop() {
            keys = machine.consumers_of(&vhost, &queue);
            page.add(None);
        } else {
            return ControlFlow::Continue(());
        }
    }
    ControlFlow::Break((queues, keys))
}

impl Examination {
    async fn run(mut self, heads: &mut Heads) -> ByVhost {
        let mut pages = self.work.pages(&self.replica, 0, read_queues);
        while let Some(page) = pages.next().await {
            self.judge_queues(page).await;
        }
        for (queue, head) in heads.of(std::mem::take(&mut self.candidates), &self.replica, &self.work).await {
            self.add(queues::backlog(&queue, &head));
        }
        self.judge_exchanges().await;
        self.findings.values_mut().for_each(Diagnosis::trim);
        self.findings
    }

    fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.findings.entry(finding.subject.vhost.clone().unwrap_or_default()).or_default().add([finding]);
        }
    }

    fn past(&self, key: Key) -> History {
        self.replica.history.lock().latest(key, millis(RECENT) / millis(INTERVAL) + 1)
    }

    async fn judge_queues(&mut self, page: Vec<Numbered<QueueView>>) {
        let now_ms = self.replica.group().now_ms();
        let mut busy = self.busy_consumers(&page).await;
        let mut looping = Vec::new();
        self.work.clone().measure(|| {
            for Numbered(number, view) in page {
                let queue = ObservedQueue { view, past: self.past(Key::Queue(number)), now_ms };
                let consumers = busy.remove(&(queue.view.vhost.clone(), queue.view.spec.name.clone()));
                self.add(workers::stuck(&queue, &consumers.unwrap_or_default(), self.stuck_after));
                if workers::looping_message(&queue.view, now_ms).is_some() {
                    looping.push(queue.view.clone());
                }
                if queue.needs_head() {
                    self.candidates.add(number, queue);
                } else {
                    self.add(queues::backlog(&queue, &Head::Plain));
                }
            }
        });
        for queue in looping {
            let holder = self.holder_of_looping(&queue).await;
            self.add(workers::redelivery_loop(&queue, holder, now_ms));
        }
    }

    async fn busy_consumers(
        &self,
        page: &[Numbered<QueueView>],
    ) -> BTreeMap<(VhostName, QueueName), Vec<ConsumerView>> {
        let has_busy = |queue: &&QueueView| queue.unacked > 0 && queue.consumers > 0;
        let queues = page.iter().map(|numbered| &numbered.1).filter(has_busy);
        let names = Vec::from_iter(queues.map(|queue| (queue.vhost.clone(), queue.spec.name.clone())));
        let mut pages = self.work.pages(&self.replica, (names, Vec::new()), read_busy);
        let mut busy = BTreeMap::<_, Vec<_>>::new();
        while let Some(page) = pages.next().await {
            for consumer in page {
                busy.entry((consumer.connection.vhost.clone(), consumer.queue.clone())).or_default().push(consumer);
            }
        }
        busy
    }

    async fn holder_of_looping(&mut self, queue: &QueueView) -> Option<HolderView> {
        let message = queue.most_returned.filter(|_| queue.unacked > 0)?.message;
        self.lookups_left = self.lookups_left.checked_sub(1)?;
        let vhost = queue.vhost.clone();
        let name = queue.spec.name.clone();
        let work = self.work.clone();
        match self.replica.query_disk(move |machine| work.measure(|| machine.look_up(&vhost, &name, message))).await {
            Ok(Lookup::Found(found)) => found.holder,
            _ => None,
        }
    }

    async fn judge_exchanges(&mut self) {
        let now_ms = self.replica.group().now_ms();
        let read = move |machine: &Machine, after: u64, page: &mut Page<Numbered<ExchangeView>>| {
            page.fill(machine.exchanges_after(after).map(|(number, exchange)| {
                (number, queues::has_unroutable(&exchange, now_ms).then_some(Numbered(number, exchange)))
            }))
        };
        let mut pages = self.work.pages(&self.replica, 0, read);
        while let Some(page) = pages.next().await {
            for Numbered(number, exchange) in page {
                self.add(queues::unroutable(&exchange, &self.past(Key::Exchange(number)), now_ms));
            }
        }
    }
}

impl LocalReplica {
    /// The findings in some of its virtual hosts, or with `None` in all. It is `None` if the node is shutting down.
    pub(crate) async fn diagnose(
        self: Arc<Self>,
        vhosts: Option<Vec<VhostName>>,
        stuck_after: Duration,
    ) -> Option<Diagnosis> {
        let mut examiner = self.examiner.clone().lock_owned().await;
        if examiner.fresh_until.is_none_or(|until| until <= Instant::now()) {
            // It goes on if its caller gives up, so that the next one gets an answer.
            let examine = async move {
                let work = Work::default();
                let findings = ByVhost::new();
                let examination = Examination {
                    replica: self,
                    stuck_after,
                    work: work.clone(),
                    findings,
                    candidates: Candidates::default(),
                    lookups_left: LOOKUPS,
                };
                examiner.findings = examination.run(&mut examiner.heads).await;
                examiner.fresh_until = Some(Instant::now() + work.rest_owed().clamp(FRESH_FOR, STALE_AFTER));
                examiner
            };
            examiner = tokio::spawn(examine).await.ok()?;
        }
        let chosen: Vec<_> = match &vhosts {
            Some(vhosts) => vhosts.iter().filter_map(|vhost| examiner.findings.get(vhost)).collect(),
            None => examiner.findings.values().collect(),
        };
        let mut diagnosis = Diagnosis::default();
        for of_vhost in chosen {
            diagnosis.merge(of_vhost.clone());
        }
        diagnosis.trim();
        Some(diagnosis)
    }
}

impl Broker {
    /// Asks a group's best replica, without waiting for it to catch up. `None` if it does not answer in time.
    pub(crate) async fn diagnose_group(&self, group: GroupId, vhosts: Option<Vec<VhostName>>) -> Option<Diagnosis> {
        let source =
            if group == GroupId::CATALOG { Source::Local(self.catalog.clone()) } else { self.any_source(group)? };
        let answer = async {
            match source {
                Source::Local(replica) => replica.diagnose(vhosts, self.config.doctor.stuck_after).await,
                Source::Remote(group, node) => self.ask(group, node, &Ask::Diagnose(vhosts)).await.ok()?,
            }
        };
        timeout(CLIENT_WAIT, answer).await.ok()?
    }
}
