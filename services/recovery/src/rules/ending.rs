//! The end of a run. Every ending owes a save. A result is accepted at once, and committed only when that is done.

use std::time::Duration;

use belay_api::{Reason, Refusal};
use belay_service::RunId;

use super::run::{Ended, Ending, NextStep, ResultState, RunPhase, RunState};
use super::task::Status;
use super::{EventKind, Moment, TaskState, episode};

/// How a run ended, by its own word or by Belay's.
#[derive(Clone, Debug)]
pub struct Report {
    pub(super) ending: Ending,
    pub(super) text: String,
    pub(super) retry_after: Option<Duration>,
    next_step: Option<NextStep>,
}

impl Report {
    pub fn success(next_step: Option<NextStep>, text: String) -> Self {
        let ending = if next_step.is_some() { Ending::Result } else { Ending::NoNextStep };
        Self { next_step, ..Self::ending(ending, text) }
    }

    /// A failure that a run reports. Only Belay can say that one was lost or stopped.
    pub fn failure(ending: Option<Ending>, text: String, retry_after: Option<Duration>) -> Self {
        let ending = match ending {
            None | Some(Ending::Result | Ending::NoNextStep | Ending::Lost | Ending::Stopped) => Ending::Unclassified,
            Some(
                known @ (Ending::Transient
                | Ending::Unclassified
                | Ending::TimeLimit
                | Ending::Configuration
                | Ending::WorkspaceValidation
                | Ending::UnknownOutcome),
            ) => known,
        };
        Self { retry_after, ..Self::ending(ending, text) }
    }

    pub(super) fn ending(ending: Ending, text: impl Into<String>) -> Self {
        Self { ending, text: text.into(), retry_after: None, next_step: None }
    }
}

/// A run's own report. A late or repeated one changes nothing.
pub fn finish(state: &mut TaskState, moment: &mut Moment, id: RunId, report: Report) -> Result<(), Refusal> {
    match state.run(id).ok_or_else(|| Refusal::not_found("run", id))?.state.phase() {
        RunPhase::Starting => {
            return Err(Reason::RunNotStarted.because(format!("run {id} is not confirmed: repeat its StartRun")));
        }
        RunPhase::Running => end(state, moment, id, report),
        RunPhase::Ended | RunPhase::Undone => {}
    }
    Ok(())
}

/// Ends a run that is running.
pub(super) fn end(state: &mut TaskState, moment: &mut Moment, id: RunId, report: Report) {
    let Some(run) = state.run_mut(id) else { return };
    let result = report.next_step.map(|next_step| (next_step, ResultState::Accepted));
    let ended = Ended { at: moment.now, ending: report.ending, text: report.text.clone(), result };
    run.close(RunState::Ended(ended), moment.now);
    moment.record(EventKind::RunEnded, id, format!("{:?}", report.ending));

    let run = run.clone();
    if state.task.wants(&run.agent) {
        episode::follow(state, moment, &run, &report);
    }
    if run.holding().is_none() {
        commit_result(state, moment, id);
    }
}

/// Moves a run's accepted result on, if it has one, and returns its next step.
pub(super) fn resolve_result(state: &mut TaskState, id: RunId, to: ResultState) -> Option<NextStep> {
    let RunState::Ended(ended) = &mut state.run_mut(id)?.state else { return None };
    let (next_step, result) = ended.result.as_mut().filter(|(_, result)| *result == ResultState::Accepted)?;
    *result = to;
    Some(*next_step)
}

pub(super) fn supersede_result(state: &mut TaskState, moment: &mut Moment, id: RunId, why: &str) {
    if resolve_result(state, id, ResultState::Superseded).is_some() {
        moment.record(EventKind::ResultSuperseded, id, why);
    }
}

/// Applies a run's accepted result, if it has one, now that its files are safe.
pub(super) fn commit_result(state: &mut TaskState, moment: &mut Moment, id: RunId) {
    if !state.run(id).is_some_and(|run| state.task.wants(&run.agent)) {
        return supersede_result(state, moment, id, "the task was closed or reassigned");
    }
    let Some(next_step) = resolve_result(state, id, ResultState::Committed) else { return };
    moment.record(EventKind::ResultCommitted, id, "");
    let status = match next_step {
        NextStep::Done => Status::Done,
        NextStep::Blocked => Status::Blocked,
        NextStep::InReview => Status::InReview,
    };
    state.task.set_status(moment, status);
    episode::recover(state, moment);
}

pub(super) fn has_wanted_result(state: &TaskState, id: RunId) -> bool {
    state.run(id).is_some_and(|run| run.has_accepted_result() && state.task.wants(&run.agent))
}

/// Gives a run's accepted result, if it has one, to a continuation, since its files did not land.
pub(super) fn hand_over_result(state: &mut TaskState, moment: &mut Moment, id: RunId) {
    if !has_wanted_result(state, id) {
        return supersede_result(state, moment, id, "the task was closed or reassigned");
    }
    resolve_result(state, id, ResultState::HandedOver);
    moment.record(EventKind::ResultHandedOver, id, "");
    if let Some(waiting) = state.open_continuation_mut() {
        waiting.source = Some(id);
    } else if let Some(run) = state.run(id).filter(|_| !state.task.stopped).cloned() {
        episode::continue_unsaved(state, moment, &run);
    }
}
