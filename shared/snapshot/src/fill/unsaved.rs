//! Copying what a directory's snapshot excluded straight into a sandbox, so that none of it reaches the store.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode};

use super::{CREATE, times};
use crate::archive::Found;
use crate::disk::{self, PAGE, Root, Status};
use crate::error::Error;
use crate::options::{Options, Quota};

/// The disk is measured again after so many bytes.
const STRIDE: u64 = 16 << 20;

pub(super) fn copy(into: &Root, options: &Options) -> Result<(), Error> {
    let Some((from, paths)) = options.scope.unsaved else { return Ok(()) };
    // They are not saved, so only their depth is limited: the walk keeps each level open.
    let quota = Quota::new(crate::Limits { entries: u64::MAX, ..options.limits });
    let mut copier = Copier { into, options, parent: None, buffer: vec![0; 1 << 20], room: 0 };
    let mut directories = Vec::new();
    from.walk_unsaved(paths, &mut |path, found, status| {
        let Some(status) = status else { return Ok(()) };
        quota.charge_entry(path.iter().count(), || path.to_owned())?;
        if copier.entry(path, found, status)? && matches!(found, Found::Directory(..)) {
            directories.push((path.to_owned(), status));
        }
        options.progress.advance(1, 0)
    })?;
    // Children first, since a mode may shut us out.
    directories.iter().rev().try_for_each(|(path, status)| {
        into.descend(path)
            .and_then(|directory| finish(directory, *status))
            .map_err(|cause| Error::io("write", into.path().join(path), cause))
    })
}

struct Copier<'a> {
    into: &'a Root,
    options: &'a Options<'a>,
    /// The directory that was written last.
    parent: Option<(PathBuf, OwnedFd)>,
    buffer: Vec<u8>,
    /// What may be written before the disk is measured again.
    room: u64,
}

impl Copier<'_> {
    /// Says whether it had a place. A sandbox that is filled from a checkpoint may have another thing there.
    fn entry(&mut self, path: &Path, found: &Found, status: Status) -> Result<bool, Error> {
        let into = self.into;
        let failed = |cause| Error::io("copy", into.path().join(path), cause);
        self.make_room(PAGE as u64)?;
        match self.create(path, found, status) {
            Ok(Some((source, copy))) => {
                self.fill(source, &copy, status.size, &failed)?;
                finish(copy, status).map(|()| true).map_err(failed)
            }
            Ok(None) => Ok(true),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::AlreadyExists
                ) =>
            {
                Ok(false)
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// Returns a file's source and its empty copy.
    fn create<'f>(&mut self, path: &Path, found: &'f Found, status: Status) -> io::Result<Option<(&'f File, File)>> {
        let (directory, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        let (_, parent) = match &mut self.parent {
            Some(open) if open.0 == directory => open,
            stale => stale.insert((directory.to_owned(), self.into.descend(directory)?)),
        };
        match found {
            Found::File(source) => {
                return Ok(Some((source, rustix::fs::openat(parent, name, CREATE, Mode::RUSR | Mode::WUSR)?.into())));
            }
            Found::Directory(..) => rustix::fs::mkdirat(parent, name, Mode::RWXU)?,
            Found::Symlink(target) => {
                rustix::fs::symlinkat(target, &*parent, name)?;
                rustix::fs::utimensat(parent, name, &times(status.mtime), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            Found::Omitted(_) => {}
        }
        Ok(None)
    }

    fn fill(
        &mut self,
        source: &File,
        copy: &File,
        size: u64,
        failed: &dyn Fn(io::Error) -> Error,
    ) -> Result<(), Error> {
        if size == 0 || rustix::fs::ioctl_ficlone(copy, source).is_ok() {
            return Ok(());
        }
        let mut offset = 0;
        while offset < size {
            if size - offset > self.buffer.len() as u64 {
                offset += disk::hole_at(source, offset).min(size - offset);
            }
            let wanted = (size - offset).min(self.buffer.len() as u64) as usize;
            let read @ 1.. = disk::read_at_most(source, &mut self.buffer[..wanted], offset).map_err(failed)? else {
                break;
            };
            if !disk::is_zero(&self.buffer[..read]) {
                self.make_room(read as u64)?;
                disk::write_sparse(copy, &self.buffer[..read], offset).map_err(failed)?;
            }
            offset += read as u64;
            self.options.progress.advance(0, read as u64)?;
        }
        copy.set_len(offset).map_err(failed)
    }

    fn make_room(&mut self, bytes: u64) -> Result<(), Error> {
        if self.room < bytes {
            let reserve = |bytes| self.into.check_room(bytes, self.options.limits.free_space_floor).map(|()| bytes);
            self.room = reserve(STRIDE).or_else(|_| reserve(bytes))?;
        }
        self.room -= bytes;
        Ok(())
    }
}

fn finish(fd: impl std::os::fd::AsFd, status: Status) -> io::Result<()> {
    rustix::fs::fchmod(&fd, Mode::from_raw_mode(status.mode))?;
    Ok(rustix::fs::futimens(fd, &times(status.mtime))?)
}
