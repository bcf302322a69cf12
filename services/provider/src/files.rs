//! Between a tar stream and a directory. Unpacking goes through a snapshot repository that lasts for one call.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use belay_service::Replies;
use belay_snapshot::{Limits, Options, Progress, Repository, Root, Store, remove_tree};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tonic::Status;
use uuid::Uuid;

/// The most bytes in one message.
const PIECE: usize = 256 << 10;

/// A tar archive on its way.
pub type Pieces = Replies<Vec<u8>>;

/// Names the step that failed.
pub fn cannot<E: Display>(step: &str) -> impl Fn(E) -> Status {
    move |cause| Status::internal(format!("cannot {step}: {cause}"))
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(cannot("finish the work"))?
}

/// Where calls keep their temporary files, on the same filesystem as the sandboxes.
#[derive(Clone)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// Deletes what an earlier process left there.
    pub fn open(directory: PathBuf) -> io::Result<Self> {
        remove_tree(&directory)?;
        fs::create_dir(&directory)?;
        Ok(Self(directory))
    }

    fn stage_directory(&self) -> Staged {
        Staged(self.0.join(Uuid::new_v4().to_string()))
    }

    /// Unpacks an archive beside the sandboxes.
    pub async fn stage(&self, archive: Pieces) -> Result<Staged, Status> {
        let archive = SyncIoBridge::new(StreamReader::new(archive.map_ok(Bytes::from).map_err(io::Error::other)));
        let (store, tree) = (self.stage_directory(), self.stage_directory());
        blocking(move || {
            let (repository, progress) = (store.repository()?, Progress::default());
            let saved = repository.import_tar(archive, &options(&progress)).map_err(refusal)?;
            fs::create_dir(&tree.0).map_err(cannot("unpack the archive"))?;
            repository.fill(saved.id, &Root::open(&tree.0).map_err(refusal)?, &options(&progress)).map_err(refusal)?;
            Ok(tree)
        })
        .await
    }
}

/// Streams a directory as an archive. `lock` is released once the directory has been read.
pub fn export(files: PathBuf, lock: impl Send + 'static) -> Pieces {
    let (sender, pieces) = mpsc::channel(4);
    let exported = tokio::spawn(blocking(move || {
        let _lock = lock;
        Root::open(&files).and_then(|root| root.archive(Sender(sender))).map_err(cannot("read the sandbox"))
    }));
    // The stream ends with OK only if the export did.
    let end = stream::once(async { exported.await.map_err(cannot("finish the work"))?.map(|()| None) });
    ReceiverStream::new(pieces).map(Ok).chain(end.try_filter_map(async |none| Ok(none))).boxed()
}

/// Belay's own limits decide what is too large to save, so only the disk bounds a sandbox.
fn options(progress: &Progress) -> Options<'_> {
    let limits = Limits { entries: u64::MAX, bytes: u64::MAX, depth: u32::MAX, free_space_floor: 0 };
    Options { limits, stat_cache: None, progress, scope: Default::default() }
}

fn refusal(error: belay_snapshot::Error) -> Status {
    if error.is_permanent() { Status::invalid_argument(error.to_string()) } else { cannot("unpack the archive")(error) }
}

/// A temporary directory, which a drop deletes whatever its modes.
pub struct Staged(PathBuf);

impl Staged {
    fn repository(&self) -> Result<Repository, Status> {
        Ok(Store::local(&self.0).map_err(cannot("make a scratch store"))?.repository("files", Handle::current()))
    }

    /// Moves it to a path that is free. Unlike an exchange, any filesystem can do that.
    pub fn rename(self, files: &Path) -> io::Result<()> {
        fs::rename(&self.0, files)
    }

    /// Takes the place of another directory in one step, and deletes that.
    pub fn replace(self, files: &Path) -> io::Result<()> {
        renameat_with(CWD, &self.0, CWD, files, RenameFlags::EXCHANGE)?;
        File::open(files.join(".."))?.sync_all()
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // The next start deletes what this cannot.
        let _ = remove_tree(&self.0);
    }
}

struct Sender(mpsc::Sender<Vec<u8>>);

impl Write for Sender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        self.0.blocking_send(piece.to_vec()).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
