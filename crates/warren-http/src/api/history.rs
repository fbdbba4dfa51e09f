//! RabbitMQ's sampled history: with a range in the query, the `_details` of depths and counts have samples.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_broker::admin::{Admin, Overview, Rows, VhostView};
use warren_broker::history::{Counts, History, HistoryRange, Sample};
use warren_core::Error;
use warren_core::view::{ChannelView, ConnectionView, ExchangeView, QueueView};

use super::answer::Failure;
use super::call::Call;
use super::list::Show;
use super::stats::{self, details_name, to_tenths};

/// A list reads about this many samples of each range at a time, and holds them until its client has taken them.
const BATCH_SAMPLES: usize = 10_000;
const BATCH_ROWS: usize = 500;

type Depth = (&'static str, fn(&Counts) -> u64);

const DEPTHS: [Depth; 4] = [
    ("messages", |counts| counts.ready + counts.unacked),
    ("messages_ready", |counts| counts.ready),
    ("messages_unacknowledged", |counts| counts.unacked),
    ("messages_delayed", |counts| counts.delayed),
];

type Histories<'a> = BoxFuture<'a, Result<Vec<History>, Error>>;

/// An object that the nodes keep samples of.
pub trait HasHistory: Sized + Send + Sync + 'static {
    /// One for each object, in their order.
    fn histories<'a>(admin: &'a Admin, objects: &'a [Self], range: HistoryRange) -> Histories<'a>;
}

impl HasHistory for Overview {
    fn histories<'a>(admin: &'a Admin, objects: &'a [Self], range: HistoryRange) -> Histories<'a> {
        async move { Ok(vec![admin.overview_history(range).await?; objects.len()]) }.boxed()
    }
}

impl HasHistory for VhostView {
    fn histories<'a>(admin: &'a Admin, objects: &'a [Self], range: HistoryRange) -> Histories<'a> {
        let names = Vec::from_iter(objects.iter().map(|vhost| vhost.spec.name.clone()));
        async move { admin.vhost_histories(&names, range).await }.boxed()
    }
}

impl HasHistory for QueueView {
    fn histories<'a>(admin: &'a Admin, objects: &'a [Self], range: HistoryRange) -> Histories<'a> {
        let names = Vec::from_iter(objects.iter().map(|queue| (queue.vhost.clone(), queue.spec.name.clone())));
        async move { admin.queue_histories(&names, range).await }.boxed()
    }
}

impl HasHistory for ExchangeView {
    fn histories<'a>(admin: &'a Admin, objects: &'a [Self], range: HistoryRange) -> Histories<'a> {
        let names = Vec::from_iter(objects.iter().map(|one| (one.vhost.clone(), one.spec.name.clone())));
        async move { admin.exchange_histories(&names, range).await }.boxed()
    }
}

impl HasHistory for ConnectionView {
    fn histories<'a>(admin: &'a Admin, objects: &'a [Self], range: HistoryRange) -> Histories<'a> {
        admin.connection_histories(objects, range).boxed()
    }
}

impl HasHistory for ChannelView {
    fn histories<'a>(admin: &'a Admin, objects: &'a [Self], range: HistoryRange) -> Histories<'a> {
        admin.channel_histories(objects, range).boxed()
    }
}

/// Reads the ranges that one request asks for. It has at least one.
#[derive(Clone)]
pub struct Sampler {
    admin: Admin,
    lengths: Option<HistoryRange>,
    rates: Option<HistoryRange>,
}

/// One object's history in each range that was asked for.
struct Samples {
    lengths: Option<History>,
    rates: Option<History>,
}

/// As in RabbitMQ, half of a range is none.
fn range_of(prefix: &str, age: Option<String>, incr: Option<String>) -> Result<Option<HistoryRange>, Failure> {
    let seconds = |part: &str, text: String| {
        let refusal = |_| Failure::bad_request(format!("{prefix}_{part}: must be a whole number of seconds, from 1"));
        text.parse::<u64>().map_err(refusal)
    };
    let age = age.map(|text| seconds("age", text)).transpose()?;
    let incr = incr.map(|text| seconds("incr", text)).transpose()?;
    let range = age.zip(incr).map(|(age, incr)| HistoryRange::new(age, incr)).transpose();
    range.map_err(|error| Failure::bad_request(format!("{prefix}_age and {prefix}_incr: {error}")))
}

impl Call {
    /// `None` if the query asks for no samples.
    pub fn sampler(&self) -> Result<Option<Sampler>, Failure> {
        #[derive(Deserialize)]
        struct Asked {
            lengths_age: Option<String>,
            lengths_incr: Option<String>,
            msg_rates_age: Option<String>,
            msg_rates_incr: Option<String>,
        }
        let asked: Asked = self.query()?;
        let lengths = range_of("lengths", asked.lengths_age, asked.lengths_incr)?;
        let rates = range_of("msg_rates", asked.msg_rates_age, asked.msg_rates_incr)?;
        Ok(lengths.or(rates).map(|_| Sampler { admin: self.admin.clone(), lengths, rates }))
    }

    /// Adds to `item`, which shows the object, the samples that the query asks for.
    pub async fn sampled<R: HasHistory>(&self, object: &R, mut item: Value) -> Result<Value, Failure> {
        if let Some(sampler) = self.sampler()?
            && let Some(samples) = sampler.read(std::slice::from_ref(object)).await?.pop()
        {
            samples.add_to(&mut item);
        }
        Ok(item)
    }
}

