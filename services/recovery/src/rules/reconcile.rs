//! The board's statement of what a dead run did. It is the only way out of an unknown outcome, and it is taken only
//! once Belay has seen for itself that the run can do no more.

use belay_api::{Reason, Refusal};

use super::action::{Action, ActionKind, ActionOutcome};
use super::continuation::{self, Cause};
use super::input::Author;
use super::repair::Target;
use super::run::{Execution, Reconciliation, Run, RunState};
use super::save::SavePhase;
use super::task::Status;
use super::{EventKind, Moment, TaskState, admission, channel, fence, note};

#[derive(Clone, Debug)]
pub struct Statement {
    pub execution: Execution,
    pub evidence: String,
    /// Any but todo means no replay.
    pub status: Status,
    /// The caller's word, which decides nothing.
    pub stopped: bool,
}

fn targeted(state: &TaskState, target: Target) -> Result<(&Action, &Run), Refusal> {
    let stale = || Reason::ActionStale.because("that is not an action of the task: read it again with GetTask");
    let action = state.actions.iter().find(|action| action.id == target.action).ok_or_else(stale)?;
    if action.kind() != ActionKind::UnknownOutcome {
        return Err(Reason::WrongCause.because("that action is not an unknown outcome: GetTask says what settles it"));
    }
    let run = state.run(target.run).filter(|run| action.run == Some(run.id));
    let run = run.ok_or_else(|| Reason::WrongRun.because("that is not the action's run: GetTask names it"))?;
    admission::check_no_live_run(state)?;
    if state.task.latest_run != Some(run.id) {
        return Err(Reason::NewerRun.because("the task has had a later run: read it again with GetTask"));
    }
    Ok((action, run))
}

pub fn check(state: &TaskState, target: Target, statement: &Statement, asker: &Author) -> Result<(), Refusal> {
    let (action, run) = targeted(state, target)?;
    let settled = |why: &str| Err(Reason::ActionSettled.because(why));
    match action.outcome {
        None => {}
        Some(ActionOutcome::NoReplay) if statement.status != Status::Todo => {
            return settled("that action was settled with no replay, and can be reopened only to todo");
        }
        Some(ActionOutcome::NoReplay)
            if run.reconciliations.iter().any(|said| said.evidence.trim() == statement.evidence.trim()) =>
        {
            return settled("that action was settled on the same evidence: only new evidence reopens it");
        }
        Some(ActionOutcome::NoReplay) => {}
        Some(_) => return settled("that action is settled for good: RetryTask or a message runs the task again"),
    }
    check_stopped(action, run, statement.stopped)?;
    check_files(run)?;
    // An earlier run's owed files have nothing to do with what this one did.
    let competes =
        |other: &&Action| other.id != action.id && other.outcome.is_none() && other.kind() != ActionKind::Save;
    if let Some(other) = state.actions.iter().find(competes) {
        return Err(
            Reason::CompetingAction.because(format!("action {} is open on the task: settle it first", other.id))
        );
    }
    if statement.status == Status::Todo { check_could_continue(state, action, run, asker) } else { Ok(()) }
}

/// P2. With no workspace there is no sandbox to look at, and only its platform's or an administrator's word.
pub(super) fn has_stop_proof(action: &Action, run: &Run) -> bool {
    let has_word = run.ended().is_some_and(|ended| ended.attested || (ended.reported && run.save.is_none()));
    has_word || run.save.as_ref().and_then(|save| save.proof).is_some_and(|proof| !fence::voids(action, proof))
}

/// Whether it has no hold, or none any more, that could take an attestation.
pub fn is_attested_here(run: &Run) -> bool {
    run.workspace.is_none() || run.save.as_ref().is_some_and(|save| save.state.phase() == SavePhase::Complete)
}

