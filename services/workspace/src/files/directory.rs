//! A directory workspace's directory: which paths may be one, and the checks before it is read or written.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use belay_api::{Reason, Refusal};
use belay_snapshot::Root;

use super::{Files, Identity};

fn invalid(path: &Path, why: impl Display) -> Refusal {
    Reason::WorkspaceInvalid.because(format!("the directory {path:?} {why}"))
}

impl Files {
    /// The real path of a directory that may be a workspace.
    pub fn resolve_directory(&self, path: &Path) -> Result<PathBuf, Refusal> {
        let outside = || invalid(path, "is not a directory under the workspace service's `directory_roots`");
        if !path.is_absolute() {
            return Err(invalid(path, "is not an absolute path"));
        }
        // What exists outside the roots is not the caller's to learn.
        let real = match path.canonicalize() {
            Ok(real) if self.is_under_a_root(&real) && real.is_dir() => real,
            Err(error) if self.is_under_a_root(path) => {
                return Err(invalid(path, format!("cannot be opened: {error}")));
            }
            Ok(_) | Err(_) => return Err(outside()),
        };
        if self.overlaps_own_files(&real) {
            return Err(invalid(path, "overlaps Belay's own files: choose another, or keep those elsewhere"));
        }
        Ok(real)
    }

    pub(super) fn is_under_a_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    pub(super) fn overlaps_own_files(&self, real: &Path) -> bool {
        real.starts_with(&self.data_dir) || self.data_dir.starts_with(real)
    }

    fn open_directory(&self, path: &Path) -> Result<(Root, Identity), Refusal> {
        if self.resolve_directory(path)? != path {
            return Err(invalid(path, "now leads elsewhere, through a symbolic link"));
        }
        let root = Root::open(path).map_err(|error| invalid(path, format!("cannot be read: {error}")))?;
        let identity = Identity::of(&root, &self.process.boot_id);
        Ok((root, identity.map_err(|error| invalid(path, format!("cannot be read: {error}")))?))
    }

    /// Opens a directory to read it. One that is empty on a new filesystem is a mount point whose disk is gone.
    pub(super) fn open_to_read(&self, path: &Path, last_device: Option<i64>) -> Result<(Root, Identity), Refusal> {
        let (root, identity) = self.open_directory(path)?;
        let is_empty = || std::fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
        if last_device.is_some_and(|device| device != identity.device) && is_empty() {
            let why = "is empty and on another filesystem than before: mount its disk, or put a file in it";
            return Err(invalid(path, why));
        }
        Ok((root, identity))
    }

    pub(super) fn open_to_write(&self, path: &Path, read: &Identity) -> Result<Root, Refusal> {
        let (root, identity) = self.open_directory(path)?;
        if !identity.is_same_as(read) {
            return Err(invalid(path, "is not the one that the run started from: put that one back"));
        }
        Ok(root)
    }
}
