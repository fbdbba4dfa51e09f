//! `warren serve`: one node, from its settings to its exit.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing_subscriber::EnvFilter;
use warren_broker::admin::Import;
use warren_broker::memory::{Memory, MemoryPlan, SpoolPlace};
use warren_broker::resources::{self, Limits};
use warren_broker::{Broker, doctor, history};
use warren_core::GroupId;
use warren_core::spec::{User, UserTag};
use warren_http::Site;
use warren_raft::{Peers, ScrubPace, Stop};
use warren_store::{DataDir, OpenError, Volume};

use crate::issuers::issuers;
use crate::ports::Ports;
use crate::settings::{Log, LogFormat, Settings};
use crate::welcome;

/// How long a node with damaged data looks for a majority to heal from. That covers an election.
const HEALING_TIMEOUT: Duration = Duration::from_secs(5);
/// Links may have one connection for each so much of the memory limit. That is a few times what an idle one takes.
const MEMORY_PER_LINK_CONNECTION: u64 = 96 << 10;

pub fn serve(settings: &Settings) -> Result<()> {
    start_logging(&settings.log)?;
    raise_file_limit();
    let runtime =
        |name, threads| Builder::new_multi_thread().thread_name(name).worker_threads(threads).enable_all().build();
    // A large answer in JSON can take a second, for which heartbeats and messages must not wait.
    let management = runtime("management", 1)?;
    let main = runtime("broker", settings.threads())?;
    // Where there are cores for it, the machines have threads too, so that those do not wait for an entry either, and
    // groups are applied side by side.
    let machine = if settings.threads() > 1 { Some(runtime("machine", settings.threads())?) } else { None };
    let ended = main.block_on(run(settings, management.handle(), machine.as_ref().unwrap_or(&main).handle()));
    for runtime in [management, main].into_iter().chain(machine) {
        runtime.shutdown_timeout(Duration::from_millis(500));
    }
    match ended? {
        Ended::Stopped => Ok(()),
        // A new process is the simplest way to be sure that nothing of the old identity is left.
        Ended::SetAside => {
            Err(std::process::Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec().into())
        }
    }
}

/// Reads every file that the settings name, as a node does when it starts.
pub fn check_files(settings: &Settings) -> Result<()> {
    crate::ports::check_files(settings)?;
    read_definitions(settings)?;
    issuers(&settings.auth)?;
    settings.default_password().map(drop)
}

/// The usual soft limit of 1,024 files is far too few connections.
pub fn raise_file_limit() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, rustix::process::Rlimit { current: files.maximum, ..files }).ok();
}

fn start_logging(Log { level, format }: &Log) -> Result<()> {
    // openraft reports every failed call. What matters of that, Warren says once.
    let filter = EnvFilter::builder().parse(format!("openraft=off,{}", level.0)).context("bad setting: log.level")?;
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().with_current_span(false).init(),
    }
    Ok(())
}

enum Ended {
    Stopped,
    SetAside,
}

async fn run(settings: &Settings, management: &Handle, machine: &Handle) -> Result<Ended> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let definitions = read_definitions(settings)?;
    let dir = DataDir::lock(&settings.node.data_dir, settings.node_id())?;
    dir.limit_memory(MemoryPlan::within(settings.memory_limit()).store_bytes);
    let ports = Ports::bind(settings)?;
    let site = Site { listeners: ports.describe()?, max_connections: settings.amqp.max_connections.get() };
    let Ports { amqp, grpc, http, metrics, cluster, peers, link_sockets } = ports;
    let disk = open_or_heal(&dir, &peers).await?;
    let (limits, broker) =
        start_broker(settings, peers, disk, definitions, machine).await.map_err(|error| noted_in(&dir, error))?;
    if cluster.is_none() && broker.members().len() > 1 {
        bail!("the data is of a cluster of {} nodes: set cluster.peers and cluster.secret", broker.members().len());
    }
    let listeners: Vec<_> = site.listeners.iter().map(|(protocol, address)| format!("{protocol}={address}")).collect();
    tracing::info!(
        node = settings.node.id,
        version = warren_broker::VERSION,
        listeners = listeners.join(" "),
        "started"
    );
    // Logs in JSON are read by a program.
    if settings.log.format == LogFormat::Text {
        tokio::spawn(welcome::print_once_ready(broker.clone(), welcome::text(settings, &site.listeners)));
    }

    let mut tasks = JoinSet::<Result<()>>::new();
    let max_connections = settings.amqp.max_connections.get() as usize;
    let link_connections = link_sockets.part(settings.memory_limit() / MEMORY_PER_LINK_CONNECTION);
    let node = broker.node().clone();
    tasks.spawn(with(&broker, async |broker| Err(broker.run().await.into())));
    tasks.spawn(with(&broker, async |broker| match resources::watch(&broker, limits).await {}));
    tasks.spawn(with(&broker, async |broker| match history::record(&broker).await {}));
    tasks.spawn(with(&broker, async |broker| match doctor::watch(&broker).await {}));
    tasks.spawn(with(&broker, async move |broker| match warren_amqp::listen(amqp, broker, max_connections).await {}));
    tasks.spawn(with(&broker, async |broker| match warren_grpc::listen(grpc, broker).await {}));
    tasks.spawn(with(&broker, async |broker| match warren_links::run(broker, link_connections).await {}));
    tasks.spawn(with(&broker, async |broker| Ok(warren_http::serve_metrics(metrics, broker).await?)));
    tasks.spawn_on(
        with(&broker, async |broker| Ok(warren_http::serve_management(http, broker, site).await?)),
        management,
    );
    if let Some((listener, secrets)) = cluster {
        tasks.spawn(async move { Ok(warren_raft::serve_peers(listener, node, secrets).await?) });
    }
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Some(ended) = tasks.join_next() => {
            let error = ended?.err().unwrap_or_else(|| anyhow!("a listener has stopped"));
            if error.downcast_ref() != Some(&Stop::Removed) {
                return Err(noted_in(&dir, error));
            }
            tracing::warn!("{error}: setting it aside, to join as a new member");
            dir.set_aside();
            return Ok(Ended::SetAside);
        }
    }
    tracing::info!("shutting down");
    broker.shut_down().await;
    Ok(Ended::Stopped)
}

