//! A task's page: why it stands where it does, what can be done about it, and what has happened to it.
//!
//! Its calls are made at once and each is bounded. A list that is longer than its share has a page of its own.

pub(super) mod actions;
pub(super) mod answer;
pub(super) mod audit;
pub(super) mod effects;
mod facts;
pub(super) mod input;
pub(super) mod runs;
mod timeline;

use axum::extract::Query;
use axum::http::StatusCode;
use belay_api::recovery::{
    ExplainTaskRequest, GetTaskRequest, Owner, RunState, SuggestTasksRequest, Task, TaskFacts, TaskStatus,
};
use belay_wording::{self as wording, Words, plain, shorten};
use maud::{Markup, html};

use super::parts::{self, Tone};
use super::{Place, attachments, links};
use crate::forms::offers;
use crate::{Page, Problem, Section, Visitor};

/// How many runs, messages, effects and attachments the page reads.
const SHARE: u32 = 10;
const AUDIT_ENTRIES: u32 = 100;
/// How many characters of the title are the heading.
const HEADING: usize = 160;

pub(super) async fn page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let id = place.id.as_str();
    let (mut recovery, mut diagnosis) = (visitor.recovery(), visitor.diagnosis());
    let (task, explained, runs, audit, messages, effects, attached) = tokio::join!(
        recovery.get_task(GetTaskRequest { task_id: id.into() }),
        diagnosis.explain_task(ExplainTaskRequest { task_id: id.into() }),
        runs::read(&visitor, id, SHARE, ""),
        audit::read(&visitor, id, AUDIT_ENTRIES, ""),
        input::read(&visitor, id, SHARE, ""),
        effects::read_unknown_first(&visitor, id, SHARE),
        attachments::read(&visitor, id, SHARE, ""),
    );
    let task = match task.map_err(Problem::from) {
        Err(problem) if problem.status == StatusCode::NOT_FOUND => return unknown(&visitor, id).await,
        task => task?.into_inner().task.unwrap_or_default(),
    };
    let (explained, runs, audit, messages, effects) = (explained?.into_inner(), runs?, audit?, messages?, effects?);
    let (facts, now) = (task.facts.clone().unwrap_or_default(), wording::now());
    let newest = audit.entries.first().map_or(0, |entry| entry.number);

    let body = html! {
        header.heading {
            div { (crumbs(html! { span { (parts::code(id)) } })) (heading(&task, &facts)) }
            (parts::offers(offers::on_task(&visitor, &task, &explained.operations, newest)))
        }
        (place.notice())
        (answer::card(&task, &explained, now))
        div #parts.columns {
            div.stack {
                (actions::section(&task.actions, now))
                (effects::section(id, &effects, now))
                (input::section(&task, &messages, now))
                // They are another service's, which may be the very thing that is down.
                (attachments::section(id, &attached, now))
                (timeline::section(&task, &runs, &audit, now))
                (audit::section(id, &audit))
            }
            (facts::section(&task, &facts, now))
        }
    };
    let followed = explained.chain.iter().map(|node| node.task_id.as_str()).chain([id]);
    Ok(Page::new(plain(&shorten(name(&task, &facts), 60)), Section::Tasks, body).live_for(followed))
}

fn name<'a>(task: &'a Task, facts: &'a TaskFacts) -> &'a str {
    if facts.title.trim().is_empty() { &task.id } else { facts.title.trim() }
}

fn heading(task: &Task, facts: &TaskFacts) -> Markup {
    let (whole, shown) = (name(task, facts), shorten(name(task, facts), HEADING));
    html! {
        h1 { (parts::text(&shown)) }
        @if shown != whole { details #title.more { summary { "The whole title" } (parts::prose(whole)) } }
        p.line {
            (state(task)) " "
            @if facts.private { (parts::badge(Tone::Plain, "private")) " " }
            @if facts.unsafe_to_repeat { (parts::badge(Tone::Plain, "unsafe to repeat")) }
        }
    }
}

/// The one phrase that says most about a task.
pub(super) fn state(task: &Task) -> Markup {
    let status = task.facts.as_ref().map(TaskFacts::status).unwrap_or_default();
    let is_running = task.latest_run.as_ref().is_some_and(|run| run.state() == RunState::Running);
    let words = wording::task::state(task);
    let tone = if !task.unknown_effect_keys.is_empty() || task.actions.iter().any(|it| it.owner() == Owner::Board) {
        Tone::Warn
    } else if is_running || !task.actions.is_empty() || task.continuation.is_some() {
        Tone::Busy
    } else if status == TaskStatus::Done && words == status.words() {
        Tone::Good
    } else {
        Tone::Plain
    };
    parts::badge(tone, &words)
}

/// The same page whether the task is hidden or does not exist.
async fn unknown(visitor: &Visitor, id: &str) -> Result<Page, Problem> {
    let near = visitor.board().suggest_tasks(SuggestTasksRequest { task_id: id.into() }).await?.into_inner().task_ids;
    let body = html! {
        section.problem {
            h1 { "No such task" }
            p.message { "There is no task " (parts::code(id)) ", or you may not read it." }
            @if !near.is_empty() {
                p { "Did you mean:" }
                ul #near.card.rows { @for id in &near { li { (parts::task_link(id)) } } }
            }
            p { a href=(links::TASKS) { "List all tasks" } }
        }
    };
    Ok(Page::new("No such task", Section::Tasks, body).status(StatusCode::NOT_FOUND))
}

fn crumbs(rest: Markup) -> Markup {
    html! { nav.crumbs aria-label="Breadcrumb" { span { a href=(links::TASKS) { "Tasks" } } (rest) } }
}

/// A page about one side of a task.
pub(super) fn subpage(task: &str, title: &str, content: Markup) -> Page {
    let body = html! {
        header.heading { div { (crumbs(html! { span { (parts::task_link(task)) } })) h1 { (title) } } }
        (content)
    };
    Page::new(format!("{title} · {}", plain(&shorten(task, 60))), Section::Tasks, body).live_for([task])
}

/// A link to the page that has the whole of a list, if `next` says that there is more.
pub(super) fn more(path: &str, task: &str, next: &str, words: &str) -> Markup {
    html! { @if !next.is_empty() { p { a href=(links::to(path, &[("id", task)])) { (words) } } } }
}
