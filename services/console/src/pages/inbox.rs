//! The inbox: what only a person can move, apart from what Belay is handling, and the page of one group.

use axum::extract::Query;
use belay_api::recovery::inbox_group::Cause;
use belay_api::recovery::{GetInboxRequest, GetInboxResponse, InboxGroup, InboxItem};
use belay_wording::{self as wording, action, capital, count, inbox, number, plain, shorten};
use maud::{Markup, html};
use prost_types::Timestamp;
use serde::Deserialize;

use super::parts::{self, Tone};
use super::{PAGE_SIZE, Place, gates, links, task};
use crate::forms::offers::{self, GateRight};
use crate::{Page, Problem, Section, Visitor};

/// Few enough that the next cause is in sight too.
const ITEMS: u32 = 3;
const EVIDENCE: usize = 160;

/// Who has a group.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    People,
    Belay,
}

/// What every group of one page is drawn with.
struct View<'a> {
    visitor: &'a Visitor,
    right: GateRight,
    now: Timestamp,
}

async fn read(visitor: &Visitor, request: GetInboxRequest) -> Result<(GetInboxResponse, View<'_>), Problem> {
    let mut board = visitor.board();
    let (inbox, right) = tokio::join!(board.get_inbox(request), GateRight::of(visitor));
    let inbox = inbox?.into_inner();
    let now = inbox.time.unwrap_or_else(wording::now);
    Ok((inbox, View { visitor, right: right?, now }))
}

pub(super) async fn page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let (inbox, view) = read(&visitor, GetInboxRequest { items_per_group: ITEMS, ..Default::default() }).await?;
    let people = html! {
        @for group in &inbox.for_people { (view.group(group, Side::People)) }
        @if inbox.for_people.is_empty() {
            (parts::empty("Nothing to decide", "What Belay cannot mend by itself appears here."))
        }
    };
    let handled = html! {
        @for group in &inbox.handled { (view.group(group, Side::Belay)) }
        @if inbox.handled.is_empty() { (parts::empty("Nothing to mend", "No run or save is being tried again.")) }
    };
    let order = html! { @if inbox.for_people.len() > 1 { "most blocking first" } };
    let body = html! {
        header.heading { div { h1 { "Inbox" } } (parts::offers(offers::by_filter(&inbox.for_people))) }
        (place.notice())
        (verdict(&inbox, view.now))
        div #groups.columns.even {
            (parts::section("people", "Needs you", order, people))
            (parts::section("handled", "Belay is handling", html! {}, handled))
        }
    };
    let title = match inbox::decisions(&inbox) {
        0 => "Inbox".into(),
        decisions => format!("Inbox ({})", number(decisions)),
    };
    Ok(Page::new(title, Section::Inbox, body).live())
}

