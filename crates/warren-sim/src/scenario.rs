//! One run: load and faults for a while, then calm, and then the checks.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use warren_broker::CallSession;
use warren_core::command::Request;
use warren_core::message::Table;
use warren_core::{NodeId, Version, limits};

use crate::clients::{Clients, Job, declare, declare_topology, open_call, publish};
use crate::cluster::{CLOCK_START_MS, Cluster};
use crate::dice::{one_in, pause_ms, pick, within};
use crate::disk::USUAL_SYNC_MS;
use crate::hazards;
use crate::ledger::{DEAD, LEFT, RIGHT};
use crate::neighbours::{HeavyJob, Neighbours};

const STORM: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub faults: u64,
    pub confirmed: u64,
    pub deliveries: u64,
    pub redeliveries: u64,
    /// The runs that began on an old build, and those of them that switched in the midst of the faults.
    pub upgrades: u64,
    pub early_switches: u64,
    /// The jobs of heavy neighbours that were confirmed or refused.
    pub heavy_jobs: u64,
    /// The machines' final hash, which any difference between two runs would change.
    pub digest: u64,
}

impl std::ops::AddAssign for Report {
    fn add_assign(&mut self, other: Self) {
        self.faults += other.faults;
        self.confirmed += other.confirmed;
        self.deliveries += other.deliveries;
        self.redeliveries += other.redeliveries;
        self.upgrades += other.upgrades;
        self.early_switches += other.early_switches;
        self.heavy_jobs += other.heavy_jobs;
        self.digest ^= other.digest;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { faults, confirmed, deliveries, redeliveries, upgrades, early_switches, heavy_jobs, .. } = self;
        write!(
            f,
            "{faults} faults, {confirmed} confirmed messages, {deliveries} deliveries, {redeliveries} of them again, \
             {upgrades} upgrades, {early_switches} of them finished under load, {heavy_jobs} heavy jobs"
        )
    }
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    ShutDown,
    CrashAll,
    StartAll,
    /// Wipes a node, or removes it. One run does only one of the two, since together they can lose a majority.
    Replace,
    Isolate,
    CutOneWay,
    Heal,
    Delay,
    Unreliable,
    SlowDisk,
    HungDisk,
    JumpClock,
    MoveLeader,
}

