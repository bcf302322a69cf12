//! What a copy-back reports: the paths at which the directory does not have the run's change, and why.

use std::fmt;
use std::path::PathBuf;

/// A change of the run that was not applied. The host's version stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// Relative to the directory. If it names a directory, it stands for all that is below it.
    pub path: PathBuf,
    pub kind: ConflictKind,
    /// Whether the run's snapshot has something at this path to attach.
    pub in_run: bool,
}

/// Why a change was not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConflictKind {
    ChangedByBoth,
    /// The run changed it, or something below it.
    DeletedByHost,
    /// The host changed it, or has something below it that the run never saw.
    DeletedByRun,
    /// Both sides gave a directory different permission bits. Its entries are merged all the same.
    Permissions,
    /// A process on the host has it open for writing, and would go on writing to a file with no name.
    InUse,
    /// A lasting obstacle: no permission, a mount point, an immutable file, or a name that the filesystem refuses
    /// or might take for `.git`. Also the config and hooks of a bare repository.
    NotWritable,
}

impl fmt::Display for ConflictKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ChangedByBoth => "changed by both",
            Self::DeletedByHost => "changed by the run, deleted on the host",
            Self::DeletedByRun => "deleted by the run, changed on the host",
            Self::Permissions => "permissions changed by both",
            Self::InUse => "open for writing on the host",
            Self::NotWritable => "not writable on the host",
        })
    }
}
