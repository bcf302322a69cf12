//! Stop, after which nothing follows, and a person's new instruction, which ends the episode.

use belay_api::{Reason, Refusal};
use belay_service::RunId;

use super::action::{self, ActionOutcome};
use super::continuation::Cause;
use super::ending::{self, Report};
use super::run::{Ending, RunPhase};
use super::task::Status;
use super::{EventKind, Moment, TaskState, admission, continuation, input, start};

/// Stops the task. If the caller names a run and the task has moved past it, nothing changes.
pub fn stop(state: &mut TaskState, moment: &mut Moment, seen: Option<RunId>, reason: &str) {
    if seen.is_some_and(|seen| Some(seen) != state.task.latest_run) {
        return;
    }
    match state.live_run().map(|run| (run.id, run.state.phase())) {
        Some((id, RunPhase::Starting)) => start::undo(state, moment, id, "stopped"),
        Some((id, _)) => ending::end(state, moment, id, Report::ending(Ending::Stopped, reason)),
        None => {}
    }
    if state.task.stopped || state.task.facts.status.is_closed() {
        return;
    }
    state.task.stopped = true;
    state.task.decisions += 1;
    moment.record(EventKind::TaskStopped, None, reason);
    continuation::withdraw(state, moment, "stopped");
    if !action::board_decides(state) {
        action::settle_episode(state, moment, ActionOutcome::Retired);
    }
    if state.task.facts.status == Status::InProgress {
        state.task.set_status(moment, Status::Todo);
    }
}

pub fn reopen(state: &mut TaskState, moment: &mut Moment) -> Result<(), Refusal> {
    admission::check_no_live_run(state)?;
    if action::has_unknown_outcome(state) {
        let why = "the last run's outcome is unknown: find out what it did, and call ReconcileExecution";
        return Err(Reason::WrongCause.because(why));
    }
    moment.record(EventKind::TaskReopened, None, "");
    let why = "a person gave a new instruction";
    continuation::withdraw(state, moment, why);
    if let Some(run) = state.task.latest_run {
        ending::supersede_result(state, moment, run, why);
    }
    action::settle_episode(state, moment, ActionOutcome::Retired);
    input::drop_unadmitted(state, moment);
    begin_anew(state, moment);
    state.task.set_status(moment, Status::Todo);
    Ok(())
}

/// A person's message. A live run goes on, and a result that waits for its files is still committed.
pub(super) fn instruct(state: &mut TaskState, moment: &mut Moment) {
    let why = "a person gave a new instruction";
    match state.open_continuation_mut() {
        Some(open) if open.cause == Cause::Repair => continuation::withdraw(state, moment, why),
        Some(open) => open.hurry(moment.now),
        None => {}
    }
    ending::supersede_stranded_result(state, moment, why);
    action::retire_episode(state, moment);
    begin_anew(state, moment);
}

fn begin_anew(state: &mut TaskState, moment: &mut Moment) {
    action::allow_runs(state, moment);
    let task = &mut state.task;
    (task.stopped, task.episode, task.request, task.agent_runs) = (false, None, None, 0);
}
