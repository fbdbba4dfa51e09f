//! The node's listeners, with the TLS and the secrets that its settings ask for.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};
use warren_core::Version;
use warren_net::{Admission, ClientCertificates, ClientTls, Identity, Listener, Quota, Secrets, ServerTls};
use warren_raft::{GrpcTransport, Peers};

use crate::settings::Settings;

pub struct Ports {
    pub amqp: Vec<Listener>,
    pub grpc: Listener,
    pub http: Listener,
    pub metrics: Listener,
    /// `None` without a cluster secret, since then no other node could be let in.
    pub cluster: Option<(Listener, Secrets)>,
    pub peers: Peers,
    /// The sockets that links may open to other brokers.
    pub link_sockets: Quota,
}

/// Open files for what is neither a database's table nor an accepted socket: logs, locks, and calls to other nodes.
const OTHER_FILES: u64 = 64;

/// Each port's share of the open files that are left for sockets.
struct Admissions {
    amqp: Admission,
    grpc: Admission,
    http: Admission,
    metrics: Admission,
    cluster: Admission,
    links: Quota,
}

impl Admissions {
    fn new(settings: &Settings) -> Self {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let sockets = files.saturating_sub(warren_store::most_open_files() + OTHER_FILES).max(files / 4);
        let (cluster, metrics, http) = ((sockets / 8).min(1024), (sockets / 16).min(1024), (sockets / 8).min(4096));
        // AMQP and gRPC share the rest, and each must leave the other an eighth. Links may take half of it.
        let rest = sockets - cluster - metrics - http;
        let clients = Quota::new(rest);
        let timed = |quota| Admission { quota, idle_timeout: Some(settings.limits.idle_timeout) };
        Self {
            amqp: Admission { quota: clients.part(rest - rest / 8), idle_timeout: None },
            grpc: timed(clients.part(rest - rest / 8)),
            http: timed(Quota::new(http)),
            metrics: timed(Quota::new(metrics)),
            cluster: timed(Quota::new(cluster)),
            links: clients.part(rest / 2),
        }
    }
}

fn bind(setting: &str, address: SocketAddr, admission: &Admission, tls: Option<ServerTls>) -> Result<Listener> {
    Listener::bind(address, tls, admission.clone()).with_context(|| format!("cannot listen on {address} ({setting})"))
}

/// `None` if the node has no certificate, or this port is not to use it.
fn client_tls(settings: &Settings, wanted: bool, protocol: Option<&'static str>) -> Result<Option<ServerTls>> {
    let tls = &settings.tls;
    let (true, Some(certificate), Some(key)) = (wanted, tls.certificate.clone(), tls.key.clone()) else {
        return Ok(None);
    };
    let clients = match tls.client_ca.clone() {
        Some(authority) if tls.require_client_certificate => ClientCertificates::Required(authority),
        Some(authority) => ClientCertificates::Optional(authority),
        None => ClientCertificates::Ignored,
    };
    ServerTls::new(Identity { certificate, key }, clients, protocol).map(Some).context("bad setting: tls")
}

fn peer_tls(settings: &Settings) -> Result<Option<(ServerTls, ClientTls)>> {
    let cluster = &settings.cluster;
    let (Some(certificate), Some(key), Some(authority)) =
        (cluster.tls_certificate.clone(), cluster.tls_key.clone(), cluster.tls_ca.clone())
    else {
        return Ok(None);
    };
    let identity = Identity { certificate, key };
    let server = ServerTls::new(identity.clone(), ClientCertificates::Required(authority.clone()), None);
    server
        .and_then(|server| Ok(Some((server, ClientTls::new(identity, authority)?))))
        .context("bad setting: cluster.tls_*")
}

fn cluster_secrets(settings: &Settings) -> Result<Secrets> {
    let cluster = &settings.cluster;
    match &cluster.secret_file {
        Some(path) => Secrets::from_file(path).context("bad setting: cluster.secret_file"),
        None => Ok(Secrets::fixed(
            [&cluster.secret.0, &cluster.other_secret.0]
                .into_iter()
                .filter(|secret| !secret.is_empty())
                .cloned()
                .collect(),
        )),
    }
}

/// Reads the certificates, keys and secrets.
pub fn check_files(settings: &Settings) -> Result<()> {
    client_tls(settings, true, None)?;
    peer_tls(settings)?;
    cluster_secrets(settings).map(drop)
}

impl Ports {
    /// Each listener's address, with RabbitMQ's name for its protocol.
    pub fn describe(&self) -> Result<Vec<(&'static str, SocketAddr)>> {
        let amqp = self.amqp.iter().map(|listener| (listener, "amqp", "amqp/ssl"));
        let others = [
            (&self.grpc, "grpc", "grpc/ssl"),
            (&self.http, "http", "https"),
            (&self.metrics, "http/prometheus", "https/prometheus"),
        ];
        let cluster = self.cluster.iter().map(|(listener, _)| (listener, "clustering", "clustering"));
        let all = amqp.chain(others).chain(cluster);
        all.map(|(listener, plain, encrypted)| {
            Ok((if listener.has_tls() { encrypted } else { plain }, listener.address()?))
        })
        .collect()
    }

    pub fn bind(settings: &Settings) -> Result<Self> {
        let admissions = Admissions::new(settings);
        let plain = settings.amqp.plain.then(|| bind("amqp.listen", settings.amqp.listen, &admissions.amqp, None));
        let encrypted = client_tls(settings, true, None)?
            .map(|tls| bind("amqp.tls_listen", settings.amqp.tls_listen, &admissions.amqp, Some(tls)));
        let (secrets, (server_tls, caller_tls)) = (cluster_secrets(settings)?, peer_tls(settings)?.unzip());
        let cluster = (!secrets.all().is_empty())
            .then(|| bind("cluster.listen", settings.cluster.listen, &admissions.cluster, server_tls));
        Ok(Self {
            amqp: plain.into_iter().chain(encrypted).collect::<Result<_>>()?,
            grpc: bind(
                "grpc.listen",
                settings.grpc.listen,
                &admissions.grpc,
                client_tls(settings, settings.grpc.tls, Some("h2"))?,
            )?,
            http: bind(
                "http.listen",
                settings.http.listen,
                &admissions.http,
                client_tls(settings, settings.http.tls, Some("http/1.1"))?,
            )?,
            metrics: bind(
                "metrics.listen",
                settings.metrics.listen,
                &admissions.metrics,
                client_tls(settings, settings.metrics.tls, Some("http/1.1"))?,
            )?,
            cluster: cluster.transpose()?.map(|listener| (listener, secrets.clone())),
            link_sockets: admissions.links,
            peers: Peers {
                addresses: settings.peers(),
                transport: Arc::new(GrpcTransport::new(secrets, caller_tls, settings.timeouts())),
                newest: Version::NEWEST,
                timeouts: settings.timeouts(),
            },
        })
    }
}
