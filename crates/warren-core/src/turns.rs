//! The commands that wait for their turn, because their connection has had its share of an entry.
//!
//! Turns go round the virtual hosts, and within each round its connections. So a tenant gets no more by opening more
//! connections, and a quiet client never waits behind a busy one's backlog.

use std::collections::BTreeMap;

use warren_format::{Convert, convert, state};
use warren_ids::ConnectionId;
use warren_kv::Keyspace;

use crate::command::Command;
use crate::context::Context;
use crate::effect::Event;
use crate::ids::VhostId;
use crate::storage::{Encoder, Line, Loader, MemorySize, PagedQueue, Record, Records, spaces};

/// One connection's waiting commands, in order.
struct CommandLine {
    commands: PagedQueue<Command>,
}

convert! {
    struct CommandLine as state::CommandLine { commands }
}

impl Record for CommandLine {
    const SPACE: Keyspace = spaces::COMMAND_LINES;

    fn store_paged_maps(&mut self, encoder: &mut Encoder) {
        self.commands.store(encoder);
    }
}

impl MemorySize for Command {
    fn memory_bytes(&self) -> usize {
        2 * size_of::<Self>() + self.size()
    }
}

/// Each connection that is behind has a line of commands, and between entries one place in the order of turns.
pub(crate) struct Turns {
    lines: Records<ConnectionId, CommandLine>,
    vhosts: Line<VhostId>,
    /// None is empty.
    connections: BTreeMap<VhostId, Line<ConnectionId>>,
}

impl Turns {
    pub fn load(loader: &Loader) -> Self {
        Self {
            lines: Records::load(&loader.disk),
            vhosts: loader.field(|root| &root.vhost_turns),
            connections: loader.field(|root| &root.connection_turns),
        }
    }

    pub fn store(&mut self, encoder: &mut Encoder) {
        self.lines.store(encoder);
        encoder.root.vhost_turns = self.vhosts.to_form();
        encoder.root.connection_turns = self.connections.to_form();
    }

    pub fn is_busy(&self) -> bool {
        !self.vhosts.is_empty()
    }

    pub fn is_behind(&self, id: ConnectionId) -> bool {
        self.lines.get(id).is_some()
    }

    /// Has the commands wait, after any others of their connection.
    pub fn defer(
        &mut self,
        cx: &mut Context,
        vhost: VhostId,
        id: ConnectionId,
        commands: impl Iterator<Item = Command>,
    ) {
        if !self.is_behind(id) {
            self.lines.insert(id, CommandLine { commands: PagedQueue::new(cx.new_keyspace()) });
            self.join(vhost, id);
            cx.outbox.send(id, Event::Behind(true));
        }
        let line = &mut self.lines[id];
        commands.for_each(|command| line.commands.push(command, &mut cx.disk));
    }

    /// Takes the connection whose turn it is. After its turn it must [join](Self::join) again, or have caught up.
    pub fn next(&mut self) -> Option<ConnectionId> {
        let vhost = self.vhosts.pop_first()?;
        let waiting = self.connections.get_mut(&vhost)?;
        let id = waiting.pop_first();
        if waiting.is_empty() {
            self.connections.remove(&vhost);
        } else {
            self.vhosts.join(vhost);
        }
        id
    }

    pub fn join(&mut self, vhost: VhostId, id: ConnectionId) {
        self.vhosts.join(vhost);
        self.connections.entry(vhost).or_default().join(id);
    }

    pub fn take_command(&mut self, cx: &mut Context, id: ConnectionId) -> Option<Command> {
        self.lines[id].commands.pop(&mut cx.disk)
    }

    /// Returns whether there was one.
    pub fn discard_command(&mut self, cx: &mut Context, id: ConnectionId) -> bool {
        self.lines[id].commands.discard_first(&mut cx.disk)
    }

    /// Ends a line that has no commands left.
    pub fn catch_up(&mut self, cx: &mut Context, id: ConnectionId) {
        self.lines.remove(id, &mut cx.disk);
        cx.outbox.send(id, Event::Behind(false));
    }
}
