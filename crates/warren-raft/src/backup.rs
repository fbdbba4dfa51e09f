//! The backup file: writing its parts, checking it, and restoring it.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt, future};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt};
use warren_format::file::{backup_header, backup_version};
use warren_format::peer::Piece;
use warren_format::{TooNew, Version, decode, encode};
use warren_ids::GroupId;
use warren_store::{Chunk, Disk, Identity, Volume};
use xxhash_rust::xxh3::xxh3_64;

use crate::peer::frames::{join_pieces, split_into_pieces};
use crate::rescue::Survivor;
use crate::storage::{Log, SnapshotData, check_version, stage, too_new};
use crate::{CallError, Frames, Group, GroupRef, random};

/// The most that is read as a header. It is above any real one, and keeps a file of another kind from being read to its
/// end.
const HEADER_BYTES: u64 = 64;
/// The limit on a piece's size. It is above any real one, and keeps a damaged length from taking more memory.
const PIECE_BYTES: u32 = 256 << 20;

impl Group {
    /// Returns this replica's whole state as it is now, in the pieces that a backup holds.
    pub async fn pieces(&self) -> Result<Frames, CallError> {
        let snapshot = self.raft.get_snapshot().await.map_err(CallError::from_cause)?;
        let Some(SnapshotData::Outgoing(chunks)) = snapshot.map(|snapshot| snapshot.snapshot) else {
            return Err(CallError::from_cause("this node has no state yet"));
        };
        Ok(split_into_pieces(chunks, self.network.disk.version()))
    }
}

/// The first piece of a backup that has data groups: their list, and then its checksum.
fn group_list(groups: Vec<(u32, u64)>, version: Version) -> Result<Bytes, TooNew> {
    let mut piece = encode(&Piece::Groups(groups), version)?;
    piece.extend(xxh3_64(&piece).to_be_bytes());
    Ok(piece.into())
}

/// Returns the parts of a backup file. `pieces` are those of the catalog, and then those of each data group in order.
/// Nothing in them may be newer than `version`.
pub fn backup_file<E: Send + 'static>(
    version: Version,
    groups: &[GroupRef],
    pieces: BoxStream<'static, Result<Bytes, E>>,
) -> BoxStream<'static, Result<Bytes, E>> {
    let groups: Vec<_> = groups.iter().map(|group| (group.id.0, group.incarnation)).collect();
    let list = (!groups.is_empty()).then(|| group_list(groups, version).expect("groups come after the switch")).map(Ok);
    let sized =
        |piece: Bytes| stream::iter([Bytes::copy_from_slice(&(piece.len() as u32).to_be_bytes()), piece].map(Ok));
    let pieces = stream::iter(list).chain(pieces).map_ok(sized).try_flatten();
    stream::iter([Ok(backup_header(version).into())]).chain(pieces).boxed()
}

/// A backup file that this build can read.
pub struct Backup {
    version: Version,
    /// The number and the incarnation of each data group.
    groups: Vec<(u32, u64)>,
    pieces: BoxStream<'static, Result<Bytes, CallError>>,
}

/// What a whole backup has turned out to hold.
pub struct Summary {
    pub version: Version,
    pub data_groups: usize,
}

async fn read_piece(file: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let length = file.read_u32().await?;
    if length > PIECE_BYTES {
        return Err(io::Error::other("the length of a piece is damaged"));
    }
    let mut piece = vec![0; length as usize];
    file.read_exact(&mut piece).await?;
    Ok(piece.into())
}

impl Backup {
    /// Opens a backup, reading only its start.
    pub async fn open(mut file: impl AsyncBufRead + Unpin + Send + 'static) -> io::Result<Self> {
        let mut header = Vec::new();
        (&mut file).take(HEADER_BYTES).read_until(b'\n', &mut header).await?;
        let version = backup_version(&String::from_utf8_lossy(&header));
        let version = version.ok_or_else(|| io::Error::other("it is not a Warren backup"))?;
        if version > Version::NEWEST {
            return Err(too_new("the backup", version, Version::NEWEST));
        }
        let mut pieces = Box::pin(
            async_stream::stream! {
                loop {
                    match read_piece(&mut file).await {
                        Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                        read => yield read.map_err(CallError::from_cause),
                    }
                }
            }
            .peekable(),
        );
        let groups = match pieces.as_mut().peek().await.and_then(|first| decode(first.as_ref().ok()?).ok()) {
            Some(Piece::Groups(groups)) => groups,
            _ => Vec::new(),
        };
        if let Some(list) = pieces.as_mut().next_if(|_| !groups.is_empty()).await
            && list.ok() != group_list(groups.clone(), version).ok()
        {
            return Err(io::Error::other("the list of its groups is damaged"));
        }
        Ok(Self { version, groups, pieces })
    }

    /// The chunks of the next state: first the catalog's, and then each data group's.
    fn next_state(&mut self) -> impl Stream<Item = io::Result<Chunk>> {
        join_pieces(&mut self.pieces).map_err(io::Error::other)
    }

    /// Reads every state to its end, and checks each piece against its checksum.
    pub async fn verify(mut self) -> io::Result<Summary> {
        for _ in 0..=self.groups.len() {
            self.next_state().try_for_each(|_| future::ok(())).await?;
        }
        Ok(Summary { version: self.version, data_groups: self.groups.len() })
    }

    /// Fills an empty disk, as the only member of a new cluster and of each of its groups. A damaged backup leaves no
    /// data behind. `claim` makes the entry by which the catalog learns of a group's replica with that Raft id.
    pub async fn restore(
        mut self,
        volume: Arc<dyn Volume>,
        address: String,
        claim: impl Fn(GroupId, u64) -> Bytes,
    ) -> io::Result<()> {
        if Log::open(volume.clone())?.last().is_some() || !volume.take_groups().is_empty() {
            return Err(io::Error::other("the data directory is not empty"));
        }
        let groups = std::mem::take(&mut self.groups);
        let state = stage(&*volume, self.next_state()).await?;
        let version = check_version("the backup", &*state, Version::NEWEST)?.max(self.version);
        let mut claims = Vec::new();
        for (group, incarnation) in &groups {
            let disk = volume.add_group(GroupId(*group), random(), *incarnation).await;
            claims.push(claim(GroupId(*group), disk.identity().raft_id));
            if let Err(error) = restore_group(disk, self.next_state(), *incarnation).await {
                for (group, _) in &groups {
                    volume.remove_group(GroupId(*group)).await;
                }
                return Err(io::Error::other(format!("group {group}: {error}")));
            }
        }
        volume.raise_version(version);
        // If this is interrupted, the node must not start as if it were new.
        volume.set_identity(Identity { rejoining: true, ..volume.identity() });
        state.make_current().await;
        Survivor::with_state(volume, state).await?.refound(address, claims).await
    }
}

async fn restore_group(
    disk: Arc<dyn Disk>,
    chunks: impl Stream<Item = io::Result<Chunk>>,
    incarnation: u64,
) -> io::Result<()> {
    let state = stage(&*disk, chunks).await?;
    check_version("the backup", &*state, Version::NEWEST)?;
    state.make_current().await;
    Survivor::with_state(disk, state).await?.refound_group(incarnation).await
}
