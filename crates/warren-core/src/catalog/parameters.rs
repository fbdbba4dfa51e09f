//! The cluster's name, and global parameters: values that tools keep in the broker, and that mean nothing to it.

use std::collections::BTreeMap;

use warren_ids::Name;

use super::Catalog;
use crate::effect::Change;
use crate::error::{Cause, Error};
use crate::limits;
use crate::spec::check_name;

impl Catalog {
    pub(crate) fn set_cluster_name(&mut self, name: Name) {
        self.access.cluster_name = Some(name);
    }

    pub(crate) fn parameters(&self) -> &BTreeMap<Name, String> {
        &self.parameters
    }

    pub(crate) fn put_parameter(&mut self, name: Name, value: String) -> Result<Change, Error> {
        check_name("parameter", &name)?;
        let others = self.parameters.iter().filter(|(other, _)| **other != name);
        let bytes: usize = others.chain([(&name, &value)]).map(|(name, value)| name.len() + value.len()).sum();
        if bytes > limits::PARAMETER_BYTES {
            return Err(Cause::ParametersTooLarge.into());
        }
        Ok(Change::after_replacing(self.parameters.insert(name, value)))
    }

    pub(crate) fn delete_parameter(&mut self, name: &Name) -> Result<(), Error> {
        self.parameters.remove(name).map(drop).ok_or_else(|| Cause::UnknownParameter(name.clone()).into())
    }
}
