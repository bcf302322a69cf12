//! The copier's side of the disks: its lock, the copy-back, and tidying one that was given up.

use std::fs::{File, TryLockError};
use std::path::PathBuf;

use belay_api::{Reason, Refusal};
use belay_copy_back::{Conflict, Error, Merge};
use belay_service::RunId;
use belay_snapshot::{Progress, SnapshotId};

use super::{Attached, Files, failure};
use crate::hold::Hold;
use crate::sandbox::Filled;

/// What a copy-back left out, and the attachment of the run's versions of that.
#[derive(Default)]
pub struct Merged {
    pub conflicts: Vec<Conflict>,
    pub attached: Option<Attached>,
}

impl Files {
    /// Not beside the sandbox, whose volume may be full.
    fn journal(&self, run: RunId) -> PathBuf {
        self.data_dir.join("journals").join(run.to_string())
    }

    /// Whether a copy-back began and was neither finished nor tidied.
    pub fn has_journal(&self, run: RunId) -> bool {
        self.journal(run).exists()
    }

    pub(super) fn lock_path(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("copier.lock")
    }

    pub fn take_copier_lock(&self, run: RunId) -> Result<File, Refusal> {
        let path = self.lock_path(run);
        let io = |error| failure(false, format!("cannot lock {path:?}: {error}"));
        let file = std::fs::create_dir_all(self.beside_sandbox(run)).and_then(|()| File::create(&path)).map_err(io)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                Err(Reason::CopierUnproven.because("another process holds the copier's lock"))
            }
            Err(TryLockError::Error(error)) => Err(io(error)),
        }
    }

    /// None if there is no lock to look at.
    pub fn copier_lock_is_held(&self, run: RunId) -> Option<bool> {
        match File::open(self.lock_path(run)).ok()?.try_lock_shared() {
            Ok(()) => Some(false),
            Err(TryLockError::WouldBlock) => Some(true),
            Err(TryLockError::Error(_)) => None,
        }
    }

    fn merge<T>(
        &self,
        hold: &Hold,
        (filled, run): (&Filled, SnapshotId),
        progress: &Progress,
        step: impl FnOnce(&Merge) -> Result<T, Error>,
    ) -> Result<T, Refusal> {
        let no_directory = || Reason::Internal.because("the workspace has no directory");
        let (path, read) = hold.directory.as_ref().zip(filled.directory.as_ref()).ok_or_else(no_directory)?;
        let (repository, directory) = (&self.repository_of(hold), &self.open_to_write(path, read)?);
        let merge =
            Merge { repository, base: filled.base, run, directory, journal: &self.journal(hold.key.run), progress };
        step(&merge).map_err(|error| failure(error.is_permanent(), error))
    }

    /// Call only as the hold's copier.
    #[tracing::instrument(skip_all)]
    pub fn copy_back(
        &self,
        hold: &Hold,
        filled: &Filled,
        run: SnapshotId,
        progress: &Progress,
    ) -> Result<Merged, Refusal> {
        let conflicts = self.merge(hold, (filled, run), progress, belay_copy_back::copy_back)?;
        Ok(Merged { attached: self.attach_conflicts(hold, run, &conflicts, progress)?, conflicts })
    }

    /// Tidies an abandoned hold's copy-back, under the next hold. False means that its directory is not here now.
    pub fn tidy(&self, abandoned: &Hold) -> Result<bool, Refusal> {
        let Some(sides) = abandoned.filled().zip(abandoned.exported) else { return Ok(true) };
        let tidy = |merge: &Merge| match belay_copy_back::tidy(merge) {
            // No later try could work, except a newer Belay's. What is in staging stays in the directory, as files.
            Err(error) if error.is_permanent() && !matches!(error, Error::UnknownJournalVersion { .. }) => {
                tracing::error!(%error, run = %abandoned.key.run, "cannot tidy a copy-back; its staging files stay");
                Ok(())
            }
            tidied => tidied,
        };
        match self.merge(abandoned, sides, &Progress::default(), tidy) {
            Err(refusal) if refusal.reason == Reason::WorkspaceInvalid => Ok(false),
            tidied => tidied.map(|()| true),
        }
    }
}
