//! A node's settings: defaults, then the TOML file, then the environment. `docs/configuration.md` describes them.

mod mistake;
mod peers;
mod rules;
mod sources;
mod values;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU8, NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use warren_broker::{Hashing, doctor, resources};
use warren_core::NodeId;
use warren_net::Secrets;
use warren_raft::Timeouts;

use mistake::Mistake;
pub use mistake::key_in;
use peers::PeerList;
pub use sources::Sources;
use values::{CertificateLogin, Limit, LogFilter, Secret};
pub use values::{HIDDEN, LogFormat, Setting};

/// Declares a section whose keys all have defaults, and which knows no others.
macro_rules! sections {
    ($($name:ident { $($key:ident: $type:ty = $default:expr,)* })*) => {$(
        pub struct $name {
            $(pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl Setting for $name {
            fn read(section: &str, value: config::Value) -> Result<Self, Mistake> {
                let not_a_section = |_| Mistake::new(section, format!("must be a section, under a line [{section}]"));
                let mut read = Self::default();
                for (name, value) in BTreeMap::from_iter(value.into_table().map_err(not_a_section)?) {
                    match name.as_str() {
                        $(stringify!($key) => read.$key = Setting::read(&key_in(section, &name), value)?,)*
                        _ => return Err(Mistake::unknown(section, &name, &[$(stringify!($key)),*])),
                    }
                }
                Ok(read)
            }

            fn show(&self) -> serde_json::Value {
                serde_json::Value::from_iter([$((stringify!($key), self.$key.show())),*])
            }
        }
    )*};
}

sections! {
    Settings {
        node: Node = Node::default(),
        amqp: Amqp = Amqp::default(),
        grpc: Grpc = Grpc::default(),
        http: Http = Http::default(),
        metrics: Metrics = Metrics::default(),
        cluster: Cluster = Cluster::default(),
        auth: Auth = Auth::default(),
        tls: Tls = Tls::default(),
        limits: Limits = Limits::default(),
        storage: Storage = Storage::default(),
        definitions: Definitions = Definitions::default(),
        doctor: Doctor = Doctor::default(),
        log: Log = Log::default(),
    }
    Node {
        id: NonZeroU64 = NonZeroU64::MIN,
        data_dir: PathBuf = "./data".into(),
        threads: Option<NonZeroU8> = None,
        zone: String = String::new(),
    }
    Amqp {
        listen: SocketAddr = loopback(5672),
        plain: bool = true,
        tls_listen: SocketAddr = loopback(5671),
        max_connections: NonZeroU32 = NonZeroU32::new(65_536).expect("not zero"),
        product: String = "Warren".into(),
    }
    Grpc {
        listen: SocketAddr = loopback(50051),
        tls: bool = true,
    }
    Http {
        listen: SocketAddr = loopback(15672),
        tls: bool = true,
    }
    Metrics {
        listen: SocketAddr = loopback(15692),
        tls: bool = false,
    }
    Cluster {
        name: String = warren_broker::links::DEFAULT_CLUSTER_NAME.into(),
        listen: SocketAddr = loopback(25672),
        peers: PeerList = PeerList::default(),
        secret: Secret = Secret::default(),
        other_secret: Secret = Secret::default(),
        secret_file: Option<PathBuf> = None,
        tls_certificate: Option<PathBuf> = None,
        tls_key: Option<PathBuf> = None,
        tls_ca: Option<PathBuf> = None,
        replicas: Option<u32> = None,
        groups: Option<usize> = None,
        move_rate: ByteSize = ByteSize::mib(64),
        finish_upgrade_after: Duration = Duration::from_secs(3600),
        heartbeat_interval: Duration = Timeouts::default().heartbeat,
        election_timeout: Duration = Timeouts::default().election,
        node_timeout: Duration = Timeouts::default().node,
        stall_timeout: Duration = Timeouts::default().stall,
        slow_leader_delay: Duration = Timeouts::default().slow_leader,
    }
    Auth {
        default_user: String = "guest".into(),
        default_password: Option<Secret> = None,
        default_password_file: Option<PathBuf> = None,
        password_hashing: Hashing = Hashing::Sha256,
        certificate_login: Option<CertificateLogin> = None,
        oauth: Oauth = Oauth::default(),
        kubernetes: Kubernetes = Kubernetes::default(),
    }
    Oauth {
        issuer: String = String::new(),
        audience: String = String::new(),
        ca_file: Option<PathBuf> = None,
        scope_prefix: Option<String> = None,
        scopes_claim: Option<String> = None,
        username_claim: Option<String> = None,
        scope_aliases: BTreeMap<String, Vec<String>> = BTreeMap::new(),
        client_id: Option<String> = None,
        client_secret_file: Option<PathBuf> = None,
        client_scopes: String = "openid profile".into(),
    }
    Kubernetes {
        audience: String = String::new(),
        api_server: String = "https://kubernetes.default.svc".into(),
        credentials_dir: PathBuf = "/var/run/secrets/kubernetes.io/serviceaccount".into(),
        service_accounts: BTreeMap<String, Vec<String>> = BTreeMap::new(),
    }
    Tls {
        certificate: Option<PathBuf> = None,
        key: Option<PathBuf> = None,
        client_ca: Option<PathBuf> = None,
        require_client_certificate: bool = false,
    }
    Limits {
        message_size: ByteSize = ByteSize::mib(16),
        memory: Option<Limit> = None,
        free_disk: Option<Limit> = None,
        idle_timeout: Duration = Duration::from_secs(50),
    }
    Storage {
        checkpoint_interval: ByteSize = ByteSize::mib(32),
        log_retention: Option<Limit> = None,
        scrub_rate: ByteSize = ByteSize::mib(4),
        scrub_pause: Duration = Duration::from_secs(60),
    }
    Definitions {
        file: Option<PathBuf> = None,
    }
    Doctor {
        stuck_after: Duration = doctor::Config::default().stuck_after,
    }
    Log {
        level: LogFilter = LogFilter("info".into()),
        format: LogFormat = LogFormat::Text,
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Settings {
    pub fn load(sources: &Sources) -> Result<Self> {
        let checked = Self::read("", sources.merged()?).and_then(|settings| rules::check(&settings).map(|()| settings));
        checked.map_err(|mistake| sources.explain(mistake))
    }

    pub fn timeouts(&self) -> Timeouts {
        let cluster = &self.cluster;
        Timeouts {
            heartbeat: cluster.heartbeat_interval,
            election: cluster.election_timeout,
            node: cluster.node_timeout,
            stall: cluster.stall_timeout,
            slow_leader: cluster.slow_leader_delay,
        }
    }

    pub fn default_password(&self) -> Result<String> {
        match &self.auth.default_password_file {
            Some(path) => {
                Ok(Secrets::from_file(path).context("bad setting: auth.default_password_file")?.all()[0].clone())
            }
            None => Ok(self.auth.default_password.as_ref().map_or("guest", |password| &password.0).into()),
        }
    }

    pub fn node_id(&self) -> NodeId {
        NodeId(self.node.id.get())
    }

    /// Every node of the cluster, which without peers is this one.
    pub fn peers(&self) -> BTreeMap<NodeId, String> {
        let mut peers = self.cluster.peers.0.clone();
        peers.entry(self.node_id()).or_insert_with(|| self.cluster.listen.to_string());
        peers
    }

    pub fn own_address(&self) -> String {
        self.peers().remove(&self.node_id()).unwrap_or_default()
    }

    /// One core is left to the log's writer, RocksDB and the kernel. A thread without a core of its own adds only
    /// wake-ups, and those are most of what a lone message costs.
    pub fn threads(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.node.threads.map_or((cores - 1).max(1), |threads| threads.get().into())
    }

    /// The memory at which the alarm is raised, and within which the node plans.
    pub fn memory_limit(&self) -> u64 {
        let total_bytes = resources::total_memory_bytes();
        self.limits.memory.map_or(total_bytes / 10 * 7, |limit| limit.bytes_of(total_bytes))
    }

    /// The free space at which the alarm is raised, on a file system of this size.
    pub fn free_disk_limit(&self, disk_bytes: u64) -> u64 {
        self.limits.free_disk.map_or((disk_bytes / 4).min(2 << 30), |limit| limit.bytes_of(disk_bytes))
    }

    pub fn log_retention(&self, disk_bytes: u64) -> u64 {
        self.storage.log_retention.map_or((disk_bytes / 8).min(1 << 30), |limit| limit.bytes_of(disk_bytes))
    }
}
