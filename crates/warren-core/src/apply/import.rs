//! Importing definitions, all or nothing.

use std::sync::Arc;

use warren_kv::MemoryStorage;

use super::State;
use super::administration::administer;
use super::requests::declare_queue;
use crate::command::Administration;
use crate::effect::Change;
use crate::error::Error;
use crate::ids::Caller;
use crate::spec::{Definitions, OnConflict, QueueSpec};

/// Rehearses on a copy of the topology, so that the very checks that could fail halfway have passed before.
pub(super) fn import(state: &mut State, definitions: Definitions, on_conflict: OnConflict) -> Result<Change, Error> {
    let mut rehearsal = State::load(Arc::new(MemoryStorage::default()));
    rehearsal.cx.version = state.cx.version;
    state.topology.copy_for_rehearsal(&mut rehearsal.cx, &mut rehearsal.topology);
    define(&mut rehearsal, definitions.clone(), on_conflict)?;
    define(state, definitions, on_conflict)
}

fn define(state: &mut State, definitions: Definitions, on_conflict: OnConflict) -> Result<Change, Error> {
    let Definitions {
        vhosts,
        limits,
        mut users,
        permissions,
        policies,
        queues,
        exchanges,
        bindings,
        parameters,
        cluster_name,
    } = definitions;
    let mut change = |item: String, change| administer(state, change).map_err(|error| error.within(item));
    for vhost in vhosts {
        change(format!("vhost '{}'", vhost.name), Administration::DescribeVhost(vhost))?;
    }
    for (vhost, limit, value) in limits {
        change("vhost limit".into(), Administration::LimitVhost { vhost, limit, value })?;
    }
    // New administrators come first, so that they can take over from the last old one.
    users.sort_by_key(|user| !user.can_administer());
    for user in users {
        change(format!("user '{}'", user.name), Administration::PutUser(user))?;
    }
    for (vhost, user, permissions) in permissions {
        change(format!("permissions of '{user}'"), Administration::PutPermissions { vhost, user, permissions })?;
    }
    for (vhost, name, policy) in policies {
        change(format!("policy '{name}'"), Administration::PutPolicy { vhost, name, policy })?;
    }
    for (name, value) in parameters {
        change(format!("global parameter '{name}'"), Administration::PutParameter { name, value })?;
    }
    if let Some(name) = cluster_name {
        change("cluster_name".into(), Administration::NameCluster(name))?;
    }

    let mut kept = Vec::new();
    let mut unless_kept = |existed: bool, declared: Result<(), Error>| match declared {
        Err(conflict) if existed && on_conflict == OnConflict::Keep => {
            kept.push(conflict);
            Ok(())
        }
        declared => declared,
    };
    for (vhost, spec) in exchanges {
        let catalog = &state.topology.catalog;
        let vhost = catalog.vhost_named(&vhost).map_err(|error| error.within(format!("exchange '{}'", spec.name)))?;
        let existed = catalog.find_exchange(vhost, &spec.name).is_some();
        unless_kept(existed, state.topology.declare_exchange(&mut state.cx, vhost, spec))?;
    }
    for (vhost, spec) in queues {
        let catalog = &state.topology.catalog;
        let vhost = catalog.vhost_named(&vhost).map_err(|error| error.within(format!("queue '{}'", spec.name)))?;
        let existed = catalog.find_queue(vhost, &spec.name).is_some();
        unless_kept(
            existed,
            declare_queue(state, Caller::nobody(vhost), QueueSpec { exclusive: false, ..spec }).map(drop),
        )?;
    }
    for (vhost, spec) in bindings {
        let item = format!("binding from '{}'", spec.source);
        let vhost = state.topology.catalog.vhost_named(&vhost).map_err(|error| error.within(&item))?;
        state.topology.bind(&mut state.cx, Caller::nobody(vhost), spec).map_err(|error| error.within(&item))?;
    }
    Ok(Change::Imported { kept })
}
