//! The server's log, and the one line of it that explains a failure.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error};

#[derive(Clone, Debug)]
pub(crate) struct Log {
    path: PathBuf,
}

impl Log {
    /// Begins an empty log, so that an old failure is never quoted for a new one. The last log is kept beside it.
    pub(crate) fn begin(dir: &Path) -> Result<Log, Error> {
        let path = dir.join("server.log");
        match fs::rename(&path, dir.join("server.log.old")) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause).cannot("set aside", &path),
            _ => Ok(Log { path }),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn writer(&self) -> Result<File, Error> {
        File::options().append(true).create(true).mode(0o600).open(&self.path).cannot("write", &self.path)
    }

    /// An error that quotes the log's reason, or gives `otherwise` if the log has none.
    pub(crate) fn failure(&self, what: &'static str, otherwise: impl ToString) -> Error {
        let log = fs::read(&self.path).unwrap_or_default();
        let reason = reason(&String::from_utf8_lossy(&log)).map_or_else(|| otherwise.to_string(), str::to_owned);
        Error::Failed { what, reason, log: self.path.clone() }
    }

    /// An error whose reason is not in the log.
    pub(crate) fn failure_because(&self, what: &'static str, reason: impl ToString) -> Error {
        Error::Failed { what, reason: reason.to_string(), log: self.path.clone() }
    }
}

/// The first of the gravest lines: later ones are usually its consequences.
fn reason(log: &str) -> Option<&str> {
    ["PANIC: ", "FATAL: ", "error: ", "postgres: "]
        .into_iter()
        .find_map(|marker| log.lines().find_map(|line| line.split_once(marker)))
        .map(|(_, reason)| reason.trim())
}

#[cfg(test)]
mod tests {
    use super::reason;

    #[test]
    fn quotes_the_cause_and_not_its_consequences() {
        let log = "[7] LOG:  starting\n[8] FATAL:  could not extend file\ninitdb: error: child process exited\n";
        assert_eq!(reason(log), Some("could not extend file"));
        assert_eq!(reason("[7] LOG:  starting\n"), None);
    }
}
