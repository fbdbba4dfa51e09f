//! The data directory: locking it, telling whether it is this node's and whole, and setting it aside.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use warren_core::NodeId;
use warren_format::Version;

use crate::halt::{Halt, shows_damage};
use crate::log::RocksLog;
use crate::manifest::Manifest;
use crate::rocks::Sizes;
use crate::state::RocksState;
use crate::{Disk, Identity, LogDisk, StateDisk};

const LOCK: &str = "LOCK";
const SET_ASIDE: &str = "set-aside";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use the data directory {dir}: {error}")]
    Io { dir: PathBuf, error: io::Error },
    #[error("cannot open the database in {dir}: {error}")]
    Database { dir: PathBuf, error: rocksdb::Error },
    #[error("the data directory {0} is locked by another process")]
    Locked(PathBuf),
    #[error("the data directory {dir} is not Warren's: it holds {file:?} and no {}", Manifest::FILE)]
    Foreign { dir: PathBuf, file: String },
    #[error("{path} is damaged: {error}")]
    Manifest { path: PathBuf, error: serde_json::Error },
    #[error(
        "the data directory {dir} has format {format}, but this build knows only up to {}: upgrade Warren",
        Version::NEWEST
    )]
    NewerFormat { dir: PathBuf, format: Version },
    #[error("the data directory {dir} belongs to node {owner}, not to node {node}")]
    OtherNode { dir: PathBuf, owner: NodeId, node: NodeId },
    #[error("the data in {dir} is damaged: {cause}")]
    Damaged { dir: PathBuf, cause: String },
}

impl OpenError {
    pub(crate) fn io(dir: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Io { dir: dir.into(), error }
    }

    pub(crate) fn database(dir: &Path) -> impl Fn(rocksdb::Error) -> Self {
        |error| match shows_damage(&error) {
            true => Self::Damaged { dir: dir.into(), cause: error.into_string() },
            false => Self::Database { dir: dir.into(), error },
        }
    }
}

/// A data directory that this process has locked.
pub struct DataDir {
    pub(crate) path: PathBuf,
    pub(crate) halt: Halt,
    pub(crate) sizes: Sizes,
    manifest: Mutex<Manifest>,
    _lock: File,
}

fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn is_database(name: &str) -> bool {
    name == RocksLog::DIRECTORY || name.starts_with(RocksState::PREFIX)
}

