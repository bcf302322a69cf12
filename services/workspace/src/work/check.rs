//! Reading a repository's snapshots back. A collection may move or drop data meanwhile, which looks like damage once.
//! So damage counts only if it is still there when what is needed has not changed.

use std::sync::Arc;

use belay_api::Reason;
use belay_service::Result;
use belay_snapshot::{Error, Progress, Repository, SnapshotId};

use super::Work;
use crate::files::storage;
use crate::store::packs::RepositoryKey;

const MOST_READINGS: usize = 5;

#[derive(Default)]
pub struct ReadBack {
    pub snapshots: usize,
    pub bytes: u64,
    /// Each in a sentence.
    pub faults: Vec<String>,
}

/// Ends the reading when its caller has gone.
#[derive(Default)]
struct Interest(Arc<Progress>);

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Work {
    pub async fn read_back(&self, key: RepositoryKey) -> Result<ReadBack> {
        let (mut needed, mut earlier) = (self.store.needed(key).await?, None);
        for _ in 0..MOST_READINGS {
            let mut read = ReadBack { snapshots: needed.snapshots.len(), ..ReadBack::default() };
            if needed.has_unrecorded {
                read.faults.push("its head or an attachment is not among its snapshots, so nothing retains it".into());
            }
            let error = match self.read_all(key, needed.snapshots.iter().copied().collect()).await? {
                Ok(bytes) => return Ok(ReadBack { bytes, ..read }),
                Err(error) => error,
            };
            let now = self.store.needed(key).await?;
            if now != needed {
                (needed, earlier) = (now, None);
            } else if earlier.replace(error.is_permanent()) != Some(error.is_permanent()) {
                continue;
            } else if error.is_permanent() {
                let head = self.read_all(key, Vec::from_iter(needed.head)).await?;
                let which = if head.is_err_and(|error| error.is_permanent()) {
                    "its head"
                } else {
                    "a snapshot other than its head"
                };
                read.faults.push(format!("{which} cannot be read: {error}"));
                return Ok(read);
            } else {
                return Err(storage(error).into());
            }
        }
        Err(Reason::Unavailable.because("a workspace's snapshots kept changing while they were read").into())
    }

    async fn read_all(&self, key: RepositoryKey, snapshots: Vec<SnapshotId>) -> Result<Result<u64, Error>> {
        let interest = Interest::default();
        let progress = interest.0.clone();
        let read = move |repository: &Repository| repository.census(snapshots, &progress)?.read_files(&progress);
        self.in_repository(key, move |repository| Ok(read(repository))).await
    }
}
