//! `warren history`.

use anyhow::Result;
use clap::Args;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::get_history_request::Subject;
use warren_client::proto::{GetHistoryRequest, GetOverviewRequest, Sample};

use super::durations;
use super::output::{Report, joined, notice, time};
use super::remote::diagnostics;
use super::traffic::rate;

/// How many rows there are without `--every`, at most.
const ROWS: u32 = 20;
/// How often a node takes a sample.
const SAMPLE_S: u32 = 5;

#[derive(Args)]
pub struct History {
    /// Of this queue.
    #[arg(long, group = "subject")]
    queue: Option<String>,
    /// Of this exchange.
    #[arg(long, group = "subject")]
    exchange: Option<String>,
    /// Of this connection.
    #[arg(long, group = "subject", value_name = "NAME")]
    connection: Option<String>,
    /// How far back to go. A bare number is seconds.
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = durations::whole_seconds)]
    since: u32,
    /// The time between rows. The default gives about 20.
    #[arg(long, value_name = "DURATION", value_parser = durations::whole_seconds)]
    every: Option<u32>,
}

/// The depths at the end of an interval, and the rates within it.
fn row(before: &Sample, after: &Sample, subject: Option<&Subject>) -> Json {
    let [start_s, end_s] = [before, after].map(|sample| sample.time.unwrap_or_default().seconds);
    let seconds = (end_s - start_s).max(1) as f64;
    let rate_of = |total: fn(&Sample) -> u64| rate(total(after).saturating_sub(total(before)) as f64 / seconds);
    if let Some(Subject::Exchange(_)) = subject {
        return json!({
            "time": time(after.time), "publish_in_rate": rate_of(|sample| sample.published),
            "publish_out_rate": rate_of(|sample| sample.delivered), "unroutable_rate": rate_of(|sample| sample.unroutable),
        });
    }
    let depths = match subject {
        Some(Subject::Connection(_)) => Json::Null,
        _ => json!({ "ready": after.ready, "unacked": after.unacked, "delayed": after.delayed }),
    };
    let rates = json!({
        "publish_rate": rate_of(|sample| sample.published), "deliver_rate": rate_of(|sample| sample.delivered),
        "redeliver_rate": rate_of(|sample| sample.redelivered), "ack_rate": rate_of(|sample| sample.acked),
    });
    joined([json!({ "time": time(after.time) }), depths, rates])
}

impl History {
    /// With no subject it is about the virtual host if `is_vhost_named`, and otherwise about all of them.
    pub async fn run(self, client: &Client, is_vhost_named: bool) -> Result<Report> {
        let subject = (self.queue.map(Subject::Queue))
            .or(self.exchange.map(Subject::Exchange))
            .or(self.connection.map(Subject::Connection))
            .or((!is_vhost_named).then_some(Subject::Overview(GetOverviewRequest {})));
        let every = self.every.unwrap_or(self.since.div_ceil(ROWS).next_multiple_of(SAMPLE_S));
        let [age, interval] =
            [self.since, every].map(|seconds| Some(prost_types::Duration { seconds: seconds.into(), nanos: 0 }));
        let request =
            GetHistoryRequest { vhost: client.vhost().into(), subject: subject.clone(), channel: None, age, interval };
        let newest_first = diagnostics!(client, get_history, request).samples;
        if newest_first.len() < 2 {
            notice("the history does not go back far enough for a row: try a shorter --since or --every");
        }
        Ok(Report::Rows(newest_first.windows(2).rev().map(|pair| row(&pair[1], &pair[0], subject.as_ref())).collect()))
    }
}
