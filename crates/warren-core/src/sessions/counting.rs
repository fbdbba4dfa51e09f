//! Counting the publishes and acks of channels and connections.
//!
//! Those come in runs from one channel. So a run is counted apart, and the records are looked up once, at its end.

use std::sync::Arc;

use warren_ids::ConnectionId;

use super::Sessions;
use super::connection::Connection;
use crate::command::{ChannelMode, Protocol};
use crate::context::Context;
use crate::effect::Outcome;
use crate::ids::ChannelId;
use crate::queues::{Publisher, PublisherOrigin};
use crate::traffic::Flow;

/// What one channel has done in this entry, and has yet to be counted in its records.
pub(super) struct Run {
    channel: ChannelId,
    connection: ConnectionId,
    now_ms: u64,
    published: u32,
    refused: u32,
    returned: u32,
    dropped: u32,
    acked: u32,
}

impl Connection {
    fn publisher_origin(&self) -> &Arc<PublisherOrigin> {
        self.origin.get_or_init(|| {
            Arc::new(PublisherOrigin {
                user: self.user.clone(),
                by_token: self.by_token,
                host: self.client.as_ref().map(|client| client.ends.peer.ip().to_canonical().to_string().into()),
                client_name: self.client.as_ref().and_then(|client| client.client_name()),
            })
        })
    }

    /// gRPC and HTTP answer every publish. A connection that has not said who it is comes from one of them.
    fn confirms_all(&self) -> bool {
        self.client.as_ref().is_none_or(|client| client.protocol == Protocol::Grpc)
    }
}

impl Sessions {
    /// How the connection shows among a queue's publishers. A single call counts with all others of its user.
    #[inline]
    pub(crate) fn publisher(&mut self, cx: &Context, id: ConnectionId) -> Option<&Publisher> {
        if !cx.behaviour().counts_by_client() {
            return None;
        }
        if self.last_publisher.as_ref().is_none_or(|(last, _)| *last != id) {
            let connection = self.connections.get(id)?;
            let origin = connection.publisher_origin().clone();
            self.last_publisher =
                Some((id, Publisher { connection: connection.client.is_some().then_some(id), origin }));
        }
        self.last_publisher.as_ref().map(|(_, publisher)| publisher)
    }

    #[inline]
    pub(crate) fn count_publish(&mut self, cx: &Context, channel: ChannelId, outcome: Outcome, mandatory: bool) {
        let Some(run) = self.run_on(cx, channel) else { return };
        run.published += 1;
        match outcome {
            Outcome::Refused => run.refused += 1,
            Outcome::Unroutable if mandatory => run.returned += 1,
            Outcome::Unroutable => run.dropped += 1,
            _ => {}
        }
    }

    #[inline]
    pub(super) fn count_ack(&mut self, cx: &Context, channel: ChannelId) {
        if let Some(run) = self.run_on(cx, channel) {
            run.acked += 1;
        }
    }

    #[inline]
    fn run_on(&mut self, cx: &Context, channel: ChannelId) -> Option<&mut Run> {
        if self.run.as_ref().is_none_or(|run| run.channel != channel) {
            self.end_run();
            let connection = self.channels.get(channel).filter(|_| cx.behaviour().counts_by_client())?.connection;
            let now_ms = cx.now_ms;
            self.run =
                Some(Run { channel, connection, now_ms, published: 0, refused: 0, returned: 0, dropped: 0, acked: 0 });
        }
        self.run.as_mut()
    }

    /// Brings the records up to date. To be called at the end of each entry, and before a channel changes its mode.
    pub(crate) fn end_run(&mut self) {
        let Some(run) = self.run.take() else { return };
        let Some(connection) = self.connections.get_mut(run.connection) else { return };
        let flows = [(Flow::Published, run.published), (Flow::Acked, run.acked)];
        for (flow, count) in flows {
            connection.traffic.count_many(flow, count, run.now_ms);
        }
        let Some(channel) = self.channels.get_mut(run.channel) else { return };
        for (flow, count) in flows {
            channel.traffic.count_many(flow, count, run.now_ms);
        }
        let confirms = channel.mode == ChannelMode::Confirm || connection.confirms_all();
        let outcomes = [
            (&mut channel.stats.confirm, if confirms { run.published - run.refused } else { 0 }),
            (&mut channel.stats.return_unroutable, run.returned),
            (&mut channel.stats.drop_unroutable, run.dropped),
        ];
        for (counted, count) in outcomes {
            if count > 0 {
                counted.add(count.into(), run.now_ms);
            }
        }
    }
}
