//! A user's shell and terminal: reading what a command printed, pasting a line of it, and typing an answer.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tokio::process::Command;

use crate::support::deployment::Deployment;
use crate::support::in_time;
use crate::support::machine::belay;
use crate::support::process::{Output, Process};

/// A name that a shell, a terminal and a parser of flags would each take for more than text.
pub const HOSTILE: &str = "-k 'a' \"b\" $(touch pwned) \x1b[2J\nnext";

#[track_caller]
pub fn printed(output: Output, parts: &[&str]) -> Output {
    let output = output.exited(0);
    for part in parts {
        assert!(output.stdout.contains(part), "no {part:?} in:\n{}", output.stdout);
    }
    assert!(!output.stdout.contains('\x1b'), "{:?}", output.stdout);
    output
}

/// The first command between backticks that has `part`.
#[track_caller]
pub fn offered(text: &str, part: &str) -> String {
    let mut commands = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    commands.find(|command| command.contains(part)).unwrap_or_else(|| panic!("no {part:?} in:\n{text}")).into()
}

/// Gives a line to a shell that has the directory and the variables of `belay`.
pub async fn paste(belay: &Command, line: &str) -> Output {
    let (belay, mut shell) = (belay.as_std(), Command::new("bash"));
    for (name, value) in belay.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    let bin = Path::new(belay.get_program()).parent().unwrap();
    shell.env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
    Process::spawn(shell.current_dir(belay.get_current_dir().unwrap()).args(["-c", line])).output().await
}

/// A command of the deployment's owner, who has said nothing about colour.
pub fn command(deployment: &Deployment, arguments: &[&str]) -> Command {
    let mut command = belay();
    deployment.reach(&mut command).args(arguments).current_dir(deployment.path("")).env("TERM", "xterm");
    command.env_remove("NO_COLOR").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
    command
}

pub async fn call(deployment: &Deployment, arguments: &[&str]) -> Output {
    Process::spawn(&mut command(deployment, arguments)).output().await
}

/// Runs a command on a pseudo-terminal, with `typed` waiting to be read. All that it drew counts as stdout.
pub async fn on_a_terminal(mut command: Command, typed: &str) -> Output {
    let outer = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&outer).and_then(|()| unlockpt(&outer)).unwrap();
    let (name, flags) = (ptsname(&outer, Vec::new()).unwrap(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC);
    let inner = rustix::fs::open(name.as_c_str(), flags, Mode::empty()).unwrap();
    command.stdin(inner.try_clone().unwrap()).stdout(inner.try_clone().unwrap()).stderr(inner);
    let (mut child, mut outer) = (command.kill_on_drop(true).spawn().unwrap(), File::from(outer));
    // Reading ends, with an error, once nobody has the inner end.
    drop(command);
    outer.write_all(typed.as_bytes()).unwrap();
    let drawn = tokio::task::spawn_blocking(move || {
        let mut bytes = Vec::new();
        let _ = outer.read_to_end(&mut bytes);
        String::from_utf8(bytes).unwrap().replace("\r\n", "\n")
    });
    let code = in_time("a command on a terminal", child.wait()).await.unwrap().code();
    Output { code, stdout: in_time("its output", drawn).await.unwrap(), stderr: String::new() }
}