/// Leaves word in the data directory of why the node stops, if the next start must know.
fn noted_in(dir: &DataDir, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Stop::Damaged(cause)) => dir.stop_as_damaged(cause),
        Some(Stop::Disputed(cause)) => {
            tracing::error!("stopping, and keeping the data: {cause}");
            dir.dispute(cause.clone()).into()
        }
        _ => error,
    }
}

/// With how errors name their file.
fn read_definitions(settings: &Settings) -> Result<Option<(String, Import)>> {
    let Some(path) = &settings.definitions.file else { return Ok(None) };
    let origin = format!("definitions.file {}", path.display());
    let text = std::fs::read(path).with_context(|| format!("cannot read {origin}"))?;
    let definitions = warren_http::read_definitions(&text, None).context(origin.clone())?;
    Ok(Some((origin, definitions)))
}

fn with<F: Future>(broker: &Arc<Broker>, task: impl FnOnce(Arc<Broker>) -> F) -> F {
    task(broker.clone())
}

/// Damaged data is given up only while the others have a majority in its groups, and so all that was confirmed. Damage
/// in one group's state costs only that replica.
async fn open_or_heal(dir: &Arc<DataDir>, peers: &Peers) -> Result<Arc<dyn Volume>> {
    let (damage, state_of) = match dir.open() {
        Err(damage @ OpenError::Damaged { state_of, .. }) if peers.addresses.len() > 1 => (damage, state_of),
        opened => return Ok(opened?),
    };
    let (identity, mut groups) = (dir.identity(), dir.groups());
    groups.retain(|group| state_of.is_none_or(|damaged| damaged == *group));
    let majority = async {
        while !peers.others_have_majority(identity.node, identity.cluster, &groups).await {
            tokio::time::sleep(HEALING_TIMEOUT / 50).await;
        }
    };
    if tokio::time::timeout(HEALING_TIMEOUT, majority).await.is_err() {
        let way_out = match state_of {
            None | Some(GroupId::CATALOG) => String::new(),
            Some(group) => format!(". To give up this replica, run `warren cluster rejoin --group {group}`"),
        };
        bail!("{damage}; and the other nodes have no majority to heal it from{way_out}");
    }
    tracing::warn!("{damage}: setting it aside, to get a copy from the other nodes");
    match state_of {
        Some(GroupId::CATALOG) if !dir.groups().is_empty() => dir.set_catalog_aside(),
        None | Some(GroupId::CATALOG) => dir.set_aside(),
        Some(group) => dir.set_group_aside(group)?,
    }
    Ok(dir.open()?)
}

async fn start_broker(
    settings: &Settings,
    peers: Peers,
    disk: Arc<dyn Volume>,
    definitions: Option<(String, Import)>,
    machine: &Handle,
) -> Result<(Limits, Arc<Broker>)> {
    let data_dir = settings.node.data_dir.clone();
    let disk_bytes = resources::disk_space(&data_dir)?.total_bytes;
    let limits = Limits {
        data_dir,
        memory_bytes: settings.memory_limit(),
        free_disk_bytes: settings.free_disk_limit(disk_bytes),
    };
    let replication = warren_raft::Config {
        peers,
        checkpoint_bytes: settings.storage.checkpoint_interval.0,
        retention_bytes: settings.log_retention(disk_bytes),
        move_bytes_per_second: settings.cluster.move_rate.0,
        scrub: ScrubPace { bytes_per_second: settings.storage.scrub_rate.0, pause: settings.storage.scrub_pause },
        wall_clock: warren_raft::system_clock(),
    };
    let password = Some(settings.auth.password_hashing.hash(&settings.default_password()?));
    let spool = SpoolPlace { dir: limits.data_dir.clone(), alarm_bytes: limits.free_disk_bytes };
    let config = warren_broker::Config {
        administrator: User {
            name: settings.auth.default_user.as_str().into(),
            password,
            tags: vec![UserTag::Administrator.as_str().into()],
        },
        cluster_name: settings.cluster.name.as_str().into(),
        product: settings.amqp.product.as_str().into(),
        hashing: settings.auth.password_hashing,
        issuers: issuers(&settings.auth)?,
        certificate_login: settings.auth.certificate_login.is_some(),
        zone: settings.node.zone.trim().into(),
        replicas: settings.cluster.replicas,
        groups: settings.cluster.groups,
        max_message_bytes: settings.limits.message_size.0,
        memory: Memory::new(MemoryPlan::within(limits.memory_bytes), Some(spool)),
        definitions,
        finish_upgrade_after: settings.cluster.finish_upgrade_after,
        doctor: doctor::Config {
            stuck_after: settings.doctor.stuck_after,
            certificates: Some(warren_net::certificate_expiries),
        },
        machine_runtime: machine.clone(),
    };
    Ok((limits, Broker::start(config, replication, disk).await?))
}
