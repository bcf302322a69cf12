//! A local sandbox's files: filled from the head, exported to a snapshot, merged into the directory, and removed.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use belay_api::workspace::Changes;
use belay_api::{Reason, Refusal};
use belay_copy_back::{Conflict, Merge};
use belay_service::RunId;
use belay_snapshot::{OmissionReason, Options, Progress, Repository, Root, Saved, SnapshotId, remove_tree};

use super::{Files, Identity, failure, storage};
use crate::hold::{Filled, Hold};
use crate::store::workspaces::Workspace;

/// A fill, and the snapshot that had to be made for it, if any.
pub struct Base {
    pub filled: Filled,
    pub new: Option<Saved>,
}

/// A sandbox's snapshot.
pub struct Export {
    pub saved: Saved,
    pub changes: Changes,
}

/// What a copy-back left out, and the snapshot of the run's versions of that.
#[derive(Default)]
pub struct Merged {
    pub conflicts: Vec<Conflict>,
    pub attachment: Option<Saved>,
}

impl Export {
    /// Whether the sandbox has data that the snapshot lacks, or may have: the list of omissions is bounded.
    pub fn left_data_behind(&self) -> bool {
        let has_no_data =
            |reason| matches!(reason, OmissionReason::Socket | OmissionReason::Pipe | OmissionReason::Device);
        let harmless = self.saved.omissions.iter().filter(|omission| has_no_data(omission.reason)).count();
        self.saved.omitted > harmless as u64
    }
}

impl Files {
    fn options<'a>(&self, stat_cache: &'a Path, progress: &'a Progress) -> Options<'a> {
        Options { limits: self.limits, stat_cache: Some(stat_cache), progress }
    }

    fn repository_of(&self, hold: &Hold) -> Repository {
        self.repository(hold.key.company, hold.workspace)
    }

    #[tracing::instrument(skip_all)]
    pub fn fill(&self, hold: &Hold, workspace: &Workspace, progress: &Progress) -> Result<Base, Refusal> {
        let repository = self.repository_of(hold);
        let (base, new, directory) = match (&workspace.directory, workspace.head) {
            (Some(path), _) => {
                let (root, identity) = self.open_to_read(path, workspace.device)?;
                let cache = self.data_dir.join("directories").join(workspace.id.to_string());
                let read = repository.save(&root, &self.options(&cache, progress)).map_err(storage)?;
                (read.id, Some(read), Some(identity))
            }
            (None, Some(head)) => (head, None, None),
            (None, None) => {
                let empty = repository.save_empty().map_err(storage)?;
                (empty.id, Some(empty), None)
            }
        };

        // No agent has started, so whatever an interrupted fill left is nobody's work.
        let (path, beside) = (self.sandbox_root(hold.key.run), self.beside_sandbox(hold.key.run));
        let io = |error| failure(false, format!("cannot prepare the sandbox {path:?}: {error}"));
        remove_tree(&beside).and_then(|()| std::fs::create_dir_all(&path)).map_err(io)?;
        std::fs::create_dir(self.scratch(hold.key.run)).map_err(io)?;
        let root = Root::open(&path).map_err(storage)?;
        repository.fill(base, &root, &self.options(&beside.join("stat-cache"), progress)).map_err(storage)?;
        let root = Identity::of(&root, &self.process.boot_id).map_err(io)?;
        Ok(Base { filled: Filled { base, root, directory }, new })
    }

    /// Call only with a stop proof.
    #[tracing::instrument(skip_all)]
    pub fn export(&self, hold: &Hold, filled: &Filled, progress: &Progress) -> Result<Export, Refusal> {
        let path = self.sandbox_root(hold.key.run);
        let wrong_root = |why| Reason::SourceRefused.because(format!("the sandbox {path:?} {why}"));
        if !path.try_exists().unwrap_or(true) {
            return Err(wrong_root("is missing"));
        }
        // The root is Belay's own, whatever the agent did to its mode. If this fails, opening it says why.
        if path.symlink_metadata().is_ok_and(|status| status.is_dir() && status.mode() & 0o500 != 0o500) {
            let _ = std::fs::set_permissions(&path, Permissions::from_mode(0o700));
        }
        let root = Root::open(&path).map_err(storage)?;
        if !Identity::of(&root, &self.process.boot_id).map_err(|error| failure(false, error))?.is_same_as(&filled.root)
        {
            return Err(wrong_root("is not the one that was filled"));
        }
        let (repository, cache) = (self.repository_of(hold), self.beside_sandbox(hold.key.run).join("stat-cache"));
        let saved = repository.save(&root, &self.options(&cache, progress)).map_err(storage)?;
        let belay_snapshot::Changes { added, modified, deleted } =
            repository.changes(filled.base, saved.id).map_err(storage)?;
        Ok(Export { changes: Changes { added, modified, deleted, conflicts: 0, omitted: saved.omitted }, saved })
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
        let Some((path, read)) = hold.directory.as_ref().zip(filled.directory.as_ref()) else {
            return Ok(Merged::default());
        };
        let (repository, directory) = (self.repository_of(hold), self.open_to_write(path, read)?);
        let journal = self.beside_sandbox(hold.key.run).join("journal");
        let merge = Merge {
            repository: &repository,
            base: filled.base,
            run,
            directory: &directory,
            journal: &journal,
            progress,
        };
        let conflicts = belay_copy_back::copy_back(&merge).map_err(|error| failure(error.is_permanent(), error))?;

        let lost: Vec<_> =
            conflicts.iter().filter(|conflict| conflict.in_run).map(|conflict| conflict.path.clone()).collect();
        let attachment = (!lost.is_empty()).then(|| repository.select(run, &lost)).transpose().map_err(storage)?;
        Ok(Merged { conflicts, attachment })
    }

    pub fn remove_sandbox(&self, run: RunId) -> Result<(), Refusal> {
        let path = self.beside_sandbox(run);
        remove_tree(&path).map_err(|error| failure(false, format!("cannot remove {path:?}: {error}")))
    }
}
