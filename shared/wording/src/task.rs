//! Where a task stands, who moves it, and how its runs ended.

use belay_api::recovery::{Cause, Ending, Move, Mover, NextStep, Run, RunState, SaveState, Task, TaskStatus};
use belay_api::workspace::HoldOutcome;

use crate::{Words, count};

/// The one phrase that says most about a task: "running", "not saved", "waiting, with 1 unknown effect".
pub fn state(task: &Task) -> String {
    match task.unknown_effect_keys.len() as u64 {
        0 => progress(task),
        unknown => format!("{}, with {}", progress(task), count(unknown, "unknown effect")),
    }
}

fn progress(task: &Task) -> String {
    let status = task.facts.as_ref().map(|facts| facts.status()).unwrap_or_default();
    let run = task.latest_run.as_ref();
    let save = run.and_then(|run| run.save.as_ref());
    let lost = save.is_some_and(|save| save.state() == SaveState::Lost);
    let save = save.filter(|save| save.outcome() == HoldOutcome::Unspecified);
    match &task.continuation {
        _ if run.is_some_and(|run| run.state() == RunState::Running) => "running".into(),
        _ if save.is_some_and(|save| !save.failure.is_empty()) => "not saved".into(),
        _ if save.is_some() => "saving".into(),
        None if lost => "files lost".into(),
        Some(continuation) if continuation.wait.is_some() => "waiting".into(),
        Some(_) => "ready to continue".into(),
        None if task.stopped && status != TaskStatus::Done => "stopped".into(),
        None => status.words(),
    }
}

/// Who moves next: "Belay", "the board", "agent coder".
pub fn mover(next: &Move) -> String {
    match next.mover() {
        Mover::Nobody | Mover::Unspecified => "nobody".into(),
        Mover::Belay => "Belay".into(),
        Mover::Platform => "the platform".into(),
        Mover::Agent => format!("agent {}", next.mover_name),
        Mover::Board => "the board".into(),
        Mover::Person => next.mover_name.clone(),
        Mover::Outside => "whoever writes in the conversation".into(),
        Mover::OtherTask => "whoever moves that task".into(),
    }
}

/// Whether nothing happens until one of the company's people acts.
pub fn needs_a_person(next: &Move) -> bool {
    matches!(next.mover(), Mover::Board | Mover::Person)
}

/// How a run ended, or that it has not: "running", "failed", "done".
pub fn ending(run: &Run) -> String {
    match run.ending() {
        Ending::Unspecified => return run.state().words(),
        Ending::Result => match run.next_step() {
            NextStep::Unspecified | NextStep::Done => "done",
            NextStep::Blocked => "blocked",
            NextStep::InReview => "asked for a review",
            NextStep::Question => "asked a question",
            NextStep::Monitor => "set a monitor",
            NextStep::Person => "handed to a person",
            NextStep::Idle => "idle",
        },
        Ending::NoNextStep => "left no next step",
        Ending::Lost => "lost",
        Ending::Transient | Ending::Unclassified => "failed",
        Ending::TimeLimit => "passed its time limit",
        Ending::Configuration => "misconfigured",
        Ending::WorkspaceValidation => "workspace invalid",
        Ending::UnknownOutcome => "outcome unknown",
        Ending::Stopped => "stopped",
        Ending::RateLimit => "rate limited",
    }
    .into()
}

/// Why a continuation exists, to follow "because".
pub fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Unspecified | Cause::Requested => "the platform asked",
        Cause::FailedRun => "a run failed",
        Cause::Repair => "a run left no next step",
        Cause::UnsavedResult => "a result's files did not land",
        Cause::Retry => "a person asked for a Retry",
        Cause::Reconstruction => "a loss was acknowledged",
        Cause::RateLimit => "a run met a rate limit",
        Cause::Outage => "a run failed during its provider's outage",
        Cause::Message => "a message came",
        Cause::AgentMessage => "another agent wrote",
        Cause::Monitor => "its monitor was due",
        Cause::Unblocked => "it had blockers to wait for",
        Cause::Resolution => "an action was resolved",
        Cause::Reconciliation => "the board said what a run did",
    }
}
