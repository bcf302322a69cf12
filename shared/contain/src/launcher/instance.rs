//! The processes and the cgroup behind a container, from the first step of making it.
//!
//! However far the making got, a drop leaves nothing: no process, no zombie and no cgroup.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};

use super::link::Link;
use crate::Cgroup;
use crate::error::{Context, Error};
use crate::proof::Pidfd;
use crate::protocol::{Containment, KEEPER_NAME, SOCKET_FLAG};

/// How long a drop waits for killed processes. Only one that is stuck in the kernel takes more than moments.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Instance {
    socket: UnixStream,
    /// The keeper in a cgroup; its reaper in a PID namespace.
    child: Option<Child>,
    keeper: Option<Pidfd>,
    cgroup: Option<Cgroup>,
}

impl Instance {
    pub(super) fn start(containment: Containment) -> Result<(Instance, Link), Error> {
        let (socket, keepers_end) = UnixStream::pair().cannot("make a socket")?;
        let link = socket.try_clone().and_then(Link::new).cannot("make a socket")?;
        let cgroup = (containment == Containment::Cgroup).then(Cgroup::create).transpose()?;
        let mut instance = Instance { socket, child: None, keeper: None, cgroup };
        instance.child = Some(spawn_keeper(&keepers_end).cannot("start the keeper")?);
        Ok((instance, link))
    }

    pub(super) fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref()
    }

    pub(super) fn watch_keeper(&mut self, pid: u32) -> io::Result<()> {
        self.keeper = Pidfd::open(pid)?;
        Ok(())
    }

    fn end_processes(&mut self) {
        // Either is enough, but a keeper that is not known yet gets only the first, and a suspended one heeds only
        // the second.
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.keeper.as_ref().map(Pidfd::kill);

        let Some(mut child) = self.child.take() else { return };
        // A suspended reaper would never reap. The pid is safe to use until the wait below.
        let _ = kill_process(Pid::from_child(&child), Signal::CONT);
        let stuck = matches!(Pidfd::open(child.id()), Ok(Some(child)) if !child.ends_within(PATIENCE).unwrap_or(false));
        if stuck {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        } else {
            let _ = child.wait();
        }
    }
}

impl Drop for Instance {
    // Failures are passed over: this tidies up, and it is the prover who finds out whether anything is left.
    fn drop(&mut self) {
        let cgroup = self.cgroup.as_ref().and_then(|cgroup| cgroup.open().ok().flatten());
        let _ = cgroup.as_ref().map(|cgroup| cgroup.kill());
        self.end_processes();
        if let Some(cgroup) = cgroup {
            let _ = cgroup.block_until_empty(Instant::now() + PATIENCE).and_then(|()| cgroup.remove());
        }
    }
}

fn spawn_keeper(socket: &UnixStream) -> io::Result<Child> {
    let descriptor = socket.as_raw_fd();
    // This name works even after the binary has been replaced, and always means this version of it.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(KEEPER_NAME).arg(format!("{SOCKET_FLAG}{descriptor}"));
    let prepare = move || {
        // Blocked before exec, so that there is no moment of the keeper's life at which Ctrl-C would end it.
        SigSet::all().thread_set_mask()?;
        // SAFETY: `socket` is borrowed until after the fork, and the child closes nothing before exec.
        Ok(fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::empty())?)
    };
    // SAFETY: `prepare` makes only async-signal-safe system calls.
    unsafe { command.pre_exec(prepare) }.spawn()
}
