//! Refuses a tree that is past a limit before the save has spent long on it.
//!
//! The walk itself would notice only after storing a limit's worth of data. So once a save proves to be a large one,
//! one worker measures the whole tree by `stat` alone. Small saves, which are most of them, never pay for that.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::FileType;

use crate::disk::{self, PAGE, Root, Status};
use crate::error::Error;
use crate::options::{Options, Quota, Scope};
use crate::tree::GIT;

/// The amount of reading at which a save counts as large.
const THRESHOLD: u64 = 256 << 20;

#[derive(Default)]
pub struct Survey {
    effort: AtomicU64,
}

impl Survey {
    /// Surveys the tree if this is the file that takes the save over the threshold.
    pub fn before_reading(&self, size: u64, root: &Root, options: &Options) -> Result<(), Error> {
        let effort = size.clamp(PAGE as u64, THRESHOLD);
        let before = self.effort.fetch_add(effort, Relaxed);
        if before >= THRESHOLD || before + effort < THRESHOLD {
            return Ok(());
        }
        measure(root.list()?, Path::new(""), 1, &Quota::new(options.limits), options)
    }
}

/// Skips whatever it cannot read: what that means is for the walk to say.
fn measure(
    (directory, names): (OwnedFd, Vec<OsString>),
    path: &Path,
    depth: usize,
    quota: &Quota,
    options: &Options,
) -> Result<(), Error> {
    let Scope { exclusions, git, .. } = options.scope;
    exclusions.map_or(Ok(()), |exclusions| exclusions.enter(&directory, path, &names))?;
    for name in names {
        options.progress.check()?;
        quota.charge_entry(depth, || path.join(&name))?;
        let Ok(status) = Status::at(&directory, &name) else { continue };
        let is_directory = status.file_type == FileType::Directory;
        if (git.is_some() && name == GIT) || exclusions.is_some_and(|it| it.excludes(path, &name, is_directory)) {
            continue;
        }
        if status.file_type == FileType::RegularFile {
            quota.charge_bytes(status.size, || path.join(&name))?;
        } else if is_directory && let Ok(listing) = disk::list_directory(&directory, &name) {
            measure(listing, &path.join(&name), depth + 1, quota, options)?;
        }
    }
    Ok(())
}
