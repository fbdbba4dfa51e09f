//! What an entry does. This layer has no rules about any owner's own state: it calls across the owners, in order.

mod administration;
mod chosen;
mod import;
mod jobs;
mod locate;
mod migration;
mod mirror;
mod nodes;
mod notices;
mod publish;
mod redrive;
mod requests;
mod transaction;
mod turns;
mod unchanged;

use std::collections::VecDeque;
use std::sync::Arc;

use warren_format::{Convert, Version};
use warren_ids::GroupId;
use warren_kv::{Changes, Key, Storage};

pub(crate) use administration::{bootstrap, place};
use jobs::Job;
pub(crate) use locate::{Located, Locator};
pub(crate) use migration::switch_to;
pub(crate) use mirror::follow_catalog;
pub(crate) use nodes::{end_epoch, node_up};
pub(crate) use requests::execute;
pub(crate) use turns::BatchShares;
pub(crate) use unchanged::{idle_caller, reply_without_change};

use crate::context::{Budget, Context};
use crate::epochs::Epochs;
use crate::imports::Imports;
use crate::mirror::Mirrored;
use crate::quotas::Quotas;
use crate::sessions::Sessions;
use crate::storage::Loader;
use crate::topology::Topology;
use crate::turns::Turns;

/// All the owners.
pub(crate) struct State {
    pub cx: Context,
    pub epochs: Epochs,
    pub topology: Topology,
    pub sessions: Sessions,
    pub quotas: Quotas,
    pub mirrored: Mirrored,
    pub position: u64,
    pub imports: Imports,
    turns: Turns,
    /// The administrative commands that are not yet done, in their turn.
    jobs: VecDeque<Job>,
    /// Where the migration goes on, while there is one.
    migrate_from: Option<Key>,
}

impl State {
    pub fn load(storage: Arc<dyn Storage>) -> Self {
        let loader = Loader::new(storage);
        Self {
            epochs: Epochs::load(&loader),
            topology: Topology::load(&loader),
            sessions: Sessions::load(&loader),
            quotas: Quotas::load(&loader),
            mirrored: loader.field(|root| &root.mirrored),
            position: loader.field(|root| &root.position),
            imports: Imports::load(&loader),
            turns: Turns::load(&loader),
            jobs: loader.field(|root| &root.jobs),
            migrate_from: loader.field(|root| &root.migrate_from),
            cx: Context::load(loader),
        }
    }

    /// Everything that has changed, with its values written in `version`.
    pub fn take_changes(&mut self, version: Version) -> Changes {
        let mut encoder = self.cx.disk.begin_changes(version);
        self.cx.store(&mut encoder);
        self.epochs.store(&mut encoder);
        self.topology.store(&mut encoder);
        self.sessions.store(&mut encoder);
        self.quotas.store(&mut encoder);
        self.imports.store(&mut encoder);
        self.turns.store(&mut encoder);
        encoder.root.mirrored = self.mirrored.to_form();
        encoder.root.position = self.position;
        encoder.root.jobs = self.jobs.to_form();
        encoder.root.migrate_from = self.migrate_from.to_form();
        if self.cx.behaviour().stores_version_apart() {
            encoder.put(Key::VERSION, &self.cx.version);
        }
        encoder.finish()
    }

    pub fn is_catalog(&self) -> bool {
        self.mirrored.group == GroupId::CATALOG
    }

    /// Whether a job is emptying the virtual host.
    pub fn is_deleting(&self, vhost: &str) -> bool {
        self.topology.catalog.find_vhost(vhost).is_some_and(|id| self.jobs.iter().any(|job| job.deletes(id)))
    }

    /// Whether earlier entries have left work undone.
    fn is_busy(&self) -> bool {
        self.topology.queues.is_busy()
            || self.topology.catalog.is_busy()
            || self.sessions.is_busy()
            || self.turns.is_busy()
            || !self.jobs.is_empty()
            || self.migrate_from.is_some()
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        if self.is_busy() {
            return Some(self.cx.now_ms);
        }
        self.topology.queues.next_deadline_ms().into_iter().chain(self.sessions.next_deadline_ms()).min()
    }
}

/// Ends the leases, ack timeouts and unused queues that are due, and schedules the queues whose timers are.
pub(crate) fn fire_timers(State { cx, topology, sessions, .. }: &mut State) {
    cx.within_sweep_budget(|cx| sessions.expire_leases(cx, topology));
    cx.within_sweep_budget(|cx| sessions.requeue_overdue(cx, topology));
    let mut allowance = Budget::SWEEP;
    while !allowance.is_spent()
        && cx.may_go_on()
        && let Some(id) = topology.queues.take_due_timer(cx.now_ms)
    {
        allowance.spend(1);
        cx.charge(1);
        if topology.queues[id].unused_at_ms().is_some_and(|at_ms| at_ms <= cx.now_ms) {
            sessions.delete_queue(cx, topology, id);
        } else {
            topology.queues.schedule(id);
        }
    }
}

/// Goes on with the commands that wait, and with jobs. Only ticks do so, so that a batch's answers do not wait for it.
pub(crate) fn catch_up(state: &mut State) {
    turns::take_turns(state);
    state.cx.budget.renew(Budget::LONG_SWEEP);
    jobs::continue_jobs(state);
}

/// Goes on with work that commands have left, each kind within a budget of its own so that none starves.
pub(crate) fn sweep(state: &mut State) {
    let short = Budget::SWEEP;
    let long = if state.cx.behaviour().budgets_all_work() { Budget::LONG_SWEEP } else { short };
    type Sweep = fn(&mut State);
    let kinds: [(Budget, Sweep); 14] = [
        (long, |state| state.sessions.sweep_closing(&mut state.cx, &mut state.topology)),
        (short, |state| state.topology.catalog.sweep_leftovers(&mut state.cx)),
        (short, |state| state.sessions.sweep_abandoned(&mut state.cx)),
        (short, |state| state.sessions.sweep_deleted_targets(&mut state.cx)),
        (long, |state| state.sessions.sweep_settlements(&mut state.cx, &mut state.topology)),
        (short, |state| state.topology.queues.sweep_keys(&mut state.cx)),
        (long, |state| state.sessions.serve_runnable(&mut state.cx, &mut state.topology)),
        (long, |state| state.sessions.wake_consumers(&mut state.cx, &mut state.topology)),
        (short, |state| state.topology.queues.sweep_trash(&mut state.cx)),
        (short, |state| state.topology.queues.forget_old_ids(&mut state.cx)),
        (short, |state| state.topology.queues.forget_idle_keys(&mut state.cx)),
        (short, migration::migrate),
        (short, |state| state.topology.queues.retry_held_letters(&mut state.cx, &state.topology.catalog)),
        (short, publish::route_due_messages),
    ];
    for (budget, work) in kinds {
        state.cx.budget.renew(budget);
        state.cx.outbox.act_for(None);
        work(state);
    }
}

/// Tells the nodes what the entry has done to quotas, and sends its notices.
pub(crate) fn tell_nodes(State { cx, epochs, topology, quotas, .. }: &mut State) {
    quotas.review(cx, epochs, topology);
    if cx.outbox.has_notices() {
        cx.outbox.send_notices(&Vec::from_iter(epochs.all_live()));
    }
}
