//! Settling an action by hand, and giving one to an agent. Neither buys any budget.

use belay_api::{Reason, Refusal};
use belay_service::input::invalid;

use super::action::{self, Action, ActionCause, ActionId, ActionKind, ActionOutcome, Owner};
use super::continuation::{self, Cause, ContinuationState};
use super::input::{Author, AuthorKind};
use super::task::Status;
use super::{EventKind, Moment, TaskState, admission, channel, ending, episode, note};

/// Who asks. Authority has found that they may change tasks, and that an agent is of standard trust.
#[derive(Clone, Debug)]
pub struct Asker {
    pub author: Author,
    pub in_run: bool,
    pub manages_checkouts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resolution {
    outcome: ActionOutcome,
    status: Status,
}

impl Resolution {
    pub const ALL: [Self; 8] = {
        use ActionOutcome::{Blocked, Cancelled, FalsePositive, Restored};
        const fn pair(outcome: ActionOutcome, status: Status) -> Resolution {
            Resolution { outcome, status }
        }
        [
            pair(Restored, Status::Todo),
            pair(Restored, Status::Done),
            pair(Restored, Status::InReview),
            pair(Blocked, Status::Blocked),
            pair(FalsePositive, Status::Done),
            pair(FalsePositive, Status::InReview),
            pair(Cancelled, Status::Done),
            pair(Cancelled, Status::InReview),
        ]
    };

