//! A sandbox's files: filled from the head, read into a snapshot, and removed.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use belay_api::workspace::Changes;
use belay_api::{Reason, Refusal};
use belay_service::RunId;
use belay_snapshot::{OmissionReason, Options, Progress, Repository, Root, Saved, Scope, SnapshotId, remove_tree};

use super::warm::set_aside;
use super::{Base, Files, Identity, failure, storage};
use crate::hold::Hold;
use crate::sandbox::Filled;

/// A sandbox's snapshot.
pub struct Export {
    pub saved: Saved,
    pub changes: Changes,
}

impl Export {
    fn new(repository: &Repository, filled: &Filled, saved: Saved) -> Result<Self, Refusal> {
        let belay_snapshot::Changes { added, modified, deleted } =
            repository.changes(filled.base, saved.id).map_err(storage)?;
        Ok(Self { changes: Changes { added, modified, deleted, conflicts: 0, omitted: saved.omitted }, saved })
    }

    /// Whether the sandbox has data that the snapshot lacks, or may have: the list of omissions is bounded.
    pub fn left_data_behind(&self) -> bool {
        let has_no_data =
            |reason| matches!(reason, OmissionReason::Socket | OmissionReason::Pipe | OmissionReason::Device);
        let harmless = self.saved.omissions.iter().filter(|omission| has_no_data(omission.reason)).count();
        self.saved.omitted > harmless as u64
    }
}

impl Files {
    pub fn options<'a>(&self, stat_cache: Option<&'a Path>, progress: &'a Progress) -> Options<'a> {
        Options { limits: self.limits, stat_cache, progress, scope: Default::default() }
    }

    pub fn repository_of(&self, hold: &Hold) -> Repository {
        self.repository(hold.key.company, hold.workspace)
    }

    /// Runs a save or an import of a sandbox under the exclusions that its hold began with.
    fn excluding<T>(
        &self,
        (hold, filled): (&Hold, &Filled),
        options: Options,
        read: impl FnOnce(&Repository, &Options) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.make_room();
        let repository = self.repository_of(hold);
        let exclusions = repository.exclusions(filled.base, &hold.excludes).map_err(storage)?;
        read(&repository, &Options { scope: Scope { exclusions: Some(&exclusions), ..Scope::default() }, ..options })
    }

    /// Runs a fill or an export that adds what the base of a directory excluded.
    pub fn with_unsaved<T>(
        &self,
        hold: &Hold,
        base: &Base,
        write: impl FnOnce(Scope) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let excluded = base.new.as_ref().map(|base| &*base.excluded).filter(|excluded| !excluded.is_empty());
        let directory = hold.directory.as_ref().zip(base.filled.directory.as_ref()).filter(|_| excluded.is_some());
        let root = directory.map(|(path, read)| self.open_to_write(path, read)).transpose()?;
        write(Scope { unsaved: root.as_ref().zip(excluded), ..Scope::default() })
    }

    /// Empties the run's own directory. Call it only with the fill's lock, and having seen since that the sandbox is not
    /// filled: whatever is there is then nobody's work.
    pub fn prepare(&self, run: RunId) -> Result<(), Refusal> {
        self.make_room();
        let (path, lock) = (self.beside_sandbox(run), self.fill_lock_path(run));
        let prepare = || {
            std::fs::create_dir_all(&path)?;
            let left: Vec<_> =
                std::fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
            left.iter().filter(|left| **left != lock).try_for_each(|left| remove_tree(left))?;
            std::fs::create_dir(self.scratch(run))?;
            std::fs::write(self.lock_path(run), "")
        };
        prepare().map_err(|error| failure(false, format!("cannot prepare {path:?}: {error}")))
    }

