//! What follows an ending, and the budget that bounds it.
//!
//! The budget is debited in the step that creates the continuation. Only a committed next step or a person's new
//! instruction ends an episode: a clean exit does not, and neither does another cause.

use std::time::Duration;

use belay_service::RunId;

use super::action::{self, ActionKind, ActionOutcome, Owner};
use super::continuation::{Cause, Continuation};
use super::ending::Report;
use super::run::{Ending, Run};
use super::task::{Episode, Status};
use super::{Moment, TaskState};

enum Next {
    Continue { cause: Cause, after: Duration },
    Repair,
    Board(ActionKind),
}

pub(super) fn follow(state: &mut TaskState, moment: &mut Moment, run: &Run, report: &Report) {
    let (policy, settings) = (state.task.facts.retry, moment.settings.clone());
    let next = match report.ending {
        Ending::Result | Ending::Stopped => return,
        Ending::NoNextStep => Next::Repair,
        Ending::Lost | Ending::Transient | Ending::Unclassified | Ending::TimeLimit if run.is_repair => Next::Repair,
        Ending::Lost => Next::Continue { cause: Cause::FailedRun, after: Duration::ZERO },
        Ending::Transient | Ending::Unclassified | Ending::TimeLimit => {
            let after = report.retry_after.or(policy.delay).unwrap_or(settings.continuation_delay);
            Next::Continue { cause: Cause::FailedRun, after }
        }
        Ending::Configuration => Next::Board(ActionKind::Configuration),
        Ending::WorkspaceValidation => Next::Board(ActionKind::WorkspaceValidation),
        Ending::UnknownOutcome => Next::Board(ActionKind::UnknownOutcome),
    };
    spend(state, moment, run, next, report);
}

/// A result whose files did not land is a failure like any other, or it could repeat for ever.
pub(super) fn continue_unsaved(state: &mut TaskState, moment: &mut Moment, run: &Run) {
    let report = Report::ending(Ending::Result, "the run's files were not applied, so neither was its result");
    spend(state, moment, run, Next::Continue { cause: Cause::UnsavedResult, after: Duration::ZERO }, &report);
}

/// Gives the board an open task that nothing else would move. Its status stays.
pub(super) fn raise_if_stranded(state: &mut TaskState, moment: &mut Moment, run: RunId) {
    let will_move = state.open_continuation().is_some() || state.live_run().is_some() || action::board_decides(state);
    let is_open = !state.task.facts.status.is_closed();
    if let Some(run) = state.run(run).filter(|_| is_open && !will_move).cloned() {
        action::record(state, moment, &run, ActionKind::NoNextStep, Owner::Board, "a person recovered the run's files");
    }
}

fn spend(state: &mut TaskState, moment: &mut Moment, run: &Run, next: Next, report: &Report) {
    let (policy, settings) = (state.task.facts.retry, moment.settings.clone());
    let allowed = policy.continuations.unwrap_or(settings.continuations.into());
    let episode = state.task.episode.get_or_insert(Episode { used: 0, allowed, repairs: 0 });
    let (kind, continuation) = match next {
        Next::Continue { cause, after } if episode.used < episode.allowed => {
            episode.used += 1;
            (ActionKind::FailedRun, Some((cause, after)))
        }
        Next::Continue { .. } => (ActionKind::FailedRun, None),
        Next::Repair if episode.repairs < settings.repairs.into() => {
            let after = if episode.repairs == 0 { Duration::ZERO } else { settings.repair_delay };
            episode.repairs += 1;
            (ActionKind::NoNextStep, Some((Cause::Repair, after.max(report.retry_after.unwrap_or_default()))))
        }
        Next::Repair => (ActionKind::NoNextStep, None),
        Next::Board(kind) => (kind, None),
    };

    if let Some((cause, after)) = continuation {
        let continuation = Continuation::new(moment, &run.agent, cause, run.attempt + 1, moment.now + after);
        let floor = moment.now + report.retry_after.unwrap_or_default();
        state.continuations.push(Continuation { source: Some(run.id), floor, ..continuation });
        action::record(state, moment, run, kind, Owner::System, &report.text);
    } else {
        action::record(state, moment, run, kind, Owner::Board, &report.text);
        state.task.set_status(moment, Status::Blocked);
    }
}

/// Ends the episode because a run named a next step.
pub(super) fn recover(state: &mut TaskState, moment: &mut Moment) {
    state.task.episode = None;
    action::settle_episode(state, moment, ActionOutcome::Recovered);
}
