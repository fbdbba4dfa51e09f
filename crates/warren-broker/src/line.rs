//! A session with one channel, for fronts whose clients make calls and have no channels of their own.

use std::sync::Arc;

use futures::future::OptionFuture;
use warren_core::command::Request;
use warren_core::effect::{ChannelEvent, Event, Reply};
use warren_core::{Error, Name, Serial};

use crate::{Broker, Events, Haste, Login, Session, unavailable};

/// Dropping it requeues whatever it holds.
pub struct Line {
    pub session: Session,
    pub events: Events,
    pub channel: Serial,
}

impl Broker {
    pub fn open_line(self: &Arc<Self>, login: &Login, vhost: Name) -> Result<Line, Error> {
        self.check_access(login, &vhost, &[])?;
        let (mut session, events) = self.open(login, vhost)?;
        Ok(Line { channel: session.open_channel(1), session, events })
    }
}

/// `None` for an event that a call need not know of.
pub fn channel_event(event: Event) -> Result<Option<ChannelEvent>, Error> {
    match event {
        Event::On(_, ChannelEvent::Failed { error, .. }) | Event::Closed(Some(error)) => Err(error),
        Event::On(_, event) => Ok(Some(event)),
        Event::Closed(None) => Err(unavailable("the session has ended")),
        Event::Opened | Event::Outran(_) | Event::Administered(_) => Ok(None),
    }
}

impl Line {
    pub fn request(&mut self, request: Request) -> Result<(), Error> {
        self.session.request(self.channel, request)
    }

    /// Makes none of the requests if the user may not make one.
    pub fn request_all(&mut self, haste: Haste, requests: Vec<Request>) -> Result<(), Error> {
        requests.iter().try_for_each(|request| self.session.check(request))?;
        requests.into_iter().try_for_each(|request| self.session.request_with(haste, self.channel, request))
    }

    pub async fn next(&mut self) -> Result<ChannelEvent, Error> {
        self.session.flush();
        loop {
            tokio::select! {
                biased;
                event = self.events.next() => if let Some(event) = channel_event(event)? {
                    return Ok(event);
                },
                Some(()) = OptionFuture::from(self.session.awaited_switch()) => self.session.flush(),
            }
        }
    }

    pub async fn call(&mut self, request: Request) -> Result<Reply, Error> {
        self.request(request)?;
        self.reply().await
    }

    pub async fn reply(&mut self) -> Result<Reply, Error> {
        loop {
            if let ChannelEvent::Replied(reply) = self.next().await? {
                return Ok(reply);
            }
        }
    }
}
