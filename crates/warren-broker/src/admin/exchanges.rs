//! Listing, declaring and deleting exchanges.

use std::ops::ControlFlow;

use warren_core::effect::Change;
use warren_core::error::Cause;
use warren_core::spec::{DeleteConditions, ExchangeSpec};
use warren_core::view::ExchangeView;
use warren_core::{Error, ExchangeName, Machine, Resource, VhostName, operation};

use super::{Admin, ListRange, Page, Rows, VhostScope};
use crate::names::check_new_exchange;

/// The place is `None` at the start, because the empty name is that of the default exchange, which comes first.
fn read_exchanges(
    machine: &Machine,
    vhost: &VhostName,
    after: Option<ExchangeName>,
    page: &mut Page<ExchangeView>,
) -> ControlFlow<Option<ExchangeName>> {
    let Some(after) = after else {
        return page.fill(machine.all_exchanges_in(vhost).map(|view| (Some(view.spec.name.clone()), Some(view))));
    };
    let later = machine.exchanges_in(vhost, &after);
    page.fill(later.map(|spec| (Some(spec.name.clone()), machine.exchange(vhost, &spec.name))))
}

impl Admin {
    /// Lists exchanges, with the default exchange of each virtual host.
    pub fn exchanges(&self, scope: &VhostScope) -> Result<Rows<ExchangeView>, Error> {
        self.list(scope, read_exchanges)
    }

    /// Lists some exchanges, without the default exchange.
    pub async fn exchange_page(&self, vhost: &VhostName, range: ListRange) -> Result<Vec<ExchangeSpec>, Error> {
        self.read_page(vhost, move |machine, vhost| {
            machine.exchanges_in(vhost, &range.after).take(range.limit).cloned().collect()
        })
        .await
    }

    pub async fn exchange(&self, vhost: &VhostName, name: &ExchangeName) -> Result<ExchangeView, Error> {
        let found = self.find_exchange(vhost, name.clone()).await?;
        found.ok_or_else(|| Cause::NotFound(Resource::exchange(vhost, name)).into())
    }

    /// Declares an exchange, and says whether that has created it.
    pub async fn declare_exchange(&self, vhost: &VhostName, spec: ExchangeSpec) -> Result<Change, Error> {
        let earlier = self.find_exchange(vhost, spec.name.clone()).await?;
        check_new_exchange(&spec.name)?;
        self.session(vhost)?.call(operation::declare_exchange(spec)).await?;
        Ok(if earlier.is_some() { Change::Updated } else { Change::Created })
    }

    pub async fn delete_exchange(
        &self,
        vhost: &VhostName,
        name: ExchangeName,
        conditions: DeleteConditions,
    ) -> Result<(), Error> {
        self.session(vhost)?.call(operation::delete_exchange(name, conditions)).await
    }

    async fn find_exchange(&self, vhost: &VhostName, name: ExchangeName) -> Result<Option<ExchangeView>, Error> {
        self.read_vhost(vhost, move |machine, vhost| machine.exchange(vhost, &name)).await
    }
}
