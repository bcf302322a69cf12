//! What fails a whole copy-back. Each message is one line that names the cause and the path.

use std::io;
use std::path::PathBuf;

/// Why a copy-back or a tidy failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("cannot copy back {path:?}: {cause}")]
    Snapshot { path: PathBuf, cause: belay_snapshot::Error },

    #[error("cannot copy back to {path:?}: its filesystem cannot exchange files atomically; use a local disk")]
    UnsupportedFilesystem { path: PathBuf },

    #[error("the journal {path:?} has version {version}, which this Belay cannot read")]
    UnknownJournalVersion { path: PathBuf, version: u32 },

    #[error("the journal {path:?} is damaged")]
    DamagedJournal { path: PathBuf },

    #[error("the copy-back to {path:?} was cancelled")]
    Cancelled { path: PathBuf },
}

impl Error {
    /// Whether trying again is pointless.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::Snapshot { cause, .. } => cause.is_permanent(),
            Self::UnsupportedFilesystem { .. } | Self::UnknownJournalVersion { .. } | Self::DamagedJournal { .. } => {
                true
            }
            Self::Io { .. } | Self::Cancelled { .. } => false,
        }
    }

    /// Whether this is a lasting obstacle at one path, which need not stop the others. A full disk is not.
    pub(crate) fn is_obstacle(&self) -> bool {
        use libc::{EACCES, EBUSY, EFBIG, EILSEQ, EINVAL, EMLINK, ENAMETOOLONG, EOPNOTSUPP, EPERM, EROFS, EXDEV};
        matches!(
            self.errno(),
            Some(EACCES | EPERM | EROFS | EBUSY | EXDEV | ENAMETOOLONG | EINVAL | EILSEQ | EFBIG | EMLINK | EOPNOTSUPP)
        )
    }

    /// Whether a name was not as it had been seen: gone, taken, or of another type.
    pub(crate) fn is_race(&self) -> bool {
        use libc::{EEXIST, ELOOP, ENOENT, ENOTDIR, ENOTEMPTY, ENXIO};
        matches!(self.errno(), Some(ENOENT | EEXIST | ENOTDIR | ENOTEMPTY | ELOOP | ENXIO))
    }

    pub(crate) fn errno(&self) -> Option<i32> {
        if let Self::Io { cause, .. } = self { cause.raw_os_error() } else { None }
    }
}
