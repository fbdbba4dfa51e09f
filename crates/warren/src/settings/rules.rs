//! The bounds of settings, and the rules between them.

use std::time::Duration;

use bytesize::ByteSize;
use warren_broker::MOST_GROUPS;
use warren_core::message::wire::SHORT_MAX;
use warren_core::spec::check_replicas;
use warren_raft::Timeouts;

use super::Settings;
use super::mistake::{Mistake, require};

/// A message is replicated whole, and must not hold up the cluster for long.
const LARGEST_MESSAGE: ByteSize = ByteSize::mib(64);
const LONGEST_DURATION: Duration = Duration::from_hours(365 * 24);

pub(super) fn check(settings: &Settings) -> Result<(), Mistake> {
    check_cluster(settings)?;
    check_tls(settings)?;
    check_default_user(settings)?;
    check_sizes(settings)?;
    check_durations(settings)
}

fn check_cluster(settings: &Settings) -> Result<(), Mistake> {
    let (cluster, peers) = (&settings.cluster, &settings.cluster.peers.0);
    require(
        peers.is_empty() || peers.contains_key(&settings.node_id()),
        "cluster.peers",
        format!("does not list this node, whose node.id is {}", settings.node.id),
    )?;
    let (secret, secret_file) = (!cluster.secret.0.is_empty(), cluster.secret_file.is_some());
    require(peers.is_empty() || secret || secret_file, "cluster.secret", "is required with cluster.peers")?;
    require(!(secret && secret_file), "cluster.secret", "and cluster.secret_file exclude each other")?;
    require(secret || cluster.other_secret.0.is_empty(), "cluster.other_secret", "needs cluster.secret")?;
    if let Some(replicas) = cluster.replicas {
        check_replicas(replicas.into(), settings.peers().len())
            .map_err(|cause| Mistake::new("cluster.replicas", format!("is {replicas}, but {cause}")))?;
    }
    require(
        cluster.groups.is_none_or(|groups| (1..=MOST_GROUPS).contains(&groups)),
        "cluster.groups",
        format!("must be 1 to {MOST_GROUPS}"),
    )
}

fn check_tls(Settings { cluster, tls, auth, amqp, .. }: &Settings) -> Result<(), Mistake> {
    let between_nodes = [&cluster.tls_certificate, &cluster.tls_key, &cluster.tls_ca].map(Option::is_some);
    require(
        between_nodes == [between_nodes[0]; 3],
        "cluster.tls_certificate",
        "and cluster.tls_key and cluster.tls_ca go together",
    )?;
    let (certificate, client_ca) = (tls.certificate.is_some(), tls.client_ca.is_some());
    require(certificate == tls.key.is_some(), "tls.certificate", "and tls.key go together")?;
    require(certificate || !client_ca, "tls.client_ca", "needs tls.certificate")?;
    require(client_ca || !tls.require_client_certificate, "tls.require_client_certificate", "needs tls.client_ca")?;
    require(client_ca || auth.certificate_login.is_none(), "auth.certificate_login", "needs tls.client_ca")?;
    require(certificate || amqp.plain, "amqp.plain", "= false needs tls.certificate")
}

fn check_default_user(Settings { auth, .. }: &Settings) -> Result<(), Mistake> {
    check_short_text("auth.default_user", &auth.default_user)?;
    let Some(password) = &auth.default_password else { return Ok(()) };
    let key = "auth.default_password";
    require(auth.default_password_file.is_none(), key, "and auth.default_password_file exclude each other")?;
    require(!password.0.is_empty(), key, "must not be empty")
}

fn check_short_text(key: &str, text: &str) -> Result<(), Mistake> {
    require((1..=SHORT_MAX).contains(&text.len()), key, format!("must have 1 to {SHORT_MAX} bytes"))
}

fn check_sizes(Settings { node, amqp, limits, .. }: &Settings) -> Result<(), Mistake> {
    check_short_text("amqp.product", &amqp.product)?;
    require(node.zone.len() <= SHORT_MAX, "node.zone", format!("may have at most {SHORT_MAX} bytes"))?;
    require(limits.message_size <= LARGEST_MESSAGE, "limits.message_size", format!("may be at most {LARGEST_MESSAGE}"))
}

/// Each timeout must leave room for those that it waits on.
fn check_durations(settings: &Settings) -> Result<(), Mistake> {
    let Timeouts { heartbeat, election, node, stall, slow_leader } = settings.timeouts();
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
        ("limits.idle_timeout", settings.limits.idle_timeout, second, "1s"),
        ("storage.scrub_pause", settings.storage.scrub_pause, second, "1s"),
        ("doctor.stuck_after", settings.doctor.stuck_after, second, "1s"),
    ];
    for (key, value, least, in_words) in least {
        require(value >= least, key, format!("must be at least {in_words}"))?;
        require(value <= LONGEST_DURATION, key, "may be at most 365 days")?;
    }
    Ok(())
}
