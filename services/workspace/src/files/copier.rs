//! The copier's side of the disks: its lock, the copy-back, and tidying one that was given up.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use belay_api::{Reason, Refusal};
use belay_copy_back::{Conflict, Error, Merge};
use belay_git::{Fate, Outcome, Return};
use belay_service::RunId;
use belay_service::input::cut_to_fit;
use belay_snapshot::{Progress, Sides, SnapshotId};

use super::{Attached, Files, Lock, failure, git, storage};
use crate::hold::Hold;
use crate::sandbox::Filled;
use crate::store::attachments::ExceptionKind;

/// What a copy-back left out, and the attachment of the run's versions of that.
#[derive(Default)]
pub struct Merged {
    pub conflicts: Vec<Conflict>,
    pub git: Vec<Outcome>,
    pub attached: Option<Attached>,
}

impl Merged {
    pub fn exceptions(&self) -> impl Iterator<Item = (&Path, ExceptionKind, String)> {
        let git = self.git.iter().map(|Outcome { repository, fate, text }| {
            let kind = match fate {
                Fate::Returned | Fate::Kept => ExceptionKind::Git,
                Fate::Rescued | Fate::Stranded => ExceptionKind::GitConflict,
            };
            (&**repository, kind, cut_to_fit(text))
        });
        self.conflicts.iter().map(|it| (&*it.path, ExceptionKind::Conflict, it.kind.to_string())).chain(git)
    }
}

impl Files {
    /// Whether a copy-back began and was neither finished nor tidied.
    pub fn has_journal(&self, run: RunId) -> bool {
        self.journal(run).exists()
    }

    pub fn take_copier_lock(&self, run: RunId) -> Result<Lock, Refusal> {
        Lock::take(&self.lock_path(run))?
            .ok_or_else(|| Reason::CopierUnproven.because("another process holds the copier's lock"))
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
        filled: &Filled,
        (base, run): (SnapshotId, SnapshotId),
        progress: &Progress,
        step: impl FnOnce(&Merge) -> Result<T, Error>,
    ) -> Result<T, Refusal> {
        let no_directory = || Reason::Internal.because("the workspace has no directory");
        let (path, read) = hold.directory.as_ref().zip(filled.directory.as_ref()).ok_or_else(no_directory)?;
        let (repository, directory) = (&self.repository_of(hold), &self.open_to_write(path, read)?);
        let merge = Merge { repository, base, run, directory, journal: &self.journal(hold.key.run), progress };
        step(&merge).map_err(|error| failure(error.is_permanent(), error))
    }

    /// The base and the run as the merge of files sees them.
    pub fn sides(&self, hold: &Hold, filled: &Filled, run: SnapshotId) -> Result<Sides, Refusal> {
        self.repository_of(hold).sides(filled.base, run, &self.limits).map_err(storage)
    }

    /// Call only as the hold's copier.
    #[tracing::instrument(skip_all)]
    pub fn copy_back(
        &self,
        hold: &Hold,
        filled: &Filled,
        (run, sides): (SnapshotId, &Sides),
        progress: &Progress,
    ) -> Result<Merged, Refusal> {
        let conflicts = self.merge(hold, filled, (sides.base, sides.run), progress, belay_copy_back::copy_back)?;
        let merged = Merged {
            conflicts,
            git: self.bring_back(hold, (filled.base, run), &sides.repositories, progress)?,
            attached: None,
        };
        Ok(Merged { attached: self.attach_conflicts(hold, run, &merged, progress)?, ..merged })
    }

    #[tracing::instrument(skip_all)]
    fn bring_back(
        &self,
        hold: &Hold,
        (base, run): (SnapshotId, SnapshotId),
        worktrees: &[PathBuf],
        progress: &Progress,
    ) -> Result<Vec<Outcome>, Refusal> {
        // A restore moves no ref: a branch goes only forward.
        let Some(directory) = hold.directory.as_deref().filter(|_| !worktrees.is_empty() && !hold.is_restore()) else {
            return Ok(Vec::new());
        };
        let reader = &self.repository_of(hold).reader().map_err(storage)?;
        let (caches, scratch) = (&self.git_caches(hold.workspace), &self.git_scratch(hold.key.run));
        let (roots, name) = (&self.roots, &hold.key.run.to_string());
        belay_git::bring_back(
            &Return { reader, base, run, directory, caches, roots, scratch, name, progress },
            worktrees,
        )
        .map_err(git)
    }

    /// Tidies an abandoned hold's copy-back, under the next hold. False means that its directory is not here now.
    pub fn tidy(&self, abandoned: &Hold) -> Result<bool, Refusal> {
        let Some((filled, run)) = abandoned.filled().zip(abandoned.exported) else { return Ok(true) };
        let tidy = |merge: &Merge| match belay_copy_back::tidy(merge) {
            // No later try could work, except a newer Belay's. What is in staging stays in the directory, as files.
            Err(error) if error.is_permanent() && !matches!(error, Error::UnknownJournalVersion { .. }) => {
                tracing::error!(%error, run = %abandoned.key.run, "cannot tidy a copy-back; its staging files stay");
                Ok(())
            }
            tidied => tidied,
        };
        match self.merge(abandoned, filled, (filled.base, run), &Progress::default(), tidy) {
            Err(refusal) if refusal.reason == Reason::WorkspaceInvalid => Ok(false),
            tidied => tidied.map(|()| true),
        }
    }
}
