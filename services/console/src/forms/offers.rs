//! The buttons and links that lead to forms. Each shows only what the server listed for this visitor, and is drawn the
//! same for the same state, as a live page must equal its reload.

use belay_api::authority::{Operation, Resource};
use belay_api::recovery::inbox_group::Cause;
use belay_api::recovery::{Action, Effect, Gate, GateScope, InboxGroup, InboxItem, Task};
use belay_wording::action::best;
use belay_wording::plain;
use maud::{Markup, html};

use super::many::{self, Verb};
use super::sent::{AUDIT, SHOWING};
use super::subjects::{latest_run, name_action, name_effect};
use super::{Form, Offer, Pairs, actions, effects, gates, saves, tasks, worktrees};
use crate::{Problem, Visitor};

const ON_TASK: [Offer; 3] = [tasks::Say::OFFER, tasks::Stop::OFFER, tasks::Reopen::OFFER];

/// Those that give nothing up come first.
const ON_ACTION: [Offer; 11] = [
    worktrees::RepairBaseRef::OFFER,
    worktrees::ReconcileBranch::OFFER,
    actions::ReconcileExecution::OFFER,
    actions::Resolve::OFFER,
    actions::Delegate::OFFER,
    saves::Recover::OFFER,
    saves::RetryExport::OFFER,
    saves::ConfirmStop::OFFER,
    saves::Reconstruct::OFFER,
    saves::RecordRepair::OFFER,
    saves::Abandon::OFFER,
];

const ON_EFFECT: [Offer; 3] = [effects::Resolve::OFFER, effects::ResolveEmail::OFFER, effects::Replay::OFFER];

/// A sentence of the server's, with each call that it names said as the button that makes it.
pub fn in_buttons(sentence: &str) -> String {
    let offers = [tasks::Retry::OFFER].into_iter().chain(ON_TASK).chain(ON_ACTION).chain(ON_EFFECT);
    let said = offers.fold(sentence.to_owned(), |sentence, Offer { operation, label, .. }| {
        sentence.replace(&format!("{operation:?}"), &format!("“{label}”"))
    });
    said.replace("calls “", "uses “").replace("call “", "use “")
}

/// Authority's word on whether the visitor may pause and resume, since a gate lists no operations.
#[derive(Clone, Copy)]
pub struct GateRight(bool);

impl GateRight {
    pub async fn of(visitor: &Visitor) -> Result<Self, Problem> {
        visitor.may(Operation::SetGate, Resource::default()).await.map(Self)
    }

    pub(super) fn is_held(self) -> bool {
        self.0
    }
}

fn lists(operations: &[i32], operation: Operation) -> bool {
    operations.contains(&operation.into())
}

/// The ellipsis says that a click decides nothing yet.
fn link(address: &str, label: &str, is_best: bool) -> Markup {
    html! { a.button.primary[is_best] href=(address) { (label) "…" } }
}

fn links(offers: &[Offer], operations: &[i32], named: &Pairs, best: Option<Operation>) -> Markup {
    html! {
        @for offer in offers.iter().filter(|offer| lists(operations, offer.operation)) {
            (link(&named.at(offer.path), offer.label, best == Some(offer.operation)))
        }
    }
}

/// A Retry that is accepted adds to the audit trail, so the next one drawn is another request, whatever else is alike.
fn retry(visitor: &Visitor, task: &str, (run, decisions): (&str, u64), audit: u64, is_best: bool) -> Markup {
    let Offer { path, label, .. } = tasks::Retry::OFFER;
    let seen = Pairs::default().with("task", task).with("run", run).with("decisions", decisions);
    let seen = seen.with(AUDIT, audit).with(SHOWING, audit);
    html! {
        form method="post" action=(seen.at(path)) {
            (visitor.form_guard())
            button.button.primary[is_best] aria-label={ (label) " " (plain(task)) } { (label) }
        }
    }
}

/// `operations` are ExplainTask's, and `audit` is the number of the task's newest audit entry.
pub fn on_task(visitor: &Visitor, task: &Task, operations: &[i32], audit: u64) -> Markup {
    let is_best = task.stopped || task.actions.iter().any(|action| best(action) == Some(Operation::RetryTask));
    html! {
        @if lists(operations, Operation::RetryTask) {
            (retry(visitor, &task.id, (latest_run(task), task.decisions), audit, is_best))
        }
        (links(&ON_TASK, operations, &Pairs::default().with("task", &task.id), None))
    }
}

/// Its own repairs. Retry and reopening are its task's.
pub fn on_action(action: &Action) -> Markup {
    links(&ON_ACTION, &action.operations, &name_action(action), best(action))
}

pub fn on_effect(effect: &Effect) -> Markup {
    links(&ON_EFFECT, &effect.operations, &name_effect(&effect.task_id, &effect.key), Some(Operation::ResolveEffect))
}

/// The few that are likely to help. The task's page has them all.
pub fn on_item(visitor: &Visitor, item: &InboxItem) -> Markup {
    let Some(action) = &item.action else {
        return links(&ON_EFFECT, &item.effect_operations, &name_effect(&item.task_id, &item.effect_key), None);
    };
    let is_likely = |operation: &Operation| *operation == Operation::ResolveAction || Some(*operation) == best(action);
    let likely: Vec<_> = action.operations().filter(is_likely).map(i32::from).collect();
    html! {
        @if lists(&action.operations, Operation::RetryTask) {
            (retry(visitor, &item.task_id, (&item.latest_run_id, action.task_decisions), item.audit_number, false))
        }
        (links(&ON_ACTION, &likely, &name_action(action), None))
    }
}

fn first_with(group: &InboxGroup, verb: Verb) -> Option<&Action> {
    let mut actions = group.items.iter().filter_map(|item| item.action.as_ref());
    actions.find(|action| lists(&action.operations, verb.operation()))
}

pub fn on_group(group: &InboxGroup, right: GateRight) -> Markup {
    match &group.cause {
        Some(Cause::Gate(gate)) => on_gate(gate, right),
        Some(Cause::ActionCause(_)) if group.item_count > 1 => html! {
            @for verb in Verb::ALL {
                @if let Some(action) = first_with(group, verb) {
                    (link(&many::like(action, verb), &format!("{} all", verb.label()), false))
                }
            }
        },
        Some(Cause::ActionCause(_) | Cause::Ground(_)) | None => html! {},
    }
}

/// Shown to whoever could retry or resolve anything in these groups.
pub fn by_filter(groups: &[InboxGroup]) -> Markup {
    let is_usable = groups.iter().any(|group| Verb::ALL.into_iter().any(|verb| first_with(group, verb).is_some()));
    html! { @if is_usable { (link(many::PATH, "Many at once", false)) } }
}

pub fn on_gate(gate: &Gate, right: GateRight) -> Markup {
    let Offer { path, label, .. } = gates::Resume::OFFER;
    // A subtree's gate cannot be named by whoever may not read its top.
    let is_hidden = gate.scope() == GateScope::Subtree && gate.key.is_empty();
    html! { @if right.is_held() && !is_hidden { (link(&gates::name_gate(gate).at(path), label, false)) } }
}

pub fn pause(right: GateRight) -> Markup {
    let Offer { path, label, .. } = gates::Pause::OFFER;
    html! { @if right.is_held() { (link(path, label, true)) } }
}
