//! A task's story, newest first: what is due, then its runs, attempts and re-arms, and what people did about them.
//!
//! It is the audit trail without its bookkeeping, with each ending told from its run.

use belay_api::recovery::{AuditEntry, ListAuditResponse, ListRunsResponse, Run, Task};
use belay_wording::{self as wording, capital, event, shorten};
use maud::{Markup, html};
use prost_types::Timestamp;

use super::runs;
use crate::forms::offers::in_buttons;
use crate::pages::links;
use crate::pages::parts::{self, Tone};

const MOST_STEPS: usize = 25;
const NOTE: usize = 240;

/// Kinds that only repeat a neighbour, or that another part of the page tells.
const BOOKKEEPING: [&str; 14] = [
    "task_put",
    "task_changed",
    "status_changed",
    "conversation_put",
    "continuation_created",
    "continuation_offered",
    "run_admitted",
    "result_committed",
    "save_completed",
    "action_opened",
    "messages_delivered",
    "effect_queued",
    "effect_begun",
    "effect_completed",
];

pub(super) fn section(task: &Task, runs: &ListRunsResponse, audit: &ListAuditResponse, now: Timestamp) -> Markup {
    let told: Vec<_> = audit.entries.iter().filter(|entry| !BOOKKEEPING.contains(&entry.kind.as_str())).collect();
    let (due, link) = (due(task, now), |path| links::to(path, &[("id", &task.id)]));
    let content = html! {
        @if told.is_empty() && due.is_empty() && audit.next_page_token.is_empty() {
            (parts::empty("It has not run yet", ""))
        } @else {
            div.card {
                ol.timeline {
                    @for (at, (time, what)) in due.iter().enumerate() {
                        li.due.busy id=(format!("due-{at}")) {
                            span.when { (parts::time(Some(*time), now)) } " "
                            div.what { strong { "Due: " } (parts::text(what)) }
                        }
                    }
                    @for entry in told.iter().take(MOST_STEPS) {
                        (step(entry, runs.runs.iter().find(|run| run.id == entry.run_id), now))
                    }
                }
                @if told.len() > MOST_STEPS || !audit.next_page_token.is_empty() {
                    footer { a href=(link(links::AUDIT)) { "Earlier steps are in the audit trail" } }
                }
            }
        }
    };
    let all = html! { @if !runs.runs.is_empty() { a href=(link(links::RUNS)) { "All runs" } } };
    parts::section("timeline", "Timeline", all, content)
}

/// What Belay has set a time for, latest first.
fn due(task: &Task, now: Timestamp) -> Vec<(Timestamp, String)> {
    let mut due: Vec<_> =
        task.actions.iter().filter_map(|it| Some((it.due_time?, in_buttons(&it.next_step)))).collect();
    if let Some(continuation) = &task.continuation
        && let Some(until) = continuation.wait.as_ref().and_then(|wait| wait.until_time)
        && due.iter().all(|(time, _)| *time != until)
    {
        due.push((until, format!("The next run, because {}.", wording::task::cause(continuation.cause()))));
    }
    let monitor = task.facts.as_ref().and_then(|facts| facts.monitor_time).filter(|time| time.seconds > now.seconds);
    due.extend(monitor.map(|time| (time, "Its monitor asks for a run.".into())));
    due.sort_by_key(|(time, _)| std::cmp::Reverse(time.seconds));
    due
}

fn step(entry: &AuditEntry, run: Option<&Run>, now: Timestamp) -> Markup {
    let (tone, what) = match (entry.kind.as_str(), run) {
        ("run_confirmed", Some(run)) => {
            (Tone::Busy, html! { strong { "Run started" } " " span.meta { (runs::identity(run)) } })
        }
        ("run_ended", Some(run)) => (
            runs::tone(run),
            html! {
                strong { "Run ended: " (wording::task::ending(run)) } " " span.meta { (runs::length(run)) }
                @if !run.text.is_empty() { p.muted { (parts::text(&shorten(&run.text, NOTE))) } }
            },
        ),
        (kind, _) => {
            let saved = run.and_then(|run| run.save.as_ref()).filter(|_| kind == "hold_settled");
            let note = saved.map_or_else(|| entry.note.clone(), |save| wording::files::save(save, now));
            let words = html! {
                (capital(&event::kind(kind)))
                @if !entry.actor_name.is_empty() { " by " (parts::text(&entry.actor_name)) }
                @if !note.is_empty() { span.muted { ": " (parts::text(&shorten(&note, NOTE))) } }
            };
            (if event::is_trouble(kind) { Tone::Bad } else { Tone::Plain }, words)
        }
    };
    html! {
        li.(tone.class()) id=(format!("step-{}", entry.number)) {
            span.when { (parts::time(entry.time, now)) } " " div.what { (what) }
        }
    }
}
