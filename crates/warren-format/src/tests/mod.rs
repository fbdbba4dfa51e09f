//! The golden bytes of every form in every version, and the rules for adding to a form.

mod additions;
mod sample;

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;

pub use sample::Sample;

use crate::file::{Manifest, Owner, backup_header, backup_version};
use crate::{
    Version, catalog, command, decode, doctor, encode, feed, group, history, log, message, peer, read, state, token,
};

/// A line of a golden file: a form or one of its variants, the bytes of its sample, and those of its bare
/// sample if they differ.
pub type Golden = String;

pub fn golden<T: Sample>(name: &str, version: Version) -> Vec<Golden> {
    let hex = |sample: T| {
        let bytes = encode(&sample, version).unwrap();
        assert_eq!(decode::<T>(&bytes).unwrap(), sample, "{name} does not read back in version {version}");
        format!(" {:x}", Bytes::from(bytes))
    };
    let [bare, full] = [true, false].map(|bare| {
        sample::BARE.set(bare);
        T::samples(version)
    });
    let line = |((tag, full), (_, bare)): ((&str, T), (&str, T))| {
        let bare = if bare == full { String::new() } else { hex(bare) };
        format!("{}:{}{bare}\n", format!("{name} {tag}").trim_end(), hex(full))
    };
    full.into_iter().zip(bare).map(line).collect()
}

fn all_golden(version: Version) -> Vec<Golden> {
    let modules = [
        catalog::samples,
        command::samples,
        log::samples,
        message::samples,
        peer::samples,
        state::samples,
        token::samples,
        group::samples,
        feed::samples,
        read::samples,
        history::samples,
        doctor::samples,
    ];
    modules.into_iter().flat_map(|samples| samples(version)).collect()
}

fn golden_file(version: Version) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("golden/version-{version}.txt"))
}

/// A new form may show in an old version's samples, since only a field or a variant with `since` can lead to it.
#[test]
fn every_form_has_its_golden_bytes_in_every_version() {
    for version in (1..=Version::NEWEST.0).map(Version) {
        let file = fs::read_to_string(golden_file(version)).unwrap();
        let form_of = |line: &str| line.split([' ', ':']).next().map(str::to_owned);
        let pinned_forms: Vec<_> = file.lines().map(form_of).collect();
        let mut lines = all_golden(version);
        let advice = if version <= Version::RELEASED {
            lines.retain(|line| pinned_forms.contains(&form_of(line)));
            "it is released: mark what is new with [since], and leave the rest as it is"
        } else {
            "if that is meant, run `make golden`"
        };
        for (line, pinned) in lines.iter().zip(file.split_inclusive('\n')) {
            assert_eq!(line, pinned, "version {version} has changed; {advice}");
        }
        assert_eq!(lines.len(), file.lines().count(), "version {version} has changed; {advice}");
    }
}

#[test]
#[ignore = "rewrites the golden files of unreleased versions: see `make golden`"]
fn write_golden() {
    for version in (Version::RELEASED.0..Version::NEWEST.0).map(|before| Version(before + 1)) {
        fs::write(golden_file(version), all_golden(version).concat()).unwrap();
    }
}

#[test]
fn a_manifest_is_the_json_that_the_first_release_reads() {
    let identity = Owner { node: 1, raft_id: 2, cluster: Some(3), rejoining: false };
    assert_eq!(
        serde_json::to_string(&Manifest {
            format: Version::V1,
            identity,
            state: Some(4),
            groups: Default::default(),
            checksum: None
        })
        .unwrap(),
        r#"{"format":1,"identity":{"node":1,"raft_id":2,"cluster":3,"rejoining":false},"state":4}"#
    );
}

#[test]
fn a_backups_header_names_any_version() {
    assert_eq!(backup_header(Version::V1), "Warren backup, format 1\n");
    assert_eq!(backup_version("Warren backup, format 12\n"), Some(Version(12)));
    for line in ["Warren backup, format 1", "Warren backup, format 0\n", "Warren backup, format one\n", "\n"] {
        assert_eq!(backup_version(line), None, "{line:?}");
    }
}
