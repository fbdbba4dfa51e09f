//! The series of single exchanges. As with queues, only their group's leader reports them.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use warren_core::ExchangeName;
use warren_core::view::ExchangeView;

use super::detailed_name;
use super::rows::RowWriter;
use crate::reads::{Page, VhostWalk};
use crate::replica::LocalReplica;

type Reading = fn(&ExchangeView) -> u64;

/// Each with its name and its help.
const COUNTERS: [(&str, &str, Reading); 3] = [
    ("rabbitmq_exchange_messages_published_total", "Messages published to the exchange", |exchange| {
        exchange.traffic[ExchangeView::PUBLISH_IN]
    }),
    ("rabbitmq_exchange_messages_unroutable_returned_total", "Unroutable messages returned", |exchange| {
        exchange.unroutable.returned.total()
    }),
    ("rabbitmq_exchange_messages_unroutable_dropped_total", "Unroutable messages dropped", |exchange| {
        exchange.unroutable.dropped.total()
    }),
];

/// One name with a series for each exchange.
pub(super) enum ExchangeSeries {
    Names(RowWriter),
    /// It leaves out those that have had no publish, as most of every virtual host's built-in exchanges.
    Counter(RowWriter, Reading),
}

impl ExchangeSeries {
    /// Those of `/metrics/per-object`.
    pub fn all() -> Vec<Self> {
        COUNTERS.map(|(name, help, read)| Self::Counter(RowWriter::counter(name, help), read)).into()
    }

    /// Those of `/metrics/detailed` that are in one of RabbitMQ's families.
    pub fn detailed(families: &[String]) -> Vec<Self> {
        let names =
            ("exchange_names", Self::Names(RowWriter::gauge("rabbitmq_cluster_exchange_name", "An exchange's type")));
        let counters = COUNTERS.map(|(name, help, read)| {
            ("exchange_metrics", Self::Counter(RowWriter::counter(detailed_name(name), help), read))
        });
        let wanted = [names].into_iter().chain(counters).filter(|(own, _)| families.iter().any(|family| family == own));
        wanted.map(|(_, series)| series).collect()
    }

    /// The text, a page at a time.
    pub fn text(mut self, replicas: Vec<Arc<LocalReplica>>, vhosts: VhostWalk) -> BoxStream<'static, String> {
        let pages = stream::iter(replicas).flat_map(move |replica| {
            replica.pages_in(vhosts.clone(), |machine, vhost, after: Option<ExchangeName>, page: &mut Page<_>| {
                // The default exchange comes first, and no name is before its empty one.
                let default = after.is_none().then(ExchangeName::default);
                let after = after.unwrap_or_default();
                let names =
                    default.into_iter().chain(machine.exchanges_in(vhost, &after).map(|spec| spec.name.clone()));
                page.fill(names.map(|name| (Some(name.clone()), machine.exchange(vhost, &name))))
            })
        });
        pages.map(move |exchanges| self.write(&exchanges)).boxed()
    }

    fn write(&mut self, exchanges: &[ExchangeView]) -> String {
        let mut text = String::new();
        for view @ ExchangeView { vhost, spec, traffic, .. } in exchanges {
            let (exchange, vhost) = (("exchange", spec.name.as_str()), ("vhost", vhost.as_str()));
            match (&mut *self, traffic[ExchangeView::PUBLISH_IN]) {
                (Self::Names(rows), _) => {
                    rows.write(&mut text, &[exchange, ("type", &spec.kind.to_string()), vhost], 1.0)
                }
                (Self::Counter(..), 0) => {}
                (Self::Counter(rows, read), _) => rows.write(&mut text, &[exchange, vhost], read(view) as f64),
            }
        }
        text
    }
}
