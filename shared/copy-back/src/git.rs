//! Names through which a merge of files could bring a run's git config or hooks to the host.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use belay_snapshot::Entry;

use crate::copier::Copier;
use crate::diff::tree;
use crate::disk::Status;
use crate::error::Error;

/// Whether `name` is the config or hooks of a git directory that the host has under another name than `.git`: a bare
/// repository, or one that a `.git` file points to.
pub fn configures_git(directory: &OwnedFd, name: &OsStr) -> bool {
    let has = |name: &str| Status::at(directory, name.as_ref()).is_ok();
    ["config", "config.worktree", "commondir", "hooks"].iter().any(|own| name.eq_ignore_ascii_case(own))
        && has("HEAD")
        && (has("objects") && has("refs") || has("commondir"))
}

/// Whether a filesystem that ignores case would take this name for `.git`. Git refuses such names too.
pub fn passes_for_git(name: &OsStr) -> bool {
    name != ".git" && name.eq_ignore_ascii_case(".git")
}

/// Whether anything below `entry`, which is at `path`, has such a name.
pub fn hides_git(copier: &Copier, entry: &Entry, path: &Path) -> Result<bool, Error> {
    let mut pending = Vec::from_iter(tree(entry));
    while let Some(directory) = pending.pop() {
        let entries = copier.entries(directory, path)?;
        if entries.iter().any(|entry| passes_for_git(&entry.name)) {
            return Ok(true);
        }
        pending.extend(entries.iter().filter_map(tree));
    }
    Ok(false)
}
