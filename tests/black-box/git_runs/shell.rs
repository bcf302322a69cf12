//! Scripts on the host and under `belay run`, in directories that share one machine, as a stack is slow to start.

use std::path::Path;

use tokio::process::Command;

use crate::support::machine::Machine;
use crate::support::process::{Output, Process};

/// A repository on `main`, with one commit of `file` and `sub/file`.
pub const REPOSITORY: &str = "git init -qb main; git config user.name Ana; git config user.email ana@example.com
    mkdir -p sub; echo base > file; echo base > sub/file; git add .; git commit -qm base";

/// Where a command waits for the test.
pub const PAUSE: &str = "echo ready; read _";

/// Keeps the settings of whoever runs the tests from git and cargo.
pub fn plain(command: &mut Command) -> &mut Command {
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").env_remove("CARGO_TARGET_DIR")
}

pub fn script(directory: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    plain(&mut command).args(["-ec", script]).current_dir(directory).env("BELAY", env!("CARGO_BIN_EXE_belay"));
    command
}

impl Machine {
    /// Moves on to a new directory, and runs `setup` there.
    pub async fn begin(&mut self, name: &str, setup: &str) {
        self.dir = self.outside(name);
        std::fs::create_dir(&self.dir).unwrap();
        self.host(setup).await;
    }

    /// What a script prints in the directory. It must succeed, and may call `$BELAY`.
    pub async fn host(&self, text: &str) -> String {
        let mut command = script(&self.dir, text);
        command.env("OUTSIDE", self.outside("")).env("BELAY_HOME", &self.home);
        Process::spawn(&mut command).output().await.exited(0).stdout.trim_end().into()
    }

    /// One run of a script that ends at its first failure.
    pub fn agent(&self, flags: &[&str], text: &str) -> Command {
        let attempts = if flags.contains(&"--attempts") { &[][..] } else { &["--attempts", "1"] };
        let mut command = self.belay(&["run", "--retry-delay", "0s"]);
        plain(&mut command).args(attempts).args(flags).args(["--", "sh", "-ec", text]);
        command
    }

    pub async fn work(&self, flags: &[&str], text: &str) -> Output {
        Process::spawn(&mut self.agent(flags, text)).output().await
    }

    /// Starts a run, and returns when it has done `text` and waits.
    pub async fn paused(&self, flags: &[&str], text: &str) -> Process {
        let run = Process::spawn(&mut self.agent(flags, &format!("{text}\n{PAUSE}")));
        run.prints("ready").await;
        run
    }

    /// Runs `agent`, and `host` before that run ends.
    pub async fn meanwhile(&self, flags: &[&str], agent: &str, host: &str) -> Output {
        let mut run = self.paused(flags, agent).await;
        self.host(host).await;
        run.release().await;
        run.output().await
    }

    pub async fn assert_sound(&self) {
        assert_eq!(self.host("git fsck --strict --no-dangling --no-progress 2>&1").await, "");
    }
}
