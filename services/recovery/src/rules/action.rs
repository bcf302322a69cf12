//! The record of one thing that went wrong. An episode has one open action, and so has each save that failed, and an
//! offer that nobody claims.

use belay_api::recovery as wire;
use belay_service::{RunId, Time, belay_id, stored_enum};

use super::task::Status;
use super::{EventKind, Moment, TaskState, note};

belay_id!(ActionId);

stored_enum! {
    ActionKind: wire::ActionKind {
        Save, FailedRun, NoNextStep, UnknownOutcome, Configuration, WorkspaceValidation, Unclaimed,
    }
}
stored_enum! {
    ActionCause: wire::ActionCause {
        Save, Lost, Failure, TimeLimit, RateLimit, UnsavedResult, NoNextStep, NoReviewer, FilesRecovered, MessageLoop,
        RightLost, UnknownOutcome, UnsafeToRepeat, Configuration, WorkspaceValidation, Unclaimed, BaseRef,
        OtherBranch, Fenced, Outage,
    }
}
stored_enum! {
    ActionOutcome: wire::ActionOutcome {
        Recovered, Retired, Attached, Lost, Repaired, Retried, Restored, Blocked, FalsePositive, Cancelled, Reconciled,
        NoReplay,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    System,
    Board,
    Agent(String),
}

impl ActionCause {
    pub fn kind(self) -> ActionKind {
        match self {
            Self::Save => ActionKind::Save,
            Self::Lost | Self::Failure | Self::TimeLimit | Self::RateLimit | Self::UnsavedResult | Self::Outage => {
                ActionKind::FailedRun
            }
            Self::NoNextStep | Self::NoReviewer | Self::FilesRecovered | Self::MessageLoop | Self::RightLost => {
                ActionKind::NoNextStep
            }
            Self::UnknownOutcome | Self::UnsafeToRepeat | Self::Fenced => ActionKind::UnknownOutcome,
            Self::Configuration => ActionKind::Configuration,
            Self::WorkspaceValidation | Self::BaseRef | Self::OtherBranch => ActionKind::WorkspaceValidation,
            Self::Unclaimed => ActionKind::Unclaimed,
        }
    }

    /// Whether repair continuations answer it.
    pub fn is_repaired(self) -> bool {
        matches!(self, Self::NoNextStep | Self::NoReviewer)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub id: ActionId,
    pub run: Option<RunId>,
    pub cause: ActionCause,
    pub evidence: String,
    pub owner: Owner,
    pub return_agent: String,
    pub repair_task: Option<String>,
    pub opened_at: Time,
    pub outcome: Option<ActionOutcome>,
    /// The status that `ResolveAction` or `ReconcileExecution` gave the task.
    pub resolved_to: Option<Status>,
}

/// What an action is about. Each of these has at most one open.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Episode,
    Save(Option<RunId>),
    Offer,
}

impl Subject {
    fn of(cause: ActionCause, run: Option<RunId>) -> Self {
        match cause.kind() {
            ActionKind::Save => Self::Save(run),
            ActionKind::Unclaimed => Self::Offer,
            ActionKind::FailedRun
            | ActionKind::NoNextStep
            | ActionKind::UnknownOutcome
            | ActionKind::Configuration
            | ActionKind::WorkspaceValidation => Self::Episode,
        }
    }
}

impl Action {
    pub fn kind(&self) -> ActionKind {
        self.cause.kind()
    }

    /// Whether it is open, or still blocks replay.
    pub fn stands(&self) -> bool {
        matches!(self.outcome, None | Some(ActionOutcome::NoReplay))
    }

    fn is_open_for(&self, subject: Subject) -> bool {
        self.outcome.is_none() && Subject::of(self.cause, self.run) == subject
    }

    pub(super) fn settle(&mut self, moment: &mut Moment, outcome: ActionOutcome) {
        self.outcome = Some(outcome);
        moment.record(EventKind::ActionSettled, self.run, note::outcome(outcome));
    }
}

pub fn of_episode(state: &TaskState) -> Option<&Action> {
    state.actions.iter().find(|action| action.is_open_for(Subject::Episode))
}

pub fn is_unclaimed(state: &TaskState) -> bool {
    state.actions.iter().any(|action| action.is_open_for(Subject::Offer))
}

/// Whether the board owns the task's next step, or an agent that the board gave it to.
pub fn board_decides(state: &TaskState) -> bool {
    of_episode(state).is_some_and(|action| action.owner != Owner::System)
}

pub(super) fn has_unknown_outcome(state: &TaskState) -> bool {
    of_episode(state).is_some_and(|action| action.kind() == ActionKind::UnknownOutcome)
}

/// Whether the board has said what the last run did, and that it is not to be replayed.
pub(super) fn forbids_replay(state: &TaskState) -> bool {
    state.actions.iter().any(|action| action.outcome == Some(ActionOutcome::NoReplay))
}

/// A person's new instruction is no replay.
pub(super) fn allow_runs(state: &mut TaskState, moment: &mut Moment) {
    for action in state.actions.iter_mut().filter(|action| action.outcome == Some(ActionOutcome::NoReplay)) {
        action.settle(moment, ActionOutcome::Reconciled);
    }
}

/// Opens an action, or brings the open one of the same kind up to date.
pub(super) fn record(
    state: &mut TaskState,
    moment: &mut Moment,
    run: Option<RunId>,
    cause: ActionCause,
    owner: Owner,
    evidence: &str,
) {
    match state.actions.iter_mut().find(|action| action.is_open_for(Subject::of(cause, run))) {
        Some(open) if open.kind() == cause.kind() => {
            if open.owner != owner {
                moment.record(EventKind::ActionRaised, run, note::owner(&owner));
            }
            (open.run, open.cause, open.owner, open.evidence) = (run, cause, owner, evidence.into());
            return;
        }
        Some(other) => other.settle(moment, ActionOutcome::Retired),
        None => {}
    }
    let id = moment.new_id();
    moment.record(EventKind::ActionOpened, run, note::action(cause));
    let ran = run.and_then(|run| state.run(run)).filter(|_| cause == ActionCause::Save).map(|run| &run.agent);
    state.actions.push(Action {
        id,
        run,
        cause,
        evidence: evidence.into(),
        owner,
        return_agent: ran.or(state.task.facts.agent.as_ref()).cloned().unwrap_or_default(),
        repair_task: None,
        opened_at: moment.now,
        outcome: None,
        resolved_to: None,
    });
}

fn settle(state: &mut TaskState, moment: &mut Moment, subject: Subject, outcome: ActionOutcome) {
    for action in state.actions.iter_mut().filter(|action| action.is_open_for(subject)) {
        action.settle(moment, outcome);
    }
}

pub(super) fn settle_episode(state: &mut TaskState, moment: &mut Moment, outcome: ActionOutcome) {
    settle(state, moment, Subject::Episode, outcome);
}

/// For a change that makes the episode's action pointless. None makes an unknown outcome known.
pub(super) fn retire_episode(state: &mut TaskState, moment: &mut Moment) {
    if !has_unknown_outcome(state) {
        settle_episode(state, moment, ActionOutcome::Retired);
    }
}

pub(super) fn settle_save(state: &mut TaskState, moment: &mut Moment, run: RunId, outcome: ActionOutcome) {
    settle(state, moment, Subject::Save(Some(run)), outcome);
}

/// The action for an unclaimed offer lasts as long as the offer does.
pub(super) fn settle_unclaimed(state: &mut TaskState, moment: &mut Moment) {
    if !state.open_continuation().is_some_and(|open| open.is_offered()) {
        let outcome = if state.live_run().is_some() { ActionOutcome::Recovered } else { ActionOutcome::Retired };
        settle(state, moment, Subject::Offer, outcome);
    }
}
