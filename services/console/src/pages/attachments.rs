//! The files kept on a task: their list, the changes in one, and its archive, which is downloaded and never shown.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use belay_api::recovery::{
    DiffAttachmentRequest, ListAttachmentsRequest, ListAttachmentsResponse, ReadAttachmentRequest,
};
use belay_api::workspace::{Attachment, AttachmentKind};
use belay_wording::{self as wording, capital, files};
use futures::{StreamExt, TryStreamExt, stream};
use maud::{Markup, html};
use prost_types::Timestamp;
use serde::Deserialize;
use uuid::Uuid;

use super::parts::{self, Tone};
use super::{PAGE_SIZE, Place, diff, links, task};
use crate::{Page, Problem, Visitor};

/// A task's page comes after this without its attachments, if the workspace service hangs.
const PATIENCE: Duration = Duration::from_secs(3);
/// How many of an attachment's omissions a list shows.
const OMISSIONS: usize = 4;

#[derive(Deserialize)]
pub(super) struct Named {
    task: String,
    id: String,
}

pub(super) async fn read(
    visitor: &Visitor,
    task: &str,
    most: u32,
    page: &str,
) -> Result<ListAttachmentsResponse, Problem> {
    let request =
        ListAttachmentsRequest { task_id: task.into(), page_size: most, page_token: page.into(), newest_first: true };
    let reply = tokio::time::timeout(PATIENCE, visitor.recovery().list_attachments(request)).await;
    let silent = |_| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the workspace service does not answer");
    Ok(reply.map_err(silent)??.into_inner())
}

pub(super) fn section(task: &str, listed: &Result<ListAttachmentsResponse, Problem>, now: Timestamp) -> Markup {
    let content = match listed {
        Ok(listed) if listed.attachments.is_empty() => return html! {},
        Ok(listed) => html! {
            (list(&listed.attachments, now))
            (task::more(links::ATTACHMENTS, task, &listed.next_page_token, "All attachments, with the older ones"))
        },
        Err(problem) => parts::unread(problem),
    };
    parts::section("attachments", "Attachments", html! { "kept on the task, not applied to its workspace" }, content)
}

pub(super) async fn list_page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let listed = read(&visitor, &place.id, PAGE_SIZE, &place.page).await?;
    let content = html! {
        @if listed.attachments.is_empty() {
            (place.nothing(&listed.next_page_token, "No attachments", ""))
        } @else {
            (list(&listed.attachments, wording::now()))
        }
        (place.pager(links::ATTACHMENTS, &listed.next_page_token))
    };
    Ok(task::subpage(&place.id, "Attachments", content))
}

fn list(attachments: &[Attachment], now: Timestamp) -> Markup {
    html! {
        ul #attached.card.rows {
            @for attachment in attachments {
                li id=(parts::anchor("attachment", &attachment.id)) {
                    div.about {
                        (about(attachment, now))
                        @for line in files::exceptions(attachment).take(OMISSIONS) { p.meta { (parts::text(&line)) } }
                        @if attachment.exception_count > OMISSIONS as u64 {
                            p.meta { "and " (wording::number(attachment.exception_count - OMISSIONS as u64)) " more" }
                        }
                    }
                    div.offers {
                        a.button href=(links::attachment(&attachment.task_id, &attachment.id)) { "Show the changes" }
                        (download_link(attachment))
                    }
                }
            }
        }
    }
}

fn about(attachment: &Attachment, now: Timestamp) -> Markup {
    html! {
        p.line {
            span.name { (capital(&files::attachment(attachment))) } " "
            span.meta {
                span { (parts::time(attachment.create_time, now)) } " "
                @if !attachment.run_id.is_empty() { span { "run " (parts::brief(&attachment.run_id)) } }
            }
        }
    }
}

fn download_link(attachment: &Attachment) -> Markup {
    html! { a.button href=(links::download(&attachment.task_id, &attachment.id)) { "Download" } }
}

async fn find(visitor: &Visitor, named: &Named) -> Result<Attachment, Problem> {
    let mut page = String::new();
    loop {
        let listed = read(visitor, &named.task, PAGE_SIZE, &page).await?;
        if let Some(found) = listed.attachments.into_iter().find(|attachment| attachment.id == named.id) {
            return Ok(found);
        }
        page = listed.next_page_token;
        if page.is_empty() {
            return Err(Problem::not_found("the task has no such attachment"));
        }
    }
}

pub(super) async fn page(visitor: Visitor, Query(named): Query<Named>) -> Result<Page, Problem> {
    let request = DiffAttachmentRequest { task_id: named.task.clone(), attachment_id: named.id.clone() };
    let mut trail = visitor.trail();
    let (compared, attachment) = tokio::join!(trail.diff_attachment(request), find(&visitor, &named));
    let (compared, attachment) = (compared?.into_inner(), attachment?);
    let omissions = html! {
        ul.card.rows { @for line in files::exceptions(&attachment) { li { (parts::text(&line)) } } }
    };
    let content = html! {
        ul.card.rows {
            li {
                div.about { (about(&attachment, wording::now())) p.meta { (parts::code(&attachment.id)) } }
                (download_link(&attachment))
            }
        }
        @if !compared.against_base && attachment.kind() != AttachmentKind::Added {
            (parts::notice(Tone::Plain, html! {
                "Each file is shown whole, as added. What the run started from is only for those who manage the "
                "workspace, and only while it is kept."
            }))
        }
        @if attachment.exception_count > 0 {
            (parts::section("omissions", "Omissions and conflicts", html! {}, omissions))
        }
        (diff::section(&compared.changes, compared.cut))
    };
    Ok(task::subpage(&named.task, "Attachment", content))
}

pub(super) async fn download(visitor: Visitor, Query(named): Query<Named>) -> Result<Response, Problem> {
    // The file is named after the parsed id, so nothing that a user wrote reaches a header.
    let id = Uuid::try_parse(&named.id).map_err(|_| Problem::bad_request("an attachment's id is a UUID"))?;
    let request = ReadAttachmentRequest { task_id: named.task, attachment_id: named.id };
    let mut pieces = visitor.recovery().read_attachment(request).await?.into_inner();
    // A refusal that comes with the first piece can still be a page. A later one breaks the download off.
    let first = pieces.message().await?;
    let archive = stream::iter(first.map(Ok)).chain(pieces).map_ok(|piece| piece.tar);
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"attachment-{id}.tar\"")),
    ];
    Ok((headers, Body::from_stream(archive)).into_response())
}
