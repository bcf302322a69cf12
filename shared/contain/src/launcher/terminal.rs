//! Getting the terminal back from a command that could not hand it back.
//!
//! A killed editor leaves raw mode on, and a killed shell leaves the foreground to a dead process group. Both are
//! undone, but the terminal is never taken from anyone outside the container: after Ctrl-Z and `bg` it is the user's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{IsTerminal, stderr, stdin};
use std::path::Path;

use nix::sys::signal::{SIGTTOU, SigSet, SigmaskHow};
use procfs::process::{Process, Stat, all_processes};
use rustix::process::Pid;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

/// The launcher's controlling terminal, as it was before the first command. A drop restores it.
#[derive(Debug)]
pub(super) struct Terminal {
    tty: File,
    /// `None` if the launcher was in the background, where the modes that it could read were someone else's.
    modes: Option<Termios>,
    keeper: u32,
}

impl Terminal {
    pub(super) fn remember(keeper: u32) -> Option<Terminal> {
        let tty = File::open("/dev/tty").ok()?;
        // This fails when the foreground group is outside the launcher's own PID namespace, where it has no number.
        let foreground = tcgetpgrp(&tty).ok()?;
        let modes = tcgetattr(&tty).ok().filter(|_| is_own_group(foreground));
        Some(Terminal { tty, modes, keeper })
    }

    /// Failures are passed over: they mean that the terminal has hung up.
    pub(super) fn restore(&self) {
        let Ok(foreground) = tcgetpgrp(&self.tty) else { return };
        if !is_own_group(foreground) && !self.is_left_by_container(foreground) {
            return;
        }
        // A background process is suspended for these calls unless it blocks this signal.
        let Ok(mask) = SigSet::from(SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return };
        let _ = own_group().map(|group| tcsetpgrp(&self.tty, group));
        if let Some(modes) = &self.modes {
            let _ = tcsetattr(&self.tty, OptionalActions::Now, modes);
        }
        let _ = mask.thread_set_mask();
    }

    /// Whether the group has no live member outside the container.
    fn is_left_by_container(&self, group: Pid) -> bool {
        let Ok(processes) = all_processes() else { return false };
        processes
            .filter_map(|process| process.ok()?.stat().ok())
            .filter(|process| process.pgrp == group.as_raw_pid() && !matches!(process.state, 'Z' | 'X'))
            .all(|process| self.descends_from_keeper(process))
    }

    fn descends_from_keeper(&self, process: Stat) -> bool {
        let parent = |child: &Stat| Process::new(child.ppid).ok()?.stat().ok();
        std::iter::successors(Some(process), parent).any(|ancestor| ancestor.ppid.cast_unsigned() == self.keeper)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}

/// `None` if the launcher is itself in a PID namespace, and its group outside.
fn own_group() -> Option<Pid> {
    Pid::from_raw(nix::unistd::getpgrp().as_raw())
}

fn is_own_group(group: Pid) -> bool {
    own_group() == Some(group)
}

/// Whether this command is an interactive dash or ash that is about to take the terminal.
///
/// When they exit, these shells give the terminal back to the process group that they started in. In a PID namespace
/// the launcher's group has no number, so they would fail, with exit code 2. Starting them in the group that they
/// would make anyway avoids that. Other shells allow for it themselves.
pub(super) fn needs_own_group(program: &OsStr, arguments: &[OsString]) -> bool {
    let is_ash = Path::new(program).file_name().is_some_and(|name| name == "sh" || name == "dash" || name == "ash");
    let has_no_script = arguments.iter().all(|argument| argument == "-i" || argument == "-l");
    is_ash && has_no_script && stderr().is_terminal() && tcgetpgrp(stdin()).is_ok_and(is_own_group)
}
