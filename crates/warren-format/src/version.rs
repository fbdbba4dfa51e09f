//! Versions. One number stands for the formats and for the machine's behaviour, which change together.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The version of a cluster, of its data, or the newest that a build knows. It may be one that this build does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u32);

impl Version {
    /// Release 0.1. A struct is an array of its fields.
    pub const V1: Self = Self(1);
    /// Release 0.2. A struct is a map from tags to fields, so later versions can add fields and leave others out.
    pub const V2: Self = Self(2);

    pub const NEWEST: Self = Self::V2;
    /// Users have data of the versions up to this one, so their bytes and their results never change.
    pub const RELEASED: Self = Self::V2;

    /// Every version that users have data of.
    pub fn released() -> impl Iterator<Item = Self> {
        (Self::V1.0..=Self::RELEASED.0).map(Self)
    }
}

impl Default for Version {
    /// Data that names no version is of the first.
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
