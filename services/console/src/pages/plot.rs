//! A plot of the overview's intervals as inline SVG, with the same numbers as a table.
//!
//! Every coordinate is a percentage, so a plot fills any width and its text keeps its size.

use std::time::Duration;

use belay_api::recovery::Interval;
use belay_wording::{duration, number};
use maud::{Markup, html};

use super::parts;

/// The most steps of a vertical axis.
const STEPS: f64 = 4.0;
const DAY: f64 = 86_400.0;
/// Steps, in seconds, whose multiples read as round times.
const ROUND_TIMES: [f64; 18] = [
    0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21_600.0,
    43_200.0,
];

pub(super) struct Plot {
    pub id: &'static str,
    pub title: &'static str,
    pub about: &'static str,
    pub shape: Shape,
    pub unit: Unit,
    pub series: Vec<Series>,
}

pub(super) struct Series {
    pub name: &'static str,
    /// A fill and a tone. Series of one plot differ in their fill, so that colour is not needed to tell them apart.
    pub class: &'static str,
    pub value: fn(&Interval) -> Option<f64>,
}

impl Series {
    /// Each value as a share of `top`.
    fn heights(&self, intervals: &[Interval], top: f64) -> Vec<Option<f64>> {
        intervals.iter().map(|interval| Some((self.value)(interval)? / top)).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Bars,
    /// Points, joined where neighbours both have a value.
    Lines,
}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Count,
    Seconds,
}

impl Unit {
    fn say(self, value: f64) -> String {
        match self {
            Self::Count => number(value.round() as u64),
            Self::Seconds => duration(Duration::from_millis((value * 1000.0).round() as u64)),
        }
    }

    /// The round step of an axis that reaches `most`, and how many steps that takes.
    fn axis(self, most: f64) -> (f64, u32) {
        let round = (0..20).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let reaches = |step: &f64| step * STEPS >= most;
        let step = match self {
            _ if most <= 0.0 => Some(1.0),
            Self::Count => round.into_iter().find(reaches),
            Self::Seconds => ROUND_TIMES.into_iter().chain(round.map(|days| days * DAY)).find(reaches),
        };
        let step = step.unwrap_or(most);
        (step, ((most / step).ceil() as u32).max(1))
    }
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

impl Plot {
    /// `intervals` cover the `span` that ends now, whose axis is divided into `ticks`.
    pub fn drawn(&self, intervals: &[Interval], span: Duration, ticks: u32) -> Markup {
        let values = self.series.iter().flat_map(|series| intervals.iter().filter_map(series.value));
        let most = values.fold(0.0, f64::max);
        let (step, steps) = self.unit.axis(most);
        let width = 1.0 / intervals.len().max(1) as f64;
        html! {
            figure.card.padded.plot id=(self.id) {
                figcaption { h2 { (self.title) } p.meta { (self.about) } }
                div.frame {
                    svg role="img" aria-label=(format!("{}. The table below has its numbers.", self.title)) {
                        (self.values_axis(step, steps))
                        (time_axis(span, ticks))
                        @for (place, series) in self.series.iter().enumerate() {
                            @let heights = series.heights(intervals, step * f64::from(steps));
                            g class=(series.class) {
                                @match self.shape {
                                    Shape::Bars => (bars(&heights, width, place, self.series.len())),
                                    Shape::Lines => (lines(&heights, width)),
                                }
                            }
                        }
                        @for (at, interval) in intervals.iter().enumerate() {
                            rect.column x=(percent(at as f64 * width)) width=(percent(width)) height="100%" {
                                title { (self.tooltip(interval)) }
                            }
                        }
                        @if most <= 0.0 { text x="50%" y="50%" text-anchor="middle" { "None in this span" } }
                    }
                }
                (self.legend())
                (self.table(intervals))
            }
        }
    }

    fn values_axis(&self, step: f64, steps: u32) -> Markup {
        html! {
            @for tick in 0..=steps {
                @let y = percent(1.0 - f64::from(tick) / f64::from(steps));
                line class=(if tick == 0 { "axis" } else { "grid" }) x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="-8" y=(y) dy="4" text-anchor="end" { (self.unit.say(step * f64::from(tick))) }
            }
        }
    }

