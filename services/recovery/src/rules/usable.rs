//! The operations that would not be refused now, found by running the rules that would judge them on a copy.
//! Whether the caller has the right is authority's to say.

use std::sync::Arc;

use belay_api::authority::Operation;

use super::action::{Action, ActionKind};
use super::repair::{self, Repair, Target};
use super::resolve::{self, Asker, Resolution};
use super::retry::{self, RetryOutcome};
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
    if action.outcome.is_some() {
        return Vec::new();
    }
    let repairs =
        |repair| action.run.is_some_and(|run| repair::check(state, Target { action: action.id, run }, &repair).is_ok());
    let unproven = action.run.and_then(|run| state.save(run)).is_some_and(|save| save.lacks_proof());
    let resolves =
        Resolution::ALL.iter().any(|resolution| resolve::check(state, action.id, asker, *resolution) == Ok(true));
    let operations = [
        (Operation::RetryTask, action.kind() != ActionKind::UnknownOutcome && retry_helps(state, settings, asker)),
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
    ];
    chosen(operations).collect()
}

/// Those on the task itself, and on any of its actions.
pub fn on_task(state: &TaskState, settings: &Arc<Settings>, asker: &Asker) -> Vec<Operation> {
    let own = [
        (Operation::RetryTask, retry_helps(state, settings, asker)),
        (Operation::StopRun, trial(state, settings, |copy, moment| stop::stop(copy, moment, None, "")).1),
        (Operation::ReopenTask, trial(state, settings, stop::reopen) == (Ok(()), true)),
        (Operation::PostMessage, !state.task.facts.status.is_closed()),
        (Operation::SetGate, !state.around.gates.is_empty()),
    ];
    let on_actions = state.actions.iter().flat_map(|action| on_action(state, settings, action, asker));
    let mut operations: Vec<_> = chosen(own).chain(on_actions).collect();
    operations.sort();
    operations.dedup();
    operations
}
