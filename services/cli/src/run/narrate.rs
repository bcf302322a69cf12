//! The sentences that say what Belay did. `belay status` uses the same ones.

use std::time::{Duration, SystemTime};

use belay_api::provider::Proof;
use belay_api::recovery::{
    ActionCause, Ending, Episode, Gate, GateScope, Run, Save, SaveState, Task, Wait, WaitReason,
};
use belay_api::workspace::{Attachment, AttachmentKind, Changes, Exception, ExceptionKind, HoldOutcome, SaveGoal};
use indicatif::HumanBytes;

use crate::output::{self, count, quoted, relative, say, words};
use crate::paste::{self, Line};
use crate::workspace;

/// The longest that `belay run` waits for a re-arm.
const PATIENCE: Duration = Duration::from_secs(60);

/// How many excluded paths a hold lists, and how many of those a line names.
const LISTED_EXCLUSIONS: usize = 1000;
const NAMED_EXCLUSIONS: usize = 3;

pub fn is_saved(run: &Run) -> bool {
    run.save.as_ref().is_some_and(|save| save.outcome() == HoldOutcome::Saved)
}

/// Whether the save's hold is settled, whatever became of the files.
pub fn is_free(save: &Save) -> bool {
    save.outcome() != HoldOutcome::Unspecified
}

/// Whether the hold is free, or nothing will happen to it for longer than a person waits.
pub fn ends_the_wait(save: &Save) -> bool {
    let due = save.due_time.and_then(|due| SystemTime::try_from(due).ok());
    // A fallback is never exhausted: it is tried until it works.
    let is_stuck = save.state() == SaveState::Exhausted || save.goal() == SaveGoal::Fallback;
    is_free(save) || is_stuck && due.is_some_and(|due| due > SystemTime::now() + PATIENCE)
}

pub fn is_settled(run: &Run) -> bool {
    match &run.save {
        Some(save) => is_free(save),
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
        Proof::ProviderStopped => "proof: its provider stopped it",
        Proof::ProviderDestroyed => "proof: its provider destroyed it",
        Proof::NoProcesses => "proof: it had no processes",
        Proof::SignedAbsence => "proof: its provider signed that it is gone",
        Proof::PodTerminated => "proof: every container of its pod has ended",
        Proof::PodNeverScheduled => "proof: its pod never had a node",
        Proof::PodStatusUnknown => "weaker proof: its pod has ended, and its kubelet lost a container",
        Proof::NodeOutOfService => "weaker proof: its node is out of service",
        Proof::Attested => "proof: an administrator attested it",
    }
}

pub fn save(save: &Save) -> String {
    match save.outcome() {
        HoldOutcome::Unspecified => unsettled(save),
        HoldOutcome::Saved => format!("saved: {}", changes(save.changes.unwrap_or_default())),
        HoldOutcome::Unused => "nothing to save: the command never started".into(),
        HoldOutcome::Abandoned if save.goal() == SaveGoal::Release => "not saved: a person recovered the files".into(),
        HoldOutcome::Abandoned => {
            let attached = match (save.attachment_ids.is_empty(), save.state()) {
                (true, _) => "nothing is attached",
                (false, SaveState::Complete) if !save.snapshot_id.is_empty() => "the run's changes are attached",
                (false, _) => "what Belay has of the run's changes is attached",
            };
            let owed = match save.state() {
                SaveState::Complete => String::new(),
                _ => format!("; the files are still owed: {}", save.failure),
            };
            format!("not saved: {attached}, and the workspace is free{owed}")
        }
        HoldOutcome::Lost if save.attachment_ids.is_empty() => "not saved: the sandbox is gone with its files".into(),
        HoldOutcome::Lost => "not saved: the sandbox is gone, and its last checkpoint is attached".into(),
    }
}

