//! What can go wrong. Each message is one line, with the cause and, where a person can act, the fix.

use std::io;
use std::path::{Path, PathBuf};

use crate::installation::OLDEST_VERSION;

/// Why a server could not be found, started or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "PostgreSQL {OLDEST_VERSION} or later is needed, but {why}; install it (`apt install postgresql` or \
         `dnf install postgresql-server`), or set BELAY_POSTGRES_BIN to its bin directory"
    )]
    NotInstalled { why: String },

    #[error(
        "BELAY_POSTGRES_BIN is set, but {why}; point it at the bin directory of PostgreSQL {OLDEST_VERSION} or later, \
         or unset it"
    )]
    BadOverride { why: String },

    #[error(
        "the database was created by PostgreSQL {version} and needs that version, but {why}; install it \
         (`apt install postgresql-{version}`), or set BELAY_POSTGRES_BIN to its bin directory"
    )]
    OtherVersion { version: u32, why: String },

    #[error(
        "PostgreSQL refuses to run as root, and there is no `postgres` or `nobody` user to run it as; add one \
         (`useradd --system postgres`), or run as an ordinary user"
    )]
    NoUnprivilegedUser,

    #[error("PostgreSQL cannot create a database as uid {uid}, which has no user name; add it to /etc/passwd")]
    NamelessUser { uid: u32 },

    #[error("another PostgreSQL still uses {dir:?}; stop the process that runs it, then try again")]
    InUse { dir: PathBuf },

    #[error("PostgreSQL {what}: {reason}; its log is {log:?}")]
    Failed { what: &'static str, reason: String, log: PathBuf },

    #[error("cannot {action} {path:?}: {cause}{}", fix(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

fn fix(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        PermissionDenied | ReadOnlyFilesystem | NotADirectory | AlreadyExists => {
            "; use a directory that this user owns and can write"
        }
        StorageFull | QuotaExceeded => "; free some space on that disk",
        _ => "",
    }
}

/// Names the step and the path of a failed system call.
pub(crate) trait Context<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
