//! What is read from the node's replicas at each scrape. It is all local, and works without a majority.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prometheus::{Gauge, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use warren_core::Machine;

use super::channels::ChannelTotals;
use super::clients::ClientSeries;
use super::exchanges::ExchangeSeries;
use super::families::resource_gauges;
use super::groups::report_groups;
use super::links::report_links;
use super::queues::{Series, Summary};
use super::quotas::{QuotaReading, read_quotas, report_quotas};
use super::readers::ReaderLags;
use super::traffic::SIZES;
use super::{METRICS, aliases, registered, report_counter, report_gauge};
use crate::rabbitmq::{self, node_name};
use crate::reads::VhostWalk;
use crate::replica::LocalReplica;
use crate::{Broker, NodeReport, Role, VERSION};

/// The totals that a scrape needs of the machines.
#[derive(Default)]
struct Readings {
    /// Those of all this node's replicas.
    queues: Summary,
    /// Those of the groups that it leads.
    led_queues: Summary,
    channels: ChannelTotals,
    unrouted: u64,
    quotas: Vec<QuotaReading>,
}

impl Readings {
    async fn take(broker: &Broker, led: &[Arc<LocalReplica>]) -> Self {
        let mut readings = Self { quotas: read_quotas(led).await, ..Self::default() };
        for replica in broker.local_replicas() {
            let (is_leading, queues) =
                (led.iter().any(|other| Arc::ptr_eq(other, &replica)), Summary::read(&replica).await);
            readings.queues.add(&queues);
            if is_leading {
                readings.led_queues.add(&queues);
            }
            readings.channels.count(&replica, broker.node_id(), is_leading).await;
            readings.unrouted += replica.query(Machine::unrouted_messages).await;
        }
        readings
    }
}

/// Which of RabbitMQ's paths is scraped.
pub enum Endpoint {
    Aggregated,
    PerObject,
    /// With no virtual hosts it has all.
    Detailed {
        families: Vec<String>,
        vhosts: Vec<String>,
    },
    MemoryBreakdown,
}

/// RabbitMQ's dashboard matches the bounds of these buckets as text.
fn with_rabbitmqs_bounds(text: String) -> String {
    let spellings = ["100.0", "1000.0", "10000.0", "100000.0", "1e+06", "1e+07", "5e+07", "1e+08"];
    let bucket = |bound: &dyn std::fmt::Display| format!("size_bytes_bucket{{le=\"{bound}\"");
    SIZES.iter().zip(spellings).fold(text, |text, (bound, spelling)| text.replace(&bucket(bound), &bucket(&spelling)))
}

fn report_builds(registry: &Registry, members: &[NodeReport]) {
    let options = Opts::new("warren_member_build_info", "What each member ran when it last answered this node");
    let builds = registered(registry, IntGaugeVec::new(options, &["member", "build", "newest_version"]));
    for member in members {
        if let Some(build) = &member.build {
            builds
                .with_label_values(&[
                    &member.node.to_string(),
                    &build.release.to_string(),
                    &build.newest_version.to_string(),
                ])
                .set(1);
        }
    }
}

impl Broker {
    /// The series, in Prometheus's text format. Those of single queues are read as the pieces are taken.
    pub async fn scrape(self: Arc<Self>, endpoint: Endpoint) -> prometheus::Result<BoxStream<'static, String>> {
        let mut led = self.local_replicas();
        led.retain(|replica| replica.group().is_leading());
        let (of_queues, of_exchanges, vhosts) = match &endpoint {
            Endpoint::Aggregated | Endpoint::MemoryBreakdown => (Vec::new(), Vec::new(), BTreeSet::new()),
            Endpoint::PerObject => (Series::all(), ExchangeSeries::all(), BTreeSet::new()),
            Endpoint::Detailed { families, vhosts } => {
                (Series::detailed(families), ExchangeSeries::detailed(families), BTreeSet::from_iter(vhosts.clone()))
            }
        };
        let of_clients = match &endpoint {
            Endpoint::Detailed { families, vhosts } => ClientSeries::detailed(families, vhosts),
            _ => Vec::new(),
        };

