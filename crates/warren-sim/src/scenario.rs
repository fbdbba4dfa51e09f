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
use warren_core::spec::VhostSpec;
use warren_core::{NodeId, Version, limits};

use crate::clients::{Clients, Job, declare, declare_topology, open_call, publish};
use crate::cluster::{CLOCK_START_MS, Cluster, Grouping, log_in};
use crate::dice::{one_in, pause_ms, pick, within};
use crate::disk::USUAL_SYNC_MS;
use crate::keyed::{self, WrongArgument};
use crate::ledger::{DEAD, LEFT, RIGHT};
use crate::neighbours::{HeavyJob, Neighbours};
use crate::streams::{self, StreamMistake};
use crate::{fences, hazards};

const STORM: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(120);
/// For what waits until groups have moved. At the slowest rate, a node takes in 6 MB of snapshots in one [`TIMEOUT`].
const MOVES_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub faults: u64,
    pub confirmed: u64,
    pub deliveries: u64,
    pub redeliveries: u64,
    /// The deliveries from keyed queues, which are not among those above.
    pub keyed_deliveries: u64,
    /// The deliveries from streams, which are not either, and those of them on a channel that a queue's consumer shares.
    pub stream_deliveries: u64,
    pub shared_deliveries: u64,
    /// How often a stream's reader went on from a stored position, and how often retention moved one ahead.
    pub resumed_positions: u64,
    pub skips: u64,
    /// The drains of AMQP 1.0 links.
    pub drains: u64,
    /// The messages that an operator has taken from their consumers.
    pub take_backs: u64,
    /// The runs that began on an old build, and those of them that switched in the midst of the faults.
    pub upgrades: u64,
    pub early_switches: u64,
    /// The jobs of heavy neighbours that were confirmed or refused.
    pub heavy_jobs: u64,
    /// The runs with data groups, the replicas that nodes gave up after a move, and the sessions that clients had
    /// on nodes with no replica.
    pub grouped: u64,
    pub moves: u64,
    pub remote_sessions: u64,
    /// The machines' final hash, which any difference between two runs would change.
    pub digest: u64,
}

