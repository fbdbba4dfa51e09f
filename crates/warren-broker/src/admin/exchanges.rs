//! Listing, declaring and deleting exchanges.

use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::spec::{DeleteConditions, ExchangeSpec};
use warren_core::view::ExchangeView;
use warren_core::{Error, ExchangeName, Resource, VhostName, operation};

use super::{Admin, ListRange, Rows, VhostScope};
use crate::names::check_new_exchange;
use crate::reads::List;

impl Admin {
    /// Lists exchanges, with the default exchange of each virtual host.
    pub fn exchanges(&self, scope: &VhostScope) -> Result<Rows<ExchangeView>, Error> {
        self.list(scope, List::Exchanges)
    }

    /// Lists some exchanges, without the default exchange.
    pub async fn exchange_page(&self, vhost: &VhostName, range: ListRange) -> Result<Vec<ExchangeView>, Error> {
        self.list_part(vhost, List::Exchanges, range).await
    }

    pub async fn exchange(&self, vhost: &VhostName, name: &ExchangeName) -> Result<ExchangeView, Error> {
        let found = self.find_exchange(vhost, name.clone()).await?;
        found.ok_or_else(|| Cause::NotFound(Resource::exchange(vhost, name)).into())
    }

    /// Declares an exchange, and says whether that has created it.
    pub async fn declare_exchange(&self, vhost: &VhostName, spec: ExchangeSpec) -> Result<Change, Error> {
        let earlier = self.find_exchange(vhost, spec.name.clone()).await?;
        check_new_exchange(&spec.name)?;
        self.session(vhost).await?.call(operation::declare_exchange(spec)).await?;
        Ok(if earlier.is_some() { Change::Updated } else { Change::Created })
    }

    pub async fn delete_exchange(
        &self,
        vhost: &VhostName,
        name: ExchangeName,
        conditions: DeleteConditions,
    ) -> Result<(), Error> {
        self.session(vhost).await?.call(operation::delete_exchange(name, conditions)).await
    }

    async fn find_exchange(&self, vhost: &VhostName, name: ExchangeName) -> Result<Option<ExchangeView>, Error> {
        self.find(vhost, List::Exchange(name)).await
    }
}
