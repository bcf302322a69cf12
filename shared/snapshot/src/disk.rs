//! The filesystem calls that saving and filling share.
//!
//! Below a [`Root`], every call takes an open directory and one name, and refuses a link. So no link is followed, not
//! even one swapped in meanwhile, and the length of a path does not matter.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, SeekFrom};
use rustix::io::Errno;

use crate::error::Error;
use crate::tree::{MODE_BITS, Timestamp};

/// The unit in which filesystems usually allocate space, and so the smallest hole.
pub(crate) const PAGE: usize = 4096;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// If the file has just been replaced by a pipe or a terminal, opening it must neither block nor have an effect.
const READ: OFlags =
    OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

/// An open directory. It stays the same directory whatever happens to its path.
#[derive(Debug)]
pub struct Root {
    fd: OwnedFd,
    path: PathBuf,
    identity: RootIdentity,
}

/// Tells a directory from another that has taken its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RootIdentity {
    pub device: u64,
    pub inode: u64,
}

impl Root {
    /// Opens a directory. Links in `path` itself are followed, so check [`identity`](Self::identity) if that matters.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let failed = |errno| Error::io("open the directory", path, errno);
        let fd = rustix::fs::open(path, DIRECTORY, Mode::empty()).map_err(failed)?;
        let identity = Status::of(&fd).map_err(failed)?.identity;
        Ok(Self { fd, path: path.to_owned(), identity })
    }

    pub fn identity(&self) -> RootIdentity {
        self.identity
    }

    /// The path that it was opened by, for messages.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Refuses to go on if writing `needed` bytes would leave less than `floor` free on its disk.
    pub fn check_room(&self, needed: u64, floor: u64) -> Result<(), Error> {
        let disk = rustix::fs::fstatvfs(self).map_err(|errno| Error::io("measure the disk of", &self.path, errno))?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // A filesystem with no fixed size reports no blocks at all.
        if disk.f_blocks > 0 && free < needed.saturating_add(floor) {
            return Err(Error::NoRoom { path: self.path.clone(), needed, free, floor });
        }
        Ok(())
    }

    /// Opens a directory below it.
    pub(crate) fn descend(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(path.iter().try_fold(self.fd.try_clone()?, open_directory)?)
    }

    /// Opens it again and lists it. A descriptor has one position, so listings cannot share one.
    pub(crate) fn list(&self) -> Result<(OwnedFd, Vec<OsString>), Error> {
        list_directory(self, OsStr::new(".")).map_err(|errno| Error::io("list", &self.path, errno))
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The parts of `stat` that matter here, in types that do not vary by architecture.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub file_type: FileType,
    pub identity: RootIdentity,
    pub mode: u32,
    pub size: u64,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
}

impl Status {
    pub fn of(fd: impl AsFd) -> rustix::io::Result<Self> {
        rustix::fs::fstat(fd).map(Self::from)
    }

    pub fn at(directory: impl AsFd, name: &OsStr) -> rustix::io::Result<Self> {
        rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).map(Self::from)
    }
}

impl From<rustix::fs::Stat> for Status {
    fn from(stat: rustix::fs::Stat) -> Self {
        Self {
            file_type: FileType::from_raw_mode(stat.st_mode),
            identity: RootIdentity { device: stat.st_dev as _, inode: stat.st_ino as _ },
            mode: stat.st_mode & MODE_BITS,
            size: stat.st_size as _,
            mtime: Timestamp { seconds: stat.st_mtime as _, nanos: stat.st_mtime_nsec as _ },
            ctime: Timestamp { seconds: stat.st_ctime as _, nanos: stat.st_ctime_nsec as _ },
        }
    }
}

pub(crate) fn open_file(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<File> {
    rustix::fs::openat(parent, name, READ, Mode::empty()).map(File::from)
}

pub(crate) fn open_directory(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())
}

/// Opens a directory and returns it with its [`names`].
pub(crate) fn list_directory(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<(OwnedFd, Vec<OsString>)> {
    let directory = open_directory(parent, name)?;
    let names = names(&directory)?;
    Ok((directory, names))
}

/// The names in a newly opened directory, in byte order. Fails with `ENOENT` if it has been deleted.
// Not inlined, to keep the buffer out of the frames of recursive callers.
#[inline(never)]
pub(crate) fn names(directory: impl AsFd) -> rustix::io::Result<Vec<OsString>> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut listing = RawDir::new(directory, &mut buffer);
    let mut names = Vec::new();
    while let Some(entry) = listing.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push(OsStr::from_bytes(name).to_owned()),
        }
    }
    names.sort_unstable();
    // A name that is deleted and created again during the listing can appear twice.
    names.dedup();
    Ok(names)
}

/// Reads until `buffer` is full or the file ends, and returns the number of bytes read.
pub(crate) fn read_at_most(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// The length of the hole at `offset`: zero if there is data, or if the filesystem cannot say. It moves the file's position.
pub(crate) fn hole_at(file: &File, offset: u64) -> u64 {
    let end = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => rustix::fs::seek(file, SeekFrom::End(0)),
        data => data,
    };
    end.map_or(0, |end| end.saturating_sub(offset))
}

/// Writes `bytes` into a part of `file` that was never written, and leaves a hole for each whole page of zeros.
///
/// Returns whether it wrote the last byte. If not, and that byte ends the file, the caller must set the length.
pub(crate) fn write_sparse(file: &File, bytes: &[u8], offset: u64) -> io::Result<bool> {
    let first_page = (offset.wrapping_neg() % PAGE as u64) as usize;
    let mut unwritten = 0;
    for page in (first_page..bytes.len()).step_by(PAGE) {
        if bytes.get(page..page + PAGE).is_some_and(is_zero) {
            file.write_all_at(&bytes[unwritten..page], offset + unwritten as u64)?;
            unwritten = page + PAGE;
        }
    }
    file.write_all_at(&bytes[unwritten..], offset + unwritten as u64)?;
    Ok(unwritten < bytes.len())
}

static ZEROS: [u8; 16 * PAGE] = [0; 16 * PAGE];

pub(crate) fn is_zero(bytes: &[u8]) -> bool {
    // Comparing slices is a vectorized `memcmp` that stops at the first difference.
    bytes.chunks(ZEROS.len()).all(|part| part == &ZEROS[..part.len()])
}
