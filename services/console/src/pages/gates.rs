//! The closed gates, and how each opens.

use axum::extract::Query;
use belay_api::recovery::{Gate, GateScope, ListGatesRequest};
use belay_wording::{self as wording, capital, gate, shorten};
use maud::{Markup, html};
use prost_types::Timestamp;

use super::parts::{self, Tone};
use super::{PAGE_SIZE, Place, links};
use crate::forms::offers::{self, GateRight};
use crate::{Page, Problem, Section, Visitor};

const REASON: usize = 200;

pub(super) async fn page(visitor: Visitor, Query(place): Query<Place>) -> Result<Page, Problem> {
    let (mut client, request) =
        (visitor.gates(), ListGatesRequest { page_size: PAGE_SIZE, page_token: place.page.clone() });
    let (listed, right) = tokio::join!(client.list_gates(request), GateRight::of(&visitor));
    let (listed, right, now) = (listed?.into_inner(), right?, wording::now());
    let body = html! {
        header.heading {
            div {
                h1 { "Gates" }
                p.lead { "A closed gate keeps runs from starting. It stops no live run, and no save." }
            }
            (parts::offers(offers::pause(right)))
        }
        (place.notice())
        @if listed.gates.is_empty() {
            (place.nothing(&listed.next_page_token, "Every gate is open", "Nothing is paused or rate limited."))
        } @else {
            ul #gates.card.rows { @for gate in &listed.gates { (row(gate, right, now)) } }
        }
        (place.pager(links::GATES, &listed.next_page_token))
    };
    Ok(Page::new("Gates", Section::Gates, body).live())
}

fn row(gate: &Gate, right: GateRight, now: Timestamp) -> Markup {
    let id = parts::anchor(&format!("gate-{}-{}", gate.scope, gate.kind), &gate.key);
    html! {
        li id=(id) {
            div.about {
                p.line {
                    span.name { (parts::text(&gate::title(gate))) } " "
                    @if gate.outage.is_some() || gate.until_time.is_some() {
                        (parts::badge(Tone::Busy, "opens by itself"))
                    } @else {
                        (parts::badge(Tone::Warn, "needs a person"))
                    }
                }
                (parts::folded(&id, &gate.reason))
                p.meta {
                    span { (opening(gate, now)) } " "
                    @if let Some(outage) = &gate.outage { span { "began " (parts::time(outage.start_time, now)) } }
                    @if gate.scope() == GateScope::Subtree && !gate.key.is_empty() {
                        span { "task " (parts::task_link(&gate.key)) }
                    }
                }
            }
            (parts::offers(offers::on_gate(gate, right)))
        }
    }
}

fn opening(gate: &Gate, now: Timestamp) -> Markup {
    let time = gate.outage.as_ref().map_or(gate.until_time, |outage| outage.next_time);
    parts::timed(&capital(&gate::opening(gate, now)), time)
}

/// How a gate opens, and why it is closed.
pub(super) fn standing(gate: &Gate, now: Timestamp) -> Markup {
    html! {
        p { (opening(gate, now)) "." }
        @if !gate.reason.is_empty() { p.meta { (parts::text(&shorten(&gate.reason, REASON))) } }
    }
}
