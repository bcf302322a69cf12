//! Every task that the visitor may read, newest first.

use axum::extract::Query;
use belay_api::recovery::{ListTasksRequest, Task};
use belay_wording::{self as wording, action, shorten};
use maud::{Markup, html};
use prost_types::Timestamp;

use super::{PAGE_SIZE, Place, links, parts, task};
use crate::{Page, Problem, Section, Visitor};

pub(super) async fn page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let request = ListTasksRequest { page_size: PAGE_SIZE, page_token: place.page.clone() };
    let (listed, now) = (visitor.recovery().list_tasks(request).await?.into_inner(), wording::now());
    let body = html! {
        header.heading { div { h1 { "Tasks" } p.lead { "Newest first." } } }
        @if listed.tasks.is_empty() {
            (place.nothing(&listed.next_page_token, "No tasks yet", "A platform makes them, and so does “belay run”."))
        } @else {
            div #tasks.card {
                table {
                    thead { tr { th { "Task" } th { "State" } th.optional { "Agent" } th.optional { "Latest run" } } }
                    tbody { @for task in &listed.tasks { (row(task, now)) } }
                }
            }
        }
        (place.pager(links::TASKS, &listed.next_page_token))
    };
    Ok(Page::new("Tasks", Section::Tasks, body).live())
}

fn row(task: &Task, now: Timestamp) -> Markup {
    let (title, agent) = task.facts.as_ref().map_or(("", ""), |facts| (&facts.title, &facts.agent_id));
    html! {
        tr id=(parts::anchor("task", &task.id)) {
            td { (parts::titled_link(&task.id, title)) p.meta { (parts::code(&shorten(&task.id, 60))) } }
            td.roomy {
                (task::state(task))
                @if let Some(action) = task.actions.first() { p.meta { (action::title(action.cause())) } }
            }
            td.optional.roomy { (parts::text(&shorten(agent, 40))) }
            td.optional.roomy {
                @if let Some(run) = &task.latest_run {
                    (wording::task::ending(run))
                    p.meta { (parts::time(run.end_time.or(run.start_time), now)) }
                } @else {
                    span.muted { "none" }
                }
            }
        }
    }
}
