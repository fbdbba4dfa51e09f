//! What earlier releases have stored and sent, as `tests/fixtures` has it.

pub(crate) mod recorded_disk;
mod recorded_frames;

use std::path::{Path, PathBuf};

use warren_format::Version;

fn fixture(version: Version, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/fixtures/version-{version}/{name}"))
}
