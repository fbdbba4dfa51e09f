//! The administration API: typed operations that authorise their caller, and return owned views.
//!
//! Every rule of who may see or change what is here, so that it is the same on all fronts.

mod audit;
mod bindings;
mod browsing;
mod chosen;
mod clients;
mod cluster;
mod definitions;
mod doctor;
mod exchanges;
mod findings;
mod history;
mod importing;
mod keys;
mod links;
mod message_files;
mod overview;
mod policies;
mod queues;
mod redrive;
mod streams;
mod tokens;
mod topic_permissions;
mod totals;
mod users;
mod vhosts;

use std::ops::ControlFlow;
use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::spec::{UserTag, VhostSpec};
use warren_core::{Access, Error, ErrorKind, Machine, UserName, VhostName};

pub use bindings::BindingView;
pub use browsing::{BROWSED_MESSAGES, BrowseOptions, BrowsedPage, DEAD_LETTER_GROUPS, DeadLetterGroups};
pub use chosen::{ChosenReport, TakeBack};
pub use clients::ConnectionFilter;
pub use cluster::{ClusterStatus, MemberStatus};
pub use definitions::{ClusterExport, Export};
pub use findings::{Findings, Notes};
pub use importing::{Import, ImportOptions, ImportReport};
pub use message_files::{ExportedPage, LOADED_MESSAGES, LoadReport};
pub use overview::{Churn, Overview};
pub use policies::{Parameters, PolicyView};
pub use redrive::{RedriveProgress, RedriveSelection};
pub use tokens::page_token_at;
pub use topic_permissions::TopicPermissionsView;

pub use totals::{QueueTotals, TrafficTotals};
pub use users::{NewUser, Password, PermissionsView, UserChange, UserView};
pub use vhosts::{VhostChange, VhostGroups, VhostView};

use crate::audit::Actor;
pub use crate::reads::Rows;
use crate::reads::{FromRow, List, Outage, Page, Place, Row, RowSize, VhostWalk, views};
use crate::{Broker, CallSession, Login};

/// The broker as one logged-in user may administer it. Each method checks that user's tags and permissions.
#[derive(Clone)]
pub struct Admin {
    broker: Arc<Broker>,
    login: Login,
}

/// The virtual hosts that a list covers.
#[derive(Clone, Debug)]
pub enum VhostScope {
    /// All that the user may see.
    Visible,
    /// One, which is an error if the user may not see it.
    Only(VhostName),
}

/// A part of a list that is in the order of its names.
#[derive(Clone, Debug)]
pub struct ListRange {
    /// The name after which the part begins. Empty means from the start.
    pub after: String,
    pub limit: usize,
}

/// What of a virtual host is asked for. As in RabbitMQ, a `monitoring` user sees that every one exists, and its clients,
/// but not what is declared in it.
#[derive(Clone, Copy)]
enum Sight {
    /// Its settings, totals and consumers.
    Outside,
    /// Its queues, exchanges, bindings and policies.
    Inside,
}

impl Sight {
    /// The tags that show it without permissions.
    fn tags(self) -> &'static [UserTag] {
        match self {
            Self::Outside => &[UserTag::Administrator, UserTag::Monitoring],
            Self::Inside => &[UserTag::Administrator],
        }
    }

    fn is_open_to(self, login: &Login, access: &Access, vhost: &str) -> bool {
        self.tags().iter().any(|tag| login.has_tag(access, *tag)) || login.has_access(access, vhost)
    }
}

/// The rows of the catalog's pages.
fn rows_of<R: Send + 'static>(pages: BoxStream<'static, Vec<R>>) -> Rows<R> {
    pages.flat_map(stream::iter).map(Ok).boxed()
}

impl Broker {
    /// Returns the administration API for a user.
    pub fn admin(self: &Arc<Self>, login: Login) -> Admin {
        Admin { broker: self.clone(), login }
    }
}

impl Admin {
    pub fn login(&self) -> &Login {
        &self.login
    }

    pub fn user_name(&self) -> &UserName {
        self.login.user()
    }

    /// Passes if the user has the tag, or one that includes it. A front may ask this before it reads a long request.
    pub fn require(&self, tag: UserTag) -> Result<(), Error> {
        self.login.check_unexpired()?;
        if self.has_role(tag) {
            return Ok(());
        }
        let text = format!("user '{}' does not have the tag '{}'", self.user_name(), tag.as_str());
        Err(ErrorKind::AccessRefused.because(text))
    }

