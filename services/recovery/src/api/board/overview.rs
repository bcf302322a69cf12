//! `GetOverview`: actions and holds, counted in equal intervals of a span that ends now.

use std::time::Duration;

use belay_api::Refusal;
use belay_api::recovery::*;
use belay_api::time::{duration, from_duration, timestamp};
use belay_service::guard::{Caller, op};
use belay_service::{Result, Time, input};

use super::count;
use crate::api::Api;
use crate::store::board::{History, Hold};

const DEFAULT_SPAN: Duration = Duration::from_hours(24);
const SHORTEST_SPAN: Duration = Duration::from_hours(1);
const LONGEST_SPAN: Duration = Duration::from_hours(30 * 24);
const DEFAULT_INTERVALS: u32 = 48;
const MOST_INTERVALS: u32 = 200;

impl Api {
    pub(super) async fn get_overview(
        &self,
        caller: Caller,
        request: GetOverviewRequest,
    ) -> Result<GetOverviewResponse> {
        let store = self.store.open(&self.permit_company::<op::ListTasks>(&caller).await?);
        let (span, intervals) = parse(&request)?;
        let mut history = store.history(caller.company()?, span).await?;

        let actions = history.opened.iter().map(|(task, _)| task).chain(history.settled.iter().map(|it| &it.task_id));
        let tasks = actions.chain(history.holds.iter().map(|hold| &hold.task_id)).chain(&history.live);
        let tasks = tasks.map(String::as_str).collect();
        let hidden = self.hidden(&caller, store, tasks).await?;
        history.opened.retain(|(task, _)| !hidden.contains(task));
        history.settled.retain(|action| !hidden.contains(&action.task_id));
        history.holds.retain(|hold| !hidden.contains(&hold.task_id));
        history.live.retain(|task| !hidden.contains(task));

        let unsettled = || history.holds.iter().filter(|hold| hold.settled_at.is_none());
        let oldest = unsettled().min_by_key(|hold| hold.ended_at);
        Ok(GetOverviewResponse {
            intervals: divide(&history, span, intervals),
            total: divide(&history, span, 1).pop(),
            live_runs: count(history.live.len()),
            unsettled_holds: count(unsettled().count()),
            oldest_hold_task_id: oldest.map(|hold| hold.task_id.clone()).unwrap_or_default(),
            oldest_hold_time: oldest.map(|hold| timestamp(hold.ended_at)),
            cut: history.cut,
        })
    }
}

fn parse(request: &GetOverviewRequest) -> Result<(Duration, u32), Refusal> {
    let span = request.span.map_or(Some(DEFAULT_SPAN), from_duration);
    let span = span.filter(|span| (SHORTEST_SPAN..=LONGEST_SPAN).contains(span));
    let span = span.ok_or_else(|| input::invalid("span", "be from an hour to 30 days"))?;
    match request.intervals {
        0 => Ok((span, DEFAULT_INTERVALS)),
        intervals @ ..=MOST_INTERVALS => Ok((span, intervals)),
        _ => Err(input::invalid("intervals", format!("be at most {MOST_INTERVALS}"))),
    }
}

/// What has been counted in one interval.
#[derive(Clone, Default)]
struct Tally {
    opened: usize,
    recovered: usize,
    settled_otherwise: usize,
    times_to_settle: Vec<Duration>,
    oldest_hold: Option<Duration>,
}

fn divide(history: &History, span: Duration, intervals: u32) -> Vec<Interval> {
    let edges: Vec<_> = (0..=intervals).rev().map(|left| history.now - span * left / intervals).collect();
    // What came before the span counts as in its first interval.
    let place = |time: Time| edges[1..edges.len() - 1].partition_point(|edge| *edge <= time);
    let mut tallies = vec![Tally::default(); intervals as usize];
    for (_, time) in &history.opened {
        tallies[place(*time)].opened += 1;
    }
    for action in &history.settled {
        let tally = &mut tallies[place(action.settled_at)];
        *if action.unaided { &mut tally.recovered } else { &mut tally.settled_otherwise } += 1;
    }
    for hold in &history.holds {
        let end = hold.settled_at.unwrap_or(history.now);
        tallies[place(end)].times_to_settle.extend(hold.settled_at.map(|time| age(hold, time)));
        for (tally, edge) in tallies.iter_mut().zip(&edges[1..]).take(place(end) + 1).skip(place(hold.ended_at)) {
            tally.oldest_hold = tally.oldest_hold.max(Some(age(hold, end.min(*edge))));
        }
    }
    tallies.into_iter().zip(edges.windows(2)).map(|(tally, edges)| tally.between(edges[0], edges[1])).collect()
}

/// How long a hold had waited at a time.
fn age(hold: &Hold, time: Time) -> Duration {
    (time - hold.ended_at).to_std().unwrap_or_default()
}

impl Tally {
    fn between(mut self, start: Time, end: Time) -> Interval {
        self.times_to_settle.sort_unstable();
        let times = &self.times_to_settle;
        let percentile = |rank: usize| Some(duration(times[(times.len() * rank).div_ceil(100).checked_sub(1)?]));
        Interval {
            start_time: Some(timestamp(start)),
            end_time: Some(timestamp(end)),
            opened: count(self.opened),
            recovered: count(self.recovered),
            settled_otherwise: count(self.settled_otherwise),
            holds_settled: count(times.len()),
            median_time_to_settle: percentile(50),
            p95_time_to_settle: percentile(95),
            oldest_hold: self.oldest_hold.map(duration),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_ages_through_each_interval_and_is_timed_in_the_one_that_settles_it() {
        let minute = |number: u64| Time::UNIX_EPOCH + Duration::from_mins(number);
        let hold = |ended, settled: Option<u64>| Hold {
            task_id: "task".into(),
            ended_at: minute(ended),
            settled_at: settled.map(minute),
        };
        let holds = vec![hold(50, Some(80)), hold(76, Some(77)), hold(77, Some(79)), hold(110, None)];
        let history =
            History { now: minute(120), opened: Vec::new(), settled: Vec::new(), holds, live: Vec::new(), cut: false };
        let intervals = divide(&history, SHORTEST_SPAN, 4);
        let minutes = |of: fn(&Interval) -> Option<prost_types::Duration>| {
            Vec::from_iter(intervals.iter().map(|interval| Some(of(interval)?.seconds / 60)))
        };
        assert_eq!(minutes(|it| it.oldest_hold), [Some(25), Some(30), None, Some(10)]);
        assert_eq!(minutes(|it| it.median_time_to_settle), [None, Some(2), None, None]);
        assert_eq!(minutes(|it| it.p95_time_to_settle), [None, Some(30), None, None]);
    }
}
