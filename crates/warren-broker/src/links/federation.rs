//! From policies and upstreams to the links of federated exchanges and queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use warren_core::message::{Table, Value};
use warren_core::spec::{Component, Pattern, QueueSpec};
use warren_core::view::{ConsumerView, ExchangeView, QueueView};
use warren_core::{Epoch, Error, ExchangeName, Machine, Name, VhostName};
use warren_format::{convert, read};
use xxhash_rust::xxh3::xxh3_128;

use super::assignment::Roster;
use super::upstream::{Member, members_of};
use super::{DEFAULT_CLUSTER_NAME, Link, LinkState, Upstream, Work};
use crate::admin::{BindingView, PolicyView};
use crate::reads::{FromRow, List, Outage, Rows, views};
use crate::{Broker, unavailable};

/// The federation links of one virtual host on one node.
pub const FEDERATION_LINKS: usize = 10_000;

const UPSTREAM: &str = "federation-upstream";
const UPSTREAM_SET: &str = "federation-upstream-set";
const UPSTREAM_PATTERN: &str = "federation-upstream-pattern";

/// What a federated exchange or queue wants from its upstreams at present.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    /// Whether a queue is empty, and one of its consumers could take a message.
    pub is_hungry: bool,
    /// The key and the arguments of each of an exchange's bindings.
    pub bindings: Arc<Vec<(Name, Table)>>,
}

/// A queue whose policy names upstreams.
pub(crate) struct FederatedQueue {
    spec: QueueSpec,
    policy: Name,
    is_hungry: bool,
}

convert! {
    struct FederatedQueue as read::FederatedQueue { spec, policy, is_hungry }
}

fn federates(definition: &Table) -> bool {
    [UPSTREAM, UPSTREAM_SET, UPSTREAM_PATTERN].into_iter().any(|key| definition.get(key).is_some())
}

/// Whether a link has declared it on its upstream. To federate those too would make links without end.
fn is_internal(arguments: &Table) -> bool {
    arguments.get("x-internal-purpose").and_then(Value::as_str) == Some("federation")
}

/// Links consume with a negative priority. Were they to count, two queues could pass messages back and forth for ever.
fn waits_for_messages(consumer: ConsumerView) -> bool {
    let priority = consumer.arguments.get("x-priority").and_then(Value::as_integer).unwrap_or(0);
    let has_credit = match consumer.credit {
        Some(credit) => credit > 0,
        None => consumer.auto_ack || consumer.prefetch == 0 || consumer.unacked < consumer.prefetch.into(),
    };
    priority >= 0 && consumer.active && has_credit
}

impl FederatedQueue {
    pub fn of(machine: &Machine, queue: QueueView) -> Option<Self> {
        let (policy, _) = queue.policy.filter(|(_, definition)| federates(definition))?;
        // Reading leaves a stream as full as it was, so its readers never ask for more.
        if is_internal(&queue.spec.arguments) || queue.spec.is_stream() {
            return None;
        }
        let could_deliver_more = queue.ready == 0 && !queue.is_paused;
        let keys = if could_deliver_more { machine.consumers_of(&queue.vhost, &queue.spec.name) } else { Vec::new() };
        let is_hungry = keys.into_iter().filter_map(|key| machine.consumer(key)).any(waits_for_messages);
        Some(Self { spec: Arc::unwrap_or_clone(queue.spec), policy, is_hungry })
    }
}

