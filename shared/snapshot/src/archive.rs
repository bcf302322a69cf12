//! Writing a directory straight to a tar archive, which needs no room on any disk.
//!
//! It keeps what a save keeps. An omitted entry is a marked named pipe, which an import reads as that omission.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::disk::{self, Root, Status};
use crate::error::Error;
use crate::export::{Member, RECORD, WRITE, write_header, write_zeros};
use crate::tree::{OmissionReason, Timestamp};

enum Found {
    File(File),
    Directory(OwnedFd, Vec<OsString>),
    Symlink(OsString),
    Omitted(OmissionReason),
}

impl Root {
    /// Writes everything below it to `out`. A file that changes meanwhile keeps the length that it had when opened.
    pub fn archive(&self, out: impl Write) -> Result<(), Error> {
        let (failed, mut out) = (Error::system(WRITE), BufWriter::with_capacity(64 << 10, out));
        let (fd, names) = self.list()?;
        let mut open = vec![(fd, PathBuf::new(), names.into_iter())];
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
            let (mode, mtime, size) = status.map_or((0, Timestamp::default(), 0), |it| (it.mode, it.mtime, it.size));
            let member = match &found {
                Found::File(_) => Member::File { size },
                Found::Directory(..) => Member::Directory,
                Found::Symlink(target) => Member::Symlink(target),
                Found::Omitted(reason) => Member::Omitted(*reason),
            };
            write_header(&path, member, mode, mtime, &mut out).map_err(&failed)?;
            match found {
                Found::File(file) => {
                    let copied = io::copy(&mut file.take(size), &mut out)
                        .map_err(|cause| Error::io("archive", self.path().join(path), cause))?;
                    write_zeros(size.next_multiple_of(RECORD) - copied, &mut out).map_err(&failed)?;
                }
                Found::Directory(fd, names) => open.push((fd, path, names.into_iter())),
                Found::Symlink(_) | Found::Omitted(_) => {}
            }
        }
        // If the root was deleted under the walk, its entries vanished one by one. That must not pass for an edit.
        self.list()?;
        write_zeros(2 * RECORD, &mut out).and_then(|()| out.flush()).map_err(&failed)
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
