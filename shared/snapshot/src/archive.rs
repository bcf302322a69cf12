//! Writing a directory straight to a tar archive, which needs no room on any disk.
//!
//! It keeps what a save keeps. An omitted entry is a marked named pipe, which an import reads as that omission.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::disk::{self, Root, Status};
use crate::error::Error;
use crate::export::{Member, RECORD, WRITE, write_header, write_zeros};
use crate::tree::{GIT, OmissionReason, Timestamp};

pub(crate) type Visit<'a> = dyn FnMut(&Path, &Found, Option<Status>) -> Result<(), Error> + 'a;

pub(crate) enum Found {
    File(File),
    Directory(OwnedFd, Vec<OsString>),
    Symlink(OsString),
    Omitted(OmissionReason),
}

impl Root {
    /// Writes everything below it to `out`. A file that changes meanwhile keeps the length that it had when opened.
    pub fn archive(&self, out: impl Write) -> Result<(), Error> {
        let mut out = BufWriter::with_capacity(64 << 10, out);
        let (fd, names) = self.list()?;
        self.walk((fd, PathBuf::new(), names), &mut |path, found, status| {
            self.write_member(path, found, status, &mut out)
        })?;
        // If the root was deleted under the walk, its entries vanished one by one. That must not pass for an edit.
        self.list()?;
        write_zeros(2 * RECORD, &mut out).and_then(|()| out.flush()).map_err(Error::system(WRITE))
    }

    pub(crate) fn write_member(
        &self,
        path: &Path,
        found: &Found,
        status: Option<Status>,
        out: &mut impl Write,
    ) -> Result<(), Error> {
        let failed = Error::system(WRITE);
        let (mode, mtime, size) = status.map_or((0, Timestamp::default(), 0), |it| (it.mode, it.mtime, it.size));
        let member = match found {
            Found::File(_) => Member::File { size },
            Found::Directory(..) => Member::Directory,
            Found::Symlink(target) => Member::Symlink(target),
            Found::Omitted(reason) => Member::Omitted(*reason),
        };
        write_header(path, member, mode, mtime, out).map_err(&failed)?;
        let Found::File(file) = found else { return Ok(()) };
        let copied =
            io::copy(&mut file.take(size), out).map_err(|cause| Error::io("archive", self.path().join(path), cause))?;
        write_zeros(size.next_multiple_of(RECORD) - copied, out).map_err(&failed)
    }

    /// Visits what can be read at and below each of `paths`, but for a `.git` that may point to another repository.
    pub(crate) fn walk_unsaved(&self, paths: &[PathBuf], visit: &mut Visit) -> Result<(), Error> {
        for path in paths {
            let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { continue };
            let Ok(parent) = self.descend(directory) else { continue };
            self.walk((parent, directory.to_owned(), vec![name.to_owned()]), &mut |path, found, status| match found {
                Found::Omitted(_) => Ok(()),
                Found::File(_) | Found::Symlink(_) if path.ends_with(GIT) && status.is_some_and(|it| it.size > 0) => {
                    Ok(())
                }
                Found::File(_) | Found::Symlink(_) | Found::Directory(..) => visit(path, found, status),
            })?;
        }
        Ok(())
    }

    /// Visits some names of an open directory and all that is below them, each directory before its entries.
    fn walk(&self, (fd, path, names): (OwnedFd, PathBuf, Vec<OsString>), visit: &mut Visit) -> Result<(), Error> {
        let mut open = vec![(fd, path, names.into_iter())];
        while let Some((parent, directory, names)) = open.last_mut() {
            let Some(name) = names.next() else {
                open.pop();
                continue;
            };
            let path = directory.join(&name);
            let (found, status) = match look(parent, &name) {
                Ok(found) => found,
                Err(Errno::NOENT) => continue,
                Err(Errno::ACCESS | Errno::PERM) => (Found::Omitted(OmissionReason::Unreadable), None),
                Err(Errno::LOOP | Errno::NOTDIR | Errno::NXIO | Errno::INVAL) => {
                    (Found::Omitted(OmissionReason::Unstable), None)
                }
                Err(errno) => return Err(Error::io("read", self.path().join(path), errno)),
            };
            visit(&path, &found, status)?;
            if let Found::Directory(fd, names) = found {
                open.push((fd, path, names.into_iter()));
            }
        }
        Ok(())
    }
}

fn look(parent: &OwnedFd, name: &OsStr) -> rustix::io::Result<(Found, Option<Status>)> {
    let omitted = |reason| Ok((Found::Omitted(reason), None));
    let mut status = Status::at(parent, name)?;
    let found = match status.file_type {
        FileType::RegularFile => {
            let file = disk::open_file(parent, name)?;
            status = Status::of(&file)?;
            if status.file_type != FileType::RegularFile {
                return omitted(OmissionReason::Unstable);
            }
            Found::File(file)
        }
        FileType::Directory => disk::list_directory(parent, name).map(|(fd, names)| Found::Directory(fd, names))?,
        FileType::Symlink => Found::Symlink(OsString::from_vec(rustix::fs::readlinkat(parent, name, [])?.into_bytes())),
        FileType::Socket => return omitted(OmissionReason::Socket),
        FileType::Fifo => return omitted(OmissionReason::Pipe),
        FileType::CharacterDevice | FileType::BlockDevice | FileType::Unknown => {
            return omitted(OmissionReason::Device);
        }
    };
    Ok((found, Some(status)))
}
