//! A task's saved input: each message under its true author, and what it waits on.

use axum::extract::Query;
use belay_api::recovery::{ListMessagesRequest, ListMessagesResponse, Message, MessageState, Task};
use belay_wording::{self as wording, Words, count};
use maud::{Markup, html};
use prost_types::Timestamp;

use crate::pages::parts::{self, Tone};
use crate::pages::{PAGE_SIZE, Place, links};
use crate::{Page, Problem, Visitor};

pub(super) async fn read(
    visitor: &Visitor,
    task: &str,
    most: u32,
    page: &str,
) -> Result<ListMessagesResponse, Problem> {
    let request =
        ListMessagesRequest { task_id: task.into(), page_size: most, page_token: page.into(), newest_first: true };
    Ok(visitor.input().list_messages(request).await?.into_inner())
}

pub(in crate::pages) async fn page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let listed = read(&visitor, &place.id, PAGE_SIZE, &place.page).await?;
    let content = html! {
        @if listed.messages.is_empty() {
            (place.nothing(&listed.next_page_token, "No messages", ""))
        } @else {
            (list(&listed.messages, wording::now()))
        }
        (place.pager(links::INPUT, &listed.next_page_token))
    };
    Ok(super::subpage(&place.id, "Saved input", content))
}

pub(super) fn section(task: &Task, listed: &ListMessagesResponse, now: Timestamp) -> Markup {
    let waiting = html! { @if task.waiting_messages > 0 { (count(task.waiting_messages, "message")) " waiting" } };
    let content = html! {
        (list(&listed.messages, now))
        (super::more(links::INPUT, &task.id, &listed.next_page_token, "All messages, with the older ones"))
    };
    html! { @if !listed.messages.is_empty() { (parts::section("input", "Saved input", waiting, content)) } }
}

fn list(messages: &[Message], now: Timestamp) -> Markup {
    html! { ul #messages.card.rows { @for message in messages { (row(message, now)) } } }
}

fn row(message: &Message, now: Timestamp) -> Markup {
    let id = parts::anchor("message", &message.id);
    let author = message.origin.as_ref().map_or(&message.author_name, |origin| &origin.sender);
    let tone = match message.state() {
        MessageState::Waiting => Tone::Busy,
        MessageState::Refused => Tone::Bad,
        MessageState::Delivered | MessageState::Unspecified => Tone::Plain,
    };
    html! {
        li id=(id) {
            div.about {
                p.line {
                    span.name { (parts::text(author)) } " "
                    span.meta {
                        span {
                            (message.author_kind().words())
                            @if message.origin.is_some() { ", through " (parts::text(&message.author_name)) }
                        }
                        " " span { (parts::time(message.post_time, now)) }
                    }
                    " " (parts::badge(tone, &message.state().words()))
                }
                (parts::folded(&id, &message.text))
                @if !message.why.is_empty() { p.meta { (parts::step(&message.why)) } }
                @if !message.run_id.is_empty() { p.meta { "Given to run " (parts::brief(&message.run_id)) } }
            }
        }
    }
}
