//! A task's open actions: what went wrong, what has been spent on it, and what comes next.

use belay_api::recovery::{Action, ActionKind, ActionProgress, Owner};
use belay_wording::action;
use maud::{Markup, html};
use prost_types::Timestamp;

use crate::forms::offers;
use crate::pages::parts::{self, Tone};

/// A larger budget is given in numbers alone.
const MOST_PIPS: u32 = 12;

pub(super) fn section(actions: &[Action], now: Timestamp) -> Markup {
    let cards = html! { @for action in actions { (card(action, now)) } };
    html! { @if !actions.is_empty() { (parts::section("actions", "What went wrong", html! {}, cards)) } }
}

pub(in crate::pages) fn tone(action: &Action) -> Tone {
    match (action.owner(), action.progress()) {
        (_, ActionProgress::Missed) => Tone::Bad,
        (Owner::Board, _) => Tone::Warn,
        (Owner::System | Owner::Agent | Owner::Unspecified, _) => Tone::Busy,
    }
}

fn card(action: &Action, now: Timestamp) -> Markup {
    let id = parts::anchor("action", &action.id);
    let progress = parts::timed(&action::progress(action, now), action.due_time);
    html! {
        article.card.padded id=(id) {
            header.about {
                div.line {
                    h3 { (action::title(action.cause())) } " "
                    span.badge.(tone(action).class()) { (progress) }
                }
                p.meta {
                    span { "opened " (parts::time(action.open_time, now)) } " "
                    span { "owned by " (parts::text(&action::owner(action))) } " "
                    @if !action.run_id.is_empty() { span { "run " (parts::brief(&action.run_id)) } " " }
                    @if !action.return_agent_id.is_empty() {
                        span { "returns to " (parts::text(&action.return_agent_id)) } " "
                    }
                    @if !action.repair_task_id.is_empty() {
                        span { "being mended in " (parts::task_link(&action.repair_task_id)) }
                    }
                }
            }
            @if !action.evidence.trim().is_empty() { div.quote { (parts::folded(&id, &action.evidence)) } }
            p { (parts::step(&action.next_step)) }
            @if action.kind() == ActionKind::Save {
                p.budgets {
                    (budget("attempts", action.attempts_used, action.attempts_allowed)) " "
                    (budget("re-arms", action.rearms_used, action.rearms_allowed))
                }
            } @else if !action::budget(action).is_empty() {
                p.budgets { (budget("continuations", action.attempts_used, action.attempts_allowed)) }
            }
            (parts::offers(offers::on_action(action)))
        }
    }
}

fn budget(what: &str, used: u32, allowed: u32) -> Markup {
    html! {
        span {
            (used) " of " (allowed) " " (what)
            @if allowed <= MOST_PIPS {
                span.pips aria-hidden="true" { @for pip in 0..allowed { i.used[pip < used] {} } }
            }
        }
    }
}