/// The upstreams that a policy names, each with the keys that a set gives it.
fn members_named_by(roster: &Roster, vhost: &str, definition: &Table) -> Vec<Member> {
    let text = |key| definition.get(key).and_then(Value::as_str);
    let all = roster.access.links_in(vhost).map(|link| &link.parameter);
    let upstreams = all.filter(|parameter| parameter.component == Component::Upstream);
    let upstreams = upstreams.map(|parameter| Member::named(parameter.name.clone()));
    match (text(UPSTREAM), text(UPSTREAM_SET), text(UPSTREAM_PATTERN)) {
        (Some(name), ..) => vec![Member::named(name.into())],
        (_, Some("all"), _) => upstreams.collect(),
        (_, Some(set), _) => {
            let set = roster.access.link(vhost, Component::UpstreamSet, set);
            set.and_then(|set| members_of(&set.parameter.value).ok()).unwrap_or_default()
        }
        (.., Some(pattern)) => {
            let pattern = Pattern::from(pattern);
            upstreams.filter(|member| pattern.allows(&member.upstream)).collect()
        }
        _ => Vec::new(),
    }
}

/// Those of a policy's upstreams whose links `epoch` runs, or with none all.
fn upstreams_of(roster: &Roster, epoch: Option<Epoch>, PolicyView { vhost, policy, .. }: &PolicyView) -> Vec<Upstream> {
    let resolve = |member: Member| {
        let stored = roster.access.link(vhost, Component::Upstream, &member.upstream)?;
        (epoch.is_none() || roster.runner_of(stored) == epoch).then(|| member.resolve(&stored.parameter.value).ok())?
    };
    members_named_by(roster, vhost, &policy.definition).into_iter().filter_map(resolve).collect()
}

/// A link's id comes from what it joins. A set may name one upstream twice, with another exchange or queue there.
fn id_of(kind: &str, here: &str, upstream: &Name, there: &Option<Name>) -> Name {
    format!("{:032x}", xxh3_128(format!("{:?}", (kind, here, upstream, there)).as_bytes())).into()
}

/// There is room for one past the limit, which reports that.
fn room_after(links: &[(Link, Demand)]) -> usize {
    FEDERATION_LINKS + 1 - links.len()
}

impl Broker {
    /// What federation knows this cluster by. Two downstreams of one name would share a queue on their upstream, and
    /// each miss half the messages, so a cluster that has been given no name adds its id.
    pub fn site_name(&self) -> Name {
        let access = self.access();
        match (access.cluster_name().cloned().unwrap_or_default(), access.site_id()) {
            (name, Some(id)) if name == DEFAULT_CLUSTER_NAME => format!("{name}-{id:016x}").into(),
            (name, _) => name,
        }
    }

    /// Whether a link may now have the queue that a removed one has kept on its upstream, and yet not be consuming it.
    /// Another upstream may lead to the same broker, under any address, and its link may run on any node.
    pub async fn has_idle_successor(self: &Arc<Self>, removed: &Link) -> Result<bool, Error> {
        let Link { vhost, work: Work::Exchange(spec, earlier), .. } = removed else { return Ok(false) };
        self.catch_up().await?;
        let roster = self.query(Roster::of).await;
        if !roster.access.has_vhost(vhost) {
            return Ok(false);
        }
        let exchange: Option<ExchangeView> = self.find(vhost, List::Exchange(spec.name.clone())).await?;
        let Some(name) = exchange.and_then(|exchange| exchange.policy) else { return Ok(false) };
        let policies: Vec<PolicyView> = self.rows_of_vhost(vhost, List::Policies).try_collect().await?;
        // It has just been deleted, and the exchange may be about to get another.
        let Some(policy) = policies.iter().find(|policy| policy.name == name) else { return Ok(true) };
        let there = |upstream: &Upstream| upstream.exchange.clone().unwrap_or_else(|| spec.name.clone().into());
        let statuses = self.link_statuses(Some(vhost)).await;
        let is_running = |id| statuses.iter().any(|status| status.id == id && status.state == LinkState::Running);
        let upstreams = upstreams_of(&roster, None, policy);
        let mut successors = upstreams.iter().filter(|upstream| there(upstream) == there(earlier));
        Ok(successors.any(|upstream| !is_running(id_of("exchange", &spec.name, &upstream.name, &upstream.exchange))))
    }

