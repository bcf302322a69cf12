//! What can go wrong, and whether another try could work.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run git: {0}; install git 2.31 or later")]
    Spawn(io::Error),
    #[error("git {command} failed: {said}")]
    Git { command: String, said: String },
    #[error("git {command} was killed")]
    Killed { command: String },
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Unusable(String),
    #[error(transparent)]
    Snapshot(#[from] belay_snapshot::Error),
}

impl Error {
    /// Whether the trouble is the machine's, and not the repository's.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Spawn(cause) => !matches!(
                cause.kind(),
                ErrorKind::NotFound
                    | ErrorKind::PermissionDenied
                    | ErrorKind::InvalidInput
                    | ErrorKind::ArgumentListTooLong
            ),
            Self::Killed { .. } => true,
            Self::Git { said, .. } => {
                ["No space left", "quota exceeded", "Out of diskspace"].iter().any(|it| said.contains(it))
            }
            Self::Io { cause, .. } if cause.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => false,
            Self::Io { cause, .. } => !matches!(
                cause.kind(),
                ErrorKind::PermissionDenied
                    | ErrorKind::ReadOnlyFilesystem
                    | ErrorKind::NotFound
                    | ErrorKind::NotADirectory
                    | ErrorKind::IsADirectory
                    | ErrorKind::AlreadyExists
                    | ErrorKind::DirectoryNotEmpty
                    | ErrorKind::InvalidInput
                    | ErrorKind::InvalidFilename
            ),
            Self::Unusable(_) => false,
            Self::Snapshot(error) => !error.is_permanent(),
        }
    }
}

pub(crate) trait Cannot<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Cannot<T> for std::result::Result<T, E> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
