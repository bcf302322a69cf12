//! What follows an ending, and the budget that bounds it.
//!
//! The budget is debited in the step that creates the continuation. Only a committed next step or a person's new
//! instruction ends an episode: a clean exit does not, and neither does another cause.

use std::time::Duration;

use super::action::{self, ActionKind, ActionOutcome, Owner};
use super::continuation::{Cause, Continuation};
use super::ending::Report;
use super::run::{Ending, Run};
use super::task::{Episode, Status};
use super::{Moment, TaskState};

enum Next {
    Continue { after: Duration },
    Repair,
    Board(ActionKind),
}

pub(super) fn follow(state: &mut TaskState, moment: &mut Moment, run: &Run, report: &Report) {
    let (policy, settings) = (state.task.facts.retry, moment.settings.clone());
    let next = match report.ending {
        Ending::Result | Ending::Stopped => return,
        Ending::NoNextStep => Next::Repair,
        Ending::Lost | Ending::Transient | Ending::Unclassified | Ending::TimeLimit if run.is_repair => Next::Repair,
        Ending::Lost => Next::Continue { after: Duration::ZERO },
        Ending::Transient | Ending::Unclassified | Ending::TimeLimit => {
            Next::Continue { after: report.retry_after.or(policy.delay).unwrap_or(settings.continuation_delay) }
        }
        Ending::Configuration => Next::Board(ActionKind::Configuration),
        Ending::WorkspaceValidation => Next::Board(ActionKind::WorkspaceValidation),
        Ending::UnknownOutcome => Next::Board(ActionKind::UnknownOutcome),
    };

    let allowed = policy.continuations.unwrap_or(settings.continuations.into());
    let episode = state.task.episode.get_or_insert(Episode { used: 0, allowed, repairs: 0 });
    let (kind, continuation) = match next {
        Next::Continue { after } if episode.used < episode.allowed => {
            episode.used += 1;
            (ActionKind::FailedRun, Some((Cause::FailedRun, after)))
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
        state.continuations.push(Continuation { source: Some(run.id), ..continuation });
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