fn check_stopped(action: &Action, run: &Run, says_so: bool) -> Result<(), Refusal> {
    if has_stop_proof(action, run) {
        return Ok(());
    }
    let offered = if says_so { "neither `stopped` nor its silence is" } else { "its silence is not" };
    Err(Reason::StopUnproven.because(format!(
        "run {} may still be at work, and {offered} proof that it stopped: ConfirmOwnerStop attests that",
        run.id
    )))
}

fn check_files(run: &Run) -> Result<(), Refusal> {
    match run.save.as_ref().map(|save| save.state.phase()) {
        None | Some(SavePhase::Complete) => Ok(()),
        Some(SavePhase::Running) => {
            Err(Reason::WorkerLive.because("a worker is saving the run's files: wait for its attempt to end"))
        }
        Some(
            SavePhase::Scheduled
            | SavePhase::AwaitingEvidence
            | SavePhase::Exhausted
            | SavePhase::Owed
            | SavePhase::Lost,
        ) => {
            Err(Reason::FilesUnsettled
                .because("the run's files are not accounted for: GetTask says what settles its save"))
        }
    }
}

fn check_could_continue(state: &TaskState, action: &Action, run: &Run, asker: &Author) -> Result<(), Refusal> {
    let facts = &state.task.facts;
    let instead = "reconcile it with no replay, and then call ReopenTask";
    // The board may take back its own closing, but not the platform's.
    if facts.status.is_closed() && action.resolved_to != Some(facts.status) {
        return Err(Reason::TaskClosed.because(format!("the task is closed: {instead}")));
    }
    if ![&facts.agent, &facts.pending.reviewer].iter().any(|name| name.as_ref() == Some(&run.agent)) {
        return Err(Reason::WrongRun.because(format!("the run is not the assignee's or the reviewer's: {instead}")));
    }
    if facts.agent.is_none() {
        return Err(Reason::TaskUnassigned.because("the task has no agent: assign one with PutTask"));
    }
    channel::check_asker(state, asker)?;
    channel::check_request(state, state.task.request)
}

pub fn reconcile(
    state: &mut TaskState,
    moment: &mut Moment,
    target: Target,
    statement: &Statement,
    asker: &Author,
) -> Result<(), Refusal> {
    check(state, target, statement, asker)?;
    let Statement { execution, evidence, status, stopped } = statement.clone();
    let word = if stopped { " and is said to have stopped" } else { "" };
    let said = format!("{}{word}, and the task is {}", note::execution(execution), note::status(status));
    moment.record(EventKind::ReconcileExecution, target.run, note::with_reason(&said, &evidence));
    if let Some(run) = state.run_mut(target.run) {
        run.reconciliations.push(Reconciliation { execution, evidence, person: asker.name.clone(), at: moment.now });
    }
    let continues = status == Status::Todo;
    let sets_status = continues || !state.task.facts.status.is_closed();
    for action in state.actions.iter_mut().filter(|action| action.id == target.action) {
        action.resolved_to = sets_status.then_some(status);
        action.settle(moment, if continues { ActionOutcome::Reconciled } else { ActionOutcome::NoReplay });
    }
    if sets_status {
        state.task.set_status(moment, status);
    }
    if continues {
        state.task.stopped = false;
        continuation::open(state, moment, Cause::Reconciliation).asker = Some(asker.clone());
    }
    Ok(())
}

/// `ConfirmOwnerStop`, for a run that [`is_attested_here`].
pub fn attest(
    state: &mut TaskState,
    moment: &mut Moment,
    target: Target,
    owner: &str,
    evidence: &str,
) -> Result<(), Refusal> {
    if targeted(state, target)?.0.outcome.is_some() {
        return Err(Reason::ActionStale.because("that action is settled: read the task again with GetTask"));
    }
    if owner != target.run.to_string() {
        return Err(Reason::OwnerMismatch.because("no sandbox is kept for the run, so the owner is the run's id"));
    }
    if let Some(Run { state: RunState::Ended(ended), .. }) = state.run_mut(target.run) {
        ended.attested = true;
        moment.record(EventKind::ConfirmOwnerStop, target.run, evidence);
    }
    Ok(())
}
