//! Alarms. Every node holds everything, so one on any live voter blocks publishing on all of them.

use tokio::sync::watch;
use tokio::time::Instant;

use crate::host::NodeInfo;
use crate::{Broker, MemberView, Role};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alarms {
    pub memory: bool,
    pub disk: bool,
}

impl Alarms {
    /// Why publishing is blocked, if it is.
    pub fn reason(self) -> Option<&'static str> {
        match (self.memory, self.disk) {
            (true, true) => Some("low on memory & disk"),
            (true, false) => Some("low on memory"),
            (false, true) => Some("low on disk"),
            (false, false) => None,
        }
    }
}

impl Broker {
    /// A member's own alarms, if it has answered lately.
    pub fn alarms_of(&self, member: &MemberView) -> Option<Alarms> {
        let is_recent = |asked_at: &Instant| asked_at.elapsed() < self.node.timeouts().node;
        let (_, status) = member.peer_status.status.as_ref().filter(|(asked_at, _)| is_recent(asked_at))?;
        NodeInfo::of(status).map(|note| note.alarms)
    }

    pub fn alarms(&self) -> watch::Receiver<Alarms> {
        self.alarms.subscribe()
    }

    pub fn local_alarms(&self) -> Alarms {
        *self.host.local_alarms.lock()
    }

    pub fn set_local_alarms(&self, alarms: Alarms) {
        if std::mem::replace(&mut *self.host.local_alarms.lock(), alarms) != alarms {
            self.gather_alarms();
        }
    }

    pub(crate) fn gather_alarms(&self) {
        let members = self.node.members();
        let voters =
            members.iter().filter(|member| member.role != Role::Learner).filter_map(|member| self.alarms_of(member));
        let all =
            voters.fold(self.local_alarms(), |a, b| Alarms { memory: a.memory || b.memory, disk: a.disk || b.disk });
        if self.alarms.send_if_modified(|known| std::mem::replace(known, all) != all) {
            match all.reason() {
                Some(reason) => tracing::warn!("publishers are blocked: a node is {reason}"),
                None => tracing::info!("publishers are no longer blocked"),
            }
        }
    }
}
