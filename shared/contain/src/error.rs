//! What can go wrong. Each message is one line, with the cause and, where a person can act, the fix.

use std::io;

/// Why a container could not be made, used or believed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel allows none of the containments that were asked for.
    #[error("no stop could be proven on this machine: {why}; {fix}")]
    Unavailable { why: String, fix: String },

    /// The keeper has ended, and the container with it.
    #[error("the container has been stopped")]
    Gone,

    /// A step failed. The text names the step and the kernel's answer.
    #[error("{0}")]
    Failed(String),

    /// An incarnation is not what it claims to be.
    #[error("the sandbox's stop could not be proven later: {0}")]
    Unverified(String),

    #[error("{0:?} is not a containment; use auto, pid-namespace or cgroup")]
    BadPreference(String),

    #[error("{0:?} does not identify a process; expected MACHINE:BOOT:NAMESPACE:PID:START")]
    BadProcess(String),
}

/// Why a command did not start.
#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    /// The command is missing or not executable. The container can still run another.
    #[error(transparent)]
    CannotStart(io::Error),

    /// The container is at fault, not the command.
    #[error(transparent)]
    Container(#[from] Error),
}

/// Names the step that failed.
pub(crate) trait Context<T> {
    fn cannot(self, step: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, step: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Failed(format!("cannot {step}: {}", cause.into())))
    }
}