    pub fn new(outcome: Option<ActionOutcome>, status: Option<Status>) -> Result<Self, Refusal> {
        let asked = outcome.zip(status).map(|(outcome, status)| Self { outcome, status });
        asked.filter(|asked| Self::ALL.contains(asked)).ok_or_else(|| {
            let pairs = "restored with todo, done or in review; blocked with blocked; or false positive or cancelled with done or in review";
            invalid("outcome and status", format!("be {pairs}"))
        })
    }
}

fn find(state: &TaskState, id: ActionId) -> Result<&Action, Refusal> {
    state.actions.iter().find(|action| action.id == id).ok_or_else(|| Refusal::not_found("action", id))
}

fn check_cause(action: &Action) -> Result<(), Refusal> {
    let call = match action.kind() {
        ActionKind::Save => "it is about a save: call RetryTask, RecoverWorkspace or RecordFileRepair",
        _ if action.cause == ActionCause::BaseRef => "the worktree's base ref does not resolve: call RepairBaseRef",
        _ if action.cause == ActionCause::OtherBranch => "the worktree is on another branch: call ReconcileBranch",
        ActionKind::WorkspaceValidation => "the workspace failed validation: mend it, and call RetryTask",
        ActionKind::UnknownOutcome => "its outcome is unknown: find out what the run did, and call ReconcileExecution",
        ActionKind::FailedRun | ActionKind::NoNextStep | ActionKind::Configuration | ActionKind::Unclaimed => {
            return Ok(());
        }
    };
    Err(Reason::WrongCause.because(format!("that action cannot be resolved, as {call}")))
}

/// Owning an action is no right over its task.
fn check_agent(state: &TaskState, action: &Action, asker: &Asker, resolution: Resolution) -> Result<(), Refusal> {
    let (facts, name) = (&state.task.facts, Some(&asker.author.name));
    let has_task = facts.agent.as_ref() == name || asker.manages_checkouts;
    let hands_back = resolution.status == Status::Todo && facts.agent.as_ref() == Some(&action.return_agent);
    let may_change =
        has_task || facts.pending.reviewer.as_ref() == name || hands_back || resolution.status == facts.status;
    let why = if !asker.in_run {
        "an agent resolves only from a live run, with its run token"
    } else if action.owner == Owner::Board {
        "only the board resolves an action that it owns"
    } else if matches!(resolution.outcome, ActionOutcome::FalsePositive | ActionOutcome::Cancelled) {
        "only the board calls an action a false positive, or cancels it"
    } else if !has_task && action.owner != Owner::Agent(asker.author.name.clone()) {
        "an agent must be the assignee or the action's owner, or hold task:manage_checkouts"
    } else if !may_change {
        "the action's owner may only hand the task back, with restored and todo"
    } else {
        return Ok(());
    };
    Err(Reason::PermissionDenied.because(why))
}

/// A held workspace or a busy agent is no bar: those only queue the continuation.
fn check_back_to_todo(state: &TaskState, action: &Action, asker: &Author) -> Result<(), Refusal> {
    let facts = &state.task.facts;
    admission::check_no_live_run(state)?;
    if state.latest_run().is_some_and(|run| run.is_finishing()) {
        return Err(
            Reason::TaskHeld.because("a result waits for its files, and settles this action: RetryTask hurries that")
        );
    }
    if let Some(wait) = admission::own_wait(state).or_else(|| admission::gate_wait(state)) {
        let what = format!("{:?}", wait.reason).to_lowercase();
        return Err(Reason::TaskHeld.because(format!("the task waits on its {what}: ExplainTask says who moves next")));
    }
    match admission::check_could_run(state) {
        Err(refusal)
            if refusal.reason != Reason::BoardDecides
                || action.kind() == ActionKind::Unclaimed
                || action::forbids_replay(state) =>
        {
            return Err(refusal);
        }
        Err(_) | Ok(()) => {}
    }
    if action.cause.is_repaired() && action.owner != Owner::System {
        let is_as_left = facts.status == Status::Blocked && facts.agent.as_ref() == Some(&action.return_agent);
        if !is_as_left || action.owner != Owner::Board {
            let why = "its repairs are spent, so only the board gives the task back, and only while it is still blocked: call RetryTask";
            return Err(Reason::ActionStale.because(why));
        }
    }
    channel::check_asker(state, asker)?;
    channel::check_request(state, state.task.request)
}

/// Says whether there is anything to do: there is not for a repeat.
pub fn check(state: &TaskState, id: ActionId, asker: &Asker, resolution: Resolution) -> Result<bool, Refusal> {
    let action = find(state, id)?;
    check_cause(action)?;
    if asker.author.kind != AuthorKind::Person {
        check_agent(state, action, asker, resolution)?;
    }
    match (action.outcome, resolution.status) {
        (Some(outcome), _) if (outcome, action.resolved_to) == (resolution.outcome, Some(resolution.status)) => {
            return Ok(false);
        }
        (Some(_), _) => {
            return Err(
                Reason::ActionSettled.because("that action was settled otherwise: read the task again with GetTask")
            );
        }
        (None, Status::Todo) => check_back_to_todo(state, action, &asker.author)?,
        (None, Status::Blocked) if state.around.blocker.is_none() => {
            return Err(Reason::NoOpenBlocker.because("the task has no open blocker: add one with PutTask"));
        }
        (None, _) => {}
    }
    Ok(true)
}

pub fn resolve(
    state: &mut TaskState,
    moment: &mut Moment,
    id: ActionId,
    (asker, resolution): (&Asker, Resolution),
    note: &str,
) -> Result<(), Refusal> {
    if !check(state, id, asker, resolution)? {
        return Ok(());
    }
    for action in state.actions.iter_mut().filter(|action| action.id == id) {
        moment.record(EventKind::ActionResolved, action.run, note);
        action.resolved_to = Some(resolution.status);
        action.settle(moment, resolution.outcome);
    }
    state.task.decisions += 1;
    let why = "its action was resolved";
    ending::supersede_stranded_result(state, moment, why);
    state.task.set_status(moment, resolution.status);
    match (resolution.status, state.open_continuation_mut()) {
        (Status::Todo, Some(open)) => {
            open.hurry(moment.now);
            if let ContinuationState::Offered { since, .. } = &mut open.state {
                *since = moment.now;
            }
        }
        (Status::Todo, None) => continuation::open(state, moment, Cause::Resolution).asker = Some(asker.author.clone()),
        (status, _) => {
            continuation::withdraw(state, moment, why);
            action::retire_episode(state, moment);
            if status == Status::Blocked {
                episode::await_blockers(state, moment);
            }
        }
    }
    Ok(())
}

pub fn check_delegate(state: &TaskState, id: ActionId, to_agent: bool) -> Result<(), Refusal> {
    let action = find(state, id)?;
    if action.outcome.is_some() {
        return Err(Reason::ActionStale.because("that action is settled: read the task again with GetTask"));
    }
    if to_agent && action.owner == Owner::System {
        return Err(Reason::WrongCause.because("Belay still owns that action: wait for it, or call StopRun"));
    }
    // An agent is given only what it could then resolve. A repair task can be linked to any action.
    if to_agent { check_cause(action) } else { Ok(()) }
}

pub fn delegate(
    state: &mut TaskState,
    moment: &mut Moment,
    id: ActionId,
    (agent, repair_task): (Option<&str>, Option<&str>),
) -> Result<(), Refusal> {
    check_delegate(state, id, agent.is_some())?;
    for action in state.actions.iter_mut().filter(|action| action.id == id) {
        let before = action.clone();
        if action.owner != Owner::System {
            action.owner = agent.map_or(Owner::Board, |agent| Owner::Agent(agent.into()));
        }
        action.repair_task = repair_task.map(str::to_owned);
        if *action != before {
            state.task.decisions += 1;
            moment.record(EventKind::ActionDelegated, action.run, note::owner(&action.owner));
        }
    }
    Ok(())
}