        let has_totals = matches!(endpoint, Endpoint::Aggregated | Endpoint::PerObject);
        let readings = if has_totals { Some(Readings::take(&self, &led).await) } else { None };
        let lags = ReaderLags::of(self.own_readers().await);
        // The process's own series come from files, which grow with its sockets.
        let broker = self.clone();
        let written = tokio::task::spawn_blocking(move || broker.write_node(&endpoint, readings, &lags)).await;
        let of_node = written.map_err(|error| prometheus::Error::Msg(error.to_string()))??;
        let walk = VhostWalk::new(None, move |_, vhost| vhosts.is_empty() || vhosts.contains(vhost.as_str()));
        let of_queues = of_queues.into_iter().map(|series| series.text(led.clone(), walk.clone()));
        let of_exchanges = of_exchanges.into_iter().map(|series| series.text(led.clone(), walk.clone()));
        let of_clients = of_clients.into_iter().map(|series| series.text(self.clone()));
        let of_objects: Vec<_> = of_queues.chain(of_exchanges).chain(of_clients).collect();
        Ok(stream::iter([of_node]).chain(stream::iter(of_objects).flatten()).boxed())
    }

    /// Writes the series that need no pass over the queues.
    fn write_node(
        &self,
        endpoint: &Endpoint,
        readings: Option<Readings>,
        lags: &ReaderLags,
    ) -> prometheus::Result<String> {
        let registry = Registry::new();
        let encoder = TextEncoder::new();
        let mut text = String::new();
        self.report_identity(&registry, endpoint);
        match endpoint {
            Endpoint::Aggregated => aliases::report_of_exchanges_and_queues(&registry),
            Endpoint::PerObject => {}
            Endpoint::Detailed { families, .. } => self.report_families(&registry, families),
            Endpoint::MemoryBreakdown => {
                let help = "Memory outside the Erlang runtime, which is all of it";
                report_gauge(
                    &registry,
                    "rabbitmq_memory_other_system_bytes",
                    help,
                    self.host.usage.lock().memory_bytes,
                );
            }
        }
        if let Some(readings) = readings {
            if matches!(endpoint, Endpoint::Aggregated) {
                readings.led_queues.report(&registry);
                lags.report(&registry);
            }
            self.report_node(&registry, &readings);
            readings.channels.report(&registry);
            aliases::report_of_channels(&registry);
            report_groups(&registry, &self.group_reports(), self.node_id());
            report_quotas(&registry, &readings.quotas);
            report_links(&registry, &self.links.statuses(None));
            LazyLock::force(&METRICS);
            text = with_rabbitmqs_bounds(encoder.encode_to_string(&prometheus::gather())?);
        }
        encoder.encode_utf8(&registry.gather(), &mut text)?;
        Ok(text + &lags.text(endpoint))
    }

    fn report_identity(&self, registry: &Registry, endpoint: &Endpoint) {
        let info = |name: &str, help: &str, labels: &[(&str, &str)]| {
            let options = labels
                .iter()
                .fold(Opts::new(name, help), |options, (label, value)| options.const_label(*label, *value));
            registered(registry, IntGauge::with_opts(options)).set(1);
        };
        let endpoint = match endpoint {
            Endpoint::Aggregated => "aggregated",
            Endpoint::PerObject => "per-object",
            Endpoint::Detailed { .. } => "detailed",
            Endpoint::MemoryBreakdown => "memory-breakdown",
        };
        let cluster = self.cluster_name().unwrap_or(self.config.cluster_name.clone());
        let permanent_id = format!("{:016x}", self.node.identity().cluster.unwrap_or(0));
        let identity = [
            ("rabbitmq_node", &*node_name(self.node_id())),
            ("rabbitmq_cluster", &cluster),
            ("rabbitmq_cluster_permanent_id", &permanent_id),
            ("rabbitmq_endpoint", endpoint),
        ];
        info("rabbitmq_identity_info", "The names of the node and its cluster", &identity);
        let versions =
            [("rabbitmq_version", rabbitmq::VERSION), ("erlang_version", "none"), ("warren_version", VERSION)];
        info("rabbitmq_build_info", "Warren's version, and that of the RabbitMQ which it follows", &versions);
    }

    fn report_node(&self, registry: &Registry, Readings { queues, led_queues, unrouted, .. }: &Readings) {
        let (status, nodes) = (self.catalog.raft.status(), self.node_reports());
        let (alarms, usage) = (self.local_alarms(), *self.host.usage.lock());
        let voters = || nodes.iter().filter(|node| node.role != Role::Learner);
        let lag = nodes.iter().find(|node| node.node == self.node_id()).and_then(|node| node.lag);
        let scrubbed = self.node.scrub_report();
        let memory = self.memory().usage();
        let gauges = [
            ("rabbitmq_queues", "Queues in the groups that this node leads", led_queues.totals.queues),
            ("rabbitmq_connection_channels", "Open channels", METRICS.channels.get().try_into().unwrap_or(0)),
            (
                "rabbitmq_unreachable_cluster_peers_count",
                "Members that do not answer",
                nodes.iter().filter(|node| node.running.is_none()).count() as u64,
            ),
            ("rabbitmq_alarms_memory_used_watermark", "Whether this node is low on memory", alarms.memory.into()),
            ("rabbitmq_alarms_free_disk_space_watermark", "Whether this node is low on disk", alarms.disk.into()),
            ("rabbitmq_alarms_file_descriptor_limit", "There is no such alarm, but alert rules ask for it", 0),
            ("warren_memory_held_bytes", "Bytes that wait in memory for clients", memory.held_bytes),
            ("warren_memory_spooled_bytes", "Bytes that wait on disk for clients", memory.spooled_bytes),
            ("warren_memory_reserved_bytes", "Large bodies on their way to the log", memory.reserved_bytes),
            ("warren_ready", "Whether this node accepts clients", self.is_ready().into()),
            ("warren_cluster_version", "The version that the cluster has switched to", self.version().0.into()),
            (
                "warren_rollback_possible",
                "Whether an older build could still take this node's place",
                self.can_roll_back().into(),
            ),
            ("warren_raft_is_leader", "Whether this node leads a majority", status.leading.into()),
            (
                "warren_raft_leader",
                "The number of the leader, or 0",
                self.catalog.group().leader().map_or(0, |node| node.0),
            ),
            ("warren_raft_term", "The Raft term, which grows with each election", status.term),
            ("warren_raft_logged_index", "The last entry on this node's disk", status.logged.saturating_sub(1)),
            (
                "warren_raft_applied_index",
                "The last entry that this node has applied",
                status.applied.saturating_sub(1),
            ),
            ("warren_raft_lag_entries", "Entries by which this node is behind", lag.unwrap_or(0)),
            ("warren_raft_log_bytes", "The logs that this node keeps, of all its groups", self.log_bytes()),
            ("warren_raft_voters", "Members that vote", voters().count() as u64),
            (
                "warren_raft_voters_reachable",
                "Voters that answer",
                voters().filter(|node| node.running.is_some()).count() as u64,
            ),
            (
                "warren_scrub_damage_found",
                "Whether the scrubber has found damage that is not yet healed",
                scrubbed.found_damage.into(),
            ),
            ("warren_replica_messages_unrouted", "Delayed messages that wait in an exchange for a queue", *unrouted),
            ("warren_replica_queues", "Queues in this node's replicas", queues.totals.queues),
            ("warren_replica_messages_ready", "Their ready messages", queues.totals.ready),
            ("warren_replica_messages_unacked", "Their unacked messages", queues.totals.unacked),
        ];
        let resources = resource_gauges(&usage).map(|(_, name, help, value)| (name, help, value));
        for (name, help, value) in gauges.into_iter().chain(resources) {
            report_gauge(registry, name, help, value);
        }
        report_builds(registry, &nodes);
        let counters = [
            (
                "warren_scrub_passes_total",
                "Times that the scrubber has read all data and found it whole",
                scrubbed.passes,
            ),
            ("warren_scrub_bytes_total", "What the scrubber has read", scrubbed.bytes),
        ];
        for (name, help, value) in counters {
            report_counter(registry, name, help, value);
        }
        let delay =
            Gauge::new("warren_node_delay_seconds", "How long the disk or the processor has lately kept work waiting");
        registered(registry, delay).set(self.catalog.raft.delay().as_secs_f64());
    }
}
