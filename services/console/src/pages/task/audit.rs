//! A task's audit trail: who changed what, when and why.

use axum::extract::Query;
use belay_api::recovery::{AuditEntry, ListAuditRequest, ListAuditResponse};
use belay_wording::{capital, event, shorten};
use maud::{Markup, html};

use crate::pages::{PAGE_SIZE, Place, links, parts};
use crate::{Page, Problem, Visitor};

/// How many entries the task's own page has.
const NEWEST: usize = 15;

pub(super) async fn read(visitor: &Visitor, task: &str, most: u32, page: &str) -> Result<ListAuditResponse, Problem> {
    let request = ListAuditRequest { task_id: task.into(), page_size: most, page_token: page.into(), after_number: 0 };
    Ok(visitor.trail().list_audit(request).await?.into_inner())
}

pub(in crate::pages) async fn page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let listed = read(&visitor, &place.id, PAGE_SIZE, &place.page).await?;
    let content = html! {
        @if listed.entries.is_empty() {
            (place.nothing(&listed.next_page_token, "No entries", ""))
        } @else {
            div #audit.card { (table(&listed.entries)) }
        }
        (place.pager(links::AUDIT, &listed.next_page_token))
    };
    Ok(super::subpage(&place.id, "Audit trail", content))
}

pub(super) fn section(task: &str, listed: &ListAuditResponse) -> Markup {
    html! {
        details #audit.card {
            summary { strong { "Audit trail" } }
            div { (table(&listed.entries[..listed.entries.len().min(NEWEST)])) }
            footer { a href=(links::to(links::AUDIT, &[("id", task)])) { "The whole trail" } }
        }
    }
}

fn table(entries: &[AuditEntry]) -> Markup {
    html! {
        table.audit {
            thead { tr { th { "When (UTC)" } th { "What" } th { "Who" } th.optional { "Run" } } }
            tbody {
                @for entry in entries {
                    @let id = format!("entry-{}", entry.number);
                    tr id=(id) {
                        td.meta { (parts::stamp(entry.time)) }
                        td { (capital(&event::kind(&entry.kind))) div.muted { (parts::folded(&id, &entry.note)) } }
                        td {
                            @if entry.actor_name.is_empty() { span.muted { "Belay" } } @else {
                                (parts::text(&shorten(&entry.actor_name, 60)))
                            }
                        }
                        td.optional.tight { (parts::brief(&entry.run_id)) }
                    }
                }
            }
        }
    }
}
