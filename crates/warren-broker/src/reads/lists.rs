//! The lists that a group's replica can be asked for. A list and its place are data, so any replica can go on with it.

use std::ops::ControlFlow;

use warren_core::message::Table;
use warren_core::spec::{BindingSpec, PolicyKind, Target};
use warren_core::traffic::Meter;
use warren_core::view::{
    ChannelKey, ChannelView, ConnectionView, ConsumerKey, ConsumerView, ExchangeView, PublisherView, QueueUse,
    QueueView,
};
use warren_core::{ConnectionId, ExchangeName, Machine, Name, QueueName, VhostName};
use warren_format::{convert, read};

use super::Page;
use crate::admin::{BindingView, PolicyView, QueueTotals};
use crate::links::FederatedQueue;

/// So many consumers that are only passed over count as one object of a page.
const CONSUMERS_PER_OBJECT: usize = 8;

/// What a list is of. Those from `ConsumersOn` on are of a whole group, and the others of each virtual host.
#[derive(Clone, Debug)]
pub(crate) enum List {
    Queues,
    Queue(QueueName),
    /// A sum for each page.
    QueueTotals,
    /// The queues that are not exclusive, and existed at this [`Machine::last_number`].
    ExportedQueues(u64),
    /// The queues whose policy names upstreams.
    FederatedQueues,
    /// With the default exchange.
    Exchanges,
    Exchange(ExchangeName),
    ExchangeCount,
    /// First those from the default exchange, which the machine does not keep.
    Bindings,
    DeclaredBindings,
    BindingsFrom(ExchangeName),
    BindingsTo(Target),
    ExportedBindings(u64),
    Policies,
    OperatorPolicies,
    Consumers,
    ConsumersOf(QueueName),
    PublishersTo(QueueName),
    /// The queues that a connection uses.
    QueuesOf(ConnectionId),
    ConsumersOn(ChannelKey),
    ConsumersOfConnection(ConnectionId),
    AllConsumers,
    Connections,
    Channels,
    ChannelsOf(ConnectionId),
    Traffic,
    LastNumber,
}

/// Where a list goes on: after the last of each of these that it has reached. The default is its start.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub name: Option<Name>,
    pub number: u64,
    connection: Option<ConnectionId>,
    channel: Option<ChannelKey>,
    consumer: Option<ConsumerKey>,
    /// The consumers of one queue that it has yet to show. Their order has no cursor.
    consumers_left: Option<Vec<ConsumerKey>>,
}

/// A request for one page of a list.
#[derive(Clone)]
pub(crate) struct Query {
    pub list: List,
    /// The first goes on from `place`. There are none in a list of the whole group.
    pub vhosts: Vec<VhostName>,
    pub place: Place,
    /// The most objects to look at.
    pub objects: usize,
}

/// One page of a list.
pub(crate) struct Listed {
    pub rows: Vec<Row>,
    /// Where the first virtual host that has not ended goes on, or the list of the whole group. `None` at the end.
    pub next: Option<Place>,
}

/// An item of a list.
pub(crate) enum Row {
    /// Follows the rows of each virtual host.
    EndOfVhost,
    Queue(QueueView),
    QueueTotals(QueueTotals),
    Exchange(ExchangeView),
    Binding(BindingView),
    Policy(PolicyView),
    Connection(ConnectionView),
    Channel(ChannelView),
    Consumer(ConsumerView),
    Traffic(Meter),
    Number(u64),
    FederatedQueue(FederatedQueue),
    Publisher(PublisherView),
    QueueUse(QueueUse),
}

convert! {
    enum List as read::List {
        Queues, Queue(name), QueueTotals, ExportedQueues(last_number), Exchanges, Exchange(name), ExchangeCount,
        Bindings, DeclaredBindings, BindingsFrom(source), BindingsTo(target), ExportedBindings(last_number), Policies,
        Consumers, ConsumersOf(queue), ConsumersOn(channel), Connections, Channels, ChannelsOf(connection), Traffic,
        LastNumber, OperatorPolicies, FederatedQueues, PublishersTo(queue), QueuesOf(connection),
        ConsumersOfConnection(connection), AllConsumers,
    }
    struct Place as read::Place { name, number, connection, channel, consumer, consumers_left }
    struct Query as read::Query { list, vhosts, place, objects }
    struct Listed as read::Listed { rows, next }
    enum Row as read::Row {
        EndOfVhost, Queue(view), QueueTotals(totals), Exchange(view), Binding(view), Policy(view), Connection(view),
        Channel(view), Consumer(view), Traffic(meter), Number(number), FederatedQueue(queue), Publisher(view),
        QueueUse(view),
    }
    struct QueueTotals as read::QueueTotals { queues, ready, unacked, delayed, consumers, stored_bytes }
    struct BindingView as read::BindingView { vhost, spec, number }
    struct PolicyView as read::PolicyView { vhost, name, policy }
}

