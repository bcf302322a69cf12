//! Locks under `data_dir`, which keep out other replicas on the same disks. The kernel frees those of one that dies.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use belay_api::{Reason, Refusal};
use belay_service::WorkspaceId;

use super::{Files, failure};
use crate::hold::Hold;

pub struct Lock(Arc<File>);

impl Lock {
    /// None if another has it.
    pub(super) fn take(path: &Path) -> Result<Option<Self>, Refusal> {
        let io = |error: io::Error| failure(false, format!("cannot lock {path:?}: {error}"));
        let file = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path)).map_err(io)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(Arc::new(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(io(error)),
        }
    }

    /// Runs work whose git processes have the lock too, so that it outlasts a crash for as long as one of them lives.
    pub fn shared_with_git<T>(&self, work: impl FnOnce() -> T) -> T {
        belay_git::sharing_lock(&self.0, work)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child is between fork and exec.
        let _ = self.0.unlock();
    }
}

fn busy() -> Refusal {
    Reason::Unavailable.because("an earlier call is still at work on these files: repeat this one")
}

impl Files {
    /// A fill that stood still would otherwise go on in a sandbox whose agent has started, or in a directory that the next
    /// run holds.
    pub fn take_fill_lock(&self, hold: &Hold) -> Result<Lock, Refusal> {
        match hold.directory {
            Some(_) => self.take_directory_lock(hold.workspace),
            None => Lock::take(&self.fill_lock_path(hold.key.run))?.ok_or_else(busy),
        }
    }

    /// No run starts from the directory while this is held.
    pub fn take_directory_lock(&self, workspace: WorkspaceId) -> Result<Lock, Refusal> {
        Lock::take(&self.directory_lock_path(workspace))?.ok_or_else(busy)
    }
}
