//! Reading what the groups hold, from this node's replicas or from others'.

mod lists;
mod messages;
mod paging;
mod row_size;

use std::collections::{BTreeMap, VecDeque};
use std::future::ready;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{sleep, timeout};
use warren_core::view::{KeyChoice, KeyView, PositionView};
use warren_core::{Error, GroupId, Machine, QueueName, VhostName};
use warren_format::{Convert, convert, read};

pub(crate) use lists::{FromRow, List, Listed, Place, Query, Row};
pub(crate) use messages::MessageReader;
pub(crate) use paging::{PAGE_OBJECTS, Page, ReadTurns, VhostWalk};
pub(crate) use row_size::RowSize;

use crate::groups::{Ask, Source};
use crate::replica::LocalReplica;
use crate::{Broker, CLIENT_WAIT};

/// The most virtual hosts that one query names.
const VHOSTS_PER_QUERY: usize = 256;
/// How often a read goes to another replica before it fails.
const ATTEMPTS: u32 = 5;

/// A list that is read a page at a time, as its rows are taken. It ends with an error if a group stops answering.
pub type Rows<R> = BoxStream<'static, Result<R, Error>>;

/// What a list does about a group that has lost its majority.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outage {
    Fail,
    /// It shows what a replica that answers last knew, or nothing. One tenant's outage must not blind the operator.
    Bear,
}

/// A request for some of a queue's keys.
#[derive(Clone)]
pub(crate) struct KeyQuery {
    pub vhost: VhostName,
    pub queue: QueueName,
    pub choice: KeyChoice,
    pub count: usize,
}

convert! {
    struct KeyQuery as read::KeyQuery { vhost, queue, choice, count }
}

impl LocalReplica {
    pub(crate) async fn list(&self, query: Query) -> Listed {
        match query.list.is_light() {
            true => self.query(|machine| query.run(machine)).await,
            false => self.query_page(|machine| query.run(machine)).await,
        }
    }

    pub(crate) async fn keys(&self, KeyQuery { vhost, queue, choice, count }: KeyQuery) -> Result<Vec<KeyView>, Error> {
        let now_ms = self.group().now_ms();
        self.query_disk(move |machine| machine.keys(&vhost, &queue, &choice, count, now_ms)).await
    }

    pub(crate) async fn positions(&self, vhost: VhostName, stream: QueueName) -> Result<Vec<PositionView>, Error> {
        self.query_disk(move |machine| machine.positions(&vhost, &stream)).await
    }

    /// Makes a query that reads the disk, where the changes that were last taken from the machine must have arrived.
    pub(crate) async fn query_disk<T: Send + 'static>(&self, read: impl FnOnce(&Machine) -> T + Send + 'static) -> T {
        // With one at a time, a store never waits behind a line of them. Nor does this query wait behind more than one
        // page of a list, since those take turns too.
        let _turn = self.read_turns.browse.lock().await;
        let paused = self.group().pause_stores().await;
        let read = move |machine: &Machine| {
            // The guard goes with the read, so that no store waits for this task to be run again.
            let _paused = paused;
            read(machine)
        };
        self.query(read).await
    }
}

/// Keeps the rows of one kind.
pub(crate) fn views<R: FromRow>(rows: Rows<Row>) -> Rows<R> {
    rows.try_filter_map(|row| ready(Ok(R::from_row(row)))).boxed()
}

/// One list's way to one group. It stays with a replica for as long as that answers.
struct GroupReader {
    broker: Arc<Broker>,
    group: GroupId,
    outage: Outage,
    source: Option<Source>,
}

impl GroupReader {
    fn new(broker: &Arc<Broker>, group: GroupId, outage: Outage) -> Self {
        Self { broker: broker.clone(), group, outage, source: None }
    }

    async fn find_source(&self) -> Result<Source, Error> {
        let Self { broker, group, .. } = self;
        let is_borne = self.outage == Outage::Bear && *group != GroupId::CATALOG;
        let stale = || broker.any_source(*group).ok_or_else(|| broker.outage_of(*group));
        match is_borne {
            true if !broker.is_usable(*group) => stale(),
            true => broker.fresh_source(*group).await.or_else(|_| stale()),
            false => broker.fresh_source(*group).await,
        }
    }

    /// Reads from this node's replica by `locally`, or from another's by `ask`.
    async fn read<T: Convert, F: Future<Output = T>>(
        &mut self,
        ask: impl Fn() -> Ask,
        locally: impl Fn(Arc<LocalReplica>) -> F,
    ) -> Result<T, Error> {
        for attempt in 0..ATTEMPTS {
            let source = match self.source.take() {
                Some(source) => source,
                None => self.find_source().await?,
            };
            let answer = match &source {
                Source::Local(replica) => replica.retired.run_until_cancelled(locally(replica.clone())).await,
                Source::Remote(group, node) => {
                    timeout(CLIENT_WAIT, self.broker.ask(*group, *node, &ask())).await.ok().and_then(Result::ok)
                }
            };
            if let Some(answer) = answer {
                self.source = Some(source);
                return Ok(answer);
            }
            sleep(CLIENT_WAIT / 30 * attempt).await;
        }
        Err(self.broker.outage_of(self.group))
    }