impl Sampler {
    /// Shows each row with its samples.
    pub fn items<R: HasHistory>(self, rows: Rows<R>, show: Show<R>) -> Rows<Value> {
        let longest = self.lengths.into_iter().chain(self.rates).map(HistoryRange::samples).max().unwrap_or(1);
        let batches = rows.try_chunks((BATCH_SAMPLES / longest).clamp(1, BATCH_ROWS)).map_err(|error| error.1);
        batches.and_then(move |batch| self.clone().batch_items(batch, Arc::clone(&show))).try_flatten().boxed()
    }

    async fn batch_items<R: HasHistory>(self, rows: Vec<R>, show: Show<R>) -> Result<Rows<Value>, Error> {
        let samples = self.read(&rows).await?;
        let items = rows.into_iter().zip(samples).map(move |(row, samples)| {
            let mut item = show(&row);
            samples.add_to(&mut item);
            Ok(item)
        });
        Ok(stream::iter(items).boxed())
    }

    async fn read<R: HasHistory>(&self, objects: &[R]) -> Result<Vec<Samples>, Error> {
        let lengths = self.read_range(objects, self.lengths).await?;
        let rates = match self.rates == self.lengths {
            true => lengths.clone(),
            false => self.read_range(objects, self.rates).await?,
        };
        Ok(lengths.into_iter().zip(rates).map(|(lengths, rates)| Samples { lengths, rates }).collect())
    }

    async fn read_range<R: HasHistory>(
        &self,
        objects: &[R],
        range: Option<HistoryRange>,
    ) -> Result<Vec<Option<History>>, Error> {
        let Some(range) = range else { return Ok(vec![None; objects.len()]) };
        Ok(R::histories(&self.admin, objects, range).await?.into_iter().map(Some).collect())
    }
}

impl Samples {
    fn add_to(&self, item: &mut Value) {
        if let Some(history) = &self.lengths {
            let depths = if item.get("queue_totals").is_some() { &mut item["queue_totals"] } else { &mut *item };
            for (name, depth) in DEPTHS {
                add_details(depths, name, history, depth);
            }
        }
        if let Some(history) = &self.rates {
            let counted = &mut item["message_stats"];
            // Only the history counts the traffic of a virtual host.
            if counted.is_null() {
                let newest = history.samples.first().map(|sample| sample.counts).unwrap_or_default();
                *counted = stats::OF_QUEUES.iter().map(|&(name, flow)| (name, newest.total(flow))).collect();
            }
            for &(name, flow) in stats::OF_QUEUES.iter().chain(stats::OF_EXCHANGES) {
                add_details(counted, name, history, |counts| counts.total(flow));
            }
            add_details(counted, "unroutable", history, |counts| counts.unroutable);
        }
    }
}

/// Adds the samples of one figure, if the object shows it. One that has no rate yet gets that of its last step.
fn add_details(object: &mut Value, name: &str, history: &History, figure: impl Fn(&Counts) -> u64) {
    if object.get(name).is_none() {
        return;
    }
    let details = &mut object[details_name(name)];
    if details.is_null() {
        let last_step = History { samples: history.samples.iter().take(2).copied().collect() };
        details["rate"] = to_tenths(last_step.average_rate(&figure).unwrap_or(0.0)).into();
    }
    let sample_json = |sample: &Sample| json!({ "sample": figure(&sample.counts), "timestamp": sample.at_ms });
    details["samples"] = history.samples.iter().map(sample_json).collect();
    if let Some((average, rate)) = history.average(&figure).zip(history.average_rate(&figure)) {
        details["avg_rate"] = rate.into();
        details["avg"] = average.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sample every 5 s, with this many ready and as many published. The newest is first.
    fn history(figures: &[u64]) -> Option<History> {
        let sample = |(step, &ready): (usize, &u64)| Sample {
            at_ms: 100_000 - 5000 * step as u64,
            counts: Counts { ready, published: ready, ..Counts::default() },
        };
        Some(History { samples: figures.iter().enumerate().map(sample).collect() })
    }

    #[test]
    fn a_depth_gets_its_samples_their_averages_and_the_rate_of_the_last_step() {
        let mut item = json!({ "queue_totals": { "messages": 41 } });
        Samples { lengths: history(&[40, 10, 10]), rates: None }.add_to(&mut item);
        let samples = json!([
            { "sample": 40, "timestamp": 100_000 },
            { "sample": 10, "timestamp": 95_000 },
            { "sample": 10, "timestamp": 90_000 },
        ]);
        let details = json!({ "rate": 6.0, "samples": samples, "avg_rate": 3.0, "avg": 20.0 });
        assert_eq!(item, json!({ "queue_totals": { "messages": 41, "messages_details": details } }));
    }

    #[test]
    fn a_count_keeps_its_current_rate_and_one_sample_has_no_averages() {
        let mut item = json!({ "message_stats": { "publish": 9, "publish_details": { "rate": 1.5 } } });
        Samples { lengths: None, rates: history(&[7]) }.add_to(&mut item);
        let details = json!({ "rate": 1.5, "samples": [{ "sample": 7, "timestamp": 100_000 }] });
        assert_eq!(item, json!({ "message_stats": { "publish": 9, "publish_details": details } }));
    }
}