/// A view that one kind of [`Row`] holds.
pub(crate) trait FromRow: Sized + Send + 'static {
    fn from_row(row: Row) -> Option<Self>;
}

macro_rules! from_rows {
    ($($variant:ident($view:ty)),*) => {$(
        impl FromRow for $view {
            fn from_row(row: Row) -> Option<Self> {
                if let Row::$variant(view) = row { Some(view) } else { None }
            }
        }
    )*};
}

from_rows! {
    Queue(QueueView), Exchange(ExchangeView), Binding(BindingView), Policy(PolicyView), Connection(ConnectionView),
    Channel(ChannelView), Consumer(ConsumerView), Traffic(Meter), Number(u64), FederatedQueue(FederatedQueue),
    Publisher(PublisherView), QueueUse(QueueUse)
}

/// A page breaks with the place at which the list goes on.
type Read = ControlFlow<Place>;

impl Place {
    pub fn after_name(name: impl Into<Name>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    pub fn after_number(number: u64) -> Self {
        Self { number, ..Self::default() }
    }

    fn last_name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }
}

impl List {
    pub fn of_policies(kind: PolicyKind) -> Self {
        if kind == PolicyKind::Operator { Self::OperatorPolicies } else { Self::Policies }
    }

    /// Whether it has at most one row, and so need not wait for a turn.
    pub fn is_light(&self) -> bool {
        matches!(self, Self::Queue(_) | Self::Exchange(_) | Self::Traffic | Self::LastNumber)
    }
}

impl Query {
    pub fn run(self, machine: &Machine) -> Listed {
        let Self { list, vhosts, mut place, objects } = self;
        let mut reader = Reader { machine, vhost: VhostName::default(), page: Page::of(objects) };
        if vhosts.is_empty() {
            let next = reader.read(&list, place).break_value();
            return Listed { rows: reader.page.rows, next };
        }
        for vhost in vhosts {
            reader.vhost = vhost;
            let start = std::mem::take(&mut place);
            let read = if reader.page.is_full() { ControlFlow::Break(start) } else { reader.read(&list, start) };
            if let ControlFlow::Break(next) = read {
                return Listed { rows: reader.page.rows, next: Some(next) };
            }
            reader.page.add(Some(Row::EndOfVhost));
        }
        Listed { rows: reader.page.rows, next: None }
    }
}

/// Fills one page. A virtual host that is missing has nothing in it.
struct Reader<'a> {
    machine: &'a Machine,
    vhost: VhostName,
    page: Page<Row>,
}

fn default_binding(vhost: &VhostName, queue: &QueueName) -> Row {
    let (target, key) = (Target::Queue(queue.clone()), queue.clone().into());
    let spec = BindingSpec { source: ExchangeName::default(), target, key, arguments: Table::default() };
    Row::Binding(BindingView { vhost: vhost.clone(), spec, number: 0 })
}

