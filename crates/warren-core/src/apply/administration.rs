//! Changes to virtual hosts, users, policies and parameters, and what follows from them for clients.

use warren_ids::{Name, VhostName};

use super::State;
use super::import::import;
use crate::command::Administration;
use crate::effect::Change;
use crate::error::{Cause, Error};
use crate::spec::{DEFAULT_VHOST, Permissions, User, VhostSpec, check_name};

/// Makes the default virtual host and the first administrator, unless that has been done.
pub(crate) fn bootstrap(State { cx, topology, .. }: &mut State, administrator: User, cluster_name: Name) {
    let catalog = &mut topology.catalog;
    if catalog.access().cluster_name().is_some() {
        return;
    }
    let vhost = VhostName::from(DEFAULT_VHOST);
    let user = administrator.name.clone();
    catalog.set_cluster_name(cluster_name);
    catalog.set_vhost(
        cx,
        VhostSpec { name: vhost.clone(), description: "Default virtual host".into(), ..Default::default() },
    );
    catalog.set_user(cx, administrator);
    catalog.put_permissions(cx, &vhost, &user, Permissions::all()).expect("both have just been made");
}

pub(super) fn administer(state: &mut State, administration: Administration) -> Result<Change, Error> {
    let State { cx, topology, sessions, .. } = state;
    let catalog = &mut topology.catalog;
    catalog.advance_access_version();
    match administration {
        Administration::PutVhost(spec) => {
            spec.check()?;
            Ok(catalog.set_vhost(cx, spec))
        }
        Administration::DescribeVhost(mut spec) => {
            if let Some(id) = catalog.find_vhost(&spec.name) {
                spec.max_connections = catalog.vhost(id).max_connections;
                spec.max_queues = catalog.vhost(id).max_queues;
            }
            administer(state, Administration::PutVhost(spec))
        }
        Administration::LimitVhost { vhost, limit, value } => {
            let id = catalog.vhost_named(&vhost)?;
            catalog.limit_vhost(cx, id, limit, value);
            Ok(Change::Updated)
        }
        Administration::DeleteVhost(name) => {
            let id = catalog.vhost_named(&name)?;
            sessions.close_where(cx, topology, |vhost, _| vhost == id, &Cause::VhostDeleted(name).into());
            for queue in topology.catalog.queues_in(id).collect::<Vec<_>>() {
                sessions.delete_queue(cx, topology, queue);
            }
            topology.catalog.delete_vhost(cx, id);
            Ok(Change::Deleted)
        }
        Administration::PutUser(user) => catalog.put_user(cx, user),
        Administration::PutUserTags { user: name, tags } => {
            let password = catalog.access().user(&name).and_then(|user| user.password.clone());
            administer(state, Administration::PutUser(User { name, password, tags }))
        }
        Administration::DeleteUser(name) => {
            catalog.delete_user(cx, &name)?;
            sessions.close_where(cx, topology, |_, user| *user == name, &Cause::UserDeleted(name.clone()).into());
            Ok(Change::Deleted)
        }
        Administration::PutPermissions { vhost, user, permissions } => {
            let change = catalog.put_permissions(cx, &vhost, &user, permissions)?;
            sessions.cancel_forbidden(cx, topology, &user);
            Ok(change)
        }
        Administration::DeletePermissions { vhost, user } => {
            catalog.delete_permissions(cx, &vhost, &user)?;
            sessions.cancel_forbidden(cx, topology, &user);
            Ok(Change::Deleted)
        }
        Administration::PutPolicy { vhost, name, policy } => {
            let vhost = catalog.vhost_named(&vhost)?;
            topology.put_policy(cx, vhost, &name, policy)
        }
        Administration::DeletePolicy { vhost, name } => {
            let vhost = catalog.vhost_named(&vhost)?;
            topology.delete_policy(cx, vhost, &name).map(|()| Change::Deleted)
        }
        Administration::NameCluster(name) => {
            check_name("cluster", &name)?;
            catalog.set_cluster_name(name);
            Ok(Change::Updated)
        }
        Administration::PutParameter { name, value } => catalog.put_parameter(name, value),
        Administration::DeleteParameter(name) => catalog.delete_parameter(&name).map(|()| Change::Deleted),
        Administration::Import(definitions, on_conflict) => import(state, definitions, on_conflict),
        Administration::CloseConnections { connections, reason } => {
            let reason = Error::from(Cause::ClosedByOperator(reason));
            for id in connections {
                sessions.close_connection(cx, topology, id, Some(reason.clone()));
            }
            Ok(Change::Deleted)
        }
        Administration::BeginConsoleLogin { user, digest } => {
            catalog.begin_console_login(cx, &user, digest).map(|()| Change::Created)
        }
        Administration::EndConsoleLogin { user, digest } => {
            catalog.end_console_login(&user, &digest).map(|()| Change::Deleted)
        }
    }
}
