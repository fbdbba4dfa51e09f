//! Watching this node's memory and disk, and raising its alarms.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Alarms, Broker};

/// At full speed a node writes some tens of megabytes in this time, which the limits must leave room for.
const INTERVAL: Duration = Duration::from_millis(100);

/// Counting takes a pass over all of them.
const FILES_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
    pub free_disk_bytes: u64,
    pub free_disk_limit_bytes: u64,
    pub files: u64,
    pub files_limit: u64,
    pub uptime_ms: u64,
}

pub struct Limits {
    pub data_dir: PathBuf,
    pub memory_bytes: u64,
    pub free_disk_bytes: u64,
}

/// The limit of this process's cgroup, or else the machine's memory.
pub fn total_memory_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    crate::cgroup::memory_limit().map_or(system.total_memory(), |limit| limit.min(system.total_memory()))
}

pub struct DiskSpace {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

pub fn disk_space(dir: &Path) -> io::Result<DiskSpace> {
    let stats = rustix::fs::statvfs(dir)?;
    Ok(DiskSpace { total_bytes: stats.f_blocks * stats.f_frsize, free_bytes: stats.f_bavail * stats.f_frsize })
}

fn resident_bytes(system: &mut System) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let memory_only = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory_only);
    Some(system.process(pid)?.memory())
}

pub async fn watch(broker: &Broker, limits: Limits) -> Infallible {
    let (mut system, began, mut count_files_at) = (System::new(), Instant::now(), Instant::now());
    let mut usage = Usage {
        memory_limit_bytes: limits.memory_bytes,
        free_disk_limit_bytes: limits.free_disk_bytes,
        files_limit: getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into()),
        ..Usage::default()
    };
    loop {
        let resident = resident_bytes(&mut system).unwrap_or(0);
        let free = disk_space(&limits.data_dir).map_or(0, |space| space.free_bytes);
        if count_files_at <= Instant::now() {
            count_files_at = Instant::now() + FILES_INTERVAL;
            usage.files = std::fs::read_dir("/dev/fd").map_or(0, Iterator::count) as u64;
        }
        *broker.host.usage.lock() = Usage {
            memory_bytes: resident,
            free_disk_bytes: free,
            uptime_ms: began.elapsed().as_millis() as u64,
            ..usage
        };
        // An alarm ends a little past where it began, so that it does not flicker.
        let raised = broker.local_alarms();
        let margin = |raised: bool, limit: u64| if raised { limit / 20 } else { 0 };
        broker.set_local_alarms(Alarms {
            memory: resident > limits.memory_bytes - margin(raised.memory, limits.memory_bytes),
            disk: free < limits.free_disk_bytes.saturating_add(margin(raised.disk, limits.free_disk_bytes)),
        });
        tokio::time::sleep(INTERVAL).await;
    }
}
