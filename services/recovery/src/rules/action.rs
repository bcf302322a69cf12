//! The record of one thing that went wrong. An episode has one open action, and so has each save that failed.

use belay_api::recovery as wire;
use belay_service::{RunId, Time, belay_id, stored_enum};

use super::run::Run;
use super::{EventKind, Moment, TaskState};

belay_id!(ActionId);

stored_enum! {
    ActionKind: wire::ActionKind { Save, FailedRun, NoNextStep, UnknownOutcome, Configuration, WorkspaceValidation }
}
stored_enum! {
    Owner: wire::Owner { System, Board }
}
stored_enum! {
    ActionOutcome: wire::ActionOutcome { Recovered, Retired, Attached, Lost, Repaired, Retried }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub id: ActionId,
    pub run: RunId,
    pub kind: ActionKind,
    pub evidence: String,
    pub owner: Owner,
    pub return_agent: String,
    pub opened_at: Time,
    pub outcome: Option<ActionOutcome>,
}

impl Action {
    fn is_open_for_episode(&self) -> bool {
        self.outcome.is_none() && self.kind != ActionKind::Save
    }

    fn is_open_for_save(&self, run: RunId) -> bool {
        self.outcome.is_none() && self.kind == ActionKind::Save && self.run == run
    }

    fn settle(&mut self, moment: &mut Moment, outcome: ActionOutcome) {
        self.outcome = Some(outcome);
        moment.record(EventKind::ActionSettled, self.run, format!("{outcome:?} {}", self.id));
    }
}

/// Whether the board owns the task's next step.
pub fn board_decides(state: &TaskState) -> bool {
    state.actions.iter().any(|action| action.is_open_for_episode() && action.owner == Owner::Board)
}

/// Opens an action, or brings the open one of the same kind up to date.
pub(super) fn record(
    state: &mut TaskState,
    moment: &mut Moment,
    run: &Run,
    kind: ActionKind,
    owner: Owner,
    evidence: &str,
) {
    let open = state.actions.iter_mut().find(|action| match kind {
        ActionKind::Save => action.is_open_for_save(run.id),
        _ => action.is_open_for_episode(),
    });
    match open {
        Some(open) if open.kind == kind => {
            if open.owner != owner {
                moment.record(EventKind::ActionRaised, run.id, format!("{owner:?} {}", open.id));
            }
            (open.run, open.owner, open.evidence) = (run.id, owner, evidence.into());
            return;
        }
        Some(other) => other.settle(moment, ActionOutcome::Retired),
        None => {}
    }
    let id = moment.new_id();
    moment.record(EventKind::ActionOpened, run.id, format!("{kind:?} {id}"));
    state.actions.push(Action {
        id,
        run: run.id,
        kind,
        evidence: evidence.into(),
        owner,
        return_agent: run.agent.clone(),
        opened_at: moment.now,
        outcome: None,
    });
}

pub(super) fn settle_episode(state: &mut TaskState, moment: &mut Moment, outcome: ActionOutcome) {
    for action in state.actions.iter_mut().filter(|action| action.is_open_for_episode()) {
        action.settle(moment, outcome);
    }
}

pub(super) fn settle_save(state: &mut TaskState, moment: &mut Moment, run: RunId, outcome: ActionOutcome) {
    for action in state.actions.iter_mut().filter(|action| action.is_open_for_save(run)) {
        action.settle(moment, outcome);
    }
}

pub(super) fn has_unknown_outcome(state: &TaskState) -> bool {
    state.actions.iter().any(|action| action.outcome.is_none() && action.kind == ActionKind::UnknownOutcome)
}
