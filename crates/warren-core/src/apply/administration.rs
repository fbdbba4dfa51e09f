//! Changes to virtual hosts, users, policies and parameters, and what follows from them for clients.

use warren_ids::{ConnectionId, Name, VhostName};

use super::State;
use super::import::{import, settle_share};
use super::jobs::{Task, begin_job};
use super::notices::notices_of;
use crate::command::Administration;
use crate::effect::{Change, Event};
use crate::error::{Cause, Error};
use crate::ids::NOBODY;
use crate::sessions::ConsumerReview;
use crate::spec::{DEFAULT_VHOST, Home, NewGroup, Permissions, PlacementChange, User, VhostSpec, check_name};

/// Makes the default virtual host and the first administrator, unless that has been done.
pub(crate) fn bootstrap(
    State { cx, topology, .. }: &mut State,
    administrator: User,
    cluster_name: Name,
    first_group: Option<NewGroup>,
) {
    let catalog = &mut topology.catalog;
    if catalog.access().cluster_name().is_some() {
        return;
    }
    let vhost = VhostName::from(DEFAULT_VHOST);
    let user = administrator.name.clone();
    catalog.set_cluster_name(cluster_name);
    let mut spec = VhostSpec { name: vhost.clone(), description: "Default virtual host".into(), ..Default::default() };
    if let Some(group) = first_group
        && catalog.change_placement(cx, PlacementChange::Add(group.clone())).is_ok()
    {
        (spec.replicas, spec.home) = (Some(group.replicas), Some(Home { group: group.id, number: cx.ids.next() }));
    }
    catalog.set_vhost(cx, spec);
    catalog.set_user(cx, administrator);
    catalog.put_permissions(cx, &vhost, &user, Permissions::all()).expect("both have just been made");
}

pub(crate) fn place(state: &mut State, change: PlacementChange) {
    administer(state, NOBODY, Administration::Place(change));
}

/// Carries out a command, and answers it once all that follows from it is done.
pub(super) fn administer(state: &mut State, requester: ConnectionId, administration: Administration) {
    state.cx.outbox.act_for(Some(requester));
    match change(state, requester, administration) {
        Ok((change, task)) => begin_job(state, requester, change, task),
        Err(error) => state.cx.outbox.send(requester, Event::Administered(Err(error))),
    }
}

/// Makes the part of a change that is quick, and returns the task that does the rest.
pub(super) fn change(
    state: &mut State,
    requester: ConnectionId,
    administration: Administration,
) -> Result<(Change, Option<Task>), Error> {
    let notices = notices_of(state, &administration);
    let done = carry_out(state, requester, administration)?;
    for notice in notices {
        state.cx.outbox.notice(notice);
    }
    Ok(done)
}

