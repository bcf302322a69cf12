//! Starting a run: admit it with a deadline, take the hold outside the transaction, then admit again and confirm.
//!
//! A start that fails is undone: its hold is closed like any other, and its continuation is given back.

use std::time::Duration;

use belay_api::{Reason, Refusal};
use belay_service::{RunId, WorkspaceId};

use super::admission::{self, Verdict};
use super::continuation::{Cause, Continuation, ContinuationId, ContinuationState, Instruction};
use super::ending::{self, Report};
use super::run::{Ending, Run, RunPhase, RunState};
use super::task::Status;
use super::{EventKind, Moment, TaskState, input, prompt};

/// Should the two services ever disagree about a holder, this keeps the platform from starting in a tight loop.
const OVERLAP_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// The run exists, and is confirmed unless it still has a hold to take.
    Run(RunId),
    Queued(ContinuationId),
}

/// What the workspace service said to `TakeHold`.
#[derive(Clone, Debug)]
pub enum Taken {
    Epoch(u64),
    Overlap(WorkspaceId),
    /// The workspace, or an attachment that the run is given, is gone. No start works until the board mends that.
    Invalid(Refusal),
}

pub fn begin(state: &mut TaskState, moment: &mut Moment, named: Option<ContinuationId>) -> Result<Start, Refusal> {
    let mut continuation = match (state.open_continuation(), named) {
        (Some(open), named) if named.is_none_or(|id| id == open.id) => open.clone(),
        (None, None) => Continuation::new(state, moment, Cause::Requested),
        (_, _) => return Err(Reason::ContinuationGone.because("that continuation was consumed or withdrawn: drop it")),
    };
    let admitted = match admission::admit(state, &continuation, moment.now) {
        Verdict::Refuse(refusal) => return Err(refusal),
        Verdict::Wait(wait) => {
            continuation.state = ContinuationState::Waiting(wait);
            false
        }
        Verdict::Admit => {
            continuation.state = ContinuationState::Consumed;
            continuation.overlap = None;
            true
        }
    };
    state.continuations.retain(|other| other.id != continuation.id);
    state.continuations.push(continuation.clone());
    Ok(if admitted { Start::Run(admit_run(state, moment, &continuation)) } else { Start::Queued(continuation.id) })
}

fn admit_run(state: &mut TaskState, moment: &mut Moment, continuation: &Continuation) -> RunId {
    let (id, facts) = (moment.new_id(), &state.task.facts);
    let limit = facts.time_limit.unwrap_or(moment.settings.time_limit);
    let workspace = facts.workspace;
    state.runs.push(Run {
        id,
        agent: continuation.agent.clone(),
        attempt: continuation.attempt,
        continuation: continuation.id,
        instruction: continuation.instruction,
        workspace,
        epoch: None,
        started_at: moment.now,
        limit_at: (!limit.is_zero()).then(|| moment.now + limit),
        state: RunState::Starting { deadline: moment.now + moment.settings.start_deadline },
        save: None,
        reconciliations: Vec::new(),
    });
    moment.record(EventKind::RunAdmitted, id, format!("for the agent {:?}", continuation.agent));
    if workspace.is_none() {
        make_running(state, moment, id, None);
    }
    id
}

/// The second half. Its changes stand even when it returns a refusal, since they undo the first half.
pub fn confirm(state: &mut TaskState, moment: &mut Moment, id: RunId, taken: Taken) -> Result<Start, Refusal> {
    let undone = || Reason::StartUndone.because("the start was undone before it was confirmed: call StartRun again");
    let run = state.run(id).ok_or_else(undone)?;
    match run.state.phase() {
        RunPhase::Starting => {}
        // A twin of this request got here first.
        RunPhase::Running | RunPhase::Ended => return Ok(Start::Run(id)),
        RunPhase::Undone => return Err(undone()),
    }
    let continuation = state.continuation(run.continuation).ok_or_else(undone)?;
    let queued = Ok(Start::Queued(continuation.id));
    let moved = run.workspace != state.task.facts.workspace;
    match (admission::admit(state, continuation, moment.now), taken) {
        (Verdict::Refuse(refusal), _) => {
            undo(state, moment, id, &refusal.message);
            Err(refusal)
        }
        (Verdict::Admit, Taken::Epoch(epoch)) if !moved => {
            make_running(state, moment, id, Some(epoch));
            Ok(Start::Run(id))
        }
        (Verdict::Admit, Taken::Invalid(why)) if !moved => {
            make_running(state, moment, id, None);
            input::give_back(state, moment, id);
            ending::end(state, moment, id, Report::ending(Ending::WorkspaceValidation, &why.message));
            Err(why)
        }
        (Verdict::Admit, Taken::Overlap(workspace)) if !moved => {
            undo(state, moment, id, "an overlapping workspace is held");
            if let Some(given_back) = state.open_continuation_mut() {
                given_back.overlap = Some(workspace);
                given_back.not_before = moment.now + OVERLAP_PAUSE;
            }
            queued
        }
        (Verdict::Admit | Verdict::Wait(_), _) => {
            undo(state, moment, id, "the task changed while the run started");
            queued
        }
    }
}

fn make_running(state: &mut TaskState, moment: &mut Moment, id: RunId, epoch: Option<u64>) {
    let Some(run) = state.run_mut(id) else { return };
    run.epoch = epoch;
    run.state = RunState::Running { lease_until: moment.now + moment.settings.lost_after };
    moment.record(EventKind::RunConfirmed, id, "");
    let (consumed, instruction) = (run.continuation, run.instruction);
    state.task.latest_run = Some(id);
    input::deliver(state, moment, id);
    if let Some(cause) = state.continuation(consumed).map(|continuation| continuation.cause) {
        prompt::served(state, cause);
    }
    // A task stays in review while it is asked for its reviewer.
    if instruction != Some(Instruction::NameReviewer) {
        state.task.set_status(moment, Status::InProgress);
    }
}

pub(super) fn undo(state: &mut TaskState, moment: &mut Moment, id: RunId, why: &str) {
    let Some(run) = state.run_mut(id) else { return };
    run.close(RunState::Undone, moment.now);
    moment.record(EventKind::RunUndone, id, why);
    let consumed = run.continuation;
    if let Some(continuation) = state.continuation_mut(consumed) {
        continuation.wait_again();
    }
    // Whoever saw that nothing was owed must look again.
    state.task.version += 1;
}
