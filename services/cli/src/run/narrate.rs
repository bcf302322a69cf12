//! The sentences that say what Belay did. `belay status` uses the same ones.

use belay_api::provider::Proof;
use belay_api::recovery::{Ending, Episode, Run, Save, SaveState, Wait, WaitReason};
use belay_api::workspace::{Changes, Exception, ExceptionKind, HoldOutcome};

use crate::output::{self, count, quoted, relative, say};

pub fn is_settled(run: &Run) -> bool {
    match &run.save {
        Some(save) => save.state() == SaveState::Complete,
        None => run.ending() != Ending::Unspecified,
    }
}

/// Whether the run failed before its command started, which one line says in full.
pub fn never_ran(run: &Run) -> bool {
    let untouched = run.save.as_ref().is_some_and(|save| save.changes == Some(Changes::default()));
    untouched && matches!(run.ending(), Ending::Configuration | Ending::WorkspaceValidation)
}

pub fn proof(proof: Proof) -> &'static str {
    match proof {
        Proof::Unspecified => "not proven",
        Proof::NeverRegistered => "proof: it never had a sandbox",
        Proof::PidNamespaceGone => "proof: its PID namespace is gone",
        Proof::CgroupEmpty => "proof: its cgroup is empty",
        Proof::MachineBooted => "proof: the machine has booted since",
    }
}

pub fn save(save: &Save) -> String {
    let attempts = format!("attempt {} of {}", save.attempts_used, save.attempts_allowed);
    match (save.state(), save.due_time) {
        (SaveState::Complete, _) if save.outcome() == HoldOutcome::Unused => {
            "nothing to save: the command never started".into()
        }
        (SaveState::Complete, _) => format!("saved: {}", changes(save.changes.unwrap_or_default())),
        (SaveState::Running, _) => format!("saving, {attempts}"),
        (_, Some(due)) if save.failure.is_empty() => format!("to be saved {}", relative(due)),
        (_, Some(due)) => format!("not saved yet, {attempts}: {}; Belay tries again {}", save.failure, relative(due)),
        (_, None) => format!("not saved: {}", save.failure),
    }
}

fn changes(changes: Changes) -> String {
    let Changes { added, modified, deleted, conflicts, omitted } = changes;
    let mut text = format!("{added} added, {modified} changed, {deleted} deleted");
    if conflicts > 0 {
        text += &format!(", {}", count(conflicts, "conflict"));
    }
    if omitted > 0 {
        text += &format!(", {omitted} omitted");
    }
    text
}

pub fn exception(exception: &Exception) -> String {
    let (path, reason) = (output::path(&exception.path), &exception.reason);
    match exception.kind() {
        ExceptionKind::Conflict => format!("conflict: {path} ({reason}); the directory's version stays"),
        ExceptionKind::Omitted | ExceptionKind::Unspecified => format!("omitted: {path} ({reason})"),
    }
}

pub fn wait(wait: &Wait) -> String {
    let ahead = quoted(&wait.ahead_task_id);
    match wait.reason() {
        WaitReason::Delay => format!("the next run starts {}", relative(wait.until_time.unwrap_or_default())),
        WaitReason::Save => "waiting for the task's earlier hold to settle".into(),
        WaitReason::Workspace if !wait.holder_run_id.is_empty() => {
            format!("waiting: the workspace is held by task {ahead}")
        }
        WaitReason::Workspace if !wait.ahead_task_id.is_empty() => {
            format!("waiting: task {ahead} is ahead at the workspace")
        }
        WaitReason::Overlap if !wait.ahead_task_id.is_empty() => {
            format!("waiting: a directory inside or around this one is held by task {ahead}")
        }
        WaitReason::Workspace | WaitReason::Overlap | WaitReason::Unspecified => "waiting for the workspace".into(),
    }
}

pub fn continuing(attempt: u32, episode: Option<Episode>) {
    match episode {
        Some(episode) => say!("continuing, attempt {attempt} of {}", episode.continuations_allowed + 1),
        None => say!("continuing, attempt {attempt}"),
    }
}

pub fn not_done(run: &Run, task: &str) {
    match run.ending() {
        Ending::Configuration | Ending::WorkspaceValidation => say!("{}", run.text),
        _ => say!("not done after {}: see `belay status {}`", count(run.attempt.into(), "run"), quoted(task)),
    }
}
