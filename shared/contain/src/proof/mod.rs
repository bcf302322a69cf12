//! The prover's side: is it alive, proven stopped, or unknown?
//!
//! Only the kernel's word is proof. Whatever cannot be observed from here is unknown, never stopped.

mod incarnation;
mod machine;
mod pidfd;
mod process;

pub use incarnation::Incarnation;
pub(crate) use pidfd::Pidfd;
pub use process::Process;

/// Why nothing can be running any more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The namespace's init has ended, which the kernel lets it do only after every other process in it.
    PidNamespaceGone,
    /// The cgroup holds no process, or has been removed, which the kernel allows only then.
    CgroupEmpty,
    /// The same machine has booted since.
    MachineBooted,
    /// One process has ended. This says nothing of its children, so only [`Process::probe`] gives it.
    ProcessGone,
}

/// What is known about a container or a process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Liveness {
    Alive,
    Stopped(Proof),
    /// It cannot be observed from here, for the reason given.
    Unknown(String),
}