    /// The rows of the virtual hosts one after another, or with none those of the whole group.
    fn rows(mut self, list: List, mut vhosts: VecDeque<VhostName>, mut place: Place, objects: usize) -> Rows<Row> {
        let outage = self.outage;
        let pages = async_stream::try_stream! {
            loop {
                let named = vhosts.iter().take(VHOSTS_PER_QUERY).cloned().collect();
                let query = Query { list: list.clone(), vhosts: named, place, objects };
                let locally = |replica: Arc<LocalReplica>| {
                    let query = query.clone();
                    async move { replica.list(query).await }
                };
                let Listed { rows, next } = self.read(|| Ask::List(query.clone()), locally).await?;
                let ended = rows.iter().filter(|row| matches!(row, Row::EndOfVhost)).count();
                vhosts.drain(..ended.min(vhosts.len()));
                yield stream::iter(rows).map(Ok);
                if next.is_none() && vhosts.is_empty() {
                    break;
                }
                place = next.unwrap_or_default();
                // Otherwise this task and the machine's would wake each other while the sockets wait.
                tokio::task::yield_now().await;
            }
        };
        let pages: BoxStream<'static, Result<_, Error>> = pages.boxed();
        pages.try_flatten().take_while(move |row| ready(row.is_ok() || outage == Outage::Fail)).fuse().boxed()
    }
}

impl Broker {
    /// Lists the virtual hosts in the order given, each from its group. Each ends with [`Row::EndOfVhost`].
    pub(crate) fn list_vhosts(
        self: &Arc<Self>,
        vhosts: Vec<(VhostName, GroupId)>,
        list_in: impl Fn(GroupId) -> List,
        outage: Outage,
    ) -> Rows<Row> {
        let mut by_group = BTreeMap::<GroupId, VecDeque<VhostName>>::new();
        vhosts.iter().for_each(|(vhost, group)| by_group.entry(*group).or_default().push_back(vhost.clone()));
        // Each group's page waits in memory until its rows have their turn.
        let objects = (2 * PAGE_OBJECTS / by_group.len().max(1)).max(PAGE_OBJECTS / 10);
        let open = |(group, vhosts)| {
            (group, GroupReader::new(self, group, outage).rows(list_in(group), vhosts, Place::default(), objects))
        };
        let mut of_groups: BTreeMap<_, _> = by_group.into_iter().map(open).collect();
        let merged = async_stream::try_stream! {
            for (_, group) in vhosts {
                let Some(rows) = of_groups.get_mut(&group) else { continue };
                while let Some(row) = rows.try_next().await?.filter(|row| !matches!(row, Row::EndOfVhost)) {
                    yield row;
                }
                yield Row::EndOfVhost;
            }
        };
        merged.boxed()
    }

    /// Lists what belongs to whole groups, one group after another.
    pub(crate) fn list_groups<R: FromRow>(
        self: &Arc<Self>,
        groups: Vec<GroupId>,
        list: List,
        outage: Outage,
    ) -> Rows<R> {
        let broker = self.clone();
        let of_group = move |group| {
            GroupReader::new(&broker, group, outage).rows(list.clone(), VecDeque::new(), Place::default(), PAGE_OBJECTS)
        };
        views(stream::iter(groups).flat_map(of_group).boxed())
    }

    /// Reads up to `limit` rows of one virtual host, from a place on.
    pub(crate) async fn list_part<R: FromRow>(
        self: &Arc<Self>,
        vhost: &VhostName,
        list: List,
        place: Place,
        limit: usize,
    ) -> Result<Vec<R>, Error> {
        let reader = GroupReader::new(self, self.group_of(vhost), Outage::Fail);
        views(reader.rows(list, [vhost.clone()].into(), place, limit)).take(limit).try_collect().await
    }

    /// Reads one object of a virtual host.
    pub(crate) async fn find<R: FromRow>(self: &Arc<Self>, vhost: &VhostName, list: List) -> Result<Option<R>, Error> {
        Ok(self.list_part(vhost, list, Place::default(), 1).await?.pop())
    }

    pub(crate) async fn positions(
        self: &Arc<Self>,
        vhost: VhostName,
        stream: QueueName,
    ) -> Result<Vec<PositionView>, Error> {
        let locally = |replica: Arc<LocalReplica>| {
            let (vhost, stream) = (vhost.clone(), stream.clone());
            async move { replica.positions(vhost, stream).await }
        };
        let mut reader = GroupReader::new(self, self.group_of(&vhost), Outage::Fail);
        reader.read(|| Ask::Positions { vhost: vhost.clone(), stream: stream.clone() }, locally).await?
    }

    pub(crate) async fn keys(self: &Arc<Self>, query: KeyQuery) -> Result<Vec<KeyView>, Error> {
        let locally = |replica: Arc<LocalReplica>| {
            let query = query.clone();
            async move { replica.keys(query).await }
        };
        let mut reader = GroupReader::new(self, self.group_of(&query.vhost), Outage::Fail);
        reader.read(|| Ask::Keys(query.clone()), locally).await?
    }
}
