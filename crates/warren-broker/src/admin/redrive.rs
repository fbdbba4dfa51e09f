//! Redriving, which takes many calls. A token says where the next goes on.

use tokio::time::Instant;
use warren_core::command::Redrive;
use warren_core::effect::Redriven;
use warren_core::{Error, MessageId, QueueName, VhostName, operation};

use super::Admin;
use super::chosen::check_chosen;
use super::tokens::{CALL_TIME, place_of, token_of};

/// The ready messages that a redrive moves.
pub enum RedriveSelection {
    All,
    Only(Vec<MessageId>),
}

/// What one call of a redrive has done.
#[derive(Default)]
pub struct RedriveProgress {
    pub moved: u64,
    pub left: u64,
    /// Why the first of those was left.
    pub reason: Option<Error>,
    /// `None` once there is no more to do.
    pub resume_token: Option<String>,
}

impl Admin {
    /// Moves messages to another queue, for about a second. The default is the queue in which each last died.
    pub async fn redrive(
        &self,
        vhost: &VhostName,
        queue: QueueName,
        destination: Option<QueueName>,
        selection: RedriveSelection,
        resume_token: &str,
    ) -> Result<RedriveProgress, Error> {
        let mut session = self.session(vhost).await?;
        let chosen = match selection {
            RedriveSelection::All => Vec::new(),
            RedriveSelection::Only(ids) if ids.is_empty() => return Ok(RedriveProgress::default()),
            RedriveSelection::Only(ids) => ids,
        };
        check_chosen(&chosen)?;
        let mut redrive = Redrive { queue, destination, chosen, resume: place_of("resume_token", resume_token)? };
        let began = Instant::now();
        let mut done = Redriven::default();
        loop {
            let batch = session.call(operation::redrive(redrive.clone())).await?;
            redrive.resume = batch.resume;
            done = done.followed_by(batch);
            if done.resume.is_none() || began.elapsed() > CALL_TIME {
                break;
            }
        }
        let Redriven { moved, left, reason, resume } = done;
        Ok(RedriveProgress { moved, left, reason, resume_token: resume.map(token_of) })
    }
}
