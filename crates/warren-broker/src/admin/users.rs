//! Users and their permissions, which only administrators may see or change.

use std::ops::ControlFlow;

use warren_core::command::Administration;
use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::limits::PASSWORD_BYTES;
use warren_core::spec::{PasswordHash, Permissions, User, UserLimit, UserLimits, UserTag};
use warren_core::{Access, Error, ErrorKind, Name, UserName, VhostName};

use super::{Admin, ListRange, Page, Rows, VhostScope, rows_of};
use crate::Broker;
use crate::password::{Salt, random_salt};

/// A user's password, as a client gives it. It has no `Debug`, so that it cannot reach the log.
#[derive(Clone)]
pub enum Password {
    /// The user can log in only with a certificate.
    None,
    /// The broker hashes it. Empty text is no password.
    Plain(String),
    Hashed(PasswordHash),
}

/// A user to create or replace.
#[derive(Clone)]
pub struct NewUser {
    pub name: UserName,
    pub password: Password,
    pub tags: Vec<Name>,
}

/// A change to a user. What it leaves out stays as it is.
#[derive(Clone, Default)]
pub struct UserChange {
    pub password: Option<Password>,
    pub tags: Option<Vec<Name>>,
}

impl NewUser {
    pub(super) async fn hashed(self, broker: &Broker, salt: Salt) -> Result<User, Error> {
        Ok(User { name: self.name, password: self.password.hashed(broker, salt).await?, tags: self.tags })
    }
}

impl Password {
    /// Checks the length, and hashes it within the node's limit on Argon2 runs.
    async fn hashed(self, broker: &Broker, salt: Salt) -> Result<Option<PasswordHash>, Error> {
        Ok(match self {
            Password::None => None,
            Password::Plain(text) if text.is_empty() => None,
            Password::Plain(text) if text.len() > PASSWORD_BYTES => {
                return Err(ErrorKind::Invalid.because(format!("a password may have at most {PASSWORD_BYTES} bytes")));
            }
            Password::Plain(text) => Some(broker.hash_password(salt, text).await),
            Password::Hashed(hash) => Some(hash),
        })
    }
}

/// A user, with that user's limits.
#[derive(Clone, Debug)]
pub struct UserView {
    pub user: User,
    pub limits: UserLimits,
}

impl UserView {
    fn of(access: &Access, user: &User) -> Self {
        Self { user: user.clone(), limits: access.user_limits(&user.name) }
    }
}

/// One user's permissions in one virtual host.
#[derive(Clone, Debug)]
pub struct PermissionsView {
    pub vhost: VhostName,
    pub user: UserName,
    pub permissions: Permissions,
}

fn permissions_in(access: &Access, vhost: &VhostName, after: &str) -> impl Iterator<Item = PermissionsView> {
    access.permissions_in(vhost, after).map(move |(user, permissions)| PermissionsView {
        vhost: vhost.clone(),
        user: user.clone(),
        permissions: permissions.clone(),
    })
}

pub(super) fn read_permissions(
    access: &Access,
    vhost: &VhostName,
    after: UserName,
    page: &mut Page<PermissionsView>,
) -> ControlFlow<UserName> {
    page.fill(permissions_in(access, vhost, &after).map(|view| (view.user.clone(), Some(view))))
}

impl Admin {
    /// The tags of the user who has logged in, unless that user has been deleted since.
    pub fn own_tags(&self) -> Option<Vec<Name>> {
        self.login.tags(&self.broker.access()).map(Vec::from)
    }

    pub fn users(&self) -> Result<Rows<UserView>, Error> {
        Ok(self.users_where(self.administrators_access()?, |_, _| true))
    }

    pub(super) fn users_where(&self, access: Access, is_wanted: fn(&Access, &User) -> bool) -> Rows<UserView> {
        rows_of(self.broker.catalog.pages(UserName::default(), move |_, after: UserName, page: &mut Page<UserView>| {
            let row = |user: &User| is_wanted(&access, user).then(|| UserView::of(&access, user));
            page.fill(access.users(&after).map(|user| (user.name.clone(), row(user))))
        }))
    }

    pub fn user_page(&self, range: ListRange) -> Result<Vec<User>, Error> {
        Ok(self.administrators_access()?.users(&range.after).take(range.limit).cloned().collect())
    }

    pub fn users_without_permissions(&self) -> Result<Rows<UserView>, Error> {
        let access = self.administrators_access()?;
        Ok(self.users_where(access, |access, user| access.permissions_of(&user.name).next().is_none()))
    }

    pub fn user(&self, name: &UserName) -> Result<UserView, Error> {
        let access = self.administrators_access()?;
        access.user(name).map(|user| UserView::of(&access, user)).ok_or_else(|| Cause::UnknownUser(name.clone()).into())
    }

    /// Lists the users who have limits, from the first after `after`. Only an administrator sees other users'.
    pub fn user_limits(&self, after: &str) -> Result<Vec<(UserName, UserLimits)>, Error> {
        self.require(UserTag::Management)?;
        let access = self.broker.access();
        let sees_all = self.has_role(UserTag::Administrator);
        let visible = access.users(after).filter(|user| sees_all || user.name == *self.user_name());
        let all = visible.map(|user| (user.name.clone(), access.user_limits(&user.name)));
        Ok(all.filter(|(_, limits)| *limits != UserLimits::default()).collect())
    }

