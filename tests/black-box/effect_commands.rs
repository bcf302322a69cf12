//! `belay effect` and `belay inbox`, and what `belay run` makes of an unknown effect.

mod deciding;
mod deployed;
mod local;

use std::fs;
use std::path::Path;

use serde_json::Value;
use tokio::process::Command;

use crate::support::machine::Machine;
use crate::support::process::{Output, Process};

/// A name that a shell, a terminal and a parser of flags would each take for more than text.
const HOSTILE: &str = "-k 'a' \"b\" $(touch pwned) \x1b[2J\nnext";

#[track_caller]
fn printed(output: Output, parts: &[&str]) -> Output {
    let output = output.exited(0);
    for part in parts {
        assert!(output.stdout.contains(part), "no {part:?} in:\n{}", output.stdout);
    }
    assert!(!output.stdout.contains('\x1b'), "{:?}", output.stdout);
    output
}

/// The first command between backticks that has `part`.
#[track_caller]
fn offered(text: &str, part: &str) -> String {
    let mut commands = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    commands.find(|command| command.contains(part)).unwrap_or_else(|| panic!("no {part:?} in:\n{text}")).into()
}

/// Gives a line to a shell that has the directory and the variables of `belay`.
async fn paste(belay: &Command, line: &str) -> Output {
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

/// How often something was done that leaves a line in `$OUTSIDE/name`.
fn times(machine: &Machine, name: &str) -> usize {
    fs::read_to_string(machine.outside(name)).unwrap_or_default().lines().count()
}

async fn effect(machine: &Machine, task: &str, key: &str) -> Value {
    machine.call(&["effect", "show", "--json", "--", task, key]).await.exited(0).json()["effect"].take()
}
