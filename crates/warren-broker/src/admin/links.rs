//! Shovels and federation: their parameters, which policymakers may change, and how their links are doing.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::spec::{Component, LinkParameter, UserTag};
use warren_core::{Error, ErrorKind, Name, Version, VhostName};

use super::{Admin, Rows, Sight, VhostScope};
use crate::groups::Ask;
use crate::links::{Link, LinkKind, LinkStatus, uris_of};

impl Admin {
    /// The values are whole, with the passwords in their URIs.
    pub fn link_parameters(&self, scope: &VhostScope) -> Result<Rows<LinkParameter>, Error> {
        self.require(UserTag::Policymaker)?;
        let access = self.broker.access();
        let stored =
            self.vhosts_in(&access, scope, Sight::Inside)?.into_iter().flat_map(|spec| access.links_in(&spec.name));
        let parameters: Vec<_> = stored.map(|link| link.parameter.clone()).collect();
        Ok(stream::iter(parameters).map(|parameter| Ok(LinkParameter::clone(&parameter))).boxed())
    }

    pub async fn put_link_parameter(&self, parameter: LinkParameter) -> Result<Change, Error> {
        self.check_link_author(&parameter.vhost)?;
        // A link has all rights in the virtual hosts of this broker that it names.
        for uri in uris_of(&parameter)?.iter().filter(|uri| uri.remote.is_none()) {
            if self.check_inside(&uri.vhost).is_err() {
                let (user, vhost) = (self.user_name(), &uri.vhost);
                let text = format!("a URI names the vhost '{vhost}', which is missing or closed to user '{user}'");
                return Err(ErrorKind::Invalid.because(text));
            }
        }
        self.broker.administer(&self.actor(), Administration::PutLink(parameter)).await
    }

    pub async fn delete_link_parameter(
        &self,
        vhost: &VhostName,
        component: Component,
        name: &Name,
    ) -> Result<(), Error> {
        self.check_link_author(vhost)?;
        let delete = Administration::DeleteLink { vhost: vhost.clone(), component, name: name.clone(), number: None };
        self.broker.administer(&self.actor(), delete).await.map(drop)
    }

    /// The links of all nodes, by virtual host, kind and name. A shovel that no node has reported shows as starting.
    pub async fn links(&self, scope: &VhostScope) -> Result<Vec<LinkStatus>, Error> {
        self.require(UserTag::Policymaker).or_else(|_| self.require(UserTag::Monitoring))?;
        let access = self.broker.access();
        let mut vhosts = self.vhosts_in(&access, scope, Sight::Inside)?;
        vhosts.retain(|spec| access.link_count(&spec.name) > 0);
        if vhosts.is_empty() {
            return Ok(Vec::new());
        }
        let only = if let VhostScope::Only(vhost) = scope { Some(vhost) } else { None };
        let mut reported = BTreeMap::<VhostName, BTreeMap<Name, LinkStatus>>::new();
        for status in self.broker.link_statuses(only).await {
            reported.entry(status.vhost.clone()).or_default().insert(status.id.clone(), status);
        }
        let mut statuses = Vec::new();
        for spec in vhosts {
            let mut in_vhost = reported.remove(&spec.name).unwrap_or_default();
            for stored in access.links_in(&spec.name).filter(|link| link.parameter.component == Component::Shovel) {
                let starting = || Some(LinkStatus::starting(&Link::of_shovel(stored)?, self.broker.node_id()));
                statuses.extend(in_vhost.remove(&stored.parameter.name).or_else(starting));
            }
            let mut federation: Vec<_> = in_vhost.into_values().filter(|link| link.kind != LinkKind::Shovel).collect();
            federation.sort_by_key(|link| (link.kind, link.name.clone(), link.upstream.clone()));
            statuses.extend(federation);
        }
        Ok(statuses)
    }

    /// Has a link give back what it holds, and connect again at once.
    pub async fn restart_link(&self, vhost: &VhostName, id: &Name) -> Result<(), Error> {
        self.check_link_author(vhost)?;
        let ask = Ask::RestartLink { vhost: vhost.clone(), id: id.clone() };
        let is_found = self.broker.links.restart(vhost.clone(), id.clone())
            || self.broker.version() >= Version::V2 && self.broker.ask_other_nodes(&ask).await.contains(&true)
            // A shovel exists as long as its parameter does, though it starts and stops a moment later.
            || self.broker.access().link(vhost, Component::Shovel, id).is_some();
        if is_found { Ok(()) } else { Err(ErrorKind::NotFound.because(format!("no link '{id}' in vhost '{vhost}'"))) }
    }

    fn check_link_author(&self, vhost: &str) -> Result<(), Error> {
        self.require(UserTag::Policymaker)?;
        self.check_inside(vhost)
    }
}
