//! What one frame of `warren top` shows.

use std::time::SystemTime;

use anyhow::{Error, Result};
use futures::{StreamExt, stream};
use serde_json::{Value as Json, json};
use warren_client::proto::{
    Connection, Consumer, Diagnosis, GetOverviewRequest, ListConnectionsRequest, ListConsumersRequest, Overview, Queue,
};
use warren_client::{Client, Code};

use crate::cli::clients::{self, connection_json, consumer_json};
use crate::cli::doctor::{diagnose, diagnosis_json};
use crate::cli::output::joined;
use crate::cli::queues::queues_in;
use crate::cli::remote::diagnostics;
use crate::cli::traffic::{activity, counts_and_rates};
use crate::cli::vhosts::all_vhosts;

/// The virtual hosts whose queues are read at one time.
const READS_AT_ONCE: usize = 4;

/// The cluster at about one moment. Each part may fail alone: without a majority there are still findings.
pub struct Snapshot {
    pub at: SystemTime,
    pub overview: Result<Overview>,
    pub diagnosis: Result<Diagnosis>,
    /// The busiest first, and then the longest.
    pub queues: Result<Vec<Queue>>,
    pub connections: Result<Vec<Connection>>,
    pub consumers: Result<Vec<Consumer>>,
}

/// Whether the user may not look, or what was to be looked at has just been deleted.
fn is_out_of_sight(error: &Error) -> bool {
    let code = error.downcast_ref::<warren_client::Error>().map(warren_client::Error::code);
    matches!(code, Some(Code::PermissionDenied | Code::NotFound))
}

async fn queues_everywhere(client: &Client) -> Result<Vec<Queue>> {
    let vhosts = match all_vhosts(client).await {
        // A user without a tag cannot list them.
        Err(error) if is_out_of_sight(&error) => vec![client.vhost().to_owned()],
        listed => listed?.into_iter().map(|vhost| vhost.name).collect(),
    };
    let mut lists = stream::iter(vhosts).map(|vhost| queues_in(client, vhost, true)).buffered(READS_AT_ONCE);
    let mut queues = Vec::new();
    while let Some(list) = lists.next().await {
        match list {
            Err(error) if is_out_of_sight(&error) => {}
            list => queues.extend(list?),
        }
    }
    Ok(queues)
}

async fn busiest_queues(client: &Client, all_vhosts: bool) -> Result<Vec<Queue>> {
    let mut queues = if all_vhosts {
        queues_everywhere(client).await?
    } else {
        queues_in(client, client.vhost().into(), true).await?
    };
    queues.sort_by(|one, other| {
        // In whole messages, so that the trace of an old rate does not put an empty queue before a long one.
        let by_rate = activity(other.traffic).round().total_cmp(&activity(one.traffic).round());
        by_rate.then((other.ready + other.unacked).cmp(&(one.ready + one.unacked)))
    });
    Ok(queues)
}

fn overview_json(overview: &Overview) -> Json {
    let Overview { cluster_name, queues, connections, consumers, ready, unacked, delayed, .. } = overview;
    let totals = json!({
        "cluster": cluster_name, "queues": queues, "connections": connections, "consumers": consumers, "ready": ready,
        "unacked": unacked, "delayed": delayed,
    });
    joined([totals, counts_and_rates(overview.traffic)])
}

fn queue_json(queue: &Queue) -> Json {
    let Queue { vhost, name, ready, unacked, delayed, consumers, paused, .. } = queue;
    let depths = json!({
        "vhost": vhost, "name": name, "ready": ready, "unacked": unacked, "delayed": delayed, "consumers": consumers,
        "paused": paused,
    });
    joined([depths, counts_and_rates(queue.traffic)])
}

fn first_rows<T>(list: &Result<Vec<T>>, rows: usize, row: fn(&T) -> Json) -> Option<Json> {
    Some(list.as_ref().ok()?.iter().take(rows).map(row).collect())
}

impl Snapshot {
    pub async fn take(client: &Client, all_vhosts: bool) -> Self {
        let vhost = || client.vhost().to_owned();
        let (overview, diagnosis, queues, connections, consumers) = tokio::join!(
            async { anyhow::Ok(diagnostics!(client, get_overview, GetOverviewRequest {})) },
            diagnose(client, all_vhosts),
            busiest_queues(client, all_vhosts),
            clients::connections(client, ListConnectionsRequest { vhost: vhost(), all_vhosts, ..Default::default() }),
            clients::consumers(client, ListConsumersRequest { vhost: vhost(), all_vhosts, ..Default::default() }),
        );
        Self { at: SystemTime::now(), overview, diagnosis, queues, connections, consumers }
    }

    /// Fails if it has neither findings nor queues to show.
    pub fn unless_blank(self) -> Result<Self> {
        match self {
            Self { diagnosis: Err(error), queues: Err(_), .. } => Err(error),
            some => Ok(some),
        }
    }

    /// Why the first part that is missing is so.
    pub fn into_error(self) -> Option<Error> {
        let Self { overview, diagnosis, queues, connections, consumers, .. } = self;
        [overview.err(), diagnosis.err(), queues.err(), connections.err(), consumers.err()].into_iter().flatten().next()
    }

    /// A part that has failed is null.
    pub fn json(&self, rows: usize) -> Json {
        json!({
            "totals": self.overview.as_ref().ok().map(overview_json),
            "doctor": self.diagnosis.as_ref().ok().map(diagnosis_json),
            "queues": first_rows(&self.queues, rows, queue_json),
            "connections": first_rows(&self.connections, rows, connection_json),
            "consumers": first_rows(&self.consumers, rows, consumer_json),
        })
    }
}
