//! Locks beside a sandbox, which keep out other replicas on the same disks. The kernel frees those of one that dies.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use belay_api::Refusal;

use super::failure;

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