    pub fn limits_of(&self, user: &UserName) -> Result<UserLimits, Error> {
        if user == self.user_name() {
            return Ok(self.broker.access().user_limits(user));
        }
        Ok(self.user(user)?.limits)
    }

    /// Sets a limit of a user. `None` lifts it.
    pub async fn limit_user(&self, user: UserName, limit: UserLimit, value: Option<u64>) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::LimitUser { user, limit, value }).await.map(drop)
    }

    pub async fn put_user(&self, user: NewUser) -> Result<Change, Error> {
        self.require(UserTag::Administrator)?;
        let user = user.hashed(&self.broker, random_salt()).await?;
        self.broker.administer(&self.actor(), Administration::PutUser(user)).await
    }

    /// Creates or updates a user, and leaves the password unchanged.
    pub async fn put_user_tags(&self, user: UserName, tags: Vec<Name>) -> Result<Change, Error> {
        self.administer_as(UserTag::Administrator, Administration::PutUserTags { user, tags }).await
    }

    /// Creates or updates a user, and leaves the tags unchanged. They are read after the hashing, which may be slow.
    pub async fn put_user_password(&self, name: UserName, password: Password) -> Result<Change, Error> {
        let password = self.hash_password(password).await?;
        self.broker.catch_up().await?;
        let tags = self.broker.access().user(&name).map(|user| user.tags.clone()).unwrap_or_default();
        self.administer_as(UserTag::Administrator, Administration::PutUser(User { name, password, tags })).await
    }

    /// Changes a user who exists, and returns the result.
    pub async fn update_user(&self, name: UserName, change: UserChange) -> Result<User, Error> {
        let update = Administration::UpdateUser {
            keeps_password: change.password.is_none(),
            keeps_tags: change.tags.is_none(),
            user: User {
                name: name.clone(),
                password: match change.password {
                    Some(password) => self.hash_password(password).await?,
                    None => None,
                },
                tags: change.tags.unwrap_or_default(),
            },
        };
        self.administer_as(UserTag::Administrator, update).await?;
        // An administrator may just have taken away their own tag.
        let user = self.broker.access().user(&name).cloned();
        user.ok_or_else(|| Cause::UnknownUser(name).into())
    }

    /// Hashes a password as this node would to store it.
    pub async fn hash_password(&self, password: Password) -> Result<Option<PasswordHash>, Error> {
        self.require(UserTag::Administrator)?;
        password.hashed(&self.broker, random_salt()).await
    }

    pub async fn delete_user(&self, name: UserName) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::DeleteUser(name)).await.map(drop)
    }

    /// Deletes those of the users that exist. The caller may be one of them, so it is authorised only once.
    pub async fn delete_users(&self, names: Vec<UserName>) -> Result<(), Error> {
        self.require(UserTag::Administrator)?;
        for name in names {
            match self.broker.administer(&self.actor(), Administration::DeleteUser(name)).await {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn permissions(&self, scope: &VhostScope) -> Result<Rows<PermissionsView>, Error> {
        self.require(UserTag::Administrator)?;
        self.list_in_catalog(scope, |machine, vhost, after: UserName, page| {
            read_permissions(machine.access(), vhost, after, page)
        })
    }

    /// Lists a user's permissions, by virtual host.
    pub fn permissions_of(&self, name: &UserName) -> Result<Rows<PermissionsView>, Error> {
        let user = self.user(name)?.user.name;
        self.list_in_catalog(&VhostScope::Visible, move |machine, vhost, (): (), page: &mut Page<PermissionsView>| {
            let found = machine.access().permissions(vhost, &user).cloned();
            page.add(found.map(|permissions| PermissionsView {
                vhost: vhost.clone(),
                user: user.clone(),
                permissions,
            }));
            ControlFlow::Continue(())
        })
    }

    /// Lists some of the permissions in a virtual host, by user.
    pub fn permissions_page(&self, vhost: &VhostName, range: ListRange) -> Result<Vec<PermissionsView>, Error> {
        let access = self.administrators_access()?;
        self.check_visible(vhost)?;
        Ok(permissions_in(&access, vhost, &range.after).take(range.limit).collect())
    }

    pub fn find_permissions(&self, vhost: VhostName, user: UserName) -> Result<Option<PermissionsView>, Error> {
        let found = self.administrators_access()?.permissions(&vhost, &user).cloned();
        Ok(found.map(|permissions| PermissionsView { vhost, user, permissions }))
    }

    pub async fn put_permissions(
        &self,
        vhost: VhostName,
        user: UserName,
        permissions: Permissions,
    ) -> Result<Change, Error> {
        self.administer_as(UserTag::Administrator, Administration::PutPermissions { vhost, user, permissions }).await
    }

    pub async fn delete_permissions(&self, vhost: VhostName, user: UserName) -> Result<(), Error> {
        self.administer_as(UserTag::Administrator, Administration::DeletePermissions { vhost, user }).await.map(drop)
    }

    /// Returns all users and permissions, if the caller is an administrator.
    fn administrators_access(&self) -> Result<Access, Error> {
        self.require(UserTag::Administrator)?;
        Ok(self.broker.access())
    }
}