impl Reader<'_> {
    fn read(&mut self, list: &List, place: Place) -> Read {
        let (machine, vhost) = (self.machine, &self.vhost.clone());
        let is_exported = |queue: &QueueView, last_number: u64| {
            !queue.spec.exclusive
                && machine.queue_number(vhost, &queue.spec.name).is_some_and(|number| number <= last_number)
        };
        match list {
            List::Queues => self.each_queue(&place, |queue| Some(Row::Queue(queue))),
            List::Queue(name) => self.only(machine.queue(vhost, name).map(Row::Queue)),
            List::QueueTotals => {
                let stored_bytes = if place.name.is_none() { machine.stored_bytes_in(vhost) } else { 0 };
                let mut totals = QueueTotals { stored_bytes, ..QueueTotals::default() };
                let read = self.each_queue(&place, |queue| {
                    totals.count(&queue);
                    None
                });
                self.page.add(Some(Row::QueueTotals(totals)));
                read
            }
            List::ExportedQueues(last) => {
                self.each_queue(&place, |queue| is_exported(&queue, *last).then_some(Row::Queue(queue)))
            }
            List::FederatedQueues => {
                self.each_queue(&place, |queue| FederatedQueue::of(machine, queue).map(Row::FederatedQueue))
            }
            List::Exchanges => self.exchanges(&place),
            List::Exchange(name) => self.only(machine.exchange(vhost, name).map(Row::Exchange)),
            List::ExchangeCount => self.only(Some(Row::Number(machine.exchange_count(vhost)))),
            List::Bindings => {
                if place.number == 0 {
                    self.each_queue(&place, |queue| Some(default_binding(vhost, &queue.spec.name)))?;
                }
                self.bindings(machine.bindings_in(vhost, place.number), |_| true)
            }
            List::DeclaredBindings => self.bindings(machine.bindings_in(vhost, place.number), |_| true),
            List::BindingsFrom(source) if source.is_empty() => {
                self.each_queue(&place, |queue| Some(default_binding(vhost, &queue.spec.name)))
            }
            List::BindingsFrom(source) => self.bindings(machine.bindings_from(vhost, source, place.number), |_| true),
            List::BindingsTo(target) => {
                if let (Target::Queue(name), 0) = (target, place.number) {
                    self.page.add(machine.queue(vhost, name).map(|_| default_binding(vhost, name)));
                }
                self.bindings(machine.bindings_to(vhost, target, place.number), |_| true)
            }
            List::ExportedBindings(last) => {
                let old = machine.bindings_in(vhost, place.number).take_while(|(number, _)| number <= last);
                self.bindings(old, |spec| match &spec.target {
                    Target::Queue(name) => machine.queue(vhost, name).is_some_and(|queue| is_exported(&queue, *last)),
                    Target::Exchange(_) => true,
                })
            }
            List::Policies => self.policies(PolicyKind::Tenant, &place),
            List::OperatorPolicies => self.policies(PolicyKind::Operator, &place),
            List::Consumers => self.consumers(place),
            List::ConsumersOf(queue) => {
                self.some_consumers(place.consumers_left.unwrap_or_else(|| machine.consumers_of(vhost, queue)))
            }
            List::PublishersTo(queue) => {
                for publisher in machine.publishers_to(vhost, queue) {
                    self.page.add(Some(Row::Publisher(publisher)));
                }
                ControlFlow::Continue(())
            }
            List::QueuesOf(connection) => self.queues_of(*connection, &place),
            List::ConsumersOn(channel) => self.consumers_on(*channel, place.consumer),
            List::ConsumersOfConnection(connection) => self.consumers_of_connection(*connection, &place),
            List::AllConsumers => {
                let rows = machine.consumers(place.consumer).map(|(key, view)| (key, view.map(Row::Consumer)));
                self.page.fill(rows).map_break(|key| Place { consumer: Some(key), ..Place::default() })
            }
            List::Connections => {
                let rows = machine.connections(place.connection).map(|(id, view)| (id, view.map(Row::Connection)));
                self.page.fill(rows).map_break(|id| Place { connection: Some(id), ..Place::default() })
            }
            List::Channels => self.channels(&place),
            List::ChannelsOf(connection) => self.channels_of(*connection, place.channel),
            List::Traffic => self.only(Some(Row::Traffic(*machine.traffic()))),
            List::LastNumber => self.only(Some(Row::Number(machine.last_number()))),
        }
    }

    fn only(&mut self, row: Option<Row>) -> Read {
        self.page.add(row);
        ControlFlow::Continue(())
    }

    fn each_queue(&mut self, place: &Place, mut row: impl FnMut(QueueView) -> Option<Row>) -> Read {
        let queues = self.machine.queues_in(&self.vhost, place.last_name());
        self.page.fill(queues.map(|queue| (queue.spec.name.clone(), row(queue)))).map_break(Place::after_name)
    }

    /// The place has no name at the start, because the empty one is that of the default exchange, which comes first.
    fn exchanges(&mut self, place: &Place) -> Read {
        let (machine, vhost) = (self.machine, &self.vhost);
        let default = place.name.is_none().then(ExchangeName::default);
        let names =
            default.into_iter().chain(machine.exchanges_in(vhost, place.last_name()).map(|spec| spec.name.clone()));
        let rows = names.map(|name| (name.clone(), machine.exchange(vhost, &name).map(Row::Exchange)));
        self.page.fill(rows).map_break(Place::after_name)
    }

    fn bindings(
        &mut self,
        specs: impl Iterator<Item = (u64, BindingSpec)>,
        is_wanted: impl Fn(&BindingSpec) -> bool,
    ) -> Read {
        let vhost = &self.vhost;
        let row = |(number, spec)| {
            (number, is_wanted(&spec).then(|| Row::Binding(BindingView { vhost: vhost.clone(), spec, number })))
        };
        self.page.fill(specs.map(row)).map_break(Place::after_number)
    }

    fn policies(&mut self, kind: PolicyKind, place: &Place) -> Read {
        let rows = self.machine.policies_in(kind, &self.vhost, place.last_name()).map(|(name, policy)| {
            let view = PolicyView { vhost: self.vhost.clone(), name: name.clone(), policy: policy.clone() };
            (name.clone(), Some(Row::Policy(view)))
        });
        self.page.fill(rows).map_break(Place::after_name)
    }

    fn some_consumers(&mut self, keys: Vec<ConsumerKey>) -> Read {
        let mut left = keys.into_iter();
        while !self.page.is_full() {
            let Some(key) = left.next() else { return ControlFlow::Continue(()) };
            self.page.add(self.machine.consumer(key).map(Row::Consumer));
        }
        ControlFlow::Break(Place { consumers_left: Some(left.collect()), ..Place::default() })
    }

    fn consumers(&mut self, mut place: Place) -> Read {
        let (machine, vhost) = (self.machine, self.vhost.clone());
        let left = place.consumers_left.take().unwrap_or_default();
        self.some_consumers(left).map_break(|next| Place { name: place.name.clone(), ..next })?;
        for queue in machine.queues_in(&vhost, place.last_name()) {
            self.page.add(None);
            let name = &queue.spec.name;
            self.some_consumers(machine.consumers_of(&vhost, name))
                .map_break(|next| Place { name: Some(name.clone().into()), ..next })?;
        }
        ControlFlow::Continue(())
    }

    fn consumers_on(&mut self, channel: ChannelKey, after: Option<ConsumerKey>) -> Read {
        let rows = self.machine.consumers_on(channel, after).map(|(key, view)| (key, view.map(Row::Consumer)));
        self.page.fill(rows).map_break(|key| Place { channel: Some(channel), consumer: Some(key), ..Place::default() })
    }

    /// The place has a consumer only if its channel may have more.
    fn consumers_of_connection(&mut self, id: ConnectionId, place: &Place) -> Read {
        if let (Some(channel), after @ Some(_)) = (place.channel, place.consumer) {
            self.consumers_on(channel, after)?;
        }
        for (channel, _) in self.machine.channels_of(id, place.channel) {
            self.page.add(None);
            self.consumers_on(channel, None)?;
            if self.page.is_full() {
                return ControlFlow::Break(Place { channel: Some(channel), ..Place::default() });
            }
        }
        ControlFlow::Continue(())
    }

    /// Only the queues know who publishes to them, so it goes through all of the virtual host's.
    fn queues_of(&mut self, id: ConnectionId, place: &Place) -> Read {
        for (name, consumers, found) in self.machine.queue_uses(&self.vhost, id, place.last_name()) {
            self.page.add(found.map(Row::QueueUse));
            for _ in 0..consumers / CONSUMERS_PER_OBJECT {
                self.page.add(None);
            }
            if self.page.is_full() {
                return ControlFlow::Break(Place::after_name(name));
            }
        }
        ControlFlow::Continue(())
    }

    fn channels_of(&mut self, id: ConnectionId, after: Option<ChannelKey>) -> Read {
        let rows = self.machine.channels_of(id, after).map(|(key, view)| (key, view.map(Row::Channel)));
        self.page.fill(rows).map_break(|key| Place { connection: Some(id), channel: Some(key), ..Place::default() })
    }

    /// The place has a channel only if its connection may have more.
    fn channels(&mut self, place: &Place) -> Read {
        if let (Some(id), after @ Some(_)) = (place.connection, place.channel) {
            self.channels_of(id, after)?;
        }
        for (id, connection) in self.machine.connections(place.connection) {
            self.page.add(None);
            if connection.is_some() {
                self.channels_of(id, None)?;
            }
            if self.page.is_full() {
                return ControlFlow::Break(Place { connection: Some(id), ..Place::default() });
            }
        }
        ControlFlow::Continue(())
    }
}
