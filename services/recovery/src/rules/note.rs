//! The words of the audit trail's notes.
//!
//! Whoever reads a task reads its notes. So a note is a phrase for a person, which names no other task and none of
//! Belay's own ids. The event's kind says what happened, and the note says why or how.

use belay_service::{Goal, HoldOutcome};

use super::action::{ActionCause, ActionOutcome, Owner};
use super::continuation::Cause;
use super::effect::{Decision, Effect, SendOutcome};
use super::run::{Ending, Execution, NextStep};
use super::save::Save;
use super::task::Status;
use crate::Settings;

/// A phrase, and what a person added to it, if anything.
pub fn with_reason(phrase: &str, reason: &str) -> String {
    if reason.is_empty() { phrase.into() } else { format!("{phrase}: {reason}") }
}

pub(super) fn messages(count: usize) -> String {
    if count == 1 { "1 message".into() } else { format!("{count} messages") }
}

pub(super) fn attempt(save: &Save, settings: &Settings) -> String {
    let number = save.attempts;
    match save.goal {
        Goal::Save => format!("attempt {number} of {}", settings.save_attempts),
        Goal::Fallback => format!("attempt {number} at the fallback"),
        Goal::Capture => format!("attempt {number} at the files that are still owed"),
        Goal::Release => format!("attempt {number} at freeing the hold"),
    }
}

pub(super) fn effect(effect: &Effect, what: &str) -> String {
    with_reason(&format!("effect {:?}", effect.key), what)
}

pub(super) fn owner(owner: &Owner) -> String {
    match owner {
        Owner::System => "Belay acts next".into(),
        Owner::Board => "the board acts next".into(),
        Owner::Agent(agent) => format!("the agent {agent:?} acts next"),
    }
}

pub(super) fn status(status: Status) -> &'static str {
    match status {
        Status::Backlog => "backlog",
        Status::Todo => "todo",
        Status::InProgress => "in progress",
        Status::InReview => "in review",
        Status::Blocked => "blocked",
        Status::Done => "done",
        Status::Cancelled => "cancelled",
    }
}

pub(super) fn ending(ending: Ending) -> &'static str {
    match ending {
        Ending::Result => "with a result",
        Ending::NoNextStep => "with no next step",
        Ending::Lost => "it was lost",
        Ending::Transient => "with a failure that may pass",
        Ending::Unclassified => "with a failure of no known kind",
        Ending::TimeLimit => "at its time limit",
        Ending::Configuration => "with a fault in its configuration",
        Ending::WorkspaceValidation => "its workspace failed validation",
        Ending::UnknownOutcome => "with an unknown outcome",
        Ending::Stopped => "it was stopped",
        Ending::RateLimit => "at a rate limit",
    }
}

pub(super) fn next_step(step: NextStep) -> &'static str {
    match step {
        NextStep::Done => "the task is done",
        NextStep::Blocked => "the task is blocked",
        NextStep::InReview => "the task is ready for review",
        NextStep::Question => "the agent has a question",
        NextStep::Monitor => "the task is to run again later",
        NextStep::Person => "the task goes to a person",
        NextStep::Idle => "the conversation is idle",
    }
}

pub(super) fn continuation(cause: Cause) -> &'static str {
    match cause {
        Cause::Requested => "the platform asked for a run",
        Cause::FailedRun => "a run failed or was lost",
        Cause::Repair => "a run left no next step",
        Cause::UnsavedResult => "a result's files did not land",
        Cause::Retry => "a person asked for a Retry",
        Cause::Reconstruction => "the board reconstructed the workspace",
        Cause::RateLimit => "a run met a rate limit",
        Cause::Outage => "a run failed during an outage",
        Cause::Message => "a message waits",
        Cause::AgentMessage => "another agent's message waits",
        Cause::Monitor => "its monitor is due",
        Cause::Unblocked => "it goes on once its blockers are closed",
        Cause::Resolution => "its action was resolved",
        Cause::Reconciliation => "the board said what a run did",
    }
}

pub(super) fn hold(outcome: HoldOutcome) -> &'static str {
    match outcome {
        HoldOutcome::Saved => "the run's files became the workspace's",
        HoldOutcome::Unused => "no sandbox was filled, so there was nothing to save",
        HoldOutcome::Abandoned => "it was freed, and the run's files were not applied",
        HoldOutcome::Lost => "the sandbox was destroyed",
    }
}

pub(super) fn action(cause: ActionCause) -> &'static str {
    match cause {
        ActionCause::Save => "a run's files are not saved",
        ActionCause::Lost => "a run was lost",
        ActionCause::Failure => "a run failed",
        ActionCause::TimeLimit => "a run passed its time limit",
        ActionCause::RateLimit => "a run met a rate limit",
        ActionCause::Outage => "a run failed during an outage",
        ActionCause::UnsavedResult => "a result's files did not land",
        ActionCause::NoNextStep => "a run left no next step",
        ActionCause::NoReviewer => "the task is in review with no reviewer",
        ActionCause::FilesRecovered => "its files were recovered, and nothing else moves the task",
        ActionCause::MessageLoop => "agents' messages caused too many runs in a row",
        ActionCause::RightLost => "whoever asked for a run has lost the right",
        ActionCause::UnknownOutcome => "a run's outcome is unknown",
        ActionCause::UnsafeToRepeat => "a run failed that is unsafe to repeat",
        ActionCause::Configuration => "a run cannot work as it is set up",
        ActionCause::WorkspaceValidation => "the workspace failed validation",
        ActionCause::Unclaimed => "no platform has started the continuation",
        ActionCause::BaseRef => "the worktree's base ref does not resolve",
        ActionCause::OtherBranch => "the worktree has another branch checked out",
        ActionCause::Fenced => "the database was restored from a backup",
    }
}

pub(super) fn outcome(outcome: ActionOutcome) -> &'static str {
    match outcome {
        ActionOutcome::Recovered => "recovered",
        ActionOutcome::Retired => "a later change made it pointless",
        ActionOutcome::Attached => "the files were attached",
        ActionOutcome::Lost => "the files are gone",
        ActionOutcome::Repaired => "repaired by a person",
        ActionOutcome::Retried => "retried by a person",
        ActionOutcome::Restored => "its cause is mended",
        ActionOutcome::Blocked => "the task waits on a blocker",
        ActionOutcome::FalsePositive => "nothing was wrong",
        ActionOutcome::Cancelled => "it is not worth mending",
        ActionOutcome::Reconciled => "reconciled, so the task may go on",
        ActionOutcome::NoReplay => "reconciled, with no replay",
    }
}

pub(super) fn execution(execution: Execution) -> &'static str {
    match execution {
        Execution::Completed => "the run did its work",
        Execution::NotPerformed => "the run did none of its work",
        Execution::Mixed => "the run did part of its work",
    }
}

pub(super) fn send(outcome: SendOutcome) -> &'static str {
    match outcome {
        SendOutcome::Delivered => "was delivered",
        SendOutcome::Failed => "failed",
        SendOutcome::Rejected => "was rejected",
        SendOutcome::RateLimited => "met a rate limit",
        SendOutcome::Unknown => "may or may not have happened",
    }
}

pub(super) fn decision(decision: Decision) -> &'static str {
    match decision {
        Decision::MarkDelivered => "marked as delivered",
        Decision::Cancel => "cancelled",
        Decision::RetryAnyway => "retried, at the risk of a duplicate",
        Decision::Replay => "replayed",
        Decision::Sent => "found to have been sent",
        Decision::Failed => "marked as failed",
    }
}
