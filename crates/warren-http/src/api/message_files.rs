//! Exporting a queue's messages as a file, and loading such a file into a queue.

use std::io;
use std::num::NonZeroU64;

use axum::body::Body;
use axum::routing::{get, post};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use warren_broker::admin::{BrowseOptions, LoadReport};

use super::Routes;
use super::answer::{Answer, Failure, shown};
use super::browsing::options_in_query;
use super::call::Call;
use super::held_buffer::HeldBuffer;
use super::input::receive;
use crate::streamed::{self, Text};

pub fn routes() -> Routes {
    Routes::new().route("/queues/{vhost}/{name}/export", get(export)).route("/queues/{vhost}/{name}/load", post(load))
}

/// An export that is under way. It reads a page when its client has taken the one before.
struct Export {
    call: Call,
    /// The next page, with the count of all that is still wanted. `None` at the end.
    next: Option<BrowseOptions>,
}

impl Export {
    async fn into_next_page(mut self) -> io::Result<Option<(Text, Self)>> {
        let Some(options) = self.next.take() else { return Ok(None) };
        let call = &self.call;
        let vhost = call.vhost_name();
        let turn = call.api.browse_turns.take(&vhost).await;
        let page = call.admin.export_messages(&vhost, call.queue(), options.clone()).await.map_err(io::Error::other)?;
        let mut out = HeldBuffer::new(call.broker().memory());
        out.write(&page.lines).await;
        drop(turn);
        let count = options.count.saturating_sub(page.messages);
        let page_token = page.next_page_token.filter(|_| count > 0);
        self.next = page_token.map(|page_token| BrowseOptions { count, page_token, ..options });
        Ok(Some((out.into_text(), self)))
    }
}

async fn export(call: Call) -> Answer {
    let next = Some(options_in_query(&call, usize::MAX).await?);
    let pages = stream::try_unfold(Export { call, next }, Export::into_next_page);
    Ok(streamed::response("application/x-ndjson", pages.try_flatten().boxed()).await?)
}

async fn load(call: Call, body: Body) -> Answer {
    #[derive(Deserialize)]
    struct Asked {
        first_line: Option<NonZeroU64>,
    }
    let vhost = call.vhost()?;
    let first_line = call.query::<Asked>()?.first_line.map_or(1, u64::from);
    call.admin.check_may_load(&vhost, &call.queue()).await?;
    let received = receive(call.broker().memory(), body, call.admin.most_loaded_bytes() as usize).await?;
    // Only a complete file takes a turn, so a stalled upload holds up no other.
    let _turn = if received.is_large() { Some(call.api.load_turns.take(&vhost).await) } else { None };
    let lines = received.into_bytes().await?;
    let LoadReport { loaded, duplicates, refused_lines, failure } =
        call.admin.load_messages(&vhost, call.queue(), lines, first_line).await?;
    let counts = json!({ "loaded": loaded, "duplicates": duplicates, "refused_lines": refused_lines });
    // A script must not take a part for the whole, and then delete its file.
    match (failure, refused_lines.len()) {
        (None, 0) => shown(counts),
        (None, refused) => {
            Err(Failure::bad_request(format!("the queue is full, and has refused {refused} of the messages"))
                .with(counts))
        }
        (Some(error), _) => Err(Failure::from(error).with(counts)),
    }
}
