//! The cluster's name, and global parameters: values that tools keep in the broker, and that mean nothing to it.

use std::collections::BTreeMap;

use warren_ids::Name;

use super::Catalog;
use crate::effect::Change;
use crate::error::{Cause, Error};
use crate::limits;
use crate::spec::check_name;

/// Checks a parameter's name, and that it fits beside the present ones.
pub(crate) fn check_parameter<'a>(
    name: &Name,
    value: &str,
    present: impl Iterator<Item = (&'a Name, &'a String)>,
) -> Result<(), Error> {
    check_name("parameter", name)?;
    let others: usize = present.filter(|(other, _)| *other != name).map(|(name, value)| name.len() + value.len()).sum();
    if others + name.len() + value.len() > limits::PARAMETER_BYTES {
        return Err(Cause::ParametersTooLarge.into());
    }
    Ok(())
}

impl Catalog {
    pub(crate) fn set_cluster_name(&mut self, name: Name) {
        self.access.cluster_name = Some(name);
    }

    pub(crate) fn parameters(&self) -> &BTreeMap<Name, String> {
        &self.parameters
    }

    pub(crate) fn put_parameter(&mut self, name: Name, value: String) -> Result<Change, Error> {
        check_parameter(&name, &value, self.parameters.iter())?;
        Ok(Change::after_replacing(self.parameters.insert(name, value)))
    }

    pub(crate) fn delete_parameter(&mut self, name: &Name) -> Result<(), Error> {
        self.parameters.remove(name).map(drop).ok_or_else(|| Cause::UnknownParameter(name.clone()).into())
    }
}
