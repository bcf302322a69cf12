//! A task's runs, each with its ending and what became of its files.

use axum::extract::Query;
use belay_api::recovery::{Ending, ListRunsRequest, ListRunsResponse, Run};
use belay_wording::{self as wording, Words, between, duration, files};
use maud::{Markup, html};
use prost_types::Timestamp;

use crate::pages::parts::{self, Tone};
use crate::pages::{PAGE_SIZE, Place, links};
use crate::{Page, Problem, Visitor};

pub(super) async fn read(visitor: &Visitor, task: &str, most: u32, page: &str) -> Result<ListRunsResponse, Problem> {
    let request = ListRunsRequest { task_id: task.into(), page_size: most, page_token: page.into() };
    Ok(visitor.trail().list_runs(request).await?.into_inner())
}

pub(in crate::pages) async fn page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let (listed, now) = (read(&visitor, &place.id, PAGE_SIZE, &place.page).await?, wording::now());
    let content = html! {
        @if listed.runs.is_empty() {
            (place.nothing(&listed.next_page_token, "It has not run yet", ""))
        } @else {
            ul #runs.card.rows { @for run in &listed.runs { (row(run, now)) } }
        }
        (place.pager(links::RUNS, &listed.next_page_token))
    };
    Ok(super::subpage(&place.id, "Runs", content))
}

pub(super) fn tone(run: &Run) -> Tone {
    match run.ending() {
        Ending::Unspecified => Tone::Busy,
        Ending::Result => Tone::Good,
        Ending::Stopped => Tone::Plain,
        Ending::NoNextStep | Ending::RateLimit | Ending::UnknownOutcome => Tone::Warn,
        Ending::Lost
        | Ending::Transient
        | Ending::Unclassified
        | Ending::TimeLimit
        | Ending::Configuration
        | Ending::WorkspaceValidation => Tone::Bad,
    }
}

pub(super) fn identity(run: &Run) -> Markup {
    html! {
        span { (parts::brief(&run.id)) } " "
        span { "attempt " (run.attempt) } " "
        span { "agent " (parts::text(&run.agent_id)) } " "
    }
}

pub(super) fn length(run: &Run) -> Markup {
    html! {
        @if let Some((start, end)) = run.start_time.zip(run.end_time) {
            span { "after " (duration(between(start, end))) }
        }
    }
}

fn row(run: &Run, now: Timestamp) -> Markup {
    let id = parts::anchor("run", &run.id);
    html! {
        li id=(id) {
            div.about {
                p.line {
                    span.name { "Started " (parts::time(run.start_time, now)) } " "
                    (parts::badge(tone(run), &wording::task::ending(run))) " "
                    span.meta { (length(run)) }
                }
                (parts::folded(&id, &run.text))
                @if let Some(save) = &run.save {
                    p { "Files: " (parts::timed(&files::save(save, now), save.due_time)) }
                    p.meta { "Its stop: " (files::proof(save.proof())) }
                }
                @for (at, said) in run.reconciliations.iter().enumerate() {
                    div.quote {
                        p.meta {
                            span { (parts::text(&said.person)) " says: " (said.execution().words()) } " "
                            span { (parts::time(said.time, now)) }
                        }
                        (parts::folded(&format!("{id}-{at}"), &said.evidence))
                    }
                }
                p.meta {
                    span { (parts::code(&run.id)) } " "
                    span { "attempt " (run.attempt) } " "
                    span { "agent " (parts::text(&run.agent_id)) }
                }
            }
        }
    }
}
