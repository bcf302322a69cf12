//! The commands that a keeper runs, one at a time.
//!
//! A command starts as it would from the user's shell: same terminal and process group, no signal blocked or ignored,
//! and no descriptor of Belay's. Descriptors that the user passed to the launcher, as `<(...)` does, are passed on.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;
use rustix::process::{self, Pid, WaitOptions};

use crate::Exit;
use crate::error::{Context, Error};
use crate::protocol::{Launch, Reply};

#[derive(Default)]
pub(super) struct Commands {
    /// Cleared when it is reaped, so the pid cannot be anyone else's while it is here.
    running: Option<Pid>,
    working_directory: Option<OsString>,
}

impl Commands {
    pub(super) fn enter(&mut self, sandbox: Option<OsString>, at: OsString) -> Result<(), Error> {
        if let Some(sandbox) = sandbox {
            rustix::mount::mount_bind_recursive(&sandbox, &at).cannot(format_args!("mount {sandbox:?} at {at:?}"))?;
        }
        // Also when `at` already was the working directory: that one is the real directory, under the mount.
        std::env::set_current_dir(&at).cannot(format_args!("enter {at:?}"))?;
        self.working_directory = Some(at);
        Ok(())
    }

    pub(super) fn spawn(&mut self, launch: Launch) -> Result<Reply, Error> {
        if self.running.is_some() {
            return Err(Error::Failed("cannot start a command while another runs in the container".to_owned()));
        }
        let mut command = Command::new(launch.program);
        command.args(launch.arguments).envs(launch.env).envs(self.working_directory.iter().map(|at| ("PWD", at)));
        let prepare = move || {
            if launch.take_foreground {
                // SIGTTOU is still blocked, so the new group may take the terminal.
                process::setpgid(None, None)?;
                rustix::termios::tcsetpgrp(rustix::stdio::stdin(), process::getpid())?;
            }
            Ok(SigSet::empty().thread_set_mask()?)
        };
        // SAFETY: `prepare` makes only async-signal-safe system calls.
        match unsafe { command.pre_exec(prepare) }.spawn() {
            Ok(child) => {
                self.running = Some(Pid::from_child(&child));
                Ok(Reply::Started)
            }
            // The one error with no number is a NUL in an argument.
            Err(cause) => match cause.raw_os_error().unwrap_or(libc::EINVAL) {
                // A machine that is short of something says nothing about the command.
                libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE => Err(cause).cannot("start a process"),
                libc::EACCES if is_missing_from_path(&command) => Ok(Reply::CannotStart { errno: libc::ENOENT }),
                errno => Ok(Reply::CannotStart { errno }),
            },
        }
    }

    /// A command that has just ended is not an error: its exit is already on the way to the launcher.
    pub(super) fn signal(&self, signal: i32) -> Result<(), Error> {
        let Some(pid) = self.running else { return Ok(()) };
        // SAFETY: kill touches no memory, and the kernel checks the signal's number.
        if unsafe { libc::kill(pid.as_raw_pid(), signal) } < 0 {
            return Err(io::Error::last_os_error()).cannot(format_args!("send signal {signal} to the command"));
        }
        Ok(())
    }

    /// Reaps every child that has ended, orphans included, and returns the command's exit if it was among them.
    pub(super) fn reap(&mut self) -> Option<Exit> {
        let mut exit = None;
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            let ending = status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal));
            if ending.is_some() && self.running == Some(pid) {
                self.running = None;
                exit = ending;
            }
        }
        exit
    }
}

/// execvp blames permissions for a missing command if any directory on PATH is closed to this user, as after `su`.
fn is_missing_from_path(command: &Command) -> bool {
    let program = command.get_program();
    let given = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
    let path = given.map(OsStr::to_owned).or_else(|| std::env::var_os("PATH"));
    !program.as_encoded_bytes().contains(&b'/')
        && path.is_some_and(|path| !std::env::split_paths(&path).any(|dir| dir.join(program).exists()))
}