impl DataDir {
    /// Makes the directory, and an identity for it, if they are missing.
    pub fn lock(path: &Path, node: NodeId) -> Result<Arc<Self>, OpenError> {
        let io = OpenError::io(path);
        fs::create_dir_all(path).map_err(&io)?;
        let names = names_in(path).map_err(&io)?;
        // A new volume has `lost+found`, and some have hidden files.
        let expected = |name: &&String| {
            ["lost+found", LOCK, Manifest::NEXT_FILE].contains(&name.as_str()) || name.starts_with('.')
        };
        if !names.iter().any(|name| name == Manifest::FILE)
            && let Some(file) = names.iter().find(|name| !expected(name))
        {
            return Err(OpenError::Foreign { dir: path.into(), file: file.clone() });
        }
        let lock = File::create(path.join(LOCK)).map_err(&io)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => OpenError::Locked(path.into()),
            TryLockError::Error(error) => io(error),
        })?;
        let manifest = match Manifest::read(path)? {
            Some(manifest) => manifest,
            None => {
                let manifest =
                    Manifest::new(Identity { node, raft_id: rand::random(), cluster: None, rejoining: false });
                manifest.write(path).map_err(&io)?;
                // The directory may be new, and must itself survive a power cut.
                File::open(path.join("..")).and_then(|parent| parent.sync_all()).ok();
                manifest
            }
        };
        if manifest.identity.node != node {
            return Err(OpenError::OtherNode { dir: path.into(), owner: manifest.identity.node, node });
        }
        let sizes = Sizes::for_disk_of(path).map_err(&io)?;
        Ok(Arc::new(Self {
            path: path.into(),
            halt: Halt::new(path),
            sizes,
            manifest: Mutex::new(manifest),
            _lock: lock,
        }))
    }

    pub fn identity(&self) -> Identity {
        self.manifest.lock().identity
    }

    /// Whether the databases have yet to be made.
    pub fn is_new(&self) -> bool {
        self.manifest.lock().state.is_none()
    }

    pub fn open(self: &Arc<Self>) -> Result<Arc<dyn Disk>, OpenError> {
        let io = OpenError::io(&self.path);
        let current = self.manifest.lock().state;
        if current.is_none() {
            self.clear().map_err(&io)?;
        }
        if let Ok(cause) = fs::read_to_string(Halt::damage_file(&self.path)) {
            return Err(OpenError::Damaged { dir: self.path.clone(), cause });
        }
        let generation = current.unwrap_or(0);
        let log = Arc::new(RocksLog::open(self, current.is_none())?);
        let state = Arc::new(RocksState::open(self, generation, current.is_none())?);
        if current.is_none() {
            self.update(|manifest| manifest.state = Some(generation));
        }
        // Any other is what is left of an interrupted snapshot.
        for name in names_in(&self.path).map_err(&io)? {
            if name.starts_with(RocksState::PREFIX) && name != RocksState::directory(generation) {
                fs::remove_dir_all(self.path.join(name)).map_err(&io)?;
            }
        }
        let states = Mutex::new(States { last_generation: generation, at_start: Some(state) });
        Ok(Arc::new(RocksDisk { dir: self.clone(), log, states }))
    }

    /// Gives the node a new Raft id. The next [`Self::open`] moves its data to `set-aside`, and starts empty.
    pub fn set_aside(&self) {
        let identity = Identity { raft_id: rand::random(), rejoining: true, ..self.identity() };
        self.update(|manifest| *manifest = Manifest::new(identity));
    }

    /// Moves away the databases of an earlier identity. Only the latest are kept, so that they cannot fill the disk.
    fn clear(&self) -> io::Result<()> {
        let mut names = names_in(&self.path)?;
        names.retain(|name| is_database(name) || self.path.join(name) == Halt::damage_file(&self.path));
        if names.is_empty() {
            return Ok(());
        }
        let aside = self.path.join(SET_ASIDE);
        if aside.exists() {
            fs::remove_dir_all(&aside)?;
        }
        fs::create_dir(&aside)?;
        names.iter().try_for_each(|name| fs::rename(self.path.join(name), aside.join(name)))
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Manifest)) {
        let mut manifest = self.manifest.lock();
        change(&mut manifest);
        manifest.write(&self.path).unwrap_or_else(|error| self.halt.failed("write the manifest", error));
    }

    pub(crate) fn current_state(&self) -> Option<u64> {
        self.manifest.lock().state
    }
}

struct RocksDisk {
    dir: Arc<DataDir>,
    log: Arc<RocksLog>,
    states: Mutex<States>,
}

struct States {
    last_generation: u64,
    at_start: Option<Arc<RocksState>>,
}

impl Disk for RocksDisk {
    fn identity(&self) -> Identity {
        self.dir.identity()
    }

    fn set_identity(&self, identity: Identity) {
        self.dir.update(|manifest| manifest.identity = identity);
    }

    fn version(&self) -> Version {
        self.dir.manifest.lock().version
    }

    fn raise_version(&self, version: Version) {
        if version > self.version() {
            self.dir.update(|manifest| manifest.version = manifest.version.max(version));
        }
    }

    fn log(&self) -> Arc<dyn LogDisk> {
        self.log.clone()
    }

    fn take_state(&self) -> Arc<dyn StateDisk> {
        self.states.lock().at_start.take().expect("the state has one owner")
    }

    fn blank_state(&self) -> Arc<dyn StateDisk> {
        let mut states = self.states.lock();
        states.last_generation += 1;
        let state = RocksState::open(&self.dir, states.last_generation, true);
        Arc::new(state.unwrap_or_else(|error| self.dir.halt.failed("make room for a snapshot", error)))
    }
}