    /// Passes if the virtual host exists and the user may know of it.
    pub fn check_visible(&self, vhost: &str) -> Result<(), Error> {
        self.broker.check_access(&self.login, vhost, Sight::Outside.tags())
    }

    /// Passes if the user may also see what is declared in it.
    fn check_inside(&self, vhost: &str) -> Result<(), Error> {
        self.broker.check_access(&self.login, vhost, Sight::Inside.tags())
    }

    fn actor(&self) -> Actor {
        Actor::of(&self.login)
    }

    /// Whether the user has a tag's powers. `administrator` includes every tag, and the other roles `management`.
    fn has_role(&self, role: UserTag) -> bool {
        let access = self.broker.access();
        let has = |tag: UserTag| self.login.has_tag(&access, tag);
        let is_included =
            matches!(role, UserTag::Management) && (has(UserTag::Monitoring) || has(UserTag::Policymaker));
        is_included || has(role) || has(UserTag::Administrator)
    }

    /// Whether the user sees every virtual host, and the connections of other users.
    fn sees_everything(&self) -> bool {
        self.has_role(UserTag::Monitoring)
    }

    fn walk(&self, scope: &VhostScope) -> Result<VhostWalk, Error> {
        if let VhostScope::Only(vhost) = scope {
            self.check_visible(vhost)?;
            return Ok(VhostWalk::new(Some(vhost.clone()), |_, _| true));
        }
        let login = self.login.clone();
        Ok(VhostWalk::new(None, move |machine, vhost| Sight::Outside.is_open_to(&login, machine.access(), vhost)))
    }

    /// Lists what the catalog has of each virtual host in the scope.
    fn list_in_catalog<K: Default + Send + 'static, R: RowSize>(
        &self,
        scope: &VhostScope,
        read: impl Fn(&Machine, &VhostName, K, &mut Page<R>) -> ControlFlow<K> + Send + Sync + 'static,
    ) -> Result<Rows<R>, Error> {
        Ok(rows_of(self.broker.catalog.pages_in(self.walk(scope)?, read)))
    }

    /// The virtual hosts of `access` that are in the scope.
    fn vhosts_in<'a>(&self, access: &'a Access, scope: &VhostScope, sight: Sight) -> Result<Vec<&'a VhostSpec>, Error> {
        self.login.check_unexpired()?;
        if let VhostScope::Only(vhost) = scope {
            self.broker.check_access(&self.login, vhost, sight.tags())?;
            return Ok(access.vhost(vhost).into_iter().collect());
        }
        Ok(access.vhosts("").filter(|spec| sight.is_open_to(&self.login, access, &spec.name)).collect())
    }

    fn rows_in(&self, specs: &[&VhostSpec], list: List, outage: Outage) -> Rows<Row> {
        let vhosts = specs.iter().map(|spec| (spec.name.clone(), spec.group())).collect();
        self.broker.list_vhosts(vhosts, |_| list.clone(), outage)
    }

    /// Lists what is declared in each virtual host in the scope.
    fn list<R: FromRow>(&self, scope: &VhostScope, list: List) -> Result<Rows<R>, Error> {
        self.list_with(Sight::Inside, scope, list)
    }

    /// Only a list of one virtual host fails if that is down.
    fn list_with<R: FromRow>(&self, sight: Sight, scope: &VhostScope, list: List) -> Result<Rows<R>, Error> {
        let outage = if matches!(scope, VhostScope::Only(_)) { Outage::Fail } else { Outage::Bear };
        Ok(views(self.rows_in(&self.vhosts_in(&self.broker.access(), scope, sight)?, list, outage)))
    }

    /// Reads a part of a list from one virtual host, if the user may see it.
    async fn list_part<R: FromRow>(&self, vhost: &VhostName, list: List, range: ListRange) -> Result<Vec<R>, Error> {
        self.check_inside(vhost)?;
        self.broker.list_part(vhost, list, Place::after_name(range.after), range.limit).await
    }

    /// Reads one object from a virtual host, if the user may see it.
    async fn find<R: FromRow>(&self, vhost: &VhostName, list: List) -> Result<Option<R>, Error> {
        self.check_inside(vhost)?;
        self.broker.find(vhost, list).await
    }

    /// Opens a session, which checks each operation against the user's permissions in the virtual host.
    async fn session(&self, vhost: &VhostName) -> Result<CallSession, Error> {
        self.broker.open_management_call(&self.login, vhost.clone()).await
    }

    /// Makes a change that takes a tag.
    async fn administer_as(&self, tag: UserTag, administration: Administration) -> Result<Change, Error> {
        self.require(tag)?;
        self.broker.administer(&self.actor(), administration).await
    }
}