fn unsettled(save: &Save) -> String {
    let attempts = match save.goal() {
        SaveGoal::Unspecified | SaveGoal::Save => {
            format!("attempt {} of {}", save.attempts_used, save.attempts_allowed)
        }
        SaveGoal::Fallback | SaveGoal::Capture | SaveGoal::Release => format!("attempt {}", save.attempts_used),
    };
    let (doing, done) = match save.goal() {
        SaveGoal::Unspecified | SaveGoal::Save => ("saving", "saved"),
        SaveGoal::Fallback | SaveGoal::Capture => ("attaching", "attached"),
        SaveGoal::Release => ("releasing", "released"),
    };
    let next = match save.state() {
        SaveState::Exhausted if save.goal() == SaveGoal::Save && save.rearms_used >= save.rearms_allowed => {
            "falls back"
        }
        _ => "tries again",
    };
    match (save.state(), save.due_time.map(relative)) {
        (SaveState::Running, _) => format!("{doing}, {attempts}"),
        (_, Some(due)) if save.failure.is_empty() || save.attempts_used == 0 => format!("to be {done} {due}"),
        (_, Some(due)) => format!("not {done} yet, {attempts}: {}; Belay {next} {due}", save.failure),
        (_, None) => format!("not {done}: {}", save.failure),
    }
}

/// The command that acknowledges a loss.
pub fn reconstruct(task: &str) -> Line {
    paste::line("workspace reconstruct", &[task], "--attachment ID --acknowledge-loss --evidence TEXT")
}

pub fn changes(changes: Changes) -> String {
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
        ExceptionKind::Secret => format!("left out: {path} ({reason})"),
        ExceptionKind::Deleted => format!("deleted by the run: {path}"),
        ExceptionKind::Excluded => format!("excluded: {path}"),
        ExceptionKind::Git | ExceptionKind::GitConflict if path.is_empty() => format!("git: {reason}"),
        ExceptionKind::Git | ExceptionKind::GitConflict => format!("git, in {path}: {reason}"),
        ExceptionKind::Omitted | ExceptionKind::Unspecified => format!("omitted: {path} ({reason})"),
    }
}

/// One line for all the paths that a save left out on purpose.
pub fn excluded(paths: &[Exception]) -> Option<String> {
    let named: Vec<_> = paths.iter().take(NAMED_EXCLUSIONS).map(|it| output::path(&it.path)).collect();
    let at_least = if paths.len() >= LISTED_EXCLUSIONS { "at least " } else { "" };
    let more = if paths.len() > named.len() { ", ..." } else { "" };
    let amount = count(paths.len() as u64, "path");
    (!paths.is_empty())
        .then(|| format!("excluded, and not saved: {at_least}{amount} ({}{more})", output::names(&named)))
}

/// What an attachment holds, and how much.
pub fn attachment(attachment: &Attachment) -> String {
    let contents = match attachment.kind() {
        AttachmentKind::Conflict => "the run's side of each conflict",
        AttachmentKind::Changes => "the run's changes",
        AttachmentKind::Checkpoint => "the run's changes up to its last checkpoint",
        AttachmentKind::Added => "added files",
        AttachmentKind::Unspecified => "files",
    };
    format!("{contents}, {}", HumanBytes(attachment.bytes))
}

/// A line for each of an attachment's conflicts and for each thing that it leaves out.
pub fn exceptions(attachment: &Attachment) -> impl Iterator<Item = String> {
    let unlisted = attachment.exception_count.saturating_sub(attachment.exceptions.len() as u64);
    attachment.exceptions.iter().map(exception).chain((unlisted > 0).then(|| format!("and {unlisted} more")))
}

