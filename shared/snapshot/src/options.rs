//! What a caller sets for one save or fill, and how it watches or cancels it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Limit};
use crate::{Exclusions, OmissionReason, Root};

/// The settings of one save or fill.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub limits: Limits,
    /// A file, outside the tree, that remembers which files need not be read again. Use one for each directory.
    /// Losing it, or failing to write it, only costs time.
    ///
    /// A write through a shared memory map need not change a file's ctime. So a cache written by a save of a running
    /// sandbox must not be given to that sandbox's final save.
    pub stat_cache: Option<&'a Path>,
    pub progress: &'a Progress,
    pub scope: Scope<'a>,
}

/// How a tree on a disk differs from its snapshot. By default it does not.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    /// What a save or an import leaves out.
    pub exclusions: Option<&'a Exclusions>,
    /// Tells a save what to store for the `.git` in a directory, which is given by its path from the root.
    pub git: Option<&'a StandIns<'a>>,
    /// A directory, and paths in it that its snapshot excluded. A fill or an export adds them as they are now.
    pub unsaved: Option<(&'a Root, &'a [PathBuf])>,
}

pub type StandIns<'a> = dyn Fn(&Path) -> Result<StandIn, Error> + Sync + 'a;

/// What a save stores for a `.git`.
pub enum StandIn {
    Itself,
    Directory(Root),
    Omission(OmissionReason),
}

/// Bounds on a tree. An operation that would pass one is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Files, directories, links and omissions together. Default: 2 million.
    pub entries: u64,
    /// The sum of the files' lengths, holes included. Default: 100 GiB.
    pub bytes: u64,
    /// The components of the longest path. Default: 256. Values above 4,096 count as 4,096.
    pub depth: u32,
    /// The bytes that a fill must leave free on its disk, and a checkpoint on a local store's. Default: 1 GiB.
    pub free_space_floor: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { entries: 2_000_000, bytes: 100 << 30, depth: 256, free_space_floor: 1 << 30 }
    }
}

impl Limits {
    /// A save recurses, so no setting may ask for a stack without bound.
    pub(crate) fn max_depth(&self) -> u32 {
        self.depth.min(4096)
    }
}

/// Lets another thread watch an operation and cancel it.
#[derive(Debug, Default)]
pub struct Progress {
    entries: AtomicU64,
    bytes: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// The entries dealt with so far.
    pub fn entries(&self) -> u64 {
        self.entries.load(Relaxed)
    }

    /// The bytes of file content dealt with so far. It also advances within a large file.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Shows the progress of work that is done elsewhere.
    pub fn set(&self, entries: u64, bytes: u64) {
        self.entries.store(entries, Relaxed);
        self.bytes.store(bytes, Relaxed);
    }

    /// Makes the operation return [`Error::Cancelled`] soon.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Records work done, and is where an operation learns that it was cancelled.
    pub fn advance(&self, entries: u64, bytes: u64) -> Result<(), Error> {
        self.entries.fetch_add(entries, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        self.check()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// Counts a tree against its limits, from any number of threads.
pub(crate) struct Quota {
    limits: Limits,
    entries: AtomicU64,
    bytes: AtomicU64,
}

impl Quota {
    pub fn new(limits: Limits) -> Self {
        Self { limits, entries: AtomicU64::new(0), bytes: AtomicU64::new(0) }
    }

    pub fn charge_entry(&self, depth: usize, path: impl FnOnce() -> PathBuf) -> Result<(), Error> {
        let limit = if depth > self.limits.max_depth() as usize {
            Limit::Depth(self.limits.max_depth())
        } else if self.entries.fetch_add(1, Relaxed) >= self.limits.entries {
            Limit::Entries(self.limits.entries)
        } else {
            return Ok(());
        };
        Err(Error::LimitExceeded { limit, path: path() })
    }

    pub fn charge_bytes(&self, bytes: u64, path: impl FnOnce() -> PathBuf) -> Result<(), Error> {
        let within_limit = |total: u64| total.checked_add(bytes).filter(|total| *total <= self.limits.bytes);
        match self.bytes.fetch_update(Relaxed, Relaxed, within_limit) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::LimitExceeded { limit: Limit::Bytes(self.limits.bytes), path: path() }),
        }
    }
}