fn verdict(inbox: &GetInboxResponse, now: Timestamp) -> Markup {
    let words = inbox::verdict(inbox);
    let (people, handled) = words.split_at(words.find(". ").map_or(words.len(), |at| at + 1));
    let tone = if inbox.for_people.is_empty() { Tone::Good } else { Tone::Warn };
    let missed: u64 = inbox.handled.iter().map(|group| u64::from(group.missed_count)).sum();
    let coming = inbox.handled.iter().filter_map(|group| group.due_time).filter(|due| due.seconds > now.seconds);
    let next = coming.min_by_key(|due| due.seconds);
    html! {
        p #verdict.verdict.(tone.class()) {
            strong { (people) } (handled)
            @if next.is_some() { " Its next step is " (parts::time(next, now)) "." }
        }
        @if missed > 0 {
            (parts::notice(Tone::Bad, html! {
                strong { "Belay is late with " (count(missed, "task")) "." }
                " Check that the recovery service is running, and keeps up."
            }))
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Slice {
    key: String,
    #[serde(default)]
    skip: u32,
}

pub(super) async fn group_page(visitor: Visitor, Query(Slice { key, skip }): Query<Slice>) -> Result<Page, Problem> {
    let request = GetInboxRequest { items_per_group: PAGE_SIZE, group_key: key.clone(), skip_items: skip };
    let (inbox, view) = read(&visitor, request).await?;
    let crumbs = html! { nav.crumbs aria-label="Breadcrumb" { a href=(links::INBOX) { "Inbox" } } };
    let find = |groups: Vec<InboxGroup>, side| Some((groups.into_iter().find(|group| group.key == key)?, side));
    let Some((group, side)) = find(inbox.for_people, Side::People).or(find(inbox.handled, Side::Belay)) else {
        let body = html! {
            header.heading { div { (crumbs) h1 { "Nothing is left here" } } }
            (parts::empty("No task is in this group now", "The inbox has whatever else is stuck."))
        };
        return Ok(Page::new("Inbox", Section::Inbox, body).live());
    };
    let before = skip.min(group.item_count).saturating_sub(PAGE_SIZE);
    let end = skip.saturating_add(group.items.len() as u32);
    let body = html! {
        header.heading {
            div { (crumbs) h1 { (parts::text(&inbox::title(&group))) } (view.summary(&group, side)) }
            (parts::offers(offers::on_group(&group, view.right)))
        }
        @if group.items.is_empty() {
            (parts::empty(if skip == 0 { "No task waits on it" } else { "Nothing on this page" }, ""))
        } @else {
            ul #items.card.rows { @for item in &group.items { (view.item(item, side, true)) } }
        }
        @if skip > 0 || end < group.item_count {
            nav #pager.pager aria-label="Pages" {
                @if skip > 0 { a.button rel="prev" href=(links::group(&key, before)) { "Previous page" } }
                @if end < group.item_count { a.button rel="next" href=(links::group(&key, end)) { "Next page" } }
                @if end > skip {
                    span.meta { (number(skip + 1)) " to " (number(end)) " of " (number(group.item_count)) }
                }
            }
        }
    };
    Ok(Page::new(plain(&inbox::title(&group)), Section::Inbox, body).live())
}

impl View<'_> {
    fn group(&self, group: &InboxGroup, side: Side) -> Markup {
        let (link, hidden) = (links::group(&group.key, 0), group.item_count.saturating_sub(group.items.len() as u32));
        html! {
            article.card.group id=(parts::anchor("group", &group.key)) {
                header {
                    div.about {
                        h3 { a.name href=(link) { (parts::text(&inbox::title(group))) } }
                        (self.summary(group, side))
                    }
                    @if side == Side::People { (parts::offers(offers::on_group(group, self.right))) }
                }
                @if !group.items.is_empty() {
                    ul.rows { @for item in &group.items { (self.item(item, side, side == Side::People)) } }
                    @if hidden > 0 { footer { a href=(link) { "Show " (number(hidden)) " more" } } }
                }
            }
        }
    }

    /// How large and how old a group is, and what ends it.
    fn summary(&self, group: &InboxGroup, side: Side) -> Markup {
        html! {
            p.meta {
                span { strong { (inbox::extent(group)) } } " "
                @if group.since_time.is_some() { span { "began " (parts::time(group.since_time, self.now)) } " " }
                @if group.missed_count > 0 {
                    (parts::badge(Tone::Bad, &format!("{} late", number(group.missed_count))))
                }
            }
            @if let Some(Cause::Gate(gate)) = &group.cause {
                (gates::standing(gate, self.now))
            } @else if side == Side::People {
                p { (inbox::advice(group)) }
            }
        }
    }

    fn item(&self, item: &InboxItem, side: Side, with_offers: bool) -> Markup {
        let key = match &item.action {
            Some(action) => action.id.clone(),
            None => format!("{}\n{}", item.task_id, item.effect_key),
        };
        html! {
            li id=(parts::anchor("item", &key)) {
                div.about {
                    p.line {
                        (parts::titled_link(&item.task_id, &item.title)) " "
                        @if item.blocked_count > 0 {
                            (parts::badge(Tone::Warn, &format!("holds up {}", count(item.blocked_count, "task"))))
                        }
                    }
                    p.meta {
                        span { (parts::code(&shorten(&item.task_id, 40))) } " "
                        @if item.since_time.is_some() { span { (parts::time(item.since_time, self.now)) } " " }
                        @if !item.effect_key.is_empty() { span { "effect " (parts::code(&item.effect_key)) } }
                        @if let Some(action) = item.action.as_ref().filter(|action| !action.evidence.is_empty()) {
                            span { (parts::text(&shorten(&action.evidence, EVIDENCE))) }
                        }
                    }
                    @if let Some(action) = item.action.as_ref().filter(|_| side == Side::Belay) {
                        p.meta {
                            span.toned.(task::actions::tone(action).class()) {
                                (parts::timed(&capital(&action::progress(action, self.now)), action.due_time))
                            }
                            @let budget = action::budget(action);
                            @if !budget.is_empty() { " " span { (budget) } }
                        }
                    }
                }
                @if with_offers { (parts::offers(offers::on_item(self.visitor, item))) }
            }
        }
    }
}