pub async fn until(what: &str, done: impl Fn() -> bool) -> Result<(), String> {
    let began = Instant::now();
    while !done() {
        if began.elapsed() > TIMEOUT {
            return Err(format!("gave up waiting until {what}"));
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

async fn open_on_any_node(cluster: &Cluster) -> Result<CallSession, String> {
    let (broker, _) = cluster.broker(pick(&cluster.ids())).ok_or("a node is down")?;
    open_call(&broker).await.map_err(|error| error.to_string())
}

/// Starts each heavy job at some time during the faults.
fn start_neighbours(clients: &Arc<Clients>) -> Vec<JoinHandle<()>> {
    use HeavyJob::*;
    // A flood brings a fault of its own, and a gentle run has only one at a time.
    let flood = (!clients.gentle).then_some(Flood);
    let start = |job| {
        let clients = clients.clone();
        tokio::spawn(async move {
            pause_ms(0..STORM.as_millis() as u64 * 2 / 3).await;
            clients.keep_at(Job::Heavy(job)).await;
        })
    };
    [Transaction, Import, Burst, DropConsumers, DeleteVhost].into_iter().chain(flood).map(start).collect()
}

pub async fn run(has_neighbours: bool) -> Result<Report, String> {
    // Only version 2 does heavy work in steps.
    let upgrading = one_in(if has_neighbours { 4 } else { 2 });
    let cluster = Cluster::new(pick(&[1, 3, 3, 3, 3, 5]), if upgrading { Version::V1 } else { Version::NEWEST });
    let gentle = cluster.ids().len() > 1 && one_in(3);
    cluster.start_all().await;
    until("the cluster has formed", || cluster.all_ready()).await?;
    if cluster.upgrade.has_switched() == upgrading {
        return Err("a new cluster is not on the newest version that its nodes know".into());
    }
    declare_topology(&mut open_on_any_node(&cluster).await?).await.map_err(|error| error.to_string())?;

    let clients = Arc::new(Clients {
        cluster: cluster.clone(),
        ledger: Default::default(),
        once: Default::default(),
        neighbours: Neighbours::default(),
        gentle,
        draining: false.into(),
    });
    let publishers = [Job::Publish, Job::Publish, Job::Publish, Job::PublishOnce];
    let mut publishers = Vec::from(publishers.map(|job| tokio::spawn(clients.clone().keep_at(job))));
    if has_neighbours {
        publishers.extend(start_neighbours(&clients));
    }
    let others = [LEFT, LEFT, RIGHT, DEAD].map(Job::Consume).into_iter().chain([Job::ConsumeOnce, Job::Operate]);
    let others: Vec<_> = others.map(|job| tokio::spawn(clients.clone().keep_at(job))).collect();
    let faults = if gentle { take_turns(&cluster, upgrading).await? } else { storm(&cluster, upgrading).await? };
    let early_switch = upgrading && cluster.upgrade.has_switched();
    for node in cluster.ids().into_iter().filter(|node| cluster.is_old(*node)) {
        cluster.replace_build(node, Version::NEWEST).await;
        if gentle {
            until("an upgraded node is ready", || cluster.all_ready()).await?;
        }
    }

    clients.draining.store(true, Ordering::Relaxed);
    let settled = settle(&cluster, &clients.neighbours, || publishers.iter().all(|task| task.is_finished())).await;
    publishers.iter().chain(&others).for_each(|task| task.abort());
    clients.ledger.lock().broken.clone().map_or(settled, Err)?;
    clients.ledger.lock().audit()?;
    let (broker, _) = cluster.broker(NodeId(1)).ok_or("a node is down")?;
    let once = broker.query(|machine| machine.queue("/", crate::once::ONCE)).await;
    clients.once.lock().audit(once)?;
    check_restart(&cluster).await?;
    cluster.audit_upgrade().await?;
    let digest = check_identical(&cluster).await?;
    let steps = cluster.largest_entry_steps();
    if steps > limits::ENTRY_STEPS {
        return Err(format!("an entry took {steps} steps, and its budget is {}", limits::ENTRY_STEPS));
    }
    let ledger = clients.ledger.lock();
    Ok(Report {
        faults,
        confirmed: ledger.confirmed.len() as u64,
        deliveries: ledger.deliveries,
        redeliveries: ledger.redeliveries,
        upgrades: upgrading.into(),
        early_switches: early_switch.into(),
        heavy_jobs: clients.neighbours.answered(),
        digest,
    })
}

/// One node at a time stops and comes back, as in a rolling restart or a plain failover.
async fn take_turns(cluster: &Arc<Cluster>, upgrading: bool) -> Result<u64, String> {
    let (began, mut faults) = (Instant::now(), 0);
    while began.elapsed() < STORM {
        let node = cluster.leader().filter(|_| one_in(2)).unwrap_or(pick(&cluster.ids()));
        match within(0..if upgrading { 12 } else { 6 }) {
            0 => cluster.crash(node),
            1 => cluster.wipe(node, false),
            2 => cluster.shut_down(node).await,
            3..6 => hazards::strike(cluster, node).await?,
            _ => cluster.step_of_upgrade().await?,
        }
        pause_ms(0..4000).await;
        cluster.start(node).await;
        let refused = || cluster.upgrade.has_switched() && cluster.ids().into_iter().any(|node| cluster.is_old(node));
        until("a restarted node is ready", || cluster.all_ready() || refused()).await?;
        for node in cluster.ids() {
            cluster.upgrade_if_refused(node).await;
        }
        until("a node that was rolled back too late is ready", || cluster.all_ready()).await?;
        pause_ms(0..1000).await;
        faults += 1;
    }
    Ok(faults)
}

async fn storm(cluster: &Arc<Cluster>, upgrading: bool) -> Result<u64, String> {
    use Fault::*;
    let (began, mut faults, removes) = (Instant::now(), 0, one_in(3));
    while began.elapsed() < STORM {
        pause_ms(0..pick(&[100, 1000, 3000])).await;
        let node = cluster.leader().filter(|_| one_in(2)).unwrap_or(pick(&cluster.ids()));
        let harmful = [
            Crash, ShutDown, CrashAll, Replace, Replace, Isolate, CutOneWay, Delay, Unreliable, SlowDisk, HungDisk,
            JumpClock, MoveLeader,
        ];
        let fault = if one_in(2) { pick(&harmful) } else { pick(&[StartAll, Heal]) };
        tracing::info!(at = ?cluster.began.elapsed(), %node, ?fault, "FAULT");
        faults += u64::from(!matches!(fault, StartAll | Heal));
        inject(cluster, fault, node, removes).await;
        if upgrading && one_in(2) {
            cluster.step_of_upgrade().await?;
        }
    }
    inject(cluster, Heal, NodeId(1), removes).await;
    if removes {
        // A removed node joins again only when it restarts, and a late repeat of the call must have passed by then.
        cluster.start_all().await;
        sleep(Duration::from_secs(10)).await;
        cluster.ids().into_iter().for_each(|node| cluster.crash(node));
    }
    Ok(faults)
}

async fn inject(cluster: &Arc<Cluster>, fault: Fault, node: NodeId, removes: bool) {
    let (ids, broker) = (cluster.ids(), cluster.broker(node).map(|(broker, _)| broker));
    match (fault, broker) {
        (Fault::Crash, _) => cluster.crash(node),
        (Fault::ShutDown, _) => cluster.shut_down(node).await,
        (Fault::CrashAll, _) => {
            ids.into_iter().for_each(|node| cluster.crash(node));
            cluster.start_all().await;
        }
        (Fault::StartAll, _) => cluster.start_all().await,
        (Fault::Replace, Some(broker)) if removes => {
            drop(timeout(Duration::from_secs(2), broker.remove_member(pick(&ids))).await)
        }
        // Losing a second disk before the first has been replaced is losing the majority.
        (Fault::Replace, _) if !removes && ids.len() > 1 && cluster.all_ready() => cluster.wipe(node, false),
        (Fault::Isolate, _) => {
            cluster.network.lock().cuts.extend(ids.iter().flat_map(|other| [(node, *other), (*other, node)]))
        }
        (Fault::CutOneWay, _) => cluster.network.lock().cuts.extend([(node, pick(&ids))]),
        (Fault::Heal, _) => {
            ids.into_iter().for_each(|node| cluster.with_disk(node, |disk| disk.set_sync_time(USUAL_SYNC_MS)));
            let mut network = cluster.network.lock();
            (network.cuts, network.extra_delay_ms, network.unreliable) = Default::default();
        }
        (Fault::Delay, _) => cluster.network.lock().extra_delay_ms = pick(&[10, 60, 400]),
        (Fault::Unreliable, _) => cluster.network.lock().unreliable = true,
        (Fault::SlowDisk, _) => cluster.with_disk(node, |disk| disk.set_sync_time(0..pick(&[30, 300, 2000]))),
        (Fault::HungDisk, _) => cluster.with_disk(node, |disk| disk.hang(Duration::from_millis(within(500..8000)))),
        (Fault::JumpClock, _) => {
            cluster.with_node(node, |node| {
                node.clock_offset_ms.store(CLOCK_START_MS - 3_600_000 + within(0..7_200_000), Ordering::Relaxed)
            });
        }
        (Fault::MoveLeader, Some(broker)) => {
            drop(timeout(Duration::from_secs(2), broker.transfer_leadership(None)).await)
        }
        (Fault::Replace | Fault::MoveLeader, _) => {}
    }
}

/// Starts whatever is down, which a removed node is once more after it has set its data aside.
async fn revive(cluster: &Arc<Cluster>) -> Result<(), String> {
    let began = Instant::now();
    // For longer than a lease, so that no node is about to lose its own.
    let mut calm_since = began;
    while calm_since.elapsed() < Duration::from_secs(5) {
        cluster.start_all().await;
        sleep(Duration::from_millis(100)).await;
        if !cluster.all_ready() {
            calm_since = Instant::now();
        }
        calm_since = calm_since.max(cluster.disks_work_from());
        if began.elapsed() > TIMEOUT {
            return Err("the cluster did not recover by itself".into());
        }
    }
    Ok(())
}

async fn settle(
    cluster: &Arc<Cluster>,
    neighbours: &Neighbours,
    publishers_done: impl Fn() -> bool,
) -> Result<(), String> {
    revive(cluster).await?;
    let calm_at = Instant::now();
    until("every publish is confirmed", publishers_done).await?;
    tracing::info!(at = ?cluster.began.elapsed(), "every publish is confirmed");
    // A flood may have begun after the storm, and the others confirm it while one node's disk still hangs.
    if cluster.disks_work_from() >= calm_at {
        revive(cluster).await?;
    }
    neighbours.audit(cluster).await?;
    let began = Instant::now();
    for node in cluster.ids() {
        let (broker, _) = cluster.broker(node).ok_or("a node is down")?;
        while broker.query(|machine| machine.stored_messages()).await > 0 {
            if began.elapsed() > TIMEOUT {
                return Err("gave up waiting until every message is consumed".into());
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}

/// After a power cut of all nodes, only what is durable and persistent is left, and all that is in a quorum queue.
async fn check_restart(cluster: &Arc<Cluster>) -> Result<(), String> {
    let mut client = open_on_any_node(cluster).await?;
    let queues = [("kept", true, "classic"), ("scratch", false, "classic"), ("quorum", true, "quorum")];
    for (queue, durable, kind) in queues {
        let arguments = Table::from_iter([("x-queue-type", kind.into())]);
        declare(&mut client, queue, durable, arguments).await.map_err(|error| error.to_string())?;
        for persistent in [false, true] {
            client
                .request(Request::Publish(publish("", queue, Bytes::new(), persistent)))
                .map_err(|error| error.to_string())?;
            client.next().await.map_err(|error| error.to_string())?;
        }
    }
    let mut ids = cluster.ids();
    ids.iter().for_each(|node| cluster.crash(*node));
    // With a node away the cluster cannot switch, and must then drop nothing.
    let one_stays_away = ids.len() > 1 && !cluster.upgrade.has_switched() && one_in(2);
    if one_stays_away {
        ids.pop();
        for node in &ids {
            cluster.start(*node).await;
        }
        let is_ready = |node: &NodeId| cluster.broker(*node).is_some_and(|(broker, _)| broker.is_ready());
        until("a majority is ready", || ids.iter().all(is_ready)).await?;
    }
    let keeps_all = one_stays_away && !cluster.upgrade.has_switched();
    revive(cluster).await?;
    let (broker, _) = cluster.broker(pick(&cluster.ids())).ok_or("a node is down")?;
    let left = broker
        .query(move |machine| {
            queues.map(|(name, ..)| machine.queue("/", name).map(|queue| (queue.ready, queue.persistent)))
        })
        .await;
    match left {
        [Some((1, 1)), None, Some((2, 2))] if !keeps_all => Ok(()),
        [Some((2, 1)), Some((2, 1)), Some((2, _))] if keeps_all => Ok(()),
        left => Err(format!("a restart of the whole broker left {left:?}")),
    }
}

/// Every replica has stored the same bytes, whatever its settings and its history.
async fn check_identical(cluster: &Cluster) -> Result<u64, String> {
    let stored = |node| cluster.with_node(node, |node| node.platter.lock().state.entries().clone());
    // Longer than the age at which an idle node syncs its state.
    sleep(Duration::from_secs(12)).await;
    match cluster.ids().into_iter().find(|node| stored(*node) != stored(NodeId(1))) {
        Some(node) => Err(format!("the state of node {node} differs from that of node 1")),
        None => Ok(cluster.broker(NodeId(1)).ok_or("a node is down")?.0.query(|machine| machine.digest()).await),
    }
}
