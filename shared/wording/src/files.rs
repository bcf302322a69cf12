//! What became of a run's files: proofs, saves, attachments and what they leave out.

use belay_api::provider::Proof;
use belay_api::recovery::{Save, SaveState};
use belay_api::workspace::{Attachment, AttachmentKind, Changes, Exception, ExceptionKind, HoldOutcome, SaveGoal};
use prost_types::Timestamp;

use crate::{count, path, relative, size};

/// What proves that a sandbox stopped.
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

/// Where a save stands, and what Belay does next.
pub fn save(save: &Save, now: Timestamp) -> String {
    match save.outcome() {
        HoldOutcome::Unspecified => unsettled(save, now),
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

fn unsettled(save: &Save, now: Timestamp) -> String {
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
    match (save.state(), save.due_time.map(|due| relative(due, now))) {
        (SaveState::Running, _) => format!("{doing}, {attempts}"),
        (_, Some(due)) if save.failure.is_empty() || save.attempts_used == 0 => format!("to be {done} {due}"),
        (_, Some(due)) => format!("not {done} yet, {attempts}: {}; Belay {next} {due}", save.failure),
        (_, None) => format!("not {done}: {}", save.failure),
    }
}

/// "1 added, 2 changed, 0 deleted".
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

/// A conflict, or something that was left out, and why.
pub fn exception(exception: &Exception) -> String {
    let (path, reason) = (path(&exception.path), &exception.reason);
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

/// What an attachment holds, and how much.
pub fn attachment(attachment: &Attachment) -> String {
    let contents = match attachment.kind() {
        AttachmentKind::Conflict => "the run's side of each conflict",
        AttachmentKind::Changes => "the run's changes",
        AttachmentKind::Checkpoint => "the run's changes up to its last checkpoint",
        AttachmentKind::Added => "added files",
        AttachmentKind::Unspecified => "files",
    };
    format!("{contents}, {}", size(attachment.bytes))
}

/// A line for each of an attachment's conflicts and for each thing that it leaves out.
pub fn exceptions(attachment: &Attachment) -> impl Iterator<Item = String> {
    let unlisted = attachment.exception_count.saturating_sub(attachment.exceptions.len() as u64);
    attachment.exceptions.iter().map(exception).chain((unlisted > 0).then(|| format!("and {unlisted} more")))
}
