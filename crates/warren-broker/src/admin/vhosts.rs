//! Virtual hosts and their limits.

use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::spec::{Permissions, UserTag, VhostLimit, VhostSpec};
use warren_core::view::QueueView;
use warren_core::{Error, Machine, VhostName};

use super::{Admin, ListRange, VhostScope};

/// A virtual host, with its queues.
#[derive(Clone, Debug)]
pub struct VhostView {
    pub spec: VhostSpec,
    pub queues: Vec<QueueView>,
}

fn view(machine: &Machine, vhost: &VhostName) -> Option<VhostView> {
    Some(VhostView { spec: machine.vhost(vhost)?.clone(), queues: machine.queues_in(vhost, "").collect() })
}

impl Admin {
    /// Lists the virtual hosts that the user may see.
    pub async fn vhosts(&self) -> Result<Vec<VhostView>, Error> {
        self.require(UserTag::Management)?;
        self.gather(&VhostScope::Visible, |machine, vhost| Vec::from_iter(view(machine, vhost))).await
    }

    /// Lists some of the virtual hosts that the user may see.
    pub async fn vhost_page(&self, range: ListRange) -> Result<Vec<VhostSpec>, Error> {
        self.require(UserTag::Management)?;
        let sees_everything = self.sees_everything();
        let user = self.user_name().clone();
        let read = move |machine: &Machine| {
            let is_visible =
                |spec: &&VhostSpec| sees_everything || machine.access().permissions(&spec.name, &user).is_some();
            machine.vhosts(&range.after).filter(is_visible).take(range.limit).cloned().collect::<Vec<_>>()
        };
        Ok(self.broker.query(read).await)
    }

    /// Lists virtual hosts as they were declared, which includes their limits.
    pub async fn vhost_specs(&self, scope: &VhostScope) -> Result<Vec<VhostSpec>, Error> {
        self.require(UserTag::Management)?;
        self.gather(scope, |machine, vhost| Vec::from_iter(machine.vhost(vhost).cloned())).await
    }

    pub async fn vhost(&self, name: &VhostName) -> Result<VhostView, Error> {
        self.require(UserTag::Administrator)?;
        self.read_vhost(name, view).await?.ok_or_else(|| Cause::UnknownVhost(name.clone()).into())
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
