//! The operations that would not be refused now, found by running the rules that would judge them on a copy.
//! Whether the caller has the right is authority's to say.

use std::sync::Arc;

use belay_api::authority::Operation;

use super::action::{Action, ActionCause, ActionKind};
use super::effect::{Decision, Effect, decide};
use super::reconcile::{self, Statement};
use super::repair::{self, Repair, Target};
use super::resolve::{self, Asker, Resolution};
use super::retry::{self, RetryOutcome};
use super::run::Execution;
use super::task::Status;
use super::{Moment, TaskState, stop};
use crate::Settings;

fn trial<T>(
    state: &TaskState,
    settings: &Arc<Settings>,
    rule: impl FnOnce(&mut TaskState, &mut Moment) -> T,
) -> (T, bool) {
    let (mut copy, mut moment) = (state.clone(), Moment::new(state.around.now, settings.clone(), 0));
    (rule(&mut copy, &mut moment), copy != *state)
}

fn retry_helps(state: &TaskState, settings: &Arc<Settings>, asker: &Asker) -> bool {
    let (outcome, _) =
        trial(state, settings, |copy, moment| retry::retry(copy, moment, state.task.latest_run, &asker.author));
    matches!(outcome, Ok(RetryOutcome::Accepted | RetryOutcome::Joined))
}

fn chosen<const N: usize>(operations: [(Operation, bool); N]) -> impl Iterator<Item = Operation> {
    operations.into_iter().filter_map(|(operation, usable)| usable.then_some(operation))
}

pub fn on_action(state: &TaskState, settings: &Arc<Settings>, action: &Action, asker: &Asker) -> Vec<Operation> {
    if action.kind() == ActionKind::UnknownOutcome {
        return on_unknown_outcome(state, settings, action, asker);
    }
    if action.outcome.is_some() {
        return Vec::new();
    }
    let repairs =
        |repair| action.run.is_some_and(|run| repair::check(state, Target { action: action.id, run }, &repair).is_ok());
    let unproven = action.run.and_then(|run| state.save(run)).is_some_and(|save| save.lacks_proof());
    let is_as_it_failed =
        action.run.and_then(|run| state.run(run)).is_some_and(|run| run.workspace == state.task.facts.workspace);
    let resolves =
        Resolution::ALL.iter().any(|resolution| resolve::check(state, action.id, asker, *resolution) == Ok(true));
    let operations = [
        (Operation::RetryTask, retry_helps(state, settings, asker)),
        (Operation::ResolveAction, resolves),
        (Operation::DelegateAction, resolve::check_delegate(state, action.id, true).is_ok()),
        (Operation::ReopenTask, action.kind() != ActionKind::Save && trial(state, settings, stop::reopen).0.is_ok()),
        (Operation::RecoverWorkspace, !unproven && repairs(Repair::RecoverWorkspace)),
        (Operation::RetryExport, !unproven && repairs(Repair::RetryExport)),
        (Operation::ConfirmOwnerStop, unproven && repairs(Repair::ConfirmOwnerStop { owner: String::new() })),
        (
            Operation::ReconstructWorkspace,
            repairs(Repair::ReconstructWorkspace { version: state.task.version, attachments: Vec::new() }),
        ),
        (Operation::RecordFileRepair, !unproven && repairs(Repair::RecordFileRepair)),
        (Operation::AbandonHold, repairs(Repair::AbandonHold)),
        (Operation::RepairBaseRef, action.cause == ActionCause::BaseRef && is_as_it_failed),
        (Operation::ReconcileBranch, action.cause == ActionCause::OtherBranch && is_as_it_failed),
    ];
    chosen(operations).collect()
}

fn on_unknown_outcome(state: &TaskState, settings: &Arc<Settings>, action: &Action, asker: &Asker) -> Vec<Operation> {
    let Some(run) = action.run.and_then(|run| state.run(run)).filter(|_| action.stands()) else { return Vec::new() };
    let reconciles = [Status::Todo, Status::Blocked].into_iter().any(|status| {
        let statement = Statement { execution: Execution::Mixed, evidence: String::new(), status, stopped: false };
        reconcile::check(state, Target { action: action.id, run: run.id }, &statement, &asker.author).is_ok()
    });
    let operations = [
        (Operation::ReconcileExecution, reconciles),
        (Operation::ConfirmOwnerStop, reconcile::is_attested_here(run) && !reconcile::has_stop_proof(action, run)),
        (Operation::ReopenTask, trial(state, settings, stop::reopen).0.is_ok()),
    ];
    chosen(operations).collect()
}

pub fn on_effect(state: &TaskState, effect: &Effect) -> impl Iterator<Item = Operation> + use<> {
    let decides = |decision| decide::check_usable(state, effect, decision).is_ok();
    chosen([
        (Operation::ResolveEffect, decides(Decision::Cancel)),
        (Operation::ReplayEffect, decides(Decision::Replay)),
        (Operation::ResolveEmail, decides(Decision::Failed)),
    ])
}

/// Those on the task itself, and on any of its actions and open effects.
pub fn on_task(state: &TaskState, settings: &Arc<Settings>, asker: &Asker) -> Vec<Operation> {
    let own = [
        (Operation::RetryTask, retry_helps(state, settings, asker)),
        (Operation::StopRun, trial(state, settings, |copy, moment| stop::stop(copy, moment, None, "")).1),
        (Operation::ReopenTask, trial(state, settings, stop::reopen) == (Ok(()), true)),
        (Operation::PostMessage, !state.task.facts.status.is_closed()),
        (Operation::SetGate, !state.around.gates.is_empty()),
    ];
    let on_actions = state.actions.iter().flat_map(|action| on_action(state, settings, action, asker));
    let on_effects = state.effects.iter().flat_map(|effect| on_effect(state, effect));
    let mut operations: Vec<_> = chosen(own).chain(on_actions).chain(on_effects).collect();
    operations.sort();
    operations.dedup();
    operations
}
