//! Virtual hosts and their limits.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::spec::{Permissions, UserTag, VhostLimit, VhostSpec};
use warren_core::{Access, Error, GroupId, Machine, Name, VhostName};

use super::{Admin, ListRange, Page, QueueTotals, Rows, Sight, VhostScope, rows_of};
use crate::GroupReport;
use crate::reads::{List, Outage, Row};

/// A virtual host, with the totals of its queues.
#[derive(Clone, Debug)]
pub struct VhostView {
    pub spec: VhostSpec,
    pub queues: QueueTotals,
    /// The group that holds it, as this node last heard of that.
    pub group: Option<Arc<GroupReport>>,
}

/// A change to a virtual host. What it leaves out stays as it is.
#[derive(Clone, Debug, Default)]
pub struct VhostChange {
    pub description: Option<String>,
    pub tags: Option<Vec<Name>>,
    /// `Some(None)` removes it.
    pub default_queue_type: Option<Option<Name>>,
}

/// The groups that hold the virtual hosts, as this node last heard of them.
pub struct VhostGroups {
    access: Access,
    groups: BTreeMap<GroupId, Arc<GroupReport>>,
}

impl VhostGroups {
    pub fn of(&self, vhost: &str) -> Option<&Arc<GroupReport>> {
        self.groups.get(&self.access.vhost(vhost)?.group())
    }
}

fn read_spec(machine: &Machine, vhost: &VhostName, (): (), page: &mut Page<VhostSpec>) -> ControlFlow<()> {
    page.add(machine.vhost(vhost).cloned());
    ControlFlow::Continue(())
}

impl Admin {
    /// Lists the virtual hosts that the user may see.
    pub fn vhosts(&self) -> Result<Rows<VhostView>, Error> {
        self.require(UserTag::Management)?;
        self.vhost_views(&VhostScope::Visible)
    }

    /// For showing the nodes of a virtual host or queue that the user was allowed to read.
    pub fn vhost_groups(&self) -> VhostGroups {
        let groups = self.broker.group_reports().into_iter().map(|group| (group.id, Arc::new(group))).collect();
        VhostGroups { access: self.broker.access(), groups }
    }

    fn vhost_views(&self, scope: &VhostScope) -> Result<Rows<VhostView>, Error> {
        let access = self.broker.access();
        let specs = self.vhosts_in(&access, scope, Sight::Outside)?;
        let mut rows = self.rows_in(&specs, List::QueueTotals, Outage::Bear);
        let specs: Vec<_> = specs.into_iter().cloned().collect();
        let groups = self.vhost_groups();
        let views = async_stream::try_stream! {
            for spec in specs {
                let mut queues = QueueTotals::default();
                while let Some(Row::QueueTotals(of_page)) = rows.try_next().await? {
                    queues.add(of_page);
                }
                yield VhostView { group: groups.of(&spec.name).cloned(), spec, queues };
            }
        };
        Ok(views.boxed())
    }

    /// Lists some of the virtual hosts that the user may see.
    pub async fn vhost_page(&self, range: ListRange) -> Result<Vec<VhostSpec>, Error> {
        self.require(UserTag::Management)?;
        let login = self.login.clone();
        let start = VhostName::from(range.after);
        let pages = self.broker.catalog.pages(start, move |machine, after: VhostName, page: &mut Page<VhostSpec>| {
            let row = |spec: &VhostSpec| {
                Sight::Outside.is_open_to(&login, machine.access(), &spec.name).then(|| spec.clone())
            };
            page.fill(machine.vhosts(&after).map(|spec| (spec.name.clone(), row(spec))))
        });
        let mut rows = rows_of(pages);
        let mut specs = Vec::new();
        while specs.len() < range.limit
            && let Some(spec) = rows.try_next().await?
        {
            specs.push(spec);
        }
        Ok(specs)
    }

    /// Lists virtual hosts as they were declared, which includes their limits.
    pub fn vhost_specs(&self, scope: &VhostScope) -> Result<Rows<VhostSpec>, Error> {
        self.require(UserTag::Management)?;
        self.list_in_catalog(scope, read_spec)
    }

    pub async fn vhost(&self, name: &VhostName) -> Result<VhostView, Error> {
        self.require(UserTag::Administrator)?;
        let mut found = self.vhost_views(&VhostScope::Only(name.clone()))?;
        found.try_next().await?.ok_or_else(|| Cause::UnknownVhost(name.clone()).into())
    }

    /// A virtual host that the user may see, as it is declared.
    pub fn vhost_spec(&self, name: &str) -> Result<VhostSpec, Error> {
        self.check_visible(name)?;
        self.broker.access().vhost(name).cloned().ok_or_else(|| Cause::UnknownVhost(name.into()).into())
    }

    /// Creates or updates a virtual host, with its limits.
    pub async fn put_vhost(&self, spec: VhostSpec) -> Result<Change, Error> {
        self.write_vhost(spec, Administration::PutVhost).await
    }

    /// Creates or updates a virtual host, and leaves its limits unchanged.
    pub async fn describe_vhost(&self, spec: VhostSpec) -> Result<Change, Error> {
        self.write_vhost(spec, Administration::DescribeVhost).await
    }

    /// Changes a virtual host that exists, and returns the result.
    pub async fn update_vhost(&self, name: VhostName, change: VhostChange) -> Result<VhostSpec, Error> {
        let update = Administration::UpdateVhost {
            keeps_description: change.description.is_none(),
            keeps_tags: change.tags.is_none(),
            keeps_queue_type: change.default_queue_type.is_none(),
            spec: VhostSpec {
                name: name.clone(),
                description: change.description.unwrap_or_default(),
                tags: change.tags.unwrap_or_default(),
                default_queue_type: change.default_queue_type.flatten(),
                ..VhostSpec::default()
            },
        };
        self.administer_as(UserTag::Administrator, update).await?;
        self.vhost_spec(&name)
    }

    /// Sets a limit of a virtual host. `None` lifts it.
    pub async fn limit_vhost(&self, vhost: VhostName, limit: VhostLimit, value: Option<u64>) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::LimitVhost { vhost, limit, value }).await.map(drop)
    }

    /// Protects a virtual host from deletion, or ends that.
    pub async fn protect_vhost(&self, vhost: VhostName, is_protected: bool) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::ProtectVhost { vhost, is_protected }).await.map(drop)
    }

    pub async fn delete_vhost(&self, name: VhostName) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::DeleteVhost(name)).await.map(drop)
    }

    /// Makes the change. A stored user who creates a virtual host gets full permissions in it.
    async fn write_vhost(&self, spec: VhostSpec, command: fn(VhostSpec) -> Administration) -> Result<Change, Error> {
        self.require(UserTag::Administrator)?;
        let vhost = spec.name.clone();
        let change = self.broker.put_vhost(&self.actor(), spec, command).await?;
        if change == Change::Created && !self.login.is_by_token() {
            let user = self.user_name().clone();
            let grant = Administration::PutPermissions { vhost, user, permissions: Permissions::all() };
            self.broker.administer(&self.actor(), grant).await?;
        }
        Ok(change)
    }
}
