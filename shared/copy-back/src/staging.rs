//! A staging directory: where the run's files wait to be put in place, and where what they displace lands.
//!
//! It is *armed* from before the first move until all that was displaced has been checked. While it is not armed,
//! everything in it is Belay's own, whole or not, and can go unread. Disarming is an unlink, so it needs no space.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use crate::copier::Copier;
use crate::disk::{self, Status};
use crate::error::Error;

const ARMED: &str = "armed";

pub struct Staging {
    pub fd: OwnedFd,
    /// The host's directory that holds it.
    pub parent: OwnedFd,
    name: OsString,
    path: PathBuf,
}

impl Staging {
    /// Opens the staging directory `name` in the directory at `parent`, if it exists.
    pub fn open(copier: &Copier, parent: &Path, name: &str) -> Result<Option<Self>, Error> {
        let path = parent.join(name);
        let opened = copier.open(parent).and_then(|parent| Ok((disk::open_directory(&parent, name.as_ref())?, parent)));
        let opened = disk::optional(opened).map_err(copier.failed("open", &path))?;
        Ok(opened.map(|(fd, parent)| Self { fd, parent, name: name.into(), path }))
    }

    pub fn create(copier: &Copier, parent: &Path, name: &str) -> Result<Self, Error> {
        let path = parent.join(name);
        let created = copier.open(parent).and_then(|parent| {
            rustix::fs::mkdirat(&parent, name, Mode::RWXU)?;
            Ok((disk::open_directory(&parent, name.as_ref())?, parent))
        });
        let (fd, parent) = created.map_err(copier.failed("create", &path))?;
        Ok(Self { fd, parent, name: name.into(), path })
    }

    /// Hides it from git, and proves that its filesystem has the renames that every move relies on.
    pub fn prepare(&self, copier: &Copier) -> Result<(), Error> {
        let failed = copier.failed("write", &self.path);
        let mut ignore = disk::create_file(&self.fd, ".gitignore".as_ref()).map_err(failed)?;
        ignore.write_all(b"*\n").map_err(copier.failed("write", &self.path))?;
        let [a, b, c] = ["a", "b", "c"].map(OsStr::new);
        disk::create_file(&self.fd, a).and_then(|_| disk::create_file(&self.fd, b)).map_err(failed)?;
        match disk::exchange(&self.fd, a, &self.fd, b).and_then(|()| disk::rename(&self.fd, b, &self.fd, c)) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {
                let path = copier.merge.directory.path().iter().chain(self.path.parent().into_iter().flatten());
                Err(Error::UnsupportedFilesystem { path: path.collect() })
            }
            probed => probed.and_then(|()| self.written(copier)).map_err(failed),
        }
    }

    pub fn arm(&self, copier: &Copier) -> Result<(), Error> {
        let armed = disk::create_file(&self.fd, ARMED.as_ref()).and_then(|marker| copier.unsynced.add(marker));
        armed.and_then(|()| copier.unsynced.add(&self.fd)).map_err(copier.failed("write", &self.path))
    }

    pub fn is_armed(&self, copier: &Copier) -> Result<bool, Error> {
        let marker = disk::optional(Status::at(&self.fd, ARMED.as_ref()));
        Ok(marker.map_err(copier.failed("read", &self.path))?.is_some())
    }

    pub fn disarm(&self, copier: &Copier) -> Result<(), Error> {
        let disarmed = disk::optional(rustix::fs::unlinkat(&self.fd, ARMED, AtFlags::empty()));
        disarmed.and_then(|_| copier.unsynced.add(&self.fd)).map_err(copier.failed("write", &self.path))
    }

    /// Empties one slot, before arming.
    pub fn clear(&self, copier: &Copier, slot: &OsStr) -> Result<(), Error> {
        disk::optional(remove(copier, self.fd.as_fd(), slot)).map(drop).map_err(copier.failed("write", &self.path))
    }

    /// Deletes it with all that it holds. It must be durably disarmed.
    pub fn remove(&self, copier: &Copier) -> Result<(), Error> {
        let removed = empty(copier, self.fd.as_fd())
            .and_then(|()| disk::optional(rustix::fs::unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR)));
        removed.and_then(|_| copier.unsynced.add(&self.parent)).map_err(copier.failed("remove", &self.path))
    }

    fn written(&self, copier: &Copier) -> rustix::io::Result<()> {
        copier.unsynced.add(&self.fd).and_then(|()| copier.unsynced.add(&self.parent))
    }
}

fn empty(copier: &Copier, directory: BorrowedFd) -> rustix::io::Result<()> {
    for name in disk::optional(disk::names(directory))?.unwrap_or_default() {
        disk::optional(remove(copier, directory, &name))?;
        copier.advance_regardless(1, 0);
        copier.between_writes();
    }
    Ok(())
}

fn remove(copier: &Copier, parent: BorrowedFd, name: &OsStr) -> rustix::io::Result<()> {
    let remove_directory = || rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR);
    let removed = match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
        // Trying this before descending is what stops at a mount point.
        Err(Errno::ISDIR) => remove_directory(),
        other => other,
    };
    if !matches!(removed, Err(Errno::NOTEMPTY | Errno::EXIST)) {
        return removed;
    }
    let directory = match disk::open_directory(parent, name) {
        // One that we cannot read is one that we staged, so nobody can have swapped a link in for it.
        Err(Errno::ACCESS) => rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())
            .and_then(|()| disk::open_directory(parent, name))?,
        opened => opened?,
    };
    if !disk::is_writable(&directory) {
        rustix::fs::fchmod(&directory, Mode::RWXU)?;
    }
    empty(copier, directory.as_fd())?;
    remove_directory()
}
