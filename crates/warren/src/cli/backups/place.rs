//! Where backups are kept: on a disk, or in a bucket of an S3-compatible store.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as ConfigKey};
use object_store::buffered::{BufReader, BufWriter};
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::{AsyncBufRead, AsyncWriteExt};

use crate::cli::files::{NewFile, STANDARD_STREAM};
use crate::cli::wrong_use;

const S3_SCHEME: &str = "s3://";
/// S3 takes 10,000 parts, so an object can have 312 GiB.
const PART_BYTES: usize = 32 << 20;
const PARTS_AT_ONCE: usize = 2;
const READ_BYTES: usize = 8 << 20;

pub type Reader = Pin<Box<dyn AsyncBufRead + Send>>;

/// A file or a folder. In a bucket, a folder is a prefix.
#[derive(Clone)]
pub enum Place {
    Disk(PathBuf),
    Bucket { store: Arc<dyn ObjectStore>, bucket: String, key: Key },
}

/// What the command line names.
pub enum Named {
    File(Place),
    Folder(Place),
}

impl Named {
    /// A folder ends in `/`, unless it is a directory that exists, or a whole bucket.
    pub fn parse(argument: &Path) -> Result<Self> {
        let text = argument.to_string_lossy();
        let (place, is_folder) = match text.strip_prefix(S3_SCHEME) {
            Some(address) => {
                let (bucket, key) = address.split_once('/').unwrap_or((address, ""));
                (Place::in_bucket(bucket, key)?, key.is_empty())
            }
            None => (Place::Disk(argument.into()), text != STANDARD_STREAM && argument.is_dir()),
        };
        Ok(if is_folder || text.ends_with('/') { Self::Folder(place) } else { Self::File(place) })
    }
}

impl Place {
    /// The store and the login come from the usual `AWS_` variables.
    fn in_bucket(bucket: &str, key: &str) -> Result<Self> {
        if bucket.is_empty() {
            return Err(wrong_use("the address has no bucket: write s3://BUCKET/FOLDER/"));
        }
        let key = Key::parse(key).map_err(|error| wrong_use(error.to_string()))?;
        let store = AmazonS3Builder::from_env().with_bucket_name(bucket);
        // Errors quote the endpoint.
        let mut endpoints = [ConfigKey::Endpoint, ConfigKey::S3Endpoint].into_iter();
        if endpoints.any(|key| store.get_config_value(&key).is_some_and(|endpoint| endpoint.contains('@'))) {
            return Err(wrong_use(
                "the endpoint has a login: give that in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ));
        }
        warren_net::install_tls_provider();
        // Plain HTTP is used only for an endpoint that the user has written so.
        let store = store.with_allow_http(true).build()?;
        Ok(Self::Bucket { store: Arc::new(store), bucket: bucket.into(), key })
    }

    /// A file in this folder.
    pub fn join(&self, name: &str) -> Self {
        let mut file = self.clone();
        match &mut file {
            Self::Disk(path) => path.push(name),
            Self::Bucket { key, .. } => *key = key.clone().join(name),
        }
        file
    }

    pub fn make_folder(&self) -> Result<()> {
        match self {
            Self::Disk(path) => std::fs::create_dir_all(path).with_context(|| format!("cannot make {self}")),
            Self::Bucket { .. } => Ok(()),
        }
    }

    /// The names of this folder's files.
    pub async fn names(&self) -> Result<Vec<String>> {
        let names: Result<_> = match self {
            Self::Disk(path) => {
                let name = |entry: io::Result<std::fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
                std::fs::read_dir(path).and_then(|entries| entries.map(name).collect()).map_err(Into::into)
            }
            Self::Bucket { store, key, .. } => match store.list_with_delimiter(Some(key)).await {
                Ok(list) => Ok(list.objects.iter().filter_map(|it| it.location.filename()).map(String::from).collect()),
                Err(error) => Err(described(&error)),
            },
        };
        names.with_context(|| format!("cannot list {self}"))
    }

    pub async fn open(&self) -> Result<Reader> {
        Ok(match self {
            Self::Disk(path) => Box::pin(tokio::io::BufReader::new(tokio::fs::File::open(path).await?)),
            Self::Bucket { store, key, .. } => {
                let object = store.head(key).await.map_err(|error| described(&error))?;
                Box::pin(BufReader::with_capacity(store.clone(), &object, READ_BYTES))
            }
        })
    }

    /// Writes a file, which appears only once it is whole.
    pub async fn write(&self, parts: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let (mut parts, cannot_write) = (pin!(parts), || format!("cannot write {self}"));
        match self {
            Self::Disk(path) => {
                let file = NewFile::create(path)?;
                while let Some(part) = parts.try_next().await? {
                    file.writer().write_all(&part).with_context(cannot_write)?;
                }
                file.finish()
            }
            Self::Bucket { store, key, .. } => {
                let mut object = BufWriter::with_capacity(store.clone(), key.clone(), PART_BYTES)
                    .with_max_concurrency(PARTS_AT_ONCE);
                let sent = async {
                    while let Some(part) = parts.try_next().await? {
                        object.put(part).await.map_err(|error| described(&error)).with_context(cannot_write)?;
                    }
                    Ok(())
                };
                if let Err(error) = sent.await {
                    // The store would keep the parts, unseen.
                    object.abort().await.ok();
                    return Err(error);
                }
                object.shutdown().await.map_err(|error| described(&error)).with_context(cannot_write)
            }
        }
    }

    pub async fn delete(&self) -> Result<()> {
        let deleted = match self {
            Self::Disk(path) => std::fs::remove_file(path).map_err(Into::into),
            Self::Bucket { store, key, .. } => store.delete(key).await.map_err(|error| described(&error)),
        };
        deleted.with_context(|| format!("cannot delete {self}"))
    }
}

/// A store's error, with each cause once. Its text repeats all its causes but the deepest, such as a refused connection.
fn described(error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
    let text = error.to_string();
    let deepest = anyhow::Chain::new(error).last().map(ToString::to_string).filter(|cause| !text.contains(cause));
    anyhow::Error::msg(deepest.map_or_else(|| text.clone(), |cause| format!("{text}: {cause}")))
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::Bucket { bucket, key, .. } => write!(f, "{S3_SCHEME}{bucket}/{key}"),
        }
    }
}