    /// Fills a local sandbox, and returns its root.
    #[tracing::instrument(skip_all)]
    pub fn fill(&self, hold: &Hold, base: &Base, progress: &Progress) -> Result<Identity, Refusal> {
        let (run, repository) = (hold.key.run, self.repository_of(hold));
        let (path, cache, snapshot) = (self.sandbox_root(run), self.fill_cache(run), base.filled.contents());
        let io = |error| failure(false, format!("cannot prepare the sandbox {path:?}: {error}"));
        self.with_unsaved(hold, base, |scope| {
            let options = Options { scope, ..self.options(Some(&cache), progress) };
            if self.take_warm(hold.workspace, run) {
                let like = Root::open(&self.scratch(run)).map_err(storage)?;
                match Root::open(&path).and_then(|root| repository.refill(snapshot, &root, &like, &options)) {
                    Ok(()) => return Ok(()),
                    Err(error) => tracing::info!(%error, "a warm sandbox is given up"),
                }
                // What cannot be deleted now is tried again with the sandbox.
                let _ = remove_tree(&set_aside(&path).map_err(io)?);
            }
            std::fs::create_dir(&path).map_err(io)?;
            let fill = || Root::open(&path).and_then(|root| repository.fill(snapshot, &root, &options));
            match fill() {
                Err(belay_snapshot::Error::NoRoom { .. }) => {
                    self.discard_all_warm();
                    remove_tree(&path).and_then(|()| std::fs::create_dir(&path)).map_err(io)?;
                    fill().map_err(storage)
                }
                filled => filled.map_err(storage),
            }
        })?;
        // A save adds what the run wrote to its cache, and a later fill must not take that for its own work.
        let _ = std::fs::copy(&cache, self.save_cache(run));
        Identity::of(&Root::open(&path).map_err(storage)?, &self.process.boot_id).map_err(io)
    }

    /// A root that is missing or was replaced would look like a mass deletion.
    fn open_sandbox(&self, hold: &Hold, filled: &Filled) -> Result<Root, Refusal> {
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
        let identity = Identity::of(&root, &self.process.boot_id).map_err(|error| failure(false, error))?;
        if !filled.root.as_ref().is_some_and(|own| identity.is_same_as(own)) {
            return Err(wrong_root("is not the one that was filled"));
        }
        Ok(root)
    }

    /// Reads a local sandbox.
    #[tracing::instrument(skip_all)]
    pub fn export(&self, hold: &Hold, filled: &Filled, progress: &Progress) -> Result<Export, Refusal> {
        let root = self.open_sandbox(hold, filled)?;
        // A live process can write through a mapping without moving any time, so only a stopped sandbox is cached.
        let cache = hold.proof.map(|_| self.save_cache(hold.key.run));
        self.excluding((hold, filled), self.options(cache.as_deref(), progress), |repository, options| {
            Export::new(repository, filled, repository.save(&root, options).map_err(storage)?)
        })
    }

    /// What a restore saves. What its snapshot omits was listed when that was made.
    pub fn export_stored(&self, hold: &Hold, filled: &Filled, snapshot: SnapshotId) -> Result<Export, Refusal> {
        let saved =
            Saved { omissions: Vec::new(), omitted: 0, excluded: Vec::new(), ..self.account_for(hold, snapshot)? };
        Export::new(&self.repository_of(hold), filled, saved)
    }

    pub fn account_for(&self, hold: &Hold, snapshot: SnapshotId) -> Result<Saved, Refusal> {
        self.repository_of(hold).account_for(snapshot).map_err(storage)
    }

    /// Reads an external sandbox's archive.
    #[tracing::instrument(skip_all)]
    pub fn import(
        &self,
        hold: &Hold,
        filled: &Filled,
        tar: &mut dyn Read,
        progress: &Progress,
    ) -> Result<Export, Refusal> {
        self.excluding((hold, filled), self.options(None, progress), |repository, options| {
            Export::new(repository, filled, repository.import_tar(tar, options).map_err(storage)?)
        })
    }

    pub fn checkpoint(&self, hold: &Hold, filled: &Filled, progress: &Progress) -> Result<Saved, Refusal> {
        let (root, cache) = (self.open_sandbox(hold, filled)?, self.checkpoint_cache(hold.key.run));
        self.excluding((hold, filled), self.options(Some(&cache), progress), |repository, options| {
            repository.save_above_floor(&root, options).map_err(storage)
        })
    }

    /// `into` is the hold's repository.
    pub fn import_checkpoint(
        &self,
        (hold, filled): (&Hold, &Filled),
        into: &Repository,
        tar: &mut dyn Read,
        progress: &Progress,
    ) -> Result<Saved, Refusal> {
        self.excluding((hold, filled), self.options(None, progress), |_, options| {
            into.import_checkpoint(tar, options).map_err(super::upload)
        })
    }

    pub fn remove_sandbox(&self, run: RunId) -> Result<(), Refusal> {
        let path = self.beside_sandbox(run);
        let removed = set_aside(&self.sandbox_root(run)).and_then(|_| remove_tree(&path));
        removed.map_err(|error| failure(false, format!("cannot remove {path:?}: {error}")))
    }
}
