//! How recovery has gone over a span that ends now: a few figures, and three plots.

use std::time::Duration;

use axum::extract::Query;
use belay_api::recovery::{GetOverviewRequest, GetOverviewResponse, Interval};
use belay_api::time::{duration, from_duration};
use belay_wording::{self as wording, count, number};
use maud::{Markup, html};
use serde::Deserialize;

use super::links;
use super::parts::{self, Tone};
use super::plot::{Plot, Series, Shape, Unit};
use crate::{Page, Problem, Section, Visitor};

/// A choice of span, and how it is divided so that each tick is a round time.
struct Span {
    key: &'static str,
    words: &'static str,
    hours: u64,
    intervals: u32,
    ticks: u32,
}

const SPANS: [Span; 5] = [
    Span { key: "1h", words: "1 hour", hours: 1, intervals: 20, ticks: 4 },
    Span { key: "6h", words: "6 hours", hours: 6, intervals: 24, ticks: 3 },
    Span { key: "24h", words: "24 hours", hours: 24, intervals: 24, ticks: 4 },
    Span { key: "7d", words: "7 days", hours: 7 * 24, intervals: 28, ticks: 7 },
    Span { key: "30d", words: "30 days", hours: 30 * 24, intervals: 30, ticks: 5 },
];

#[derive(Deserialize)]
pub(super) struct Choice {
    span: Option<String>,
}

pub(super) async fn page(visitor: Visitor, Query(choice): Query<Choice>) -> Result<Page, Problem> {
    let unknown = || Problem::bad_request(format!("the span must be one of {}", SPANS.map(|it| it.key).join(", ")));
    let key = choice.span.as_deref().unwrap_or("24h");
    let span = SPANS.into_iter().find(|span| span.key == key).ok_or_else(unknown)?;
    let length = Duration::from_secs(span.hours * 3600);
    let request = GetOverviewRequest { span: Some(duration(length)), intervals: span.intervals };
    let overview = visitor.board().get_overview(request).await?.into_inner();
    let body = html! {
        header.heading {
            div { h1 { "Overview" } p.lead { "The last " (span.words.trim_start_matches("1 ")) "." } }
            nav.offers aria-label="Span" {
                @for one in &SPANS {
                    a.button href=(links::to(links::OVERVIEW, &[("span", one.key)]))
                        aria-current=[(one.key == key).then_some("true")] title=(one.words) { (one.key) }
                }
            }
        }
        @if overview.cut {
            (parts::notice(Tone::Warn, html! { "This span holds more than Belay counts, so the figures are too low." }))
        }
        (tiles(&overview))
        div #plots.plots { @for plot in plots() { (plot.drawn(&overview.intervals, length, span.ticks)) } }
    };
    // Counting a span is too much work to do for every task's change.
    Ok(Page::new("Overview", Section::Overview, body).live_for([""; 0]))
}

fn tiles(overview: &GetOverviewResponse) -> Markup {
    let total = overview.total.unwrap_or_default();
    let now = total.end_time.unwrap_or_else(wording::now);
    let tile = |name: &str, figure: String, remark: Markup| {
        html! { div.card { dt { (name) } dd.figure { (figure) } dd.meta { (remark) } } }
    };
    let settled = count(u64::from(total.recovered) + u64::from(total.settled_otherwise), "settled action");
    let median = total.median_time_to_settle.map_or_else(|| "–".into(), wording::span);
    let slowest = match total.p95_time_to_settle {
        Some(p95) => html! { "95% within " (wording::span(p95)) },
        None => html! { "no hold was settled" },
    };
    let oldest = html! {
        @if overview.oldest_hold_task_id.is_empty() { "every ended run has let go" } @else {
            "the oldest is " (parts::task_link(&overview.oldest_hold_task_id))
            ", whose run ended " (parts::time(overview.oldest_hold_time, now))
        }
    };
    html! {
        dl #tiles.tiles {
            (tile("Recovered with no person", number(total.recovered), html! { "of " (settled) }))
            (tile("Median time to settle", median, slowest))
            (tile("Unsettled holds now", number(overview.unsettled_holds), oldest))
            (tile("Live runs now", number(overview.live_runs), html! {}))
        }
    }
}

fn seconds(span: Option<prost_types::Duration>) -> Option<f64> {
    Some(from_duration(span?)?.as_secs_f64())
}

fn plots() -> [Plot; 3] {
    let series = |name, class, value: fn(&Interval) -> Option<f64>| Series { name, class, value };
    [
        Plot {
            id: "recoveries",
            title: "Recoveries",
            about: "Actions opened, and how they were settled.",
            shape: Shape::Bars,
            unit: Unit::Count,
            series: vec![
                series("Opened", "hollow plain", |it| Some(it.opened.into())),
                series("Recovered with no person", "solid good", |it| Some(it.recovered.into())),
                series("Settled otherwise", "faint warn", |it| Some(it.settled_otherwise.into())),
            ],
        },
        Plot {
            id: "settling",
            title: "Time to settle",
            about: "From a run's end until its workspace was free.",
            shape: Shape::Lines,
            unit: Unit::Seconds,
            series: vec![
                series("95th percentile", "hollow busy", |it| seconds(it.p95_time_to_settle)),
                series("Median", "solid busy", |it| seconds(it.median_time_to_settle)),
            ],
        },
        Plot {
            id: "holding",
            title: "Oldest hold",
            about: "The longest that an ended run had kept its workspace.",
            shape: Shape::Bars,
            unit: Unit::Seconds,
            series: vec![series("Oldest hold", "solid busy", |it| seconds(it.oldest_hold))],
        },
    ]
}
