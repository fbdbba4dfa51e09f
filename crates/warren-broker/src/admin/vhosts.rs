//! Virtual hosts and their limits.

use std::ops::ControlFlow;

use futures::StreamExt;
use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::spec::{Permissions, UserTag, VhostLimit, VhostSpec};
use warren_core::{Error, Machine, QueueName, VhostName};

use super::{Admin, ListRange, Page, QueueTotals, Rows, VhostScope, is_visible, rows_of};

/// A virtual host, with the totals of its queues.
#[derive(Clone, Debug)]
pub struct VhostView {
    pub spec: VhostSpec,
    pub queues: QueueTotals,
}

/// Adds a virtual host's one row, once all its queues are counted. The place holds the totals so far.
fn read_view(
    machine: &Machine,
    vhost: &VhostName,
    (after, mut totals): (QueueName, QueueTotals),
    page: &mut Page<VhostView>,
) -> ControlFlow<(QueueName, QueueTotals)> {
    for queue in machine.queues_in(vhost, &after) {
        totals.count(&queue);
        page.add(None);
        if page.is_full() {
            return ControlFlow::Break((queue.spec.name.clone(), totals));
        }
    }
    page.add(machine.vhost(vhost).map(|spec| VhostView { spec: spec.clone(), queues: totals }));
    ControlFlow::Continue(())
}

pub(super) fn read_spec(machine: &Machine, vhost: &VhostName, (): (), page: &mut Page<VhostSpec>) -> ControlFlow<()> {
    page.add(machine.vhost(vhost).cloned());
    ControlFlow::Continue(())
}

impl Admin {
    /// Lists the virtual hosts that the user may see.
    pub fn vhosts(&self) -> Result<Rows<VhostView>, Error> {
        self.require(UserTag::Management)?;
        self.list(&VhostScope::Visible, read_view)
    }

    /// Lists some of the virtual hosts that the user may see.
    pub async fn vhost_page(&self, range: ListRange) -> Result<Vec<VhostSpec>, Error> {
        self.require(UserTag::Management)?;
        let confined = self.confined_user();
        let start = VhostName::from(range.after);
        let pages = self.broker.pages(start, move |machine, after: VhostName, page: &mut Page<VhostSpec>| {
            let row = |spec: &VhostSpec| is_visible(machine, &spec.name, confined.as_ref()).then(|| spec.clone());
            page.fill(machine.vhosts(&after).map(|spec| (spec.name.clone(), row(spec))))
        });
        let mut rows = rows_of(pages);
        let mut specs = Vec::new();
        while specs.len() < range.limit
            && let Some(spec) = rows.next().await
        {
            specs.push(spec);
        }
        Ok(specs)
    }

    /// Lists virtual hosts as they were declared, which includes their limits.
    pub fn vhost_specs(&self, scope: &VhostScope) -> Result<Rows<VhostSpec>, Error> {
        self.require(UserTag::Management)?;
        self.list(scope, read_spec)
    }

    pub async fn vhost(&self, name: &VhostName) -> Result<VhostView, Error> {
        self.require(UserTag::Administrator)?;
        let mut found = self.list(&VhostScope::Only(name.clone()), read_view)?;
        found.next().await.ok_or_else(|| Cause::UnknownVhost(name.clone()).into())
    }

    /// Creates or updates a virtual host, with its limits.
    pub async fn put_vhost(&self, spec: VhostSpec) -> Result<Change, Error> {
        self.write_vhost(spec.name.clone(), Administration::PutVhost(spec)).await
    }

    /// Creates or updates a virtual host, and leaves its limits unchanged.
    pub async fn describe_vhost(&self, spec: VhostSpec) -> Result<Change, Error> {
        self.write_vhost(spec.name.clone(), Administration::DescribeVhost(spec)).await
    }

    /// Sets a limit of a virtual host. `None` lifts it.
    pub async fn limit_vhost(&self, vhost: VhostName, limit: VhostLimit, value: Option<u64>) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::LimitVhost { vhost, limit, value }).await.map(drop)
    }

    pub async fn delete_vhost(&self, name: VhostName) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::DeleteVhost(name)).await.map(drop)
    }

    /// Makes the change. Whoever creates a virtual host gets full permissions in it.
    async fn write_vhost(&self, vhost: VhostName, administration: Administration) -> Result<Change, Error> {
        let change = self.administer_as(UserTag::Administrator, administration).await?;
        if change == Change::Created {
            let user = self.user_name().clone();
            let grant = Administration::PutPermissions { vhost, user, permissions: Permissions::all() };
            self.broker.administer(grant).await?;
        }
        Ok(change)
    }
}