    /// The federation links that this node is to run in a virtual host. It fails once `epoch` has ended, so that links
    /// which have moved to another node are not taken for removed.
    pub async fn federation_in(
        self: &Arc<Self>,
        vhost: &VhostName,
        epoch: Epoch,
    ) -> Result<Vec<(Link, Demand)>, Error> {
        let roster = self.query(Roster::of).await;
        if !roster.is_live(epoch) {
            return Err(unavailable("this node's epoch has ended"));
        }
        let mut by_policy = BTreeMap::new();
        if roster.access.has_vhost(vhost) {
            let mut policies = self.rows_of_vhost::<PolicyView>(vhost, List::Policies);
            let mut count = 0;
            while let Some(view) = policies.try_next().await?.filter(|_| count <= FEDERATION_LINKS) {
                let upstreams = upstreams_of(&roster, Some(epoch), &view);
                count += upstreams.len();
                by_policy.extend((!upstreams.is_empty()).then_some((view.name, upstreams)));
                tokio::task::yield_now().await;
            }
        }
        if by_policy.is_empty() {
            return Ok(Vec::new());
        }
        let mut links = self.exchange_links(vhost, &by_policy).await?;
        let mut queues = self.rows_of_vhost(vhost, List::FederatedQueues);
        while let Some(FederatedQueue { spec, policy, is_hungry }) = queues.try_next().await? {
            for upstream in by_policy.get(&policy).into_iter().flatten().take(room_after(&links)) {
                let id = id_of("queue", &spec.name, &upstream.name, &upstream.queue);
                let link = Link::new(vhost, id, Work::Queue(spec.clone(), upstream.clone()));
                links.push((link, Demand { is_hungry, ..Demand::default() }));
            }
        }
        if let Some((link, _)) = links.get_mut(FEDERATION_LINKS) {
            link.is_over_limit = true;
        }
        Ok(links)
    }

    async fn exchange_links(
        self: &Arc<Self>,
        vhost: &VhostName,
        by_policy: &BTreeMap<Name, Vec<Upstream>>,
    ) -> Result<Vec<(Link, Demand)>, Error> {
        let mut federated = Vec::new();
        let mut exchanges = self.rows_of_vhost(vhost, List::Exchanges);
        while let Some(ExchangeView { spec, policy, .. }) = exchanges.try_next().await? {
            let can_be_federated = !spec.name.is_empty() && !spec.internal;
            let upstreams = policy.and_then(|policy| by_policy.get(&policy)).filter(|_| can_be_federated);
            federated.extend(upstreams.map(|upstreams| (spec, upstreams)));
        }
        let mut bindings: BTreeMap<ExchangeName, Vec<_>> =
            federated.iter().map(|(spec, _)| (spec.name.clone(), Vec::new())).collect();
        if !federated.is_empty() {
            let mut rows = self.rows_of_vhost(vhost, List::DeclaredBindings);
            while let Some(BindingView { spec, .. }) = rows.try_next().await? {
                if let Some(of_source) = bindings.get_mut(&spec.source) {
                    of_source.push((spec.key, spec.arguments));
                }
            }
        }
        let mut links = Vec::new();
        for (spec, upstreams) in federated {
            let demand = Demand { bindings: bindings.remove(&spec.name).unwrap_or_default().into(), is_hungry: false };
            for upstream in upstreams.iter().take(room_after(&links)) {
                let id = id_of("exchange", &spec.name, &upstream.name, &upstream.exchange);
                let work = Work::Exchange(spec.clone(), upstream.clone());
                links.push((Link::new(vhost, id, work), demand.clone()));
            }
        }
        Ok(links)
    }

    fn rows_of_vhost<R: FromRow>(self: &Arc<Self>, vhost: &VhostName, list: List) -> Rows<R> {
        views(self.list_vhosts(vec![(vhost.clone(), self.group_of(vhost))], |_| list.clone(), Outage::Fail))
    }
}
