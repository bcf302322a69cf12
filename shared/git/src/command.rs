//! One run of git, with nothing of this process's environment but its PATH.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, Weak};

use belay_fault::Step;
use bstr::ByteSlice;
use rustix::io::FdFlags;
use rustix::process::Signal;

use crate::error::{Error, Result};
use crate::files::Owner;

const LONGEST_COMPLAINT: usize = 500;

thread_local! {
    static SHARED_LOCK: RefCell<Weak<File>> = RefCell::default();
}

/// Has each git that `work` starts inherit a locked file. The lock then outlasts a crash for as long as one lives.
pub fn sharing_lock<T>(lock: &Arc<File>, work: impl FnOnce() -> T) -> T {
    let outer = SHARED_LOCK.replace(Arc::downgrade(lock));
    let done = work();
    SHARED_LOCK.set(outer);
    done
}

pub struct Git {
    command: Command,
    input: Vec<u8>,
}

impl Git {
    /// A command that is in no repository until `GIT_DIR` is set.
    pub fn new<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Self {
        let mut command = Command::new("git");
        command.args(arguments).current_dir("/").env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs([
            ("GIT_DIR", "/dev/null"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_LITERAL_PATHSPECS", "1"),
        ]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let lock = SHARED_LOCK.with_borrow(Weak::upgrade);
        // Git ends with its parent, and has the parent's lock until it has.
        // SAFETY: two system calls, which neither allocate nor wait.
        unsafe {
            command.pre_exec(move || {
                lock.iter().try_for_each(|lock| rustix::io::fcntl_setfd(lock, FdFlags::empty()))?;
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?)
            });
        }
        Self { command, input: Vec::new() }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn within(mut self, directory: impl AsRef<std::path::Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn run_by(mut self, owner: Owner) -> Self {
        if let Some((user, group)) = owner.ids() {
            self.command.uid(user).gid(group);
        }
        self
    }

    /// Names and ids go here and not among the arguments, where one might pass for an option.
    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = input.into();
        self
    }

    pub fn reading(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
    }

    pub fn writing(mut self, file: File) -> Self {
        self.command.stdout(file);
        self
    }

    pub fn run(mut self) -> Result<Vec<u8>> {
        let output = self.output()?;
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(&output)) }
    }

    /// For a command that changes a repository of the host's.
    pub fn run_as(self, step: Step) -> Result<()> {
        step.run_or(Error::Spawn, || self.run().map(drop))
    }

    /// Its one line of output.
    pub fn line(self) -> Result<String> {
        Ok(self.run()?.trim().to_str_lossy().into_owned())
    }

    /// For a command whose exit code 1 means "no".
    pub fn ask(mut self) -> Result<Option<Vec<u8>>> {
        let output = self.output()?;
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            Some(1) => Ok(None),
            _ => Err(self.failure(&output)),
        }
    }

    fn output(&mut self) -> Result<Output> {
        let mut child = self.command.spawn().map_err(Error::Spawn)?;
        let (stdin, input) = (child.stdin.take().filter(|_| !self.input.is_empty()), &self.input);
        std::thread::scope(|scope| {
            if let Some(mut stdin) = stdin {
                // A git that stops reading says why by its exit.
                scope.spawn(move || drop(stdin.write_all(input)));
            }
            child.wait_with_output().map_err(Error::Spawn)
        })
    }

    fn failure(&self, output: &Output) -> Error {
        let command = self.command.get_args().next().unwrap_or_default().to_string_lossy().into_owned();
        let said = output.stderr.to_str_lossy().split_whitespace().collect::<Vec<_>>().join(" ");
        match output.status.signal() {
            None => Error::Git { command, said: said.chars().take(LONGEST_COMPLAINT).collect() },
            // A damaged file crashes git at every try.
            Some(signal) if [Signal::SEGV, Signal::BUS, Signal::ABORT].iter().any(|it| it.as_raw() == signal) => {
                Error::Git { command, said: "it crashed".into() }
            }
            Some(_) => Error::Killed { command },
        }
    }
}
