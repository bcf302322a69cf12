//! A handle on one process, which never comes to mean another as a pid does.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[derive(Debug)]
pub(crate) struct Pidfd(OwnedFd);

impl Pidfd {
    /// Opens whichever process has this pid now, if any does.
    pub(crate) fn open(pid: u32) -> io::Result<Option<Pidfd>> {
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Errno::INVAL)?;
        match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Some(Pidfd(pidfd))),
            // The last two, by kernel version, mean that the number now names only a thread or a process group.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Sends SIGKILL. A process that has already ended is not an error.
    pub(crate) fn kill(&self) -> io::Result<()> {
        match pidfd_send_signal(&self.0, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Whether all of its threads have ended, reaped or not.
    pub(crate) fn has_ended(&self) -> io::Result<bool> {
        self.ends_within(Duration::ZERO)
    }

    pub(crate) fn ends_within(&self, patience: Duration) -> io::Result<bool> {
        let started = Instant::now();
        let ready = rustix::io::retry_on_intr(|| {
            let timeout = Timespec::try_from(patience.saturating_sub(started.elapsed())).ok();
            poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref())
        });
        Ok(ready? > 0)
    }

    pub(crate) async fn ended(self) -> io::Result<()> {
        // SAFETY: the `AsyncFd` owns the descriptor, so it stays open and the same until the `AsyncFd` is dropped.
        let pidfd = unsafe { AsyncFd::register_with_interest(self.0, Interest::READABLE) }?;
        pidfd.readable().await.map(drop)
    }
}
