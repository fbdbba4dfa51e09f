//! What an operator does to a queue in use: pausing it, and handling its messages by their ids.

use super::*;
use crate::browse::{Browsed, Lookup, MessageFilter, Section};
use crate::command::{ChosenMessage, HandleMessages, MessageAction};
use crate::effect::Fate;
use crate::traffic::Flow;

impl Walk {
    pub(super) fn pause_or_resume(&mut self, client: Client) {
        let queue = self.pick(&QUEUES);
        let is_paused = self.one_in(3);
        self.bench.send(client, Request::PauseQueue { queue: queue.into(), is_paused });
    }

    /// Checks that no queue has delivered anything since it was paused.
    pub(super) fn check_pauses(&mut self) {
        for queue in QUEUES {
            match self.bench.machine.queue("/", queue).filter(|view| view.is_paused) {
                Some(view) => {
                    let delivered = view.traffic[Flow::Delivered];
                    assert_eq!(*self.paused.entry(queue).or_insert(delivered), delivered, "a paused queue delivers");
                }
                None => drop(self.paused.remove(queue)),
            }
        }
    }

    /// Lists all of a queue's messages, and checks them against its counts. `None` if it cannot be browsed.
    fn all_messages(&self, queue: &str) -> Option<Vec<Browsed>> {
        self.bench.machine.browse(&Browse { count: 0, ..Browse::new("/", queue) }).ok()?;
        let view = self.bench.machine.queue("/", queue)?;
        let sections = [Section::Ready, Section::Delayed, Section::Unacked];
        let found = sections.map(|section| self.bench.search(queue, section, MessageFilter::default()));
        assert_eq!(found.each_ref().map(|found| found.len() as u64), [view.ready, view.delayed, view.unacked]);
        Some(found.concat())
    }

    pub(super) fn handle_messages(&mut self, client: Client) {
        let queue = self.pick(&QUEUES);
        let Some(all) = self.all_messages(queue) else { return };
        let mut messages = vec![ChosenMessage { id: MessageId(self.rng.random_range(0..50)), hint: None }];
        let held = all.iter().filter(|message| message.holder.is_some()).choose(&mut self.rng);
        for message in [held, all.choose(&mut self.rng), all.last()].into_iter().flatten() {
            // The hint may be another message's.
            let hint = self.pick(&[None, Some(message.spot), Some(all[0].spot)]);
            messages.push(ChosenMessage { id: message.id, hint });
        }
        let destination = Some(self.pick(&QUEUES).into()).filter(|_| !self.one_in(3));
        let actions = [
            MessageAction::Delete,
            MessageAction::Requeue,
            MessageAction::DeadLetter,
            MessageAction::Move(destination),
        ];
        let action = self.pick(&actions);
        if let MessageAction::Move(_) = action {
            // A move ends a publisher's delay, and the walk would take that message for one that has come early.
            let is_early = |message: &&Browsed| message.due_at_ms().is_some() && message.returns == 0;
            messages.retain(|chosen| !all.iter().filter(is_early).any(|early| early.id == chosen.id));
        }
        let request = HandleMessages { queue: queue.into(), action: action.clone(), messages: messages.clone() };
        self.bench.send(client, Request::HandleMessages(Box::new(request)));

        let fates = self.bench.effects.iter().find_map(|effect| match &effect.event {
            Event::On(_, ChannelEvent::Replied(Reply::Handled(handled))) => Some(&handled.fates),
            _ => None,
        });
        for (message, fate) in messages.iter().zip(fates.into_iter().flatten()) {
            assert_ne!(*fate, Fate::Unseen, "a short queue was not looked through");
            if *fate == Fate::Missing || *fate == Fate::Done && action != MessageAction::Requeue {
                let found = self.bench.machine.look_up("/", queue, message.id);
                assert!(!matches!(found, Ok(Lookup::Found(_))), "message {} is still in its queue", message.id);
            }
        }
    }
}
