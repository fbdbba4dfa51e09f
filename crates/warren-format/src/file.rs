//! The two files that name their own version, and are read before anything else is.

use serde::{Deserialize, Serialize};

use crate::Version;

/// `warren.json`, which marks a data directory as Warren's. The names of the fields are the format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Nothing in the directory is newer than this.
    pub format: Version,
    pub identity: Owner,
    /// The number in the name of the state's directory. `None` until both databases have been made.
    pub state: Option<u64>,
    /// The XXH3 of the rest, as compact JSON. The first release writes none, and ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<u64>,
}

/// The node, Raft member and cluster that a data directory belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub node: u64,
    pub raft_id: u64,
    pub cluster: Option<u64>,
    pub rejoining: bool,
}

/// The part of a [`Manifest`] that every version has.
#[derive(Deserialize)]
pub struct AnyManifest {
    pub format: Version,
}

const BACKUP_PREFIX: &str = "Warren backup, format ";

/// Returns the first line of a backup. After it come the [`Piece`](crate::peer::Piece)s of a snapshot, each behind its
/// length.
pub fn backup_header(version: Version) -> String {
    format!("{BACKUP_PREFIX}{version}\n")
}

/// Reads the version from a backup's header. `None` if the line is not one.
pub fn backup_version(header: &str) -> Option<Version> {
    let number = header.strip_prefix(BACKUP_PREFIX)?.strip_suffix('\n')?.parse().ok()?;
    Some(Version(number)).filter(|version| *version >= Version::V1)
}
