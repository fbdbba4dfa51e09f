//! The overview, histories and the doctor's findings, to and from the broker's types.

use tonic::Status;
use warren_broker::history::{self, Counts, HistoryRange};
use warren_broker::{admin, doctor};
use warren_proto::{Diagnosis, Finding, GetHistoryRequest, History, Overview, Sample};

use crate::caller::status;
use crate::convert::{invalid, time_to};
use crate::traffic::totals_to;

const DEFAULT_AGE_S: u64 = 600;

pub fn overview_to(overview: admin::Overview) -> Overview {
    Overview {
        cluster_name: overview.cluster_name.map(String::from).unwrap_or_default(),
        queues: overview.queues.queues,
        exchanges: overview.exchanges,
        connections: overview.connections as u64,
        channels: overview.channels as u64,
        consumers: overview.queues.consumers,
        ready: overview.queues.ready,
        unacked: overview.queues.unacked,
        delayed: overview.queues.delayed,
        traffic: Some(totals_to(&overview.traffic)),
    }
}

fn whole_seconds(field: &str, given: Option<prost_types::Duration>) -> Result<Option<u64>, Status> {
    match given {
        None => Ok(None),
        Some(prost_types::Duration { seconds: seconds @ 1.., nanos: 0 }) => Ok(Some(seconds as u64)),
        Some(_) => Err(invalid(field, "must be whole seconds, and at least one")),
    }
}

pub fn range_from(request: &GetHistoryRequest) -> Result<HistoryRange, Status> {
    let age_s = whole_seconds("age", request.age)?.unwrap_or(DEFAULT_AGE_S);
    let finest_s = history::INTERVAL.as_secs().max(age_s.div_ceil(history::MOST_STEPS));
    HistoryRange::new(age_s, whole_seconds("interval", request.interval)?.unwrap_or(finest_s)).map_err(status)
}

fn sample_to(sample: history::Sample) -> Sample {
    let Counts { ready, unacked, delayed, published, delivered, redelivered, acked, deduplicated, unroutable } =
        sample.counts;
    let time = Some(time_to(sample.at_ms));
    Sample { time, ready, unacked, delayed, published, delivered, redelivered, acked, deduplicated, unroutable }
}

pub fn history_to(history: history::History) -> History {
    History { samples: history.samples.into_iter().map(sample_to).collect() }
}

fn finding_to(finding: doctor::Finding) -> Finding {
    let subject = finding.subject;
    Finding {
        kind: finding.kind.as_str().into(),
        severity: finding.severity.as_str().into(),
        summary: finding.summary,
        advice: finding.advice,
        vhost: subject.vhost.map(|name| name.to_string()),
        queue: subject.queue.map(|name| name.to_string()),
        exchange: subject.exchange.map(|name| name.to_string()),
        connection: subject.connection,
        client_name: subject.client_name.map(String::from),
        user: subject.user.map(|name| name.to_string()),
        consumer_tag: subject.consumer_tag.map(String::from),
        message_id: subject.message.map(|id| id.0),
        node: subject.node.map(|node| node.0),
        group: subject.group.map(|group| group.0),
    }
}

pub fn diagnosis_to(diagnosis: doctor::Diagnosis) -> Diagnosis {
    Diagnosis {
        findings: diagnosis.findings.into_iter().map(finding_to).collect(),
        left_out: diagnosis.left_out.into_iter().map(|(kind, count)| (kind.as_str().into(), count)).collect(),
        unexamined_groups: diagnosis.unexamined.into_iter().map(|group| group.0).collect(),
    }
}
