//! What a task is owed once its database has been restored from a backup. P6: whatever the backup shows as under way,
//! or as about to begin, may have happened since, so it goes to the board as an unknown outcome.
//!
//! The board reconciles runs. So a continuation that may have been consumed gets a *stand-in* for the run that it may
//! have had. That has no workspace, since the backup knows no hold of it.

use belay_service::{Proof, RunId};

use super::action::{self, Action, ActionCause, Owner};
use super::continuation::{self, Cause, ContinuationState};
use super::ending::{self, Report};
use super::gate::{Gate, GateKind, Scope};
use super::run::{Ending, Run, RunState};
use super::task::{Monitor, Status};
use super::{EventKind, Moment, TaskState, admission, input};

const LIVE: &str = "the database was restored from a backup taken during this run, and what it did next is unknown";
const OWED: &str = "the database was restored from a backup in which a run was to come, and it may have run since";
const RESULT: &str = "the database was restored from a backup that lacks this run's files, which may have landed since";

/// What the fence held for the board.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Held {
    Run,
    Continuation,
}

/// A platform may have started any open task since the backup, and nothing in the backup shows which.
pub fn gate() -> Gate {
    let reason = "the database was restored from a backup, so any open task may have run since".into();
    Gate {
        scope: Scope::Company,
        key: String::new(),
        kind: GateKind::Fence,
        reason,
        until: None,
        person: None,
        outage: None,
    }
}

pub fn fence(state: &mut TaskState, moment: &mut Moment) -> Option<Held> {
    let (held, run, why) = match state.live_run() {
        Some(live) => (Held::Run, live.id, LIVE),
        None => (Held::Continuation, stand_in(state, moment)?, OWED),
    };
    // A start that the backup shows as unconfirmed may have been confirmed.
    state.task.latest_run = Some(run);
    ending::end(state, moment, run, Report::ending(Ending::UnknownOutcome, why));
    action::record(state, moment, Some(run), ActionCause::Fenced, Owner::Board, why);
    Some(held)
}

/// What would have made a continuation by now, had the backup's services gone on.
fn prompt(state: &TaskState, moment: &Moment) -> Option<Cause> {
    let is_due = state.task.monitor == Monitor::Due || state.task.monitor_due().is_some_and(|due| due <= moment.now);
    input::prompting(state).next().map(|_| Cause::Message).or(is_due.then_some(Cause::Monitor))
}

fn stand_in(state: &mut TaskState, moment: &mut Moment) -> Option<RunId> {
    admission::check_could_run(state).ok()?;
    if state.open_continuation().is_none() {
        let cause = prompt(state, moment)?;
        continuation::open(state, moment, cause);
    }
    // Any wait may have ended since, but for a provider's retry-after that has yet to pass.
    let open = state.open_continuation_mut().filter(|open| open.floor <= moment.now)?;
    open.state = ContinuationState::Consumed;
    let run = Run {
        id: moment.new_id(),
        agent: open.agent.clone(),
        attempt: open.attempt,
        continuation: open.id,
        instruction: open.instruction,
        workspace: None,
        epoch: None,
        started_at: moment.now,
        limit_at: None,
        state: RunState::Running { lease_until: moment.now },
        save: None,
        reconciliations: Vec::new(),
    };
    moment.record(EventKind::RunPresumed, run.id, "the database was restored from a backup");
    // Committing it would settle what only the board may.
    if let Some(earlier) = state.task.latest_run {
        ending::supersede_result(state, moment, earlier, "a later run may have followed it");
    }
    Some(state.runs.push_mut(run).id)
}

/// For a result whose files did not land. Behind the fence that may be because they did, and their sandbox is gone, so
/// no continuation may do the work again. Says whether it gave the task to the board.
pub(super) fn hold_unsaved_result(state: &mut TaskState, moment: &mut Moment, run: RunId) -> bool {
    let is_fenced = state.around.gates.iter().any(|gate| gate.kind == GateKind::Fence);
    if is_fenced {
        action::record(state, moment, Some(run), ActionCause::Fenced, Owner::Board, RESULT);
        state.task.set_status(moment, Status::Blocked);
    }
    is_fenced
}

/// A sandbox may have been registered after the backup, so that the backup has none proves nothing.
pub(super) fn voids(action: &Action, proof: Proof) -> bool {
    action.cause == ActionCause::Fenced && proof == Proof::NeverRegistered
}

/// Whether the run was fenced and never had a hold, so that it stands in the way of no earlier run's repair.
pub(super) fn left_no_files(state: &TaskState, run: &Run) -> bool {
    let is_its_own = |action: &Action| (action.cause, action.run) == (ActionCause::Fenced, Some(run.id));
    run.workspace.is_none() && state.actions.iter().any(is_its_own)
}
