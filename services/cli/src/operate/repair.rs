//! `belay retry` and the repairs under `belay workspace`. A reply says that a request was taken, never that files were
//! saved.

use anyhow::{anyhow, bail};
use belay_api::Reason;
use belay_api::recovery::*;
use belay_api::workspace::GetHoldRequest;
use belay_client::request_id;
use prost::{Message, Name};

use super::get_task;
use crate::Usage;
use crate::args::{Repair, Target};
use crate::output::{self, quoted, show, show_table};
use crate::run::narrate;
use crate::session::{Session, reason};

pub async fn retry(task: &str, json: bool) -> anyhow::Result<()> {
    let session = Session::open().await?;
    let run_id = get_task(&session, task).await?.latest_run.unwrap_or_default().id;
    let request = RetryTaskRequest { request_id: request_id(), task_id: task.into(), run_id };
    let reply = session.call(request, async |request| session.repairs().retry_task(request).await).await;
    let reply = reply.map_err(|error| with_advice(error, task))?;
    if json {
        output::show_json(&output::json(&reply)?);
    }
    let name = quoted(task);
    let said = match reply.outcome() {
        RetryOutcome::Accepted => "The Retry is accepted.",
        RetryOutcome::Joined => "All that a Retry asks for is already under way.",
        RetryOutcome::Stale => bail!("task {name} has just had another run: see `belay status {name}`"),
        RetryOutcome::NothingToRetry | RetryOutcome::Unspecified => {
            bail!("task {name} owes no save and cannot run: `belay run --task {name} -- COMMAND` starts it anew")
        }
    };
    if !json {
        acknowledge(said, &reply.task.unwrap_or_default());
    }
    Ok(())
}

pub async fn repair(repair: Repair) -> anyhow::Result<()> {
    let task = repair.target().task.clone();
    ask_for(repair).await.map_err(|error| with_advice(error, &task))
}

async fn ask_for(repair: Repair) -> anyhow::Result<()> {
    let session = Session::open().await?;
    let (task, json) = (get_task(&session, &repair.target().task).await?, repair.target().json);
    let named = choose(&task, repair.target())?;
    let (request_id, target) = (request_id(), Some(named.clone()));
    match repair {
        Repair::Recover { .. } => {
            let request = RecoverWorkspaceRequest { request_id, target };
            let reply = session.call(request, async |request| session.repairs().recover_workspace(request).await);
            answer(reply.await?, json, "A save of the run's files is queued.", |reply| reply.task)
        }
        Repair::RetryExport { note, .. } => {
            let request = RetryExportRequest { request_id, target, note };
            let reply = session.call(request, async |request| session.repairs().retry_export(request).await);
            answer(reply.await?, json, "A save is queued. The run's result waits for it.", |reply| reply.task)
        }
        Repair::ConfirmStop { owner: Some(owner), stopped, evidence, .. } => {
            let request =
                ConfirmOwnerStopRequest { request_id, target, owner, stopped, evidence: evidence.unwrap_or_default() };
            let reply = session.call(request, async |request| session.repairs().confirm_owner_stop(request).await);
            answer(reply.await?, json, "Your word that it stopped is recorded.", |reply| reply.task)
        }
        Repair::ConfirmStop { owner: None, stopped, evidence, .. } => {
            show_owners(&session, &named, json).await?;
            if stopped || evidence.is_some() {
                bail!(Usage("nothing is recorded: name the copier or the sandbox with --owner".into()));
            }
            Ok(())
        }
        Repair::Reconstruct { attachment_ids, acknowledge_loss, evidence, expected_version, .. } => {
            let request = ReconstructWorkspaceRequest {
                request_id,
                target,
                expected_version: expected_version.unwrap_or(task.version),
                attachment_ids,
                acknowledge_loss,
                evidence,
            };
            let reply = session.call(request, async |request| session.repairs().reconstruct_workspace(request).await);
            answer(reply.await?, json, "The loss is acknowledged.", |reply| reply.task)
        }
        Repair::Record { evidence, .. } => {
            let request = RecordFileRepairRequest { request_id, target, evidence };
            let reply = session.call(request, async |request| session.repairs().record_file_repair(request).await);
            answer(reply.await?, json, "Your word that you recovered the files is recorded.", |reply| reply.task)
        }
        Repair::Abandon { reason, .. } => {
            let request = AbandonHoldRequest { request_id, target, reason };
            let reply = session.call(request, async |request| session.repairs().abandon_hold(request).await);
            answer(reply.await?, json, "The fallback is queued.", |reply| reply.task)
        }
    }
}