    fn cell(&self, series: &Series, interval: &Interval) -> String {
        (series.value)(interval).map_or_else(|| "–".into(), |value| self.unit.say(value))
    }

    fn tooltip(&self, interval: &Interval) -> String {
        let lines = self.series.iter().map(|series| format!("{}: {}", series.name, self.cell(series, interval)));
        lines.collect::<Vec<_>>().join("\n")
    }

    fn legend(&self) -> Markup {
        html! {
            ul.legend {
                @for series in &self.series {
                    li {
                        svg class=(series.class) width="9" height="9" aria-hidden="true" {
                            rect width="9" height="9" rx=[matches!(self.shape, Shape::Lines).then_some(5)] {}
                        }
                        (series.name)
                    }
                }
            }
        }
    }

    fn table(&self, intervals: &[Interval]) -> Markup {
        html! {
            details.more id=(format!("{}-table", self.id)) {
                summary { "As a table" }
                table {
                    thead { tr { th { "Until (UTC)" } @for series in &self.series { th.number { (series.name) } } } }
                    tbody {
                        @for interval in intervals.iter().rev() {
                            tr {
                                th scope="row" { (parts::stamp(interval.end_time)) }
                                @for series in &self.series { td.number { (self.cell(series, interval)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Ticks say how long ago, which is the same in every time zone.
fn time_axis(span: Duration, ticks: u32) -> Markup {
    html! {
        @for tick in 0..=ticks {
            @let x = percent(f64::from(tick) / f64::from(ticks));
            line.axis x1=(x) x2=(x) y1="100%" y2="103%" {}
            text x=(x) y="100%" dy="19" text-anchor="middle" {
                @if tick == ticks { "now" } @else { "−" (duration(span / ticks * (ticks - tick))) }
            }
        }
    }
}

/// One series' bars, as the one at `place` among `count` that stand side by side.
fn bars(heights: &[Option<f64>], width: f64, place: usize, count: usize) -> Markup {
    let each = width * 0.76 / count as f64;
    html! {
        @for (at, height) in heights.iter().enumerate() {
            @if let Some(height) = height.filter(|height| *height > 0.0) {
                rect x=(percent((at as f64 + 0.14) * width + place as f64 * each)) width=(percent(each * 0.85))
                    y=(percent(1.0 - height)) height=(percent(height)) {}
            }
        }
    }
}

fn lines(heights: &[Option<f64>], width: f64) -> Markup {
    let point = |at: usize| Some((percent((at as f64 + 0.5) * width), percent(1.0 - (*heights.get(at)?)?)));
    html! {
        @for at in 0..heights.len() {
            @if let Some((x, y)) = point(at) {
                @if let Some((next_x, next_y)) = point(at + 1) { line x1=(x) y1=(y) x2=(next_x) y2=(next_y) {} }
                circle cx=(x) cy=(y) r="3" {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_reaches_the_largest_value_in_round_steps() {
        assert_eq!(
            [0.0, 3.0, 9.0, 4100.0].map(|most| Unit::Count.axis(most)),
            [(1.0, 1), (1.0, 3), (5.0, 2), (2000.0, 3)]
        );
        let times = [0.3, 70.0, 9000.0, 9.0 * DAY].map(|most| Unit::Seconds.axis(most));
        assert_eq!(times, [(0.1, 3), (30.0, 3), (3600.0, 3), (5.0 * DAY, 2)]);
    }

    #[test]
    fn a_line_is_broken_where_an_interval_has_no_value() {
        let drawn = lines(&[Some(0.5), Some(1.0), None, Some(0.0)], 0.25).into_string();
        assert_eq!((drawn.matches("<line").count(), drawn.matches("<circle").count()), (1, 3));
        assert!(drawn.starts_with(r#"<line x1="12.50%" y1="50.00%" x2="37.50%" y2="0.00%">"#), "{drawn}");
    }
}
