//! Making writes durable in batches.
//!
//! A few files are synced one by one, since `syncfs` also waits for whatever else has been written to the filesystem.
//! Past that, one `syncfs` for each filesystem is far cheaper.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::fd::{AsFd, OwnedFd};

use parking_lot::Mutex;
use rustix::io::{Result, fcntl_dupfd_cloexec};

use crate::disk::Status;

const FEW: usize = 32;

/// The files and directories that were written since the last [`sync`](Self::sync).
#[derive(Default)]
pub struct Unsynced(Mutex<Batch>);

#[derive(Default)]
struct Batch {
    /// By device and inode. Of a filesystem that is synced whole, one file is enough.
    open: BTreeMap<(u64, u64), OwnedFd>,
    whole_filesystems: bool,
}

impl Unsynced {
    pub fn add(&self, fd: impl AsFd) -> Result<()> {
        let Status { device, stamp, .. } = Status::of(&fd)?;
        let mut batch = self.0.lock();
        batch.whole_filesystems |= batch.open.len() >= FEW;
        if batch.whole_filesystems && batch.open.keys().any(|(known, _)| *known == device) {
            return Ok(());
        }
        if let Entry::Vacant(vacant) = batch.open.entry((device, stamp.inode)) {
            vacant.insert(fcntl_dupfd_cloexec(fd, 0)?);
        }
        Ok(())
    }

    /// Adds everything on the filesystem of `fd`, for when it is not known what was written.
    pub fn add_filesystem(&self, fd: impl AsFd) -> Result<()> {
        self.0.lock().whole_filesystems = true;
        self.add(fd)
    }

    pub fn sync(&self) -> Result<()> {
        let batch = std::mem::take(&mut *self.0.lock());
        let mut previous = None;
        for ((device, _), fd) in batch.open {
            if !batch.whole_filesystems {
                rustix::fs::fsync(fd)?;
            } else if previous.replace(device) != Some(device) {
                rustix::fs::syncfs(fd)?;
            }
        }
        Ok(())
    }
}
