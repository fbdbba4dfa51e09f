//! A node's settings: defaults, then the TOML file, then the environment. `docs/configuration.md` describes them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU8, NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use config::{Config, Environment, File, FileFormat};
use humantime_serde::Serde;
use serde::Deserialize;
use warren_broker::{Hashing, MOST_GROUPS, doctor};
use warren_core::NodeId;
use warren_core::message::wire::SHORT_MAX;
use warren_core::spec::check_replicas;
use warren_net::Secrets;
use warren_raft::Timeouts;

/// A message is replicated whole, and must not hold up the cluster for long.
const LARGEST_MESSAGE: ByteSize = ByteSize::mib(64);
const LONGEST_DURATION: Duration = Duration::from_hours(365 * 24);

/// Declares a section whose keys all have defaults, and which knows no others.
macro_rules! sections {
    ($($name:ident { $($key:ident: $type:ty = $default:expr,)* })*) => {$(
        #[derive(Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $(pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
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
        secret: String = String::new(),
        other_secret: String = String::new(),
        secret_file: Option<PathBuf> = None,
        tls_certificate: Option<PathBuf> = None,
        tls_key: Option<PathBuf> = None,
        tls_ca: Option<PathBuf> = None,
        replicas: Option<u32> = None,
        groups: Option<usize> = None,
        move_rate: ByteSize = ByteSize::mib(64),
        finish_upgrade_after: Serde<Duration> = Duration::from_secs(3600).into(),
        heartbeat_interval: Serde<Duration> = Timeouts::default().heartbeat.into(),
        election_timeout: Serde<Duration> = Timeouts::default().election.into(),
        node_timeout: Serde<Duration> = Timeouts::default().node.into(),
        stall_timeout: Serde<Duration> = Timeouts::default().stall.into(),
        slow_leader_delay: Serde<Duration> = Timeouts::default().slow_leader.into(),
    }
    Auth {
        default_user: String = "guest".into(),
        default_password: Option<String> = None,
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
        memory: Option<ByteSize> = None,
        free_disk: Option<ByteSize> = None,
        idle_timeout: Serde<Duration> = Duration::from_secs(50).into(),
    }
    Storage {
        checkpoint_interval: ByteSize = ByteSize::mib(32),
        log_retention: Option<ByteSize> = None,
        scrub_rate: ByteSize = ByteSize::mib(4),
        scrub_pause: Serde<Duration> = Duration::from_secs(60).into(),
    }
    Definitions {
        file: Option<PathBuf> = None,
    }
    Doctor {
        stuck_after: Serde<Duration> = doctor::Config::default().stuck_after.into(),
    }
    Log {
        level: String = "info".into(),
        format: LogFormat = LogFormat::Text,
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CertificateLogin {
    CommonName,
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// `1=host:port,2=host:port`.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub struct PeerList(pub BTreeMap<NodeId, String>);

impl TryFrom<String> for PeerList {
    type Error = anyhow::Error;

    fn try_from(list: String) -> Result<Self> {
        let mut peers = BTreeMap::new();
        for peer in list.split(',').map(str::trim).filter(|peer| !peer.is_empty()) {
            let parsed = peer.split_once('=').and_then(|(node, address)| {
                let authority = address.trim().parse::<tonic::codegen::http::uri::Authority>().ok()?;
                authority.port().filter(|_| !authority.host().is_empty())?;
                Some((NodeId(node.trim().parse::<NonZeroU64>().ok()?.get()), authority.to_string()))
            });
            let (node, address) = parsed.with_context(|| format!("'{peer}' is not of the form NUMBER=HOST:PORT"))?;
            ensure!(!peers.values().any(|other| *other == address), "{address} is listed twice");
            ensure!(peers.insert(node, address).is_none(), "node {node} is listed twice");
        }
        Ok(Self(peers))
    }
}

/// A syntax error quotes its line behind a `|`, and that line may hold a secret.
fn without_quotation(error: config::ConfigError) -> anyhow::Error {
    anyhow!(
        "bad setting: {}",
        error.to_string().lines().filter(|line| !line.contains(" |")).collect::<Vec<_>>().join(": ")
    )
}

impl Settings {
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let mut sources = Config::builder();
        if let Some(path) = file {
            let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            sources = sources.add_source(File::from_str(&text, FileFormat::Toml));
        }
        let sources = sources.add_source(Environment::with_prefix("WARREN").separator("__"));
        let settings: Self = sources.build().map_err(without_quotation)?.try_deserialize().context("bad setting")?;
        settings.check().context("bad setting")?;
        Ok(settings)
    }

    fn check(&self) -> Result<()> {
        let (cluster, PeerList(peers), auth, tls) = (&self.cluster, &self.cluster.peers, &self.auth, &self.tls);
        if !peers.is_empty() && !peers.contains_key(&self.node_id()) {
            bail!("cluster.peers does not list this node, whose node.id is {}", self.node.id);
        }
        let (secret, secret_file) = (!cluster.secret.is_empty(), cluster.secret_file.is_some());
        ensure!(peers.is_empty() || secret || secret_file, "cluster.secret is required with cluster.peers");
        ensure!(!(secret && secret_file), "cluster.secret and cluster.secret_file exclude each other");
        ensure!(secret || cluster.other_secret.is_empty(), "cluster.other_secret needs cluster.secret");
        let peer_tls = [&cluster.tls_certificate, &cluster.tls_key, &cluster.tls_ca].map(Option::is_some);
        ensure!(
            peer_tls == [peer_tls[0]; 3],
            "cluster.tls_certificate, cluster.tls_key and cluster.tls_ca go together"
        );
        ensure!(tls.certificate.is_some() == tls.key.is_some(), "tls.certificate and tls.key go together");
        ensure!(tls.certificate.is_some() || tls.client_ca.is_none(), "tls.client_ca needs tls.certificate");
        ensure!(
            tls.client_ca.is_some() || !tls.require_client_certificate,
            "tls.require_client_certificate needs tls.client_ca"
        );
        ensure!(
            tls.client_ca.is_some() || auth.certificate_login.is_none(),
            "auth.certificate_login needs tls.client_ca"
        );
        ensure!(tls.certificate.is_some() || self.amqp.plain, "amqp.plain = false needs tls.certificate");
        ensure!((1..=SHORT_MAX).contains(&self.amqp.product.len()), "amqp.product must have 1 to {SHORT_MAX} bytes");
        ensure!(
            auth.default_password.is_none() || auth.default_password_file.is_none(),
            "auth.default_password and auth.default_password_file exclude each other"
        );
        ensure!(
            (1..=SHORT_MAX).contains(&auth.default_user.len()),
            "auth.default_user must have 1 to {SHORT_MAX} bytes"
        );
        ensure!(auth.default_password.as_deref() != Some(""), "auth.default_password must not be empty");
        ensure!(self.limits.message_size <= LARGEST_MESSAGE, "limits.message_size may be at most {LARGEST_MESSAGE}");
        self.check_placement()?;
        self.check_durations()
    }

    fn check_placement(&self) -> Result<()> {
        ensure!(self.node.zone.len() <= SHORT_MAX, "node.zone may have at most {SHORT_MAX} bytes");
        if let Some(replicas) = self.cluster.replicas {
            check_replicas(replicas.into(), self.peers().len()).context("cluster.replicas")?;
        }
        ensure!(
            self.cluster.groups.is_none_or(|groups| (1..=MOST_GROUPS).contains(&groups)),
            "cluster.groups must be 1 to {MOST_GROUPS}"
        );
        Ok(())
    }

    /// Each timeout must leave room for those that it waits on.
    fn check_durations(&self) -> Result<()> {
        let Timeouts { heartbeat, election, node, stall, slow_leader } = self.timeouts();
        let (millisecond, second) = (Duration::from_millis(1), Duration::from_secs(1));
        let least = [
            ("cluster.heartbeat_interval", heartbeat, 10 * millisecond, "10ms"),
            ("cluster.election_timeout", election, heartbeat.saturating_mul(2), "twice cluster.heartbeat_interval"),
            (
                "cluster.node_timeout",
                node,
                election.saturating_mul(4).max(second),
                "1s, and four times cluster.election_timeout",
            ),
            ("cluster.stall_timeout", stall, node, "cluster.node_timeout"),
            ("cluster.slow_leader_delay", slow_leader, 10 * millisecond, "10ms"),
            ("limits.idle_timeout", *self.limits.idle_timeout, second, "1s"),
            ("storage.scrub_pause", *self.storage.scrub_pause, second, "1s"),
            ("doctor.stuck_after", *self.doctor.stuck_after, second, "1s"),
        ];
        for (key, value, least, in_words) in least {
            ensure!(value >= least, "{key} must be at least {in_words}");
            ensure!(value <= LONGEST_DURATION, "{key} may be at most 365 days");
        }
        Ok(())
    }

    pub fn timeouts(&self) -> Timeouts {
        let cluster = &self.cluster;
        Timeouts {
            heartbeat: *cluster.heartbeat_interval,
            election: *cluster.election_timeout,
            node: *cluster.node_timeout,
            stall: *cluster.stall_timeout,
            slow_leader: *cluster.slow_leader_delay,
        }
    }

    pub fn default_password(&self) -> Result<String> {
        match &self.auth.default_password_file {
            Some(path) => {
                Ok(Secrets::from_file(path).context("bad setting: auth.default_password_file")?.all()[0].clone())
            }
            None => Ok(self.auth.default_password.clone().unwrap_or_else(|| "guest".into())),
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
}