impl std::ops::AddAssign for Report {
    fn add_assign(&mut self, other: Self) {
        self.faults += other.faults;
        self.confirmed += other.confirmed;
        self.deliveries += other.deliveries;
        self.redeliveries += other.redeliveries;
        self.keyed_deliveries += other.keyed_deliveries;
        self.stream_deliveries += other.stream_deliveries;
        self.shared_deliveries += other.shared_deliveries;
        self.resumed_positions += other.resumed_positions;
        self.skips += other.skips;
        self.drains += other.drains;
        self.take_backs += other.take_backs;
        self.upgrades += other.upgrades;
        self.early_switches += other.early_switches;
        self.heavy_jobs += other.heavy_jobs;
        self.grouped += other.grouped;
        self.moves += other.moves;
        self.remote_sessions += other.remote_sessions;
        self.digest ^= other.digest;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            faults,
            confirmed,
            deliveries,
            redeliveries,
            keyed_deliveries,
            stream_deliveries,
            shared_deliveries,
            resumed_positions,
            skips,
            drains,
            take_backs,
            upgrades,
            early_switches,
            heavy_jobs,
            grouped,
            moves,
            remote_sessions,
            ..
        } = self;
        write!(
            f,
            "{faults} faults, {confirmed} confirmed messages, {deliveries} deliveries, {redeliveries} of them again, \
             {keyed_deliveries} from keyed queues, {stream_deliveries} from streams, \
             {shared_deliveries} of them on shared channels, {resumed_positions} resumed positions, \
             {skips} skips by retention, {drains} drains, {take_backs} messages taken back, \
             {upgrades} upgrades, {early_switches} of them finished under load, {heavy_jobs} heavy jobs, \
             {grouped} runs with groups, {moves} replicas given up after a move, {remote_sessions} sessions with no replica"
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
    until_within(TIMEOUT, what, done).await
}

async fn until_within(limit: Duration, what: &str, done: impl Fn() -> bool) -> Result<(), String> {
    let began = Instant::now();
    while !done() {
        if began.elapsed() > limit {
            return Err(format!("gave up waiting until {what}"));
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

pub async fn open_on_any_node(cluster: &Cluster, vhost: &str) -> Result<CallSession, String> {
    let (broker, _) = cluster.broker(pick(&cluster.ids())).ok_or("a node is down")?;
    open_call(&broker, vhost).await.map_err(|error| error.to_string())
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

/// What a run has beside its ordinary clients and faults.
#[derive(Clone, Copy)]
pub struct Features {
    pub neighbours: bool,
    /// Data groups on more nodes than they have replicas, with several virtual hosts.
    pub groups: bool,
}

/// Makes a virtual host's queues and starts its clients.
async fn start_clients(clients: Clients) -> Result<Tenant, String> {
    let clients = Arc::new(clients);
    let Clients { cluster, vhost, .. } = &*clients;
    let vhost = *vhost;
    let (broker, _) = cluster.broker(pick(&cluster.ids())).ok_or("a node is down")?;
    let set_up = async {
        if vhost != "/" {
            let spec = VhostSpec { name: vhost.into(), ..VhostSpec::default() };
            broker.admin(log_in(&broker).await?).put_vhost(spec).await?;
        }
        declare_topology(&mut open_call(&broker, vhost).await?).await
    };
    let set_up = tokio::time::timeout(TIMEOUT, set_up).await.map_err(|_| "a declaration was never answered")?;
    set_up.map_err(|error| error.to_string())?;
    let start = |jobs: &[Job]| jobs.iter().map(|job| tokio::spawn(clients.clone().keep_at(*job))).collect();
    let [left, right, dead] = [LEFT, RIGHT, DEAD].map(Job::Consume);
    let [whole, trimmed] = streams::READERS;
    // The others have fewer clients, so that a run takes not much longer to simulate.
    let (publishers, others) = match vhost {
        "/" => (
            start(&[Job::Publish, Job::Publish, Job::Publish, Job::PublishOnce, Job::Reply, Job::ProbeReads]),
            start(&[left, left, right, dead, Job::ConsumeOnce, Job::Operate, whole, trimmed, Job::AwaitReplies]),
        ),
        _ => (start(&[Job::Publish, Job::ProbeReads]), start(&[left, right, dead])),
    };
    Ok(Tenant { clients, publishers, others })
}

/// The clients of one virtual host, and their tasks.
struct Tenant {
    clients: Arc<Clients>,
    publishers: Vec<JoinHandle<()>>,
    others: Vec<JoinHandle<()>>,
}

impl Tenant {
    fn start_keyed_clients(&mut self) -> Arc<Clients> {
        self.publishers.push(tokio::spawn(self.clients.clone().keep_at(Job::PublishKeyed)));
        self.others.extend(keyed::CONSUMERS.map(|job| tokio::spawn(self.clients.clone().keep_at(job))));
        self.clients.clone()
    }
}

/// A run of the keyed queues alone, with no faults.
pub async fn run_keys(wrong_argument: Option<WrongArgument>) -> Result<(), String> {
    let cluster = Cluster::new(1, Version::NEWEST, None);
    cluster.start_all().await;
    until("the cluster has formed", || cluster.all_ready()).await?;
    let clients = Arc::new(Clients { wrong_argument, ..Clients::new(&cluster, "/", true) });
    let mut tenant = Tenant { clients: clients.clone(), publishers: Vec::new(), others: Vec::new() };
    tenant.start_keyed_clients();
    sleep(STORM).await;
    clients.draining.store(true, Ordering::Relaxed);
    let settled =
        settle(&cluster, &clients.neighbours, &clients, || tenant.publishers.iter().all(|task| task.is_finished()))
            .await;
    clients.ledger.lock().broken.clone().map_or(settled, Err)?;
    clients.keyed.lock().audit()
}

/// A short run with no faults, in which only the streams are checked.
pub async fn run_streams(stream_mistake: Option<StreamMistake>) -> Result<(), String> {
    let cluster = Cluster::new(1, Version::NEWEST, None);
    cluster.start_all().await;
    until("the cluster has formed", || cluster.all_ready()).await?;
    let Tenant { clients, publishers, .. } =
        start_clients(Clients { stream_mistake, ..Clients::new(&cluster, "/", true) }).await?;
    sleep(Duration::from_secs(3)).await;
    clients.make_stream_mistake().await?;
    sleep(Duration::from_secs(1)).await;
    clients.draining.store(true, Ordering::Relaxed);
    settle(&cluster, &clients.neighbours, &clients, || publishers.iter().all(|task| task.is_finished())).await?;
    clients.audit_streams().await
}

/// A run with no faults, in which only reads are checked.
pub async fn run_reads(skips_read_barriers: bool) -> Result<(), String> {
    let cluster = Cluster::new(3, Version::NEWEST, None);
    cluster.start_all().await;
    until("the cluster has formed", || cluster.all_ready()).await?;
    cluster.network.lock().skips_read_barriers = skips_read_barriers;
    let clients = Arc::new(Clients::new(&cluster, "/", true));
    timeout(STORM, clients.clone().keep_at(Job::ProbeReads)).await.ok();
    clients.ledger.lock().broken.clone().map_or(Ok(()), Err)
}

pub async fn run(features: Features) -> Result<Report, String> {
    // Only version 2 does heavy work in steps, and has groups.
    let upgrading = !features.groups && one_in(if features.neighbours { 4 } else { 2 });
    let grouping = features.groups.then(|| Grouping { replicas: 3, groups: pick(&[2, 3]), zones: &["a", "b", "c"] });
    let size = if features.groups { pick(&[4, 5, 5, 6]) } else { pick(&[1, 3, 3, 3, 3, 5]) };
    let cluster = Cluster::new(size, if upgrading { Version::V1 } else { Version::NEWEST }, grouping);
    let gentle = size > 1 && one_in(if features.groups { 2 } else { 3 });
    cluster.start_all().await;
    until("the cluster has formed", || cluster.all_ready()).await?;
    if cluster.upgrade.has_switched() == upgrading {
        return Err("a new cluster is not on the newest version that its nodes know".into());
    }
    let mut tenants = Vec::new();
    for vhost in if features.groups { &["/", "second", "third"][..] } else { &["/"] } {
        tenants.push(start_clients(Clients::new(&cluster, vhost, gentle)).await?);
    }
    let first = tenants[0].clients.clone();
    if features.neighbours {
        tenants[0].publishers.extend(start_neighbours(&first));
    }

    // With groups this is not the default virtual host, which has clients enough.
    let with_keys = tenants.last_mut().expect("there is a tenant").start_keyed_clients();

    // A fence would bring the switch about.
    let is_fenced = !upgrading && one_in(3);
    if is_fenced {
        let tenant = tenants.last_mut().expect("there is a tenant");
        tenant.publishers.push(tokio::spawn(fences::keep_changing(tenant.clients.clone())));
    }

    let faults = if gentle { take_turns(&cluster, upgrading).await? } else { storm(&cluster, upgrading).await? };
    let early_switch = upgrading && cluster.upgrade.has_switched();
    for node in cluster.ids().into_iter().filter(|node| cluster.is_old(*node)) {
        cluster.replace_build(node, Version::NEWEST).await;
        if gentle {
            until("an upgraded node is ready", || cluster.all_ready()).await?;
        }
    }
    tenants.iter().for_each(|tenant| tenant.clients.draining.store(true, Ordering::Relaxed));
    let publishers_done = || tenants.iter().flat_map(|tenant| &tenant.publishers).all(|task| task.is_finished());
    let settled = async {
        settle(&cluster, &first.neighbours, &with_keys, publishers_done).await?;
        first.wait_for_readers().await
    };
    let settled = settled.await;
    first.streams.lock().broken.clone().map_or(Ok(()), Err)?;
    tenants.iter().flat_map(|tenant| tenant.publishers.iter().chain(&tenant.others)).for_each(|task| task.abort());
    tenants.iter().find_map(|tenant| tenant.clients.ledger.lock().broken.clone()).map_or(settled, Err)?;
    tenants.iter().try_for_each(|tenant| tenant.clients.ledger.lock().audit())?;
    with_keys.keyed.lock().audit()?;
    let once = cluster.query_vhost("/", |machine| machine.queue("/", crate::once::ONCE)).await?;
    first.once.lock().audit(once)?;

    if is_fenced {
        fences::check_released(&tenants.last().expect("there is a tenant").clients).await?;
    }
    check_restart(&cluster).await?;
    first.audit_streams().await?;
    cluster.audit_upgrade().await?;
    let digest = check_identical(&cluster).await?;
    let steps = cluster.largest_entry_steps();
    if steps > limits::ENTRY_STEPS {
        return Err(format!("an entry took {steps} steps, and its budget is {}", limits::ENTRY_STEPS));
    }
    let mut report = Report {
        faults,
        upgrades: upgrading.into(),
        early_switches: early_switch.into(),
        heavy_jobs: first.neighbours.answered(),
        grouped: features.groups.into(),
        moves: cluster.removed_replicas.load(Ordering::Relaxed),
        digest,
        ..Report::default()
    };
    for Tenant { clients, .. } in tenants {
        let ledger = clients.ledger.lock();
        report.confirmed += ledger.confirmed.len() as u64;
        report.deliveries += ledger.deliveries;
        report.redeliveries += ledger.redeliveries;
        report.drains += ledger.drains;
        report.take_backs += ledger.take_backs;
        report.keyed_deliveries += clients.keyed.lock().deliveries();
        let streams = clients.streams.lock();
        report.stream_deliveries += streams.deliveries;
        report.shared_deliveries += streams.shared_deliveries;
        report.resumed_positions += streams.resumed_positions;
        report.skips += streams.skips();
        report.remote_sessions += clients.remote_sessions.load(Ordering::Relaxed);
    }
    Ok(report)
}

/// One node at a time stops and comes back, as in a rolling restart or a plain failover.
async fn take_turns(cluster: &Arc<Cluster>, upgrading: bool) -> Result<u64, String> {
    let (began, mut faults) = (Instant::now(), 0);
    while began.elapsed() < STORM {
        let node = cluster.leader().filter(|_| one_in(2)).unwrap_or(pick(&cluster.ids()));
        let has_groups = cluster.grouping.is_some();
        match within(0..if upgrading { 12 } else { 6 + u64::from(has_groups) }) {
            0 => cluster.crash(node),
            1 => cluster.wipe(node, false),
            2 => cluster.shut_down(node).await,
            3..6 => hazards::strike(cluster, node).await?,
            _ if has_groups => remove_and_wipe(cluster, node).await?,
            _ => cluster.step_of_upgrade().await?,
        }
        pause_ms(0..4000).await;
        cluster.start(node).await;
        let refused = || cluster.upgrade.has_switched() && cluster.ids().into_iter().any(|node| cluster.is_old(node));
        // A wiped node is ready only once its groups have moved in.
        let limit = if has_groups { MOVES_TIMEOUT } else { TIMEOUT };
        until_within(limit, "a restarted node is ready", || cluster.all_ready() || refused()).await?;
        for node in cluster.ids() {
            cluster.upgrade_if_refused(node).await;
        }
        until("a node that was rolled back too late is ready", || cluster.all_ready()).await?;
        until_within(limit, "every group has all its replicas", || cluster.is_whole()).await?;
        pause_ms(0..1000).await;
        faults += 1;
    }
    Ok(faults)
}

/// Takes a node out of the cluster, which must then need nothing of it.
async fn remove_and_wipe(cluster: &Arc<Cluster>, node: NodeId) -> Result<(), String> {
    tracing::info!(at = ?cluster.began.elapsed(), %node, fault = "Remove", "FAULT");
    cluster.with_node(node, |node| node.is_being_removed = true);
    let (broker, _) = cluster.broker(pick(&cluster.ids())).ok_or("a node is down")?;
    let removed = timeout(MOVES_TIMEOUT, broker.remove_member(node)).await.map_err(|_| "a removal does not end")?;
    removed.map_err(|error| format!("node {node} could not be removed: {error}"))?;
    cluster.wipe(node, true);
    Ok(())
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
        (Fault::Replace, _) if !removes && ids.len() > 1 && cluster.is_whole() => cluster.wipe(node, false),
        (Fault::Isolate, _) => {
            cluster.network.lock().cuts.extend(ids.iter().flat_map(|other| [(node, *other), (*other, node)]))
        }
        (Fault::CutOneWay, _) if one_in(3) => cluster.network.lock().refusals.extend([(node, pick(&ids))]),
        (Fault::CutOneWay, _) => cluster.network.lock().cuts.extend([(node, pick(&ids))]),
        (Fault::Heal, _) => {
            ids.into_iter().for_each(|node| cluster.with_disk(node, |disk| disk.set_sync_time(USUAL_SYNC_MS)));
            let mut network = cluster.network.lock();
            (network.cuts, network.refusals, network.extra_delay_ms, network.unreliable) = Default::default();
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
    let mut restarted_at = began;
    while calm_since.elapsed() < Duration::from_secs(5) {
        cluster.start_all().await;
        sleep(Duration::from_millis(100)).await;
        if !cluster.is_settled() {
            calm_since = Instant::now();
        }
        // A removal that had to move replicas may end only now, and that node joins again when it restarts.
        if cluster.grouping.is_some() && restarted_at.elapsed() > Duration::from_secs(20) {
            restarted_at = Instant::now();
            let members = cluster.leader().and_then(|node| cluster.broker(node)).map(|(broker, _)| broker.members());
            let is_out = |node: &NodeId| {
                members.as_ref().is_some_and(|members| members.iter().all(|member| member.node != *node))
            };
            cluster.ids().into_iter().filter(is_out).for_each(|node| cluster.crash(node));
        }
        calm_since = calm_since.max(cluster.disks_work_from());
        if began.elapsed() > if cluster.grouping.is_some() { MOVES_TIMEOUT } else { TIMEOUT } {
            return Err("the cluster did not recover by itself".into());
        }
    }
    Ok(())
}

async fn settle(
    cluster: &Arc<Cluster>,
    neighbours: &Neighbours,
    with_keys: &Clients,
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
    with_keys.collect_enqueue_times().await?;
    let began = Instant::now();
    let replicas = cluster
        .brokers()
        .into_iter()
        .flat_map(|broker| broker.group_reports().into_iter().map(move |group| (broker.clone(), group.id)));
    for (broker, group) in replicas {
        while broker.query_group(group, |machine| machine.stored_messages()).await > Some(0) {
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
    let mut client = open_on_any_node(cluster, "/").await?;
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
    let left = cluster
        .query_vhost("/", move |machine| {
            queues.map(|(name, ..)| machine.queue("/", name).map(|queue| (queue.ready, queue.persistent)))
        })
        .await?;
    match left {
        [Some((1, 1)), None, Some((2, 2))] if !keeps_all => Ok(()),
        [Some((2, 1)), Some((2, 1)), Some((2, _))] if keeps_all => Ok(()),
        left => Err(format!("a restart of the whole broker left {left:?}")),
    }
}

/// Every replica has stored the same bytes, whatever its settings and its history, and each group has as many as it
/// should. Returns a hash of the machines' digests.
async fn check_identical(cluster: &Cluster) -> Result<u64, String> {
    // Longer than the age at which an idle node syncs its state.
    sleep(Duration::from_secs(12)).await;
    let mut digest = 0;
    for group in cluster.broker(NodeId(1)).ok_or("a node is down")?.0.group_reports() {
        let stored = |node| {
            cluster.with_node(node, |node| Some(node.platter.lock().replicas.get(&group.id)?.state.entries().clone()))
        };
        let holders: Vec<_> = cluster.ids().into_iter().filter(|node| stored(*node).is_some()).collect();
        if holders.len() != group.replicas {
            return Err(format!("group {} should have {} replicas, and is on {holders:?}", group.id, group.replicas));
        }
        if let Some(node) = holders.iter().find(|node| stored(**node) != stored(holders[0])) {
            return Err(format!(
                "in group {}, the state of node {node} differs from that of node {}",
                group.id, holders[0]
            ));
        }
        let (broker, _) = cluster.broker(holders[0]).ok_or("a node is down")?;
        digest ^= broker.query_group(group.id, |machine| machine.digest()).await.ok_or("a replica is not running")?;
    }
    Ok(digest)
}
