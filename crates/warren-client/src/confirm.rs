//! The results of publishes, on their way to the callers. The messages of a batch share one list of them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::iter;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use tonic::Code;
use warren_proto::PublishResult;

use crate::{Error, Outcome};

type Answer = Result<PublishResult, Error>;

#[derive(Default)]
struct Answers {
    /// Those of the batch's first messages. Messages are answered in order.
    known: Vec<Answer>,
    /// Who waits for a later one, by its index.
    waiting: BTreeMap<usize, Waker>,
}

fn lock(answers: &Mutex<Answers>) -> MutexGuard<'_, Answers> {
    answers.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stopped() -> Answer {
    Err(Error::new(Code::Cancelled, "the runtime has stopped"))
}

/// A future that resolves to the outcome of a publish. The message is published whether or not this is awaited.
pub struct Confirm {
    answers: Arc<Mutex<Answers>>,
    index: usize,
}

impl Confirm {
    /// That of a message which no task is left to publish.
    pub(crate) fn stopped() -> Self {
        Answerer::default().add()
    }

    /// Waits for the whole result, which also tells whether the message was a duplicate.
    ///
    /// One that the client has sent again, after the loss of a node, may be a duplicate of itself.
    pub async fn detailed(self) -> Result<PublishResult, Error> {
        poll_fn(|context| self.poll_answer(context)).await
    }

    fn poll_answer(&self, context: &Context) -> Poll<Answer> {
        let mut answers = lock(&self.answers);
        if let Some(answer) = answers.known.get(self.index) {
            return Poll::Ready(answer.clone());
        }
        answers.waiting.insert(self.index, context.waker().clone());
        Poll::Pending
    }
}

impl Future for Confirm {
    type Output = Result<Outcome, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.poll_answer(context).map_ok(|result| result.outcome())
    }
}

/// Answers the [`Confirm`]s of a batch. Dropping it fails those that are unanswered.
#[derive(Default)]
pub(crate) struct Answerer {
    answers: Arc<Mutex<Answers>>,
    unanswered: usize,
}

impl Answerer {
    /// Makes the confirm of the batch's next message. None may have been answered yet.
    pub fn add(&mut self) -> Confirm {
        let index = self.unanswered;
        self.unanswered += 1;
        Confirm { answers: self.answers.clone(), index }
    }

    /// Makes an answerer for each message. They must be used in order.
    pub fn split(mut self) -> Vec<Self> {
        let count = std::mem::take(&mut self.unanswered);
        (0..count).map(|_| Self { answers: self.answers.clone(), unanswered: 1 }).collect()
    }

    /// Answers every message. Any for which `given` has nothing fails.
    pub fn answer(&mut self, given: impl Iterator<Item = Answer>) {
        let count = std::mem::take(&mut self.unanswered);
        let mut answers = lock(&self.answers);
        answers.known.extend(given.chain(iter::repeat_with(stopped)).take(count));
        let known = answers.known.len();
        let answered = Vec::from_iter(answers.waiting.extract_if(..known, |_, _| true));
        drop(answers);
        for (_, waker) in answered {
            waker.wake();
        }
    }
}

impl Drop for Answerer {
    fn drop(&mut self) {
        self.answer(iter::empty());
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn routed() -> Answer {
        Ok(PublishResult { outcome: Outcome::Routed.into(), duplicate: false })
    }

    fn code_or_outcome(confirm: &mut Confirm) -> Option<Result<Outcome, Code>> {
        confirm.now_or_never().map(|answer| answer.map_err(|error| error.code()))
    }

    #[test]
    fn each_message_of_a_split_batch_gets_its_own_answer() {
        let mut batch = Answerer::default();
        let mut confirms = [batch.add(), batch.add(), batch.add()];
        let mut parts = batch.split();
        parts[0].answer(iter::repeat_with(routed));
        parts[1].answer(iter::once(Err(Error::new(Code::InvalidArgument, "too large"))));
        let expected = [Some(Ok(Outcome::Routed)), Some(Err(Code::InvalidArgument)), None];
        assert_eq!(confirms.each_mut().map(code_or_outcome), expected);
    }

    #[test]
    fn a_message_without_a_result_is_never_confirmed() {
        let mut batch = Answerer::default();
        let mut confirms = [batch.add(), batch.add(), Confirm::stopped()];
        batch.answer(iter::once(routed()));
        let expected = [Some(Ok(Outcome::Routed)), Some(Err(Code::Cancelled)), Some(Err(Code::Cancelled))];
        assert_eq!(confirms.each_mut().map(code_or_outcome), expected);
    }
}
