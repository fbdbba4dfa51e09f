//! The memory that this process's own cgroup allows it, in version 1 or 2 of cgroups.

use std::fs;
use std::path::Path;

use procfs_core::process::{MountInfo, MountInfos};
use procfs_core::{FromRead, ProcessCGroup, ProcessCGroups};

/// `None` if there is no limit.
pub fn memory_limit() -> Option<u64> {
    let groups = ProcessCGroups::from_file("/proc/self/cgroup").ok()?;
    lowest_limit(&groups.0, &MountInfos::from_file("/proc/self/mountinfo").ok()?.0)
}

/// A limit on a group holds for all below it, so those of the groups above count too.
fn lowest_limit(groups: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<u64> {
    let limit_in = |mount: &MountInfo| {
        let (group, file) = match mount.fs_type.as_str() {
            "cgroup2" => (groups.iter().find(|group| group.hierarchy == 0)?, "memory.max"),
            "cgroup" if mount.super_options.contains_key("memory") => (
                groups.iter().find(|group| group.controllers.iter().any(|name| name == "memory"))?,
                "memory.limit_in_bytes",
            ),
            _ => return None,
        };
        // A container may have only its own part of the tree mounted.
        let below_mount = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
        let limits = below_mount
            .ancestors()
            .filter_map(|group| fs::read_to_string(mount.mount_point.join(group).join(file)).ok());
        limits.filter_map(|text| text.trim().parse().ok()).min()
    };
    mounts.iter().filter_map(limit_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `mount` is the root of the mounted part, and the file system's type, source and options.
    fn limit_with(own_groups: &str, mount: (&str, &str), files: &[(&str, &str)]) -> Option<u64> {
        let tree = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = tree.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let line = format!("2 1 0:2 {} {} rw - {}", mount.0, tree.path().display(), mount.1);
        lowest_limit(
            &ProcessCGroups::from_read(own_groups.as_bytes()).unwrap().0,
            &[MountInfo::from_line(&line).unwrap()],
        )
    }

    #[test]
    fn the_limit_is_the_lowest_from_the_processs_own_group_upwards() {
        let version_2 = ("/", "cgroup2 cgroup2 rw");
        let files =
            [("a/memory.max", "700"), ("a/b/memory.max", "max"), ("a/c/memory.max", "500"), ("d/memory.max", "max")];
        assert_eq!(limit_with("0::/a/b", version_2, &files), Some(700));
        assert_eq!(limit_with("0::/a/c", version_2, &files), Some(500));
        assert_eq!(limit_with("0::/d", version_2, &files), None);
        assert_eq!(limit_with("0::/", version_2, &[("memory.max", "900")]), Some(900));

        let files =
            [("memory.limit_in_bytes", "800"), ("a/memory.limit_in_bytes", "600"), ("b/memory.limit_in_bytes", "1")];
        assert_eq!(limit_with("5:cpu:/b\n4:memory:/a\n0::/", ("/", "cgroup cgroup rw,memory"), &files), Some(600));
        assert_eq!(limit_with("4:memory:/docker/1", ("/docker/1", "cgroup cgroup rw,memory"), &files), Some(800));
        assert_eq!(limit_with("5:cpu:/b\n4:memory:/a", ("/", "cgroup cgroup rw,cpu"), &files), None);
    }
}