pub fn wait(wait: &Wait) -> String {
    let ahead = quoted(&wait.ahead_task_id);
    match wait.reason() {
        WaitReason::Delay => format!("the next run starts {}", relative(wait.until_time.unwrap_or_default())),
        WaitReason::Save => "waiting for the task's earlier hold to settle".into(),
        WaitReason::Workspace if !wait.holder_run_id.is_empty() && !wait.ahead_task_id.is_empty() => {
            format!("waiting: the workspace is held by task {ahead}")
        }
        WaitReason::Workspace if !wait.ahead_task_id.is_empty() => {
            format!("waiting: task {ahead} is ahead at the workspace")
        }
        WaitReason::Overlap if !wait.ahead_task_id.is_empty() => {
            format!("waiting: a directory inside or around this one is held by task {ahead}")
        }
        WaitReason::Workspace | WaitReason::Overlap => "waiting for the workspace".into(),
        WaitReason::Blocker if !wait.ahead_task_id.is_empty() => format!("waiting: task {ahead} blocks it"),
        WaitReason::Blocker => "waiting for a blocker".into(),
        WaitReason::Question => "waiting for the answer to a question".into(),
        WaitReason::Approval => "waiting for an approval".into(),
        WaitReason::Review => "waiting for a review".into(),
        WaitReason::Gate => match &wait.gate {
            Some(closed) => format!("waiting: a gate is closed {}", gate(closed)),
            None => "waiting: a gate is closed".into(),
        },
        WaitReason::AgentLimit => "waiting: its agent has as many runs as it may".into(),
        WaitReason::CompanyLimit => "waiting: the company has as many runs as it may".into(),
        WaitReason::Effect => "waiting for a decision on an unknown effect".into(),
        WaitReason::Unspecified => "waiting".into(),
    }
}

/// What follows "a gate is closed": on what, why, and how it opens.
pub fn gate(gate: &Gate) -> String {
    let reason = if gate.reason.is_empty() { String::new() } else { format!(": {}", gate.reason) };
    let opens = gate.until_time.map_or_else(|| format!("with {}", resume(gate)), relative);
    format!("on {} ({}{reason}), and opens {opens}", gate_scope(gate), gate_kind(gate))
}

pub fn gate_kind(gate: &Gate) -> String {
    words(gate.kind().as_str_name(), "GATE_KIND_")
}

pub fn gate_scope(gate: &Gate) -> String {
    match scope_flag(gate) {
        None => "the company".into(),
        Some(flag) if gate.key.is_empty() => format!("a hidden {flag}"),
        Some(flag) => format!("{flag} {}", quoted(&gate.key)),
    }
}

/// The command that opens a gate.
pub fn resume(gate: &Gate) -> String {
    let key = if gate.key.is_empty() { "TASK" } else { &gate.key };
    paste::line("resume", &[], &scope_flag(gate).map(|flag| paste::flag(flag, key)).unwrap_or_default()).to_string()
}

fn scope_flag(gate: &Gate) -> Option<&'static str> {
    match gate.scope() {
        GateScope::Company | GateScope::Unspecified => None,
        GateScope::Project => Some("project"),
        GateScope::Subtree => Some("subtree"),
        GateScope::Agent => Some("agent"),
        GateScope::ProviderAccount => Some("account"),
    }
}

pub fn continuing(attempt: u32, episode: Option<Episode>) {
    // A Retry goes past the budget.
    match episode.filter(|episode| attempt <= episode.continuations_allowed + 1) {
        Some(episode) => say!("continuing, attempt {attempt} of {}", episode.continuations_allowed + 1),
        None => say!("continuing, attempt {attempt}"),
    }
}

pub fn not_done(run: &Run, Task { id: task, actions, .. }: &Task) {
    match run.ending() {
        Ending::Configuration | Ending::WorkspaceValidation => say!("{}", run.text),
        Ending::RateLimit => say!("not done, as the rate limit does not pass: see {}", paste::on("status", task)),
        _ => say!("not done after {}: see {}", count(run.attempt.into(), "run"), paste::on("status", task)),
    }
    for action in actions.iter().filter(|action| action.run_id == run.id) {
        match action.cause() {
            ActionCause::BaseRef => say!("{}", workspace::how_to_repair_base_ref(task)),
            ActionCause::OtherBranch => say!("{}", workspace::how_to_reconcile_branch(task)),
            _ => {}
        }
    }
}
