//! The launcher's side: making a container and running commands in it.
//!
//! Commands share the launcher's process group, so the terminal treats them as one job: Ctrl-C and Ctrl-Z reach both,
//! and the shell's `fg` continues both.

mod instance;
mod link;
mod preference;
mod terminal;

use std::ffi::OsString;
use std::io;
use std::path::Path;

use self::instance::Instance;
use self::link::Link;
pub use self::preference::Preference;
use self::preference::Refusals;
use self::terminal::Terminal;
use crate::error::{Context, Error, SpawnError};
use crate::protocol::{Launch, Plan, Reply, Request, Setup};
use crate::{Exit, Incarnation, Process};

/// A container and its keeper. Dropping it kills everything in it, waits for that, and restores the terminal.
#[derive(Debug)]
pub struct Container {
    // Fields drop in this order: the terminal is restored when nothing is left that could change it again.
    link: Link,
    _instance: Instance,
    terminal: Option<Terminal>,
    incarnation: Incarnation,
    plan: Plan,
}

impl Container {
    /// Makes the best container that the kernel and `preference` allow. Nothing but the keeper runs in it yet.
    pub async fn create(preference: Preference) -> Result<Container, Error> {
        let mut refusals = Refusals::default();
        for plan in preference.plans() {
            match Container::build(plan).await {
                Ok(container) => return Ok(container),
                Err(Error::Gone) => return Err(Error::Failed("the container's keeper ended as it started".to_owned())),
                Err(error) => refusals.record(plan, &error),
            }
        }
        Err(refusals.into_error())
    }

    async fn build(plan: Plan) -> Result<Container, Error> {
        let (mut instance, mut link) = Instance::start(plan.containment)?;
        let cgroup = instance.cgroup().cloned();
        let setup = Setup { plan, cgroup: cgroup.as_ref().map(|cgroup| cgroup.path.clone()) };
        let pid = match link.call(&setup).await? {
            Reply::Isolated { pid } => pid,
            other => return Err(unexpected(other)),
        };
        let keeper = Process::identify(pid).cannot("identify the keeper")?;
        instance.watch_keeper(pid).cannot("watch the keeper, which needs Linux 5.3")?;
        // An answer also shows that the keeper was alive, and so owned that pid, during the two steps above.
        link.call(&Request::Settle { own_proc: plan.own_proc }).await?;
        Ok(Container { link, _instance: instance, terminal: None, incarnation: Incarnation { keeper, cgroup }, plan })
    }

    /// What a prover needs to stop this container.
    pub fn incarnation(&self) -> &Incarnation {
        &self.incarnation
    }

    /// Whether [`Container::enter`] can show a sandbox at another path.
    pub fn can_mount(&self) -> bool {
        self.plan.mount_namespace
    }

    /// Makes `sandbox` the working directory of later commands. If the container can mount, they see it at `at`, in
    /// place of all that is there. If not, they see it at its own path, and `at` stays within their reach.
    pub async fn enter(&mut self, sandbox: &Path, at: &Path) -> Result<(), Error> {
        let absolute = |path: &Path| std::path::absolute(path).map(OsString::from).cannot(format!("resolve {path:?}"));
        let request = if self.can_mount() {
            Request::Enter { sandbox: Some(absolute(sandbox)?), at: absolute(at)? }
        } else {
            Request::Enter { sandbox: None, at: absolute(sandbox)? }
        };
        self.link.call(&request).await.map(drop)
    }

    /// Makes `directory`, an absolute path as the container sees it, the working directory of later commands.
    pub async fn change_directory(&mut self, directory: &Path) -> Result<(), Error> {
        self.link.call(&Request::Enter { sandbox: None, at: directory.into() }).await.map(drop)
    }

    /// Starts a command, with `env` added to the environment that the launcher had when it made the container. The
    /// previous command must have ended; whatever it left running stays.
    pub async fn spawn(&mut self, command: &[OsString], env: &[(OsString, OsString)]) -> Result<(), SpawnError> {
        let Some((program, arguments)) = command.split_first() else {
            return Err(SpawnError::CannotStart(io::Error::new(io::ErrorKind::InvalidInput, "the command is empty")));
        };
        if self.terminal.is_none() {
            self.terminal = Terminal::remember(self.incarnation.keeper.pid);
        }
        let launch = Launch {
            program: program.clone(),
            arguments: arguments.to_vec(),
            env: env.to_vec(),
            take_foreground: terminal::needs_own_group(program, arguments),
        };
        match self.link.call(&Request::Spawn(launch)).await? {
            Reply::Started => Ok(()),
            Reply::CannotStart { errno } => {
                self.restore_terminal();
                Err(SpawnError::CannotStart(io::Error::from_raw_os_error(errno)))
            }
            other => Err(unexpected(other).into()),
        }
    }

    /// Waits for the latest command to end, and restores the terminal. Its children may live on: only a proof says
    /// otherwise. Asked again, it gives the same answer; before any command, it waits for the container to be stopped.
    /// Cancel-safe.
    pub async fn wait(&mut self) -> Exit {
        let exit = self.link.exit().await;
        self.restore_terminal();
        exit
    }

    /// Sends a signal to the running command alone, and does nothing if it has ended.
    pub async fn signal(&mut self, signal: i32) -> Result<(), Error> {
        self.link.call(&Request::Signal(signal)).await.map(drop)
    }

    fn restore_terminal(&self) {
        if let Some(terminal) = &self.terminal {
            terminal.restore();
        }
    }
}

fn unexpected(reply: Reply) -> Error {
    Error::Failed(format!("the container's keeper answered {reply:?} out of turn"))
}
