//! Browsing and redriving, which take many calls. A token says where the next goes on, and any node takes it.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Serialize;
use tokio::time::Instant;
use warren_core::command::{Redrive, Request};
use warren_core::effect::Reply;
use warren_core::queue::Redriven;
use warren_core::view::{Browsed, Section};
use warren_core::{Error, ErrorKind, MessageId, Name, ResourceKind, limits};
use warren_format::{Convert, token};

use crate::permit::{Permit, Right};
use crate::{Broker, Line, Login};

/// The most on a page.
pub const BROWSED_MESSAGES: usize = 1000;
/// A call answers after this long, so that its caller can show progress.
const REDRIVE_TIME: Duration = Duration::from_secs(1);

pub struct BrowsedPage {
    pub messages: Vec<Browsed>,
    pub next_page_token: Option<String>,
}

#[derive(Default, Serialize)]
pub struct RedriveProgress {
    pub moved: u64,
    pub left: u64,
    pub reason: Option<String>,
    pub resume_token: Option<String>,
}

fn token_of(place: impl Convert) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(token::encode(&place.to_form()))
}

/// An empty token is the start.
fn place_of<T: Convert>(field: &str, token: &str) -> Result<Option<T>, Error> {
    let place = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| T::from_bytes(&bytes).ok());
    match place {
        None if !token.is_empty() => Err(ErrorKind::Invalid.because(format!("{field}: is not from an earlier call"))),
        place => Ok(place),
    }
}

impl Broker {
    pub async fn browse(
        &self,
        login: &Login,
        vhost: Name,
        queue: &str,
        section: Section,
        count: usize,
        page_token: &str,
    ) -> Result<BrowsedPage, Error> {
        self.check_access(login, &vhost, &[])?;
        Permit::new(login.user.clone(), vhost.clone()).refreshed(&self.host).check(
            Right::Read,
            ResourceKind::Queue,
            queue,
        )?;
        let from = place_of("page_token", page_token)?.unwrap_or(0);
        let browse = || self.read(|machine| machine.browse(&vhost, queue, section, from, count.min(BROWSED_MESSAGES)));
        let page = self.replica.between_stores(browse).await?;
        Ok(BrowsedPage { messages: page.messages, next_page_token: page.next.map(token_of) })
    }
}

impl Line {
    /// With no `chosen` messages it moves all.
    pub async fn redrive(
        mut self,
        queue: Name,
        destination: Option<Name>,
        chosen: Vec<MessageId>,
        resume_token: &str,
    ) -> Result<RedriveProgress, Error> {
        if chosen.len() > limits::CHOSEN_MESSAGES {
            return Err(ErrorKind::Invalid.because(format!("ids: may be at most {}", limits::CHOSEN_MESSAGES)));
        }
        let mut redrive = Redrive { queue, destination, chosen, resume: place_of("resume_token", resume_token)? };
        let (began, mut done) = (Instant::now(), Redriven::default());
        while let Reply::Redriven(batch) = self.call(Request::Redrive(Box::new(redrive.clone()))).await? {
            redrive.resume = batch.resume;
            done = done.followed_by(*batch);
            if done.resume.is_none() || began.elapsed() > REDRIVE_TIME {
                break;
            }
        }
        let Redriven { moved, left, reason, resume } = done;
        Ok(RedriveProgress { moved, left, reason, resume_token: resume.map(token_of) })
    }
}
