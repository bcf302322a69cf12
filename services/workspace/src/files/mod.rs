//! The service's disks: where each thing lies under `data_dir`, and the blocking work on them.
//!
//! ```text
//! objects/COMPANY/WORKSPACE/   the workspace's repository, unless the store is a bucket
//! directories/WORKSPACE        the stat cache of a directory workspace
//! directories/WORKSPACE.lock   held by a fill from it, and by a repair of its branch
//! git/WORKSPACE/               its copies of the host's git objects
//! sandboxes/RUN/files/         a local sandbox
//! sandboxes/RUN/scratch/       its launcher's own files
//! sandboxes/RUN/*-cache        its stat caches
//! sandboxes/RUN/git/           its repositories, on their way in or out
//! sandboxes/RUN/fill.lock      held by its fill, if its workspace has no directory
//! sandboxes/RUN/copier.lock    held by its copier
//! warm/WORKSPACE               the files of its last sandbox, to be used again
//! journals/RUN                 its copy-back's journal
//! ```

mod attach;
mod base;
mod copier;
mod diff;
mod directory;
mod identity;
mod lock;
pub mod preview;
mod purge;
mod sandbox;
mod warm;
mod worktree;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use belay_api::{Reason, Refusal};
use belay_contain::Process;
use belay_service::{CompanyId, Result, RunId, WorkspaceId};
use belay_snapshot::{Limits, Repository, Store, remove_tree};
use tokio::runtime::Handle;

pub use self::attach::Attached;
pub use self::base::Base;
pub use self::copier::Merged;
pub use self::diff::diff;
pub use self::identity::Identity;
pub use self::lock::Lock;
pub use self::sandbox::Export;
pub use self::worktree::{checked, ref_name};
use crate::Settings;

pub struct Files {
    data_dir: PathBuf,
    roots: Vec<PathBuf>,
    pub objects: Store,
    limits: Limits,
    runtime: Handle,
    /// This process, which is the copier of every copy-back that it does.
    pub process: Process,
}

impl Files {
    pub fn open(settings: &Settings) -> anyhow::Result<Self> {
        ensure!(
            !settings.data_dir.as_os_str().is_empty(),
            "workspace.data_dir is not set: name a directory to keep files in"
        );
        let real = |path: &Path| path.canonicalize().with_context(|| format!("cannot use {}", path.display()));
        for name in ["sandboxes", "warm", "directories", "git", "journals"] {
            let path = settings.data_dir.join(name);
            let create = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
            create.with_context(|| format!("cannot create {}", path.display()))?;
        }
        let data_dir = real(&settings.data_dir)?;
        Ok(Self {
            roots: settings.directory_roots.iter().map(|root| real(root)).collect::<anyhow::Result<_>>()?,
            objects: match &settings.s3 {
                Some(bucket) => Store::s3(bucket).context("cannot use workspace.s3")?,
                None => Store::local(&data_dir.join("objects"))?,
            }
            .remembering_indexes(),
            limits: settings.limits(),
            runtime: Handle::current(),
            process: Process::current().context("cannot identify this process")?,
            data_dir,
        })
    }

    pub fn repository(&self, company: CompanyId, workspace: WorkspaceId) -> Repository {
        self.objects.repository(&format!("{company}/{workspace}"), self.runtime.clone())
    }

    /// The sandbox itself.
    pub fn sandbox_root(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("files")
    }

    pub fn scratch(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("scratch")
    }

    /// Not beside the sandbox, whose volume may be full.
    fn journal(&self, run: RunId) -> PathBuf {
        self.data_dir.join("journals").join(run.to_string())
    }

    fn lock_path(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("copier.lock")
    }

    fn fill_lock_path(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("fill.lock")
    }

    /// A sandbox's stat cache as its fill left it.
    fn fill_cache(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("fill-cache")
    }

    /// The same, as its saves leave it.
    fn save_cache(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("stat-cache")
    }

    fn checkpoint_cache(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("checkpoint-cache")
    }

    fn git_scratch(&self, run: RunId) -> PathBuf {
        self.beside_sandbox(run).join("git")
    }

    fn directory_cache(&self, workspace: WorkspaceId) -> PathBuf {
        self.data_dir.join("directories").join(workspace.to_string())
    }

    fn directory_lock_path(&self, workspace: WorkspaceId) -> PathBuf {
        self.directory_cache(workspace).with_extension("lock")
    }

    fn git_caches(&self, workspace: WorkspaceId) -> PathBuf {
        self.data_dir.join("git").join(workspace.to_string())
    }

    fn beside_sandbox(&self, run: RunId) -> PathBuf {
        self.data_dir.join("sandboxes").join(run.to_string())
    }

    /// Runs blocking work on a thread of its own, inside the current span.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T> {
        let (files, span) = (self.clone(), tracing::Span::current());
        Ok(tokio::task::spawn_blocking(move || span.in_scope(|| work(&files)))
            .await
            .context("file work panicked")??)
    }
}

/// A failure of the snapshot engine, by whether another try could work.
pub fn storage(error: belay_snapshot::Error) -> Refusal {
    let mut refusal = failure(error.is_permanent(), &error);
    refusal.lacks_data = error.lacks_data();
    refusal
}

/// A failure to import an archive that the caller sent, whose defects are the caller's to mend.
pub fn upload(error: belay_snapshot::Error) -> Refusal {
    use belay_snapshot::Error::{InvalidArchive, InvalidPath, TruncatedArchive};
    match error {
        TruncatedArchive | InvalidArchive { .. } | InvalidPath { .. } => {
            Reason::InvalidArgument.because(error.to_string())
        }
        _ => storage(error),
    }
}

fn erase(path: &Path) -> Result<(), Refusal> {
    remove_tree(path).map_err(|error| failure(false, format!("cannot remove {path:?}: {error}")))
}

fn git(error: belay_git::Error) -> Refusal {
    failure(!error.is_transient(), error)
}

fn failure(permanent: bool, error: impl ToString) -> Refusal {
    if permanent { Reason::SourceRefused } else { Reason::StorageFailed }.because(error.to_string())
}
