//! Bindings. Each queue also shows one from the default exchange, which the machine does not keep.

use futures::TryStreamExt;
use warren_core::spec::{BindingSpec, Target};
use warren_core::{Error, ErrorKind, ExchangeName, Resource, VhostName, operation};

use super::{Admin, Rows, VhostScope};
use crate::reads::{List, Place};

/// A binding, with its virtual host.
#[derive(Clone, Debug)]
pub struct BindingView {
    pub vhost: VhostName,
    pub spec: BindingSpec,
    /// Grows from one declared binding to the next.
    pub(crate) number: u64,
}

impl Admin {
    /// Lists bindings. In each virtual host, those of the default exchange come first.
    pub fn bindings(&self, scope: &VhostScope) -> Result<Rows<BindingView>, Error> {
        self.list(scope, List::Bindings)
    }

    /// Lists some declared bindings, oldest first, each with the number that `after` takes.
    pub async fn binding_page(
        &self,
        vhost: &VhostName,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, BindingSpec)>, Error> {
        self.check_inside(vhost)?;
        let views = self.broker.list_part(vhost, List::DeclaredBindings, Place::after_number(after), limit).await?;
        Ok(views.into_iter().map(|view: BindingView| (view.number, view.spec)).collect())
    }

    /// Lists the bindings from an exchange. A missing exchange has none.
    pub fn bindings_from(&self, vhost: &VhostName, source: ExchangeName) -> Result<Rows<BindingView>, Error> {
        self.list(&VhostScope::Only(vhost.clone()), List::BindingsFrom(source))
    }

    /// Lists the bindings to a queue or an exchange. A missing target has none.
    pub fn bindings_to(&self, vhost: &VhostName, target: Target) -> Result<Rows<BindingView>, Error> {
        self.list(&VhostScope::Only(vhost.clone()), List::BindingsTo(target))
    }

    /// Passes if there is a binding that [`Self::unbind`] would remove.
    pub async fn check_bound(&self, vhost: &VhostName, spec: &BindingSpec) -> Result<(), Error> {
        let mut bindings = self.bindings_to(vhost, spec.target.clone())?;
        while let Some(BindingView { spec: found, .. }) = bindings.try_next().await? {
            if found.source == spec.source && found.key == spec.key && found.arguments.equivalent(&spec.arguments) {
                return Ok(());
            }
        }
        let target = match &spec.target {
            Target::Queue(name) => Resource::queue(vhost, name),
            Target::Exchange(name) => Resource::exchange(vhost, name),
        };
        let BindingSpec { source, key, .. } = spec;
        let text = format!("no binding with key '{key}' and these arguments from exchange '{source}' to {target}");
        Err(ErrorKind::NotFound.because(text))
    }

    pub async fn bind(&self, vhost: &VhostName, spec: BindingSpec) -> Result<(), Error> {
        self.session(vhost).await?.call(operation::bind(spec)).await
    }

    pub async fn unbind(&self, vhost: &VhostName, spec: BindingSpec) -> Result<(), Error> {
        self.session(vhost).await?.call(operation::unbind(spec)).await
    }
}