fn carry_out(
    state: &mut State,
    requester: ConnectionId,
    administration: Administration,
) -> Result<(Change, Option<Task>), Error> {
    let is_catalog = state.is_catalog();
    let kind = administration.policy_kind();
    let State { cx, epochs, topology, sessions, quotas, imports, .. } = state;
    let catalog = &mut topology.catalog;
    let review = |user| Some(Task::ReviewConsumers(ConsumerReview::of(Some(user))));
    catalog.advance_access_version();
    cx.charge(8);
    let done = match administration {
        Administration::PutVhost(spec) => {
            let name = spec.name.clone();
            let change = if is_catalog { catalog.put_vhost(cx, spec)? } else { catalog.set_vhost(cx, spec) };
            quotas.note_new_limits(catalog.vhost_named(&name)?);
            change
        }
        Administration::DescribeVhost(mut spec) => {
            if let Some(id) = catalog.find_vhost(&spec.name) {
                spec.max_connections = catalog.vhost(id).max_connections;
                spec.max_queues = catalog.vhost(id).max_queues;
            }
            return carry_out(state, requester, Administration::PutVhost(spec));
        }
        Administration::LimitVhost { vhost, limit, value } => {
            let id = catalog.vhost_named(&vhost)?;
            limit.check(value)?;
            catalog.change_vhost(cx, id, |spec| spec.set_limit(limit, value));
            quotas.note_new_limits(id);
            Change::Updated
        }
        Administration::ProtectVhost { vhost, is_protected } => {
            let id = catalog.vhost_named(&vhost)?;
            catalog.change_vhost(cx, id, |spec| spec.is_protected = is_protected);
            Change::Updated
        }
        Administration::DeleteVhost(name) => {
            let id = catalog.vhost_named(&name)?;
            // A data group only follows the catalog, and may not have heard that the protection was lifted.
            if is_catalog && catalog.vhost(id).is_protected {
                return Err(Cause::VhostProtected(name).into());
            }
            return Ok((Change::Deleted, Some(Task::DeleteVhost(id))));
        }
        Administration::PutUser(user) => catalog.put_user(cx, user)?,
        Administration::PutUserTags { user: name, tags } => {
            let password = catalog.access().user(&name).and_then(|user| user.password.clone());
            return carry_out(state, requester, Administration::PutUser(User { name, password, tags }));
        }
        Administration::UpdateUser { mut user, keeps_password, keeps_tags } => {
            let present = catalog.access().user(&user.name).ok_or_else(|| Cause::UnknownUser(user.name.clone()))?;
            if keeps_password {
                user.password = present.password.clone();
            }
            if keeps_tags {
                user.tags = present.tags.clone();
            }
            return change(state, requester, Administration::PutUser(user));
        }
        Administration::UpdateVhost { mut spec, keeps_description, keeps_tags, keeps_queue_type } => {
            let present = catalog.vhost(catalog.vhost_named(&spec.name)?);
            if keeps_description {
                spec.description = present.description.clone();
            }
            if keeps_tags {
                spec.tags = present.tags.clone();
            }
            if keeps_queue_type {
                spec.default_queue_type = present.default_queue_type.clone();
            }
            return change(state, requester, Administration::DescribeVhost(spec));
        }
        Administration::DeleteUser(name) => {
            catalog.delete_user(cx, &name)?;
            sessions.close_where(cx, topology, |_, user| user == Some(&name), &Cause::UserDeleted(name.clone()).into());
            Change::Deleted
        }
        Administration::PutPermissions { vhost, user, permissions } => {
            return Ok((catalog.put_permissions(cx, &vhost, &user, permissions)?, review(user)));
        }
        Administration::DeletePermissions { vhost, user } => {
            catalog.delete_permissions(cx, &vhost, &user)?;
            return Ok((Change::Deleted, review(user)));
        }
        Administration::LimitUser { user, limit, value } => {
            catalog.limit_user(cx, &user, limit, value).map(|()| Change::Updated)?
        }
        Administration::PutTopicPermissions { vhost, user, permissions } => {
            catalog.put_topic_permissions(cx, &vhost, &user, permissions)?
        }
        Administration::DeleteTopicPermissions { vhost, user, exchange } => {
            catalog.delete_topic_permissions(cx, &vhost, &user, exchange.as_ref()).map(|()| Change::Deleted)?
        }
        Administration::RemindOfQuota(vhost) => {
            quotas.remind(cx, catalog, catalog.vhost_named(&vhost)?, requester.epoch);
            Change::Updated
        }
        Administration::RestrictConsumers(readable) => {
            let review = ConsumerReview::after_renewal(requester, readable);
            return Ok((Change::Updated, Some(Task::ReviewConsumers(review))));
        }
        Administration::PutPolicy { vhost, name, policy }
        | Administration::PutOperatorPolicy { vhost, name, policy } => {
            let vhost = catalog.vhost_named(&vhost)?;
            let (change, pass) = topology.put_policy(cx, kind, vhost, &name, policy)?;
            return Ok((change, pass.map(Task::ApplyPolicies)));
        }
        Administration::DeletePolicy { vhost, name } | Administration::DeleteOperatorPolicy { vhost, name } => {
            let vhost = catalog.vhost_named(&vhost)?;
            return Ok((Change::Deleted, Some(Task::ApplyPolicies(topology.delete_policy(cx, kind, vhost, &name)?))));
        }
        Administration::NameCluster(name) => {
            check_name("cluster", &name)?;
            catalog.set_cluster_name(name);
            Change::Updated
        }
        Administration::PutParameter { name, value } => {
            cx.charge_probes(catalog.parameters().len() as u64);
            catalog.put_parameter(name, value)?
        }
        Administration::DeleteParameter(name) => catalog.delete_parameter(&name).map(|()| Change::Deleted)?,
        Administration::PutLink(parameter) => catalog.put_link(cx, parameter, epochs.last())?,
        Administration::DeleteLink { vhost, component, name, number } => {
            catalog.delete_link(cx, &vhost, component, &name, number).map(|()| Change::Deleted)?
        }
        Administration::StageImport(part, on_conflict) => {
            Change::Imported { kept: imports.stage(cx, topology, requester, part, on_conflict)? }
        }
        Administration::Import(definitions, on_conflict) => return import(state, requester, definitions, on_conflict),
        Administration::ShareImport(shares) if imports.has(requester) => {
            catalog.share_import(cx, requester, shares).map(|()| Change::Updated)?
        }
        Administration::ShareImport(_) => return Err(Cause::PlacementChanged.into()),
        Administration::SettleImport(share, fate) => {
            return Ok((Change::Imported { kept: Vec::new() }, settle_share(state, share, fate)));
        }
        Administration::CloseConnections { connections, reason } => {
            sessions.close_connections(cx, topology, connections, Some(&Cause::ClosedByOperator(reason).into()));
            Change::Deleted
        }
        Administration::BeginConsoleLogin { user, digest } => {
            catalog.begin_console_login(cx, &user, digest).map(|()| Change::Created)?
        }
        Administration::Place(change) => catalog.change_placement(cx, change).map(|()| Change::Updated)?,
        Administration::EndConsoleLogin { user, digest } => {
            catalog.end_console_login(&user, &digest).map(|()| Change::Deleted)?
        }
    };
    Ok((done, None))
}
