//! One run: register its sandbox, fill it, run the command in it, and report how that ended.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::*;
use belay_api::workspace::{CheckpointSandboxRequest, FillSandboxRequest, RegisterSandboxRequest};
use belay_api::{Reason, provider};
use belay_client::{Backoff, Token, request_id};
use belay_contain::{Container, Incarnation};

use super::command::{Outcome, Setting, failure};
use super::{Platform, narrate, report};
use crate::output::{self, say};
use crate::session::reason;

impl Platform {
    /// Returns when the run has ended. Its container is gone by then, and the terminal is Belay's again.
    pub(super) async fn attempt(&self, started: &Started, mut container: Container) -> anyhow::Result<Run> {
        let run = started.run.clone().context("StartRun returned no run")?;
        let work = async {
            let prepared = tokio::select! {
                prepared = self.with_progress("copying", &run, self.prepare(started, &run, &mut container)) => prepared,
                () = self.signals.reach(1) => return Outcome::Interrupted,
            };
            match prepared {
                Ok(setting) => tokio::select! {
                    outcome = self.execute(started, &mut container, &setting) => outcome,
                    never = self.take_checkpoints(started, &run) => match never {},
                },
                Err(error) => failure(ending_of(&error), format!("{error:#}")),
            }
        };
        let outcome = tokio::select! {
            outcome = work => Some(outcome),
            () = self.attend(started, &run) => None,
        };
        // The report comes first: a container that ends before it means that this process was killed.
        match outcome {
            Some(Outcome::Report(report)) => self.finish(&run, report).await?,
            Some(Outcome::Interrupted) => self.stop(Some(&run)).await?,
            None => {}
        }
        drop(container);
        Ok(run)
    }

    /// Makes the sandbox ready for the command.
    async fn prepare(&self, started: &Started, run: &Run, container: &mut Container) -> anyhow::Result<Setting> {
        let token = Token::new(&started.hold_token)?;
        let workspace = || self.session.workspace(Some(&token));
        let incarnation = Some(wire(container.incarnation()));
        let request = RegisterSandboxRequest { request_id: request_id(), run_id: run.id.clone(), incarnation };
        let sandbox = self.session.call(request, async |request| workspace().register_sandbox(request).await).await?;
        let request = FillSandboxRequest { request_id: request_id(), run_id: run.id.clone() };
        let filled = self.session.call(request, async |request| workspace().fill_sandbox(request).await).await?;
        for omission in &filled.omissions {
            say!("left out of the sandbox: {} ({})", output::path(&omission.path), omission.reason);
        }

        let path = |bytes| PathBuf::from(OsString::from_vec(bytes));
        let (scratch, consumed) = (path(sandbox.scratch), started.continuation.clone().unwrap_or_default());
        let context = scratch.join("context.json");
        let mut continuation = output::json(&consumed)?;
        continuation["checkpoint_run_id"] = filled.checkpoint_run_id.as_str().into();
        std::fs::write(&context, format!("{continuation:#}\n")).with_context(|| format!("cannot write {context:?}"))?;
        let pass = self.session.leave_pass(&scratch, &self.task, &run.id, &started.run_token)?;
        container.enter(&path(sandbox.root), &self.directory).await?;
        if run.attempt > 1 || consumed.cause() == Cause::RateLimit {
            narrate::continuing(run.attempt, self.existing_task().await?.and_then(|task| task.episode));
        }
        if !consumed.messages.is_empty() {
            say!("this run gets {} in $BELAY_CONTEXT", output::count(consumed.messages.len() as u64, "message"));
        }
        if !filled.checkpoint_run_id.is_empty() {
            say!("starting from the last checkpoint of run {}", filled.checkpoint_run_id);
        }
        let mut environment = vec![
            ("BELAY_TASK".into(), (&self.task).into()),
            ("BELAY_RUN".into(), (&run.id).into()),
            ("BELAY_ATTEMPT".into(), run.attempt.to_string().into()),
            ("BELAY_CONTEXT".into(), context.into()),
        ];
        environment.extend(report::path_with_belay(&scratch).map(|path| ("PATH".into(), path)));
        Ok(Setting { environment, scratch, _pass: pass })
    }

    /// Takes a checkpoint after each pause of `--checkpoint`. The run goes on without those that are refused.
    async fn take_checkpoints(&self, started: &Started, run: &Run) -> Infallible {
        let (Some(pause), Ok(token)) = (self.arguments.checkpoint, Token::new(&started.hold_token)) else {
            return std::future::pending().await;
        };
        let workspace = || self.session.workspace(Some(&token));
        let mut said = false;
        loop {
            tokio::time::sleep(pause).await;
            let request = CheckpointSandboxRequest { request_id: request_id(), run_id: run.id.clone() };
            let taken = self.session.call(request, async |request| workspace().checkpoint_sandbox(request).await).await;
            if let Err(error) = taken
                && !std::mem::replace(&mut said, true)
            {
                say!("no checkpoint was taken, and the run goes on: {error:#}");
            }
        }
    }

    /// Keeps the run alive, and returns if Belay ends it. No outage ends it: the command's work goes on meanwhile.
    async fn attend(&self, started: &Started, run: &Run) {
        let interval =
            started.heartbeat_interval.and_then(belay_api::time::from_duration).unwrap_or(Duration::from_secs(1));
        let heartbeats = async {
            loop {
                tokio::time::sleep(interval).await;
                let request = HeartbeatRequest { run_id: run.id.clone() };
                let reply =
                    self.session.call(request, async |request| self.session.as_platform().heartbeat(request).await);
                if reply.await.is_ok_and(|reply| reply.stop) {
                    return;
                }
            }
        };
        // The open stream is also how a dead stack is noticed, and started again, at once.
        let ended = async {
            let is_over = |task: Task| {
                task.latest_run.is_none_or(|latest| latest.id != run.id || latest.state() != RunState::Running)
            };
            let mut backoff = Backoff::default();
            while self.session.watch(&self.task, |task| is_over(task).then_some(())).await.is_err() {
                backoff.wait().await;
            }
        };
        tokio::select! {
            () = heartbeats => {}
            () = ended => {}
        }
    }

    async fn finish(&self, run: &Run, report: Report) -> anyhow::Result<()> {
        let request = FinishRunRequest { request_id: request_id(), run_id: run.id.clone(), report: Some(report) };
        let finish = self.session.call(request, async |request| self.session.as_platform().finish_run(request).await);
        finish.await.map(drop).context("the run's files are kept, and Belay saves them when it is back")
    }
}

/// How a run ends when its sandbox cannot be made ready.
pub fn ending_of(error: &anyhow::Error) -> Ending {
    match reason(error) {
        Some(Reason::WorkspaceInvalid | Reason::SourceRefused) => Ending::WorkspaceValidation,
        Some(Reason::Unavailable | Reason::HoldClosed | Reason::Internal | Reason::ProviderFailed) => Ending::Transient,
        _ => Ending::Configuration,
    }
}

fn wire(incarnation: &Incarnation) -> provider::Incarnation {
    let Incarnation { keeper, cgroup } = incarnation.clone();
    let belay_contain::Process { machine, boot_id, pid_namespace, pid, start_time } = keeper;
    let local = provider::LocalIncarnation {
        keeper: Some(provider::Process { machine, boot_id, pid_namespace, pid, start_time }),
        cgroup: cgroup.map(|cgroup| provider::Cgroup { path: cgroup.path, id: cgroup.id }),
    };
    provider::Incarnation { provider: Some(provider::incarnation::Provider::Local(local)) }
}
