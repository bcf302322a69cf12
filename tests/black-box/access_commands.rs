//! The commands about who may do what. A stack costs seconds, so each test takes one through many commands.

mod deployed;
mod local;

use serde_json::Value;
use tokio::process::Command;

use crate::support::deployment::Deployment;
use crate::support::machine::Machine;
use crate::support::process::{Output, Process};

/// A machine, and the variables that its user has set.
#[derive(Clone)]
struct Shell<'a> {
    machine: &'a Machine,
    variables: Vec<(&'static str, String)>,
}

impl<'a> Shell<'a> {
    fn on(machine: &'a Machine) -> Self {
        Self { machine, variables: Vec::new() }
    }

    /// As the owner of acme, with all three addresses.
    fn reaching(machine: &'a Machine, deployment: &Deployment) -> Self {
        Self::on(machine)
            .with("BELAY_ADDRESS", deployment.address("recovery"))
            .with("BELAY_WORKSPACE_ADDRESS", deployment.address("workspace"))
            .with("BELAY_AUTHORITY_ADDRESS", deployment.address("authority"))
            .with("BELAY_TOKEN", deployment.token_text("acme", "owner"))
    }

    fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut shell = self.clone();
        shell.variables.push((name, value.to_string()));
        shell
    }

    /// With a new token, which `belay token create` makes from these arguments.
    async fn becoming(&self, arguments: &str) -> Self {
        self.with("BELAY_TOKEN", self.ok(&format!("token create {arguments}")).await.trim())
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.machine.belay(&[]);
        command.args(shlex::split(line).unwrap()).envs(self.variables.clone());
        command
    }

    async fn call(&self, line: &str) -> Output {
        Process::spawn(&mut self.command(line)).output().await
    }

    async fn ok(&self, line: &str) -> String {
        self.call(line).await.exited(0).stdout
    }

    async fn json(&self, line: &str) -> Value {
        self.call(&format!("{line} --json")).await.exited(0).json()
    }

    /// Checks the exit code, and that stdout has all these parts.
    async fn shows(&self, line: &str, code: i32, parts: &[&str]) {
        let shown = self.call(line).await.exited(code).stdout;
        assert!(parts.iter().all(|part| shown.contains(part)), "{line}: not all of {parts:?} in:\n{shown}");
    }

    /// Checks the exit code, and that the whole output is one line on stderr with all these parts.
    async fn fails(&self, line: &str, code: i32, parts: &[&str]) {
        assert_eq!(self.call(line).await.exited(code).said_only(parts).stdout, "", "{line}");
    }
}

/// One field of each item in a list.
fn each<'a>(items: &'a Value, field: &str) -> Vec<&'a str> {
    items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}
