//! Whether something on disk may go because a snapshot has it too.
//!
//! Nothing of the host's is discarded on any other ground. So bytes are compared, never times, and whatever cannot be
//! read counts as the host's.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use belay_snapshot::{Content, Entry, Kind, TreeId};
use rustix::fs::FileType;
use rustix::io::Errno;

use crate::copier::Copier;
use crate::disk::{self, OWNER_WRITE, Status};
use crate::error::Error;

const STICKY: u32 = 0o1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It holds nothing that the entry does not. A directory may hold less.
    Same,
    /// The same so far, but open for writing.
    InUse,
    Different,
    /// It cannot be read, or it is a directory that could not be emptied.
    Barred,
}

/// How much of the permission bits counts.
#[derive(Clone, Copy)]
pub enum Modes {
    Exact,
    /// Exact, but that a directory at the top may have been unlocked.
    Unlocked,
    /// For our own files: a filesystem need not keep the bits that they were given.
    Ignored,
}

/// Compares `name` in `parent` with `entry`. `path` is for messages.
pub fn compare(
    copier: &Copier,
    parent: BorrowedFd,
    name: &OsStr,
    entry: &Entry,
    modes: Modes,
    path: &Path,
) -> Result<Verdict, Error> {
    let comparison = Comparison { copier, parent, name, modes, path };
    let status = Status::at(parent, name).map_err(copier.failed("read", path));
    match status.and_then(|status| comparison.with(entry, status)) {
        Err(error) if error.is_race() => Ok(Verdict::Different),
        Err(error) if error.is_obstacle() => Ok(Verdict::Barred),
        verdict => verdict,
    }
}

struct Comparison<'a> {
    copier: &'a Copier<'a>,
    parent: BorrowedFd<'a>,
    name: &'a OsStr,
    modes: Modes,
    path: &'a Path,
}

impl Comparison<'_> {
    fn with(&self, entry: &Entry, status: Status) -> Result<Verdict, Error> {
        self.copier.advance_regardless(1, 0);
        let mode = status.stamp.mode;
        let same_mode = match self.modes {
            Modes::Unlocked if status.is_directory() => mode == entry.mode || mode == entry.mode | OWNER_WRITE,
            Modes::Exact | Modes::Unlocked => mode == entry.mode,
            Modes::Ignored => true,
        };
        match (&entry.kind, status.file_type) {
            (Kind::File(content), FileType::RegularFile) if same_mode && content.size() == status.stamp.size => {
                self.file(content)
            }
            (Kind::Directory(tree), FileType::Directory) if same_mode => self.directory(*tree, status),
            (Kind::Symlink(target), FileType::Symlink) => {
                match rustix::fs::readlinkat(self.parent, self.name, Vec::new()) {
                    Ok(text) if text.as_bytes() == target.as_bytes() => Ok(Verdict::Same),
                    Ok(_) | Err(Errno::INVAL) => Ok(Verdict::Different),
                    Err(errno) => Err(self.copier.failed("read", self.path)(errno)),
                }
            }
            _ => Ok(Verdict::Different),
        }
    }

    fn file(&self, content: &Content) -> Result<Verdict, Error> {
        let file = match disk::open_file(self.parent, self.name) {
            // Another process holds a write lease.
            Err(Errno::WOULDBLOCK) => return Ok(Verdict::InUse),
            opened => opened.map_err(self.copier.failed("read", self.path))?,
        };
        // Asked first: a file with no writer and no name that the host knows cannot change while it is read.
        let has_writer = disk::has_writer(&file);
        let matches = self.copier.reader()?.content_matches(content, &file);
        self.copier.advance_regardless(0, content.size());
        Ok(match matches.map_err(self.copier.snapshot_failed("read", self.path))? {
            true if has_writer => Verdict::InUse,
            true => Verdict::Same,
            false => Verdict::Different,
        })
    }

    fn directory(&self, tree: TreeId, status: Status) -> Result<Verdict, Error> {
        let failed = self.copier.failed("read", self.path);
        let directory = disk::open_directory(self.parent, self.name).map_err(failed)?;
        if status.is_mount_point || !status.is_changeable(&directory) {
            return Ok(Verdict::Barred);
        }
        let user = rustix::process::geteuid().as_raw();
        let only_our_own = status.stamp.mode & STICKY != 0 && user != 0 && user != status.owner.user;
        let modes = match self.modes {
            Modes::Exact | Modes::Unlocked => Modes::Exact,
            Modes::Ignored => Modes::Ignored,
        };
        let entries = self.copier.entries(tree, self.path)?;
        for name in disk::names(&directory).map_err(failed)? {
            let Some(child) = disk::optional(Status::at(&directory, &name)).map_err(failed)? else { continue };
            let Ok(index) = entries.binary_search_by(|entry| entry.name.cmp(&name)) else {
                return Ok(Verdict::Different);
            };
            if child.is_mount_point || child.is_pinned || (only_our_own && child.owner.user != user) {
                return Ok(Verdict::Barred);
            }
            let path = &self.path.join(&name);
            let below = Comparison { copier: self.copier, parent: directory.as_fd(), name: &name, modes, path };
            let verdict = below.with(&entries[index], child)?;
            if verdict != Verdict::Same {
                return Ok(verdict);
            }
        }
        Ok(Verdict::Same)
    }
}