/// The action and run that the flags mean. With both, the server alone judges them.
fn choose(task: &Task, target: &Target) -> anyhow::Result<RepairTarget> {
    let named = |action: &str, run: &str| RepairTarget {
        task_id: task.id.clone(),
        action_id: action.into(),
        run_id: run.into(),
    };
    if let (Some(action), Some(run)) = (&target.action, &target.run) {
        return Ok(named(action, run));
    }
    let allows = |flag: &Option<String>, id: &str| flag.as_ref().is_none_or(|flag| flag == id);
    let saves = task.actions.iter().filter(|action| action.kind() == ActionKind::Save);
    let saves: Vec<_> =
        saves.filter(|save| allows(&target.action, &save.id) && allows(&target.run, &save.run_id)).collect();
    let name = quoted(&task.id);
    match saves[..] {
        [only] => Ok(named(&only.id, &only.run_id)),
        [] => {
            let such = if target.action.is_some() || target.run.is_some() { "such " } else { "" };
            bail!("task {name} has no {such}open save action: see `belay status {name}`")
        }
        _ => {
            let choices: Vec<_> = saves.iter().map(|save| format!("--run {}", save.run_id)).collect();
            bail!("task {name} has {} open save actions: choose with {}", saves.len(), choices.join(" or "))
        }
    }
}

async fn show_owners(session: &Session, target: &RepairTarget, json: bool) -> anyhow::Result<()> {
    let request = GetHoldRequest { run_id: target.run_id.clone(), ..Default::default() };
    let reply = session.call(request, async |request| session.workspace_as_person().get_hold(request).await).await?;
    let hold = reply.hold.unwrap_or_default();
    if json {
        output::show_json(&output::json(&hold)?);
        return Ok(());
    }
    let owner = |owner: &str| if owner.is_empty() { "none".into() } else { quoted(owner) };
    show_table([["copier".into(), owner(&hold.copier)], ["sandbox".into(), owner(&hold.sandbox)]]);
    show!(
        "Once it and all its children have stopped: `belay workspace confirm-stop {} --owner OWNER --stopped \
         --evidence TEXT`",
        quoted(&target.task_id)
    );
    Ok(())
}

pub(super) fn answer<R: Message + Name>(
    reply: R,
    json: bool,
    said: &str,
    task: fn(R) -> Option<Task>,
) -> anyhow::Result<()> {
    if json {
        output::show_json(&output::json(&reply)?);
    } else {
        acknowledge(said, &task(reply).unwrap_or_default());
    }
    Ok(())
}

fn acknowledge(said: &str, task: &Task) {
    let name = quoted(&task.id);
    show!("{said} Follow it with `belay status {name}`.");
    if task.continuation.is_some() {
        show!("A continuation is owed: `belay run --task {name} -- COMMAND` or the platform starts it.");
    }
}

/// Adds the command that would work to the server's reason.
pub fn with_advice(error: anyhow::Error, task: &str) -> anyhow::Error {
    let name = quoted(task);
    let advice = match reason(&error) {
        Some(Reason::StopUnproven | Reason::CopierUnproven | Reason::OwnerMismatch) => {
            format!("`belay workspace confirm-stop {name}` shows what must be known to have stopped")
        }
        Some(Reason::OwnerAlive) => format!("stop it, then run `belay retry {name}`"),
        Some(Reason::RunLive | Reason::WorkerLive) => format!("`belay status {name}` shows when it has ended"),
        Some(Reason::WrongCause | Reason::SandboxRetained) => format!("try `belay retry {name}`"),
        Some(Reason::NoAcceptedResult | Reason::HoldClosed) => format!("try `belay workspace recover {name}`"),
        Some(Reason::SourceRefused) => {
            format!("if you recover the files yourself, run `belay workspace record-repair {name} --evidence TEXT`")
        }
        Some(Reason::AttachmentUnreadable) => format!("`belay attachments {name} --add PATH` adds another"),
        Some(Reason::LossUnacknowledged) => format!("try {}", narrate::reconstruct(task)),
        Some(Reason::ActionStale | Reason::NewerRun | Reason::NewerWriter | Reason::VersionConflict) => {
            format!("see `belay status {name}`")
        }
        Some(Reason::ActionSettled) => format!("see `belay status {name}`"),
        Some(Reason::TaskHeld | Reason::NoOpenBlocker | Reason::RightLost) => format!("see `belay why {name}`"),
        Some(Reason::TaskStopped) => format!("try `belay retry {name}`"),
        Some(Reason::TaskClosed) => format!("`belay run --task {name} -- COMMAND` starts it anew"),
        Some(Reason::InputFull | Reason::ChannelRefused) => format!("see `belay messages {name}`"),
        _ => return error,
    };
    anyhow!("{error:#}; {advice}")
}
